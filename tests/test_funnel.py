"""Gates, calibration and `patchholmes funnel`, on saved runs."""

import json

import numpy as np
import pandas as pd
import pytest

from patchholmes._cli.main import main
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate.funnel import calibration_error, funnel, outcomes, precision_coverage, reliability

FIX, OTHER = "a" * 40, "b" * 40
RUN = [
    {"id": "A", "candidates": [FIX], "confidence": 0.9, "validation": {"verdict": "pass", "confidence": 0.8}},
    {
        "id": "B",
        "candidates": [OTHER, FIX],
        "confidence": 0.6,
        "validation": {"verdict": "fail", "confidence": 0.7},
    },
    {"id": "C", "candidates": [FIX], "confidence": 0.3, "attempt": 0.1, "outcome": "abstained"},
    {"id": "D", "candidates": [OTHER], "confidence": None, "validation": {"verdict": "fail"}},
    {"id": "E", "error": "No clone."},
]
CASES = [{"id": line["id"], "repo": "o/n", "description": "A flaw.", "fix_commits": [FIX]} for line in RUN]


def test_outcomes():
    table = outcomes(RUN, CASES)
    np.testing.assert_allclose(table["rank"], [1, 2, 1, np.nan, np.nan])
    np.testing.assert_allclose(table["validation"], [0.8, 0.3, np.nan, 0, np.nan])
    assert table["answered"].tolist() == [True, True, False, True, False]
    with pytest.warns(PatchHolmesWarning, match="no line"):
        assert len(outcomes(RUN[:1], CASES)) == 5
    with pytest.raises(InputError, match="not from 0 to 1"):
        outcomes([RUN[0] | {"confidence": "high"}], CASES[:1])


def test_stages():
    stages = funnel(outcomes(RUN, CASES), {"confidence": 0.6, "validation": "P50"}, k=2)
    assert stages["kept"].to_dict() == {"all cases": 5, "confidence": 4, "validation": 3, "answered": 2}
    assert stages.iloc[-1].tolist()[2:] == [0.4, 1.0, 0.6, 0.4]


def test_a_gate_that_keeps_nothing_has_no_score():
    stages = funnel(pd.DataFrame({"rank": [1], "a": [0.5], "b": [0.5]}), {"a": 1, "b": "p50"})
    assert stages["kept"].tolist() == [1, 0, 0] and stages["filtered_success@1"][1:].isna().all()


@pytest.mark.parametrize("seed", range(5))
def test_against_the_definitions(seed):
    random = np.random.default_rng(seed)
    score, rank = random.integers(0, 21, 60) / 20, random.integers(1, 4, 60)
    table, right = pd.DataFrame({"rank": rank, "confidence": score}), rank == 1
    for row in precision_coverage(table).itertuples():
        kept = score >= row.threshold
        assert (row.coverage, row.precision) == pytest.approx((kept.mean(), right[kept].mean()))
        assert funnel(table, {"confidence": row.threshold})["kept"].iloc[-1] == kept.sum()
    bins = np.digitize(score, [0.25, 0.5, 0.75])
    gap = sum(abs((score - right)[bins == one].sum()) for one in range(4)) / 60
    assert calibration_error(table, bins=4) == pytest.approx(gap)
    assert reliability(table)["cases"].sum() == 60


@pytest.mark.parametrize("threshold", [75, -0.1, "p101", "high", "p", "nan", None])
def test_bad_thresholds(threshold):
    with pytest.raises(InputError, match="such as p75"):
        funnel(outcomes(RUN, CASES), {"confidence": threshold})


def test_a_gate_needs_its_score():
    with pytest.raises(InputError, match="abstain_below=0"):
        funnel(outcomes(RUN[:2], CASES[:2]), {"attempt": 0.5})
    with pytest.raises(InputError, match="Did you mean 'confidence'"):
        funnel(outcomes(RUN, CASES), {"confidense": 0.5})


def test_command(tmp_path, capsys):
    for name, lines in {"run": RUN, "cases": CASES}.items():
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    command = ["funnel", str(tmp_path / "run"), str(tmp_path / "cases"), "--confidence", "0.7"]
    assert main([*command, "--json", "--plot", str(tmp_path / "gates.png")]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [stage["kept"] for stage in data["stages"]] == [5, 3, 2] and data["stages"][0]["threshold"] is None
    assert data["calibration_error"] == pytest.approx((0.1 + 0.6 + 0.7) / 3)
    assert (tmp_path / "gates.png").read_bytes().startswith(b"\x89PNG")
    assert main(command) == 0 and "filtered_success@1" in capsys.readouterr().out
    assert main([*command, "--plot", str(tmp_path / "gates.txt")]) == 2
