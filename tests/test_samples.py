"""Files with the fields and formats of version 0.2 open whole."""

import json
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._runs.engine import question_of
from patchholmes.evaluate.runs import load_run, score

SAMPLES = Path(__file__).parent / "samples"
RUN = SAMPLES / "run-fix-set-v1.jsonl"
RECORDING = SAMPLES / "recording-edition-2-v1.jsonl"
pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")


@pytest.fixture
def case():
    return ph.practice().cases[0]


def test_a_run_with_a_fix_set_is_scored_and_reported(case, tmp_path):
    [line] = load_run(RUN)
    fix, backport = (member["commit"] for member in line["fix_set"])
    assert (fix,) == case.fix_commits and line["run"]["files"].keys() == {"ranker"}
    scores = score(RUN, [{"id": case.id, "fix_commits": [backport]}])
    assert (scores["recall@1"], scores["same_change@1"]) == (0, 1)
    assert main(["report", str(RUN), "--out", str(tmp_path / "run.html")]) == 0
    assert f"a copy of {fix[:12]}" in (tmp_path / "run.html").read_text("utf-8")


def test_a_case_still_has_the_hash_that_a_run_stored(case):
    "Otherwise every stored run would be answered again."
    assert load_run(RUN)[0]["run"]["question"] == question_of(case, "full")


def test_contains_gives_every_stored_field(case):
    sample = json.loads((SAMPLES / "contains-v1.json").read_text("utf-8"))
    fresh = ph.contains(sample["commits"][0], case.repo, sample["target"]).to_dict()
    assert sample.keys() <= fresh.keys() and sample["edits"][0].keys() <= fresh["edits"][0].keys()
    assert (fresh["format"], fresh["verdict"]) == (sample["format"], sample["verdict"]) == (1, "absent")


def test_a_recording_of_the_second_edition_replays(case):
    options = {"retriever": "bm25-time", "toolset": "paper", "top_k": 5, "replay": str(RECORDING)}
    selection = ph.find(case.advisory, case.repo, **options).selection
    assert selection.stop_reason == "submitted"
    assert len(selection.trace) == len(RECORDING.read_text("utf-8").splitlines())
