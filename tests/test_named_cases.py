"""The cases that have a name, with services on loopback and clones from local paths."""

import csv
import shutil
import time
from pathlib import Path

import pytest
from invented_records import CVE, REPO, cve_record, serving

import patchholmes as ph
from patchholmes._text import data_path
from patchholmes.errors import PatchHolmesError, PatchHolmesWarning
from patchholmes.evaluate import cases as module
from patchholmes.evaluate.cases import starter_case
from patchholmes.evaluate.runs import batch, load_run

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")


@pytest.fixture
def site(tmp_path, monkeypatch):
    "Every list names the practice project. `small` has one more CVE, of which there is no record."
    project = ph.practice()
    fix = project.cases[0].fix_commits[0]
    rows = ["id,repo,published,fix_commits,commits", f"{CVE},acme/shelf,2024-02-07,{fix},335"]
    (tmp_path / "starter-cases.csv").write_text("\n".join(rows))
    rows += [f"CVE-2099-0002,acme/shelf,,{fix},335", f"CVE-2099-0003,acme/shelf,,{fix},9000"]
    (tmp_path / "dev-cases.csv").write_text("\n".join(rows))
    monkeypatch.setattr(module, "data_path", lambda name: tmp_path / name)
    local = {"COUNT": "1", "KEY_0": f"url.{Path(project.path).as_uri()}.insteadOf", "VALUE_0": REPO}
    for name, value in local.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as site:
        text = f"{project.cases[0].advisory.description} Closed by {fix[:8]}."
        site.routes[f"/cve/cve/{CVE}"] = [cve_record(text=text, links=[f"{REPO}/commit/{fix}"])]
        services = {f"{name}_url": f"{site.url}/{name}" for name in ("cve", "osv", "nvd", "packages")}
        site.fix, site.settings = fix, ph.Settings(cache=tmp_path / "cache", offline=False, **services)
        yield site


def test_the_starter_cases_are_looked_up_and_cloned(site, capsys):
    [case] = ph.load_cases("starter", settings=site.settings)
    assert case.fix_commits == (site.fix,) and site.fix[:7] not in repr(case.advisory) + case.advisory.report
    assert case.advisory.published.year == 2024 and f"[1/1] {REPO}" in capsys.readouterr().err
    assert site.fix in ph.Repository(REPO, site.settings.replace(offline=True)).index.position


@pytest.mark.parametrize("offline", [True, False])
def test_a_teachers_cache_serves_months_later_with_no_request(site, tmp_path, monkeypatch, offline):
    cases = ph.load_cases("starter", settings=site.settings)
    shutil.move(tmp_path / "cache", tmp_path / "copy")
    site.requests.clear()
    later = time.time() + 100 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "none")
    student = site.settings.replace(cache=tmp_path / "copy", offline=offline)
    assert ph.load_cases("starter", settings=student) == cases == [starter_case(CVE, student)]
    assert site.requests == [] and list((tmp_path / "copy" / "clones").glob("*.git"))


@pytest.mark.parametrize("lacking", ["offline", "record", "clone"])
def test_a_lessons_case_says_what_it_needs(site, monkeypatch, capsys, lacking):
    if lacking == "record":
        site.routes[f"/cve/cve/{CVE}"] = [(400, b"", {})]
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "none")
    assert starter_case(CVE, site.settings.replace(offline=lacking == "offline")) is None
    assert f"needs the advisory {CVE}" in capsys.readouterr().out
    assert bool(site.requests) == (lacking != "offline")


def test_offline_with_an_empty_cache_names_the_way_out(site):
    with pytest.raises(PatchHolmesError, match=r'need a network once; "recorded"'):
        ph.load_cases("starter", settings=site.settings.replace(offline=True))


def test_a_missing_record_is_named_and_given_clones_are_used(site, tmp_path):
    shutil.copytree(ph.practice().path, tmp_path / "repos" / "acme" / "shelf")
    with pytest.warns(PatchHolmesWarning, match="Leaving out CVE-2099-0002,"):
        batch("small", tmp_path / "run.jsonl", site.settings, repos=tmp_path / "repos", retriever="bm25")
    assert [line["id"] for line in load_run(tmp_path / "run.jsonl")] == [CVE]
    assert not list((tmp_path / "cache").glob("clones/*"))


def test_the_starter_repositories_did_not_train_the_ranker():
    cases = ph.load_cases("starter", key_only=True)
    with open(data_path("training-cases.csv"), newline="") as file:
        trained = {row["repo"].lower() for row in csv.DictReader(file)}
    assert len(cases) == 20 and not trained & {case.repo.lower() for case in cases}


def test_each_starter_fix_is_in_its_history_and_has_a_diff(real_repo):
    for case in ph.load_cases("starter", key_only=True):
        repository = ph.Repository(real_repo(case.repo.lower().removeprefix("https://github.com/")))
        assert all(fix in repository.index.position for fix in case.fix_commits)
        assert repository.commit(case.fix_commits[0]).files


def test_the_papers_key_needs_no_network():
    cases = ph.load_cases("paper-809", key_only=True)
    assert (len(cases), len({case.repo for case in cases})) == (809, 227)
    assert sum(len(case.fix_commits) for case in cases) == 900


def test_the_papers_key_is_the_one_that_we_measured(shared):
    def facts(source):
        cases = ph.load_cases(source, key_only=True)
        return [(c.id, c.repo, c.fix_commits, c.advisory.reserved, c.advisory.published) for c in cases]

    assert facts("paper-809") == facts(shared / "benchmark" / "paper-809.jsonl")
