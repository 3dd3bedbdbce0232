"""A function's fingerprint changes with what it does, and with nothing else."""

import os
import subprocess
import sys

import pytest

from patchholmes._history.store import fingerprint

SCRIPT = """
import dataclasses, functools, re
import numpy as np
LIMIT, WORDS, TABLE, calls, counts, seen = 5, {"a", "b", "c"}, np.arange(3), [], {"n": 0}, 0

@functools.cache
def helper(text):
    return re.sub("x", "y", text) if len(text) < 9 else helper(text[1:])

@dataclasses.dataclass
class Cutter:
    size: int
    used: int = 0

    def __call__(self, text):
        self.used += 1
        return text[: self.size]

def factory(weights, cutter):
    def part(text, start=1, *, end=70):
        global seen
        seen += 1
        calls.append(text)
        counts["n"] += LIMIT
        return [helper(cutter(one)) for one in text[start:end] if one in WORDS], weights[0] + TABLE[0]
    return part

part = functools.partial(factory([0.25], Cutter(40)), end=80)
"""
EDITS = [
    ("= 5,", "= 6,"),
    ('"c"}', '"d"}'),
    ("arange(3)", "arange(4)"),
    ('"y"', '"z"'),
    ("[: self.size]", "[self.size :]"),
    ("start=1", "start=2"),
    ("one in WORDS", "one not in WORDS"),
    ("0.25", "0.5"),
    ("Cutter(40)", "Cutter(41)"),
    ("end=80", "end=81"),
]


def defined(script):
    names = {"__name__": __name__}
    exec(script, names)
    return names["part"]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_changes_it(old, new):
    assert old in SCRIPT
    assert fingerprint(defined(SCRIPT.replace(old, new))) != fingerprint(defined(SCRIPT))


def test_calls_and_comments_do_not():
    part = defined(SCRIPT)
    before = fingerprint(part)
    part("abc")
    assert fingerprint(part) == before == fingerprint(defined("# A note\n\n" + SCRIPT))


def test_it_is_the_same_in_every_process():
    script = SCRIPT + "from patchholmes._history.store import fingerprint\nprint(fingerprint(part))"
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1
