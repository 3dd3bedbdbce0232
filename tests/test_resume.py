"""A resumed run notices what changed, survives a move, and never loses a line."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import pytest
from histories import git
from patchholmes._runs.systems import differences

import patchholmes as ph
from patchholmes._runs.engine import record, system_of
from patchholmes._text import data_path
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesWarning
from patchholmes.evaluate.runs import append_result, batch, load_run, score, sole_writer

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
FAST = {"retriever": "bm25-time"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cases():
    return list(ph.practice().cases[:3])


def edited(case, **changes):
    return dataclasses.replace(case, advisory=dataclasses.replace(case.advisory, **changes))


def as_first_released(path):
    lines = load_run(path)
    for line in lines:
        del line["run"]["question"], line["run"]["files"]
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("old", [False, True])
def test_a_corrected_description_replaces_its_line(cases, old):
    linked = edited(cases[2], description=f"{cases[2].advisory.description} Fixed in commit {'ab12' * 10}.")
    batch([edited(cases[0], description="SQL injection."), cases[1], linked], "run.jsonl", **FAST)
    if old:
        as_first_released("run.jsonl")
    with pytest.warns(PatchHolmesWarning, match=f"answered again: {cases[0].id}\\."):
        assert batch([*cases[:2], linked], "run.jsonl", **FAST)["resumed"] == 2
    batch(cases[:1], "fresh.jsonl", **FAST)
    assert load_run("run.jsonl")[2:] == load_run("fresh.jsonl")


def test_only_what_the_method_sees_counts_as_a_change(cases):
    case, later = cases[0], edited(cases[0], fixed_versions=("9.9",))
    for track in ("description", "full"):
        batch([case], track, track=track, **FAST)
    assert batch([later], "description", track="description", **FAST)["resumed"] == 1
    assert batch([dataclasses.replace(case, fix_commits=(), extra={"a": 1})], "full", **FAST)["resumed"] == 1
    for changed in (later, edited(case, published=None), dataclasses.replace(case, pool=case.fix_commits)):
        with pytest.warns(PatchHolmesWarning, match="answered again"):
            assert batch([changed], "full", **FAST)["resumed"] == 0
    assert len(load_run("full")) == 1


def test_a_ranker_is_known_by_its_content(cases):
    shutil.copy(data_path("ranker.json"), "mine.json")
    batch(cases[:1], "run.jsonl", ranker="mine.json")
    os.rename("mine.json", "moved.json")
    assert batch(cases[:1], "run.jsonl", ranker="moved.json")["resumed"] == 1
    shutil.copy(Path(__file__).parent / "samples" / "ranker-v1.json", "mine.json")
    with pytest.raises(InputError, match=r"the ranker mine\.json has changed"):
        batch(cases, "run.jsonl", ranker="mine.json")


@pytest.mark.parametrize("name", ["signals", "replay", "embedder", "ircot_embedder", "llm_model"])
def test_every_file_behind_a_setting_is_watched(name):
    file = Path("thing") if name in ("signals", "replay") else Path("thing", "weights.bin")
    file.parent.mkdir(exist_ok=True)
    system = system_of(selector="none", **{name: "thing"})
    file.write_text("one")
    before = record(system, "full")
    file.write_text("another")
    assert differences(before, record(system, "full")) == [f"the {name} thing has changed"]


@pytest.mark.parametrize(
    ("move", "old"), [(shutil.move, False), (shutil.copytree, False), (shutil.move, True)]
)
def test_a_moved_folder_resumes(cases, move, old):
    git(".", "clone", "--bare", ph.practice().path, "a/q.git")
    Path("a/cases.jsonl").write_text(json.dumps(cases[0].to_dict() | {"repo": "q.git"}))
    batch("a/cases.jsonl", "a/run.jsonl", **FAST)
    if old:
        as_first_released("a/run.jsonl")
    move("a", "b")
    assert batch("b/cases.jsonl", "b/run.jsonl", **FAST)["resumed"] == 1
    assert [line["run"]["repo"] for line in load_run("b/run.jsonl")] == [os.path.abspath("b/q.git")]


def test_another_repository_is_another_case(cases):
    git(".", "init", "wrong")
    git("wrong", "commit", "--allow-empty", "-m", "Begin")
    batch([dataclasses.replace(cases[0], repo=os.path.abspath("wrong"))], "run.jsonl", **FAST)
    shutil.rmtree("wrong")
    with pytest.warns(PatchHolmesWarning, match="in another repository"):
        assert batch(cases[:1], "run.jsonl", **FAST)["resumed"] == 0
    assert len(load_run("run.jsonl")) == 2 and score("run.jsonl", cases[:1])["recall@100"] == 1


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ModelAccessError])
def test_a_stopped_retry_keeps_the_lines_that_it_did_not_replace(cases, stop):
    errors = [ValueError] * 3 + [None, stop]

    def choose(advisory, candidates):
        if error := errors.pop(0):
            raise error("no")
        return candidates["commit"].iloc[0]

    batch(cases, "run.jsonl", selector=choose, **FAST)
    os.chmod("run.jsonl", 0o660)
    before = load_run("run.jsonl")
    with pytest.raises(stop):
        batch(cases, "run.jsonl", selector=choose, retry_errors=True, **FAST)
    *kept, new = load_run("run.jsonl")
    assert kept == before[1:] and (new["id"], new["error"]) == (cases[0].id, None)
    assert os.stat("run.jsonl").st_mode & 0o777 == 0o660


def test_a_retry_with_no_ranking_keeps_the_one_there_was(cases):
    git(".", "clone", "--bare", ph.practice().path, "clones/acme/q")
    listed = [dataclasses.replace(cases[0], repo="https://example.org/acme/q")]
    how = FAST | {"repos": "clones", "selector": lambda advisory, candidates: 1 / 0}
    batch(listed, "run.jsonl", **how)
    before = load_run("run.jsonl")
    shutil.rmtree("clones/acme")
    assert batch(listed, "run.jsonl", retry_errors=True, **how)["unranked"] == 0
    assert load_run("run.jsonl") == before


def test_a_line_that_a_killed_retry_had_replaced_is_dropped(cases):
    batch(cases[:1], "done.jsonl", **FAST)
    [line] = load_run("done.jsonl")
    append_result("run.jsonl", line | {"error": "busy"})
    append_result("run.jsonl", line)
    assert batch(cases[:1], "run.jsonl", retry_errors=True, **FAST)["resumed"] == 1
    assert load_run("run.jsonl") == [line]


def test_the_lock_holds_across_caches_and_links(cases):
    os.symlink("run.jsonl", "alias.jsonl")
    with sole_writer("run.jsonl"), pytest.raises(InputError, match="Another batch"):
        batch(cases, "alias.jsonl", cache="elsewhere", **FAST)
    assert not Path("elsewhere", "locks").exists()
