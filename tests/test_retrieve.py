"""The arithmetic of Phase 1, and the lexical retrievers."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patchholmes.corpus.advisory import Advisory
from patchholmes.corpus.practice import practice
from patchholmes.corpus.repository import Repository
from patchholmes.errors import InputError
from patchholmes.retrieve.fusion import rrf
from patchholmes.retrieve.retrievers import Ranking, bm25, bm25_time, fused
from patchholmes.retrieve.time_rank import min_max, time_rank
from patchholmes.retrieve.truncation import BUCKETS, explain, truncate
from patchholmes.settings import Settings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
starts = st.sampled_from(["diff --git ", "--- ", "+++ ", "@@ ", "+", "-", " ", "index ", ""])
lines = st.builds(str.__add__, starts, st.text("ab \r\x0c\x00é\u2028", max_size=30))
diffs = st.lists(lines, max_size=25).map("\n".join)
rankings = st.lists(st.integers(0, 25), unique=True, max_size=20)


@seeded
@given(diffs, st.integers(0, 400))
def test_truncation_keeps_whole_lines_in_order_within_the_budget(diff, budget):
    short, explained = truncate(diff, budget=budget), explain(diff, budget=budget)
    assert len(short) <= budget
    assert "".join(line.text for line in explained) == diff
    assert short == "".join(line.text for line in explained if line.kept)
    rest = iter(diff.split("\n"))
    assert not short or all(line in rest for line in short.removesuffix("\n").split("\n"))
    assert truncate(short, budget=budget) == short


@seeded
@given(diffs, st.integers(0, 400))
def test_no_line_gives_way_to_a_lower_bucket(diff, budget):
    explained = explain(diff, budget=budget)
    for dropped in (line for line in explained if not line.kept):
        as_good = BUCKETS[: BUCKETS.index(dropped.bucket) + 1]
        spent = sum(len(line.text) for line in explained if line.kept and line.bucket in as_good)
        assert spent + len(dropped.text) > budget


def test_changed_lines_that_look_like_paths_are_changes():
    diff = "diff --git a/x b/x\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- a\n+++ b\n"
    diff += "diff --git a/y b/y\n--- a/y\n"
    expected = ["path", "context", "path", "path", "hunk", "change", "change", "path", "path"]
    assert [line.bucket for line in explain(diff)] == expected


def test_one_huge_line_does_not_shut_out_the_rest():
    assert truncate("@@ -1 +1,2 @@\n+" + "x" * 10**6 + "\n+fix\n") == "@@ -1 +1,2 @@\n+fix\n"


@seeded
@given(rankings, rankings, st.integers(0, 100))
def test_rrf_is_the_formula_and_ties_keep_the_first_order(first, second, k):
    scores = rrf([first, second], k=k)
    assert scores.keys() == {*first, *second}
    for item, score in scores.items():
        assert score == sum(1 / (k + leg.index(item) + 1) for leg in (first, second) if item in leg)
    arrival = [*first, *second].index
    assert list(scores) == sorted(scores, key=lambda item: (-scores[item], arrival(item)))
    assert scores == rrf([second, first], k=k)
    assert list(rrf([first, first], k=k)) == list(rrf([first, []], k=k)) == first


@seeded
@given(rankings, rankings, st.integers(0, 100), st.integers(1, 30))
def test_fusion_says_where_each_leg_put_a_commit(first, second, k, keep):
    both = fused(*(Ranking(np.array(leg, dtype=int), -np.array(leg)) for leg in (first, second)), k, keep)
    assert len(both.positions) == min(keep, len({*first, *second}))
    for name, leg in (("lexical", first), ("dense", second)):
        ranks = [leg.index(item) + 1 if item in leg else np.nan for item in both.positions]
        scores = [-item if item in leg else np.nan for item in both.positions]
        np.testing.assert_array_equal(
            [both.columns[f"{name}_rank"], both.columns[f"{name}_score"]], [ranks, scores]
        )


def test_rrf_counts_a_repeat_once_and_refuses_a_negative_k():
    assert rrf([["a", "a", "b"]], k=0) == {"a": 1, "b": 1 / 2}
    with pytest.raises(InputError, match="at least 0"):
        rrf([["a"]], k=-1)


def test_time_rank_has_the_papers_values():
    scores = time_rank(range(30), 15)
    assert scores[[15, 14, 16, 5, 25]].tolist() == [1, 1 / 3, 1 / 3, 1 / 21, 1 / 21]


def test_time_rank_compares_instants_in_any_form():
    tokyo = datetime(2024, 3, 10, 1, tzinfo=timezone(timedelta(hours=9)))
    times = [datetime(2024, 3, 9, 20, tzinfo=UTC), tokyo, datetime(2024, 3, 9, 22)]
    column = pd.Series(pd.to_datetime(times, utc=True))
    for form in (times, [time.isoformat() for time in times], column, column.dt.tz_localize(None).to_numpy()):
        assert time_rank(form, "2024-01-01").tolist() == [1 / 3, 1, 1 / 5]


def test_nothing_in_gives_nothing_out():
    assert len(time_rank([], 5)) == len(min_max([])) == len(rrf([])) == len(explain("")) == 0


@pytest.mark.parametrize("retriever", [bm25, bm25_time])
def test_the_back_ends_agree(retriever):
    for case in practice().cases[:4]:
        fast, readable = (
            retriever(case.advisory, practice().repository, Settings(bm25_backend=name)).set_index("commit")
            for name in ("fast", "rank-bm25")
        )
        np.testing.assert_allclose(fast["score"], readable["score"][fast.index], atol=1e-5)


def test_without_dates_time_changes_nothing():
    advisory, repository = Advisory(practice().cases[0].advisory.description), practice().repository
    assert bm25_time(advisory, repository)["commit"].equals(bm25(advisory, repository)["commit"])


def test_only_the_top_hits_of_each_field_are_scored():
    table = bm25_time(practice().cases[0].advisory, practice().repository, Settings(bm25_hits=5, keep=20))
    assert table["rank"].tolist() == list(range(1, 21)) and table["commit"].is_unique
    assert 5 <= (table["score"] > 0).sum() <= 10


@pytest.mark.parametrize("text", ["zzzqqq", "?!", 'qqq:(zzz* "'])
def test_no_hit_is_said(text):
    table = bm25_time(Advisory(text), practice().repository)
    assert len(table) == len(practice().repository) and not table["score"].any()
    assert "No commit shares" in table.attrs["notes"][0]


def test_a_sweep_of_weights_searches_once(monkeypatch):
    searched, search = [], Repository.bm25
    monkeypatch.setattr(Repository, "bm25", lambda *args: searched.append(args[1]) or search(*args))
    advisory, repository = (
        Advisory("an upload name in this sweep", published=datetime(2024, 2, 7)),
        practice().repository,
    )
    firsts = set()
    for weight in (0, 0.2, 5):
        chosen = Settings(retriever="bm25-time", publish_weight=weight)
        table = bm25_time(advisory, repository, chosen)
        firsts.add(table["commit"][0])
        table.loc[:, "message_score"] = 0.0  # the caller's copy, not ours
    assert searched == ["message", "diff"] and len(firsts) > 1
    assert bm25_time(advisory, repository)["message_score"].max() == 1
