"""What the evidence reads into a path, a tag, a date and a link."""

from datetime import UTC, datetime

import pytest
from histories import History
from patchholmes.evidence._search import Search
from patchholmes.evidence._tags import linked_positions

import patchholmes as ph
from patchholmes._history.path_kinds import kind_of
from patchholmes.corpus.tokens import code_words
from patchholmes.evidence.families import family, first_releases
from patchholmes.evidence.releases import new_in

KINDS = {
    "source": """src/com/example/A.java app/src/main/java/org/example/A.java src/main/java/a/lang/A.java
        lang/parser.c
        lib/history.rb src/news.rs app/changes.tsx templates/history.html src/license.c lib/i18n/backend.rb
        src/locale/parse.js pip/requirements.py lib/composer.php src/configure.py oci/spec_linux.go
        src/main/java/a/KeySpec.java src/doc/render.c lang/js/parse.js com/example/A.java""",
    "doc": "docs/conf.py examples/demo.c lang/en.php locale/zh_CN.js resources/lang/de/auth.php",
    "changelog": "HISTORY HISTORY.rst CHANGELOG.html news/12.bugfix changes/changes.xml",
    "test": "src/test/java/com/example/ATest.java spec/a_spec.rb src/a.spec.ts a_test.go tests/data.json",
    "manifest": "requirements-dev.txt composer.json setup.py lib/version.rb",
    "build": "CMakeLists.txt configure.ac .github/workflows/ci.yml",
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_of_a_path(kind):
    assert {path: kind_of(path) for path in KINDS[kind].split()} == dict.fromkeys(KINDS[kind].split(), kind)


def test_a_sentence_without_spaces_has_words():
    assert {"附件", "路径"} <= set(code_words("修复附件下载的路径遍历漏洞" * 9)) & set(
        code_words("附件存在路径遍历")
    )
    assert code_words("read_label")[0] in code_words("在read_label函数中")


def test_a_copy_is_found_without_the_diff_index(tmp_path):
    history = History(tmp_path / "crate")
    start = history.commit("Start", {"a.c": "one\n"})
    fix = history.commit("Bound the size", {"a.c": "one\ncheck\n"})
    history.commit("Drift", {"a.c": "zero\none\n"}, branch="old", parents=[start])
    copy = history.commit("Other words", {"a.c": "zero\none\ncheck\n"}, branch="old", time=1_700_000_000)
    repository = ph.Repository(history.path)
    assert set(family(repository, fix).commit) == set(family(repository, copy).commit) == {fix, copy}
    assert not list(repository.index.cache_dir.glob("code-*"))


@pytest.mark.parametrize("odd", ["c-ares-1_17_0", "v1.17.0", "carse-1_17_0"])
def test_an_oddly_spelt_tag_is_a_release(tmp_path, odd):
    history, tags = History(tmp_path / "cares"), ["cares-1_16_0", "cares-1_16_1", odd, "cares-1_17_1"]
    ids = [history.commit(f"Change {number}", {"a.c": f"{number}\n"}) for number in range(4)]
    for tag, commit in zip(tags, ids, strict=True):
        history.git("tag", tag, commit)
    repository = ph.Repository(history.path)
    assert first_releases(repository, ids[2]) == [odd] and new_in("1.17.1", repository) == ids[3:]


@pytest.fixture(scope="module")
def weekly(tmp_path_factory):
    """A commit and a release each week from 2020-01-06."""
    history, start = (
        History(tmp_path_factory.mktemp("reading") / "weekly"),
        datetime(2020, 1, 6, 12, tzinfo=UTC),
    )
    for week in range(5):
        time = int(start.timestamp()) + week * 7 * 86_400
        history.git("tag", f"v1.0.{week}", history.commit(f"Week {week}", {"a.c": f"{week}\n"}, time=time))
    return ph.Repository(history.path)


@pytest.mark.parametrize(
    ("text", "new"), [("before 2020-01-20", [2]), ("through 20200125", [3, 4]), ("在1.0.3之前的版本", [3])]
)
def test_a_date_is_a_window(weekly, text, new):
    search = Search(ph.Advisory(f"A flaw {text}."), weekly)
    assert search["release.new"].nonzero()[0].tolist() == new and not search.notes


def test_the_fix_may_come_long_after_the_last_affected_release(weekly):
    search = Search(ph.Advisory("A flaw through 1.0.1."), weekly)
    assert search["release.ruled_out"].tolist() == [1, 1, 0, 0, 0]
    after = search["release.after_affected"]
    assert after[1] == 0 < after[4] < after[2] and "may be later" in search.notes[0]


def test_a_fixed_pseudo_version_links_its_commit(weekly):
    pseudo = f"v1.0.2-0.20200120120000-{weekly.index.ids[2][:12]}"
    for advisory, linked in [
        (ph.Advisory("A flaw.", fixed_versions=(pseudo,)), [2]),
        (ph.Advisory(f"A flaw before {pseudo} in it."), [2]),
        (ph.Advisory(f"A flaw through {pseudo} in it."), []),
    ]:
        assert linked_positions(Search(advisory, weekly)) == (linked, [])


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
    ],
)
def test_only_a_release_is_called_one(tmp_path, subject, files, is_release):
    history = History(tmp_path / "crate")
    history.commit("Start", {"a.c": "one\n"})
    history.git("tag", "v1.1", commit := history.commit(subject, files))
    search = Search(ph.Advisory("A flaw.", commits=(commit,)), ph.Repository(history.path))
    assert linked_positions(search)[0] == ([] if is_release else [1])


def test_a_candidate_that_the_advisory_names_is_the_first_release(tmp_path):
    history = History(tmp_path / "crate")
    ids = [history.commit(f"Change {number}", {"a.c": f"{number}\n"}) for number in range(3)]
    for tag, commit in zip(["v1.0.0-rc2", "v1.0.0-rc3", "v1.0.0"], ids, strict=True):
        history.git("tag", tag, commit)
    repository, advisory = ph.Repository(history.path), ph.Advisory("A flaw before 1.0.0-rc3.")
    assert first_releases(repository, ids[1]) == ["v1.0.0"]
    assert first_releases(repository, ids[1], advisory=advisory) == ["v1.0.0-rc3"]
