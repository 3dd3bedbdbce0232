"""Releases judged by content, links as claims, and what `find` says against its own answer."""

import json

import pytest
from histories import History

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.evidence.families import family, first_releases
from patchholmes.trust._checks import check_link

TEXT = "A heap buffer overflow in read_label in label.c lets a crafted archive crash the reader."
GUARD = '    if (size > LABEL_MAX)\n        return fail("label is to long");\n'
COPY = "    memcpy(out, in, size);\n"


def label(guard="", copy=COPY, path="src/label.c"):
    return {
        path: f"int read_label(char *out, const char *in, int size)\n{{\n{guard}{copy}    return size;\n}}\n"
    }


class Crate(History):
    def __init__(self, path):
        super().__init__(path)
        self.commit("Start the reader", label())
        self.first = self.release("v1.0.0")

    def release(self, tag, **where):
        commit = self.commit(f"Release {tag}", {"VERSION": tag}, **where)
        self.git("tag", tag, commit)
        return commit

    def fix(self, message="Fix heap overflow in read_label", **where):
        return self.commit(message, label(GUARD), **where)

    def releases(self, commit, **options):
        return first_releases(ph.Repository(self.path), commit, **options)


@pytest.fixture
def crate(tmp_path):
    return Crate(tmp_path / "crate")


def advisory(*links, fixed=("1.0.1",), text=TEXT, **fields):
    return ph.Advisory(text, "CVE-2099-0001", fixed_versions=fixed, commits=links, **fields)


@pytest.mark.parametrize("undoing", ['Revert "Bound labels"', "Back out the limit", "Tidy the reader"])
def test_a_merge_that_is_undone_without_being_named(crate, undoing):
    crate.commit("Add a colour", {"src/colour.c": "int colour;\n"}, branch="topic", parents=[crate.first])
    fix = crate.fix(branch="topic")
    crate.commit(
        "Bound labels (#31)", label(GUARD) | {"src/colour.c": "int colour;\n"}, parents=[crate.first, fix]
    )
    revert = crate.commit(undoing, label() | {"src/colour.c": None})
    crate.release("v1.0.1")
    assert crate.releases(fix) == []
    checks = {check.name: check.status for check in ph.validate(fix, advisory(), crate.path).checks}
    assert checks["not reverted"] == checks["in a fixed release"] == "fail"
    assert (revert in set(family(ph.Repository(crate.path), fix)["commit"])) == ("Tidy" not in undoing)
    crate.commit("Limits, second try", label(GUARD) | {"src/limits.c": "int most;\n"})
    crate.release("v1.0.2")
    assert crate.releases(fix) == ["v1.0.2"]


def test_a_squash_is_released_where_its_lines_are(crate):
    crate.commit("Refuse long labels", label("    if (size > 999)\n        return -1;\n"))
    crate.fix("Name the limit")
    crate.release("v1.0.1")
    crate.release("v1.0.2")
    squash = crate.fix("Merge commit from fork", branch="develop", parents=[crate.first])
    crate.release("v1.1.0", branch="develop")
    assert crate.releases(squash) == ["v1.0.1", "v1.1.0"]
    assert ph.validate(squash, advisory(), crate.path).verdict == "pass"


def test_releases_from_before_the_flaw_do_not_carry_a_fix_that_restores_their_code(crate):
    crate.commit("Check sizes", label(GUARD) | {"src/limits.c": "int most;\n"})
    crate.clock += 200 * 86_400
    crate.commit("Add a widget", {"src/widget.c": "int widget;\n"})
    old = crate.release("v1.1.0")
    crate.git("tag", "v1.0.9", f"{old}~2")
    crate.clock += 200 * 86_400
    crate.commit("Faster labels", label(copy=COPY + "    count(size);\n"))
    crate.release("v1.2.0")
    fix = crate.commit("Bring the check back", label(GUARD, COPY + "    count(size);\n"))
    crate.release("v1.2.1")
    crate.release("v1.1.1", branch="old", parents=[old])
    assert crate.releases(fix) == ["v1.2.1"]


def test_a_change_that_was_made_lost_and_made_again(crate):
    crate.fix("Check sizes")
    crate.release("v1.1.0")
    crate.commit("Faster labels", label() | {"src/fast.c": "int fast;\n"})
    crate.release("v1.2.0")
    fix = crate.fix()
    crate.release("v1.2.1")
    assert crate.releases(fix) == ["v1.1.0", "v1.2.1"]
    assert ph.validate(fix, advisory(fixed=("1.2.1",)), crate.path).verdict == "pass"


def test_a_rewritten_backport_that_names_the_advisory(crate):
    crate.commit("One file", {"src/label.c": None, "all.c": "p[4];\n"}, branch="old", parents=[crate.first])
    crate.release("v0.3.0", branch="old")
    fix = crate.fix()
    crate.release("v1.0.1")
    crate.commit("Warn of CVE-2099-0001", {"NEWS": "Not fixed yet.\n"}, branch="old")
    crate.release("v0.3.1", branch="old")
    crate.commit("Count what is left (CVE-2099-0001)", {"all.c": "if (left > 4) p[4];\n"}, branch="old")
    crate.release("v0.3.2", branch="old")
    assert crate.releases(fix) == ["v1.0.1"]
    assert crate.releases(fix, advisory=advisory()) == ["v0.3.2", "v1.0.1"]


def test_the_tag_is_that_of_the_package_that_changed(tmp_path):
    made, path = History(tmp_path / "many"), "packages/reader/src/label.c"
    made.git("tag", "@acme/reader@1.0.0", made.commit("Start", label(path=path)))
    for minor in range(3):
        made.git(
            "tag", f"@acme/writer@1.{minor}.0", made.commit("Write", {"packages/writer/w.c": f"{minor}"})
        )
    fix = made.commit("Check sizes", label(GUARD, path=path))
    made.git("tag", "@acme/writer@1.3.0", made.commit("Write", {"packages/writer/w.c": "3"}))
    made.git("tag", "@acme/reader@1.1.0", made.commit("Release", {"VERSION": "1.1.0"}))
    repository = ph.Repository(made.path)
    assert first_releases(repository, fix) == ["@acme/reader@1.1.0"]
    assert first_releases(repository, fix, advisory=advisory(packages=("@acme/writer",))) == [
        "@acme/writer@1.3.0"
    ]
    assert ph.validate(fix, advisory(fixed=("1.1.0",)), repository).verdict == "pass"


@pytest.mark.parametrize(
    ("message", "files", "verdict", "why"),
    [
        ("Reword the manual", {"README.md": "How to build.\n"}, "fail", "no source"),
        ("Explain the check", label("    /* too long\n       to copy */\n" + GUARD), "fail", "only comments"),
        ("Polish", label(GUARD.replace("to long", "too long")), "unknown", "rewords"),
        ("Fix a typo", label(GUARD.replace("fail", "failure")), "unknown", "spelling"),
        ("Bound the queue (CVE-2099-0002)", {"src/queue.c": "int most = 9;\n"}, "unknown", "CVE-2099-0002"),
    ],
)
def test_a_wrong_link_is_doubted_and_the_fix_is_named(crate, message, files, verdict, why):
    fix, wrong = crate.fix(), crate.commit(message, files)
    crate.release("v1.0.1")
    validation = ph.validate(wrong, advisory(wrong), crate.path)
    assert validation.verdict == verdict and why in validation.explanation
    assert fix[:12] in validation.notes[0]
    result = ph.find(advisory(wrong), crate.path)
    assert why in result.doubts[0] and fix[:12] in result.doubts[1]
    assert result.notes[-2:] == result.doubts and ph.find(advisory(fix), crate.path).doubts == ()


def test_another_cve_fails_only_when_a_commit_names_ours(crate):
    fix = crate.fix("Fix read_label (CVE-2099-0001)")
    other = crate.commit("Bound the queue (CVE-2099-0002)", {"src/queue.c": "int most = 9;\n"})
    crate.release("v1.0.1")
    report = check_link(advisory(), ph.Repository(crate.path), other, [fix, other])
    assert (report.verdict, report.better) == ("fail", fix)
    incomplete = advisory(text=f"{TEXT} The fix for CVE-2099-0002 was incomplete.")
    assert ph.validate(other, incomplete, crate.path).verdict == "pass"


@pytest.mark.parametrize("blamed", [False, True])
def test_the_commit_that_brought_the_flaw(crate, blamed):
    loop = "    for (int i = 0; i <= size; i++)\n        out[i] = lower(in[i]);\n"
    flaw = crate.commit("Ignore case", label(copy=loop))
    mended = label(GUARD, loop) if blamed else label(copy=loop.replace("<=", "<"))
    fix = crate.commit("Fix heap overflow in read_label" + f"\n\nFixes: {flaw[:12]}" * blamed, mended)
    report = check_link(advisory(fixed=()), ph.Repository(crate.path), flaw, [fix, flaw])
    assert (report.verdict, report.better) == ("unknown", fix) and "introduced" in report.doubts[0]
    assert check_link(advisory(fixed=()), ph.Repository(crate.path), fix, [flaw, fix]).verdict == "pass"


@pytest.mark.parametrize("versions", [{"last_affected": ("1.0.1",), "fixed": ()}, {"fixed": ("1.0.2",)}])
def test_a_clone_that_ends_at_the_affected_release(crate, versions):
    crate.fix("Add a check to read_label")
    crate.release("v1.0.1")
    result = ph.find(advisory(**versions), crate.path)
    assert "does not seem to be here" in result.doubts[0] and result.confidence <= 0.1
    assert ph.find(advisory(**versions), crate.path, min_confidence=0.2).commit is None
    assert result._repr_html_().count("does not seem to be here") == 1
    assert ph.contains(advisory(**versions), crate.path, "v1.0.1").verdict == "unknown"


@pytest.mark.parametrize("prose", ["through 1.0.1", "before 1.0.0", "before 1.0.2", "1.0.1 and earlier"])
def test_a_version_from_prose_fails_nothing(crate, prose):
    fix = crate.fix()
    crate.release("v1.0.1")
    told = advisory(fix, fixed=(), text=f"Crate {prose}: {TEXT} It was introduced by {fix[:9]}.")
    assert ph.validate(fix, told, crate.path).verdict == "pass"
    assert ph.find(told, crate.path).doubts == ()


def test_the_terminal_gives_doubts_with_the_answer(crate, capsys, tmp_path):
    crate.fix()
    crate.release("v1.0.1")
    ranges = [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"last_affected": "1.0.1"}]}]
    record = {"id": "DEMO-2099-0001", "details": TEXT, "affected": [{"ranges": ranges}]}
    (tmp_path / "record.json").write_text(json.dumps(record))
    arguments = ["find", str(tmp_path / "record.json"), "--repo", str(crate.path)]
    assert main(arguments) == 0
    answer, _, rest = " ".join(capsys.readouterr().out.split()).partition(" rank ")
    assert "does not seem" in answer and "does not seem" not in rest
    assert main([*arguments, "--json"]) == 0
    assert "does not seem" in json.loads(capsys.readouterr().out)["doubts"][0]


def test_our_releases_against_the_records(crate):
    fix = crate.fix()
    crate.release("v1.1.0")
    crate.release("v1.0.1", branch="old", parents=[crate.first])
    [doubt] = ph.find(advisory(fix, fixed=("1.0.1", "1.1.0")), crate.path).doubts
    assert "fixed in v1.0.1, where this change was not found" in doubt and "released in v1.1.0" in doubt


def test_a_fix_in_a_submodule(crate):
    modules = {".gitmodules": '[submodule "codec"]\n\tpath = ext/codec\n'}
    crate.commit("Add the codec", modules | {"ext/codec": ("160000", "1" * 40)})
    crate.release("v1.1.0")
    move = crate.commit("Update", {"ext/codec": ("160000", "2" * 40)})
    fix = crate.fix()
    crate.release("v1.1.1")
    inside = advisory(fixed=("1.1.1",), text="An overflow in inflate.c crashes the reader.")
    assert f"submodule ext/codec, whose pointer {move[:12]}" in " ".join(ph.find(inside, crate.path).doubts)
    assert ph.find(advisory(fix, fixed=("1.1.1",)), crate.path).doubts == ()


def test_a_sweep_runs_no_checks(monkeypatch):
    asked, project = [], ph.practice()
    monkeypatch.setattr("patchholmes.pipeline.doubt", lambda *given: asked.append(given) or ((), None))
    ph.experiment({"gated": ph.Settings(min_confidence=1e-9)}, project.cases[:1])
    assert not asked
    ph.find(project.cases[0].advisory, project.repository)
    assert len(asked) == 1


def test_a_release_that_only_the_prose_names_is_no_contradiction(crate):
    crate.release("v1.0.1")
    fix = crate.fix()
    crate.release("v1.0.2")
    repository, text = ph.Repository(crate.path), f"{TEXT} A like flaw was fixed in 1.0.1."
    assert check_link(advisory(fixed=("1.0.2",), text=text), repository, fix, []).contradiction is None
    assert "v1.0.1" in check_link(advisory(fixed=("1.0.1", "1.0.2")), repository, fix, []).contradiction
