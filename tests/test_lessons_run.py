"""What a core lesson builds is what `find` or `score` runs, and its examples use only public names."""

import ast
import importlib
import json
import re
from pathlib import Path

import pytest
from mock_embeddings import serve

import patchholmes as ph
from patchholmes.evaluate.runs import score
from patchholmes.select.rule_model import RuleModel

NBS = Path(__file__).parents[1] / "nbs"


def ranking(retriever):
    def run(settings):
        case = ph.practice().cases[0]
        result = ph.find(
            case.advisory, ph.practice().repository, settings, retriever=retriever, selector="none"
        )
        return result.candidates[["commit", "score"]].to_dict("list")

    return run


def conversation(settings):
    case = ph.practice().cases[0]
    options = {"retriever": "bm25-time", "selector": "agent", "model": RuleModel()}
    result = ph.find(case.advisory, ph.practice().repository, settings, **options)
    return [step["reply"] for step in result.selection.trace]


def scores(settings):
    case = ph.practice().cases[0]
    return score([{"id": case.id, "candidates": ["a" * 40, case.fix_commits[0]]}], [case])


# The lesson, the function, a reader's edit to its text, and the product that must then change.
EDITS = [
    ("2_retrieve/02_time_rank", "time_rank", "1 + 2 *", "1 + 0.05 *", ranking("bm25-time")),
    ("2_retrieve/02_time_rank", "min_max", "(values - values.min()) /", "values /", ranking("hybrid")),
    ("2_retrieve/02_time_rank", "weighted_sum", "weight * ", "", ranking("hybrid")),
    ("2_retrieve/03_truncation", "truncate", "if line.kept", 'if line.bucket == "path"', ranking("dense")),
    ("2_retrieve/05_fusion", "rrf", "1 / (k + rank)", "1 / rank", ranking("hybrid")),
    ("4_select/02_priority", "priority", "return sum(", "return -sum(", conversation),
    ("4_select/05_agent", "play", "if toolbox.stop_reason:", "if True:", conversation),
    ("7_evaluate/01_metrics", "recall_at", "rank <= k", "rank > k", scores),
    ("7_evaluate/01_metrics", "reciprocal_rank", "1 / rank", "1 / rank**2", scores),
    ("7_evaluate/01_metrics", "ndcg_at", "/ ideal", "/ (2 * ideal)", scores),
]
CORE = sorted({NBS / f"{lesson}.ipynb" for lesson, *_ in EDITS})


def code_cells(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def test_all_six_core_lessons_are_tried():
    assert len(CORE) == 6


@pytest.mark.parametrize(("lesson", "name", "old", "new", "product"), EDITS, ids=[edit[1] for edit in EDITS])
def test_editing_the_lessons_function_changes_the_product(lesson, name, old, new, product, monkeypatch):
    "The edit is loaded as IPython's autoreload would load it, after a first run has filled every cache."
    cells = code_cells(NBS / f"{lesson}.ipynb")
    module = importlib.import_module("patchholmes." + re.search(r"default_exp (\S+)", "\n".join(cells))[1])
    [cell] = [cell for cell in cells if re.search(rf"^def {name}\(", cell, re.MULTILINE)]
    [source] = [
        ast.get_source_segment(cell, node)
        for node in ast.parse(cell).body
        if getattr(node, "name", "") == name
    ]
    assert old in source
    edited = dict(vars(module))
    exec(source.replace(old, new), edited)

    with serve(diff_budget=300) as server:
        before = product(server.settings)
        with monkeypatch.context() as patch:
            patch.setattr(getattr(module, name), "__code__", edited[name].__code__)
            assert product(server.settings) != before
        assert product(server.settings) == before


def test_the_released_truncation_keeps_its_stored_vectors():
    with serve() as server:
        ranking("dense")(server.settings.replace(diff_budget=301))
    assert list(ph.practice().repository.cache_dir.glob("embeddings/*-commits-301.sqlite"))


def private_names(cell):
    "The private names that a cell imports, or reaches through a dot."
    for node in ast.walk(ast.parse(re.sub(r"^\s*[%!].*", "", cell, flags=re.MULTILINE))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
        else:
            names = [f".{node.attr}"] if isinstance(node, ast.Attribute) else []
        yield from (name for name in names if re.search(r"\._[^_]", f".{name}"))


def test_private_names_are_noticed():
    cell = "import a._b\nfrom a._c import d\nfrom a import _e, f\nf._g, f.__name__, _own"
    assert list(private_names(cell)) == [".a._b", "a._c.d", "a._e", "._g"]


@pytest.mark.parametrize("notebook", CORE + sorted(NBS.glob("labs/*.ipynb")), ids=lambda path: path.stem)
def test_no_example_uses_a_private_name(notebook):
    examples = [
        cell for cell in code_cells(notebook) if not re.search(r"^#\| *exports?\b", cell, re.MULTILINE)
    ]
    assert examples and [name for cell in examples for name in private_names(cell)] == []
