"""The rooms of the package: imports run one way, and a lesson's folder holds only lessons."""

import ast
import re
from pathlib import Path

import patchholmes as ph

PACKAGE = Path(ph.__file__).parent
NBS = Path(__file__).parents[1] / "nbs"
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}

# A public module stays where it was released, so a few stand earlier than the rest of their folder.
LAYERS = [
    "__init__ _modidx errors _text _outputs _setting_rules settings",
    "corpus.advisory corpus.case corpus._diff_headers corpus.diff corpus.tokens",
    "_history",
    "corpus",
    "_advisories",
    "_models select.selection",
    "retrieve",
    "evidence",
    "select",
    "trust",
    "_system _seams result pipeline _contains",
    "evaluate.cases evaluate.metrics evaluate.significance",
    "_runs",
    "evaluate",
    "display _course labs",
    "_workbench",
    "_cli",
]
DEPTH = {name: number for number, layer in enumerate(LAYERS) for name in layer.split()}
HTML = ("display._html", "display._markup")


def depth(module):
    parts = module.split(".")
    return DEPTH.get(".".join(parts[:2]), DEPTH[parts[0]])


def imported(module):
    "The names that a module imports from the package, each with whether that waits for a call."
    tree = ast.parse(MODULES[module].read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            start = ["patchholmes", *module.split(".")][: -node.level] if node.level else []
            package, *parts = [*start, *(node.module.split(".") if node.module else [])]
            if package == "patchholmes":
                yield from ((".".join([*parts, alias.name]), node not in tree.body) for alias in node.names)


def test_imports_run_one_way():
    "An object may ask for its own HTML when it is shown. Nothing else reaches forward."
    edges = {(module, *target) for module in MODULES for target in imported(module)}
    assert ("pipeline", "corpus.repository.Repository", False) in edges
    forward = [(module, name, late) for module, name, late in edges if depth(name) > depth(module)]
    assert sorted(edge for edge in forward if not (edge[2] and edge[1].startswith(HTML))) == []


def test_private_rooms_have_their_notebooks_under_internals():
    homes = {
        found[1]: path.relative_to(NBS).parts[0]
        for path in NBS.rglob("*.ipynb")
        if (found := re.search(r"default_exp ([\w.]+)", path.read_text("utf-8")))
    }
    private = {home for module, home in homes.items() if re.match(r"_[a-z]", module)}
    assert private == {"internals"}
