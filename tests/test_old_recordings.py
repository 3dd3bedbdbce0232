"""Recordings that the first release made, from a scripted endpoint, replay with the same command line."""

import json
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._models.replies import ReplayError
from patchholmes.evaluate.runs import load_run

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
RECORDING = Path(__file__).parent / "samples" / "recording-selectors-v1.jsonl"
DATES = ("reserved", "published")
# What that release answered for the first and the seventh practice case.
ANSWERS = {
    "retriever=evidence selector=agent": ("3ecae72f", "46427126"),
    "retriever=evidence selector=pointwise pointwise_depth=3": ("f25b7262", "46427126"),
    "retriever=evidence selector=ircot ircot_embedder=none": ("fcf769bd", "7bfc82a3"),
    "retriever=bm25-time selector=agent": ("8140efcf", "7bfc82a3"),
    "retriever=bm25-time selector=pointwise pointwise_depth=3": ("f25b7262", "46427126"),
    "retriever=bm25-time selector=ircot ircot_embedder=none": ("f25b7262", "46427126"),
    "abstention=llm validation=llm": ("3ecae72f", "46427126"),
    "full_report=true": ("3ecae72f", "46427126"),
    "agent_tools=overview": ("3ecae72f", "46427126"),
}


def record_of(case):
    fields = vars(case.advisory) | {name: str(getattr(case.advisory, name).date()) for name in DATES}
    return {name: fields[name] for name in ("id", "description", *DATES, "fixed_versions", "cwes")}


@pytest.mark.parametrize(("changes", "answers"), ANSWERS.items(), ids=ANSWERS)
def test_find_and_batch_give_the_recorded_answers(changes, answers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first, seventh = ph.practice().cases[0:7:6]
    Path("advisory.json").write_text(json.dumps(record_of(first)))
    rows = [record_of(one) | {"repo": one.repo, "fix_commits": one.fix_commits} for one in (first, seventh)]
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = [part for change in (*changes.split(), f"replay={RECORDING}") for part in ("--set", change)]
    assert main(["find", "advisory.json", "--repo", first.repo, "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)["commit"][:8] == answers[0]
    assert main(["batch", "cases.jsonl", "--out", "run.jsonl", *options]) == 0
    lines = sorted(load_run("run.jsonl"), key=lambda line: line["id"])
    assert [(line["commit"][:8], line["error"]) for line in lines] == [(one, None) for one in answers]


def test_a_changed_prompt_is_still_an_error_and_a_mixed_file_says_what_to_do(tmp_path):
    asked = ph.practice().cases[0].advisory, ph.practice().repository
    with pytest.raises(ReplayError, match=r"step 3: the prompt has changed.*tools\)\.$"):
        ph.find(*asked, replay=RECORDING, commit_budget=300)
    later = {"format": 1, "edition": 2, "model": "mock", "request": "", "scope": "", "reply": {}}
    (mixed := tmp_path / "mixed.jsonl").write_text(RECORDING.read_text() + json.dumps(later))
    assert ph.find(*asked, replay=mixed, retriever="bm25-time").commit.startswith("8140efcf")
    with pytest.raises(ReplayError, match="a file of their own"):
        ph.find(*asked, replay=mixed)
