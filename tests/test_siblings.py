"""In a batch, the advisories of one release compete; and a copy of the fix is the right change."""

import pandas as pd
import pytest
from histories import History

import patchholmes as ph
from patchholmes import _seams
from patchholmes._runs.scoring import same_change
from patchholmes.corpus.case import Case
from patchholmes.evaluate.runs import batch, load_run, score

SCORES = {"sure": [6, 0, 0], "torn": [2.1, 2, 0], "also sure": [5, 0, 0], "elsewhere": [2.1, 2, 0]}


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """Four advisories whose searches all put one commit first."""
    history = History(tmp_path / "crate")
    ids = [history.commit(f"Change {number}", {"a.c": f"{number}\n"}) for number in range(3)]

    def retrieve(advisory, repository, system):
        table = {"commit": ids, "score": SCORES[advisory.description], "rank": [1, 2, 3], "family": [[]] * 3}
        return pd.DataFrame(table).astype({"score": float})

    monkeypatch.setattr(_seams, "retrieve", retrieve)
    versions, fixes = ["1.1", "v1.1.0", "1.1", "2.0"], [0, 1, 0, 0]
    return [
        Case(name, str(history.path), ph.Advisory(name, name, fixed_versions=(version,)), (ids[fix],))
        for name, version, fix in zip(SCORES, versions, fixes, strict=True)
    ]


def test_a_torn_advisory_yields_to_a_sure_sibling(cases, tmp_path):
    batch(cases, out := tmp_path / "run.jsonl", siblings=True)
    scores, torn = score(out, cases), load_run(out)[1]
    assert (scores["recall@1"], scores["alone@1"]) == (1, 0.75)
    assert "suits sure better" in " ".join(torn["notes"]) and torn["confidence"] is None
    assert [one["rank_alone"] for one in torn["candidates"]] == [2, 1, 3]


def test_a_resumed_case_meets_the_siblings_that_are_done(cases, tmp_path):
    batch(cases, out := tmp_path / "run.jsonl", siblings=True)
    whole = out.read_text()
    out.write_text("".join(line for line in whole.splitlines(True) if '"id": "torn"' not in line))
    assert batch(cases, out, siblings=True)["resumed"] == 3
    assert sorted(out.read_text().splitlines()) == sorted(whole.splitlines())


def test_the_competition_is_off_unless_asked_for(cases, tmp_path):
    batch(cases, out := tmp_path / "run.jsonl")
    assert (score(out, cases)["recall@1"], score(out, cases)["alone@1"]) == (0.75, None)
    with pytest.raises(ph.InputError, match="siblings was False"):
        batch(cases, out, siblings=True)


def test_the_right_change_is_a_copy_or_a_small_merge(tmp_path):
    history = History(tmp_path / "crate")
    start = history.commit("Start", {"a.c": "one\n"})
    fix = history.commit(
        "Bound", {"a.c": "one\ncheck\n"}, branch="topic", parents=[start], time=1_600_009_000
    )
    merge = history.commit("Merge", {"a.c": "one\ncheck\n"}, parents=[start, fix])
    copy = history.commit("Other words", {"a.c": "one\ncheck\n"}, branch="1.0", parents=[start])
    adapted = history.commit("Bound", {"b.c": "test\n"}, branch="0.9", parents=[start], time=1_600_009_000)
    repository, case = ph.Repository(history.path), Case("A", "crate", ph.Advisory("A flaw."), (fix[:8],))
    for answer, right in {merge: 1, copy: 1, adapted: 1, start: 0}.items():
        line = {"id": "A", "candidates": [answer], "same_change": same_change(repository, answer)}
        assert (score([line], [case])["recall@1"], score([line], [case])["same_change@1"]) == (0, right)
    assert score([{"id": "A", "candidates": [copy]}], [case])["same_change@1"] is None
