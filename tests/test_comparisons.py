"""What a paper needs of an experiment: its tests, its print, other tools' runs, and a look at one case."""

import dataclasses
import itertools
import json
import shutil

import ir_measures
import numpy as np
import pandas as pd
import pytest
from histories import History

import patchholmes as ph
from patchholmes.corpus.case import Case
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate.runs import documents, score, topics
from patchholmes.evaluate.significance import bootstrap_interval, mcnemar_p, paired_test, sign_flip_p
from patchholmes.select.rule_model import RuleModel


@pytest.fixture(scope="module")
def cases():
    return ph.practice().cases


@pytest.fixture(scope="module")
def result(cases):
    return ph.experiment({"words": "bm25", "default": "evidence"}, cases)


@pytest.fixture(scope="module")
def recorded():
    return ph.experiment({"words": "bm25", "default": "evidence"}, "recorded-small")


def frame(rankings):
    rows = [(id, one, -rank) for id, ranking in rankings.items() for rank, one in enumerate(ranking)]
    return pd.DataFrame(rows, columns=["qid", "docno", "score"])


@pytest.mark.parametrize("seed", range(10))
def test_the_sign_flip_test_equals_a_count_of_every_way(seed):
    random = np.random.default_rng(seed)
    margins = random.integers(-3, 4, 8) / random.integers(1, 11, 8)
    totals = [abs(np.dot(signs, margins)) for signs in itertools.product([-1, 1], repeat=8)]
    assert sign_flip_p(margins) == pytest.approx(np.mean(np.array(totals) >= abs(margins.sum()) - 1e-9))
    wins, losses = random.integers(0, 60, 2).tolist()
    assert sign_flip_p([1] * wins + [-1] * losses + [0]) == pytest.approx(mcnemar_p(wins, losses))


def test_copying_the_cases_of_each_repository_adds_no_evidence():
    system, baseline, names = [1, 1, 1, 0, 1, 1], [0, 0, 0, 1, 0, 1], list("abcdef")
    once, tenfold = paired_test(system, baseline, names), paired_test(system * 10, baseline * 10, names * 10)
    assert tenfold == pytest.approx(once | {"wins": 40, "losses": 10})
    assert paired_test(system * 10, baseline * 10)["p"] < 0.001 < tenfold["p"]


def test_two_repositories_that_agree_do_not_shrink_an_interval():
    assert bootstrap_interval([1, 0] * 10, ["a"] * 10 + ["b"] * 10) == bootstrap_interval([1, 0] * 10)


def test_an_experiment_tests_by_repository():
    cases = [Case(f"C-{n}", f"acme/{max(n, 9)}", ph.Advisory("A flaw."), ("f" * 40,)) for n in range(12)]
    late, early = (frame({case.id: [c * 40 for c in order] for case in cases}) for order in ("af", "fa"))
    [row] = ph.experiment({"late": late, "early": early}, cases).significance("mrr").to_dict("records")
    assert (row["gap"], row["low"], row["wins"], row["losses"], row["p"]) == (0.5, 0.5, 12, 0, 2 / 2**3)


def test_differences_lists_the_wins_and_losses(result):
    table = result.differences("words", "default")
    assert (table.winner == "default").sum() == result.wins[1] and len(table) == result.wins[
        1
    ] + result.losses[1]
    assert ((table.rank_b == 1).fillna(False) == (table.winner == "default")).all()
    with pytest.raises(InputError, match="Did you mean 'words'"):
        result.differences("word", "default")


def test_a_copy_or_a_small_merge_is_the_right_change_for_any_system(tmp_path):
    history, fixed = History(tmp_path / "crate"), {"a.c": "one\ncheck\n"}
    start = history.commit("Start", {"a.c": "one\n"})
    fix = history.commit("Bound", fixed, branch="topic", parents=[start], time=1_600_009_000)
    merge = history.commit("Merge", fixed, parents=[start, fix])
    copy = history.commit("Other words", fixed, branch="1.0", parents=[start])
    adapted = history.commit("Bound", {"b.c": "test\n"}, branch="0.9", parents=[start], time=1_600_009_000)
    case = Case("A", str(history.path), ph.Advisory("A flaw."), (fix[:8],))
    for answer, right in {merge: 1, copy: 1, adapted: 1, start: 0}.items():
        systems = {"own": lambda a, r, one=answer: pd.DataFrame({"commit": [one, fix]})}
        result = ph.experiment(systems | {"theirs": frame({"A": [answer[:9], fix]})}, [case])
        assert result["recall@1"].tolist() == [0, 0] and result["same_change@1"].tolist() == [right] * 2
        assert result.misses()["another copy of the fix"].tolist() == [right] * 2
        assert result.misses()["retrieved but not chosen"].tolist() == [1 - right] * 2
    assert score([{"id": "A", "candidates": [copy]}], [case])["same_change@1"] is None


def test_recorded_cases_have_the_right_change(recorded):
    gained = (recorded["same_change@1"] - recorded["recall@1"]) * 63
    assert (
        gained.round().tolist() == recorded.misses()["another copy of the fix"].tolist() and gained.min() > 0
    )


def test_an_error_on_a_recorded_case_is_counted():
    cases = ph.load_cases("recorded-small")[:3]

    def fragile(advisory, repository, candidates):
        return candidates["lexical_score"] + 1 // (advisory.id != cases[1].id)

    with pytest.warns(PatchHolmesWarning, match=f"1 of 3 .* {cases[1].id}: ZeroDivisionError"):
        assert ph.experiment(fragile, cases).per_case["error"].notna().tolist() == [False, True, False]


def test_a_table_is_fit_to_print(recorded):
    head, _, words, default, _, legend = recorded.to_markdown().splitlines()
    assert head.count("|") == 7 and "**" not in words and "†" not in words
    assert f"**{recorded['recall@1'][1]:.3f}**†" in default and "by repository" in legend
    latex = recorded.to_latex(metrics=["mrr"], label="tab:main")
    assert (
        rf"default & \textbf{{{recorded.mrr[1]:.3f}}}$^\dagger$ \\" in latex and r"\label{tab:main}" in latex
    )


def test_every_form_of_a_run_gives_the_same_scores(result, cases, tmp_path):
    result.save(tmp_path)
    rankings = {line["id"]: [one["commit"] for one in line["candidates"]] for line in result.runs["words"]}
    ranx = {id: {one: -rank for rank, one in reversed([*enumerate(ids)])} for id, ids in rankings.items()}
    (tmp_path / "ranx.json").write_text(json.dumps(ranx, indent=2))
    (tmp_path / "windows.txt").write_text((tmp_path / "words.trec").read_text(), "utf-16", newline="\r\n")
    files = {name: tmp_path / name for name in ("words.trec", "words.jsonl", "ranx.json", "windows.txt")}
    table = ph.experiment(files | {"frame": frame(rankings).sample(frac=1, random_state=0)}, cases)
    scores = ["recall@1", "same_change@1", "mrr", "recall@100"]
    assert table[scores].to_numpy().tolist() == [result[scores].iloc[0].tolist()] * 5


def test_a_tie_in_a_trec_file_is_broken_as_trec_eval_does(tmp_path):
    (run := tmp_path / "run.trec").write_text("".join(f"A Q0 {c * 9} 1 0.5 x\n" for c in "bca"))
    theirs = ir_measures.pytrec_eval.calc_aggregate(
        [ir_measures.RR], {"A": {"b" * 9: 1}}, ir_measures.read_trec_run(str(run))
    )
    assert score(run, [{"id": "A", "fix_commits": ["b" * 9]}])["mrr"] == theirs[ir_measures.RR] == 0.5


@pytest.mark.parametrize(
    ("text", "cause"), [("A 0 abc 1\n", "nor TREC's"), ("A Q0 abc 1 high x\n", "number")]
)
def test_a_bad_trec_file_is_named(cases, tmp_path, text, cause):
    (tmp_path / "run.trec").write_text(text)
    with pytest.raises(InputError, match=cause):
        ph.experiment(tmp_path / "run.trec", cases)


def test_topics_hide_the_fix_and_documents_hold_it(cases):
    fix = cases[0].fix_commits[0]
    advisory = dataclasses.replace(
        cases[0].advisory, description=f"A path/name escapes. Fixed in commit {fix}."
    )
    [query] = topics([dataclasses.replace(cases[0], advisory=advisory)])["query"]
    assert query.startswith("A path name escapes") and fix[:7] not in query
    texts, commit = (
        {one["docno"]: one["text"] for one in documents(cases[0].repo)},
        ph.practice().repository.commit(fix),
    )
    assert len(texts) == len(ph.practice().repository) and commit.files[0].text in texts[fix]


@pytest.mark.parametrize(
    ("systems", "how"),
    [
        ({"a": "agent", "b": {"selector": "agent", "system_prompt": "Guess."}}, {"model": RuleModel()}),
        ("agent", {"model": RuleModel(), "grid": {"system_prompt": ["Think.", "Guess."]}}),
        ("agent", {"model": RuleModel(), "grid": {"pointwise_depth": [3, 5]}}),
        ({"a": {}, "b": {"max_steps": 3}}, {}),
        ("evidence", {"grid": {"diff_weight": [0, 1]}}),
        ("bm25", {"grid": {"publish_weight": [0, 1]}}),
        (lambda advisory, repository: repository.commits, {"grid": {"rrf_k": [1, 60]}}),
        (["bm25", "evidence"], {"truncate": lambda text, budget: text}),
    ],
)
def test_a_comparison_that_cannot_differ_is_refused(cases, systems, how):
    with pytest.raises(InputError, match=r"cannot (differ|make a difference)"):
        ph.experiment(systems, cases, **how)


def test_a_flat_row_may_stand_beside_one_that_moves(cases):
    assert len(ph.experiment(["bm25", "bm25-time"], cases[:1], grid={"publish_weight": [0, 1]})) == 4
    with pytest.warns(PatchHolmesWarning, match="the same system"):
        assert ph.experiment({"a": "bm25", "b": "bm25"}, cases[:1]).status[1] == "same as a"


def test_a_truncation_reaches_the_retrievers_that_take_one(cases):
    def cutting(advisory, repository, truncate):
        return repository.commits[truncate("abc") :]

    ids = ph.practice().repository.commits["commit"]
    assert ph.find(cases[0].advisory, cases[0].repo, retriever=cutting, truncate=len).commit == ids[3]
    systems = {"words": "bm25", "shared": cutting, "own": {"retriever": cutting, "truncate": lambda text: 1}}
    assert ph.experiment(systems, cases[:1], truncate=len).per_case.commit[1:].tolist() == [ids[3], ids[1]]
    with pytest.raises(InputError, match='"dense" and "hybrid"'):
        ph.find(cases[0].advisory, cases[0].repo, truncate=len)


def test_inspect_shows_the_fix_its_rivals_and_the_terms(result, cases):
    missed = result.per_case.query("system == 'default' and rank > 1").iloc[0]
    case = next(case for case in cases if case.id == missed.id)
    view, found = result.inspect(case.id.lower()), ph.find(case.advisory, case.repo, ignore_links=True)
    rows = view.ranks.query("system == 'default'")
    assert rows.commit.iloc[0] == found.commit and rows[rows.is_fix]["rank"].min() == missed["rank"]
    assert list(view.terms) == ["default"] and view.terms["default"].gap.iloc[0] < 0
    signal = view.terms["default"].index[0]
    assert view.terms["default"].rival[signal] == pytest.approx(found.candidates.terms[0][signal])
    assert (
        case.advisory.description in repr(view)
        and view.commits[found.commit].files[0].path in view._repr_html_()
    )
    with pytest.raises(InputError, match="There is no case"):
        result.inspect("CVE-1999-0001")


def test_inspect_gives_numbers_and_links_for_a_recorded_case(recorded):
    missed = recorded.per_case.query("system == 'default' and 1 < rank < 10").iloc[0]
    view = recorded.inspect(missed.id, "default")
    assert view.description is None and not view.commits and len(view.terms["default"]) == 8
    assert f"https://github.com/{missed.repo}/commit/{missed.commit}" in view._repr_html_().lower()
    assert f"CVERecord?id={missed.id}" in view._repr_html_()


def test_inspect_fetches_the_text_of_one_recorded_case_on_request(cases, tmp_path):
    case = ph.load_cases("recorded-small")[0]
    fix = cases[0].fix_commits[0]
    shutil.copytree(ph.practice().path, tmp_path / "clones" / case.repo.removeprefix("https://github.com/"))
    (tmp_path / f"{case.id}.json").write_text(
        json.dumps({"id": case.id, "details": "A <b>path</b> escapes."})
    )
    settings, keyed = (
        ph.Settings(records=str(tmp_path), offline=True),
        dataclasses.replace(case, fix_commits=(fix[:10],)),
    )
    result = ph.experiment("bm25", [keyed], repos=tmp_path / "clones", settings=settings)
    assert not result.inspect(case.id).commits
    view = result.inspect(case.id, fetch=True)
    assert view.commits[fix[:10]].id == fix and "A &lt;b&gt;path" in view._repr_html_()
