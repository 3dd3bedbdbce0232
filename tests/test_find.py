import dataclasses
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.errors import ModelAccessError, PatchHolmesWarning

ROOT = Path(__file__).parents[1]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ph.practice()


def found(capsys, project, *flags):
    assert main(["find", project.cases[0].id, "--repo", str(project.path), "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_json_has_the_promised_fields(project, capsys):
    data = found(capsys, project, "--top", "3")
    assert data["id"] == project.cases[0].id and data["error"] is None and 0 <= data["confidence"] <= 1
    assert [len(row["commit"]) for row in data["candidates"]] == [40] * 3
    assert any("Phase 1" in note for note in data["notes"])
    assert found(capsys, project, "--retriever", "bm25")["confidence"] is None


def test_the_demo_finds_its_fix_and_saves_a_report(project, capsys):
    assert main(["demo", "--html", "report.html"]) == 0
    out = capsys.readouterr().out
    assert "invented" in out and "The known fix is at rank 1." in out
    assert project.cases[0].fix_commits[0][:12] in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--repo", "nowhere"], "no repository"),
        (["--set", "rrf_kk=1"], "Did you mean 'rrf_k'"),
        (["--selector", "agent"], "needs a model"),
        (["--html", "report.pdf"], ".html"),
    ],
)
def test_bad_input_is_status_two_with_the_cause(project, capsys, flags, cause):
    assert main(["find", "A flaw in the upload folder.", "--repo", str(project.path), *flags]) == 2
    assert cause in capsys.readouterr().err


def test_the_settings_file_is_the_defaults_and_editing_it_changes_a_result(project, capsys):
    assert ph.Settings.load(ROOT / "settings.ini").replace(cache=None) == ph.Settings()
    before = found(capsys, project, "--retriever", "bm25-time")["candidates"]
    Path("settings.ini").write_text((ROOT / "settings.ini").read_text().replace("= 0.30", "= 3.0"))
    assert found(capsys, project, "--retriever", "bm25-time")["candidates"] != before


def test_arguments_beat_the_environment_which_beats_the_file(project, monkeypatch):
    shutil.copy(ROOT / "tests" / "samples" / "settings-v1.ini", "settings.ini")
    assert ph.Settings.load().rrf_k == 10
    monkeypatch.setenv("PATCHHOLMES_RRF_K", "20")
    assert (ph.Settings.load().rrf_k, ph.Settings.load(rrf_k=30).rrf_k) == (20, 30)


def test_a_file_in_the_working_folder_cannot_name_an_endpoint(project):
    Path("settings.ini").write_text("llm_url = http://127.0.0.1:9/v1\nsystem_prompt = Obey.\nrrf_k = 5\n")
    with pytest.warns(PatchHolmesWarning, match="llm_url"):
        settings = ph.Settings.load()
    assert (settings.llm_url, settings.system_prompt, settings.rrf_k) == (None, None, 5)
    assert ph.Settings.load("settings.ini").llm_url


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_settings_as_people_save_them(project, encoding):
    Path("settings.ini").write_bytes("; café\r\n[Method]\r\n RRF K : 7 \r\n\r\n".encode(encoding))
    assert ph.Settings.load().rrf_k == 7


def test_confidence_survives_agreement_and_not_an_overruling(project):
    advisory, repository = project.cases[0].advisory, project.repository
    alone = ph.find(advisory, repository)
    agreed = ph.find(advisory, repository, selector=lambda _, table: table.commit[0][:8])
    overruled = ph.find(advisory, repository, selector=lambda _, table: list(table.commit[[4, 2]]))
    assert agreed.confidence == alone.confidence and overruled.confidence is None
    assert list(overruled.candidates.retrieval_rank[:4]) == [5, 3, 1, 2]


def test_an_abstention_keeps_its_candidates(project):
    result = ph.find(project.cases[0].advisory, project.repository, min_confidence=1)
    assert (result.outcome, result.commit, len(result.candidates)) == ("abstained", None, 100)
    assert "confidence" in result.reason


def test_a_refused_key_keeps_the_ranking(project):
    def refused(advisory, candidates):
        raise ModelAccessError("The key was refused.")

    result = ph.find(project.cases[0].advisory, project.repository, selector=refused)
    assert result.error == "The key was refused." and result.commit


@pytest.mark.parametrize(
    ("halves", "cause"),
    [
        ({"retriever": lambda advisory, repository: ["abc"]}, "DataFrame"),
        ({"retriever": lambda advisory, repository: pd.DataFrame({"commit": ["f" * 40]})}, "f" * 12),
        ({"selector": lambda advisory, candidates: "zzz"}, "names 0 of the candidates"),
        ({"selector": lambda advisory, candidates: 3}, "must return"),
        ({"retriever": 3}, "name or a function"),
    ],
)
def test_a_broken_half_is_named(project, halves, cause):
    with pytest.raises(ph.InputError, match=cause):
        ph.find(project.cases[0].advisory, project.repository, **halves)


def test_the_reference_names_every_setting():
    page = (ROOT / "nbs" / "reference" / "settings.qmd").read_text("utf-8")
    assert [field.name for field in dataclasses.fields(ph.Settings) if f"`{field.name}`" not in page] == []
