"""Which commits are one change, and which tags are releases."""

import pytest
from histories import History

import patchholmes as ph
from patchholmes.evidence._linked import read_links
from patchholmes.evidence.families import families_among, family, first_releases, kin
from patchholmes.evidence.releases import match_releases

DAY = 86_400
GUARD = "    if (size > LABEL_MAX)\n        return -1;\n"
SVN = "\n\ngit-svn-id: https://svn.example.org/crate/{}@{} 0a1b-2c3d"


def label(guard=""):
    return {"src/label.c": f"int read_label(int size)\n{{\n{guard}    return copy(size);\n}}\n"}


def two_lines(tmp_path, original, message, files):
    "A fix on main, and a year later a commit on a branch."
    history = History(tmp_path / "crate")
    start = history.commit("Start", label())
    fix = history.commit(original, label(GUARD) | {"CHANGELOG.md": "2.0: bound labels\n"})
    history.clock += 365 * DAY
    other = history.commit(message.format(fix), files, branch="1.x", parents=[start])
    return ph.Repository.open(history.path), fix, other


@pytest.mark.parametrize(
    ("original", "message"),
    [
        ("Bound labels", "Port it\n\n(cherry picked from commit {})"),
        ("Bound labels", "Port it\n\nCherry-pick of {:.10}"),
        ("Bound labels", "Port it\n\nBackported from commit {}"),
        ("Bound labels", "Port it\n\ncommit {} upstream."),
        ("Bound labels" + SVN.format("trunk", 123), "Merge r123 from trunk:" + SVN.format("branches/1", 140)),
        ("Bound labels (#1)", "Bound labels (#1) (#2)"),
        ("Bound labels (#11)", "[1.x] Bound labels (GH-11) (GH-12)"),
    ],
)
def test_an_adapted_copy_that_says_so_is_joined(tmp_path, original, message):
    repository, fix, copy = two_lines(tmp_path, original, message, label("    size &= 255;\n"))
    assert family(repository, copy)[["commit", "role"]].values.tolist() == [[fix, "fix"], [copy, "backport"]]


@pytest.mark.parametrize("message", ["Bound labels (#3)", "Cut labels (#1)", "Unlike {}, cut labels"])
def test_another_change_is_not_joined(tmp_path, message):
    repository, fix, _ = two_lines(tmp_path, "Bound labels (#1)", message, label("    size &= 255;\n"))
    assert list(family(repository, fix).commit) == [fix]


def test_the_same_source_diff_is_a_copy_whatever_comes_with_it(tmp_path):
    files = label(GUARD) | {"tests/test_label.c": "int main(void);\n"}
    repository, fix, copy = two_lines(tmp_path, "Bound labels", "Security update", files)
    assert list(family(repository, fix).commit) == [fix, copy]
    one, other = repository.index.position[fix], repository.index.position[copy]
    assert families_among(repository, [other, 0, one]).tolist() == [min(one, other), 0, min(one, other)]


@pytest.mark.parametrize(
    ("subject", "count", "wide"),
    [("Merge pull request #7", 3, False), ("Merge pull request #7", 4, True), ("Merge release-1.2", 2, True)],
)
def test_wide_merges(tmp_path, subject, count, wide):
    history = History(tmp_path / "crate")
    tip = start = history.commit("Start", label())
    for number in range(count):
        tip = history.commit(
            f"Add {number}", {f"{number}.c": f"int a{number};"}, branch="side", parents=[tip]
        )
    history.commit(subject, parents=[start, tip])
    assert kin(ph.Repository.open(history.path))["wide"].tolist() == [False] * (count + 1) + [wide]


def released(tmp_path, *tags):
    "The first tag comes before the fix, and the others after it."
    history = History(tmp_path / "crate")
    history.git("tag", tags[0], history.commit("Start", label()))
    fix = history.commit("Bound labels", label(GUARD))
    for tag in tags[1:]:
        history.git("tag", tag, history.commit(f"Go on to {tag}", {"README.md": tag}))
    return ph.Repository.open(history.path), fix


@pytest.mark.parametrize(
    "tag", ["2.3.x", "v2.x", "abi-12", "schema-7", "2.3.0-docs", "2.3-eol", "before-2.4"]
)
def test_a_tag_that_is_no_release_is_passed_over(tmp_path, tag):
    repository, fix = released(tmp_path, "2.3.0", tag, "2.3.1")
    assert first_releases(repository, fix) == ["2.3.1"] == list(family(repository, fix).release)


@pytest.mark.parametrize(
    "tags",
    [
        ("r1v59", "r1rv60"),
        ("1131.v8b_b_5eda_c328e", "1138.v8e727069a_025"),
        ("REL7_4", "REL7_4_1"),
        ("0.5.0-incubating", "0.6.0-incubating"),
        ("v1.0-oss", "v1.1-oss"),
        ("less-605", "less-606"),
        ("v3.7.4", "v3.7.4.post0"),
    ],
)
def test_a_release_in_an_unusual_style_is_still_one(tmp_path, tags):
    assert first_releases(*released(tmp_path, *tags)) == [tags[1]]


def test_prose_never_overrules_the_records_fields(tmp_path):
    repository, _ = released(tmp_path, "v3.39", "v3.40", "v3.41")
    record = ph.Advisory("Crate through 3.40 has a flaw.", fixed_versions=("3.40",))
    matches = match_releases(record, repository)
    assert [match.tag.name for match in matches.fixed] == ["v3.40"] and not matches.affected
    tracker = ph.Advisory("upstream: released (3.40-1) devel: not-affected (3.41-1)")
    assert [match.tag.name for match in match_releases(tracker, repository).fixed] == ["v3.40"]
    assert match_releases(tracker, repository, prose=False)[:2] == ([], [])


def test_a_fixed_pseudo_version_links_its_commit(tmp_path):
    repository, fix = released(tmp_path, "v1.0.1")
    pseudo = f"v1.0.2-0.20200120120000-{fix[:12]}"
    for advisory, stated, mentioned in [
        (ph.Advisory("A flaw.", fixed_versions=(pseudo,)), [1], []),
        (ph.Advisory(f"A flaw before {pseudo} in it."), [], [1]),
        (ph.Advisory(f"A flaw through {pseudo} in it."), [], []),
    ]:
        assert read_links(advisory, repository) == (stated, mentioned, [])


@pytest.mark.parametrize(("label", "stated", "mentioned"), [("Fixed by:", [1], []), ("See also", [], [1])])
def test_a_link_in_prose_is_stated_only_by_its_label(tmp_path, label, stated, mentioned):
    repository, fix = released(tmp_path, "v1.0.1")
    advisory = ph.Advisory(f"A flaw.\n{label} https://example.invalid/a/crate/commit/{fix}")
    assert read_links(advisory, repository) == (stated, mentioned, [])


@pytest.mark.parametrize(
    ("subject", "files", "is_release"),
    [
        ("Release 1.1", {"version.py": "V = '1.1'\n", "CHANGES.md": "Names\n", "dist/a.js": "x\n"}, True),
        ("Notes", {"CHANGES.md": "Names\n"}, True),
        ("Bump crate to 1.1", {"package.json": '"version": "1.1"\n'}, True),
        ("Bump zlib to 2.4", {"package.json": '"zlib": "2.4"\n'}, False),
        ("Run as a user", {"Dockerfile": "USER app\n"}, False),
        ("Escape the title", {"lang/en.php": "escape(title)\n"}, False),
        ("Bound the loop", {"version.py": "for part in parts[:9]:\n"}, False),
        ("Check the version", {"a.c": "one\nif (version > 3) return;\n"}, False),
    ],
)
def test_only_a_release_is_called_one(tmp_path, subject, files, is_release):
    history = History(tmp_path / "crate")
    history.commit("Start", {"a.c": "one\n"})
    history.git("tag", "v1.1", commit := history.commit(subject, files))
    links = read_links(ph.Advisory("A flaw.", commits=(commit,)), ph.Repository.open(history.path))
    assert links.stated == ([] if is_release else [1])
