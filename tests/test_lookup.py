import json
import socket
import time
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path

import pytest
import yaml
from invented_records import CVE, FIX, GHSA, REPO, TEXT, cve_record, nvd_reply, osv_record, serving

from patchholmes._advisories import lookup
from patchholmes._advisories.records import choose_repository, load_advisory
from patchholmes._cli.main import main
from patchholmes.corpus.practice import practice
from patchholmes.errors import InputError, PatchHolmesError, PatchHolmesWarning
from patchholmes.settings import Settings

RECORD, OSV, NVD = f"/cve/cve/{CVE}", f"/osv/vulns/{GHSA}", f"/nvd/cves/2.0?cveId={CVE}"
HINT = (404, {"code": 5, "message": f"Bug not found, but the following aliases were: {GHSA}"}, {})


def point_at(monkeypatch, url):
    for service in ("cve", "osv", "nvd", "packages"):
        monkeypatch.setenv(f"PATCHHOLMES_{service.upper()}_URL", f"{url}/{service}")


@pytest.fixture(autouse=True)
def site(monkeypatch, tmp_path):
    """All three services on loopback, an empty cache, and waits that are recorded instead of slept."""
    with serving() as site:
        point_at(monkeypatch, site.url)
        monkeypatch.setenv("PATCHHOLMES_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NVD_API_KEY", raising=False)
        site.waits = []
        monkeypatch.setattr(time, "sleep", site.waits.append)
        site.routes = {RECORD: [cve_record()], f"/osv/vulns/{CVE}": [HINT], OSV: [osv_record()]}
        yield site


@pytest.fixture
def unplug(monkeypatch):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        yield lambda: point_at(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (" cve-2099-0001 ", CVE),
        (GHSA.upper(), GHSA),
        (f"https://nvd.example/vuln/detail/{CVE}", CVE),
        (f"https://cve.example/CVERecord?id={CVE.lower()}", CVE),
        (f"https://forge.example/acme/shelf/security/advisories/{GHSA}#event-1", GHSA),
    ],
)
def test_the_services_are_merged(site, given, name):
    advisory = load_advisory(given)
    assert advisory.id == name and {name, *advisory.aliases} == {CVE, GHSA}
    assert advisory.reserved == datetime(2021, 3, 4, tzinfo=UTC)
    assert (advisory.fixed_versions, advisory.commits, advisory.cwes) == (("1.10",), (FIX,), ("CWE-22",))
    assert (advisory.description == TEXT) == (name == CVE) and choose_repository(advisory).url == REPO
    assert NVD not in site.requests and len(site.requests) == len(set(site.requests))


def test_find_needs_only_the_id(site, capsys):
    project = practice()
    case = project.cases[1]
    site.routes[OSV] = [osv_record(repo=project.path.as_uri(), fix=case.fix_commits[0])]
    site.routes[RECORD] = [cve_record(text=case.advisory.description)]
    assert main(["find", CVE, "--json", "--retriever", "bm25"]) == 0
    assert json.loads(capsys.readouterr().out)["candidates"][0]["commit"] in case.fix_commits


def test_replies_are_kept(site, monkeypatch):
    first = load_advisory(CVE)
    site.requests.clear()
    assert load_advisory(CVE) == first and site.requests == []
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert load_advisory(CVE, Settings.load(offline=True)) == first and site.requests == []
    site.routes[RECORD] = [(503, b"", {})]
    with pytest.warns(PatchHolmesWarning, match="copy in the cache"):
        assert load_advisory(CVE) == first


def test_a_damaged_or_newer_reply_is_fetched_again(site, tmp_path):
    sample = Path(__file__).parent / "samples" / "reply-v1.txt"
    assert json.loads(lookup._kept(sample, 0)[0].body)["id"] == "OSV-2099-1"
    first = load_advisory(CVE)
    for damage in (lambda data: data[:-9], lambda data: data.replace(b'"format": 1', b'"format": 2')):
        for path in (tmp_path / "cache" / "replies").iterdir():
            path.write_bytes(damage(path.read_bytes()))
        site.requests.clear()
        assert load_advisory(CVE) == first and RECORD in site.requests


def test_retry_after_is_honoured(site):
    site.routes[RECORD] = [(429, b"", {"Retry-After": 7}), None, cve_record()]
    site.routes[OSV] = [(503, b"", {"Retry-After": formatdate(time.time() + 50, usegmt=True)}), osv_record()]
    assert load_advisory(CVE).fixed_versions == ("1.10",)
    assert site.waits[:2] == [7, 2] and 10 < site.waits[2] <= 50


@pytest.mark.parametrize(
    ("reply", "requests", "cause"),
    [
        ((500, b"", {}), 3, "HTTP 500"),
        ((429, b"", {"Retry-After": 3600}), 2, "HTTP 429"),
        (b"<html>Sign in", 1, "not answer with JSON"),
    ],
)
def test_nvd_stands_in_after_bounded_retries(site, reply, requests, cause):
    site.routes |= {RECORD: [reply], NVD: [(403, b"", {}), nvd_reply()]}
    with pytest.warns(PatchHolmesWarning, match=cause):
        advisory = load_advisory(CVE)
    assert advisory.description == TEXT and advisory.reserved is None
    assert site.requests.count(RECORD) == requests and site.waits[-1] == 6 and max(site.waits) <= 60


def test_nvd_key(site, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_NVD_KEY", "not-the-key")
    site.routes = {NVD: [(404, b"", {"message": "Invalid apiKey."}), nvd_reply()]}
    with pytest.raises(InputError, match="refused the API key") as caught:
        load_advisory(CVE)
    assert "not-the-key" not in str(caught.value)
    assert [path for path, key in zip(site.requests, site.keys, strict=True) if key] == [NVD]
    assert load_advisory(CVE).description == TEXT  # the refusal was not kept


def test_unknown_ids_and_nvd_pacing(site):
    for number in range(6):
        assert site.waits == []
        with pytest.raises(InputError, match="No record of"):
            load_advisory(f"CVE-2099-100{number}")
    assert len(site.waits) == 1 and site.waits[0] <= 30


def test_retracted_ids_are_named(site):
    site.routes = {
        RECORD: [cve_record(state="REJECTED")],
        "/cve/cve-id/CVE-2099-0002": [{"cve_id": "CVE-2099-0002", "state": "RESERVED"}],
        OSV: [osv_record(withdrawn="2022-01-01T00:00:00Z")],
    }
    for name, state in [(CVE, "rejected"), ("CVE-2099-0002", "reserved"), (GHSA, "withdrawn")]:
        with pytest.raises(InputError, match=f"{name} is {state}"):
            load_advisory(name)


def test_a_reserved_id_that_osv_describes(site):
    del site.routes[RECORD]
    site.routes[f"/cve/cve-id/{CVE}"] = [{"state": "RESERVED"}]
    with pytest.warns(PatchHolmesWarning, match="is reserved"):
        assert load_advisory(CVE).commits == (FIX,)


def test_a_withdrawn_alias_is_left_out(site):
    site.routes[OSV] = [osv_record(withdrawn="2022-01-01T00:00:00Z")]
    with pytest.warns(PatchHolmesWarning, match=f"{GHSA} is withdrawn"):
        assert load_advisory(CVE).commits == ()


def test_no_network(site, unplug):
    unplug()
    with pytest.raises(PatchHolmesError, match=r"Cannot reach.*as a file or as text") as caught:
        load_advisory(CVE)
    assert site.waits == [] and not isinstance(caught.value, InputError)


def test_a_silent_service(monkeypatch):
    monkeypatch.setattr(lookup, "_READ_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(PatchHolmesError, match="timed out"):
            load_advisory(GHSA)


def test_a_folder_is_asked_first(site, tmp_path):
    folder = tmp_path / "records"
    (folder / "2099").mkdir(parents=True)
    (folder / "2099" / f"{CVE}.json").write_text(json.dumps(cve_record()))
    (folder / "saved.yaml").write_text(yaml.safe_dump(osv_record()), "utf-16")
    (folder / "feed.json").write_text(json.dumps(nvd_reply("CVE-2099-0002")))
    (folder / "broken.json").write_text('{"id": "CVE-2099-0001')
    settings = Settings.load(records=folder)
    for name in (CVE, GHSA):
        advisory = load_advisory(name.lower(), settings)
        assert advisory.reserved and advisory.commits == (FIX,)
    assert load_advisory("CVE-2099-0002", settings).fixed_versions == ("1.10",) and site.requests == []


def test_the_address_of_a_file(site):
    site.routes = {"/old.json": [(302, b"", {"Location": "/a.json"})], "/a.json": [osv_record()]}
    assert load_advisory(f"{site.url}/old.json") == load_advisory(osv_record())
    for path, cause in [("/b.json", "HTTP 404"), ("/acme/shelf", "names no CVE")]:
        with pytest.raises(InputError, match=cause):
            load_advisory(site.url + path)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        lookup.get(f"{site.url}/a.json", limit=10)
