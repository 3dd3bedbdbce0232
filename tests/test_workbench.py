"""The workbench without a browser, its file of verdicts, the OSV export and `patchholmes report`."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ipywidgets as w
import pytest
from controls import control, only, press, text

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._workbench.review import Verdicts
from patchholmes.corpus.case import Case
from patchholmes.evaluate.cases import save_cases

SAMPLE = Path(__file__).parent / "samples" / "verdicts-v1.jsonl"
SHOP = Case("DEMO-0000-0001", "https://example.org/demo/shop", ph.Advisory("Names are shown unescaped."))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def practice():
    return ph.practice()


@pytest.fixture(scope="module")
def batch(practice, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    save_cases(practice.cases[:4], folder / "cases.jsonl")
    assert main(["batch", str(folder / "cases.jsonl"), "--out", str(folder / "run.jsonl")]) == 0
    return folder


@pytest.fixture
def run(batch):
    """The lines of a saved batch, which lies in the working folder with its cases."""
    shutil.copytree(batch, ".", dirs_exist_ok=True)
    return lines("run.jsonl")


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write(path, objects):
    Path(path).write_text("".join(json.dumps(one) + "\n" for one in objects))


def queue(workbench):
    return [re.search(r"DEMO-\d+-\d+", name)[0] for name in control(workbench, "Queue").options]


def test_judge_compare_and_take_back(practice):
    case = practice.cases[0]
    result = ph.find(case.advisory, practice.path)
    first, second, third = result.candidates["commit"][:3]
    workbench = ph.explore(result)
    reason = result.candidates["reasons"][0][0].removeprefix("for: ")
    assert reason in text(workbench) and "backport" in text(workbench)
    control(workbench, "Compare with").value = third
    assert all(practice.repository.commit(one).files[0].path in text(workbench) for one in (first, third))
    press(workbench, "Reject", "Accept")
    (saved,) = ph.load_cases("verdicts.jsonl")
    assert (saved.id, saved.fix_commits, saved.extra["rejected_commits"]) == (case.id, (second,), [first])
    assert saved.advisory.published == case.advisory.published
    only(workbench, w.Select).value = first
    press(workbench, "Accept")
    assert lines("verdicts.jsonl")[0]["rejected_commits"] == []
    press(workbench, "Clear")
    only(workbench, w.Select).value = second
    press(workbench, "Clear")
    assert lines("verdicts.jsonl") == [] and "0 of 1 reviewed" in text(workbench)


def test_a_run_opens_least_sure_first_and_resumes(run, practice, capsys):
    run[2] |= {"confidence": None, "error": "timed out", "candidates": [], "family": [], "commit": None}
    write("run.jsonl", run)
    expected = [line["id"] for line in sorted(run, key=lambda line: line["confidence"] or -1)]
    workbench = ph.explore("run.jsonl", cases="cases.jsonl")
    assert queue(workbench) == expected and "timed out" in text(workbench)
    press(workbench, "Accept")
    assert "no candidate to judge" in text(workbench)
    control(workbench, "Other commit").value = "no-such-commit"
    assert "no-such-commit" in text(workbench)
    (fix, *_) = next(case for case in practice.cases if case.id == expected[0]).fix_commits
    control(workbench, "Other commit").value = fix[:8]
    press(workbench, "Accept", "Next", "Accept")

    again = ph.explore("run.jsonl")
    assert "2 of 4 reviewed" in text(again) and control(again, "Queue").index == 2
    control(again, "Queue").index = 0
    assert only(again, w.Select).value == fix and "accepted" in text(again)
    assert lines("run.verdicts.jsonl")[0]["fixed_versions"]
    capsys.readouterr()
    assert main(["score", "run.jsonl", "run.verdicts.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["recall@1"] == 0.5


def test_the_answer_key_never_becomes_a_verdict(practice):
    workbench = ph.explore()
    assert len(queue(workbench)) == len(practice.cases) and "0 of 18 reviewed" in text(workbench)
    press(workbench, "Reject")
    assert lines("verdicts.jsonl")[0]["fix_commits"] == []


def test_search_from_the_boxes(practice):
    workbench = ph.explore(repo=practice.path)
    press(workbench, "Find")
    assert "Give an advisory" in text(workbench)
    control(workbench, "Advisory").value = "missing.json"
    press(workbench, "Find")
    assert "missing.json" in text(workbench)
    control(workbench, "Advisory").value = words = practice.cases[0].advisory.description
    press(workbench, "Find", "Accept", "Find")
    assert "1 of 1 reviewed" in text(workbench)
    assert "accepted" in text(ph.explore(words, practice.path))


def test_a_run_whose_repository_has_gone(run, practice):
    write("run.jsonl", [line | {"repo": "gone/quillbin", "run": None} for line in run])
    workbench = ph.explore("run.jsonl")
    assert "No diff." in text(workbench)
    press(workbench, "Accept", "Export OSV", "Save report")
    assert len(list(Path().glob("DEMO-*"))) == 2
    shutil.copytree(practice.path, "clones/gone/quillbin")
    assert "No diff." not in text(ph.explore("run.jsonl", repos="clones"))


def test_export_a_fix_with_its_backport(practice):
    case = practice.cases[0]
    workbench = ph.explore(case.advisory, practice.path)
    press(workbench, "Export OSV")
    assert "Accept a commit first" in text(workbench)
    only(workbench, w.Select).value = case.fix_commits[0]
    press(workbench, "Accept", "Export OSV")
    assert "which you have not judged" in text(workbench)
    press(workbench, "Accept all 2 commits", "Export OSV")
    assert "which you have not judged" not in text(workbench)
    record = json.loads(Path(f"{case.id}.osv.json").read_text())
    start, *fixed = record["affected"][0]["ranges"][0]["events"]
    assert start == {"introduced": "0"} and len(fixed) == 2 and {"fixed": case.fix_commits[0]} in fixed
    assert set(ph.load_advisory(f"{case.id}.osv.json").commits) == {event["fixed"] for event in fixed}


def test_an_id_cannot_choose_where_an_export_goes(run):
    write("run.jsonl", [run[0] | {"id": "../up"}])
    press(ph.explore("run.jsonl"), "Save report")
    assert [path.name for path in Path().glob("*.html")] == ["_up.html"]


def test_the_stored_sample_opens(tmp_path):
    assert Verdicts(SAMPLE, tmp_path).of(SHOP) == {"a" * 40: "accepted", "b" * 40: "rejected"}
    assert ph.load_cases(SAMPLE)[0].fix_commits == ("a" * 40,)


@pytest.mark.parametrize(
    "content, cause",
    [
        (json.dumps(SHOP.to_dict() | {"format": 2}), "format 2"),
        ("id,repo\nA,b", "line 1"),
        (json.dumps(SHOP.to_dict()) + '\n{"id": "cut', "line 2"),
        ('{"id": "A", "repo": "b", "candidates": []}', "not a case"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(content, cause):
    Path("verdicts.jsonl").write_text(content)
    with pytest.raises(ph.InputError, match=cause):
        ph.explore()
    assert Path("verdicts.jsonl").read_text() == content


def test_several_writers_lose_nothing(tmp_path):
    write("v.jsonl", [SHOP.to_dict() | {"ticket": 7, "reviewed": "2024-03-01T12:00:00Z"}])
    stores = [Verdicts("v.jsonl", tmp_path) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stores[n].record(SHOP, [str(n) * 40], "accepted"), range(8)))
    (line,) = lines("v.jsonl")
    assert len(line["fix_commits"]) == 8 and line["ticket"] == 7


def test_report_of_a_run_and_of_one_result(run, practice):
    assert main(["report", "run.jsonl"]) == 0
    page = Path("run.html").read_text("utf-8")
    order = [line["id"] for line in sorted(run, key=lambda line: line["confidence"])]
    assert sorted(order, key=page.index) == order and page.count("The change") == 4
    assert not re.search(r"<script|<link|<img|url\(|@import", page) and str(practice.path) not in page
    assert main(["report", "run.jsonl", "--id", order[0].lower(), "--out", "one.html"]) == 0
    assert "Their changes" in (one := Path("one.html").read_text("utf-8")) and order[1] not in one


def test_a_saved_result_with_no_id_opens(practice):
    result = ph.find(practice.cases[0].advisory.description, practice.path)
    Path("one.json").write_text(json.dumps(result.to_dict(), indent=2))
    assert main(["report", "one.json"]) == 0 and result.commit[:12] in Path("one.html").read_text("utf-8")
    press(ph.explore("one.json", verdicts="v.jsonl"), "Accept")
    assert "1 of 1 reviewed" in text(ph.explore(result, verdicts="v.jsonl"))


def test_another_tools_run_with_short_ids(practice):
    fix = practice.cases[0].fix_commits[0]
    candidates = [{"commit": fix[:8], "reasons": "a hunch"}]
    write("run.jsonl", [{"id": "X-1", "repo": str(practice.path), "candidates": candidates}])
    workbench = ph.explore("run.jsonl")
    press(workbench, "Accept", "Export OSV")
    assert "a hunch" in text(workbench) and fix in Path("X-1.osv.json").read_text()


def test_report_without_the_clone_warns(run, capsys):
    write("run.jsonl", [line | {"repo": "gone/quillbin", "run": None} for line in run])
    assert main(["report", "run.jsonl"]) == 0
    assert "no diff for 4 of 4" in capsys.readouterr().err
    assert run[0]["commit"][:12] in Path("run.html").read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [["absent.jsonl"], ["cases.jsonl"], ["run.jsonl", "--id", "X"], ["run.jsonl", "--out", "run.jsonl"]],
)
def test_report_refuses_bad_input(arguments, run):
    assert main(["report", *arguments]) == 2
    assert lines("run.jsonl") == run
