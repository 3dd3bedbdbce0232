"""A folder of records stands wherever a list of cases does."""

import json

import pytest
from histories import project

import patchholmes as ph
from patchholmes._workbench.review import load_items
from patchholmes.errors import PatchHolmesWarning
from patchholmes.evaluate.runs import batch, load_run

URL = "https://github.com/acme/parser"


def record(folder, name, *links, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    osv = {"id": name, "modified": "2021-01-01T00:00:00Z", "details": "parseHeader does not check bounds."}
    osv["references"] = [{"type": "WEB", "url": link} for link in links]
    (folder / f"{name}.json").write_text(json.dumps(osv | fields))


def test_every_vulnerability_becomes_a_case_and_the_rest_is_named(tmp_path):
    record(tmp_path, "DEMO-2021-0001", f"{URL}/commit/0a1b2c3d")
    record(
        tmp_path / "deeper", "GHSA-2c3f-4g5h-6j7m", f"{URL}/security/advisories/x", aliases=["CVE-2099-0002"]
    )
    record(tmp_path, "PYSEC-2099-2", "https://example.org/news", aliases=["CVE-2099-0002"])
    record(tmp_path, "DEMO-2021-0003")
    record(tmp_path, "DEMO-2021-0004", f"{URL}/commit/0a1b2c3d", withdrawn="2021-02-01T00:00:00Z")
    (tmp_path / "broken.json").write_text('{"id": ')
    with pytest.warns(PatchHolmesWarning) as caught:
        cases = ph.load_cases(tmp_path)
    assert {case.id: (case.repo, case.fix_commits) for case in cases} == {
        "DEMO-2021-0001": (URL, ("0a1b2c3d",)),
        "CVE-2099-0002": (URL, ()),
    }
    said = "\n".join(str(warning.message) for warning in caught)
    assert "(the repository is unclear): DEMO-2021-0003" in said
    assert "(withdrawn): DEMO-2021-0004" in said and "broken.json" in said


def test_a_folder_with_nothing_usable_says_why(tmp_path):
    record(tmp_path, "DEMO-2021-0003")
    with pytest.raises(ph.InputError, match=r"no usable record.*\n.*repository is unclear"):
        ph.load_cases(tmp_path)


def test_batch_and_the_workbench_take_unlinked_records(tmp_path):
    history, records = project(tmp_path / "clones/acme/parser"), tmp_path / "records"
    record(records, "DEMO-2021-0001", f"{URL}/security/advisories/x")
    batch(records, tmp_path / "run.jsonl", repos=tmp_path / "clones", retriever="bm25")
    [line] = load_run(tmp_path / "run.jsonl")
    assert (line["id"], line["commit"]) == ("DEMO-2021-0001", history.tips["side"])
    [item] = load_items(records, None, tmp_path / "clones", ph.Settings.load())
    assert item.case.id == "DEMO-2021-0001" and history.tips["side"] in item.repository.index.position
