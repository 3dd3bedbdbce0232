"""Whether a tree has a fix: the kinds of fix, the kinds of target, and copies that were changed."""

import difflib
import io
import json
import os
import random

import pytest
from histories import History

import patchholmes as ph
from patchholmes._cli.main import main

OLD = """\
import os

def open_upload(folder, name):
    "The file that a user sent."
    path = os.path.join(folder, name)
    return open(path, 'rb')

def remove_upload(folder, name, log):
    log.info('removing', name)
    os.remove(os.path.join(folder, name))
"""
HALF = OLD.replace(
    "    return open", "    if escapes_folder(path, folder):\n        raise Refused(name)\n    return open"
)
NEW = HALF.replace("os.remove(os.path.join(folder, name))", "os.remove(checked_path(folder, name))")


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    made = History(tmp_path_factory.mktemp("contains") / "upstream")
    made.git("tag", "v1.0", made.commit("Start", {"app/uploads.py": OLD}))
    files = {"app/uploads.py": NEW, "tests/test_uploads.py": "assert refused('..')\n", "NEWS": "Safer.\n"}
    made.fix = made.commit("Refuse names that escape the upload folder", files)
    made.git("tag", "v1.1", made.fix)
    return made


def tree(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


COPIES = {
    "in place": lambda text: {"app/uploads.py": text},
    "vendored": lambda text: {
        "third_party/shelf/uploads.py": text,
        "uploads.py": "print('another project')\n" * 9,
    },
    "in another file": lambda text: {"all_in_one.py": f"import sys\n{text}print(sys.argv)\n"},
    "reformatted": lambda text: {"uploads.py": text.replace("'", '"').replace(", ", ",  # note\n\t")},
    "saved on Windows": lambda text: {"uploads.py": text.replace("\n", "\r\n").encode("utf-16")},
}


@pytest.mark.parametrize("copy", COPIES)
def test_copies(upstream, tmp_path, copy):
    patch = upstream.git("format-patch", "-1", "--stdout") + "\n"
    for verdict, text in {"absent": OLD, "partial": HALF, "present": NEW}.items():
        folder = tree(tmp_path / verdict, COPIES[copy](text))
        assert ph.contains(upstream.fix, upstream.path, folder).verdict == verdict
        assert ph.contains(patch, target=folder).verdict == verdict


def test_the_lines_that_decided_it(upstream, tmp_path, capsys):
    arguments = ["contains", upstream.fix[:8], "--repo", str(upstream.path), "--target"]
    arguments.append(str(tree(tmp_path, {"lib/uploads.py": HALF})))
    assert main([*arguments, "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    first = answer["edits"][0]
    assert (answer["verdict"], answer["commits"]) == ("partial", [upstream.fix])
    assert (first["state"], first["path"], first["line"]) == ("absent", "lib/uploads.py", 12)
    assert first["added"] == ["    os.remove(checked_path(folder, name))"]
    assert main(arguments) == 0 and "absent   lib/uploads.py:12" in capsys.readouterr().out


def test_revisions_forks_and_advisories(upstream, tmp_path):
    assert [ph.contains("v1.1", upstream.path, tag).verdict for tag in ("v1.0", "v1.1")] == [
        "absent",
        "present",
    ]
    upstream.git("clone", "--bare", "--branch=v1.0", ".", tmp_path / "fork")
    assert ph.contains(upstream.fix, upstream.path, tmp_path / "fork").verdict == "absent"
    text = "Path traversal in open_upload before 1.1"
    linked = ph.contains(ph.Advisory(text, commits=(upstream.fix,)), upstream.path, "v1.0")
    assert (linked.verdict, linked.commits) == ("absent", (upstream.fix,))
    guessed = ph.contains(text, upstream.path, "v1.0")  # among two commits the ranker is not sure
    assert (guessed.verdict, guessed.commits) == ("unknown", (upstream.fix,))


def test_what_is_no_sign_of_the_fix(upstream, tmp_path):
    def verdict(name, files):
        return ph.contains(upstream.fix, upstream.path, tree(tmp_path / name, files)).verdict

    assert verdict("unrelated", {"app/uploads.py": "def add(a, b):\n    return a + b + 1 + 2\n"}) == "unknown"
    assert (
        verdict("commented", {"uploads.py": OLD + "".join(f"# {line}\n" for line in NEW.split("\n"))})
        == "absent"
    )
    assert verdict("two copies", {"a/uploads.py": NEW, "b/uploads.py": OLD}) == "partial"


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.c", "for (i = 0; i <= n; i++) copy(i);\n", "for (i = 0; i < n; i++) copy(i);\n"),
        ("a.c", "free(p);\nlog(p);\nreturn done;\n", "log(p);\nfree(p);\nreturn done;\n"),
        ("a.go", "x := load(a)\neval(x)\nreturn x, nil\n", "x := load(a)\nreturn x, nil\n"),
        ("a.py", "if ok:\n    log(user)\ngrant(user)\n", "if ok:\n    log(user)\n    grant(user)\n"),
        ("run me.sh", "cd /srv\nrm -r $folder\n", 'cd /srv\nrm -r "$folder"\n'),
        ("go.mod", "module a\nrequire b v1.2.3\n", "module a\nrequire b v1.2.4\n"),
        ("lib/guard.rb", None, "def guard(name)\n  raise Refused if name.empty?\nend\n"),
        ("web/debug.php", "<?php eval($_GET['code']); echo 'done';\n", None),
    ],
)
def test_small_fixes(tmp_path, path, old, new):
    made = History(tmp_path / "made")
    start = made.commit(
        "Start", {"lib/README": "Hello\n", "web/README": "Hello\n"} | ({path: old} if old else {})
    )
    fix = made.commit("Fix", {path: new})
    assert [ph.contains(fix, made.path, one).verdict for one in (start, fix)] == ["absent", "present"]


def test_a_series_whose_second_patch_rewrites_the_first(tmp_path):
    made, better = (
        History(tmp_path / "made"),
        HALF.replace("escapes_folder(path, folder)", "not inside(real(path))"),
    )
    ids = [made.commit("Change", {"uploads.py": text}) for text in (OLD, HALF, better)]
    series = made.git("format-patch", "-2", "--stdout") + "\n"
    assert [ph.contains(series, made.path, one).verdict for one in ids] == ["absent", "partial", "present"]


def test_a_patch_reads_nothing_outside_the_target(upstream, tmp_path):
    tree(tmp_path, {"uploads.py": NEW, "inside/README": "Hello\n"})
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "inside" / "uploads.py")
    patch = upstream.git("show", "--", "app").replace("app/uploads.py", "../uploads.py") + "\n"
    assert ph.contains(patch, target=tmp_path / "inside").verdict == "unknown"


@pytest.mark.parametrize(
    ("fix", "target", "cause"),
    [
        ("abcdef1", "v1.0", "not a commit"),
        ("missing.patch", "v1.0", "Cannot read"),
        (b"no diff", "v1.0", "no unified diff"),
        ("v1.1", "v1.O", "no folder v1.O"),
        ("v1.1", "", "A target is"),
    ],
)
def test_bad_input(upstream, fix, target, cause):
    with pytest.raises(ph.InputError, match=cause):
        ph.contains(fix, upstream.path, target)


def diff(path, old, new, context=3):
    lines = difflib.unified_diff(
        old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}", n=context
    )
    return "".join(lines)


EDITS = {  # a function's body, as it is and as a fix leaves it
    "c": [
        (
            "    copy(out, in, size);\n",
            "    if (size > MOST)\n        return -1;\n    copy(out, in, size);\n",
        ),
        ("    strcpy(out, in);\n", "    strlcpy(out, in, size);\n"),
        ("    free(out);\n    note(out);\n", "    note(out);\n    free(out);\n"),
        ("    note(in);\n    system(in);\n", "    note(in);\n"),
        ("    if (bad(in));\n        return -1;\n", "    if (bad(in))\n        return -1;\n"),
        ("    size = size + 1 * 4;\n", "    size = (size + 1) * 4;\n"),
        ('    split(in, " ;");\n', '    split(in, ";");\n'),
    ],
    "py": [
        ("    run(name)\n", "    if unsafe(name):\n        raise Refused\n    run(name)\n"),
        (
            "    if ok(name):\n        log(name)\n    grant(name)\n",
            "    if ok(name):\n        log(name)\n        grant(name)\n",
        ),
        ("    log(name)\n    eval(name)\n", "    log(name)\n"),
        ("    allow(('admin'))\n", "    allow(('admin',))\n"),
        ("    MIN_VERSION = '1.0.0'\n", "    MIN_VERSION = '1.2.0'\n"),
    ],
    "yml": [
        ("  verify: false\n", "  verify: true\n"),
        ("  auth:\n    user: a\n  required: true\n", "  auth:\n    user: a\n    required: true\n"),
    ],
}
FRAMES = {
    "c": "int step_%d(char *out, char *in, int size)\n{\n%s    return size;\n}\n\n",
    "py": "def step_%d(name):\n%s    return name\n\n\n",
    "yml": "service_%d:\n%s  port: 80\n",
}


@pytest.mark.parametrize("seed", range(6))
def test_no_share_may_be_missing(tmp_path, seed):
    """Take any edit out of a generated fix, or add an unfixed copy, and the verdict is not `present`."""
    chance = random.Random(seed)
    sites = [(kind, *chance.choice(EDITS[kind])) for kind in chance.choices(list(EDITS), [3, 2, 1], k=14)]
    edited = set(chance.sample(range(len(sites)), 9))  # the others are look-alikes, on either side already
    others = {number for number in range(len(sites)) if number not in edited and chance.random() < 0.5}

    def files(fixed, folder=""):
        texts = {}
        for number, (kind, old, new) in enumerate(sites):
            body = FRAMES[kind] % (number, new if number in fixed | others else old)
            texts[f"{folder}src/app.{kind}"] = texts.get(f"{folder}src/app.{kind}", "") + body
        return texts

    made = History(tmp_path / "made")
    made.commit("Start", files(set()))
    fix = made.commit("Fix", files(edited))
    repository, patch = ph.Repository(made.path), made.git("show") + "\n"
    place, ends = chance.choice(["", "vendor/lib/"]), chance.choice(["\n", "\r\n"])

    def verdicts(name, texts):
        folder = tree(tmp_path / name, {path: text.replace("\n", ends) for path, text in texts.items()})
        return ph.contains(fix, repository, folder).verdict, ph.contains(patch, target=folder).verdict

    assert verdicts("fixed", files(edited, place))[0] == "present"
    for number in edited:
        assert "present" not in verdicts(f"without {number}", files(edited - {number}, place))
    for number, copy in enumerate([set(), edited - {min(edited)}]):
        assert "present" not in verdicts(f"copy {number}", files(edited, place) | files(copy, "old/"))


HEAD = "int read_label(char *out, const char *in, int size)\n{\n    count_label(in, size);\n"
GUARD = "    if (size > LABEL_MAX)\n        return -1;\n"
COPY, TAIL = "    memcpy(out, in, size);\n", "    return size;\n}\n"
FLAWED, MENDED = HEAD + COPY + TAIL, HEAD + GUARD + COPY + TAIL


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    made = History(tmp_path_factory.mktemp("crate") / "crate")
    made.commit("Start", {"src/label.c": FLAWED})
    made.fix = made.commit("Check sizes", {"src/label.c": MENDED})
    return made


@pytest.mark.parametrize(
    "files",
    [
        {"src/label.c": HEAD + "    log(in);\n" + COPY + GUARD + TAIL},
        {"src/label.c": HEAD + "#if 0\n" + GUARD + "#endif\n" + COPY + TAIL},
        {"src/label.c": HEAD + "/*\n" + GUARD + "*/\n" + COPY + TAIL},
        {"src/label.c": MENDED.replace("LABEL_MAX", "LABEL_MAX * 2")},
        {"src/label.c": MENDED.replace("LABEL_MAX)", "LABEL_MAX);")},
        {"src/label.c": MENDED + FLAWED.replace("read_label", "read_old_label")},
        {"src/label.c": MENDED, "all.c": "int first;\n" * 99 + FLAWED},
        {"src/label.c": MENDED, "lib/Label.cpp": FLAWED},
        {"src/label.c": MENDED, "old/label.c": FLAWED.replace("memcpy", "bcopy")},
        {"src/label.c": MENDED, "old/label.c": FLAWED + " " * 20_000_001},
    ],
)
def test_what_only_looks_fixed(crate, tmp_path, files):
    folder = tree(tmp_path, files)
    assert ph.contains(crate.fix, crate.path, folder).verdict != "present"
    assert ph.contains(diff("src/label.c", FLAWED, MENDED), target=folder).verdict != "present"


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_links_are_followed_or_reported(crate, tmp_path):
    tree(tmp_path, {"product/src/label.c": MENDED, "store/crate/src/label.c": FLAWED})
    product = tmp_path / "product"
    (product / "again").symlink_to(product)
    assert ph.contains(crate.fix, crate.path, product).verdict == "present"
    (product / "label.c").symlink_to(tmp_path / "gone.c")
    answer = ph.contains(crate.fix, crate.path, product)
    assert answer.verdict == "unknown" and "label.c" in answer.notes[0]
    (product / "vendor").symlink_to(tmp_path / "store")
    assert ph.contains(crate.fix, crate.path, product).edits[0]["path"] == "vendor/crate/src/label.c"


def test_a_bump_does_not_count_and_a_binary_file_does(tmp_path):
    def files(version="1.0.1", on="true", rules=b"\0new", name="setup.php.txt"):
        app = f'import server\n__version__ = "{version}"\n'
        return {
            "app.py": app,
            "web.xml": f'<filter on="{on}"/>\n',
            "rules.dat": rules,
            name: "<?php setup();\n",
        }

    made = History(tmp_path / "made")
    made.commit("Start", files("1.0.0", "false", b"\0old", "setup.php"))
    fix = made.commit("Fix", files() | {"setup.php": None})
    for number, (changes, verdict) in enumerate(
        [
            ({"version": "1.0.0"}, "present"),
            ({"on": "false"}, "partial"),
            ({"rules": b"\0old"}, "partial"),
            ({"rules": b"\0other"}, "unknown"),
            ({"name": "setup.php"}, "partial"),
        ]
    ):
        assert ph.contains(fix, made.path, tree(tmp_path / str(number), files(**changes))).verdict == verdict


@pytest.mark.parametrize(
    "spoil",
    [
        lambda patch: patch.replace("char *in, int", "char *in,\nint"),
        lambda patch: patch[: patch.index("+        return")],
        lambda patch: patch + "+    check_again(size);\n",
        lambda patch: patch + "> @@ -9,2 +11,3 @@\n>  a\n> +b\n>  c\n",
    ],
)
def test_a_damaged_patch_is_refused(tmp_path, spoil):
    with pytest.raises(ph.InputError, match="damaged"):
        ph.contains(spoil(diff("label.c", FLAWED, MENDED)), target=tree(tmp_path, {"label.c": MENDED}))


def test_standard_input_has_a_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream := io.BytesIO(b"+" * 21_000_000)))
    assert main(["contains", "-", "--target", str(tmp_path)]) == 2
    assert "20,000,000" in capsys.readouterr().err and stream.tell() == 20_000_001


def test_the_fix_must_be_known(crate, tmp_path):
    crate.git("clone", "--depth=1", crate.path.as_uri(), tmp_path / "shallow")
    assert "shallow" in ph.contains(crate.fix, tmp_path / "shallow", crate.path).explanation
    project = ph.practice().repository
    assert ph.contains("A race in the billing portal's tax tables.", project).verdict == "unknown"


def test_the_series_the_flaws_age_and_what_the_fix_builds_on(tmp_path):
    made, moved = History(tmp_path / "made"), COPY.replace("memcpy", "memmove")
    made.git("tag", "v1.0.0", made.commit("Start", {"label.c": FLAWED}))
    needed = made.commit("Allow overlapping labels", {"label.c": HEAD + moved + TAIL})
    made.git("tag", "v1.1.0", needed)
    fix = made.commit("Check sizes (CVE-2099-0001)", {"label.c": HEAD + GUARD + moved + TAIL})
    made.git("tag", "v1.1.1", fix)
    late = made.commit(
        "End labels (CVE-2099-0001)", {"label.c": f"{HEAD}{GUARD}{moved}    out[size] = 0;\n{TAIL}"}
    )
    record = ph.Advisory("An overflow in read_label.", "CVE-2099-0001", commits=(fix,), introduced=("1.1.0",))

    half = ph.contains(record, made.path, "v1.1.1")
    assert half.series == ({"commit": fix, "verdict": "present"}, {"commit": late, "verdict": "absent"})
    assert half.verdict == "partial" and f"{late[:12]} is absent" in half.explanation
    flawed, older = (ph.contains(record, made.path, tag) for tag in ("v1.1.0", "v1.0.0"))
    assert (flawed.verdict, flawed.older_than_flaw, flawed.builds_on) == ("absent", False, ())
    assert (older.verdict, older.older_than_flaw, older.builds_on) == ("absent", True, (needed,))
    assert ph.contains(fix, made.path, tree(tmp_path / "copy", {"lib/label.c": FLAWED})).builds_on == (
        needed,
    )
    refused = ph.validate(made.git("show", fix) + "\n", record, made.path, base="v1.0.0")
    assert refused.verdict == "fail" and needed[:12] in refused.notes[0]
