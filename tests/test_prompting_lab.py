"""Each check of the lab on prompting answers a plausible slip with its own hint."""

import re
from pathlib import Path

import nbformat
import pytest

from patchholmes.labs import NotYet

LAB = Path(__file__).parents[1] / "nbs" / "labs" / "11_prompting.ipynb"

# The task, a piece of the solution, the slip that replaces it, and words of the hint that it earns.
SLIPS = [
    (1, "commit.id[:12]", "commit.id", "only 12 characters"),
    (1, "commit.diff[:budget]", "commit.diff", "Cut each diff"),
    (1, "for commit in commits", "for commit in sorted(commits, key=repr)", "in the order given"),
    (1, "\\n</data>", "", "of its own"),
    (1, 'parts.append("Which', 'parts.insert(0, "Which', "After the last commit"),
    (2, "reply.lower()", "reply", "any letter case"),
    (2, "{7,}", "{6,}", "six letters"),
    (2, "len(named) == 1", "named", "Two different commits"),
    (2, "named.pop()", "named.pop()[:12]", "the whole id"),
    (2, "startswith(run)", "startswith(run[:7])", "miscopied"),
    (3, "for commit in order]", "for commit in commits]", "the order that the model saw"),
    (3, "prompt(description, order)", "prompt(description, commits)", "a new prompt for each order"),
    (3, "None if pick is None", "0 if pick is None", "Keep a None"),
    (4, '"&lt;", text, flags=re.IGNORECASE', '"&lt;", text', "any letter case"),
    (4, r"<(?=\s*/\s*data\s*>)", "<(?=/data>)", "Allow spaces"),
    (4, r"<(?=\s*/\s*data\s*>)", "<", "every other"),
    (4, r'<(?=\s*/\s*data\s*>)", "&lt;"', '</data>", ""', "Do not delete"),
]


@pytest.fixture(scope="module")
def solved():
    "The lab's code cells, and the names that they leave behind."
    cells, space = [cell.source for cell in nbformat.read(LAB, 4).cells if cell.cell_type == "code"], {}
    for source in cells:
        exec(source, space)
    return cells, space


@pytest.mark.parametrize(("number", "right", "wrong", "hint"), SLIPS)
def test_a_slip_earns_its_hint(solved, number, right, wrong, hint):
    cells, space = solved[0], dict(solved[1])
    at = next(at for at, source in enumerate(cells) if re.match(rf"with task\(\s*{number},", source))
    assert right in cells[at - 1]
    exec(cells[at - 1].replace(right, wrong), space)
    with pytest.raises(NotYet, match=re.escape(hint)):
        exec(cells[at], space)
