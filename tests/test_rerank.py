"""`ph.rerank` joins a cross-encoder's score to the ranker's, wherever a selector fits."""

from pathlib import Path

import nbformat
import numpy as np
import pytest

import patchholmes as ph
from patchholmes.evaluate.runs import batch, load_run
from patchholmes.select.rerank import MODEL, load_reader, recorded_scores


class Scripted:
    "Stands in for a cross-encoder, and gives these scores in order."

    def __init__(self, *scores):
        self.scores = scores

    def predict(self, pairs, **options):
        return np.array(self.scores[: len(pairs)])


@pytest.fixture(scope="module")
def project():
    return ph.practice()


def found(project, advisory=None, **keywords):
    return ph.find(advisory or project.cases[0].advisory, project.repository, **keywords)


def order(result):
    return result.candidates["commit"].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_top_is_sorted_by_the_joined_score_and_the_rest_stays(project, seed):
    before, scores = found(project).candidates, np.random.default_rng(seed).normal(0, 5, 4)
    joined = before["score"][:4].to_numpy() + 2 * scores
    expected = [*before["commit"].iloc[np.argsort(-joined)], *before["commit"][4:]]
    assert order(found(project, selector=ph.rerank(Scripted(*scores), 4, weight=2))) == expected


@pytest.mark.parametrize("retriever", ["evidence", "bm25-time"])
def test_a_reader_with_no_opinion_changes_nothing(project, retriever):
    after = found(project, retriever=retriever, selector=ph.rerank(Scripted(*[3] * 100), depth=1_000))
    assert order(after) == order(found(project, retriever=retriever))


def test_the_scale_of_another_retriever_does_not_matter(project):
    first = found(project).candidates[["commit"]].head(3)
    for scores in ([3e3, 2e3, 1e3], [3e-3, 2e-3, 1e-3], np.nan):
        table = first.assign(score=scores)
        result = found(
            project, retriever=lambda *_, t=table: t, selector=ph.rerank(Scripted(0, 1, 1), weight=1)
        )
        assert order(result) == first["commit"][[1, 0, 2]].tolist()


def test_a_linked_commit_stays_first(project):
    case = project.cases[0]
    advisory = ph.Advisory(case.advisory.description, commits=case.fix_commits[:1])
    result = found(project, advisory, selector=ph.rerank(Scripted(0, 1e4), 2, weight=1))
    assert result.commit == case.fix_commits[0]


@pytest.mark.parametrize("scores", [([0, 1], [1, 0]), (0, np.nan)])
def test_a_model_that_gives_no_single_score_is_refused(project, scores):
    assert "one finite score" in found(project, selector=ph.rerank(Scripted(*scores), 2)).error


@pytest.mark.parametrize(
    "bad", [{"model": None}, {"depth": 0}, {"depth": 2.5}, {"weight": -1}, {"weight": np.nan}]
)
def test_bad_arguments_are_refused_at_once(bad):
    with pytest.raises(ph.InputError):
        ph.rerank(**bad)


def test_offline_a_missing_model_is_named_and_the_ranker_answers(project):
    result = found(project, selector=ph.rerank("nobody/no-reader"), offline=True)
    assert "not on this machine" in result.error and result.commit == found(project).commit


def test_a_run_is_resumed_only_by_the_same_reader(project, tmp_path):
    model, cases, out = load_reader(), project.cases[:1], tmp_path / "run.jsonl"
    selector = ph.rerank(model, 2)
    batch(cases, out, selector=selector)
    batch(cases, out, selector=ph.rerank(load_reader(), 2))
    [line] = load_run(out)
    assert len(line["selection"]["read"]) == 2
    for other in (ph.rerank(model, 3), ph.rerank(model, 2, weight=1), ph.rerank(MODEL, 2)):
        with pytest.raises(ph.InputError, match="your own selector"):
            batch(cases, out, selector=other)
    list(model.parameters())[-1].data += 1  # as further training would
    with pytest.raises(ph.InputError, match="your own selector"):
        batch(cases, out, selector=selector)


def test_a_name_a_folder_and_an_object_read_alike(project, tmp_path):
    model = load_reader()
    model.activation_fn = type("Squeeze", (), {"__call__": lambda self, raw: raw.sigmoid()})()
    load_reader().save(str(tmp_path))
    results = [
        found(project, selector=ph.rerank(one, 3), embed_precision="float32")
        for one in (MODEL, tmp_path, model)
    ]
    assert len({result.selection.reasoning for result in results}) == 1


def test_the_lab_trains(monkeypatch):
    monkeypatch.setattr("patchholmes.evaluate.cases.starter_case", lambda *_: None)
    lab, space = Path(__file__).parents[1] / "nbs/labs/10_reader.ipynb", {"display": print}
    for cell in nbformat.read(lab, 4).cells:
        if cell.cell_type == "code":
            exec(cell.source.replace("TRAIN = False", "TRAIN = True"), space)
    results = space["results"]
    assert results["after, training"]["reader"] >= results["before, training"]["reader"]


def test_the_recorded_scores_are_those_of_the_recorded_top_six():
    scores = recorded_scores()
    result = ph.experiment({"ranker": "evidence"}, "recorded")
    assert scores.groupby("id").size().tolist() == [6] * 299 and scores.notna().all(axis=None)
    assert scores.groupby("id")["label"].first().mean() == pytest.approx(
        result["same_change@1"][0], abs=0.005
    )
