"""Likely files, and the earlier systems behind the retriever's seam."""

import json
import subprocess

import numpy as np
import pytest
from mock_embeddings import serve

from patchholmes._cli.main import main
from patchholmes.corpus.advisory import Advisory
from patchholmes.corpus.case import Case
from patchholmes.corpus.practice import practice
from patchholmes.corpus.repository import Repository
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate.baselines import PatchScoutStyle, SPFinderStyle, cross_validated
from patchholmes.evaluate.files import file_recall
from patchholmes.pipeline import find
from patchholmes.retrieve.files import likely_files

REPORT = "The widget overflows its buffer"


@pytest.fixture
def server():
    with serve(history_neighbours=1) as running:
        yield running


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The guide has the report's words. `core.c` had a like fix. `later.c` comes after the fix."""
    folder = tmp_path_factory.mktemp("project")
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    steps = [
        ("Start", "core.c", "int size;"),
        ("Write a guide", "guide.md", "A widget has a buffer."),
        ("Stop an overflow of the widget", "core.c", "long size;"),
        ("Add options", "cli.c", "int flags;"),
        (REPORT, "core.c", "size_t size;"),
        (f"{REPORT} again", "later.c", REPORT),
    ]
    for message, path, text in steps:
        (folder / path).write_text(text)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-q", "--no-gpg-sign", "-m", message], check=True)
    return Repository(folder)


def case_of(project, revision, text=REPORT):
    return Case(f"TEST-{revision}", project.source, Advisory(text), (project.resolve(revision),))


def test_only_what_the_revision_contains_is_used(project, server):
    table = likely_files(REPORT, project, server.settings, revision="HEAD~2")
    assert table["path"].tolist() == ["guide.md", "core.c", "cli.c"]
    assert np.allclose(table["score"], [0.6, 0.4, 0])
    assert len(server.texts) == 1 + 4 and not any("again" in text for text in server.texts)


def test_solved_cases_can_be_the_history(project, server):
    cases = [case_of(project, "HEAD~2", "A widget flaw"), case_of(project, "HEAD"), *practice().cases]
    settings = server.settings.replace(history_weight=1)
    table = likely_files(REPORT, project, settings, revision="HEAD~1", history=cases)
    assert table["path"][table["score"] > 0].tolist() == ["cli.c"]
    with pytest.warns(PatchHolmesWarning, match="only BM25"):
        assert not likely_files(REPORT, project, settings, history=practice().cases)["history_score"].any()


def test_recall_is_measured_before_the_fix(project, server):
    rows = file_recall([case_of(project, "HEAD~1")], settings=server.settings, alphas=[0.4, 0.6], ks=[1, 2])
    assert rows["recall@1"].tolist() == [0, 0, 1, 0, 1]
    assert rows["recall@2"].tolist() == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "content"),
    [("issue.md", f"# Crash\n\n{REPORT}\n"), ("issue.json", json.dumps({"title": "Crash", "body": REPORT}))],
)
def test_the_command_reads_an_issue(project, server, tmp_path, capsys, name, content):
    (tmp_path / name).write_text(content)
    options = ["--set", f"embed_url={server.settings.embed_url}", "--top", "2", "--json"]
    assert main(["files", str(tmp_path / name), "--repo", project.source, *options]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["revision"] == project.resolve("HEAD")
    assert [row["rank"] for row in data["files"]] == [1, 2] and data["files"][0]["path"] == "later.c"


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--alpha", "2"], "history_weight cannot be"), (["--revision", "nope"], "not a commit")],
)
def test_the_command_names_bad_input(project, capsys, options, message):
    assert main(["files", REPORT, "--repo", project.source, *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("learner", [PatchScoutStyle, lambda: SPFinderStyle(depth=20)])
def test_a_learned_baseline_needs_fitting_and_then_fits_the_seam(learner, server):
    cases, repository = practice().cases[:6], practice().repository
    with pytest.raises(InputError, match="fit"):
        learner()(cases[1].advisory, repository)
    fitted = learner().fit(cases, settings=server.settings)
    result = find(cases[1].advisory, repository, server.settings, retriever=fitted)
    assert result.candidates["commit"][:3].isin(cases[1].fix_commits).any()


def test_cross_validation_never_learns_from_the_searched_repository(project):
    ours, others = [case_of(project, "HEAD~1")], practice().cases[:4]
    held_out = cross_validated(PatchScoutStyle(), [*ours, *others])(ours[0].advisory, project)
    assert held_out.equals(PatchScoutStyle().fit(others)(ours[0].advisory, project))
    assert not held_out.equals(PatchScoutStyle().fit([*ours, *others])(ours[0].advisory, project))
