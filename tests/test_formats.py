"""Each version of each stored format has a sample, a row in the manual and a test that opens it."""

import json
import re
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes.evaluate.runs import load_run

SAMPLES = Path(__file__).parent / "samples"
MANUAL = SAMPLES.parents[1] / "nbs" / "reference" / "formats.qmd"
FORMATS = dict(re.findall(r"^\| `(\w+)` \| (\d+) \|", MANUAL.read_text("utf-8"), re.M))


def test_the_manual_lists_the_format_of_every_sample():
    assert {sample.name.partition("-")[0] for sample in SAMPLES.iterdir()} == set(FORMATS)


@pytest.mark.parametrize(("name", "newest"), FORMATS.items())
def test_each_version_of_a_format_has_a_sample_that_a_test_names(name, newest):
    tests = "".join(path.read_text("utf-8") for path in SAMPLES.parent.glob("test_*.py"))
    samples = list(SAMPLES.glob(f"{name}-*"))
    assert {int(sample.stem.rpartition("-v")[2]) for sample in samples} == set(range(1, int(newest) + 1))
    assert [sample.name for sample in samples if sample.name not in tests] == []


def test_a_stored_trace_opens_and_plays():
    from controls import text

    from patchholmes.display import widgets

    [line] = load_run(SAMPLES / "trace-v1.jsonl")
    selection = ph.Selection.from_dict(line["selection"])
    assert [step["tool"] for step in selection.trace] == ["list_candidates", "read_commit", "submit_answer"]
    assert selection.commit == line["commit"] and selection.stop_reason == "submitted"
    assert line["selection"].items() <= json.loads(json.dumps(selection.to_dict())).items()
    assert "list_candidates" in text(widgets.trace_player(line))
