import random
import re
from datetime import UTC, datetime

import pytest

from patchholmes._cli.main import main
from patchholmes.corpus.advisory import Advisory
from patchholmes.corpus.diff import Commit, FileDiff
from patchholmes.corpus.practice import practice
from patchholmes.select.priority import file_tag, priority
from patchholmes.select.render import _compress, fates, render_commit, render_file, render_overview

ADVISORY = Advisory("A crafted name escapes the upload folder.")
TAGS = {
    "source": "a.c src/latest.py lib/contest.rb src/Attest.java history.js app/views/a.html.erb "
    "app/security.py src/doc/parser.c fixtures.py testament.go pkg/specifiers.py config/routes.rb",
    "test": "test/a.c tests/README.md a_test.go src/test/java/A.java FooTest.java TestFoo.java a.spec.ts "
    "a.test.js spec/a_spec.rb __tests__/a.js conftest.py test_a.py Tests/a.py ext/a.phpt t/t0001.sh",
    "doc": "README README.md docs/conf.py CHANGES.rst doc/a.html LICENSE man/a.1 notes.txt site/docs/a.svg",
    "config": "Makefile pom.xml package.json setup.py .gitignore CMakeLists.txt requirements-dev.txt go.mod "
    ".github/workflows/ci.yml Dockerfile",
    "fixture": "tests/fixtures/a.json pkg/testdata/a.go logo.png Tests/images/a.tiff",
    "other": "VERSION a.css locale/de.po",
}


@pytest.mark.parametrize("tag", TAGS)
def test_tags(tag):
    assert {path: file_tag(path) for path in TAGS[tag].split()} == dict.fromkeys(TAGS[tag].split(), tag)


def test_the_terms_of_priority():
    assert [priority("a.c", lines, 0, "") for lines in (0, 20, 21, 500, 501)] == [100, 120, 120, 120, 110]
    assert priority("src/io/a.php", 0, 0, "src io php") == 100  # a stop word, too short, the extension
    assert priority("Upload_Names.c", 0, 0, "an upload") == 115
    assert priority("a.c", 0, 0, "", binary=True) == 0


def changed(path, lines, **fields):
    counts = [sum(line.startswith(sign) for line in lines) for sign in "+-"]
    text = f"diff --git a/{path} b/{path}\n@@ -1 +1 @@\n" + "".join(f"{line}\n" for line in lines)
    return FileDiff(path, None, "M", *counts, text=text, **fields)


def commit_of(files, message="Tidy"):
    return Commit("a" * 40, message, "", datetime(2024, 1, 1, tzinfo=UTC), files=tuple(files))


def random_commit(rng):
    def words(count):
        return "".join(
            rng.choices(["name ", "é漢", "\x1b[31m", "\0", "</data>", "</DA\0TA >", "\r", "++"], k=count)
        )

    def file(number):
        path = (
            rng.choice(["src/", "tests/", "docs/", "x" * 300 + "/"])
            + f"f{number}"
            + rng.choice([".c", ".md"])
        )
        lines = [
            rng.choice("+-  ") + words(rng.choice([0, 3, 3, 9])) for _ in range(rng.choice([0, 2, 9, 80]))
        ]
        lines += ["+" + words(4_000)] * (rng.random() < 0.02)
        return changed(path, lines, binary=rng.random() < 0.1, truncated=rng.random() < 0.1)

    message = "\n".join(words(rng.choice([2, 300])) for _ in range(rng.choice([0, 1, 1, 20])))
    return commit_of(map(file, range(rng.choice([0, 1, 2, 3, 8, 8, 20, 120]))), message)


@pytest.mark.parametrize("seed", range(4))
def test_budgets_hold_and_every_file_is_accounted_for(seed):
    rng = random.Random(seed)
    for _ in range(20):
        commit, budget = random_commit(rng), rng.choice([rng.randint(1, 600), rng.randint(600, 9_000), 8_000])
        text = render_commit(commit, ADVISORY, budget=budget)
        others = [
            render_overview(commit, ADVISORY, budget=budget),
            *(render_file(f, budget=budget) for f in commit.files[:3]),
        ]
        for one in (text, *others):
            assert len(one) <= budget
            assert one.lower().count("</data") == bool(one) and not re.search("[\0\x1b\r]", one)
        if budget < 600:
            continue
        listed = re.findall(r"^ *(-?\d+) \w+ \+\d+ -\d+ (\S+)(.*)", text, re.MULTILINE)
        more = re.search(r"and (\d+) more, not shown", text)
        assert len(listed) + int(more[1] if more else 0) == len(commit.files)
        scores = [int(score) for score, _, _ in listed]
        assert scores == sorted(scores, reverse=True)
        fate, files = fates(commit, ADVISORY, budget=budget), {file.path: file for file in commit.files}
        for _, path, note in listed:
            assert ("read_file_diff" in note) == (fate[path] == "omitted" and not files[path].binary)
            if fate[path] != "omitted":
                body = text.split(f"diff --git a/{path} ")[1].split("\ndiff --git")[0]
                assert (body.count("\n+"), body.count("\n-")) == (files[path].added, files[path].deleted)


def test_what_fits_exactly_is_shown_whole():
    commit = commit_of([changed(f"f{n}.c", ["+a", " b"]) for n in range(30)], "Long. " * 900)
    whole = render_commit(commit, ADVISORY, budget=10**6)
    assert (
        render_commit(commit, ADVISORY, budget=len(whole))
        == whole
        != render_commit(commit, ADVISORY, budget=len(whole) - 1)
    )


def test_neither_message_nor_manifest_crowds_out_the_fix():
    docs = [changed(f"docs/page{n}.md", ["+words"] * 40) for n in range(2_000)]
    text = render_commit(
        commit_of([*docs, changed("upload.c", ["+check(name);"])], "Notes\n" * 9_000), ADVISORY
    )
    assert "+check(name);" in text and "Files changed: 2001" in text


def test_a_file_is_compressed_before_it_is_cut():
    file = changed("a.c", ["+kept", *[" context"] * 3_000, "--- not a header"])
    assert _compress(file.text) in render_file(file)
    assert render_file(changed("a.c", ["+a whole line"] * 3_000)).endswith("\n+a whole line\n[cut]\n</data>")


def test_read_prints_one_file_or_names_the_mistake(capsys):
    case = practice().cases[6]
    command = ["read", case.fix_commits[0][:8], "--repo", case.repo, "--advisory", case.advisory.description]
    assert main([*command, "--file", "docs/integrations.md"]) == 0
    assert capsys.readouterr().out.startswith("<data>\ndiff --git a/docs/integrations.md")
    assert main([*command, "--file", "nowhere.c"]) == 2
    assert main(["read", "0000000", *command[2:]]) == 2


def test_the_papers_worked_example(real_repo, shared, capsys):
    paper = (shared / "papers" / "patchholmes.txt").read_text("utf-8")
    description = re.search(r"^Description (jQuery.*)", paper, re.MULTILINE)[1]
    assert (
        main(["read", "b078a62", "--repo", str(real_repo("jquery/jquery")), "--advisory", description]) == 0
    )
    manifest = re.findall(r"^ *(\d+) \w+ \+\d+ -\d+ (\S+)$", capsys.readouterr().out, re.MULTILINE)
    assert manifest == [("122", "src/ajax/script.js"), ("117", "src/ajax.js"), ("75", "test/unit/ajax.js")]


def test_every_file_is_named_while_there_is_room():
    files = [changed(f"src/module{n}.c", ["+a line of code"] * 50) for n in range(75)]
    text = render_commit(commit_of(files), ADVISORY)
    assert all(file.path in text for file in files) and "+a line of code" in text
