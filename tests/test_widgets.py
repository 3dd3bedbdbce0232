"""Each widget shows what the package's own functions compute."""

import dataclasses
import re

import ipywidgets as w
import pytest
from controls import control, markup, only, press, text

import patchholmes as ph
from patchholmes.display import widgets
from patchholmes.evidence.families import family
from patchholmes.retrieve.fusion import rrf
from patchholmes.retrieve.retrievers import bm25_time
from patchholmes.retrieve.truncation import truncate
from patchholmes.select.priority import priority
from patchholmes.select.render import fates, render_commit

NASTY = "<img src=x onerror=alert(1)> $a$"


@pytest.fixture(scope="module")
def practice():
    return ph.practice()


def rank_of_fix(case, repository, **changes):
    table = bm25_time(case.advisory, repository, ph.Settings(**changes))
    return table.loc[table["commit"].isin(case.fix_commits), "rank"].min()


def test_weights_move_the_fix_as_the_retriever_does(practice):
    case, widget = practice.cases[2], widgets.weights()
    start = rank_of_fix(case, practice.repository)
    timeless = rank_of_fix(case, practice.repository, reserve_weight=0, publish_weight=0)
    control(widget, "Reserve").value = control(widget, "Publish").value = 0
    assert timeless > start and f"The fix is at rank {timeless} (it was at rank {start})" in text(widget)
    press(widget, "Reset")
    assert f"The fix is at rank {start} " in text(widget) and "it was" not in text(widget)
    control(widget, "Move the dates (days)").value = -150
    assert int(re.search(r"The fix is at rank (\d+)", text(widget))[1]) > start
    for name in ("Message", "Diff", "Reserve", "Publish"):
        control(widget, name).value = 0
    assert "0.000" in text(widget)


@pytest.mark.parametrize("make", [widgets.weights, widgets.truncation, widgets.priority])
def test_every_practice_advisory_draws(make, practice):
    widget, seen = make(), set()
    for index in range(len(practice.cases)):
        control(widget, "Advisory").index = index
        seen.add(text(widget))
        assert "Error" not in markup(widget.children[-2].children[0])
    assert len(seen) == len(practice.cases)


def test_truncation_shows_the_lines_that_truncate_keeps(practice):
    diff = practice.repository.commit(practice.cases[0].fix_commits[0]).diff
    widget = widgets.truncation(diff)
    for budget in (0, 300, 700, len(diff)):
        control(widget, "Budget").value = budget
        kept = truncate(diff, budget=budget)
        assert f"Keeps {len(kept):,} of {len(diff):,}" in text(widget)
        assert markup(widget).count("line-through") == diff.count("\n") - kept.count("\n")
    assert "Keeps 0 of 0" in text(widgets.truncation(""))


def test_truncation_opens_on_a_buried_fix_and_marks_its_lines():
    widget = widgets.truncation()
    assert "keeps 0 of the fix" in text(widget) and markup(widget).count("★") == 6
    control(widget, "Budget").value = control(widget, "Budget").max
    assert "keeps 3 of the fix" in text(widget)


def test_k_changes_the_winner():
    pair = [["a", "b", "c"], ["d", "e", "c"]]
    widget, winners = widgets.fusion(pair), []
    for k in (0, 60):
        control(widget, "k").value = k
        winners.append(next(iter(rrf(pair, k=k))))
        assert f"First: {winners[-1]}" in text(widget)
    assert winners == ["a", "c"]
    assert "Fused" in text(widgets.fusion([[], []]))


def test_priority_follows_the_budget_and_the_description(practice):
    case, widget = practice.cases[6], widgets.priority()
    commit = practice.repository.commit(case.fix_commits[0])
    for budget in (2_000, 16_000):
        control(widget, "Budget").value = budget
        left = list(fates(commit, case.advisory, budget=budget).values()).count("omitted")
        assert f"leaves out {left} of {len(commit.files)}" in text(widget)
        assert f"The {len(render_commit(commit, case.advisory, budget=budget)):,} characters" in text(widget)
    file = commit.files[0]
    only(widget, w.Textarea).value = file.path
    assert f"<b>{priority(file.path, file.added, file.deleted, file.path)}</b>" in markup(widget)


def test_the_player_steps_through_a_run():
    widget = widgets.trace_player()
    assert "list_candidates()" in text(widget) and "a frontier model" in text(widget)
    press(widget, "Back", "Forward")
    assert "read_commit(" in text(widget) and "Stop:" not in text(widget)
    control(widget, "Step").value = 99
    assert "submit_answer(" in text(widget) and "Stop: an answer was submitted" in text(widget)


def test_the_player_takes_a_saved_line_and_a_failed_step():
    trace = [{"tool": None, "text": "I wonder.", "error": "timed out"}]
    shown = text(widgets.trace_player({"selection": {"commit": None, "trace": trace}}))
    assert all(part in shown for part in ("I wonder.", "timed out", "Phase 1's order stands"))


def test_be_the_agent_hides_the_key_until_you_submit(practice):
    case, widget = practice.cases[17], widgets.be_the_agent()
    assert control(widget, "read_commit").disabled and not control(widget, "Commit").options
    press(widget, "list_candidates")
    control(widget, "Commit").value = case.fix_commits[0]
    assert control(widget, "read_file_diff").disabled
    press(widget, "read_commit", "read_file_diff")
    assert "3 of 15" in text(widget) and "The fix:" not in text(widget)
    press(widget, "submit_answer")
    before = rank_of_fix(case, practice.repository)
    assert "You found the fix." in text(widget) and "You 1 1.00 1.00 1.00 1.00" in text(widget)
    assert f"Phase 1 alone {before} 0.00" in text(widget) and control(widget, "list_candidates").disabled
    press(widget, "Start again", "list_candidates", "submit_answer")
    assert "is not the recorded fix" in text(widget) and "did not read it" in text(widget)


def test_be_the_agent_has_the_agents_budgets():
    widget = widgets.be_the_agent(settings=ph.Settings(retriever="bm25", max_steps=3, commit_budget=300))
    press(widget, "list_candidates", "read_commit")
    assert int(re.search(r"Reply: (\d+) characters", text(widget))[1]) <= 300
    press(widget, "list_candidates")
    assert "stopped with no answer" in text(widget)


def test_be_the_agent_opens_on_a_fix_that_its_budget_cuts(practice):
    fix, widget = practice.repository.commit(practice.cases[17].fix_commits[0]), widgets.be_the_agent()
    press(widget, "list_candidates")
    control(widget, "Commit").value = fix.id
    press(widget, "read_commit")
    shown = int(re.search(r"Reply: (\d+) characters", text(widget))[1])
    assert shown < len(render_commit(fix, practice.cases[17].advisory, budget=100_000))


def test_a_pasted_reply_is_read_and_scored(practice):
    case, widget = practice.cases[0], widgets.ask_an_assistant(practice.cases[0])
    assert case.fix_commits[0][:12] in text(widget) and "The fix:" not in text(widget)
    replies = {"Hard to say.": "names none", f"It is `{case.fix_commits[0][:12]}`.": "You found"}
    for reply, said in replies.items():
        only(widget, w.Textarea).value = reply
        press(widget, "Read the reply")
        assert said in text(widget)
    control(widget, "Advisory").index = 1
    assert "You found" not in text(widget) and only(widget, w.Textarea).value == ""


def test_be_the_agent_credits_a_backport_and_shows_the_models_run(practice):
    case, widget = practice.cases[0], widgets.be_the_agent(practice.cases[0])
    relatives = family(practice.repository, case.fix_commits[0]).set_index("role")["commit"]
    press(widget, "list_candidates")
    control(widget, "Commit").value = relatives["backport"]
    press(widget, "submit_answer")
    assert "the right change" in text(widget) and "a copy of the fix" in text(widget)
    assert "A frontier model" in text(widget) and "The model's reasoning" in text(widget)


def test_be_the_agent_does_not_count_a_reply_that_it_never_showed(practice):
    widget = widgets.be_the_agent(practice.cases[0], settings=ph.Settings(retriever="bm25-time", max_steps=2))
    press(widget, "list_candidates")
    control(widget, "Commit").value = practice.cases[0].fix_commits[0]
    press(widget, "read_commit")
    assert "the steps ran out" in text(widget) and "max_steps" not in text(widget)
    assert "did not read it" in text(widget) and re.search(r"You \d+( [\d.]+){4} 2 0 ", text(widget))


def test_text_stays_text(practice):
    case = dataclasses.replace(practice.cases[0], id=NASTY, advisory=ph.Advisory(f"upload {NASTY}"))
    step = dict.fromkeys(["tool", "text", "reply", "error"], NASTY) | {"arguments": {NASTY: NASTY}}
    run = ph.Selection(NASTY, stop_reason=NASTY, error=NASTY, trace=[step])
    made = [widgets.weights(case), widgets.be_the_agent(case), widgets.truncation(NASTY)]
    for widget in [*made, widgets.fusion([[NASTY], [NASTY]]), widgets.trace_player(run)]:
        assert "<img" in text(widget) and "<img" not in markup(widget) and "$" not in markup(widget)


@pytest.mark.parametrize(
    "make, argument",
    [
        (widgets.weights, "CVE-2020-1"),
        (widgets.fusion, ["a", "b"]),
        (widgets.trace_player, ph.Selection(None)),
    ],
)
def test_a_wrong_argument_is_named(make, argument):
    with pytest.raises(ph.InputError):
        make(argument)
