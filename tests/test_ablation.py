"""Ablations, training with a user's signals, and the warning about training repositories."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from histories import History, git

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.corpus.case import Case
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate import ablation
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.runs import batch, score
from patchholmes.evaluate.training import train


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


def marked(advisory, repository, candidates):
    return candidates["subject"].str.endswith("~")


def test_a_telling_signal_wins_and_a_constant_one_changes_nothing(clones):
    folder, cases = clones
    answers = {case.id: case.fix_commits for case in cases}

    def oracle(advisory, repository, candidates):
        return candidates["commit"].isin(answers[advisory.id])

    result = ph.ablate(cases, add=[oracle], repos=folder)
    assert result["system"].tolist() == ["baseline", "with oracle"] and set(result["status"]) == {"ok"}
    assert result["recall@1"][0] < 0.5 and result["recall@1"][1] == 1 and result["wins"][1] > 6
    idle = ph.ablate(cases[::-1], add=lambda a, r, c: np.ones(len(c)), repos=folder)
    assert idle.runs["baseline"] == result.runs["baseline"][::-1]
    assert (idle["wins"][1], idle["losses"][1]) == (0, 0)


def test_the_key_is_seen_on_real_cves_and_noise_is_not():
    cases = ph.load_cases("recorded-small")
    key = {case.id: case.fix_commits for case in cases}

    def is_fix(advisory, repository, candidates):
        return candidates["commit"].isin(key[advisory.id])

    def noise(advisory, repository, candidates):
        return [int(commit[:6], 16) % 2 for commit in candidates["commit"]]

    seen = ph.ablate(cases, add=[is_fix])
    assert seen["recall@1"][1] > 0.9 and seen["weight_low"][1] > 0
    first, again = (ph.ablate(some, add=[noise]) for some in (cases, cases[::-1]))
    assert first["weight_low"][1] < 0 < first["weight_high"][1]
    assert first["weight"][1] == again["weight"][1] and first["mrr"][1] == pytest.approx(again["mrr"][1])
    both = ph.ablate(cases, add=[noise, is_fix])
    assert both["weight_is_fix_low"][1] > both["weight_noise_high"][1]


def test_the_baseline_of_an_ablation_is_what_train_fits_with_no_clone():
    outcomes = train("recorded-small").outcomes.query("setting == 'right'")
    baseline = ph.ablate("recorded-small", drop="time").runs["baseline"]
    assert outcomes["top"].tolist() == [line["commit"] for line in baseline]


def test_no_spelling_of_a_repository_is_on_both_sides_of_a_fold(clones):
    folder, cases = clones
    forms = ["https://example.org/ACME/{}.git", "git@example.org:acme/{}", "acme/{}/", f"{folder}/acme/{{}}"]
    names = [case.repo.rpartition("/")[2] for case in cases]
    respelt = [replace(case, repo=forms[n % 4].format(names[n])) for n, case in enumerate(cases)]
    rows = train(respelt, repos=folder).outcomes.query("setting == 'right'")
    assert rows.groupby(rows["id"].str.split("-").str[1])["fold"].nunique().tolist() == [1, 1, 1]
    assert rows["fold"].nunique() == 3


def test_one_repository_is_split_by_cve_with_a_warning(clones):
    folder, cases = clones
    with pytest.warns(PatchHolmesWarning, match="one repository, acme/rug"):
        assert set(ph.ablate(cases[:4], drop=["time.near"], repos=folder)["status"]) == {"folds by CVE"}
    with pytest.raises(ph.InputError, match="different fixes"):
        ph.ablate([cases[0], replace(cases[0], id="DEMO-twin")], drop=["time"], repos=folder)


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


def test_signals_are_kept_for_one_state_of_one_clone(tmp_path, monkeypatch):
    history, cases = project(tmp_path / "full", "desk", fixes=2)
    history.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--bare", "--filter=blob:none", history.path.as_uri(), "partial/acme/desk")
    searched, shortlist, sizes = [], ablation.shortlist, []
    monkeypatch.setattr(ablation, "shortlist", lambda *given: searched.append(1) or shortlist(*given))

    def watch(advisory, repository, candidates):
        sizes.append(candidates["change.size"].sum())
        return np.zeros(len(candidates))

    def searches(folder):
        searched.clear()
        with warnings.catch_warnings(action="ignore"):
            ph.ablate(cases, add=watch, repos=tmp_path / folder)
        return len(searched)

    assert [searches(folder) for folder in ("partial", "full", "full")] == [2, 2, 0]
    assert sizes[0] != sizes[2] == sizes[4]
    history.git("tag", "v1.0")
    assert searches("full") == 2


def test_a_ranker_trained_with_a_signal_uses_it_in_find(clones, tmp_path):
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
    assert len({str(one.message) for one in caught}) == 1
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
    assert result.runs["evidence"][0]["run"]["trained_on"]
