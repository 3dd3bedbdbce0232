"""Repositories as they are."""

import http.server
import os
import shutil
import threading
import warnings

import pytest
from histories import History, git, lines, project

from patchholmes._history.clones import clone_folder, parse_remote
from patchholmes.corpus.repository import Repository
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.settings import Settings

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
SUBJECTS = ["Start", "Check bounds", "Write the docs", "Merge side", "Backport"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def history(tmp_path):
    return project(tmp_path / "project")


def everything(source):
    repository = Repository(source)
    commits = list(repository.read(repository.commits["commit"]))
    return commits, repository.index.patches(range(len(repository))), list(repository.files("main"))


def test_the_tables(history):
    repository = Repository(history.path)
    assert list(repository.commits["subject"]) == SUBJECTS
    del repository.commits["message"]  # changes only the copy that was handed out
    assert repository.commits["message"][1] == "Check bounds\n\nA body."
    assert repository.index.parents == [(), (0,), (0,), (2, 1), (0,)]
    assert repository.branches == history.tips
    assert repository.tags == {"v1.0": repository.commits["commit"][0]}
    assert [
        (repository.index.paths[r.path], r.added, chr(r.status))
        for r in repository.index.changes.itertuples()
    ][1:3] == [
        ("src/parse.c", 4, "A"),
        ("src/parse.c", 1, "M"),
    ]
    start, fix, docs, merge, backport = repository.index.change_ids(range(5))
    assert fix == backport and merge == 0 and len({start, fix, docs, merge}) == 4
    assert list(repository.index.having("code_diff", "bound")) == [1, 4]
    assert len(repository.index.having("code_diff", "absent")) == 0
    assert "+  checkBounds(length);" in repository.commit("main").diff  # a merge, against its first parent
    assert list(repository.bm25("diff", ["world"]).nonzero()[0]) == [2]


def test_which_refs_are_searched(history):
    start = history.git("rev-parse", "v1.0^{}")
    for name in ("refs/remotes/origin/next", "refs/tags/lone", "refs/pull/1/head", "detached"):
        commit = history.commit(name, branch="scratch", parents=[start])
        history.git("update-ref", "--no-deref", name.replace("detached", "HEAD"), commit)
    history.git("branch", "-D", "scratch")
    history.git("tag", "-a", "-m", "Nested", "nested", "v1.0")
    history.git("tag", "key", history.git("rev-parse", "main:README.md"))
    history.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/next")
    (history.path / ".git/refs/heads/broken").write_text("5e" * 20 + "\n")
    repository = Repository(history.path)
    assert list(repository.commits["subject"][5:]) == [
        "refs/remotes/origin/next",
        "refs/tags/lone",
        "detached",
    ]
    assert set(repository.tags) == {"v1.0", "nested", "lone"} and repository.tags["nested"] == start
    assert set(repository.branches) == {"main", "side", "1.x", "origin/next"}


def test_every_shape_of_checkout(history, tmp_path):
    history.git("reset", "--hard")
    history.git("worktree", "add", tmp_path / "linked", "side")
    history.git("clone", "--bare", ".", tmp_path / "with space.git")
    (tmp_path / "link").symlink_to(history.path / "src")
    shapes = ["project/src", "project/.git", "linked", "linked/src", "with space.git", "link"]
    for shape in shapes:
        assert list(Repository(tmp_path / shape).commits["subject"]) == SUBJECTS
    assert [Repository(tmp_path / shape).name for shape in shapes[:2]] == ["project", "project"]
    git(tmp_path / "with space.git", "symbolic-ref", "HEAD", "refs/heads/never-pushed")
    assert Repository(tmp_path / "with space.git").resolve("HEAD") == history.tips["main"]
    assert Repository(tmp_path / "linked").resolve("HEAD") == history.tips["side"]


def test_what_is_not_a_repository(history, tmp_path):
    History(tmp_path / "empty")
    (tmp_path / "folder").mkdir()
    (history.path / "untracked").mkdir()
    causes = {
        "empty": "is empty",
        "folder": "not a git",
        "projekt": "Did you mean 'project'",
        "project/.git/HEAD": "a file",
    }
    for name, cause in (causes | {"project/untracked": "not a git"}).items():
        with pytest.raises(InputError, match=cause):
            Repository(tmp_path / name)
    for source in (
        "",
        None,
        "--upload-pack=touch x",
        "ext::sh -c true",
        "ssh://-oProxyCommand=x/y",
        "a\0b",
        "x" * 5000,
    ):
        with pytest.raises(InputError):
            Repository(source)


def test_sha256(tmp_path):
    history = project(tmp_path / "r", "--object-format=sha256")
    commits, patches, _ = everything(history.path)
    assert [c.subject for c in commits] == SUBJECTS and len(commits[1].id) == 64
    assert "checkBounds" in commits[1].diff and "checkBounds" in patches[1]


def test_revisions(history, tmp_path):
    repository, fix = Repository(history.path), history.tips["side"]
    assert {repository.resolve(name) for name in (fix, fix[:7].upper(), "side", "main^2", " HEAD^2~0 ")} == {
        fix
    }
    assert [commit.id for commit in repository.read([fix[:8], fix, "side"])] == [fix] * 3
    for name in (
        "",
        f"--output={tmp_path}/x",
        "main:README.md",
        "main~9",
        "a\nb",
        ":/Start",
        "5e" * 20,
        "main..side",
    ):
        with pytest.raises(InputError, match="not a commit"):
            repository.commit(name)
    with pytest.raises(InputError, match="no commit"):
        list(repository.read(["5e" * 20]))


def test_odd_messages_dates_and_files(tmp_path):
    history = History(tmp_path / "r")
    history.commit(b"caf\xe9", {"old.c": lines("old", 20), "run": "x\n", "kind": "x\n"}, time=0)
    history.commit(
        "修正".encode("shift_jis"),
        {"old.c": None, "new.c": lines("old", 21)},
        encoding="Shift_JIS",
        time=4_100_000_000,
    )
    history.commit("", {"run": ("100755", "x\n"), "lib": ("160000", "5e" * 20), "logo": b"\0\1"}, time=5)
    history.commit(
        "Link", {"kind": ("120000", "run"), "data.json": "[1]," * 2_000_000, "z.c": "fix\n"}, encoding="rot13"
    )
    commits, patches, files = everything(history.path)
    assert [(c.subject, c.date.year) for c in commits] == [
        ("café", 1970),
        ("修正", 2099),
        ("", 1970),
        ("Link", 2020),
    ]
    assert [(f.path, f.old_path, f.status, f.added) for f in commits[1].files] == [("new.c", "old.c", "R", 1)]
    assert [(f.path, f.status, f.binary) for f in commits[2].files] == [
        ("lib", "A", False),
        ("logo", "A", True),
        ("run", "M", False),
    ]
    assert "+fix\n" in patches[3] and len(patches[3]) < 2000
    huge = Repository(history.path).commit("main").files[0]
    assert huge.truncated and huge.added == 1 and 1000 < len(huge.text) <= 200_000
    assert [path for path, _ in files] == ["new.c", "run", "z.c"]


def test_a_huge_renamed_file_counts_as_binary(tmp_path):
    history, line = History(tmp_path / "r"), "var a = 1;" * 900_000
    history.commit("Add", {"one.js": line})
    history.commit("Move", {"one.js": None, "two.js": line + "b", "z.c": "fix\n"})
    [commit] = Repository(history.path).read(["main"])
    assert [(f.path, f.status, f.binary, f.added) for f in commit.files] == [
        ("two.js", "R", True, 0),
        ("z.c", "A", False, 1),
    ]


def test_a_history_without_words(tmp_path):
    history = History(tmp_path / "r")
    history.commit("")
    repository = Repository(history.path)
    for field in ("message", "diff", "code_message", "code_paths", "code_diff"):
        assert list(repository.bm25(field, ["fix"])) == [0]
    assert repository.index.changes.empty and repository.index.patches([0]) == [""]


def test_configuration_changes_nothing_and_runs_nothing(history, tmp_path, monkeypatch, cache):
    history.commit("Attributes", {".gitattributes": "* diff=spy filter=spy\n"})
    history.git("reset", "--hard")
    expected = everything(history.path)
    shutil.rmtree(cache)
    spy = tmp_path / "hooks" / "reference-transaction"
    spy.parent.mkdir()
    spy.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    spy.chmod(0o755)
    history.git("replace", history.tips["side"], history.tips["1.x"])
    config = f"""
        [diff]\nexternal = {spy}\nnoprefix = true\ncontext = 0\nrenames = false\nsuppressBlankEmpty = true
        [diff "spy"]\ntextconv = {spy}\ncommand = {spy}\n[filter "spy"]\nsmudge = {spy}\nclean = {spy}
        [core]\nfsmonitor = {spy}\npager = {spy}\nhooksPath = {spy.parent}\nabbrev = 4\n[color]\nui = always
        [log]\nshowSignature = true\n[gpg]\nprogram = {spy}\n[i18n]\nlogOutputEncoding = UTF-16
    """
    (tmp_path / ".gitconfig").write_text(config)
    with open(history.path / ".git/config", "a") as file:
        file.write(config)
    (history.path / ".git/info/attributes").write_text("*.c -diff\n")
    variables = {
        "HOME": tmp_path,
        "GIT_EXTERNAL_DIFF": spy,
        "GIT_DIR": tmp_path,
        "GIT_DIFF_OPTS": "-u9",
        "LANGUAGE": "de",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(history.path)
    before = {path: path.stat().st_mtime_ns for path in history.path.rglob("*")}
    assert everything(".") == expected == everything(history.path.as_uri())
    Repository(".").export("main", tmp_path / "export")
    assert not (tmp_path / "ran").exists()
    assert before == {path: path.stat().st_mtime_ns for path in history.path.rglob("*")}


def test_a_shallow_clone_warns_and_heals(history, tmp_path):
    git(tmp_path, "clone", "--depth=1", "--branch=side", history.path.as_uri(), "shallow")
    with pytest.warns(PatchHolmesWarning, match="fix may be missing"):
        shallow = Repository(tmp_path / "shallow")
    assert (
        shallow.notes and shallow.commit("HEAD").parents == () and "README" in shallow.index.patches([0])[0]
    )
    git(tmp_path / "shallow", "fetch", "--unshallow")
    deep = Repository(tmp_path / "shallow")
    assert deep.cache_dir == shallow.cache_dir and "README" not in deep.index.patches([1])[0]


def test_a_missing_blob_costs_one_file_and_one_warning(tmp_path):
    history = History(tmp_path / "r")
    for number in range(3):
        history.commit(
            f"Step {number}", {"a.c": f"a{number}\n", "big.c": f"big{number}\n", "z.c": f"z{number}\n"}
        )
    blob = history.git("rev-parse", "main~1:big.c")
    (history.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.warns(PatchHolmesWarning, match="missing") as caught:
        commits, patches, _ = everything(history.path)
    assert len(caught) == 1
    assert [[(f.added, f.truncated, f.binary) for f in c.files][1] for c in commits] == [
        (1, False, False),
        *[(0, True, False)] * 2,
    ]
    assert (
        all(f"+a{n}" in patch and f"+z{n}" in patch for n, patch in enumerate(patches))
        and "big2" not in patches[2]
    )
    history.git("hash-object", "-w", "--stdin", data=b"big1\n")
    assert "+big2" in everything(history.path)[1][2]


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0", "tree:1"])
def test_a_partial_clone_downloads_nothing(history, tmp_path, left_out):
    history.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--bare", f"--filter={left_out}", history.path.as_uri(), "partial")
    before = sorted((tmp_path / "partial").rglob("*"))
    with pytest.warns(PatchHolmesWarning, match="partial") as caught:
        repository = Repository(tmp_path / "partial")
        assert repository.bm25("code_message", ["bound"]).argmax() == 1
        assert [commit.subject for commit in repository.read(repository.commits["commit"])] == SUBJECTS
        assert list(repository.files("main")) == []
    assert len(caught) == 1 and sorted((tmp_path / "partial").rglob("*")) == before
    assert list(repository.index.having("code_paths", "pars")) == (
        [0, 1, 4] if left_out == "blob:none" else []
    )
    everything = tmp_path / "partial/objects/pack/pack"  # `fetch --refetch` needs git 2.36
    history.git("pack-objects", "--all", everything, data=b"")
    assert "checkBounds" in Repository(tmp_path / "partial").index.patches([1])[0]


def test_files_and_export(tmp_path):
    history = History(tmp_path / "r")
    links = {"in": ("120000", "d/é f"), "out": ("120000", "../secret"), "up": ("120000", "in/../../..")}
    history.commit("Files", {"d/é f": "text\n", "run": ("100755", "x"), b"lat\xedn": "old", **links})
    repository, folder = Repository(history.path), tmp_path / "export"
    assert (repository.file("main", "d/é f"), repository.file("main", "latín")) == ("text\n", "old")
    with pytest.raises(InputError, match="no file"):
        repository.file("main", "d")
    repository.export("main", folder)
    assert (folder / "in").read_text() == "text\n" and os.access(folder / "run", os.X_OK)
    assert not (folder / "out").is_symlink() and not (folder / "up").is_symlink()
    with pytest.raises(InputError, match="not an empty folder"):
        repository.export("main", folder)


def test_a_url_is_cloned_then_followed(history, cache, tmp_path):
    url = history.path.as_uri()
    first = Repository.open(url)
    assert len(first) == 5 and len(list(cache.glob("clones/*.git"))) == 1 and Repository.open(url) is first
    history.commit("Later")
    history.git("branch", "-D", "1.x")
    assert list(Repository.open(url).commits["subject"]) == [*SUBJECTS[:4], "Later"]
    history.path.rename(tmp_path / "gone")
    with pytest.warns(PatchHolmesWarning, match="Could not update"):
        assert len(Repository(url)) == 5


def test_a_server_that_wants_a_password(cache, tmp_path, monkeypatch):
    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    prompt = tmp_path / "prompt"
    prompt.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    prompt.chmod(0o755)
    for name, value in {
        "GIT_ASKPASS": prompt,
        "SSH_ASKPASS": prompt,
        "no_proxy": "*",
        "HOME": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))
    with http.server.HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for user in ("", "me:secret@"):
            with pytest.raises(InputError, match="Cannot clone") as caught:
                Repository(f"http://{user}127.0.0.1:{server.server_port}/octo/cat")
            assert "secret" not in str(caught.value)
        with pytest.raises(InputError, match="offline"):
            Repository(f"http://127.0.0.1:{server.server_port}/octo/cat", Settings(offline=True))
        server.shutdown()
    assert not (tmp_path / "asked").exists() and not [
        path for path in cache.glob("clones/*") if path.is_dir()
    ]


def test_urls(history, cache):
    spellings = [
        "https://github.com/Octo/Cat.git/",
        "git@github.com:octo/cat",
        "HTTPS://www.github.com/octo/cat/commit/5e#x",
    ]
    assert len({clone_folder(parse_remote(url), Settings()) for url in spellings}) == 1
    assert parse_remote("https://gitlab.com/a/b/c/-/tree/main").web == "https://gitlab.com/a/b/c"
    for url in ("https://example.org/../../..", "file:///../x", "ssh://git@example.org:22/a/..%2f..\\b"):
        assert clone_folder(parse_remote(url), Settings()).resolve().parent == cache / "clones"
    assert Repository(history.path).commit_url("5e") is None
    history.git("remote", "add", "origin", "https://me:secret@github.com/octo/cat.git")
    repository = Repository(history.path)
    assert (repository.name, repository.commit_url("5e")) == (
        "octo/cat",
        "https://github.com/octo/cat/commit/5e",
    )


def test_a_live_repository_is_reused_until_a_ref_moves(history):
    first = Repository.open(history.path)
    assert Repository.open(history.path) is first and Repository.open(first) is first
    history.git("tag", "v2.0", "main")
    second = Repository.open(history.path)
    assert "v2.0" in second.tags and second.state != first.state
    history.commit("Later", branch="topic/deep", parents=[history.tips["main"]])
    assert len(Repository.open(history.path)) == 6


def test_jquery(real_repo):
    with warnings.catch_warnings(action="ignore"):
        commit = Repository(real_repo("jquery/jquery")).commit("b078a62")
    assert [file.path for file in commit.files] == ["src/ajax.js", "src/ajax/script.js", "test/unit/ajax.js"]
