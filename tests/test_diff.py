import difflib
import random

import pytest
from histories import History

from patchholmes.corpus.diff import parse_diff
from patchholmes.corpus.repository import Repository
from patchholmes.corpus.tokens import code_words, words

LINES = [
    b"-- x",
    b"++ y",
    b"- a/z",
    b"+ b/z",
    b"@@ -1 +1 @@",
    b"diff --git a/q b/q",
    b"",
    b" ",
    b"\\ No",
    b"5e" * 20,
]
LINES += [
    b"crlf\r",
    b"a\rb",
    b"form\x0cfeed",
    "sep\u2028\x85".encode(),
    b"caf\xe9",
    b"Binary files a and b differ",
    b"x",
]
PATHS = [
    b"a.c",
    b"my file.c",
    b"a b/c d",
    b'q"uote',
    b"tab\there",
    b"new\nline",
    b"back\\slash",
    "naïve.py".encode(),
]
PATHS += [b"lat\xedn", b"b/x", b"-rf", b"x b/x", b"end ", b"dev/null"]


def some_text(dice):
    return b"\n".join(dice.choices(LINES, k=dice.randrange(12))) + dice.choice([b"", b"\n"])


@pytest.mark.parametrize("seed", range(4))
def test_both_parsers_agree_with_git(tmp_path, seed):
    dice, history, tree = random.Random(seed), History(tmp_path / "r"), {}
    for number in range(12):
        files = {path: (dice.choice(["100644", "100755"]), some_text(dice)) for path in dice.sample(PATHS, 4)}
        files[dice.choice(PATHS)] = dice.choice([None, b"\0binary%d" % number, b"line\n" * 2000 + b"nul\0\n"])
        if tree and (free := [path for path in PATHS if path not in tree | files]):
            moved = dice.choice(sorted(tree))
            files |= {dice.choice(free): tree[moved], moved: None}
        tree = {path: content for path, content in (tree | files).items() if content is not None}
        history.commit(f"Step {number}", files)
    repository = Repository(history.path)
    for commit in repository.read(repository.commits["commit"]):
        assert parse_diff(commit.diff) == list(commit.files)
        numbers = history.git("show", "--format=", "--numstat", "-M", commit.id).splitlines()
        ours = [(str(f.added), str(f.deleted)) for f in commit.files]
        assert ours == [tuple(line.replace("-", "0").split("\t")[:2]) for line in numbers]
        quoted = parse_diff(history.git("show", "--format=", "-M", commit.id))
        assert [(f.path, f.old_path, f.status) for f in quoted] == [
            (f.path, f.old_path, f.status) for f in commit.files
        ]
        assert {f.path for f in commit.files} <= {p.replace(b"\xed", "í".encode()).decode() for p in PATHS}


def test_plain_diffs_have_exact_counts():
    dice = random.Random(0)
    for _ in range(300):
        text, expected = "From: a mail\n\n---\n x | 2 +-\n\n", []
        for name in ("one.c", "two words.c"):
            old, new = (some_text(dice).decode("latin-1").split("\n") for _ in range(2))
            diff = list(
                difflib.unified_diff(
                    old, new, f"a/{name}", f"b/{name}", "2024", "2025", dice.randrange(4), ""
                )
            )
            text += "".join(line + "\n" for line in diff)
            marks = [line[0] for line in diff[2:]]
            expected += [(name, marks.count("+"), marks.count("-"))] if diff else []
        assert [(f.path, f.added, f.deleted) for f in parse_diff(text + "-- \n2.39\n")] == expected


def test_any_text_parses_and_nothing_is_invented():
    dice = random.Random(1)
    pieces = [
        "diff --git ",
        "a/x b/x",
        '"a/\\9',
        '"',
        "\n",
        "\n",
        "\n--- ",
        "\n+++ ",
        "\n@@ -1,2 +1,9 @@",
        "\n+",
        "\n-",
    ]
    pieces += [
        "\nrename to ",
        "\0",
        "\udc80",
        "\r",
        "/dev/null",
        "\\377",
        "\n@@ -1,99999999999999999999 +1 @@",
    ]
    for _ in range(2000):
        text = "".join(dice.choices(pieces, k=dice.randrange(25)))
        files = parse_diff(text)
        assert sum(file.added + file.deleted for file in files) <= text.count("\n")
        assert all(line in text for file in files for line in file.text.split("\n"))


def test_a_patch_saved_on_windows():
    patch = "diff --git a/x.c b/x.c\r\n--- a/x.c\r\n+++ b/x.c\r\n@@ -1,2 +1,2 @@\r\n\r\n-a\r\n+b\r\n"
    assert [(f.path, f.added, f.deleted) for f in parse_diff(patch)] == [("x.c", 1, 1)]


def test_caps_hold_and_keep_a_small_fix(tmp_path):
    dice, history = random.Random(2), History(tmp_path / "r")
    for number in range(5):
        names = dice.choices(
            ["big.c", "yarn.lock", "vendor/x.go", "notes.md", "a.min.js"], k=dice.randrange(100)
        )
        counts = {f"{number}/{at:03}/{name}": dice.randrange(20, 400) for at, name in enumerate(names)}
        files = {path: ("x" * dice.choice([30, 80, 900]) + "\n") * count for path, count in counts.items()}
        commit = history.commit("Add much", files | {f"{number}/z/fix.c": "check\n" * 3})
        [kept] = Repository(history.path).read(commit)
        *others, fix = kept.files
        assert len(kept.diff) <= 64_000 and fix.lines() == ["+check"] * 3 and not fix.truncated
        assert {file.path: file.added for file in others} == counts
        assert all(file.truncated for file in others if len(file.lines()) < file.added)


@pytest.mark.parametrize(
    ("text", "plain", "aware"),
    [
        ("__init__", ["__init__"], ["init"]),
        ("the XMLHttp", ["the", "xmlhttp"], ["xmlhttp", "xml", "http"]),
        ("utf8_len", ["utf8_len"], ["utf8_len", "utf", "len"]),
        ("x" * 65 + " ___ i", ["___", "i"], []),
    ],
)
def test_tokens(text, plain, aware):
    assert (words(text), code_words(text)) == (plain, aware)
