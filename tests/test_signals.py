"""Signals: their declarations, a user's own, and the ranker files that name them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from patchholmes.evidence._context import columns_behind, direction, in_context
from patchholmes.evidence._search import Search

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate.cases import save_cases
from patchholmes.evidence import _features, _ranker, _signals, retriever
from patchholmes.evidence.ranker import summary

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "ranker-v2.json"  # one tree, which prefers the commits that `wanted` marks


@pytest.fixture(autouse=True)
def forget_signals():
    before = dict(_signals.SIGNALS)
    yield
    retriever._REGISTERED.clear()
    _signals.SIGNALS.clear()
    _signals.SIGNALS.update(before)


def search():
    return Search(ph.practice().cases[0].advisory, ph.practice().repository)


def find(**changes):
    return ph.find(ph.practice().cases[0].advisory, ph.practice().repository, **changes)


def wanted(advisory, repository, candidates):
    return candidates["subject"].str.startswith("Revert") & (candidates["family.revert"] > 0)


def test_a_registered_signal_decides_the_ranking():
    assert retriever.register_signal(wanted) is wanted
    assert find(ranker=SAMPLE).candidates.subject[0].startswith("Revert")
    assert not find().candidates.subject[0].startswith("Revert")


def test_a_missing_signal_is_named():
    with pytest.raises(ph.InputError, match=r"register_signal\(wanted\)"):
        find(ranker=SAMPLE)


def test_the_command_line_takes_signals_from_a_file(tmp_path):
    case, file = ph.practice().cases[0], tmp_path / "mine.py"
    file.write_text(
        "from patchholmes.evidence.retriever import register_signal\n@register_signal\n"
        f"def wanted(advisory, repository, candidates): return candidates.commit == {case.fix_commits[-1]!r}"
    )
    save_cases([case], tmp_path / "cases.jsonl")
    options = ["--out", str(tmp_path / "run.jsonl"), "--set", f"ranker={SAMPLE}", "--set", f"signals={file}"]
    assert main(["batch", str(tmp_path / "cases.jsonl"), *options]) == 0
    assert find(ranker=SAMPLE).commit == case.fix_commits[-1]
    file.write_text("1 / 0")
    with pytest.raises(ph.InputError, match=r"mine\.py failed: ZeroDivisionError"):
        find(ranker=SAMPLE, signals=file)


def test_a_settings_file_that_was_only_found_cannot_name_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("settings.ini").write_text("[patchholmes]\nsignals = mine.py\n")
    with pytest.warns(PatchHolmesWarning, match="Ignoring signals"):
        assert ph.Settings.load().signals is None


def column_of(function):
    frame = pd.DataFrame({"commit": ["a", "b", "c"]}, index=[9, 4, 7])
    [values] = _features.user_columns(
        [function], None, None, [], {"time.near": np.array([3, 1, 2])}, frame
    ).values()
    return values


def test_values_stay_with_their_rows():
    assert column_of(lambda a, r, table: table["time.near"].sort_values()).tolist() == [3, 1, 2]
    assert np.isnan(column_of(lambda a, r, table: pd.Series([True, None, False], dtype="boolean"))[1])
    assert np.isnan(column_of(lambda a, r, table: pd.Series([1, None, 0], dtype="Int64"))[1])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a, r, table: [1, 2], "3 numbers"),
        (lambda a, r, table: None, "not None"),
        (lambda a, r, table: table.commit, "must give numbers"),
        (lambda a, r, table: table["nonesuch"], "KeyError"),
        (lambda table: 1, "TypeError"),
        ("time.near", "is a function"),
    ],
)
def test_a_bad_signal_gets_a_clear_error(function, cause):
    with pytest.raises(ph.InputError, match=cause):
        column_of(function)


def test_only_what_is_named_is_computed():
    one = search()
    _features.gather(one, {"time.near": 1.0}, columns_behind(["words.message.place", "rough.gap"]))
    assert {"words.message", "time.published_days"} <= one.memo.keys()
    assert not {"words.diff", "ids.in_diff", "names.file"} & one.memo.keys()


def test_one_declaration_reaches_training_and_leaves_a_stored_ranker_alone():
    before, calls = find(), []

    @_signals.signal("time.odd", direction=-1, weight=99.0, pooling="family rivals confidence")
    def odd(search):
        calls.append(search)
        return np.arange(search.graph.size) % 2

    after = find()
    assert after.candidates.equals(before.candidates) and after.confidence == before.confidence and not calls
    rough, rows, columns = _features.gather(search())
    assert (rows[:50] % 2).all() and "time.odd" in summary(columns, rough[rows])
    directions = {name: direction(name) for name in in_context(columns)}
    assert [directions[name] for name in ("time.odd", "family+time.odd", "time.odd.place")] == [-1, -1, 1]


def test_a_released_ranker_keeps_its_weights_and_its_signals_without_their_declared_pooling():
    before = find(ranker=SAMPLES / "ranker-v1.json")
    _signals.SIGNALS.update(
        {name: replace(one, weight=0, pooling=[]) for name, one in _signals.SIGNALS.items()}
    )
    after = find(ranker=SAMPLES / "ranker-v1.json")
    assert after.candidates.equals(before.candidates) and after.confidence == before.confidence


def test_a_ranker_file_keeps_its_repositories_and_weights(tmp_path):
    assert "aio-libs/aiohttp" in _ranker.load().repositories
    _ranker.load(str(SAMPLE)).save(tmp_path / "r.json")
    stored = json.loads(SAMPLE.read_text())
    assert json.loads((tmp_path / "r.json").read_text()) == stored
    for change in {"weights": {}}, {"weights": {"time.near": "x"}}, {"repositories": "acme/shelf"}:
        (tmp_path / "r.json").write_text(json.dumps(stored | change))
        with pytest.raises(ph.InputError, match="not a ranker"):
            find(ranker=tmp_path / "r.json")


def test_running_a_lesson_again_does_not_reorder_the_signals():
    before, first = _signals.declared(), _signals.SIGNALS["time.near"]
    _signals.signal("time.near")(lambda search: first.function(search))
    assert _signals.declared() == before
