"""Commits that look like the fix and are not, and what the default reads to tell them apart."""

from datetime import UTC, datetime

import pytest
from histories import History

import patchholmes as ph
from patchholmes.corpus.diff import parse_diff
from patchholmes.evidence.candidates import Change
from patchholmes.evidence.change import does_something
from patchholmes.evidence.ids import affected_ids, entry_added, tickets_in
from patchholmes.evidence.signals import shortlist

DAY = 86_400
ID = "CVE-2020-90001"
OPEN = "int read_label(char *out, char *in, int size)\n{\n  memcpy(out, in, size);\n}\n"
SAFE = OPEN.replace("{\n", "{\n  if (size > ROOM)\n    return -1;\n")


class Crate(History):
    def __init__(self, path):
        super().__init__(path / "crate")
        self.commit("Start", {"src/label.c": OPEN, "src/crate.c": "int a;\n", "src/info.h": version("1.0.0")})
        self.noise(4)
        self.git("tag", "v1.0.0", self.tips["main"])

    def commit(self, *args, **options):
        self.clock += DAY
        return super().commit(*args, **options)

    def noise(self, count):
        for _ in range(count):
            self.commit(f"Add widget {self.clock}", {f"src/w{self.clock}.c": f"int w{self.clock};\n"})

    def find(self, text, **options):
        published = datetime.fromtimestamp(self.clock + DAY, UTC)
        return ph.find(ph.Advisory(text, id=ID, published=published), self.path, **options)


def version(number):
    return f'#define CRATE_VERSION "{number}"\n'


@pytest.fixture
def crate(tmp_path):
    return Crate(tmp_path)


@pytest.mark.parametrize(
    ("message", "files"),
    [
        (f"Release 1.0.1, which fixes {ID}", {"src/info.h": version("1.0.1")}),
        (f"Describe {ID}", {"docs/security.md": f"{ID}: a buffer overflow from a long label\n"}),
        (f"Test the label buffer overflow ({ID})", {"tests/test_label.c": "read_label(a, b, 999);\n"}),
    ],
)
def test_a_commit_that_changes_no_behaviour_does_not_win_by_naming_the_id(crate, message, files):
    fix = crate.commit("Bound the size", {"src/label.c": SAFE})
    crate.noise(2)
    crate.git("tag", "v1.0.1", crate.commit(message, files))
    assert crate.find("A buffer overflow from a long label in Crate before 1.0.1.").commit == fix


def test_a_security_page_leads_to_the_commit_that_it_cites(crate):
    fix = crate.commit("Tidy", {"src/label.c": SAFE})
    crate.noise(8)
    page = f"# {ID}\n\nA flaw was reported to us in the spring.\n\n## Remedy\n\nApply {fix[:10]}.\n"
    crate.commit("Add a page", {"docs/advisories/2020-1.md": page})
    result = crate.find("An unspecified flaw.")
    assert result.commit == fix and "cites it" in " ".join(result.candidates.reasons[0])


def test_an_ancestor_of_an_affected_commit_is_not_the_answer(crate):
    older = crate.commit("Fix heap overflow in read_label", {"src/label.c": SAFE})
    crate.noise(2)
    affected = crate.tips["main"]
    later = crate.commit("Leave room", {"src/room.h": "#define ROOM 15\n"})
    text = "Heap overflow in read_label in Crate"
    assert crate.find(f"{text}.").commit == older
    assert crate.find(f"{text} through {affected[:12]}.").commit == later


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("It was introduced in 1a2b3c4 and fixed in 5d6e7f8.", ["1a2b3c4"]),
        ("Crate before 1a2b3c4 crashes.", []),
        ("The flaw was resolved, after a long and heated discussion, with 1a2b3c4.", []),
        ("See https://example.org/crate/blob/1a2b3c4/x.c", []),
    ],
)
def test_which_ids_are_said_to_be_affected(text, ids):
    assert affected_ids(ph.Advisory(text)) == ids


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("Crate is a library for labels. Crate has an off-by-one error.", "Fix off by one"),
        ("Crate enters an infinite loop. Users are advised to upgrade Crate.", "Avoid an endless loop"),
        ("The tokens of Crate are predictable.", "Use a better random generator"),
    ],
)
def test_a_phrase_beats_a_newer_commit_to_a_file_named_after_the_project(crate, text, subject):
    fix = crate.commit(subject, {"src/label.c": OPEN.replace("size);", "size - 1);")})
    crate.noise(3)
    crate.commit("Update crate library", {"src/crate.c": "int b;\n"})
    assert crate.find(text).commit == fix


@pytest.mark.parametrize(
    ("subject", "others"),
    [
        (f"Merge branch 'release-1.0.1', which fixes {ID}", 1),
        (f"Merge pull request #212 from a/b\n\nFix the label buffer overflow ({ID})", 5),
        ("Merge develop", 20),
    ],
)
def test_a_wide_merge_does_not_beat_the_commit_inside_it(crate, subject, others):
    base = crate.tips["main"]
    fix = crate.commit("Bound the size", {"src/label.c": SAFE}, branch="side", parents=[base])
    files = {f"src/side{number}.c": f"int side{number};\n" for number in range(others)}
    for path, text in files.items():
        crate.commit(f"Add {path}", {path: text}, branch="side")
    merge = crate.commit(subject, files | {"src/label.c": SAFE}, parents=[base, crate.tips["side"]])
    crate.git("tag", "v1.0.1", merge)
    assert crate.find("A buffer overflow from a long label in Crate before 1.0.1, issue #212.").commit == fix


def test_a_page_of_the_site_that_announces_the_id_does_not_win(crate):
    fix = crate.commit("Refuse long labels", {"src/label.c": SAFE})
    crate.commit(f"Record {ID}", {"src/site/xdoc/security.xml": f"<p>{ID} is fixed.</p>\n"})
    assert crate.find("A crafted archive can make it fail.").commit == fix


def test_spellings_of_ids_and_tickets():
    added = "+- Quote names (:cve:`2020-90001`, :issue:`212`)\n"
    files = parse_diff(f"diff --git a/NEWS b/NEWS\n--- a/NEWS\n+++ b/NEWS\n@@ -0,0 +1 @@\n{added}")
    assert tickets_in(entry_added(files, [ID])) == ["212"] and not entry_added(files, ["CVE-2020-9000"])
    assert tickets_in("PKCS#11, WIRE#13, &#39; and https://example.org/docs#11, but gh#12") == ["12"]


@pytest.mark.parametrize(
    ("line", "works"),
    [
        ("+version = '2.0.1.dev0'", 0),
        ("+#define patch_level 3", 0),
        ("+ * a comment", 0),
        ("+*end = 0;", 1),
        ("+#define room 15", 1),
        ("+if (version == 3)", 1),
        ("+ctx.minimum_version = tls1_2", 1),
    ],
)
def test_lines_that_can_change_behaviour(line, works):
    assert does_something(Change((), line, "", "")) == works


def test_the_default_reads_few_diffs_and_gives_one_answer_whatever_is_kept(tmp_path):
    project, found = ph.practice(), []
    advisory, source = project.cases[0].advisory, project.repository.source
    for _ in range(2):
        repository = ph.Repository(source, ph.Settings(cache=tmp_path))
        found.append(ph.find(advisory, repository))
        assert not list(tmp_path.glob("repositories/*/code-*"))
        repository.index.file_diffs(range(len(repository)))
    repository.index.arrays("code")
    found.append(ph.find(advisory, repository))
    assert all(one.candidates.equals(found[0].candidates) for one in found)
    assert len({one.confidence for one in found}) == 1


def test_weak_evidence_reads_further():
    project = ph.practice()
    strong, weak = (
        len(shortlist(advisory, project.repository)[0])
        for advisory in (project.cases[0].advisory, ph.Advisory("A flaw."))
    )
    assert strong < len(project.repository) / 2 < weak
