"""Paths and single diffs can be had without reading every diff, and equal those of the full index."""

import shutil
from pathlib import Path

import pytest
from histories import project

from patchholmes._history.indexing import DiffSearch
from patchholmes.corpus.repository import Repository
from patchholmes.corpus.tokens import code_words
from patchholmes.errors import PatchHolmesWarning
from patchholmes.trust._patches import read_patch, twin


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_CACHE", str(tmp_path / "cache"))
    return project(tmp_path / "project")


def touched(index):
    return [
        (row.position, index.touched_paths[row.path], chr(row.status)) for row in index.touches.itertuples()
    ]


def test_the_outline_has_every_path_and_no_diff(history):
    history.commit("Odd names", {'a "b"\tc.txt': "x\n", "README.md": None})
    index = Repository(history.path).index
    assert touched(index)[2:] == [
        (1, "src/parse.c", "M"),
        (2, "README.md", "M"),
        (4, "src/parse.c", "M"),
        (5, "README.md", "D"),
        (5, 'a "b"\tc.txt', "A"),
    ]
    assert index.having("touched_paths", "readm").tolist() == [0, 2, 5]
    assert index.having("code_message", "bound").tolist() == [1] and index.edit_ids[3] == 0
    assert not list(index.cache_dir.glob("code-*"))


def test_diffs_equal_the_full_index_and_are_read_once(history, monkeypatch):
    index, order = Repository(history.path).index, [4, 3, 1, 4, 0, 2]
    first = index.file_diffs(order)
    assert [(f.path, f.added, f.lines()) for f in first[0]] == [
        ("src/parse.c", 1, ["+\tcheckBounds(length);"])
    ]
    assert first[1] == ()  # a merge
    ids = index.change_ids(order)
    assert ids[0] == ids[3] != 0 and ids[1] == 0  # one commit twice, and a merge
    assert ["".join(file.text for file in files) for files in first] == index.patches(order)
    query = code_words("checkBounds hello")
    assert DiffSearch(index.patches(range(5))).bm25(query) == pytest.approx(index.bm25("code_diff", query))
    monkeypatch.setattr("patchholmes._history.index.read_diffs", None)
    assert Repository(history.path).index.file_diffs(order) == first


def test_a_file_beyond_the_budget_keeps_its_path_and_counts(history):
    files = {f"file{number:03}.c": f"a line of file {number}\n" * 100 for number in range(150)}
    history.commit("Many files", files | {"z.c": "small\n"})
    index = Repository(history.path).index
    [kept] = index.file_diffs([index.size - 1])
    assert [(file.path, file.added) for file in kept] == [*((path, 100) for path in files), ("z.c", 1)]
    assert all(file.truncated for file in kept[:-1]) and any(not file.text for file in kept)
    assert (kept[-1].status, kept[-1].lines(), kept[-1].truncated) == ("A", ["+small"], False)


def test_a_damaged_file_of_diffs_is_read_again(history):
    index = Repository(history.path).index
    first = index.file_diffs([1])
    (index.cache_dir / "diffs.sqlite").write_bytes(b"not a database" * 100)
    with pytest.warns(PatchHolmesWarning, match="damaged"):
        assert index.file_diffs([1]) == first


def test_the_sample_of_diffs_opens(history, monkeypatch):
    index = Repository(history.path).index
    shutil.copy(Path(__file__).parent / "samples/diffs-v1.sqlite", index.cache_dir / "diffs.sqlite")
    monkeypatch.setattr("patchholmes._history.index.read_diffs", None)
    assert "+  checkBounds(length);" in index.patches([1])[0]


def test_a_patch_is_matched_to_its_commit_without_reading_every_diff(history):
    text = "".join(f"line {number}\n" for number in range(20))
    history.commit("Add a file", {"a.c": text})
    history.commit("As many lines", {"a.c": f"{text}one\n"})
    edit = history.commit("Edit it", {"a.c": f"{text}one\ntwo\n"})
    move = history.commit("Move it", {"a.c": None, "b.c": f"{text}one\ntwo\nthree\n"})
    repository = Repository(history.path)
    for commit in (edit, move):
        assert twin(repository.commit(commit).files, repository).id == commit
    other = repository.commit(edit).diff.replace("+two", "+five")
    assert twin(read_patch(other.encode())[1], repository) is None
    assert not list(repository.index.cache_dir.glob("code-*"))
