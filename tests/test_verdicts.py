"""The workbench records only what the analyst meant, and what leaves it follows the verdicts."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import ipywidgets as w
import pytest
from controls import control, only, press, text
from histories import History

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes._workbench.review import Verdicts
from patchholmes.corpus.case import Case
from patchholmes.evaluate.cases import save_cases

URL, ID = "https://github.com/acme/parser", "DEMO-2021-0001"
ADVISORY = ph.Advisory("parseHeader does not check bounds.", ID)
CASE = Case(ID, URL, ADVISORY)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A fix that was merged, and whose merge was copied to a maintenance branch."""
    made = History(tmp_path_factory.mktemp("clones") / "acme" / "parser")
    before = "int parseHeader(void)\n{\n  copy(all);\n}\n"
    after = {"src/parse.c": before.replace("  copy", "  checkBounds(length);\n  copy")}
    start = made.commit("Start", {"src/parse.c": before})
    fix = made.commit("Check bounds", after, branch="side", parents=[start])
    note = made.commit("Write the docs", {"README.md": "Hello\n"})
    merge = made.commit("Merge pull request #7", after, parents=[note, fix])
    copy = made.commit(
        f"Guard 1.x\n\n(cherry picked from commit {merge})", after, branch="1.x", parents=[start]
    )
    made.ids = {"start": start, "fix": fix, "note": note, "merge": merge, "copy": copy}
    made.clones = made.path.parents[1]
    return made


@pytest.fixture(autouse=True)
def ids(history, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATCHHOLMES_OFFLINE", "true")
    return history.ids


@pytest.fixture
def run(history):
    """`run("note", "fix")` saves a run of two advisories with those candidates, and opens it."""

    def opened(*names, repo=URL, length=40, **options):
        line = {"description": ADVISORY.description, "repo": repo, "confidence": 0.77}
        line["candidates"] = [{"commit": history.ids[name][:length]} for name in names]
        write("run.jsonl", [line | {"id": name} for name in (ID, "DEMO-2021-0002")])
        return ph.explore("run.jsonl", **{"repos": history.clones} | options)

    return opened


def write(path, objects):
    Path(path).write_text("".join(json.dumps(one) + "\n" for one in objects))


def saved(path="run.verdicts.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()] if Path(path).exists() else []


def reports(workbench):
    press(workbench, "Save report")
    assert main(["report", "run.jsonl", "--id", ID, "--repos", workbench.clones]) == 0
    return [Path(name).read_text("utf-8") for name in (f"{ID}.html", f"run.{ID}.html")]


def headline(page):
    return re.search(r'class="ph-card".*?<code>(\w+)</code>', page, re.S)[1]


def enter(box):
    box._handle_custom_msg({"event": "submit"}, [])


def test_reports_follow_the_verdicts(run, ids, history):
    workbench = run("note", "start")
    workbench.clones = str(history.clones)
    press(workbench, "Reject")
    for page in reports(workbench):
        assert headline(page) == ids["start"][:12] and "not yet accepted" in page and "77%" not in page
    for name in ("fix", "copy"):
        control(workbench, "Other commit").value = ids[name]
        press(workbench, "Accept")
    for page in reports(workbench):
        assert headline(page) == ids["fix"][:12] and "checkBounds" in page and "77%" not in page
        assert page.index(ids["note"][:12]) > page.index("Rejected in review")
        assert ids["copy"][:12] in page.partition("Also accepted")[2]
    assert not Path("run.html").exists()
    assert main(["report", "run.jsonl", "--repos", workbench.clones]) == 0
    assert re.search(
        rf"<summary><b>{ID}.{{0,120}}accepted.{{0,30}}Check bounds", Path("run.html").read_text("utf-8")
    )
    press(workbench, "Clear")
    only(workbench, w.Select).value = ids["fix"]
    press(workbench, "Clear", "No fix found")
    assert all("No fix found" in page and "The change" not in page for page in reports(workbench))
    assert main(["report", "run.jsonl", "--verdicts", "absent.jsonl"]) == 2


@pytest.mark.parametrize("name", ["Accept", "Reject", "No fix found", "Skip"])
def test_a_click_that_arrives_after_the_page_changed_records_nothing(run, name):
    workbench = run("note", "fix")
    late = control(workbench, name)
    press(workbench, "Next")
    late.click()
    assert "Nothing was recorded" in text(workbench)
    late = control(workbench, name)
    only(workbench, w.Select).index = 1
    late.click()
    assert saved() == []


def test_a_double_click_rejects_one(run, ids):
    workbench = run("note", "fix", "start")
    reject = control(workbench, "Reject")
    reject.click(), reject.click()
    assert saved()[0]["rejected_commits"] == [ids["note"]] and "Nothing was recorded" not in text(workbench)
    assert "0 of 2 reviewed" in text(workbench) and control(ph.explore("run.jsonl"), "Queue").index == 0


def test_other_commit_takes_a_url_and_a_typo_blocks_the_buttons(run, ids):
    workbench = run("note")
    for typo in ("0123456789", f"{URL}/pull/7"):
        control(workbench, "Other commit").value = typo
        press(workbench, "Accept", "Reject")
        assert saved() == [] and typo in text(workbench)
    for page in (f"{URL}/commit/{{}}#diff-1", "https://git.example.org/parser.git/commit/?id={}"):
        only(workbench, w.Select).index = 0
        control(workbench, "Other commit").value = page.format(ids["fix"])
        assert only(workbench, w.Select).value == ids["fix"]
    press(workbench, "Accept")
    assert saved()[0]["fix_commits"] == [ids["fix"]]


def test_an_export_reads_what_another_notebook_decided(run, ids):
    one, other = run("note", "fix"), run("note", "fix")
    press(one, "Accept")
    press(other, "Reject")
    control(other, "Other commit").value = ids["copy"]
    press(other, "Accept")
    press(one, "Export OSV")
    record = json.loads(Path(f"{ID}.osv.json").read_text())
    events = [{"introduced": "0"}, {"fixed": ids["copy"]}]
    assert record["affected"][0]["ranges"] == [{"type": "GIT", "repo": URL, "events": events}]
    assert record["references"] == [{"type": "FIX", "url": f"{URL}/commit/{ids['copy']}"}]


def test_a_merge_leads_to_its_copies_and_accept_all_keeps_a_rejection(run, ids):
    workbench = run("merge")
    assert {commit for _, commit in control(workbench, "Go to").options} >= {ids["fix"], ids["copy"]}
    control(workbench, "Go to").value = ids["copy"]
    press(workbench, "Reject")
    only(workbench, w.Select).index = 0
    press(workbench, "Accept all 3 commits")
    assert set(saved()[0]["fix_commits"]) == {ids["fix"], ids["merge"]}
    assert saved()[0]["rejected_commits"] == [ids["copy"]]
    assert f"Still rejected: {ids['copy'][:12]}" in text(workbench)
    press(workbench, "Export OSV")
    assert ids["copy"] not in Path(f"{ID}.osv.json").read_text()


def test_failed_cases_can_be_skipped_or_closed():
    cases = [Case(f"DEMO-2021-000{number}", "gone", ADVISORY) for number in range(3)]
    workbench = ph.explore(cases)
    press(workbench, "Skip", "No fix found", "Save report")
    assert "No fix found" in Path("DEMO-2021-0001.html").read_text("utf-8")
    again = ph.explore(cases)
    assert "1 of 3 reviewed, 1 skipped" in text(again) and control(again, "Queue").index == 2
    press(again, "No fix found")
    last = ph.explore(cases)
    assert control(last, "Queue").index == 0
    press(last, "Reopen")
    assert [line["review_status"] for line in saved("verdicts.jsonl")] == ["no fix found"] * 2


@pytest.mark.parametrize("action", ["Accept", "No fix found", "as the first release wrote it"])
def test_verdicts_follow_a_clone_that_moved(history, action):
    shutil.copytree(history.path, "old/parser")
    press(ph.explore(ADVISORY, "old/parser", retriever="bm25"), action if action[0].isupper() else "Accept")
    if action[0].islower():
        write(
            "verdicts.jsonl", [{k: v for k, v in saved("verdicts.jsonl")[0].items() if k != "first_commit"}]
        )
    shutil.move("old/parser", "moved")
    unrelated = History(Path("unrelated").resolve())
    unrelated.commit("Check other bounds", {"a.c": "parseHeader\n"})
    assert "0 of 1 reviewed" in text(ph.explore(ADVISORY, unrelated.path, retriever="bm25"))
    workbench = ph.explore(ADVISORY, "moved", retriever="bm25")
    assert "1 of 1 reviewed" in text(workbench)
    press(workbench, "Accept", "Export OSV")
    assert [Path(line["repo"]).name for line in saved("verdicts.jsonl")] == ["moved"]
    assert '"repo": "https://unknown.invalid/moved"' in Path(f"{ID}.osv.json").read_text()
    assert "no web address" in text(workbench)


def test_a_list_of_cases_is_no_file_of_verdicts(history, ids):
    keyed = dataclasses.replace(CASE, fix_commits=(ids["fix"],))
    options = {"repos": history.clones, "verdicts": "cases.jsonl", "retriever": "bm25"}
    for case in (keyed, CASE):
        save_cases([case], "cases.jsonl")
        with pytest.raises(ph.InputError, match="list of cases"):
            ph.explore("cases.jsonl", **options)
    judged = keyed.to_dict() | {"id": "DEMO-2021-0002", "reviewed": "2024-03-01T12:00:00Z"}
    write("cases.jsonl", [keyed.to_dict(), judged])  # the first release could leave such a file
    workbench = ph.explore("cases.jsonl", **options)
    assert "1 of 2 reviewed" in text(workbench) and "accepted" not in text(workbench)
    press(workbench, "Clear", "Next")
    only(workbench, w.Select).value = ids["fix"]
    press(workbench, "Clear")
    assert [line["fix_commits"] for line in saved("cases.jsonl")] == [[ids["fix"]], []]


def test_find_uses_the_clones_and_adds_a_case_once(history):
    Path("record.json").write_text(
        json.dumps({"id": ID, "modified": "2021-01-01", "details": ADVISORY.description})
    )
    workbench = ph.explore([CASE], repos=history.clones, retriever="bm25")
    press(workbench, "Accept")
    for advisory, repo in [(ID.lower(), ""), ("record.json", URL), (ADVISORY.description, str(history.path))]:
        control(workbench, "Advisory").value, control(workbench, "Repository").value = advisory, repo
        enter(control(workbench, "Advisory"))
        assert "1 of 1 reviewed" in text(workbench) and "accepted" in text(workbench)
    control(workbench, "Advisory").value, control(workbench, "Repository").value = "The docs say hello.", URL
    enter(control(workbench, "Repository"))
    press(workbench, "Accept")
    assert "2 of 2 reviewed" in text(workbench) and saved("verdicts.jsonl")[1]["repo"] == URL


def test_another_tools_run_takes_its_repository_from_the_cases(run, ids, history):
    save_cases([CASE], "cases.jsonl")
    assert "No repository is named" in text(run("fix", repo=None))
    workbench = run("note", "fix", repo=None, length=8, cases="cases.jsonl")
    control(workbench, "Other commit").value = ids["fix"]
    assert "checkBounds" in text(workbench) and len(only(workbench, w.Select).options) == 2
    press(workbench, "Accept", "Export OSV")
    assert f"{URL}/commit/{ids['fix']}" in Path(f"{ID}.osv.json").read_text()
    command = ["report", "run.jsonl", "--id", ID, "--out", "one.html", "--repos", str(history.clones)]
    assert main(command) == 0 and headline(Path("one.html").read_text("utf-8")) == ids["fix"][:8]
    assert main([*command, "--cases", "cases.jsonl"]) == 0 and "checkBounds" in Path("one.html").read_text(
        "utf-8"
    )


def test_the_sample_with_a_status_opens(tmp_path):
    verdicts = Verdicts(Path(__file__).parent / "samples" / "verdicts-status-v1.jsonl", tmp_path)
    case = Case("DEMO-0000-0001", "/clones/shop", ADVISORY)
    assert (verdicts.state(case), verdicts.of(case)) == ("no fix found", {"b" * 40: "rejected"})
