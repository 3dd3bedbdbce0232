"""The wheel works on its own, away from the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from patchholmes.labs import course_files

ROOT = Path(__file__).parents[1]

# What the script that pip writes does, after making sure that the checkout is not what was imported.
SCRIPT = """
import os, sys
from importlib.metadata import Distribution
from pathlib import Path
import patchholmes

site = Path(os.environ["PYTHONPATH"])
assert Path(patchholmes.__file__).is_relative_to(site), patchholmes.__file__
wheel = Distribution.at(next(site.glob("*.dist-info")))
assert wheel.version == patchholmes.__version__
sys.exit(wheel.entry_points["patchholmes"].load()())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, cwd=folder, check=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def patchholmes(site, tmp_path):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "PATCHHOLMES_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-c", SCRIPT, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_holds_every_module_and_data_file(site):
    def files(folder, pattern):
        return {path.relative_to(folder) for path in folder.rglob(pattern)}

    assert files(site / "patchholmes", "*.py") == files(ROOT / "patchholmes", "*.py")
    assert files(site / "patchholmes" / "data", "*") >= files(ROOT / "data", "*")


def test_the_demo_finds_the_fix(patchholmes):
    assert "The known fix is at rank 1." in patchholmes("demo")


def test_the_labs_come_without_solutions(patchholmes, tmp_path):
    patchholmes("labs", "mine")
    labs = sorted((tmp_path / "mine").iterdir())
    assert [lab.name for lab in labs] == sorted(lab.name for lab in (ROOT / "nbs" / "labs").glob("*.ipynb"))
    for lab in labs:
        sources = "".join("".join(cell["source"]) for cell in json.loads(lab.read_text("utf-8"))["cells"])
        assert "YOUR CODE HERE" in sources and "SOLUTION" not in sources


def test_the_course_is_the_checkouts(patchholmes, tmp_path):
    patchholmes("course", "mine", "--teacher")
    folder = tmp_path / "mine"
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}
    assert files == course_files(teacher=True)
