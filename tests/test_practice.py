import ast
import shutil
import subprocess
import sys

import pytest

import patchholmes as ph
from patchholmes._text import data_path
from patchholmes.errors import PatchHolmesError
from patchholmes.retrieve.retrievers import bm25, bm25_time, dense


def git(path, *arguments):
    return subprocess.check_output(["git", f"--git-dir={path}", *arguments], text=True, encoding="utf-8")


@pytest.fixture(scope="module")
def project():
    return ph.practice()


def test_the_history_has_what_the_lessons_need(project):
    repository = project.repository
    messages = repository.commits["message"]
    assert len(repository) >= 300 and len(repository.tags) >= 10
    assert set(repository.branches) == {"main", "1.x"}
    assert len(git(project.path, "rev-list", "--merges", "main").split()) >= 3
    cited = messages.str.extract(r"(?:cherry picked from|This reverts) commit (\w+)")[0].dropna()
    assert len(cited) >= 4 and set(cited) <= set(repository.commits["commit"])
    assert messages.str.contains("This reverts commit").any()
    assert git(project.path, "fsck", "--strict") == ""


@pytest.mark.parametrize("branch", ["main", "1.x"])
def test_the_code_is_python(project, branch):
    modules = [ast.parse(text) for path, text in project.repository.files(branch) if path.endswith(".py")]
    assert len(modules) > 20


def test_each_fix_is_new_in_its_release(project):
    assert [case.id for case in project.cases] == [f"DEMO-2024-{number:04}" for number in range(1, 19)]
    for case in project.cases:
        for fix in case.fix_commits:
            first = git(project.path, "tag", "--contains", fix, "--sort=version:refname").split()[0]
            assert [first] == [f"v{version}" for version in case.advisory.fixed_versions[-1:]] or (
                not case.advisory.fixed_versions
            )


def test_the_advisories_are_in_the_case_format(project):
    loaded = ph.load_cases(data_path("practice") / "advisories.jsonl")
    for theirs, ours in zip(loaded, project.cases, strict=True):
        assert theirs.to_dict() | {"repo": ours.repo} == ours.to_dict()


def test_words_alone_miss_many_and_time_rescues_some(project):
    def found(retriever):
        tops = [set(retriever(case.advisory, project.repository)["commit"][:3]) for case in project.cases]
        return sum(bool(top & set(case.fix_commits)) for top, case in zip(tops, project.cases, strict=True))

    assert 0 < found(bm25) < found(bm25_time) < len(project.cases) / 2


def test_the_users_git_setup_changes_nothing(project, tmp_path, monkeypatch):
    expected = git(project.path, "show-ref", "--head")
    config = "[init]\ndefaultBranch=trunk\n[core]\nautocrlf=true\n[fastimport]\nunpackLimit=99999\n"
    (tmp_path / ".gitconfig").write_text(config + "[commit]\ngpgSign=true\n[i18n]\ncommitEncoding=latin1\n")
    with monkeypatch.context() as patch:
        for name, value in {"HOME": tmp_path, "GIT_DEFAULT_HASH": "sha256", "TZ": "Asia/Tokyo"}.items():
            patch.setenv(name, str(value))
        patch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "elsewhere"))
        again = ph.practice(ph.Settings(cache=tmp_path / "a cache"))
    assert again.path != project.path
    assert git(again.path, "show-ref", "--head") == expected


def test_processes_can_build_it_at_once(project, tmp_path):
    code = "import sys, patchholmes as ph; print(ph.practice(ph.Settings(cache=sys.argv[1])).path)"
    jobs = [subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) for _ in "abc"]
    paths = {job.communicate()[0].decode().strip() for job in jobs}
    assert [job.returncode for job in jobs] == [0, 0, 0] and len(paths) == 1
    assert git(paths.pop(), "show-ref") == git(project.path, "show-ref")
    assert not list(tmp_path.rglob(".draft-*"))


@pytest.mark.parametrize("lost", ["objects", "refs/tags", "refs/heads"])
def test_a_damaged_copy_is_rebuilt(project, tmp_path, lost):
    settings = ph.Settings(cache=tmp_path)
    (ph.practice(settings).path / lost).rename(tmp_path / "lost")
    assert git(ph.practice(settings).path, "show-ref") == git(project.path, "show-ref")


def test_a_copied_cache_works_where_it_lands(project, tmp_path):
    shutil.copytree(project.path.parents[1], tmp_path / "practice")
    moved = ph.practice(ph.Settings(cache=tmp_path))
    assert moved.cases[0].repo.startswith(str(tmp_path))
    assert len(moved.repository) == len(project.repository)


def test_no_git_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PatchHolmesError, match="needs git"):
        ph.practice(ph.Settings(cache=tmp_path))


def test_the_stored_dense_leg_is_the_embedders():
    project = ph.practice()
    for case in project.cases[::6]:
        live = dense(case.advisory, project.repository).set_index("commit")["score"]
        stored = project.dense_leg[case.id]
        assert live[list(stored)].tolist() == pytest.approx(list(stored.values()), abs=0.06)
        assert len(stored.keys() & set(live.index[:100])) >= 85
