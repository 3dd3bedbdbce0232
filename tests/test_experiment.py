"""`experiment`, its tables, exports, plots and studies."""

import csv
import dataclasses
import io

import ir_measures
import pandas as pd
import pytest
from ir_measures import RR, Success, nDCG
from markdown_it import MarkdownIt
from mock_llm import MockLLM, fail, picks

import patchholmes as ph
from patchholmes import pipeline
from patchholmes._runs.tables import Table
from patchholmes.corpus.case import Case
from patchholmes.display import plots
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesWarning
from patchholmes.evaluate.runs import batch, score
from patchholmes.evaluate.significance import holm
from patchholmes.evaluate.studies import _STUDIES, paper_figures, study

LEXICAL = ph.Settings(retriever="bm25-time")


@pytest.fixture(scope="module")
def cases():
    return ph.practice().cases


@pytest.fixture(scope="module")
def result(cases):
    def oracle(advisory, repository):
        if advisory.id == cases[0].id:
            raise KeyError("=1+1")
        return pd.DataFrame({"commit": next(case for case in cases if case.id == advisory.id).fix_commits})

    systems = {"bm25": "bm25", "time $_^$": LEXICAL, "oracle": oracle, "agent": "agent"}
    with pytest.warns(PatchHolmesWarning, match="oracle: 1 of .* KeyError"):
        return ph.experiment(systems, cases)


def rankings(lines):
    return [[one["commit"] for one in line["candidates"]] for line in lines]


def test_the_table(result, cases):
    assert isinstance(result, pd.DataFrame) and result.baseline == "bm25"
    assert result.status.tolist() == ["Phase 1 only"] * 3 + ["needs a model"]
    bm25, _, oracle, agent = result.to_dict("records")
    assert (oracle["recall@1"], oracle["errors"]) == (1 - 1 / len(cases), 1)
    assert oracle["low"] <= oracle["recall@1"] <= oracle["high"]
    assert (oracle["wins"] - oracle["losses"]) / len(cases) == pytest.approx(
        oracle["recall@1"] - bm25["recall@1"]
    )
    assert result.p_holm[1:3].tolist() == holm(result.p[1:3].tolist())
    assert pd.isna(bm25["p"]) and pd.isna(agent["recall@1"])
    assert result.per_case.groupby("system").mrr.mean()["bm25"] == pytest.approx(bm25["mrr"])
    assert len(result.per_case) == 3 * len(cases) and len(result.intervals()) == 3 * 10
    assert set(result.significance(baseline="oracle").system) == {"bm25", "time $_^$"}


def test_an_experiment_a_batch_and_a_saved_run_agree(cases, tmp_path):
    batch(cases[:4], tmp_path / "run.jsonl")
    both = ph.experiment({"fresh": ph.Settings(), "saved": tmp_path / "run.jsonl"}, cases[:4])
    fresh, saved = both.runs.values()
    assert both.errors.tolist() == [0, 0]
    assert rankings(fresh) == rankings(saved)
    assert [line["confidence"] for line in fresh] == [line["confidence"] for line in saved]
    assert [line["run"] for line in fresh] == [line["run"] for line in saved]


def test_every_point_of_a_grid_equals_a_separate_find(cases):
    grid = [{"message_weight": [0.0, 0.35], "publish_weight": [0.9, 0.2]}, {"bm25_hits": 20}]
    swept = ph.experiment({"s": LEXICAL}, cases[:2], grid=grid)
    assert swept.baseline == "s (message_weight=0.35, publish_weight=0.2)" and len(swept) == 5
    for lines in swept.runs.values():
        settings = ph.Settings(**lines[0]["run"]["settings"])
        assert rankings(lines) == [
            ph.find(c.advisory, c.repo, settings).candidates.commit.tolist() for c in cases[:2]
        ]
    assert len({str(rankings(lines)) for lines in swept.runs.values()}) == 5


def test_a_sweep_of_the_weights_searches_once_for_each_case(cases, monkeypatch):
    searches, real = [], ph.Repository.bm25
    monkeypatch.setattr(ph.Repository, "bm25", lambda self, *a: searches.append(a[0]) or real(self, *a))
    advisories = [
        dataclasses.replace(c.advisory, description=c.advisory.description + " unseen") for c in cases[:3]
    ]
    fresh = [dataclasses.replace(case, advisory=one) for case, one in zip(cases, advisories, strict=False)]
    ph.experiment(LEXICAL, fresh, grid={"diff_weight": [n / 20 for n in range(20)]})
    assert sorted(searches) == ["diff"] * 3 + ["message"] * 3


def test_systems_that_differ_only_in_phase_two_share_phase_one(cases, monkeypatch):
    calls, real = [], pipeline.retrieve
    monkeypatch.setattr(pipeline, "retrieve", lambda *a: calls.append(1) or real(*a))
    systems = {n: lambda advisory, candidates, repository, n=n: candidates.commit[n] for n in range(3)}
    assert ph.experiment(systems, cases[:2], settings=LEXICAL).errors.sum() == 0
    assert len(calls) == 2


def test_the_kinds_of_miss(cases):
    ids = ph.practice().repository.commits.commit[:4].tolist()
    keyed = [dataclasses.replace(case, fix_commits=(fix[:8],)) for case, fix in zip(cases, ids, strict=False)]
    system = {
        "retriever": lambda advisory, repository: repository.commits.head(3),
        "selector": lambda advisory, candidates: ph.Selection(ids[0], read=ids[:2]),
    }
    result = ph.experiment({"mine": system}, keyed)
    assert result.per_case.miss[1:].tolist() == [
        "read but not chosen",
        "retrieved but not read",
        "not retrieved",
    ]
    assert result.misses().iloc[0].tolist() == ["mine", 1, 0, 1, 1, 0, 1, 0]
    assert (result.ceiling[0], result.micro_f1[0]) == (0.75, 0.25)


def test_costs_and_a_replay_with_no_endpoint(cases, tmp_path):
    agent, replies = (
        LEXICAL.replace(llm_model="mock", input_price=1, output_price=10),
        str(tmp_path / "replies"),
    )
    with MockLLM(picks(3)) as server:
        live = ph.experiment({"a": agent.replace(llm_url=server.url, record=replies)}, cases[:3])
    costs = live.costs().set_index("measure")["mean"]
    assert costs[["input_tokens", "output_tokens", "tool_calls", "commits_read"]].tolist() == [300, 30, 3, 1]
    assert (live.cost[0], live.requests[0]) == (pytest.approx(3 * 0.0006), 9)
    replayed = ph.experiment({"a": agent.replace(replay=replies)}, cases[:3])
    assert rankings(replayed.runs["a"]) == rankings(live.runs["a"])
    with pytest.raises(InputError, match="prompt"):
        ph.experiment({"a": agent.replace(replay=replies, system_prompt="Guess.")}, cases[:3])


def test_a_refused_model_stops_its_row_and_spares_the_others(cases):
    with MockLLM(fail(401)) as server:
        refused = LEXICAL.replace(llm_url=server.url, llm_model="mock")
        with pytest.warns(PatchHolmesWarning, match="a: not run"):
            assert ph.experiment({"a": refused, "b": LEXICAL}, cases).status[0] == "needs a model"
        assert len(server.requests) < len(cases) / 2
        with pytest.raises(ModelAccessError):
            ph.experiment({"a": refused}, cases)


def test_a_pool_replaces_phase_one(cases):
    case = cases[0]
    other = ph.practice().repository.commits.commit[0]
    pooled = dataclasses.replace(case, pool=(other, "f" * 40, case.fix_commits[0][:10]))
    with MockLLM(picks(2)) as server:
        result = ph.experiment("pool", [pooled], settings=ph.Settings(llm_url=server.url, llm_model="mock"))
    assert result.mrr.tolist() == [0.5, 1]
    assert all(
        "lacks 1" in str(line["notes"]) and len(line["candidates"]) == 2 for [line] in result.runs.values()
    )
    assert set(ph.experiment("pool", [case]).status) == {"needs a pool"}


def test_a_pool_with_its_own_text_needs_no_clone(tmp_path):
    diff = "diff --git a/x.py b/x.py\n--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n-open(name)\n+open(safe(name))\n"
    texts = {letter * 40: {"message": f"Change {letter}", "diff": diff} for letter in "ab"}
    advisory = ph.Advisory("A path escapes.", "DEMO-2024-0100")
    case = Case(advisory.id, "acme/absent", advisory, ("b" * 40,), tuple(texts), {"pool_commits": texts})
    with MockLLM(picks(2)) as server:
        batch([case], tmp_path / "run", repos=tmp_path, llm_url=server.url, llm_model="mock")
    assert "open(safe(name))" in str(server.requests[-1])
    assert score(tmp_path / "run", [case])["recall@1"] == 1


@pytest.mark.parametrize("name", _STUDIES)
def test_each_study_has_the_papers_rows(name):
    assert list(study(name)) == paper_figures(name).system.tolist()


def test_the_ablation_changes_what_the_model_is_offered(cases):
    rows = {row[0]: system for row, system in study("ablation", LEXICAL).items() if row[0] in "mDEFG"}
    first = {}
    for row, system in rows.items():
        with MockLLM(picks(1)) as server:
            served = system | {"llm_url": server.url, "llm_model": "mock"}
            assert ph.experiment({row: served}, cases[:1]).errors[0] == 0
        first[row] = server.requests[0] if server.requests else {"tools": []}
    assert [len(first[row]["tools"]) for row in "mDEFG"] == [4, 4, 3, 2, 0]
    weakness = cases[0].advisory.cwes[0]
    assert weakness in str(first["D"]) and weakness not in str(first["m"])


def test_breakdowns(result, cases):
    assert result.by("language").language.unique().tolist() == ["Python"]
    assert result.by("size")["size"].unique().tolist() == ["under 1,000"]
    assert result.by("weakness").groupby("system").cases.sum().tolist() == [len(cases)] * 3
    labelled = [dataclasses.replace(case, extra={"language": "Go"}) for case in cases[:2]]
    assert ph.experiment("bm25", labelled).by("language").language.tolist() == ["Go"]


def test_saved_trec_files_score_the_same_in_ir_measures(result, cases, tmp_path):
    result.save(tmp_path)
    qrels = list(ir_measures.read_trec_qrels(str(tmp_path / "qrels.txt")))
    measures = {Success @ 1: "recall@1", Success @ 100: "recall@100", nDCG @ 10: "ndcg@10", RR @ 10: "mrr"}
    for stem, row in zip(("bm25", "time", "oracle"), result.to_dict("records"), strict=False):
        theirs = ir_measures.calc_aggregate(
            measures, qrels, ir_measures.read_trec_run(str(tmp_path / f"{stem}.trec"))
        )
        ours = score(tmp_path / f"{stem}.jsonl", cases)
        for measure, name in measures.items():
            assert theirs[measure] == pytest.approx(row[name]) == ours[name]
    assert pd.read_csv(tmp_path / "summary.csv").mrr[:3].tolist() == pytest.approx(result.mrr[:3].tolist())


HOSTILE = [
    *["=1+1", " +1", "-1", "@A1", "\t=1", "\r=1", "\x1b[0m=1", r"\input{x} ^^5c $x$ % & #", "[1pt]"],
    *["a|b\nc", "<script>x</script>", "[x](y) ![x](y) `x` *x* _x_ &lt;"],
]


@pytest.fixture
def hostile():
    table = Table({text: HOSTILE for text in HOSTILE} | {"n": -1.5}, index=pd.Index(HOSTILE, name=HOSTILE[7]))
    return table[table.n < 0].iloc[:, :]


def test_no_csv_cell_is_a_formula(hostile):
    rows = list(csv.reader(io.StringIO(hostile.to_csv())))
    assert {row[-1] for row in rows[1:]} == {"-1.5"}
    assert not [cell for row in rows for cell in row[:-1] if cell.lstrip().startswith(tuple("=+-@"))]


def test_no_latex_cell_is_a_command(hostile):
    text = hostile.to_latex()
    assert not [bad for bad in (r"\input", "^^", " $x", " % ", " # ", "\n[", "\x1b") if bad in text]
    assert r"\textbackslash{}input\{x\}" in text


def test_markdown_cells_render_as_their_own_text(hostile):
    tokens = MarkdownIt().enable("table").parse(hostile.to_markdown(index=False))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert len(cells) == (len(HOSTILE) + 1) ** 2
    assert all([child.type for child in cell] == ["text"] for cell in cells)
    assert [cell[0].content for cell in cells[9:12]] == [" ".join(text.split()) for text in HOSTILE[9:]]


def test_plots_draw_what_the_tables_say(result, cases):
    import matplotlib.pyplot as plt

    swept = ph.experiment(["bm25", "bm25-time"], cases[:3], grid={"diff_weight": [0.1, 0.2, 0.3]})
    curve, heat = plots.recall(result), plots.sweep(swept, metric="mrr")
    assert curve.lines[0].get_ydata()[9] == result["recall@10"][0]
    assert heat.collections[0].get_array().ravel().tolist() == pytest.approx(swept.mrr.tolist())
    for axes in (curve, plots.ablation(result), plots.cost(result), plots.by(result, "language")):
        axes.figure.canvas.draw()
    plt.close("all")
    for bad in (
        lambda: plots.sweep(result),
        lambda: plots.recall(result.head(1)),
        lambda: plots.by(result, "x"),
    ):
        with pytest.raises(InputError):
            bad()
    plt.close("all")


@pytest.mark.parametrize(
    ("systems", "how", "cause"),
    [
        ({}, {}, "no systems"),
        ({"a": 3}, {}, "A system is"),
        ("bm52", {}, "bm25"),
        ("bm25", {"grid": {"rrf": [1]}}, "rrf_k"),
        ("bm25", {"grid": {"rrf_k": []}}, "no points"),
        ("bm25", {"baseline": "bm2"}, "Did you mean"),
        ("bm25", {"track": "half"}, "track"),
    ],
)
def test_mistakes_are_named(cases, systems, how, cause):
    with pytest.raises(InputError, match=cause):
        ph.experiment(systems, cases, **how)
