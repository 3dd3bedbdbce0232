"""Blind runs: no real id reaches a model, and its answers come back real."""

import dataclasses
import json
import re

import pandas as pd
import pytest
from mock_llm import MockLLM, call, picks, say

import patchholmes as ph
from patchholmes._cli._mcp_server import Session
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate.runs import load_run
from patchholmes.select._prompts import Disguise
from patchholmes.select.rule_model import RuleModel

COMMIT = "b078a62013782c7424a4a61a240c23c4c0b42614"
BLIND = ph.Settings(retriever="bm25-time", blind=True, ircot_embedder=None, pointwise_depth=2, top_k=20)


def disguise(seed=0):
    return Disguise(
        seed, ["CVE-2021-21330", "GHSA-v6wp-4m6f-gcjg", "ACME-SA-77"], [COMMIT, "1234567" + "a" * 33]
    )


def real_ids(text):
    project = ph.practice()
    names = [case.id for case in project.cases] + [id[:7] for id in project.repository.index.ids]
    return [name for name in names if name.lower() in text.lower()]


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (f"(cherry picked from commit {COMMIT})", "b078a62"),
        ("v1.2-3-gb078a62, B078A62013, fix_b078a62.patch", "b078a62"),
        ("see b078a6 and commit b078a", "b078a"),
        ("Reverts 1234567.", "1234567"),
        ("from commit 99fe3c1 of a fork, and " + "9f" * 20, "99fe3c1|9f9f"),
        ("index 5e1c309..88ab0f2 100644", "5e1c309|88ab0f2"),
        ("tests/test_cve_2021_21330.py testCVE202121330 CVE 2021-21330", "21330"),
        ("poc-2021-21330.bin, issue_21330", "21330"),
        ("Merge branch 'ghsa-v6wp-4m6f-gcjg', advisories/v6wp-4m6f-gcjg", "v6wp"),
        ("CVE-2014-0160, PYSEC-2021-76, GO-2022-0646", "0160|-76|0646"),
        ("ACME-SA-77 or acme-sa-77", "sa-77"),
    ],
)
def test_an_id_is_hidden_however_it_is_spelt(text, secret):
    mask = disguise()
    hidden = mask.hide(text)
    assert not re.search(secret, hidden, re.IGNORECASE) and len(hidden) == len(text)
    assert mask.reveal(hidden) == text
    assert hidden == disguise().hide(text) != disguise(seed=1).hide(text)


def test_code_is_left_alone():
    code = "if (n > 2147483647 || m == 0xdeadbeef) commit added; color: #b078a6; 2021-02-25 go 2020 defaced"
    assert disguise().hide(code) == disguise().reveal(code) == code


def test_short_and_long_aliases_agree_and_a_remembered_id_names_nothing():
    mask = disguise()
    alias = mask.hide(COMMIT)
    assert mask.hide(COMMIT[:7]) == alias[:7]
    assert mask.reveal_values({"commit_id": alias[:4]}) == {"commit_id": COMMIT[:4]}
    recited = mask.reveal_values({"commit_id": COMMIT[:12], "query": "CVE-2021-21330"})
    assert recited["commit_id"][0] != COMMIT[0] and "21330" not in recited["query"]
    assert mask.hide(recited["commit_id"]) == COMMIT[:12]  # an error quotes what the model wrote


def last_id(request):
    return say(
        "So the answer is: " + re.findall(r"\n2\. ([0-9a-f]{12})", request["messages"][1]["content"])[0]
    )


@pytest.mark.parametrize(
    ("changes", "move", "rank"),
    [
        ({"selector": "agent", "toolset": "paper", "full_report": True}, picks(2), 2),
        ({"selector": "agent"}, picks(1), 1),
        ({"selector": "pointwise"}, call("submit_verdict", is_fix=True, confidence=5), 1),
        ({"selector": "ircot"}, last_id, 2),
    ],
)
def test_every_selector_is_blind_and_replays(changes, move, rank, tmp_path):
    project, path = ph.practice(), tmp_path / "replies.jsonl"
    asked = (project.cases[0].advisory, project.repository, BLIND.replace(**changes))
    with MockLLM(move) as server:
        result = ph.find(*asked, llm_url=server.url, record=path)
    assert real_ids(json.dumps(server.requests) + path.read_text()) == []
    assert result.selection.commit == result.commit and result.candidates["retrieval_rank"][0] == rank
    assert ph.find(*asked, replay=path).selection.commit == result.commit


def test_the_gates_are_blind_too():
    project = ph.practice()
    fixes = pd.DataFrame({"commit": project.cases[0].fix_commits})
    with MockLLM(say("YES")) as server:
        gates = {"abstention": "llm", "validation": "llm", "llm_url": server.url, "selector": "none"}
        ph.find(project.cases[0].advisory, project.repository, BLIND, retriever=lambda *_: fixes, **gates)
    assert len(server.requests) == 3 and real_ids(json.dumps(server.requests)) == []


def test_a_call_that_is_written_as_text_is_mapped_back():
    project = ph.practice()
    asked = (project.cases[0].advisory, project.repository, BLIND)
    blind, plain = (ph.find(*asked, model=RuleModel(), blind=on).selection for on in (True, False))
    assert blind.read == plain.read and blind.commit == plain.commit is not None


def test_a_users_selector_sees_aliases_and_its_answer_is_mapped_back():
    project, seen = ph.practice(), []
    first = project.cases[0]
    advisory = dataclasses.replace(first.advisory, report=f"{first.id}, after {first.fix_commits[0]}")

    def second(advisory, candidates):
        seen.append(f"{vars(advisory)} {candidates.to_csv()}")
        pick = candidates["commit"][1]
        return ph.Selection(pick[:9], ranking=(candidates["commit"][4],), reasoning=f"It is {pick}.")

    asked = (advisory, project.repository, BLIND.replace(retriever="evidence"))
    blind, plain = (ph.find(*asked, selector=second, blind=on) for on in (True, False))
    assert real_ids(seen[0]) == [] and real_ids(seen[1]) and len(seen[0]) == len(seen[1])
    assert blind.selection == plain.selection and blind.candidates["commit"].equals(
        plain.candidates["commit"]
    )


def test_a_selector_that_takes_the_repository_is_told_that_it_is_not_blind():
    asked = (ph.practice().cases[0].advisory, ph.practice().repository, BLIND)
    with pytest.raises(ph.InputError, match="cannot disguise the repository"):
        ph.find(*asked, selector=lambda advisory, candidates, repository: None)
    with pytest.warns(PatchHolmesWarning, match="Only the built-ins"):
        ph.find(*asked, selector=lambda advisory, candidates, repository, settings: None)


def test_an_assistant_over_mcp_is_blind(tmp_path):
    project, out = ph.practice(), tmp_path / "run.jsonl"
    gone = dataclasses.replace(project.cases[0], repo=str(tmp_path / "gone"))
    messages = "\n".join(project.repository.commits["message"])
    cited = next(case for case in project.cases[1:] if case.id in messages)
    session = Session([gone, cited], out, BLIND, None, "full")
    replies = [session.call("open_case", {})]
    refused = session.call("open_case", {"case_id": cited.id})
    assert "is no case" in refused
    alias = refused.split()[-1].rstrip(".")
    replies += [
        session.call("open_case", {"case_id": alias}),
        session.call("search_history", {"query": alias}),
    ]
    found = re.search(r"[0-9a-f]{12}", replies[-1])[0]
    replies += [session.call("list_candidates", {}), session.call("read_commit", {"commit_id": found})]
    assert alias in replies[-1]
    replies.append(session.call("submit_answer", {"commit_id": found}))
    [line] = load_run(out)
    assert real_ids("\n".join(replies)) == [] and line["id"] == cited.id
    assert cited.id in project.repository.commit(line["commit"]).message
    assert line["assistant"] == {"characters": sum(map(len, replies[1:])), "steps": 4}
