"""The default tools."""

import dataclasses
import re
from datetime import UTC, datetime

import pandas as pd
import pytest
from histories import History, lines
from mock_llm import MockLLM, call

import patchholmes as ph
from patchholmes._cli._mcp_server import Session
from patchholmes.corpus.diff import Commit, parse_diff
from patchholmes.retrieve.retrievers import bm25_time
from patchholmes.select._extended import ExtendedToolbox
from patchholmes.select.render import render_hunks

LEXICAL = ph.Settings(retriever="bm25-time")


@pytest.fixture(scope="module")
def parts():
    project = ph.practice()
    advisory = project.cases[0].advisory
    return advisory, bm25_time(advisory, project.repository, LEXICAL).head(100), project.repository


@pytest.fixture(scope="module")
def fix():
    return ph.practice().cases[0].fix_commits[0]


def test_the_pages_name_every_candidate_and_a_row_is_one_change(parts, fix):
    table = parts[1].assign(reasons=[["a long reason " * 50]] * 100)
    toolbox = ExtendedToolbox(parts[0], table, parts[2], LEXICAL)
    count = int(re.search(r"Page 1 of (\d)\. .*page=2", toolbox.list_candidates())[1])
    pages = [toolbox.call("list_candidates", {"page": str(page + 1)}) for page in range(count)]
    assert max(map(len, pages)) <= 6_000 and all(id[:12] in "".join(pages) for id in toolbox.ids)
    [row] = [line for line in "\n".join(pages).split("\n") if fix[:12] in line]
    assert re.match(
        rf"\d+\. {fix[:12]} 2024-01-23 v2.0.1 .*\[quillbin/attachments.py.*copy \w{{12}} in v1.2.1", row
    )
    assert all(toolbox.list_candidates(page).startswith("Error: page") for page in (0, count + 1, "two", 1.5))


def test_a_reading_gives_the_commits_standing_and_keeps_its_budget(parts, fix):
    reply = ExtendedToolbox(*parts, LEXICAL).call("read_commit", {"commit_id": fix})
    assert "first release: v2.0.1\nbranches: main" in reply and "relatives:\n  copy" in reply
    assert reply.endswith("14 steps left.")
    for budget in range(1, 1_500, 83):
        assert len(ExtendedToolbox(*parts, LEXICAL.replace(commit_budget=budget)).read_commit(fix)) <= budget


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    "A fix and its test, their merge, and a backport that is merged alone."
    history, safe = History(tmp_path_factory.mktemp("merged") / "r"), {"a.c": lines("safe", 3)}
    start = history.commit("Start", {"a.c": "old\n"})
    ids = {"fix": history.commit("Check the length of a header", safe, branch="side", parents=[start])}
    ids["test"] = history.commit("Test it", {"t.c": "test\n"}, branch="side")
    ids["merge"] = history.commit("Merge side", safe | {"t.c": "test\n"}, parents=[start, ids["test"]])
    ids["copy"] = history.commit("Check the length of a header", safe, branch="pick", parents=[start])
    ids["copy's merge"] = history.commit("Merge pick", safe, branch="1.x", parents=[start, ids["copy"]])
    history.git("tag", "v2.0.1", ids["merge"])
    history.git("tag", "v1.0.1", ids["copy's merge"])

    def toolbox(*order):
        table = pd.DataFrame({"commit": [ids[name] for name in order] + [start]})
        return ExtendedToolbox(ph.Advisory("A long header."), table, ph.Repository(history.path), LEXICAL)

    return toolbox, {name: id[:12] for name, id in ids.items()}


@pytest.mark.parametrize(
    ("order", "read", "named"),
    [
        (("merge", "fix", "copy"), "fix", "merge"),
        (("merge", "copy"), "copy", "merge"),
        (("test", "fix", "merge"), "fix", "fix"),
        (("copy's merge", "merge", "fix"), "fix", "copy's merge"),
        (("merge", "test"), "merge", "merge"),
        (("fix", "merge"), "merge", None),
    ],
)
def test_a_reading_names_the_best_ranked_id_of_the_change(merged, order, read, named):
    toolbox, ids = merged
    reply = toolbox(*order).read_commit(ids[read])
    assert re.findall(r"submit: (\w+)", reply) == ([ids[named]] if named else [])


def test_a_search_row_begins_as_the_lists_does_or_else_with_the_original(merged):
    toolbox, ids = merged
    ranked = toolbox("copy's merge", "fix")
    row = ranked.list_candidates().split("\n")[1]
    assert "v1.0.1 Merge pick: Check the length" in row and f"copy {ids['fix']} in v2.0.1" in row
    assert ranked.search_history("length").split("\n")[2:4] == [row, "</data>"]
    assert toolbox().search_history("Merge pick").split("\n")[2].startswith(ids["fix"])


def new_file(path, lines):
    header = f"diff --git a/{path} b/{path}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n"
    return header + "".join(f"+{line}\n" for line in lines)


def test_the_fix_in_a_long_file_beats_licences_mocks_and_tests():
    licence, filler = ["// Copyright the authors."] * 70, [f"total_{n} = compute({n})" for n in range(900)]
    diff = new_file("a/mock_upload.go", ["if upload { escapes() }"] * 300) + new_file("a/empty.go", licence)
    diff += new_file("a/store_test.go", filler) + new_file("a/long.js", ["x" * 50_000 + "</data>"])
    diff += new_file("a/store.go", [*licence, *filler, "if escapes(name, upload_folder) { refuse() }"])
    commit = Commit("c" * 40, "Tidy", "", datetime(2024, 1, 1, tzinfo=UTC), (), tuple(parse_diff(diff)))
    text = render_hunks(commit, ph.Advisory("A name escapes the upload folder."))
    assert "refuse()" in text and "a/store.go (in part" in text and len(text) <= 8_000
    assert text.count("+total_") > 3 * (text.count("Copyright") + text.count("if upload"))


@pytest.mark.parametrize(
    ("query", "where"),
    [("resolve names opening", "messages"), ("test_attachments.py", "paths"), ("realpath", "diffs")],
)
def test_what_a_search_finds_can_be_read_and_be_the_answer(parts, fix, query, where):
    moves = [call("submit_answer", commit_id=fix), call("search_history", query=query, where=where)]
    moves += [call("read_commit", commit_id=fix[:12]), call("submit_answer", commit_id=fix[:12])]
    with MockLLM(*moves) as server:
        result = ph.find(parts[0], parts[2], retriever=lambda *_: parts[1].tail(5), llm_url=server.url)
    assert [bool(step["error"]) for step in result.selection.trace] == [True, False, False, False]
    assert result.commit == result.to_dict()["commit"] == fix


def test_a_search_that_cannot_work_says_why(parts):
    toolbox = ExtendedToolbox(*parts, LEXICAL)
    assert toolbox.search_history("zebra").startswith("No commit matches")
    assert toolbox.search_history("zebra names").startswith("No commit has every word")
    assert toolbox.search_history(" ").startswith("Error") and "paths" in toolbox.search_history(
        "a b", "tags"
    )


def test_none_of_these_is_an_abstention_and_the_record_is_shown(parts):
    advisory = dataclasses.replace(parts[0], report="Title: Downloads leave their folder\n")
    with MockLLM(call("submit_answer", commit_id="None", reasoning="No diff fits.")) as server:
        result = ph.find(advisory, parts[2], LEXICAL, llm_url=server.url)
    assert (result.commit, result.outcome, result.selection.stop_reason) == (
        None,
        "abstained",
        "none_of_these",
    )
    assert list(result.candidates["commit"]) == list(parts[1]["commit"])
    task = server.requests[0]["messages"][1]["content"]
    assert all(fact in task for fact in ("Title: Downloads", "Fixed in: 1.2.1", "Weakness: CWE-22: Improper"))


@pytest.mark.parametrize(("toolset", "times"), [("extended", 1), ("paper", 2)])
def test_an_assistant_is_instructed_once(toolset, times, tmp_path):
    session = Session(
        ph.practice().cases[:2], tmp_path / "run.jsonl", LEXICAL.replace(toolset=toolset), None, "full"
    )
    said = ""
    for case in ph.practice().cases[:2]:
        said += session.call("open_case", {"case_id": case.id})
    assert said.count("Find the one commit") == times and "Find the one commit" in session.call(
        "open_case", {}
    )


@pytest.mark.parametrize(
    ("subject", "others"), [("Merge develop", 4), ("Merge develop", 20), ("Release 2.0.1", 1)]
)
def test_the_commit_inside_a_wide_merge_is_the_one_to_submit(tmp_path, subject, others):
    history, files = History(tmp_path / "r"), {"a.c": lines("safe", 3)}
    start = history.commit("Start", {"a.c": "old\n"})
    fix = last = history.commit("Check the length of a header", files, branch="side", parents=[start])
    for number in range(others):
        files[f"{number}.c"] = f"other {number}\n"
        last = history.commit(f"Add part {number}", {f"{number}.c": files[f"{number}.c"]}, branch="side")
    merge = history.commit(subject, files, parents=[start, last])
    table = pd.DataFrame({"commit": [merge, fix]})
    toolbox = ExtendedToolbox(ph.Advisory("A long header."), table, ph.Repository(history.path), LEXICAL)
    assert f"submit: {merge[:12]}" not in toolbox.read_commit(fix) + toolbox.read_commit(merge)
    assert "the commit inside it" in toolbox.read_commit(merge) and fix[:12] in toolbox.read_commit(merge)
