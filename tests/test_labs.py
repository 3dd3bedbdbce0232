"""The labs' checks reject blanks and plausible slips. test_notebooks.py shows that the solutions pass."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest

from patchholmes._cli.main import main
from patchholmes.labs import NotYet, check, task

LABS = sorted((Path(__file__).parents[1] / "nbs" / "labs").glob("*.ipynb"))

# The lab, its task, a piece of the solution, the slip that replaces it, and words of the hint that it earns.
SLIPS = [
    (1, 1, "word in document for", "document.count(word) for", "not occurrences"),
    (1, 1, "math.log(", "math.log10(", "natural logarithm"),
    (1, 1, "log(1 + (", "log((", "is missing"),
    (1, 1, "word in document for", "word in ' '.join(document) for", "whole words"),
    (1, 2, "k1 * (1 - b + b * len(document) / mean_length)", "k1", "short document"),
    (1, 2, " * (k1 + 1)", "", "(k1 + 1) is missing"),
    (1, 2, "damping) for word in query", "damping) for word in set(query)", "counts again"),
    (1, 3, "return 1 + sum", "return sum", "start at 1"),
    (1, 3, "score >= best", "score > best", "loses its ties"),
    (1, 3, "best = max", "best = min", "the best one"),
    (1, 4, "abs(place[i] - c)", "abs(times[i] - date)", "not in seconds"),
    (1, 4, "sorted(range(len(times)), key=lambda i: times[i])", "range(len(times))", "order in time"),
    (1, 4, "c)) for i in range(len(times))", "c)) for i in order", "order that the times"),
    (1, 4, "date is None", "not date", "0 is a date"),
    (1, 5, "(score - low) / (high - low)", "score / high", "lowest must become 0"),
    (1, 5, "else 1.0", "else 0.0", "all become 1"),
    (1, 6, "delay_days * DAY", "delay_days", "in seconds"),
    (1, 6, "date + delay_days", "date - delay_days", "Add it"),
    (2, 1, "return kept", "return diff[:budget]", "in half"),
    (2, 1, "break", "continue", "Stop at the first"),
    (2, 1, "> budget", ">= budget", "exactly"),
    (2, 2, "not in_hunk and ", "", "SQL comment"),
    (2, 2, "            in_hunk = False", "            pass", "no longer in a hunk"),
    (2, 3, "in sorted(kept)", "in kept", "their own order"),
    (2, 3, "lambda i: turns[i]", "lambda i: (turns[i], lines[i])", "not by their text"),
    (2, 4, 'name == "path"', "False", "each file"),
    (2, 4, 'name == "path"', 'name == "hunk"', "across the hunks"),
    (2, 5, "(Counter(wanted) & Counter(split(text))).total()", "sum(w in text for w in wanted)", "whole"),
    (3, 1, "rank <= top", "rank < top", "Rank 3"),
    (3, 2, "(score - low) / (high - low) if high > low else 1", "score", "Stretch each leg"),
    (3, 2, "commit: -total[commit]", "commit: (-total[commit], commit)", "first seen"),
    (3, 3, "start=1", "start=0", "not 0"),
    (3, 3, "+ weight /", "+ 1 /", "its weight"),
    (3, 4, "k + 1", "k + 2", "A tie is no win"),
    (3, 4, "k + 1", "k", "beats the star too"),
    (3, 5, "row[:case] + row[case + 1 :]", "row", "Leave it out"),
    (4, 1, '"test" in folders', '"test" in path', "`contest`"),
    (4, 1, 'name.startswith("test_")', 'path.startswith("test_")', "start of the name"),
    (4, 2, "file.added + file.deleted", "file.added", "Deleted lines"),
    (4, 2, "15 if named else 0", "15 * len(named)", "given once"),
    (4, 2, " - STOP", "", "stop word"),
    (4, 2, "> 500", ">= 500", "more than 500"),
    (4, 3, 'not line.startswith(" ")', 'line[0] in "+-"', "Keep the headers"),
    (4, 4, "budget - sum(len(pointer(file)) for file in files)", "budget - 15", "90 characters"),
    (4, 4, "compress(file.text), ", "", "without its context"),
    (4, 5, "part != pointer(file)", "part == file.text", "compressed file is seen"),
    (4, 5, "-sum(terms", "sum(terms", "Highest first"),
    (5, 1, "len(text) <= budget", "len('\\n'.join(lines[:shown])) <= budget", "note needs room"),
    (5, 2, "commit.diff.lower()", "commit.diff", "both sides"),
    (5, 2, "text.strip()", "text", "short text"),
    (5, 2, "within(lines, BUDGET)", "'\\n'.join(lines)", "within `BUDGET`"),
    (5, 2, '"List the', '# "List the', "docstring"),
    (5, 3, "history[-1][:2] == (name, arguments)", "history[-1][0] == name", "other arguments"),
    (5, 3, ' and not reply.startswith("Error:")', "", "refused submission"),
    (5, 3, "< max_steps", "<= max_steps", "exactly"),
    (5, 4, "return 0", "return 99", "changes no source"),
    (5, 5, "[:reads]", "[: reads + 1]", "no reads"),
    (5, 5, "best = max", "best = min", "most suspicious"),
    (6, 1, "in key.items()", "in key.items() if name in run", "is a miss"),
    (6, 1, "int(any(", "int(sum(", "exactly 1"),
    (6, 2, "min(k, len(fixes))", "max(1, len(fixes & set(ranking)))", "not retrieved"),
    (6, 2, "min(k, len(fixes))", "len(fixes)", "cut at k"),
    (6, 3, "np.array(system) - np.array(baseline)", "rng.permutation(system) - baseline", "same cases"),
    (6, 3, "replace=True", "replace=False", "with replacement"),
    (6, 3, "0.025, 0.975", "0.05, 0.95", "cut 2.5%"),
    (6, 4, "2 * tail", "tail", "one side"),
    (6, 4, "min(1.0, 2 * tail)", "2 * tail", "at most 1"),
    (6, 5, "wins > losses and ", "", "clearly worse"),
    (7, 1, "sorted({group(case) for case in cases})", "list(dict.fromkeys(map(group, cases)))", "Sort the"),
    (7, 2, ' - line.startswith("-")', "", "moved between"),
    (7, 2, '.partition("\\n@@")[2]', "", "`+++`"),
    (7, 3, "return table.assign(rank=range(1, len(table) + 1))", "return table", "Number the rows"),
    (7, 3, " / scale", "", "Divide by"),
    (7, 4, "    edits_source =", "    return 1\n    edits_source =", "same value"),
    (7, 5, 'if row["errors"]', "if False", "count as misses"),
]


def code_cells(path):
    return tuple(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")


@cache
def names(source):
    "The names that a cell defines at its top level, and those that it uses."
    tree, defined = ast.parse(source), set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Assign):
            defined |= {n.id for target in node.targets for n in ast.walk(target) if isinstance(n, ast.Name)}
    inner = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    inner |= {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)}
    return defined, {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - inner


def check_cell(cells, number):
    return next(i for i, source in enumerate(cells) if re.match(rf"with task\(\s*{number},", source))


def prepare(cells, number):
    "Run the imports and the cells that a task's check depends on. Plots and the embedder are left out."
    needed, chosen = names(cells[check_cell(cells, number)])[1], []
    for source in reversed(cells[1 : check_cell(cells, number)]):
        defined, used = names(source)
        if defined & needed:
            needed, chosen = needed | used, [source, *chosen]
    space = {}
    for source in [cells[0], *chosen]:
        exec(source, space)
    return space


@pytest.fixture(scope="module")
def handed_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class") / "week 1"
    assert main(["labs", str(folder)]) == 0
    return folder


def test_there_are_seven_valid_labs(handed_out):
    assert len(LABS) == 7
    assert sorted(path.name for path in handed_out.iterdir()) == [lab.name for lab in LABS]
    for path in handed_out.iterdir():
        nbformat.validate(nbformat.read(path, 4))


@pytest.mark.parametrize("lab", LABS, ids=lambda path: path.stem)
def test_every_blank_task_fails_with_a_hint(lab, handed_out):
    solved, blank = code_cells(lab), code_cells(handed_out / lab.name)
    tasks = sum(source.startswith("with task(") for source in blank)
    assert tasks >= 4
    assert tasks == sum("raise NotImplementedError" in source for source in blank)
    for number in range(1, tasks + 1):
        at = check_cell(blank, number)
        own = max(i for i in range(at) if blank[i] != solved[i])
        space = prepare([*solved[:own], *blank[own:]], number)  # the earlier tasks are done
        with pytest.raises(NotYet, match=r"not written yet\.\nHint: \S"):
            exec(blank[at], space)


@pytest.mark.parametrize("lab", LABS, ids=lambda path: path.stem)
def test_a_copy_gives_nothing_away(lab, handed_out):
    copy = nbformat.read(handed_out / lab.name, 4)
    text = "\n".join(cell.source for cell in copy.cells)
    source = "\n".join(cell.source for cell in nbformat.read(lab, 4).cells)
    solutions = re.findall(r"BEGIN SOLUTION(?: -->)?\n(.*?)\n *(?:###|<!--) END", source, re.S)
    assert len(solutions) == text.count("# YOUR CODE HERE") + text.count("*Your answer here.*")
    assert not [solution for solution in solutions if solution in text]
    assert "SOLUTION" not in text and "](../" not in text
    assert not any(cell.get("outputs") for cell in copy.cells)


@pytest.mark.parametrize(("lab", "number", "right", "wrong", "hint"), SLIPS)
def test_a_slip_earns_its_hint(lab, number, right, wrong, hint):
    cells = list(code_cells(LABS[lab - 1]))
    at = check_cell(cells, number)
    own = max(i for i in range(at) if "BEGIN SOLUTION" in cells[i])
    assert right in cells[own]
    cells[own] = cells[own].replace(right, wrong)
    space = prepare(cells, number)
    with pytest.raises(NotYet, match=re.escape(hint)):
        exec(cells[at], space)


def test_work_is_never_overwritten(tmp_path, capsys):
    mine = tmp_path / LABS[0].name
    mine.write_text("my work")
    assert main(["labs", str(tmp_path)]) == 0
    assert mine.read_text() == "my work"
    assert json.loads((tmp_path / LABS[1].name).read_text())["cells"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["kept"] + ["wrote"] * 6


@pytest.mark.parametrize("inside", ["", "labs"])
def test_a_file_is_no_folder(tmp_path, capsys, inside):
    (tmp_path / "notes").write_text("mine")
    assert main(["labs", str(tmp_path / "notes" / inside)]) == 2
    assert "notes" in capsys.readouterr().err


def test_a_check_takes_any_kind_of_sequence():
    for got in ([1, 0.33333], (1, 1 / 3), np.array([1, 1 / 3]), iter([True, np.float32(1 / 3)])):
        check(got, [1, 1 / 3], "")
    for got in (None, 1, "ab", [1], [1, 0.3], [1, float("nan")], {1: 1 / 3}, [[1, 1], 1 / 3]):
        with pytest.raises(NotYet, match="look again"):
            check(got, [1, 1 / 3], "look again")


def test_a_crash_keeps_its_traceback_and_gains_the_hint():
    with pytest.raises(ZeroDivisionError) as caught, task(2, "mind the zero"):
        check(1 / 0, 1, "")
    assert "mind the zero" in caught.value.__notes__[0]
