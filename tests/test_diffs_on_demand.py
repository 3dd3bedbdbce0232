"""Paths and single diffs can be had without reading every diff, and equal those of the full index."""

import os
import shutil
from pathlib import Path

import pytest
from histories import project

from patchholmes._history import diffs
from patchholmes.corpus.repository import Repository
from patchholmes.corpus.tokens import code_words
from patchholmes.errors import PatchHolmesWarning
from patchholmes.trust._patches import propose, twin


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
    first = index.diffs(order)
    assert first[0].files == [("src/parse.c", 1, 0)] and first[1] == diffs.Patch()
    assert [patch.id for patch in first] == index.patch_ids[order].tolist()
    assert [patch.text for patch in first] == index.patches(order)
    query = code_words("checkBounds hello")
    assert diffs.DiffSearch(index.diffs(range(5))).bm25(query) == pytest.approx(
        index.bm25("code_diff", query)
    )
    monkeypatch.setattr(diffs, "read_diffs", None)
    assert Repository(history.path).index.diffs(order) == first


def test_a_damaged_file_of_diffs_is_read_again(history):
    index = Repository(history.path).index
    first = index.diffs([1])
    (index.cache_dir / "diffs.sqlite").write_bytes(b"not a database" * 100)
    with pytest.warns(PatchHolmesWarning, match="damaged"):
        assert index.diffs([1]) == first


def test_a_read_only_cache_without_an_outline_still_serves(history, monkeypatch):
    folder = Repository(history.path).index.cache_dir
    len(Repository(history.path))
    before, access = sorted(folder.iterdir()), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    index = Repository(history.path).index
    assert touched(index)[2] == (1, "src/parse.c", "M") and "checkBounds" in index.patches([1])[0]
    assert sorted(folder.iterdir()) == before


def test_the_sample_of_diffs_opens(history, monkeypatch):
    index = Repository(history.path).index
    shutil.copy(Path(__file__).parent / "samples/diffs-v1.sqlite", index.cache_dir / "diffs.sqlite")
    monkeypatch.setattr(diffs, "read_diffs", None)
    assert "+  checkBounds(length);" in index.diffs([1])[0].text


def test_a_patch_is_matched_to_its_commit_without_reading_every_diff(history):
    text = "".join(f"line {number}\n" for number in range(20))
    history.commit("Add a file", {"a.c": text})
    history.commit("As many lines", {"a.c": f"{text}one\n"})
    edit = history.commit("Edit it", {"a.c": f"{text}one\ntwo\n"})
    move = history.commit("Move it", {"a.c": None, "b.c": f"{text}one\ntwo\nthree\n"})
    repository = Repository(history.path)
    for commit in (edit, move):
        assert twin(propose(repository.commit(commit).diff, repository, None), repository).id == commit
    other = repository.commit(edit).diff.replace("+two", "+five")
    assert twin(propose(other, repository, None), repository) is None
    assert not list(repository.index.cache_dir.glob("code-*"))
