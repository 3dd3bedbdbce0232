"""Starting is quick: the version is at hand, and a heavy library loads when it is first used."""

import subprocess
import sys

import pytest

import patchholmes as ph
from patchholmes._cli.main import main


def test_the_version_flag(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"patchholmes {ph.__version__}\n"


HEAVY = {"torch", "transformers", "sentence_transformers", "faiss", "smolagents", "openai", "lightgbm"}
HEAVY |= {"matplotlib", "seaborn", "ipywidgets", "scipy", "sklearn"}
HELP = "from patchholmes._cli.main import main\nwith contextlib.suppress(SystemExit): main(['--help'])"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import patchholmes", HEAVY | {"pandas", "numpy"}),
        (HELP, HEAVY | {"pandas", "numpy"}),
        ("from patchholmes import Advisory, Repository, Settings, find", HEAVY),
    ],
    ids=["import", "help", "find"],
)
def test_heavy_libraries_wait_for_their_first_use(code, unwanted):
    script = f"import contextlib, sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    loaded = set(output.splitlines()[-1].split())
    assert "patchholmes" in loaded and not loaded & unwanted


@pytest.mark.parametrize("name", [name for name in dir(ph) if name != "__version__"])
def test_every_top_level_name_loads(name):
    assert getattr(ph, name).__name__ == name
