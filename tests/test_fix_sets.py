"""Every commit of a fix, the branches that lack it, and the audit that is built on both."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from histories import History, git

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.corpus.case import Case
from patchholmes.evaluate.audit import audit
from patchholmes.evidence.families import family
from patchholmes.trust.fix_sets import fix_set

ID, URL, DAY = "CVE-2099-0001", "https://github.com/acme/crate", 86_400
TEXT = "A heap overflow in read_label lets an oversized label crash the reader."
GUARD = "    if (size > LABEL_MAX)\n        return -1;\n"
BETTER = "    if (size < 0 || size > LABEL_MAX)\n        return -1;\n"


def label(guard="", copy="memcpy(out, in, size);"):
    head = "int read_label(char *out, const char *in, int size)\n{\n"
    return {"src/label.c": f"{head}{guard}    {copy}\n    return size;\n}}\n"}


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    "A series of two and a follow-up on main. 1.1.x has the series, 1.0.x has nothing, and 0.9.x is dead."
    clones = tmp_path_factory.mktemp("clones")
    history, made = History(clones / "acme/crate"), SimpleNamespace(clones=clones)

    def commit(days, *args, **options):
        history.clock += days * DAY
        return history.commit(*args, **options)

    old = commit(0, "Start", label(copy="strncpy(out, in, size);") | {"README.md": "Crate\n"})
    history.git("branch", "0.9.x", old)
    made.flaw = commit(900, "Copy labels faster", label())
    for name in ("1.0.x", "my-experiment"):
        history.git("branch", name, made.flaw)
    history.git("tag", "v1.0.0", made.flaw)
    limit = {"src/label.h": "#define LABEL_MAX 255\n"}
    first, second = (
        f"Define a limit for labels\n\nPart of {ID}.",
        f"Bound the label\n\nFixes: {made.flaw[:12]}",
    )
    made.first = commit(1, first, limit)
    made.second = commit(0, f"{second}\n{ID}", label(GUARD))
    made.other = commit(0, "Fix CVE-2099-0777", label(GUARD, "memmove(out, in, size);"))
    made.docs = commit(0, f"Mention {ID}", {"README.md": f"Crate\n{ID} is fixed.\n"})
    made.copies = [
        commit(0, first, limit, branch="1.1.x", parents=[made.flaw]),
        commit(0, f"{second}\n{ID}", label(GUARD), branch="1.1.x"),
    ]
    repairs = f"Refuse negative sizes\n\nFixes: {made.second[:12]}"
    made.follow_up = commit(30, repairs, label(BETTER, "memmove(out, in, size);"))
    history.git("tag", "v2.0.0", made.follow_up)
    made.path = history.path
    return made


def test_the_series_comes_in_order_from_any_of_its_commits(crate):
    series = [crate.first, crate.second, crate.follow_up]
    for given in (crate.first, crate.second, crate.copies[1]):
        whole = fix_set(ID, crate.path, given)
        assert list(whole.commits.commit) == [*series, *crate.copies] and whole.series == series
        assert list(whole.commits.role) == ["fix", "fix", "follow-up", "backport", "backport"]
        assert whole.commits.reason.all()
    assert list(whole.possibly_also.commit) == [crate.docs]


def test_only_maintained_branches_are_said_to_lack_it(crate):
    lacking = {row["branch"]: row for row in fix_set(ID, crate.path, crate.second).lacking_branches}
    assert {name: row["verdict"] for name, row in lacking.items()} == {"1.0.x": "absent", "1.1.x": "partial"}
    assert lacking["1.1.x"]["lacks"] == [crate.follow_up]


def test_a_reverted_attempt_is_not_in_the_series(tmp_path):
    history = History(tmp_path / "crate")
    history.commit("Start", label())
    attempt = history.commit(f"Cut long labels\n\n{ID}", label("    size = size & 255;\n"))
    history.commit(f'Revert "Cut long labels"\n\nThis reverts commit {attempt}.', label())
    fix = history.commit(f"Refuse long labels\n\n{ID}", label(GUARD))
    whole = fix_set(ID, history.path, fix)
    assert list(whole.commits.commit) == [fix] and whole.series == [fix]
    assert "reverted" in whole.possibly_also.set_index("commit").reason[attempt]


@pytest.mark.parametrize("again", [False, True])
def test_a_doubtful_commit_says_that_it_was_reverted(tmp_path, again):
    history = History(tmp_path / "crate")
    history.commit("Start", label())
    fix = history.commit("Refuse long labels", label(GUARD))
    tweaked = label(GUARD, "memmove(out, in, size);")
    tweak = history.commit("Copy labels that overlap", tweaked)
    revert = history.commit(f"Go back\n\nThis reverts commit {tweak}.", label(GUARD))
    if again:
        tweak = history.commit(f"Try again\n\nThis reverts commit {revert}.", tweaked)
    reason = fix_set(ID, history.path, fix).possibly_also.set_index("commit").reason[tweak]
    assert reason.endswith(f"it was reverted by {revert[:12]}") != again and ("reverted" in reason) != again


@pytest.mark.parametrize(
    "message",
    ['Revert "Bound the label" (#31)', f"Back out #31\n\n{ID}", "Go back (#31)\n\nThis reverts commit {}."],
)
def test_a_revert_is_never_in_the_series(tmp_path, message):
    history = History(tmp_path / "crate")
    history.commit("Start", label())
    fix = history.commit("Bound the label (#31)", label(GUARD))
    revert = history.commit(message.format(fix), label())
    [row] = fix_set(ID, history.path, fix).commits.itertuples()
    assert row.commit == fix and row.reason.endswith(f"it was reverted by {revert[:12]}")


def test_a_revert_of_the_flaw_is_a_fix(tmp_path):
    history = History(tmp_path / "crate")
    history.commit("Start", label(GUARD))
    flaw = history.commit("Copy labels faster", label())
    fix = history.commit(f'Revert "Copy labels faster"\n\nThis reverts commit {flaw}.\n{ID}', label(GUARD))
    assert fix_set(ID, history.path, fix).series == [fix]


@pytest.mark.parametrize("days", [0, 200])
@pytest.mark.parametrize(
    ("message", "guard"),
    [
        ('Reapply "Bound the label"\n\nThis reverts commit {}.', GUARD),
        ("Try the limit once more", GUARD),
        ("Reland: Bound the label", BETTER),
    ],
)
def test_a_fix_that_was_landed_again_is_offered_by_its_last_landing(tmp_path, message, guard, days):
    history = History(tmp_path / "crate")
    history.commit("Start", label())
    first = history.commit("Bound the label", label(GUARD))
    revert = history.commit(f'Revert "Bound the label"\n\nThis reverts commit {first}.', label())
    history.git("tag", "v1.0.0", revert)
    history.clock += days * DAY
    again = history.commit(message.format(revert), label(guard))
    history.git("tag", "v1.0.1", again)
    for given in first, again:
        whole = fix_set(ID, history.path, given)
        assert whole.commits[["commit", "role", "release"]].values.tolist() == [[again, "fix", "v1.0.1"]]


@pytest.mark.parametrize("released", [False, True])
def test_a_first_half_that_the_fix_rewrites_belongs_unless_it_was_released(tmp_path, released):
    history = History(tmp_path / "crate")
    start = history.commit("Start", label())
    first = history.commit("Set a limit", label(GUARD), branch="topic", parents=[start])
    for number in range(15):
        history.clock += 2 * DAY
        history.commit(f"Add widget {number}", {f"src/w{number}.c": f"int w{number};\n"}, branch="topic")
    second = history.commit("Refuse negative sizes", label(BETTER), branch="topic")
    history.commit("Merge pull request #40 from dev/topic", label(BETTER), parents=[start, second])
    history.git("tag", "v1.0.0", first if released else start)
    assert fix_set(ID, history.path, second).series == [first, second][released:]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("days", [1, 40])
def test_a_linked_commit_is_left_out_if_it_may_have_brought_the_flaw(tmp_path, released, days):
    history = History(tmp_path / "crate")
    start = history.commit("Start", label())
    earlier = history.commit("Set a limit", label(GUARD))
    history.clock += days * DAY
    fix = history.commit("Refuse negative sizes", label(BETTER))
    history.git("tag", "v1.0.0", earlier if released else start)
    advisory = ph.Advisory(TEXT, ID, references=tuple(f"{URL}/commit/{one}" for one in (earlier, fix)))
    whole = fix_set(advisory, history.path, fix)
    assert whole.series == ([earlier, fix] if days == 1 else [fix])
    assert (earlier in set(whole.possibly_also["commit"])) == (days == 40)
    before = ph.contains(advisory, history.path, earlier)  # it has the first commit, and not the second
    assert before.verdict == ("partial" if days == 1 else "unknown")


def test_changelog_edits_and_version_bumps_are_no_part_of_the_series(tmp_path):
    history = History(tmp_path / "crate")
    start = history.commit("Start", label() | {"src/version.h": '#define VERSION "1.0.0"\n'})
    fix = history.commit(f"Bound the label\n\n{ID}", label(GUARD), branch="topic", parents=[start])
    news = history.commit(f"Announce {ID}", {"CHANGELOG.md": f"{ID} is fixed.\n"}, branch="topic")
    bump = history.commit(f"Bump for {ID}", {"src/version.h": '#define VERSION "1.0.1"\n'}, branch="topic")
    merge = history.commit("Merge pull request #7 from dev/topic", label(GUARD), parents=[start, bump])
    for given in fix, news, bump, merge:
        whole = fix_set(ID, history.path, given)
        assert whole.series == [fix] and whole.commits.reason.all() and whole.possibly_also.reason.all()
    table = family(ph.Repository.open(history.path), merge)
    assert list(table.commit[table.role == "fix"]) == [fix]


def test_every_view_shows_the_set(crate, tmp_path, capsys):
    text = f"{TEXT} Fixed in {URL}/commit/{crate.second}"
    assert main(["find", text, "--repo", str(crate.path), "--html", str(tmp_path / "r.html")]) == 0
    for shown in (capsys.readouterr().out.partition("\nrank")[0], (tmp_path / "r.html").read_text()):
        assert all(part in shown for part in ("follow-up", crate.follow_up[:12], "1.0.x", "1.1.x (in part)"))


def test_an_experiment_looks_for_no_set(crate, monkeypatch):
    monkeypatch.setattr("patchholmes.trust.fix_sets.fix_set", None)
    case = Case(ID, str(crate.path), ph.Advisory(TEXT, ID), (crate.second,))
    system = {"retriever": "bm25", "selector": lambda advisory, candidates: crate.second}
    [line] = ph.experiment({"picks": system}, [case]).runs["picks"]
    assert line["commit"] == crate.second and "fix_set" not in line


def test_audit(crate, tmp_path):
    links = {
        ID: f"{URL}/commit/{crate.second}",
        "DEMO-2099-0002": f"{URL}/commit/{crate.docs}",
        "DEMO-2099-0003": f"{URL}/commit/{'ab12' * 10}",
        "DEMO-2099-0004": f"https://github.com/acme/absent/commit/{'ab12' * 10}",
        "DEMO-2099-0005": f"{URL}/issues/7",
    }
    (records := tmp_path / "records").mkdir()
    span = {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "2.0.0"}]}
    for name, url in links.items():
        record = {"id": name, "details": TEXT, "affected": [{"ranges": [span]}], "references": [{"url": url}]}
        (records / f"{name}.json").write_text(json.dumps(record))
    command = ["audit", str(records), "--repos", str(crate.clones), "--out"]
    for name in ("audit-v1.jsonl", "audit-v1.csv"):  # an audit may replace an older one
        (tmp_path / name).write_bytes((Path(__file__).parent / "samples" / name).read_bytes())
        assert main([*command, str(tmp_path / name)]) == 0
    rows = {row["id"]: row for row in map(json.loads, (tmp_path / "audit-v1.jsonl").read_text().splitlines())}
    good, docs, gone, no_clone = (rows[name] for name in list(links)[:4])
    assert (good["reachable"], good["reverted"], good["in_fixed_release"]) == (True, False, True)
    assert (good["missing"], good["missing_backports"]) == ([crate.first, crate.follow_up], crate.copies)
    assert docs["verdict"] == "fail" and docs["better"] and "no source" in docs["findings"][0]
    assert gone["reachable"] is False and no_clone["verdict"] == "unchecked" and len(rows) == 4
    table = list(csv.DictReader((tmp_path / "audit-v1.csv").read_text().splitlines()))
    sample = json.loads((Path(__file__).parent / "samples/audit-v1.jsonl").read_text())
    assert list(table[0]) == list(good) == list(sample) and len(table) == 4


def test_quiches_series_applies_on_the_release_before(real_repo, tmp_path):
    repository = ph.Repository.open(real_repo("cloudflare/quiche"))
    series = fix_set("CVE-2024-1410", repository, "7ab42af5").series
    assert [commit[:8] for commit in series] == ["617732d0", "7d16a61a", "e277fd9f"]
    git(tmp_path, "init")
    (tmp_path / ".git/objects/info/alternates").write_text(f"{repository.index.objects.folder}/objects\n")
    git(tmp_path, "sparse-checkout", "set", "quiche/src")
    git(tmp_path, "checkout", repository.tags["0.20.0"])
    git(tmp_path, "cherry-pick", *series)
    assert git(tmp_path, "rev-list", "--count", f"{repository.tags['0.20.0']}..HEAD") == "3"


@pytest.mark.parametrize("same_file", [True, False])
def test_a_security_release_backports_several_fixes_side_by_side(tmp_path, same_file):
    history = History(tmp_path / "crate")
    tip = history.commit("Start", label())
    history.clock += 100 * DAY
    copy = "memmove(out, in, size);" if same_file else "memcpy(out, in, size);"
    changes = {
        "Stop an overflow": label(copy=copy) if same_file else {"src/queue.c": "int limit = 9;\n"},
        "Bound the label": label(GUARD, copy),
    }
    made = [history.commit(message, files) for message, files in changes.items()]
    for message, files in changes.items():
        tip = history.commit(message, files, branch="1.x", parents=[tip])
    assert fix_set(ID, history.path, made[1]).series == (made if same_file else made[1:])


def audited(tmp_path, link, fixed="1.0.1"):
    span = {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": fixed}]}
    record = {"id": ID, "details": TEXT, "affected": [{"ranges": [span]}]}
    (tmp_path / "a.json").write_text(json.dumps(record | {"references": [{"url": f"{URL}/commit/{link}"}]}))
    [row] = audit(tmp_path / "a.json", tmp_path).to_dict("records")
    return row


def test_neither_a_test_nor_another_branchs_version_is_a_missing_part(tmp_path):
    history = History(tmp_path / "acme/crate")
    start = history.commit("Start", label())
    history.clock += 100 * DAY
    fix = history.commit(f"Bound the label\n\n{ID}", label(GUARD))
    test = history.commit(f"Test {ID}", {"tests/test_label.c": "int main() { return long_label(); }\n"})
    port = history.commit(f"Cut labels\n\n{ID}", label("    size &= 255;\n"), branch="1.x", parents=[start])
    assert fix_set(ID, history.path, fix).series == [fix, test]
    for link, other in (fix, port), (port, fix):
        row = audited(tmp_path, link)
        assert (row["missing"], row["missing_backports"]) == ([], [other])


def test_a_clone_that_is_too_old_offers_no_better_commit(tmp_path):
    history = History(tmp_path / "acme/crate")
    history.commit("Start", label())
    history.git("tag", "v1.0.0", history.commit("Fix a heap overflow in read_label", label(GUARD)))
    assert audited(tmp_path, "ab12" * 10)["better"] is None
    assert audited(tmp_path, "ab12" * 10, fixed="1.0.0")["better"] == history.git("rev-parse", "v1.0.0")
