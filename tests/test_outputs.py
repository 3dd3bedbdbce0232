"""No output replaces an input, a run or a file of another kind, and that is known before the work starts."""

import os
import shutil
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.errors import InputError
from patchholmes.evaluate.cases import load_cases, save_cases

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def work(tmp_path, monkeypatch):
    "A folder with one file of each kind."
    monkeypatch.chdir(tmp_path)
    for name in (
        "cases-v1.jsonl",
        "run-v1.jsonl",
        "verdicts-v1.jsonl",
        "ranker-v2.json",
        "recording-v1.jsonl",
    ):
        shutil.copy(SAMPLES / name, name.partition("-")[0] + ".json")
    Path("theirs.json").write_text('{"id": "X-1", "candidates": ["0a1b2c3"]}\n')
    Path("notes.json").write_text('{"mine": 1}')
    shutil.copy("run.json", "run.html")
    Path("photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("command", "own"),
    [
        ("cases missing.csv --out", "cases"),
        ("train missing.csv --out", "ranker"),
        ("train missing.csv --out new.json --outcomes", ""),
        ("report run.json --out", ""),
        ("find missing.txt --html", "photo"),
        ("demo --html", "photo"),
    ],
)
def test_a_command_refuses_before_it_reads_its_input(work, capsys, command, own):
    for path in (path for path in work if path.stem != own):
        assert main([*command.split(), str(path)]) == 2
        assert "would overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == work


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_known_under_another_name(work, capsys, link):
    link("cases.json", "alias.jsonl")
    assert main(["cases", "cases.json", "--out", "alias.jsonl"]) == 2
    assert "would overwrite the input" in capsys.readouterr().err


@pytest.mark.parametrize(("out", "cause"), [("notes.json/r.json", "is not a folder"), (".", "is a folder")])
def test_an_impossible_output_is_refused_first(work, capsys, out, cause):
    assert main(["train", "missing.csv", "--out", out]) == 2
    assert cause in capsys.readouterr().err


def test_a_save_replaces_only_its_own_kind(work):
    project, cases = ph.practice(), load_cases("cases.json")
    result = ph.find(project.cases[0].advisory, project.repository, retriever="bm25")
    Path("empty.json").touch()
    for name in ("empty.json", "new.html") * 2:
        result.save(name)
    for name in ("run.json", "cases.json", "run.html"):
        with pytest.raises(InputError, match="would overwrite"):
            result.save(name)
    for name in ("run.json", "verdicts.json", "empty.json"):
        with pytest.raises(InputError, match="would overwrite"):
            save_cases(cases, name)
    assert all(path.read_bytes() == content for path, content in work.items())
    os.symlink("cases.json", "link.jsonl")
    save_cases(cases[:1], "link.jsonl")
    assert Path("link.jsonl").is_symlink() and load_cases("cases.json") == cases[:1]


def test_an_experiment_replaces_its_own_files_but_no_batch(work):
    table = ph.experiment({"words": "bm25"}, ph.practice().cases[:2])
    table.save("again")
    table.save("again")
    shutil.copy("run.json", "words.jsonl")
    with pytest.raises(InputError, match="would overwrite the run"):
        table.save(".")
    assert not Path("summary.csv").exists() and not Path("qrels.txt").exists()


def test_a_line_that_was_cut_is_no_loss_but_a_damaged_file_is(work):
    cases = load_cases("cases.json")
    Path("cut.jsonl").write_text(Path("recording.json").read_text()[:60])
    save_cases(cases, "cut.jsonl")
    assert load_cases("cut.jsonl") == cases
    Path("damaged.jsonl").write_text(Path("run.json").read_text()[:60] + "\n" + Path("run.json").read_text())
    with pytest.raises(InputError, match="would overwrite"):
        save_cases(cases, "damaged.jsonl")
