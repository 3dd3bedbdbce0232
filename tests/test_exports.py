"""What leaves the workbench is what the analyst accepted: the OSV record, the reports, and their names."""

import json
import random
import re
from pathlib import Path

import pytest
from controls import control, press, text
from histories import History

import patchholmes as ph
from patchholmes._cli.main import main

URL, ID, GHSA = "https://github.com/acme/parser", "CVE-2099-0001", "GHSA-2222-3333-4444"
WORDS = "parseHeader does not check bounds."


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATCHHOLMES_OFFLINE", "true")


def source(part, guard=""):
    return {f"src/part{part}.c": f"int parseHeader{part}(void)\n{{\n{guard}  copy{part}(all);\n}}\n"}


def guarded(part):
    return source(part, f"  checkBounds{part}(length);\n")


class Project(History):
    "A history that knows the truth: which parts of the fix each commit's tree has."

    def __init__(self, remote=URL):
        super().__init__(Path("parser").resolve())
        self.git("remote", "add", "origin", remote)
        self.has, self.ancestors = {}, {}
        self.start = self.add("Start", {name: code for n in range(5) for name, code in source(n).items()})

    def add(self, message, files=None, *, gains=(), loses=(), branch="main", parents=None):
        parents = parents or ([self.tips[branch]] if branch in self.tips else [])
        has = set(gains).union(*(self.has[one] for one in parents)) - set(loses)
        files = (
            files or {}
            if len(parents) > 1 or files
            else {f"src/other{len(self.has)}.c": f"int x{len(self.has)};\n"}
        )
        for part in has if len(parents) > 1 else ():
            files |= guarded(part)
        commit = self.commit(message, files, branch=branch, parents=parents)
        self.has[commit] = has
        self.ancestors[commit] = {commit}.union(*(self.ancestors[one] for one in parents))
        return commit

    def fix(self, part, message=None, **where):
        return self.add(message or f"Check bounds in step {part}", guarded(part), gains=[part], **where)

    def merge(self, other, branch="main"):
        return self.add(f"Merge {other}", branch=branch, parents=[self.tips[branch], self.tips[other]])

    def affected(self, record):
        "The evaluation in OSV's schema. Events are sorted by ancestry."
        found = set()
        for span in record["affected"][0]["ranges"]:
            events = [pair for event in span["events"] for pair in event.items()]
            events.sort(key=lambda pair: len(self.ancestors.get(pair[1], ())))
            for commit, ancestors in self.ancestors.items():
                reached = [kind for kind, at in events if at == "0" or at in ancestors]
                found |= {commit} if reached[-1:] == ["introduced"] else set()
        return found


def judge(project, accepted, rejected=(), name=ID, aliases=()):
    "The workbench on a saved result whose first candidate is the first commit judged."
    first = [{"commit": [*accepted, *rejected][0]}]
    line = {"id": name, "description": WORDS, "repo": str(project.path), "candidates": first}
    verdict = line | {"fix_commits": list(accepted), "rejected_commits": list(rejected), "aliases": aliases}
    del verdict["candidates"]
    Path("run.verdicts.jsonl").write_text(json.dumps(verdict | {"reviewed": "2024-03-01T12:00:00Z"}) + "\n")
    Path("run.jsonl").write_text(json.dumps(line) + "\n")
    return ph.explore("run.jsonl", cases="run.verdicts.jsonl")


def exported(workbench):
    press(workbench, "Export OSV")
    return json.loads(Path(re.search(r"Saved (\S+)", text(workbench))[1]).read_text())


def fixed(project, *accepted):
    [span] = exported(judge(project, accepted))["affected"][0]["ranges"]
    return {event["fixed"] for event in span["events"][1:]}


def random_history(chance):
    "A fix of up to three parts, with branches cut anywhere, some of the parts copied, and merges."
    project, parts = Project(), range(chance.randint(1, 3))
    accepted = []
    for part in parts:
        if chance.random() < 0.5:
            accepted.append(project.fix(part))
        else:
            base = chance.choice(sorted(project.ancestors[project.tips["main"]], key=list(project.has).index))
            accepted.append(project.fix(part, branch=f"topic{part}", parents=[base]))
            project.merge(f"topic{part}")
    project.add("Go on")
    for number, base in enumerate(chance.sample(list(project.has), 3)):
        branch = f"{number}.x"
        project.add(f"Open {branch}", branch=branch, parents=[base])
        for part in parts:
            if part not in project.has[base] and chance.random() < 0.6:
                accepted.append(project.fix(part, branch=branch))
        project.git("tag", f"v{number}.0.1", branch)
        if chance.random() < 0.4:
            project.merge(branch)
    return project, set(parts), chance.sample(accepted, len(accepted))


@pytest.mark.parametrize("seed", range(8))
def test_a_commit_is_unaffected_exactly_when_it_has_the_whole_fix(seed):
    project, parts, accepted = random_history(random.Random(seed))
    lacking = {commit for commit, has in project.has.items() if has != parts}
    assert project.affected(exported(judge(project, accepted))) == lacking


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_backport_that_was_merged_forward_keeps_the_fix(rewritten):
    project = Project()
    fix = project.fix(0)
    files = source(0, "  if (length > MOST) return 0;\n") if rewritten else guarded(0)
    copy = project.add("Refuse long headers", files, branch="1.x", parents=[project.start])
    project.git("tag", "v2.0.1", fix), project.git("tag", "v1.0.1", copy)
    project.merge("1.x")
    assert fixed(project, fix, copy) == {fix, copy}


def test_a_merged_series_gets_one_event_and_accept_all_scores_on_its_merge(capsys):
    project = Project()
    series = [project.fix(0, branch="side", parents=[project.start])]
    series += [project.fix(part, branch="side") for part in range(1, 5)]
    project.add("Go on")
    merge = project.merge("side")
    assert fixed(project, merge) == {merge}
    workbench = judge(project, [merge])
    press(workbench, "Clear", "Accept all 6 commits")
    assert exported(workbench)["affected"][0]["ranges"][0]["events"][1:] == [{"fixed": series[-1]}]
    assert main(["score", "run.jsonl", "run.verdicts.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["recall@1"] == 1


def test_neither_half_a_fix_nor_a_changelog_ends_the_range():
    project = Project()
    first = project.fix(0, "Check the bounds of every header")
    note = project.add("Announce the fix", {"CHANGELOG.md": "Fixed.\n"}, branch="1.x", parents=[first])
    port = project.add(
        "Refuse long headers", source(0, "  limit();\n"), branch="0.x", parents=[project.start]
    )
    project.fix(1, "Check the bounds of every header", branch="side", parents=[first])
    project.add("Go on")
    project.merge("side")
    last = project.add("Announce it", {"CHANGELOG.md": "It is fixed.\n"})
    workbench = judge(project, [first, project.tips["side"], note, port, last])
    assert exported(workbench)["affected"][0]["ranges"][0]["events"][1:] == [{"fixed": project.tips["side"]}]
    assert "leaves 0.x, 1.x affected" in text(workbench).replace(" and ", ", ")


def test_a_squashed_backport_counts_for_its_whole_series():
    project = Project()
    series = [project.fix(0), project.fix(1)]
    both = project.add("Harden 1.x", guarded(0) | guarded(1), branch="1.x", parents=[project.start])
    assert fixed(project, *series, both) == {series[1], both}


def test_a_revert_makes_its_descendants_affected_again():
    project = Project()
    fix = project.fix(0)
    project.add(f'Revert "Check bounds"\n\nThis reverts commit {fix}.', source(0), loses=[0])
    project.add("Go on")
    again = project.fix(0)
    project.add("Go on again")
    lacking = {commit for commit, has in project.has.items() if not has}
    assert project.affected(exported(judge(project, [fix, again]))) == lacking


@pytest.mark.parametrize(
    ("remote", "repo"),
    [
        ("git@github.com:acme/parser.git", URL),
        ("https://me:secret@git.example.org/parser.git", "https://git.example.org/parser.git"),
        ("git://git.example.org/parser", "git://git.example.org/parser"),
        ("git@work:acme/parser.git", "https://unknown.invalid/parser"),
        ("git@github.com-work:acme/parser.git", "https://unknown.invalid/parser"),
        ("git@work.github.com:acme/parser.git", "https://unknown.invalid/parser"),
    ],
)
def test_the_repository_is_one_that_a_stranger_can_clone(remote, repo):
    project = Project(remote)
    project.fix(0)
    workbench = ph.explore(ph.Advisory(WORDS, ID), project.path, retriever="bm25")
    press(workbench, "Accept")
    record = exported(workbench)
    assert record["affected"][0]["ranges"][0]["repo"].removesuffix(".git") == repo.removesuffix(".git")
    assert ("references" in record) == (repo.startswith("https") and "invalid" not in repo)


def test_ids_of_known_databases_are_kept():
    project = Project()
    fix = project.fix(0)
    expected = {name: name for name in ("DRUPAL-CORE-2099-001", "V8-2099-1", "MGASA-2099-0001", "x_ACME-1")}
    for name, known in (expected | {"TEXT-3f9a1c07be": "OSV-0000-TEXT-3f9a1c07be"}).items():
        assert exported(judge(project, [fix], name=name))["id"] == known
    record = exported(judge(project, [fix], name="VENDOR-7", aliases=[ID]))
    assert (record["id"], record["aliases"]) == (ID, ["VENDOR-7"])
    assert record["references"] == [{"type": "FIX", "url": f"{URL}/commit/{fix}"}]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", record["modified"])


def write_record(path):
    links = [{"type": "PACKAGE", "url": URL}]
    record = {"id": GHSA, "aliases": [ID], "modified": "2021-01-01", "details": WORDS, "references": links}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(record))


def test_an_export_replaces_only_an_export_that_nobody_read_or_edited():
    project = Project()
    project.fix(0)
    write_record(given := Path(f"{ID}.osv.json"))
    before, workbench = given.read_text(), ph.explore(given, project.path, retriever="bm25")
    press(workbench, "Accept", "Export OSV", "Export OSV")
    assert given.read_text() == before and len(list(Path().glob("*.osv.json"))) == 2
    ours = Path(f"{ID}.2.osv.json")
    press(ph.explore(ours, project.path, retriever="bm25"), "Export OSV")
    assert Path(f"{ID}.3.osv.json").exists()
    ours.write_text(
        edited := ours.read_text().replace('"introduced": "0"', f'"introduced": "{project.start}"')
    )
    press(workbench, "Export OSV")
    assert ours.read_text() == edited


def test_one_record_has_one_set_of_verdicts():
    project = Project()
    fix = project.fix(0)
    write_record("records/one.json")
    stored = {"repo": URL, "description": WORDS, "reviewed": "2024-03-01T12:00:00Z"}
    lines = [
        stored | {"id": GHSA, "fix_commits": [fix]},
        stored | {"id": ID, "repo": str(project.path), "rejected_commits": [project.start]},
    ]
    other = stored | {"id": "CVE-2099-0002", "aliases": [ID], "rejected_commits": [fix]}
    Path("verdicts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in [*lines, other]))
    for opened in ("records", "records/one.json"):
        workbench = ph.explore(opened, project.path, retriever="bm25")
        assert "1 of 1 reviewed" in text(workbench)
    control(workbench, "Other commit").value = fix
    press(workbench, "Accept")
    ours, theirs = map(json.loads, Path("verdicts.jsonl").read_text().splitlines())
    assert (ours["fix_commits"], ours["rejected_commits"], theirs) == ([fix], [project.start], other)


def test_no_report_contradicts_the_verdicts(monkeypatch, tmp_path):
    project = Project()
    project.git("tag", "v1.0.0", project.start)
    fix, late = project.fix(0), project.fix(1, "Tidy")
    copy = project.fix(0, branch="1.x", parents=[project.start])
    project.git("tag", "v2.0.0", fix), project.git("tag", "v2.0.1", late), project.git("tag", "v1.0.1", copy)
    result = ph.find(ph.Advisory(WORDS, ID), project.path)
    monkeypatch.setenv("HOME", str(tmp_path))
    result.save("run.json")
    workbench = ph.explore("~/run.json", project.path)
    for commit, verdict in [(fix, "Accept"), (late, "Accept"), (copy, "Reject")]:
        control(workbench, "Other commit").value = commit
        press(workbench, verdict)
    press(workbench, "Save report")
    result.save("saved.html"), result.save("saved.json")
    write_record("record.json")
    assert main(["find", "record.json", "--repo", str(project.path), "--html", "found.html"]) == 0
    Path("acme").symlink_to(tmp_path)
    assert main(["report", "~/run.json", "--repos", ".", "--out", "report.html"]) == 0
    for name in (ID, "saved", "found", "report"):
        answer, _, rest = Path(f"{name}.html").read_text("utf-8").partition("Rejected in review")
        assert copy[:12] in rest and copy[:12] not in answer and "Possibly also" not in answer
        assert re.findall(r">(v[\d.]+)<", answer.partition("Every commit")[0]) == ["v2.0.1"]
        assert re.search(r"lack it:.{0,120}1\.x", answer)
    assert json.loads(Path("saved.json").read_text())["review"]["verdicts"][copy] == "rejected"
