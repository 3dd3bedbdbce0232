"""Whether a tree has a fix: the kinds of fix, the kinds of target, and copies that were changed."""

import json
import os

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
    "renamed": lambda text: {"uploads.py": text.replace("name", "title").replace("checked_", "my_checked_")},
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
    answer = ph.contains("Path traversal in open_upload before 1.1", upstream.path, "v1.0")
    assert (answer.verdict, answer.commits) == ("absent", (upstream.fix,))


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
