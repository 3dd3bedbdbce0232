import dataclasses
import json
import os
import re
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from patchholmes._cli._mcp_server import Session
from patchholmes._cli.main import main
from patchholmes.corpus.practice import practice
from patchholmes.errors import InputError
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.runs import load_run
from patchholmes.settings import Settings

LEXICAL = Settings(retriever="bm25-time")


def listed(text):
    return re.findall(r"^\d+\. ([0-9a-f]{12})", text, re.MULTILINE)


def test_an_assistant_plays_over_stdio_and_its_run_is_scored(tmp_path, capsys):
    cases, file, out = practice().cases[:2], tmp_path / "cases.jsonl", tmp_path / "run.jsonl"
    save_cases(cases, file)
    fix = cases[0].fix_commits[0][:12]
    start = "import sys; from patchholmes._cli.main import main; sys.exit(main())"
    options = ["--out", str(out), "--retriever", "bm25-time", "--set", "commit_budget=900"]
    server = StdioServerParameters(
        command=sys.executable, args=["-c", start, "mcp", str(file), *options], env=dict(os.environ)
    )

    async def play():
        async with Client(server) as client:

            async def use(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == result.content[0].text.startswith("Error")
                return result.content[0].text

            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names[:4] == ["open_case", "list_candidates", "read_commit", "read_file_diff"]
            assert names[4:] == ["search_history", "submit_answer"]
            assert "no case is open" in await use("list_candidates")
            assert cases[0].advisory.description in await use("open_case")
            assert fix in listed(await use("list_candidates"))
            assert 500 < len(await use("read_commit", commit_id=fix)) <= 900
            assert "@@" in await use("read_file_diff", commit_id=fix, file_path="tests/test_attachments.py")
            assert "no candidate" in await use("submit_answer", commit_id="3")
            assert "Cases left: 1" in await use(
                "submit_answer", commit_id=fix, reasoning="It checks the path."
            )

    anyio.run(play)
    [line] = load_run(out)
    assert line["selection"]["reasoning"] == "It checks the path." and len(line["candidates"]) == 100
    assert main(["score", str(out), str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["recall@1"] == 0.5


def session(cases, out, settings=LEXICAL):
    return Session(list(cases), out, settings, None, "full")


def test_no_reply_depends_on_the_key_or_on_a_link(tmp_path):
    plain = dataclasses.replace(practice().cases[5], fix_commits=())
    fix = practice().cases[5].fix_commits[0]
    links = (*plain.advisory.references, f"https://example.org/a/b/commit/{fix}")
    advisory = dataclasses.replace(plain.advisory, references=links, commits=(fix,))
    transcripts = []
    for case in (plain, dataclasses.replace(plain, advisory=advisory, fix_commits=(fix,))):
        one = session([case], tmp_path / f"{len(transcripts)}.jsonl", Settings(full_report=True))
        replies = [
            one.call("open_case", {}).replace("\nReferences: [link removed]", ""),
            one.call("list_candidates", {}),
        ]
        transcripts.append([*replies, one.call("submit_answer", {"commit_id": fix})])
    assert transcripts[0] == transcripts[1]


def test_budgets_cannot_be_reset_and_a_run_resumes(tmp_path):
    cases, out = practice().cases[:4], tmp_path / "run.jsonl"
    settings = LEXICAL.replace(max_steps=3, toolset="paper")
    one = session(cases, out, settings)
    one.call("open_case", {"case_id": cases[1].id.lower()})
    ids = listed(one.call("list_candidates", {}))
    assert "2 steps" in one.call("open_case", None)
    one.call("read_commit", {"commit_id": ids[4]})
    assert "(max_steps)" in one.call("read_commit", {"commit_id": ids[5]})
    assert "already answered" in one.call("open_case", {"case_id": cases[1].id})
    one.call("open_case", {})
    one.call("list_candidates", {})
    one.call("open_case", {"case_id": cases[2].id})
    lines = load_run(out)
    assert [line["selection"]["stop_reason"] for line in lines] == ["max_steps", "abandoned"]
    assert [row["commit"][:12] for row in lines[0]["candidates"]] == ids
    assert cases[2].id in session(cases, out, settings).call("open_case", {})
    with pytest.raises(InputError, match="other settings"):
        session(cases, out)


def test_a_missing_clone_is_skipped(tmp_path):
    first, second = practice().cases[:2]
    one = session([dataclasses.replace(first, repo=str(tmp_path / "gone")), second], tmp_path / "run.jsonl")
    assert "cannot be opened" in one.call("open_case", {})
    assert second.id in one.call("open_case", {})
    assert "is no case" in one.call("open_case", {"case_id": "DEMO-1"})
