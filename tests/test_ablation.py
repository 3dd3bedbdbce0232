"""Ablations, training with a user's signals, kept tables, and the warning about training repositories."""

import json
import os
import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
from histories import History
from patchholmes.evidence._context import in_context

import patchholmes as ph
from patchholmes._advisories.lookup import _kept
from patchholmes._cli.main import main
from patchholmes.corpus.case import Case
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate import _examples
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.runs import batch, score
from patchholmes.evaluate.training import train
from patchholmes.evidence import _features, _learn


def project(folder, name, fixes=4):
    "A history in which only a mark in the subject, which no built-in signal reads, tells a fix."
    history, cases = History(folder / "acme" / name), []
    for number in range(fixes * 10):
        is_fix = number % 10 == (len(name) + number // 10) % 10
        subject = f"Change the {name} {'~' if is_fix else '='}"
        commit = history.commit(subject, {"main.c": f"int {name} = {number};\n"})
        if is_fix:
            advisory = ph.Advisory("Something is wrong.", f"DEMO-{name}-{number}")
            cases.append(Case(advisory.id, f"https://example.org/acme/{name}", advisory, (commit,)))
    return history, cases


@pytest.fixture(scope="module")
def clones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clones")
    return folder, [case for name in ("rug", "lamp", "shelf") for case in project(folder, name)[1]]


@pytest.fixture
def small_leaves(monkeypatch):
    monkeypatch.setitem(_learn._RANKING, "min_data_in_leaf", 3)


def marked(advisory, repository, candidates):
    return candidates["subject"].str.endswith("~")


def examples(cases, folder):
    return _examples.case_examples(cases, "full", folder, ph.Settings.load(), [])


def test_a_telling_signal_wins_and_a_constant_one_changes_nothing(clones, small_leaves):
    folder, cases = clones
    answers = {case.id: case.fix_commits for case in cases}

    def oracle(advisory, repository, candidates):
        return candidates["commit"].isin(answers[advisory.id])

    result = ph.ablate(cases, add=[oracle], repos=folder)
    assert result["system"].tolist() == ["baseline", "with oracle"] and set(result["status"]) == {"ok"}
    assert result["recall@1"][0] < 0.5 and result["recall@1"][1] == 1 and result["p"][1] < 0.05
    idle = ph.ablate(cases[::-1], add=lambda a, r, c: np.ones(len(c)), repos=folder)
    assert idle.runs["baseline"] == result.runs["baseline"][::-1]
    assert (idle["wins"][1], idle["losses"][1]) == (0, 0)


def test_no_spelling_of_a_repository_is_on_both_sides_of_a_fold(clones, monkeypatch):
    folder, cases = clones
    forms = ["https://example.org/ACME/{}.git", "git@example.org:acme/{}", "acme/{}/", f"{folder}/acme/{{}}"]
    names = [case.repo.rpartition("/")[2] for case in cases]
    respelt = [replace(case, repo=forms[n % 4].format(names[n])) for n, case in enumerate(cases)]
    trained, fit = [], _learn.fit_ranker

    def watched(some, *rest, **options):
        trained.append(frozenset(one.id for one in some if one.setting == "right"))
        return fit(some, *rest, **options)

    monkeypatch.setattr(_learn, "fit_ranker", watched)
    others = {frozenset(case.id for case in cases if name not in case.id) for name in names}
    ph.ablate(respelt, drop="time", repos=folder)
    assert set(trained) == others and len(trained) == 6
    trained.clear()
    train(respelt, repos=folder)
    assert set(trained[1:]) == others


def test_one_repository_is_split_by_cve_with_a_warning(clones):
    folder, cases = clones
    with pytest.warns(PatchHolmesWarning, match="one repository, acme/rug"):
        assert set(ph.ablate(cases[:4], drop=["time.near"], repos=folder)["status"]) == {"folds by CVE"}
    with pytest.raises(ph.InputError, match="different fixes"):
        ph.ablate([cases[0], replace(cases[0], id="DEMO-twin")], drop=["time"], repos=folder)


@pytest.mark.parametrize("kind", _features.KINDS)
def test_nothing_of_a_dropped_kind_reaches_the_ranker(kind):
    [one] = examples(ph.practice().cases[:1], None)
    random, columns = np.random.default_rng(0), dict(one.columns)
    for name in columns:
        if name.startswith((f"{kind}.", f"{kind}+", f"family+{kind}.")):
            columns[name] = random.permutation(columns[name]) + np.float32(1)
    first, second = (_learn.without(each, [kind]) for each in (one, replace(one, columns=columns)))
    assert first.commits == second.commits or kind == "family"
    rows = [np.argsort(each.commits) for each in (first, second)]
    seen = in_context(second.columns)
    for name, values in in_context(first.columns).items():
        assert np.array_equal(values[rows[0]], seen[name][rows[1]], equal_nan=True), name
    assert [first.commits[row] for row in np.flatnonzero(first.is_fix)] == [one.commits[one.is_fix.argmax()]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "nothing to compare"),
        ({"drop": ["tme"]}, "no signal 'tme'.*time"),
        ({"drop": ["family.number"]}, "no signal"),
        ({"drop": [marked]}, "no signal"),
        ({"add": ["time"]}, "function"),
        ({"add": [lambda a, r, c: [1]]}, "lambda"),
        ({"drop": ["time"], "folds": 1}, "at least 2 folds"),
        ({"drop": ["time"], "track": "half"}, "track"),
    ],
)
def test_a_bad_question_names_its_cause(clones, given, cause):
    with pytest.raises(ph.InputError, match=cause):
        ph.ablate(clones[1], repos=clones[0], **given)


def test_tables_are_kept_until_something_they_depend_on_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(ph, "_IMPORTED_AT", time.time())
    history, [case] = project(tmp_path, "desk", fixes=1)
    computed, table = [], _features.table
    monkeypatch.setattr(_features, "table", lambda *given: computed.append(1) or table(*given))

    def computes(case):
        computed.clear()
        examples([case], tmp_path)
        return bool(computed)

    [fresh], [kept] = examples([case], tmp_path), examples([case], tmp_path)
    assert len(computed) == 1 and fresh.commits == kept.commits
    assert not computes(replace(case, fix_commits=(fresh.commits[-1],)))
    assert not computes(replace(case, advisory=replace(case.advisory, references=(f"{case.repo}/pull/7",))))
    assert computes(replace(case, advisory=replace(case.advisory, fixed_versions=("1.0",))))
    history.git("tag", "v1.0")
    assert computes(case) and not computes(case)

    folder = ph.Repository(history.path).cache_dir / "signals"
    [file] = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.warns(PatchHolmesWarning, match="damaged"):
        assert computes(case)
    monkeypatch.setattr(_kept, "code_version", lambda: "other")
    assert computes(case) and not file.exists()


def test_the_code_version_follows_the_signals_source(tmp_path, monkeypatch):
    source = tmp_path / "evidence" / "_time.py"
    source.parent.mkdir()
    monkeypatch.setattr(ph, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setattr(_kept, "data_path", lambda name: source)
    versions = []
    for text in ("old", "new"):
        source.write_text(text)
        os.utime(source, (1, 1))
        versions.append(_kept.code_version())
    source.touch()  # edited while Python runs
    assert len({*versions, _kept.code_version()}) == 3 and _kept.code_version() is None


def test_a_ranker_trained_with_a_signal_uses_it_in_find(clones, small_leaves, tmp_path):
    folder, cases = clones
    train(cases[4:], repos=folder, signals=[marked]).save(tmp_path / "mine.json")
    assert json.loads((tmp_path / "mine.json").read_text())["repositories"] == ["acme/lamp", "acme/shelf"]
    search = {"ranker": tmp_path / "mine.json"}
    with pytest.raises(ph.InputError, match="marked"):
        ph.find(cases[0].advisory, folder / "acme" / "rug", **search)
    ph.register_signal(marked)
    found = ph.find(cases[0].advisory, folder / "acme" / "rug", **search).candidates
    assert set(found["commit"][:4]) == {case.fix_commits[0] for case in cases[:4]}


def test_training_repositories_are_named_wherever_a_ranker_is_measured(clones, tmp_path, capsys):
    folder, cases = clones
    mine, run = tmp_path / "mine.json", tmp_path / "run.jsonl"
    train(cases[:4], repos=folder).save(mine)
    asked = [replace(cases[0], repo="git@example.org:ACME/Rug.git"), cases[4]]
    said = "trained on the repositories of 1 of these 2 cases, such as acme/rug"
    with pytest.warns(PatchHolmesWarning, match=said) as caught:
        ph.experiment([{"ranker": mine}, "bm25"], asked, repos=folder, grid={"seed": [0, 1]})
    assert len(caught) == 1
    with pytest.warns(PatchHolmesWarning, match=said):
        batch(asked, run, repos=folder, ranker=mine)
    with warnings.catch_warnings(action="error", category=PatchHolmesWarning):
        ph.experiment({"mine": {"ranker": mine}}, cases[4:5], repos=folder)
        ph.experiment({"words": {"ranker": mine, "retriever": "bm25"}}, asked, repos=folder)
        ph.experiment(["evidence"], ph.practice().cases[:1])

    mine.unlink()  # the run remembers
    with pytest.warns(PatchHolmesWarning, match=said):
        score(run, asked)
    with pytest.warns(PatchHolmesWarning, match=said):
        ph.experiment({"saved": run}, asked)
    save_cases(asked, tmp_path / "cases.jsonl")
    assert main(["score", str(run), str(tmp_path / "cases.jsonl")]) == 0
    assert said in capsys.readouterr().err


def test_the_packaged_ranker_knows_a_clone_by_its_origin(tmp_path):
    history, [case] = project(tmp_path, "copy", fixes=1)
    history.git("remote", "add", "origin", "https://example.org/aio-libs/AIOHTTP.git")
    local = [replace(case, repo=str(history.path))]
    with pytest.warns(PatchHolmesWarning, match="packaged ranker.*aio-libs/aiohttp"):
        result = ph.experiment(["evidence"], local)
    [line] = result.runs["evidence"]
    del line["run"]["trained_on"]  # as the first release wrote it
    with pytest.warns(PatchHolmesWarning, match="packaged ranker"):
        score([line], local)
