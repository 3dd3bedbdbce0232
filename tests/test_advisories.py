import copy
import io
import json
import random
import sys
from datetime import UTC, datetime

import pytest
import yaml
from invented_records import CVE, FIX, GHSA, REPO, TEXT, cve_record, nvd_reply, osv_record

from patchholmes._advisories.records import choose_repository, load_advisory
from patchholmes._advisories.values import (
    commit_in,
    describe,
    family,
    instant,
    linked_commits,
    repository_url,
    without_links,
)
from patchholmes.corpus.advisory import Advisory
from patchholmes.errors import InputError


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("PATCHHOLMES_OFFLINE", "true")
    monkeypatch.chdir(tmp_path)


def from_bytes(tmp_path, data, name="advisory"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_advisory(name)


@pytest.mark.parametrize(
    ("file", "fixed", "last", "commits", "repo"),
    [
        ("CVE-2018-25091.json", "", "", "adb358f", "urllib3/urllib3"),
        ("CVE-2021-43784.json", "1.0.3", "", "9c44407 d72d057 f50369a", "opencontainers/runc"),
        ("CVE-2023-36054.json", "", "", "ef08b09", "krb5/krb5"),
        ("CVE-2024-0549.json", "1.0.0", "", "026849d", "mintplex-labs/anything-llm"),
        ("CVE-2024-21508.json", "3.9.4", "", "74abf9e", "sidorares/node-mysql2"),
        ("CVE-2024-8946.json", "", "1.23.0", "2994354", "micropython/micropython"),
        ("GHSA-vjw7-6gfq-6wf5.json", "3.9.4", "", "b12f7c4", "vert-x3/vertx-web"),
        ("GO-2021-0061.json", "2.2.3", "", "bb4e33b", "go-yaml/yaml"),
        ("GO-2022-0962.json", "3.9.4", "", "10466e3", "helm/helm"),
        ("PYSEC-2020-148.yaml", "1.25.9", "", "1dd69c5", "urllib3/urllib3"),
    ],
)
def test_real_records(shared, file, fixed, last, commits, repo):
    advisory = load_advisory(shared / "advisories" / file)
    assert advisory.id == file.partition(".")[0] and advisory.published.tzinfo == UTC
    assert (" ".join(advisory.fixed_versions), " ".join(advisory.last_affected)) == (fixed, last)
    assert [commit[:7] for commit in linked_commits(advisory)] == commits.split()
    assert choose_repository(advisory).url == f"https://github.com/{repo}"
    assert len(set(advisory.references)) == len(advisory.references) and "n/a" not in advisory.packages


def test_real_records_without_an_answer(shared):
    folder = shared / "advisories"
    for file, state in [("CVE-2019-25161.json", "rejected"), ("PYSEC-2022-43059.yaml", "withdrawn")]:
        with pytest.raises(InputError, match=f"is {state}"):
            load_advisory(folder / file)
    with pytest.raises(InputError, match="names no repository"):
        choose_repository(load_advisory(folder / "PYSEC-2021-35.yaml"))
    assert "CVE-2022-36049" not in load_advisory(folder / "GO-2022-0962.json").aliases  # only related


@pytest.mark.parametrize(
    ("entry", "fixed", "last", "commits"),
    [
        ({"version": "n/a"}, "", "", ""),
        ({"version": "unspecified", "lessThan": "2.0"}, "2.0", "", ""),
        ({"version": "1.0", "lessThanOrEqual": "2.0"}, "", "2.0", ""),
        ({"version": "1.0", "lessThan": "*"}, "", "", ""),
        ({"version": "1.0", "lessThan": "1.*"}, "", "", ""),
        ({"version": "1.0", "lessThan": "unspecified"}, "", "", ""),
        ({"version": ">= 1.0, < 1.2.3"}, "1.2.3", "", ""),
        ({"version": ">=1.0, <=1.2.3"}, "", "1.2.3", ""),
        ({"version": "Prior to version 4.1."}, "4.1", "", ""),
        ({"version": "1.0 through 1.4"}, "", "1.4", ""),
        ({"version": "1.4"}, "", "1.4", ""),
        ({"version": f"< {FIX}"}, "", "", FIX),
        ({"version": "0", "lessThan": "20210304"}, "20210304", "", ""),
        ({"version": "1111111", "lessThan": "1234567", "versionType": "git"}, "", "", "1234567"),
        ({"version": "0", "lessThanOrEqual": FIX, "versionType": "git"}, "", "", ""),
        (
            {"version": "1", "lessThan": "*", "changes": [{"at": "1.5", "status": "unaffected"}]},
            "1.5",
            "",
            "",
        ),
        ({"status": "unaffected", "version": "5.10.7", "lessThanOrEqual": "5.10.*"}, "5.10.7", "", ""),
        ({"status": "unaffected", "version": "0", "lessThan": "4.0"}, "", "", ""),
        ({"status": "unknown", "version": "0", "lessThan": "4.0"}, "", "", ""),
    ],
)
def test_cve_versions(entry, fixed, last, commits):
    advisory = load_advisory(cve_record(versions=[{"status": "affected"} | entry]))
    found = advisory.fixed_versions, advisory.last_affected, advisory.commits
    assert tuple(map(" ".join, found)) == (fixed, last, commits)


def test_another_publishers_versions_only_fill_a_gap():
    def fixed(own):
        record = cve_record(versions=[{"status": "affected", "version": own}])
        record["containers"]["adp"] = [
            {"affected": [{"versions": [{"status": "affected", "lessThan": "9"}]}]}
        ]
        return load_advisory(record).fixed_versions

    assert (fixed("n/a"), fixed("< 2")) == (("9",), ("2",))


def test_times_without_a_zone_and_missing_dates():
    record = cve_record()
    assert load_advisory(record).reserved == datetime(2021, 3, 4, tzinfo=UTC)
    record["cveMetadata"] = {"cveId": CVE}
    advisory = load_advisory(record)
    assert (advisory.reserved, advisory.published, advisory.description) == (None, None, TEXT)
    assert load_advisory(osv_record(published="0001-01-01T00:00:00Z")).published is None


def test_a_release_commit_from_a_converted_cve_is_not_a_fix():
    record = osv_record(CVE, aliases=())
    record["affected"][0]["ranges"][1]["database_specific"] = {"versions": [{"fixed": "2.0"}]}
    advisory = load_advisory(record)
    assert advisory.commits == () and advisory.fixed_versions == ("1.10", "2.0")
    assert load_advisory(record | {"references": [{"url": f"{REPO}/commit/{FIX}"}]}).commits == (FIX,)


def test_nvd_in_each_wrapping():
    reply = nvd_reply()
    [entry] = reply["vulnerabilities"]
    advisory = load_advisory(reply)
    assert advisory == load_advisory(entry) == load_advisory(entry["cve"])
    assert (advisory.fixed_versions, advisory.last_affected, advisory.cwes) == (
        ("1.10",),
        ("0.9",),
        ("CWE-22",),
    )
    for document, cause in [
        (nvd_reply(status="Rejected"), "is rejected"),
        (reply | {"vulnerabilities": [entry, entry]}, "2 records"),
        (reply | {"vulnerabilities": []}, "0 records"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_advisory(document)


def test_a_case_object_hides_its_key():
    case = {"id": CVE, "repo": "acme/shelf", "description": TEXT, "cwes": ["CWE-22"]}
    advisory = load_advisory(case | {"fix_commits": [FIX], "source": "secret"})
    assert advisory == load_advisory(case) and choose_repository(advisory).url == REPO


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no description"),
        (b'{"id": "CVE-2099-0001", "details": "cut', "Not valid JSON at line 1"),
        (b'{"name": "shelf"}', "not a CVE JSON 5"),
        (b'{"id": "X", "description": "\\u0000"}', "no description"),
        (b'{"CVE_data_meta": {}}', "retired format"),
        (b"id: X\ndetails: [unclosed", "Not valid YAML"),
        (b"id: X\ndetails: !!python/name:os.getcwd", "no description"),
        (b"id: X\ndetails: text\npublished: 03/04/2021", "published: .* ambiguous"),
        (b"%PDF-1.7 text", "PDF"),
        (b"<!DOCTYPE html><p>Advisory", "web page"),
        (bytes(range(256)), "binary"),
        (b"CVE-2099-0001\nCVE-2099-0002", "one id at a time"),
    ],
)
def test_bad_files(tmp_path, data, cause):
    with pytest.raises(InputError, match=f"advisory.*{cause}"):
        from_bytes(tmp_path, data)


def test_limits(tmp_path):
    head = "id: X\ndetails: text\n"
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    for text, cause in [
        (head + "a0: &a0 [x]\n" + doubling, "500,000 values"),
        (head + "a: &a [*a]\n", "recursive"),
        (f"{head}a: &a {'x' * 100_000}\nb: [{'*a, ' * 600}]", "500,000 values"),
        (head + "a: " + "[" * 50_000, "nesting"),
        ("[" * 50_000, "100 levels"),
        ('{"id": "X", "details": ' + "[" * 200 + "]" * 200 + "}", "100 levels"),
        ("word " * 200_001, "1,000,000 characters"),
        (" " * 20_000_001, "20,000,000 bytes"),
    ]:
        with pytest.raises(InputError, match=cause):
            from_bytes(tmp_path, text)
    assert from_bytes(tmp_path, "id: X\nsummary: &s text\ndetails: *s\n").description == "text"


@pytest.mark.parametrize(
    "name",
    ["advisroy.json", "CVE-2099-0001.jsn", "no/such", "my advisory.json", "Copy of advisory.txt", "advisory"],
)
def test_a_mistyped_file_is_no_description(tmp_path, name):
    (tmp_path / "advisory.json").write_text("{}")
    with pytest.raises(InputError, match="There is no file"):
        load_advisory(name)


@pytest.mark.parametrize(
    "text",
    ["XSS in README.md", "use-after-free", "/admin/run.php allows injection", "[Security] SQL injection"],
)
def test_sentences_stay_text(text):
    assert load_advisory(text) == Advisory(text)


def test_standard_input_and_a_leading_id(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"cve-2099-0001: a\xc2\xa0\x1b[1mflaw\r\n"))
    )
    assert load_advisory("-") == Advisory("cve-2099-0001: a flaw", CVE)


def test_a_practice_id_brings_its_repository():
    assert choose_repository(load_advisory("demo-2024-0001")).url.endswith("quillbin")


@pytest.mark.parametrize("seed", range(10))
def test_any_way_of_saving_gives_the_same_advisory(tmp_path, seed):
    rng = random.Random(seed)
    for record in (cve_record(), osv_record(details=TEXT, fix="0123456"), nvd_reply()):
        texts = [json.dumps(record, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)]
        texts += [yaml.safe_dump(record, allow_unicode=True)] if "id" in record else []
        text = rng.choice(["{}", "\n{}\n\n", "```\n{}\n```", "# saved\n{}"]).format(rng.choice(texts))
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
        data = text.replace("\n", rng.choice(["\n", "\r\n"])).encode(encoding)
        assert from_bytes(tmp_path, data, rng.choice(["a.json", "a.txt", "a"])) == load_advisory(record)


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@pytest.mark.filterwarnings("ignore:.*not valid UTF-8")
@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_a_sound_advisory_or_an_input_error(tmp_path, seed):
    rng, outcomes = random.Random(seed), set()
    junk = [None, "", "n/a", 0, -1.5, True, [], {}, [None], [[1]], {"value": {}}, "\ud800x", "9" * 400, "*"]
    versions = [{"status": "affected", "version": "1.0", "lessThan": "2.0", "changes": [{"at": "1.5"}]}]
    case = {"id": CVE, "repo": REPO, "description": TEXT, "published": "2021-03-04", "cwes": ["CWE-1"]}
    for _ in range(250):
        record = copy.deepcopy(rng.choice([cve_record(versions=versions), osv_record(), nvd_reply(), case]))
        for _ in range(rng.randint(1, 3)):
            node, key = rng.choice(list(slots(record)))
            node[key] = copy.deepcopy(rng.choice(junk))
        data = bytearray(
            rng.choice([json.dumps, yaml.safe_dump] if "id" in record else [json.dumps])(record).encode()
        )
        if rng.random() < 0.3:
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            advisory = from_bytes(tmp_path, bytes(data))
        except InputError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert advisory.description.encode() and advisory.description == advisory.description.strip()
        assert all(day is None or day.tzinfo == UTC for day in (advisory.reserved, advisory.published))
        assert all(isinstance(v, str) and v != "n/a" for v in advisory.fixed_versions + advisory.references)
        assert linked_commits(without_links(advisory)) == []
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    "text",
    [
        *("2021-03-25", "2021/3/25", "20210325", "25.03.2021", "3/25/2021", "25-Mar-21", "March 25th, 2021"),
        *("44280", "1616630400", "1616630400000", "3/25/2021 12:00:00 AM", "2021-03-25 00:00:00 UTC"),
        *("2021-03-24T19:00:00-05:00", "Thu, 25 Mar 2021 00:00:00 GMT", "3/25/21"),
    ],
)
def test_date_spellings(text):
    assert instant(text) == datetime(2021, 3, 25, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["03/04/2021", "21-03-04", "2021", "2021-03", "March 2021", "2021-02-30", "soon", "2021-03-25 9:00 IST"],
)
def test_dates_that_are_not_guessed(text):
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        instant(text)


@pytest.mark.parametrize(
    ("link", "repo"),
    [
        (f"{REPO}/commit/ID#diff-12", REPO),
        (f"{REPO}/commit/ID.patch", REPO),
        ("http://www.github.com/acme/shelf.git/pull/7/commits/ID", REPO),
        (f"{REPO}/pull/7/files/ID", REPO),
        ("https://gitlab.com/a/b/c/-/commit/ID", "https://gitlab.com/a/b/c"),
        (
            "https://gitlab.example.org/a/b/-/merge_requests/1/diffs?commit_id=ID",
            "https://gitlab.example.org/a/b",
        ),
        ("https://bitbucket.org/a/b/commits/ID", "https://bitbucket.org/a/b"),
        ("https://example.org/cgit/b.git/commit/src/x.c?h=main&id=ID", "https://example.org/cgit/b"),
        ("https://example.org/git/?p=b.git%3Ba=commitdiff%3Bh=ID", "https://example.org/git/b"),
        ("https://example.org/gitweb/?p=b.git;h=ID;a=commit", "https://example.org/b"),
        ("https://x.googlesource.com/a/b/+/ID%5E%21/", "https://x.googlesource.com/a/b"),
        (
            "https://git.kernel.org/stable/c/ID",
            "https://git.kernel.org/pub/scm/linux/kernel/git/stable/linux",
        ),
        ("https://sourceforge.net/p/b/code/ci/ID/", None),
        ("https://pagure.io/b/c/ID", None),
        ("https://example.org/rSHELFID", None),
        ("ID", None),
    ],
)
def test_commit_links(link, repo):
    link = link.replace("ID", FIX)
    assert (commit_in(link), repository_url(link)) == (FIX, repo)
    advisory = Advisory(f"A flaw ({link}).", references=(link,))
    assert linked_commits(advisory) == [FIX] and FIX[:7] not in repr(without_links(advisory))


@pytest.mark.parametrize(
    "link",
    [
        f"{REPO}/blob/{FIX}/x.c",
        f"{REPO}/compare/1234567...{FIX}",
        f"https://example.org/?p=b.git;a=blob;h={FIX}",
    ],
)
def test_links_that_name_no_fix_but_give_one_away(link):
    advisory = Advisory(f"See {link}", references=(link,))
    assert linked_commits(advisory) == [] and FIX[:7] not in repr(without_links(advisory))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"The patch is named {FIX}.", [FIX]),
        (f"Shelf up to {FIX} leaks. The name of the patch is 4d5e6f7.", ["4d5e6f7"]),
        ("Shelf before commit 1234567 leaks.", ["1234567"]),
        ("Fixed in `4D5E6F7`, 5e6f7a8 and 6f7a8b9.", ["4d5e6f7", "5e6f7a8", "6f7a8b9"]),
        ("Commit 4d5e6f7 fixes it.", ["4d5e6f7"]),
        ("Patched: https://trac.example.org/changeset/3100000/", []),
        ("Introduced in commit 4d5e6f7.", []),
        ("Shelf commit 4d5e6f7 and earlier leaks.", []),
        ("Shelf commit 4d5e6f7 was discovered to contain a leak.", []),
        ("Fixed ed25519 keys before 20210304 read 4294967295 bytes at 0x7ffe12ab.", []),
    ],
)
def test_ids_in_prose(text, expected):
    assert linked_commits(Advisory(text)) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"repositories": (REPO + ".git", REPO.upper().lower())}, REPO),
        ({"references": (f"https://github.com/other/suite/commit/{FIX}", f"{REPO}/commit/{FIX}")}, REPO),
        ({"references": (f"{REPO}/security/advisories/{GHSA}", "https://github.com/x/shelf/issues/1")}, REPO),
        ({"packages": ("github.com/acme/shelf/v2/store",)}, REPO),
        ({"packages": ("golang.org/x/net",)}, "https://github.com/golang/net"),
        ({"references": ("https://github.com/reporter/findings/blob/main/1.md",)}, None),
        ({"repositories": ("https://github.com/a/one", "https://github.com/a/two")}, None),
    ],
)
def test_inferring_the_repository(fields, expected):
    advisory = Advisory(TEXT, **fields)
    if expected:
        assert choose_repository(advisory).url == expected
    else:
        with pytest.raises(InputError, match=r"--repo with one of:\n  https://github"):
            choose_repository(advisory)


def test_weaknesses_and_categories():
    assert "Cross-site Scripting" in describe("CWE-79") and describe("CWE-264").startswith("CWE-264: Permi")
    assert describe("CWE-9999") is None and family("CWE-787") == "CWE-664" and family("CWE-264") is None
