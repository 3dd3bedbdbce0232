"""The rooms of the package: imports run one way, and a lesson's folder holds only lessons."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import patchholmes as ph

PACKAGE = Path(ph.__file__).parent
NBS = Path(__file__).parents[1] / "nbs"
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
FRONT = ("display", "labs", "_workbench", "_cli")  # what people see


def imports(module):
    "The modules of the package that this one imports when it loads."
    found = set()
    for node in ast.parse(MODULES[module].read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            start = ["patchholmes", *module.split(".")][: -node.level] if node.level else []
            package, *source = start + (node.module.split(".") if node.module else [])
            for name in (alias.name for alias in node.names if package == "patchholmes"):
                found |= (
                    {".".join(source), ".".join([*source, name])} if source else {ph._HOMES.get(name, name)}
                )
    return found & MODULES.keys()


def test_imports_point_one_way():
    graph = {module: imports(module) for module in MODULES}
    order = list(TopologicalSorter(graph).static_order())  # raises on a cycle, and names it
    assert order.index("corpus.repository") < order.index("pipeline")
    behind = [module for module in graph if not module.startswith(FRONT)]
    assert [(module, used) for module in behind for used in graph[module] if used.startswith(FRONT)] == []


def test_private_rooms_have_their_notebooks_under_internals():
    homes = {
        found[1]: path.relative_to(NBS).parts[0]
        for path in NBS.rglob("*.ipynb")
        if (found := re.search(r"default_exp ([\w.]+)", path.read_text("utf-8")))
    }
    private = {home for module, home in homes.items() if re.match(r"_[a-z]", module)}
    assert private == {"internals"}
