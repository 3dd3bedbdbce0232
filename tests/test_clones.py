"""Cached clones and the cache itself, on other people's machines."""

import os
import shutil
import subprocess
import sys
import warnings

import pytest
from histories import History

import patchholmes as ph
from patchholmes._history.clones import fetch, parse_remote
from patchholmes._history.git import locate, read_refs
from patchholmes.corpus.repository import Repository
from patchholmes.errors import InputError
from patchholmes.evaluate.runs import batch
from patchholmes.settings import Settings


@pytest.fixture
def settings(tmp_path):
    return Settings(cache=tmp_path / "cache", workers=1)


@pytest.fixture
def upstream(tmp_path):
    history = History(tmp_path / "upstream")
    history.commit("Begin", {"a.py": "pass\n"})
    return history


def follow(upstream, settings):
    "The clone's folder and its head, after a fetch that had nothing to complain of."
    folder, notes = fetch(parse_remote(upstream.path.as_uri()), settings)
    assert notes == []
    return folder, read_refs(locate(folder))["HEAD"]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("old_branch", ["kept", "deleted"])
def test_a_clone_follows_the_default_branch(upstream, settings, old_branch):
    upstream.git("branch", "0.x", "main")
    follow(upstream, settings)
    head = upstream.commit("Go on", branch="trunk", parents=[upstream.tips["main"]])
    upstream.git("symbolic-ref", "HEAD", "refs/heads/trunk")
    if old_branch == "deleted":
        upstream.git("branch", "-D", "main")
    assert follow(upstream, settings)[1] == head


def test_a_clone_recovers_from_a_killed_fetch(upstream, settings):
    upstream.git("tag", "dropped")
    folder, _ = follow(upstream, settings)
    names = ["refs/heads/main.lock", "packed-refs.lock", "packed-refs.new", "objects/pack/tmp_pack_1"]
    for name in names:
        (folder / name).touch()
    upstream.git("tag", "-d", "dropped")
    head = upstream.commit("Go on")
    assert follow(upstream, settings)[1] == head
    assert not any((folder / name).exists() for name in names)


def test_the_users_name_for_a_remote_changes_nothing(upstream, settings, tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[clone]\ndefaultRemoteName = theirs\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "theirs" not in (follow(upstream, settings)[0] / "config").read_text()


@pytest.mark.parametrize("cause", ["Permission denied (publickey)", "Host key verification failed"])
def test_the_cause_that_ssh_gives_is_shown(settings, tmp_path, monkeypatch, cause):
    ssh = script(tmp_path / "ssh", f"printf 'A banner\\r\\n{cause}.\\r\\n' >&2; exit 255")
    monkeypatch.setenv("GIT_SSH_COMMAND", str(ssh))
    with pytest.raises(InputError) as error:
        Repository("git@example.invalid:acme/shelf.git", settings)
    assert str(error.value).endswith(f": {cause}.")


def test_another_users_clone_opens_where_git_ignores_the_command_line(upstream, tmp_path, monkeypatch):
    "As git does from 2.30.3 to 2.37."
    drop = 'if [ "$1" = -c ]; then shift 2; fi'
    script(tmp_path / "bin/git", f'{drop}\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    assert read_refs(locate(upstream.path))["HEAD"] == upstream.tips["main"]


def test_a_read_only_cache_serves_a_batch(upstream, settings, tmp_path):
    cases = [{"id": "X-1", "repo": str(upstream.path), "description": "A flaw in a.py"}]
    batch(cases, tmp_path / "first.jsonl", settings)
    (settings.cache_dir / "locks").touch()  # root ignores permissions
    subprocess.run(["chmod", "-R", "a-w", settings.cache_dir], check=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            assert batch(cases, tmp_path / "second.jsonl", settings)["errors"] == 0
    finally:
        subprocess.run(["chmod", "-R", "u+w", settings.cache_dir], check=True)
    assert (tmp_path / "first.jsonl").read_text() == (tmp_path / "second.jsonl").read_text()


@pytest.mark.parametrize("history", ["short", "long"])  # a long one has much to say to git, too
def test_a_full_cache_is_named_with_the_remedy(upstream, settings, history):
    path = upstream.path if history == "short" else ph.practice().path
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))"
    code = f"import sys; from patchholmes._cli.main import main; {limit}; main(sys.argv[1:])"
    command = [sys.executable, "-B", "-c", code, "index", path, "--set", f"cache={settings.cache}"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert settings.cache in said and "Free some space" in said and "PATCHHOLMES_CACHE" in said
    assert not list(settings.cache_dir.rglob("*.part"))


def test_a_clone_that_fills_the_cache_says_so(upstream, settings, tmp_path, monkeypatch):
    said = "fatal: write error: No space left on device\\nfatal: index-pack failed"
    script(tmp_path / "bin/git", f"printf '{said}' >&2; exit 128")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(InputError, match=r"clones, in the cache: No space left on device\. Free some space"):
        follow(upstream, settings)
