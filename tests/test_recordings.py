"""Recordings of every format open, and replay wherever the requests are the same."""

import json
from pathlib import Path

import pytest
from mock_llm import MockLLM, picks

import patchholmes as ph
from patchholmes._models.chat import ReplayError, read_recording
from patchholmes.errors import PatchHolmesWarning
from patchholmes.retrieve.retrievers import bm25, bm25_time
from patchholmes.select.rule_model import RuleModel

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
SAMPLES = Path(__file__).parent / "samples"
FIRST_RELEASE = {"replay": SAMPLES / "recording-selectors-v1.jsonl", "toolset": "paper"}


def find(number=0, **options):
    return ph.find(ph.practice().cases[number].advisory, ph.practice().repository, **options)


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("recording-*.jsonl")), ids=lambda path: path.name)
def test_every_reply_of_every_sample_is_read(sample):
    written = [json.loads(line)["reply"] for line in sample.read_text("utf-8").splitlines()]
    assert [vars(line["outcome"]) for line in read_recording(str(sample))] == written


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"selector": "agent"}, "8140efcf"),
        ({"selector": "pointwise", "pointwise_depth": 3}, "f25b7262"),
        ({"selector": "ircot", "ircot_embedder": None}, "f25b7262"),
    ],
)
def test_the_first_releases_recording_replays_where_the_requests_are_the_same(options, answer):
    assert find(retriever="bm25-time", **FIRST_RELEASE, **options).commit.startswith(answer)


def test_the_papers_tools_reply_as_the_first_release_did():
    "The recording holds a hash of each prompt, so one changed character would stop it."
    options = {"retriever": "bm25-time", "replay": SAMPLES / "recording-agent-v1.jsonl"}
    assert find(6, toolset="paper", **options).commit.startswith("b500cc62cff6")
    with pytest.raises(ReplayError, match=r"step 1: the prompt has changed.*toolset=paper"):
        find(6, **options)


def test_an_old_recording_of_the_old_ranker_names_the_cause_and_the_way_out():
    with pytest.raises(ReplayError, match=r"a new ranker changes the prompt.*the release that made it"):
        find(**FIRST_RELEASE)


@pytest.mark.parametrize("selector", ["agent", "listwise", "pointwise", "ircot"])
@pytest.mark.parametrize("blind", [False, True])
def test_a_recording_replays_after_the_ranker_changes(selector, blind, tmp_path):
    def ranker(search, reason):
        return lambda *case: search(*case).head(30).assign(reasons=lambda table: [[reason]] * len(table))

    path, options = tmp_path / "r.jsonl", {"selector": selector, "blind": blind, "ircot_embedder": None}
    recorded = find(retriever=ranker(bm25_time, "for: old"), model=RuleModel(), record=path, **options)
    with pytest.warns(PatchHolmesWarning, match="Phase 1 has changed"):
        replayed = find(retriever=ranker(bm25, "for: new"), replay=path, **options)
    assert recorded.selection.commit and replayed.selection.ranking == recorded.selection.ranking
    assert replayed.commit == recorded.commit
    line = json.loads(path.read_text("utf-8").splitlines()[0])
    assert len(line["shown"]["commit"]) == 30 and "Path traversal" in line["messages"][1]["content"]


def test_another_retriever_is_not_given_the_recorded_ones_answers(tmp_path):
    with MockLLM(picks(2)) as server:
        find(retriever="bm25-time", llm_url=server.url, record=tmp_path / "r.jsonl")
    with pytest.raises(ReplayError, match="prompt has changed"):
        find(retriever="bm25", replay=tmp_path / "r.jsonl")


def test_the_sample_of_format_2_replays_though_an_older_ranker_made_it():
    options = {"toolset": "paper", "agent_tools": "list", "top_k": 5}
    with pytest.warns(PatchHolmesWarning, match="Phase 1 has changed"):
        selection = find(replay=SAMPLES / "recording-v2.jsonl", **options).selection
    assert selection.stop_reason == "submitted" and selection.commit.startswith("967953ef")
