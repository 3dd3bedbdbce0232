"""The manual names only commands, flags and settings that exist, and leaves none out."""

import argparse
import re
import shlex
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes._cli.main import parser

ROOT = Path(__file__).parents[1]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.glob("nbs/*/*.qmd")}
PAGES["README.md"] = (ROOT / "README.md").read_text("utf-8")


def commands(text):
    for block in re.findall(r"``` ?sh\n(.*?)```", text, re.S):
        for line in re.findall(r"(?<!import )\bpatchholmes (.+)", block.replace("\\\n", " ")):
            yield shlex.split(re.sub(r" \[.*?\]| OPTIONS", "", line), comments=True)


def test_every_command_in_the_manual_is_understood(capsys):
    top, found = parser(), [(page, words) for page, text in PAGES.items() for words in commands(text)]
    assert len(found) > 40
    for page, words in found:
        try:
            top.parse_args(words)
        except SystemExit:
            pytest.fail(f"{page}: {words}\n{capsys.readouterr().err}")


def test_every_command_is_listed():
    [commands] = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    table = PAGES["nbs/howto/find.qmd"].partition("## Every command")[2]
    assert [name for name in commands.choices if f"`{name}`" not in table] == []


def test_the_reference_has_every_setting_and_no_other():
    rows = re.findall(r"^\| (`[a-z].*?) \|", PAGES["nbs/reference/settings.qmd"], re.M)
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == set(ph.Settings.__annotations__)
    assert set(re.findall(r"--set ['\"]?([a-z_]+)=", "".join(PAGES.values()))) <= set(
        ph.Settings.__annotations__
    )
