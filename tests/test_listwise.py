"""The listwise selector: one request, and a reply that may take any form."""

import re

import pytest
from mock_llm import MockLLM, fail, say

import patchholmes as ph
from patchholmes.select.listwise import named_commit, question

A, B = "c0ffee123456" + "0" * 28, "decade654321" + "1" * 28


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (B, B),
        ("`DECADE6`.", B),
        ('```json\n{"commit_id": "decade654321", "reason": "It adds a check."}\n```', B),
        ('{"reason": "c0ffee1 is a guide", "answer": "decade6"}', B),
        ("Not c0ffee1.\n\n**Answer:** commit `decade6`", B),
        ("Answer: c0ffee1. No, wait. Final answer: decade6", B),
        ("<think>Answer: c0ffee1</think>decade6", B),
        ("It reverts 1234567abc, so decade6.", B),
        ("c0ffee1 is a guide, so the answer is none.", "none"),
        ("None of these.", "none"),
        ("None of the tests change, so decade6.", B),
        ("c0ffee1 or decade6", None),
        ("Answer: c0ffee1 or decade6", None),
        ("c0ffee1 is close. Answer: 0123456789ab", None),
        ("This flaw is a decade old.", None),
        ("2", None),
        ("", None),
    ],
)
def test_replies_as_models_write_them(reply, named):
    assert named_commit(reply, [A, B]) == named


def shown(request):
    return re.findall(r"^commit (\w{12})$", request["messages"][1]["content"], re.MULTILINE)


def find(move, settings=None, **options):
    project = ph.practice()
    with MockLLM(move) as server:
        options |= {"retriever": "bm25-time", "selector": "listwise", "llm_url": server.url}
        return ph.find(project.cases[0].advisory, project.repository, settings, **options), server.requests


@pytest.mark.parametrize("blind", [False, True])
def test_one_request_under_the_users_prompt(blind):
    result, [request] = find(lambda request: say(shown(request)[2]), system_prompt="Mine.", blind=blind)
    assert request["messages"][0] == {"role": "system", "content": "Mine."} and "tools" not in request
    assert result.commit == result.selection.read[2] and len(shown(request)) == 5
    assert (result.commit[:12] in shown(request)) != blind
    assert result.selection.requests == len(result.selection.trace) == 1


@pytest.mark.parametrize(
    ("move", "reason", "outcome"),
    [
        (say("Hm."), "no_answer", "answer"),
        (fail(400), "model_error", "answer"),
        (say("Answer: none"), "none_of_these", "abstained"),
    ],
)
def test_with_no_pick_phase_ones_order_stands(move, reason, outcome):
    result, _ = find(move)
    assert (result.selection.stop_reason, result.outcome) == (reason, outcome)
    assert result.candidates["retrieval_rank"].is_monotonic_increasing


def test_a_change_is_shown_once_and_within_its_budget():
    result, [request] = find(say("Hm."), listwise_depth=20, listwise_budget=500)
    copies = set(ph.practice().cases[0].fix_commits) | set(
        result.candidates.query("subject.str.contains('Resolve names')")["commit"]
    )
    assert len(copies) > 1 and len(copies & set(result.selection.read)) == 1
    blocks = re.findall(r"<data>\ncommit .*?</data>", request["messages"][1]["content"], re.DOTALL)
    assert len(blocks) == 20 and max(map(len, blocks)) <= 500


def test_a_pasted_prompt_can_be_blind_too():
    project, settings = ph.practice(), ph.Settings(retriever="bm25-time", blind=True)
    advisory = project.cases[0].advisory
    asked = question(
        advisory, ph.find(advisory, project.repository, settings).candidates, project.repository, settings
    )
    alias = re.findall(r"^commit (\w{12})$", asked.text, re.MULTILINE)[1]
    assert advisory.id not in asked.text and asked.selection(f"Answer: {alias}").commit == asked.ids[1]


def test_the_small_preset_fits_a_small_window():
    _, [request] = find(say("Hm."), ph.Settings.small())
    assert sum(len(message["content"]) for message in request["messages"]) < 4_000
