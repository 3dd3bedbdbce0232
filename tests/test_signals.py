"""Signals: the built-in ones, a user's own, and the ranker files that name them."""

import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate.cases import save_cases
from patchholmes.evidence import retriever
from patchholmes.evidence.ranker import fit, load_ranker, loss
from patchholmes.evidence.signals import SIGNALS, named, shortlist, with_signals

SAMPLES = Path(__file__).parent / "samples"
SAMPLE = SAMPLES / "ranker-v2.json"  # one tree, which prefers the commits that `wanted` marks


@pytest.fixture(autouse=True)
def forget_signals():
    yield
    retriever._REGISTERED.clear()


def find(**changes):
    return ph.find(ph.practice().cases[0].advisory, ph.practice().repository, **changes)


def wanted(advisory, repository, candidates):
    return candidates["subject"].str.startswith("Revert") & (
        candidates["family+release.new"] >= 0
    )  # a name of 0.2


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
    frame = pd.DataFrame({"commit": ["a", "b", "c"], "time.near": [3, 1, 2]}, index=[9, 4, 7])
    return with_signals(named([function]), None, None, frame).iloc[:, -1].tolist()


def test_values_stay_with_their_rows():
    assert column_of(lambda a, r, table: table["time.near"].sort_values()) == [3, 1, 2]
    assert column_of(lambda a, r, table: pd.Series([True, None, False], dtype="boolean")) == [1, 0, 0]
    assert column_of(lambda a, r, table: pd.Series([1, None, 0], dtype="Int64")) == [1, 0, 0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a, r, table: [1, 2], "3 numbers"),
        (lambda a, r, table: None, "not None"),
        (lambda a, r, table: table.commit, "could not convert"),
        (lambda a, r, table: table["nonesuch"], "KeyError"),
        (lambda table: 1, "TypeError"),
        ("time.near", "is a function"),
    ],
)
def test_a_bad_signal_gets_a_clear_error(function, cause):
    with pytest.raises(ph.InputError, match=cause):
        column_of(function)


@pytest.mark.parametrize("number", [0, 8, 14])
def test_a_copy_of_any_built_in_gives_its_values_as_a_users_signal(number):
    advisory, repository = ph.practice().cases[number].advisory, ph.practice().repository
    table, _ = shortlist(advisory, repository)
    for name, signal in SIGNALS.items():
        space = dict(signal.function.__globals__)
        exec(inspect.getsource(signal.function), space)
        again = with_signals(named([space[signal.function.__name__]]), advisory, repository, table)
        assert np.allclose(again.iloc[:, -1], table[name]), name


def test_the_default_is_a_sum_of_at_most_sixty_terms():
    assert set(load_ranker().weights) == set(SIGNALS) and len(SIGNALS) <= 60
    table = find(top_k=1000).candidates
    assert np.allclose([sum(terms.values()) for terms in table["terms"]], table["score"], atol=1e-4)
    for reasons in table["reasons"]:
        sides = [reason.partition(": ")[0] for reason in reasons]
        assert sides == sorted(sides, reverse=True) and {"for", "against"} >= set(sides) != set()


@pytest.mark.parametrize("seed", range(5))
def test_the_gradient_is_the_slope_of_the_loss(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 9, 6)
    values, credit = random.normal(size=(sizes.sum(), 3)), random.choice([0, 0.5], sizes.sum())
    credit[np.cumsum(sizes) - 1] = 1
    weights, given = random.normal(size=3), (values, credit, sizes)
    slopes = [
        (loss(weights + step, *given)[0] - loss(weights - step, *given)[0]) / 2e-6 for step in np.eye(3) / 1e6
    ]
    assert np.allclose(loss(weights, *given)[1], slopes, atol=1e-5)


def test_the_fit_finds_the_weights_that_made_the_data():
    random = np.random.default_rng(0)
    tables = [
        pd.DataFrame(random.integers(0, 2, (10, 3)), columns=["up", "down", "idle"]) for _ in range(1500)
    ]
    scores = [np.log1p(table) @ [2, -1, 0] + random.gumbel(size=10) for table in tables]
    weights = fit(tables, [(own == own.max()).to_numpy() for own in scores], penalty=1)
    assert 1.8 < weights["up"] < 2.8  # allowing for wrong keys, which these data lack, makes it bolder
    assert np.allclose(np.array([*weights.values()]) / weights["up"], [1, -0.5, 0], atol=0.1)


def test_a_ranker_of_format_3_opens_whole(tmp_path):
    sample = SAMPLES / "ranker-v3.json"
    load_ranker(str(sample)).save(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text()) == json.loads(sample.read_text())

    @ph.register_signal
    def wanted(advisory, repository, candidates):
        return candidates["subject"].str.startswith("Revert")

    result = find(ranker=sample)
    assert result.candidates.subject[0].startswith("Revert") and 0 < result.confidence < 1
    assert result.candidates.reasons[0][0] == "for: your signal wanted"


@pytest.mark.parametrize(
    "change",
    [
        {"ranking": {"time.near": "x"}},
        {"ranking": {"time.near": float("nan")}},
        {"ranking": ["time.near"]},
        {"calibration": {"there": {"nonesuch": 1}}},
        {"repositories": [1]},
    ],
)
def test_a_damaged_ranker_is_refused(tmp_path, change):
    stored = json.loads((SAMPLES / "ranker-v3.json").read_text())
    (tmp_path / "r.json").write_text(json.dumps(stored | change))
    with pytest.raises(ph.InputError, match="not a ranker"):
        find(ranker=tmp_path / "r.json")


def test_a_tree_that_points_back_at_itself_is_refused(tmp_path):
    stored = json.loads(SAMPLE.read_text())
    stored["ranking"]["trees"][0]["left"] = [0]
    (tmp_path / "r.json").write_text(json.dumps(stored))
    with pytest.raises(ph.InputError, match="damaged"):
        find(ranker=tmp_path / "r.json")
