"""Structured fields are read as their schemas say, and a link in prose as its label says."""

import json
import random

import pytest
from invented_records import CVE, FIX, GHSA, REPO, TEXT, cve_record, osv_record

import patchholmes as ph
from patchholmes._advisories.formats import case_id
from patchholmes._advisories.records import choose_repository
from patchholmes._advisories.values import linked_commits, mentioned_commits
from patchholmes.errors import PatchHolmesWarning

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
OTHER = "9f8e7d6c" * 5


def affected(version, **more):
    return {"status": "affected", "version": version, **more}


def unaffected(version, **more):
    return {"status": "unaffected", "version": version, **more}


def save(folder, *records):
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        (folder / f"{len(list(folder.iterdir()))}.json").write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize(
    ("container", "product", "fixed"),
    [
        ({"x_adpType": "supplier"}, "shelf", ()),
        ({"providerMetadata": {"shortName": "acme-SADP"}}, "Shelf Printer", ()),
        ({}, "Label Printer 900", ()),
        ({"providerMetadata": {"shortName": "CISA-ADP"}}, "node-shelf", ("9.1",)),
    ],
)
def test_another_container_gives_versions_only_of_the_same_product(container, product, fixed):
    record = cve_record(versions=[affected("0", lessThanOrEqual="1.2")])
    record["containers"]["cna"]["affected"][0]["product"] = "Shelf"
    theirs = {"product": product, "repo": REPO, "versions": [affected("0", lessThan="9.1")]}
    record["containers"]["adp"] = [container | {"affected": [theirs]}]
    advisory = ph.load_advisory(record)
    assert (advisory.fixed_versions, advisory.last_affected) == (fixed, ("1.2",))
    assert advisory.packages == ("Shelf",) and bool(advisory.repositories) == bool(fixed)


@pytest.mark.parametrize(
    ("versions", "fixed"),
    [
        ([unaffected("1.9")], ""),
        ([unaffected("1.9"), affected("2.0", lessThanOrEqual="2.3")], ""),
        ([unaffected("1.0", lessThan="1.*"), affected("2.0")], ""),
        ([affected("2.3"), unaffected("2.10"), unaffected("2.4")], "2.4"),
        ([affected("0", lessThanOrEqual="2.3"), unaffected("2.3.1")], "2.3.1"),
        ([affected("1.1"), unaffected("1.2"), affected("2.1"), unaffected("2.2")], "1.2 2.2"),
        ([affected("0", lessThan="2.0"), unaffected("2.1")], "2.0"),
        ([affected("5.1"), unaffected("5.10.7", lessThanOrEqual="5.10.*")], "5.10.7"),
    ],
)
def test_an_unaffected_version_is_fixed_only_after_an_affected_one(versions, fixed):
    assert " ".join(ph.load_advisory(cve_record(versions=versions)).fixed_versions) == fixed


@pytest.mark.parametrize(
    ("versions", "introduced"),
    [
        ([affected("2.0", lessThan="2.3"), affected("3.0", lessThanOrEqual="3.1")], "2.0 3.0"),
        ([affected(">= 2.0, < 2.3")], "2.0"),
        ([affected("8.4.0", lessThan="8.4.0")], "0"),
        ([affected("unspecified", lessThan="2.3"), affected("1.4 and earlier"), affected("1.2")], "0"),
    ],
)
def test_where_the_flaw_began(versions, introduced):
    assert " ".join(ph.load_advisory(cve_record(versions=versions)).introduced) == introduced


def test_cpe_ranges_and_package_urls():
    matches = [
        {"vulnerable": False, "criteria": "cpe:2.3:o:other:system:*", "versionEndExcluding": "12"},
        {"vulnerable": True, "criteria": "cpe:2.3:a:acme:shelf:*", "versionEndExcluding": "1.10"},
    ]
    negated = {"negate": True, "cpeMatch": [matches[1] | {"versionEndExcluding": "0.5"}]}
    record = cve_record()
    cna = record["containers"]["cna"]
    cna["cpeApplicability"] = [{"nodes": [negated, {"operator": "OR", "cpeMatch": matches}]}]
    cna["affected"] = [{"packageURL": "pkg:npm/%40acme/shelf?x=1"}, {"packageURL": "pkg:github/acme/shelf"}]
    advisory = ph.load_advisory(record)
    assert (advisory.fixed_versions, advisory.purls[0]) == (("1.10",), "pkg:npm/@acme/shelf")
    assert advisory.packages[0] == "@acme/shelf" and choose_repository(advisory).url == REPO


def test_unresolved_ranges_in_both_places():
    record = {"id": CVE, "details": TEXT, "schema_version": "1.7.3"}
    span = {"events": [{"introduced": "1.0"}, {"fixed": "1.10"}]}
    inner = record | {"affected": [{"database_specific": {"unresolved_ranges": [span]}}]}
    ranges = [
        {"vendor_product": "debian:debian_linux", "extracted_events": [{"last_affected": "11.0"}]},
        {"vendor_product": "acme:shelf", "extracted_events": span["events"]},
    ]
    for one in (inner, record | {"database_specific": {"unresolved_ranges": ranges}}):
        advisory = ph.load_advisory(one)
        assert (advisory.fixed_versions, advisory.last_affected) == (("1.10",), ())


def test_the_commit_that_introduced_the_flaw_is_no_fix_in_any_record(tmp_path):
    origin = f"{REPO}/commit/{OTHER}"
    record = osv_record(references=[{"type": "INTRODUCED", "url": origin}])
    assert linked_commits(ph.load_advisory(record)) == [FIX]
    [case] = ph.load_cases(save(tmp_path, record, cve_record(links=[origin])))
    assert case.fix_commits == (FIX,) and linked_commits(case.advisory) == [FIX]


@pytest.mark.parametrize(
    "fields",
    [
        {"id": 7, "source_code_location": REPO, "patch": {"first_patched_version": "1.10"}},
        {"html_url": f"{REPO}/security/advisories/{GHSA}", "patch": {"patched_versions": ">= 1.10"}},
    ],
)
def test_githubs_two_kinds_of_advisory(fields):
    package = {"package": {"ecosystem": "pip", "name": "shelf"}, "vulnerable_version_range": ">= 1.0, <= 1.9"}
    record = {"ghsa_id": GHSA, "cve_id": CVE, "summary": "Traversal", "description": TEXT, **fields}
    record |= {"published_at": "2021-03-25T00:00:00Z", "withdrawn_at": None, "cwes": [{"cwe_id": "CWE-22"}]}
    record["vulnerabilities"] = [package | record.pop("patch")]
    advisory = ph.load_advisory(json.dumps([record]))
    assert (advisory.id, advisory.aliases, advisory.description) == (GHSA, (CVE,), TEXT)
    assert (advisory.introduced, advisory.last_affected) == (("1.0",), ("1.9",))
    assert (advisory.fixed_versions, advisory.cwes, advisory.published.day) == (("1.10",), ("CWE-22",), 25)
    assert choose_repository(advisory).url == REPO
    with pytest.raises(ph.InputError, match="is withdrawn"):
        ph.load_advisory(record | {"withdrawn_at": "2022-01-01T00:00:00Z"})


def csaf(*names):
    def product(name, number):
        release = {"category": "product_version", "name": number, "product": {"product_id": name}}
        return {"category": "product_name", "name": name, "branches": [release]}

    flaw = {
        "notes": [{"category": "legal_disclaimer", "text": "None."}, {"category": "summary", "text": TEXT}],
        "product_status": {"fixed": ["Shelf", "Label Printer"]},
        "remediations": [{"category": "vendor_fix", "url": f"{REPO}/commit/{FIX}"}],
    }
    vendor = {"category": "vendor", "branches": [product("Shelf", "1.10"), product("Label Printer", "9.1")]}
    return {
        "document": {"csaf_version": "2.0", "tracking": {"id": "A-1", "initial_release_date": "2021-03-25"}},
        "product_tree": {"branches": [vendor]},
        "vulnerabilities": [flaw | {"cve": name} for name in names],
    }


def test_csaf_gives_a_record_for_each_flaw(tmp_path):
    advisory = ph.load_advisory(csaf(CVE))
    assert (advisory.id, advisory.description, advisory.fixed_versions) == (CVE, TEXT, ("1.10",))
    assert linked_commits(advisory) == [FIX] and advisory.published.day == 25
    both = csaf(CVE, "CVE-2099-0002")
    with pytest.raises(ph.InputError, match=f"2 records.*{CVE}, CVE-2099-0002"):
        ph.load_advisory(both)
    settings = ph.Settings(records=save(tmp_path, both), offline=True)
    assert ph.load_advisory("CVE-2099-0002", settings).description == TEXT
    assert [case.id for case in ph.load_cases(tmp_path)] == [CVE, "CVE-2099-0002"]


@pytest.mark.parametrize(
    "report",
    [
        {"SchemaVersion": 2, "Results": [{"Vulnerabilities": [{"VulnerabilityID": CVE}, {"V": GHSA}]}]},
        {"matches": [{"vulnerability": {"id": CVE}, "relatedVulnerabilities": [{"id": GHSA}]}]},
        {"auditReportVersion": 2, "vulnerabilities": {"shelf": {"via": [{"url": f"/{CVE}"}, GHSA]}}},
        {"results": [{"packages": [{"vulnerabilities": [osv_record(CVE, aliases=[GHSA])]}]}]},
    ],
)
def test_a_scanners_report_is_refused_with_its_ids(report):
    with pytest.raises(ph.InputError, match=f"It names {CVE}, {GHSA}") as caught:
        ph.load_advisory(report)
    assert "no description" not in str(caught.value)


def test_a_folder_leaves_nothing_out_in_silence(tmp_path):
    folder, elsewhere = tmp_path / "db", save(tmp_path / "elsewhere", osv_record("GO-2099-1", aliases=[]))
    folder.mkdir()
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(folder)
    (folder / "broken").symlink_to(tmp_path / "absent")
    (folder / "feed.ndjson").write_text(json.dumps(osv_record("GO-2099-2", aliases=[])))
    (folder / "feed.json.gz").touch()
    (folder / "README.md").touch()
    with pytest.warns(PatchHolmesWarning, match=r"Skipped 2 \(not JSON or YAML\)"):
        assert [case.id for case in ph.load_cases(folder)] == ["GO-2099-2", "GO-2099-1"]


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_of_aliases_is_one_case_in_any_order(tmp_path, seed):
    chain = ["GO-2099-1", "PYSEC-2099-1", "OSV-2099-1", GHSA, CVE]
    records = [osv_record(name, aliases=[chain[at + 1]]) for at, name in enumerate(chain[:-1])]
    random.Random(seed).shuffle(records)
    [case] = ph.load_cases(save(tmp_path, *records))
    assert case.id == CVE and sorted(case.advisory.aliases) == sorted(chain[:-1])


def test_two_cves_stay_two_cases(tmp_path):
    records = [osv_record(name, aliases=[GHSA]) for name in (CVE, "CVE-2099-0002")]
    assert [case.id for case in ph.load_cases(save(tmp_path, *records))] == [CVE, "CVE-2099-0002"]


@pytest.mark.parametrize("aliases", [[], [CVE], [GHSA], ["GO-2099-1"], [CVE, "CVE-2099-0002"]])
def test_a_record_has_one_name_as_a_file_and_in_its_folder(tmp_path, aliases):
    [case] = ph.load_cases(save(tmp_path, osv_record("PYSEC-2099-1", aliases=aliases)))
    assert case_id(ph.load_advisory(tmp_path / "0.json")) == case.id


@pytest.mark.parametrize(
    ("text", "linked", "mentioned"),
    [
        ("NOTE: Preview mode left in: {other} (1.0)\nNOTE: Fixed by: {fix} (1.1)", [FIX], [OTHER]),
        ("NOTE: Fixed by: {fix} (1.1)\nNOTE: Background: {other}", [FIX], [OTHER]),
        ("Introduced by: {other}\nFixed by: {fix}", [FIX], []),
        ("Not fixed by {other}. {fix} fixes it.", [FIX], [OTHER]),
        ("### Patches\n\n- [0a1b2c3]({fix})\n- {other}", [FIX, OTHER], []),
        ("The fix was introduced in {fix}.", [FIX], []),
        ("See {other}.", [], [OTHER]),
    ],
)
def test_a_link_in_prose_is_a_fix_only_if_it_is_labelled(text, linked, mentioned):
    advisory = ph.Advisory(text.format(fix=f"{REPO}/commit/{FIX}", other=f"{REPO}/commit/{OTHER}"))
    assert (linked_commits(advisory), mentioned_commits(advisory)) == (linked, mentioned)


def test_a_reference_that_the_text_calls_the_origin_is_no_fix():
    references = (f"{REPO}/commit/{OTHER}", f"{REPO}/commit/{FIX}")
    assert linked_commits(ph.Advisory(f"Introduced in {OTHER[:8]}.", references=references)) == [FIX]
