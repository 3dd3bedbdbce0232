"""The widgets on ipywidgets 7.7, which Colab has. `make install` puts it beside the usual version."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OLD = Path(sys.prefix, "ipywidgets7")
SCRIPT = """
import sys, ipywidgets, pytest
assert ipywidgets.__version__.startswith("7.7."), ipywidgets.__version__
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


@pytest.mark.skipif(not OLD.is_dir(), reason="needs ipywidgets 7.7, from `make install`")
def test_the_widget_tests_pass_on_ipywidgets_7():
    tests = ["tests/test_widgets.py", "tests/test_workbench.py", "tests/test_verdicts.py"]
    tests += ["tests/test_notebooks.py::test_notebook[7_evaluate/01_metrics.ipynb]"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [OLD, ROOT]))}
    command = [sys.executable, "-c", SCRIPT, *tests]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
