"""What the evidence reads into a path, a tag and a date."""

from datetime import UTC, datetime

import pytest
from histories import History

import patchholmes as ph
from patchholmes._history.path_kinds import kind_of
from patchholmes.corpus.tokens import code_words
from patchholmes.evidence.families import family, first_releases
from patchholmes.evidence.releases import match_releases, new_in
from patchholmes.evidence.timing import windows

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
    ("text", "new"), [("before 2020-01-20", ["Week 2"]), ("through 20200125", ["Week 3", "Week 4"])]
)
def test_a_date_stands_in_for_a_version(weekly, text, new):
    [window], matches = windows(ph.Advisory(f"A flaw {text}."), weekly)
    assert weekly.commits["subject"][window.new].tolist() == new
    assert not matches.fixed and not matches.notes


def test_the_release_after_the_last_affected_one_is_only_a_guess(weekly):
    matches = match_releases(ph.Advisory("A flaw through 1.0.1."), weekly)
    assert [(match.tag.name, match.trust) for match in matches.fixed] == [("v1.0.2", 3)]
    assert [tag.name for tag in matches.affected] == ["v1.0.1"] and "may be later" in matches.notes[0]


def test_a_candidate_that_the_advisory_names_is_the_first_release(tmp_path):
    history = History(tmp_path / "crate")
    ids = [history.commit(f"Change {number}", {"a.c": f"{number}\n"}) for number in range(3)]
    for tag, commit in zip(["v1.0.0-rc2", "v1.0.0-rc3", "v1.0.0"], ids, strict=True):
        history.git("tag", tag, commit)
    repository, advisory = ph.Repository(history.path), ph.Advisory("A flaw before 1.0.0-rc3.")
    assert first_releases(repository, ids[1]) == ["v1.0.0"]
    assert first_releases(repository, ids[1], advisory=advisory) == ["v1.0.0-rc3"]
