"""Run every notebook from top to bottom, with the exported module's objects in place of its own."""

import atexit
import importlib
import re
import sys
from pathlib import Path

import nbformat
import pytest
from execnb.shell import CaptureShell

NBS = Path(__file__).parents[1] / "nbs"
NOTEBOOKS = sorted(p for p in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in p.parts)


def directive(source, name):
    return re.search(rf"^#\| *{name}", source, re.M)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.relative_to(NBS).as_posix())
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    if "starter" in path.read_text("utf-8"):  # its real examples would be fetched from the internet
        monkeypatch.setenv("PATCHHOLMES_OFFLINE", "1")
    shell, module = CaptureShell(), None
    atexit.unregister(shell.atexit_operations)  # each would collect garbage at exit: minutes in all
    for number, cell in enumerate(nbformat.read(path, 4).cells):
        if cell.cell_type != "code" or directive(cell.source, "eval: *false"):
            continue
        if name := directive(cell.source, r"default_exp +(\S+)"):
            module = importlib.import_module(f"patchholmes.{name[1]}".removesuffix(".__init__"))
        before = dict(shell.user_ns)
        shell.run(cell.source)
        if shell.exc:
            raise AssertionError(f"cell {number} failed:\n{cell.source}") from shell.exc
        if directive(cell.source, "export"):
            defined = [key for key, value in shell.user_ns.items() if before.get(key, before) is not value]
            shell.user_ns.update({key: vars(module)[key] for key in defined if key in vars(module)})
