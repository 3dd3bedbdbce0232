"""A resumed run notices what changed, survives a move, and never loses a line."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import pytest
from histories import git

import patchholmes as ph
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


def test_a_corrected_description_replaces_its_line(cases):
    linked = edited(cases[2], description=f"{cases[2].advisory.description} Fixed in commit {'ab12' * 10}.")
    batch([edited(cases[0], description="SQL injection."), cases[1], linked], "run.jsonl", **FAST)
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
    with pytest.raises(InputError, match="ranker was 'a file with the hash"):
        batch(cases, "run.jsonl", ranker="mine.json")


@pytest.mark.parametrize("name", ["signals", "embedder"])
def test_a_file_or_a_folder_behind_a_setting_is_watched(cases, name):
    file = Path("thing") if name == "signals" else Path("thing", "weights.bin")
    file.parent.mkdir(exist_ok=True)
    file.write_text("one")
    batch(cases[:1], "run.jsonl", **FAST, **{name: "thing"})
    file.write_text("another")
    with pytest.raises(InputError, match=f"{name} was 'a file with the hash"):
        batch(cases, "run.jsonl", **FAST, **{name: "thing"})


def by_time(sign):
    return lambda advisory, repository: repository.commits.assign(score=sign * repository.commits.commit_time)


def by_place(place):
    return lambda advisory, candidates: candidates["commit"][place]


@pytest.mark.parametrize(("part", "factory"), [("retriever", by_time), ("selector", by_place)])
def test_another_closure_of_one_factory_is_another_system(cases, part, factory):
    batch(cases[:1], "run.jsonl", **FAST | {part: factory(1)})
    assert batch(cases[:2], "run.jsonl", **FAST | {part: factory(1)})["resumed"] == 1
    with pytest.raises(InputError, match=f"your own {part} was"):
        batch(cases, "run.jsonl", **FAST | {part: factory(2)})


@pytest.mark.parametrize("update", [("commit", "--allow-empty", "-m", "Fix"), ("tag", "v9.9")])
def test_an_updated_clone_is_searched_again(cases, update):
    git(".", "clone", ph.practice().path, "clones/acme/q")
    listed = [dataclasses.replace(cases[0], repo="https://example.org/acme/q"), cases[1]]
    batch(listed, "run.jsonl", repos="clones", **FAST)
    git("clones/acme/q", *update)
    with pytest.warns(PatchHolmesWarning, match=f"answered again: {cases[0].id}\\."):
        assert batch(listed, "run.jsonl", repos="clones", **FAST)["resumed"] == 1
    assert batch(listed, "run.jsonl", repos="clones", **FAST)["resumed"] == len(load_run("run.jsonl")) == 2


def test_the_run_of_an_older_ranker_is_scored_but_never_continued(cases):
    old = load_run(Path(__file__).parent / "samples" / "run-fix-set-v1.jsonl")[0]
    del old["run"]["files"]
    append_result("run.jsonl", old)
    with pytest.raises(InputError, match="ranker was None"):
        batch(cases, "run.jsonl")
    batch(cases[1:2], "new.jsonl")
    assert score("run.jsonl", cases[:1])["recall@100"] == 1
    with pytest.warns(PatchHolmesWarning, match="mixes two systems"):
        score([old, *load_run("new.jsonl")], cases[:2])


def test_a_setting_that_is_gone_does_not_stop_a_run(cases):
    batch(cases[:1], "new.jsonl", **FAST)
    [line] = load_run("new.jsonl")
    line["run"]["settings"] |= {"siblings": False, "toolset": "auto"}
    append_result("run.jsonl", line)
    assert batch(cases[:2], "run.jsonl", **FAST)["resumed"] == 1


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_resumes(cases, move):
    git(".", "clone", "--bare", ph.practice().path, "a/q.git")
    Path("a/cases.jsonl").write_text(json.dumps(cases[0].to_dict() | {"repo": "q.git"}))
    batch("a/cases.jsonl", "a/run.jsonl", **FAST)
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
