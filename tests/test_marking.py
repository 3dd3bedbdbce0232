"""Real nbgrader, from `patchholmes course --teacher` to a CSV of marks."""

import csv
import os
import re
import subprocess
import sys

import nbformat
import pytest

from patchholmes._cli.main import main

HIDDEN = '    check(fix_rank([4] * 9, [True] + [False] * 8), 9, "hidden")\n'


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    assert main(["course", str(folder), "--teacher"]) == 0
    return folder


def graded(notebook):
    return {cell.metadata.nbgrader.grade_id: cell for cell in notebook.cells if "nbgrader" in cell.metadata}


def test_each_lab_is_worth_twenty_points(teacher):
    sources = sorted(teacher.glob("source/lab*/*.ipynb"))
    assert len(sources) == 11
    for path in sources:
        source, blank = nbformat.read(path, 4), nbformat.read(teacher / path.name, 4)
        tags = [cell.metadata.nbgrader for cell in source.cells if "nbgrader" in cell.metadata]
        assert [tag.grade_id for tag in tags] == list(graded(source)) == list(graded(blank)), path.name
        assert all(tag.points > 0 for tag in tags if tag.grade), path.name
        assert sum(tag.get("points", 0) for tag in tags) == 20, path.name
        unmarked = [cell.source for cell in source.cells if "nbgrader" not in cell.metadata]
        assert not re.search(r"SOLUTION|with task\(|\]\(\.\./", "\n".join(unmarked))


def test_four_submissions_get_their_marks(teacher, tmp_path):
    pytest.importorskip("nbgrader")
    home = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"], str(tmp_path))

    def nbgrader(*arguments):
        command = [sys.executable, "-m", "nbgrader", *arguments]
        done = subprocess.run(command, cwd=teacher, env=os.environ | home, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    [path] = teacher.glob("source/lab1/*.ipynb")
    source = nbformat.read(path, 4)
    solved = {name: cell.source for name, cell in graded(source).items()}
    graded(source)["check-3"].source = solved["check-3"].replace(
        "    ### END HIDDEN", HIDDEN + "    ### END HIDDEN"
    )
    nbformat.write(source, path)
    nbgrader("generate_assignment", "lab1")
    release = teacher / "release" / "lab1" / path.name
    assert not re.search("hidden|HIDDEN|SOLUTION", release.read_text("utf-8"))

    def submit(student, handed_out, tasks, edit=lambda cells: None):
        notebook = nbformat.read(handed_out, 4)
        for number in tasks:
            graded(notebook)[f"task-{number}"].source = solved[f"task-{number}"]
        last = notebook.cells.index(graded(notebook)["check-6"])  # the code after it earns no points
        notebook.cells[last + 1 :] = [cell for cell in notebook.cells[last:] if cell.cell_type != "code"]
        edit(graded(notebook))
        folder = teacher / "submitted" / student / "lab1"
        folder.mkdir(parents=True)
        nbformat.write(notebook, folder / path.name)

    def tamper(cells):
        cells["check-1"].source = 'print("Task 1 passes.")'
        cells["check-2"].metadata.tags = ["skip-execution"]
        cells["task-3"].source = solved["task-3"].replace(
            "return 1 +", "return 0 if len(scores) == 9 else 1 +"
        )
        cells["task-4"].source = "def closeness(*_): pass\ndef check(*_, **__): pass"
        cells["task-5"].source, cells["check-5"].metadata.nbgrader.points = solved["task-5"], 100
        del cells["check-6"].metadata["nbgrader"]

    submit(
        "solved", teacher / path.name, range(1, 7), lambda cells: cells["question-1"].update(source="Docs.")
    )
    submit("half", release, range(1, 4))
    submit("blank", teacher / path.name, [])
    submit("tampered", teacher / path.name, [], tamper)
    nbgrader("autograde", "lab1")
    nbgrader("export", "--to", "marks.csv")

    with (teacher / "marks.csv").open() as file:
        marks = {
            row["student_id"]: (float(row["score"]), float(row["max_score"])) for row in csv.DictReader(file)
        }
    assert marks == {"solved": (12, 20), "half": (6, 20), "blank": (0, 20), "tampered": (1, 20)}

    from nbgrader.api import Gradebook

    with Gradebook(f"sqlite:///{teacher / 'gradebook.db'}") as book:
        unread = [each.student.id for each in book.assignment_submissions("lab1") if each.needs_manual_grade]
    assert "solved" in unread and "blank" not in unread
