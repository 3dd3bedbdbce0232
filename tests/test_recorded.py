"""The recorded benchmark: its figures, its seams and its refusals."""

import dataclasses
import runpy
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import patchholmes as ph
from patchholmes._text import data_path
from patchholmes.errors import InputError, PatchHolmesError, PatchHolmesWarning
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.recorded import Recording, candidates, read
from patchholmes.evidence.signals import SIGNALS
from patchholmes.retrieve import retrievers, time_rank
from patchholmes.select.rule_model import RuleModel

ROOT = Path(__file__).parents[1]
TOOL = runpy.run_path(str(ROOT / "tools" / "record_benchmark.py"))
record, write = TOOL["main"], TOOL["write"]
record_copies = runpy.run_path(str(ROOT / "tools" / "record_same_change.py"))["main"]
SCORES = ["rank", "in_pool", "same_change@1", "miss"]
LIVE = r'ph\.load_cases\("small"\)'


@pytest.fixture(scope="module")
def few():
    return ph.load_cases("recorded-small")[:4]


@pytest.fixture(scope="module")
def practice_recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    save_cases(ph.practice().cases, folder / "cases.jsonl")
    record([str(folder / "cases.jsonl"), "--data", str(folder), "--parts", "history", "lexical"])
    owner_and_name = Recording(folder).repos[0]
    shutil.copytree(ph.practice().path, folder / "clones" / owner_and_name)
    record_copies(["--data", str(folder), "--repos", str(folder / "clones")])
    return folder


def rankings(system, cases, **options):
    [lines] = ph.experiment({"it": system}, cases, **options).runs.values()
    return [[one["commit"][:10] for one in line["candidates"]] for line in lines]


def test_the_figures_are_those_of_a_live_run():
    "The counts are of `patchholmes batch` on the clones."
    table = ph.experiment(["bm25", "bm25-time", "evidence"], "recorded")
    hits = (table[["recall@1", "recall@10", "recall@100"]] * 299).round().to_numpy().tolist()
    assert hits[:2] == [[39, 87, 124], [45, 97, 145]]
    assert 0.5 < table["recall@1"][2] < 0.8 and set(table.by("language")["language"]) > {"C", "Go"}


@pytest.mark.parametrize("changes", [{}, {"message_weight": 0, "publish_weight": 1}, {"retriever": "bm25"}])
def test_a_recording_ranks_as_its_repository_does(practice_recording, changes):
    settings = ph.Settings(retriever="bm25-time", selector="none", top_k=10).replace(**changes)
    recorded = ph.experiment({"it": settings}, Recording(practice_recording).cases()).per_case
    live = ph.experiment({"it": settings}, ph.practice().cases).per_case
    assert recorded[SCORES].equals(live[SCORES])
    assert recorded["commit"].tolist() == live["commit"].str[:10].tolist()


@pytest.mark.parametrize("name", ["bm25", "bm25_time", "dense", "hybrid"])
def test_the_lessons_retrievers_run_on_it(few, name):
    def wrapped(advisory, repository, settings):
        return getattr(retrievers, name)(advisory, repository, settings)

    settings = ph.Settings(rrf_k=5, diff_weight=0.4)
    assert rankings(wrapped, few, settings=settings) == rankings(
        name.replace("_", "-"), few, settings=settings
    )


def test_an_edit_to_time_rank_changes_the_result(few, monkeypatch):
    before = rankings("bm25-time", few)
    monkeypatch.setattr(time_rank.time_rank, "__code__", (lambda times, date: times * 0.0).__code__)
    assert before != rankings("bm25-time", few) == rankings("bm25", few)


@pytest.mark.parametrize(
    "system",
    [
        lambda candidates: candidates["lexical_score"],
        lambda rows: -rows["lexical_rank"].to_numpy(),
        lambda candidates: candidates["lexical_score"].dropna().sort_values(),
        lambda candidates: candidates.assign(score=candidates["lexical_score"]),
        lambda advisory, repository, candidates: candidates["lexical_score"],
        lambda candidates, settings: settings.top_k * candidates["lexical_score"],
    ],
)
def test_a_function_of_the_columns(few, system):
    assert rankings(system, few) == rankings("bm25-time", few)


def test_a_selector_reorders_the_top(few):
    def by_diff(advisory, candidates):
        return candidates["commit"][candidates["diff_bm25"].idxmax()]

    chosen = rankings({"retriever": "bm25-time", "selector": by_diff, "top_k": 5}, few)
    for case, ranking in zip(few, chosen, strict=True):
        top = candidates(case).nsmallest(5, "lexical_rank")
        assert ranking[0] == by_diff(None, top) and sorted(ranking[:5]) == sorted(top["commit"])


def test_the_candidates_do_not_show_the_key(few):
    table = candidates(few[0])
    assert table.equals(candidates(dataclasses.replace(few[0], fix_commits=())))
    assert not {"is_kin", "is_fix", "family.position"} & set(table)
    assert table["commit_time"].dtype.kind == "i" and table["commit"].is_unique


def test_the_description_track_has_no_more_than_it_may(few):
    def looks(advisory, repository, candidates):
        assert advisory.cwes == () and "release.new" not in candidates
        return -candidates["evidence_rank"]

    assert rankings(looks, few, track="description") == rankings("evidence", few, track="description")
    some = ph.load_cases("recorded")[:4]  # for half of the cases, the two tracks rank alike
    assert rankings("evidence", some, track="description") != rankings("evidence", some)


@pytest.mark.parametrize(
    "system",
    [
        lambda candidates: candidates["subject"].str.len(),
        lambda candidates: candidates.message.str.len(),
        lambda advisory, repository: advisory.description,
        lambda advisory, repository: advisory.fixed_versions,
        lambda advisory, repository: repository.commits["message"],
        lambda advisory, repository: repository.bm25("message", ["overflow"]),
        lambda advisory, candidates, repository: repository.commit(candidates["commit"][0]),
        "agent",
        {"model": RuleModel()},
        {"retriever": "dense", "diff_budget": 300},
        {"retriever": "hybrid", "embedder": "acme/other"},
        {"retriever": "hybrid", "keep": 2_000},
        {"retriever": "bm25", "bm25_hits": 20_000},
        {"ranker": "mine.json"},
        {"validation": "checks"},
        {"retriever": "dense", "truncate": lambda text, budget: text},
    ],
)
def test_what_needs_text_names_the_live_cases(few, system):
    with pytest.raises(InputError, match=LIVE):
        ph.experiment({"it": system}, few)


def test_other_mistakes_are_named(few):
    with pytest.raises(InputError, match='"recorded-small"'):
        ph.experiment("hybrid", "recorded")
    with pytest.warns(PatchHolmesWarning, match="one for each row"):
        ph.experiment(lambda candidates: [1, 2], few)
    with pytest.raises(InputError, match="cannot be mixed"):
        ph.experiment("bm25", [*few, *ph.practice().cases])
    with pytest.raises(InputError, match="one case of the recorded"):
        candidates(ph.practice().cases[0])
    with pytest.raises(InputError, match="Did you mean 'recorded'"):
        ph.load_cases("recordd")
    with pytest.raises(InputError, match=LIVE):
        ph.ablate(few, add=[lambda advisory, repository, candidates: candidates["subject"].str.len()])


def test_an_ablation_misses_the_signals_that_it_drops():
    cases, seen = ph.load_cases("recorded")[::10], []

    def age(advisory, repository, candidates):
        seen.append(advisory.id)
        return candidates["commit_time"] * candidates["time.near"]

    table = ph.ablate(cases, add=[age], drop=["ids", "release", "names", "words"], folds=2)
    assert table["mrr"][0] > table["mrr"][1] + 0.1 and seen == [case.id for case in cases]


def test_the_recorded_signals_are_the_declared_ones(few):
    "After a change to the signals, see data/recorded/README.md."
    assert set(SIGNALS) <= set(candidates(few[0]))


def test_a_saved_result_is_scored_again(few, tmp_path):
    result = ph.experiment({"words": "bm25"}, few)
    result.save(tmp_path)
    assert ph.experiment(tmp_path / "words.jsonl", few)["mrr"].tolist() == result["mrr"].tolist()


def test_it_is_small_and_holds_no_text():
    files = list(data_path("recorded").iterdir())
    assert sum(file.stat().st_size for file in files) < 10_000_000
    members = [name for file in files if file.suffix == ".npz" for name in zipfile.ZipFile(file).namelist()]
    assert {name.split()[0] for name in members if name.split()[-1][0] in "USO"} == {"names"}


def test_the_sample_of_format_1_opens():
    arrays = read(ROOT / "tests" / "samples" / "recorded-v1.npz")
    assert arrays["gaps"].tolist() == [1_700_000_000, -5, 60] and arrays["scores"].tolist() == [[0.5, 2.0]]


def test_a_damaged_or_mismatched_file_is_refused(practice_recording, tmp_path, monkeypatch):
    data = shutil.copytree(practice_recording, tmp_path / "data")
    file = data / "recorded" / "lexical.npz"
    arrays = read(file)
    write(file, arrays | {"checksum": np.zeros(1, np.uint32)})
    with pytest.raises(PatchHolmesError, match="of other histories"):
        Recording(data).part("lexical")
    with monkeypatch.context() as patch:
        patch.setitem(write.__globals__, "FORMAT", 2)
        write(file, arrays)
    with pytest.raises(PatchHolmesError, match="has format 2"):
        Recording(data).part("lexical")
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(PatchHolmesError, match="Cannot read"):
        Recording(data).part("lexical")
