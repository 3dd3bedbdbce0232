"""The metrics against ir-measures, and the statistics against the paper and SciPy."""

import random

import ir_measures
import numpy as np
import pytest
from ir_measures import RR, Success, nDCG

from patchholmes.errors import InputError
from patchholmes.evaluate.metrics import measure, micro_f1, ndcg_at, recall_at, reciprocal_rank
from patchholmes.evaluate.significance import bootstrap_interval, holm, mcnemar, mcnemar_p

THEIRS = {
    **{Success @ k: f"recall@{k}" for k in (1, 3, 5, 10, 100)},
    **{nDCG @ k: f"ndcg@{k}" for k in (3, 5, 10)},
    RR @ 10: "mrr",
}


def random_case(rng):
    commits = [f"c{number}" for number in range(rng.choice([6, 15, 150]))]
    return rng.sample(commits, rng.randint(1, len(commits))), set(rng.sample(commits, rng.randint(1, 6)))


def test_every_metric_equals_ir_measures_on_random_runs_with_several_fixes():
    rng = random.Random(0)
    cases = {f"q{number}": random_case(rng) for number in range(300)}
    qrels = {id: dict.fromkeys(fixes, 1) for id, (_, fixes) in cases.items()}
    run = {id: {commit: -float(n) for n, commit in enumerate(ranking)} for id, (ranking, _) in cases.items()}
    compared = list(ir_measures.iter_calc(list(THEIRS), qrels, run))
    assert len(compared) == len(cases) * len(THEIRS)
    for theirs in compared:
        assert measure(*cases[theirs.query_id])[THEIRS[theirs.measure]] == pytest.approx(theirs.value)


@pytest.mark.parametrize("seed", range(3))
def test_bounds_and_order(seed):
    rng = random.Random(seed)
    for _ in range(200):
        ranking, fixes = random_case(rng)
        scores = measure(ranking, fixes)
        assert all(0 <= value <= 1 for value in measure(rng.choices(ranking, k=20), fixes).values())
        assert scores["recall@1"] <= scores["mrr"] <= scores["recall@10"] >= scores["ndcg@10"] >= 0
        recalls = [recall_at(ranking, fixes, k) for k in range(30)]
        assert recalls == sorted(recalls)
        assert set(measure([*fixes, *ranking], fixes).values()) == {1}
        assert set(measure([one for one in ranking if one not in fixes], fixes).values()) == {0}
        worse = measure(["stranger", *ranking], fixes)
        assert all(worse[name] <= scores[name] for name in scores)
        assert 0 <= micro_f1([ranking[0], None], [fixes, fixes]) <= 1


def test_edges():
    assert set(measure([], {"f"}).values()) == set(measure(["f"], []).values()) == {0}
    assert ndcg_at(["f", "f"], ["f", "f"], 10) == 1
    eleventh = [*"abcdeghijk", "f"]
    assert (reciprocal_rank(eleventh, {"f"}), reciprocal_rank(eleventh, {"f"}, k=100)) == (0, 1 / 11)
    assert micro_f1([None], [set()]) == 0


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    [
        *[(228, 22, "2.4e-44"), (113, 42, "1.0e-08"), (75, 40, "1.4e-03"), (47, 6, "5.8e-09")],
        *[(268, 13, "4.5e-63"), (329, 6, "5.5e-89"), (351, 5, "6.4e-97"), (398, 3, "4.2e-114")],
        *[(149, 100, "2.3e-03"), (289, 37, "1.4e-49"), (327, 16, "1.4e-76"), (361, 7, "5.8e-97")],
    ],
)
def test_the_p_values_of_table_11(wins, losses, p):
    system, baseline = [1] * wins + [0] * losses + [1, 0], [0] * wins + [1] * losses + [1, 0]
    test = mcnemar(system, baseline)
    assert (test.wins, test.losses, f"{test.p:.1e}") == (wins, losses, p)


@pytest.mark.parametrize(
    ("percent", "low", "high"),
    [
        *[(59.95, 56.7, 63.5), (68.36, 65.1, 71.6), (71.20, 68.2, 74.4), (77.26, 74.5, 80.1)],
        *[(34.61, 31.3, 37.9), (59.70, 56.4, 62.9), (67.00, 63.8, 70.2), (72.31, 69.1, 75.3)],
        (28.55, 25.5, 31.8),
    ],
)
def test_the_intervals_of_table_11(percent, low, high):
    hits = np.arange(809) < round(8.09 * percent)
    assert bootstrap_interval(hits) == pytest.approx((low / 100, high / 100), abs=0.005)


def test_mcnemar_equals_scipy():
    from scipy.stats import binomtest

    for wins, losses in [(1, 0), (5, 5), (6, 5), (0, 9), (31, 17), (1500, 1400)]:
        assert mcnemar_p(np.int64(wins), np.int64(losses)) == pytest.approx(
            binomtest(wins, wins + losses).pvalue
        )
    assert mcnemar_p(0, 0) == 1


def test_holm_lies_between_no_correction_and_bonferroni():
    p = np.random.default_rng(0).random(20) ** 4
    corrected = np.array(holm(p))
    assert (p <= corrected).all() and (corrected <= np.minimum(1, 20 * p)).all()
    assert (np.diff(corrected[np.argsort(p)]) >= 0).all()
    assert holm([]) == []


def test_the_seed_decides_the_interval():
    scores = np.random.default_rng(0).random(50)
    assert bootstrap_interval(scores) == bootstrap_interval(scores) != bootstrap_interval(scores, seed=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bootstrap_interval([]),
        lambda: bootstrap_interval([1], level=95),
        lambda: mcnemar([1, 0], [1]),
        lambda: mcnemar([0.5], [1]),
        lambda: mcnemar_p(-1, 2),
    ],
)
def test_bad_input(call):
    with pytest.raises(InputError):
        call()
