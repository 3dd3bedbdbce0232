import csv
import io
import json
import random
import subprocess
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from invented_records import CVE, FIX, GHSA, REPO, TEXT, cve_record, osv_record, serving

from patchholmes._cli.main import main
from patchholmes.corpus.practice import practice
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate import cases as module
from patchholmes.evaluate.cases import clone_cases, clone_path, load_cases, save_cases
from patchholmes.evaluate.sampling import draw, goodness_of_fit, stratified_sample
from patchholmes.evaluate.strata import strata

HEADER = ["id", "repo", "description", "published", "fixed_versions", "fix_commits"]
ROWS = [
    [CVE, REPO, 'Café names; "quoted", or\non two lines.', "2021-03-25", "1.10|2.0.1", f"{FIX}|1234567"],
    [GHSA, REPO, "A long header overflows.", "", "", "4d5e6f7"],
]
CLEAN = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
HEAD = ",".join(HEADER) + "\n"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("PATCHHOLMES_OFFLINE", "true")
    monkeypatch.chdir(tmp_path)


def load(data, **options):
    Path("cases").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_cases("cases", **options)


def delimited(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes about this list"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def test_the_stored_format_round_trips():
    sample = Path(__file__).parent / "samples" / "cases-v1.jsonl"
    [case] = load_cases(sample)
    assert case.advisory.published == datetime(2021, 3, 25, 10, 30, tzinfo=UTC) and case.pool[0] == "4d5e6f7"
    save_cases([case], "copy.jsonl")
    assert Path("copy.jsonl").read_text() == sample.read_text()
    with pytest.raises(InputError, match=r"line 1: The format is '2'"):
        load(json.dumps(case.to_dict() | {"format": 2}))


def test_the_key_never_reaches_the_advisory():
    [case] = load_cases([CLEAN[0] | {"source": "secret", "cwes": ["CWE-22"]}])
    assert not any(word in str(vars(case.advisory)) for word in ("secret", FIX[:7], "1234567"))
    [bare] = load_cases([{name: CLEAN[0][name] for name in HEADER[:4]}])
    assert case.on_track("description") == bare.on_track("full") and case.advisory.report


def test_the_real_benchmark(shared):
    cases = load_cases(shared / "benchmark" / "dev.jsonl")
    listed = load_cases(Path(module.__file__).parents[2] / "data" / "dev-cases.csv", key_only=True)
    assert [(c.id, c.repo) for c in cases] == [(c.id, c.repo) for c in listed] and len(cases) == 299
    assert all(case.advisory.published is None or case.advisory.published.year > 2000 for case in cases)
    more = shared / "benchmark" / "more.jsonl"
    assert len(load_cases(more)) == len(more.read_bytes().splitlines())


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_saving_gives_the_same_cases(seed):
    pick = random.Random(seed).choice
    authors = ["CVE ID", "Repository", "cve_description", "Publish Time (UTC)", "fixedVersions", "patch"]
    header, rows = pick([HEADER, authors, [f" {name.upper()} " for name in HEADER]]), [list(r) for r in ROWS]
    for row in rows:
        row[0] = pick([row[0].lower(), f" {row[0].upper()} ", row[0].replace("-", " ")])
        row[1] = pick(
            ["acme/shelf", "git@github.com:acme/shelf.git", "github.com/acme/shelf/", f"{REPO}/pulls"]
        )
        row[4:] = [cell.replace("|", pick(["|", "; ", ", ", " "])) for cell in (row[4], row[5].upper())]
    rows[0][3] = pick(["25/03/2021", "3/25/2021", "25 March 2021", "2021-03-25T00:00:00Z", "44280"])
    rows[1][3] = pick(["", "N/A", "null"])
    table = [*pick([[], [["Cases, May"], []]]), header, rows[0], *pick([[], [[]], [[""] * 6]]), rows[1]]
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    texts = [
        *(delimited(table, delimiter=mark, lineterminator=pick(["\n", "\r\n"])) for mark in ",;\t"),
        "\r\n\r\n".join(json.dumps(item, ensure_ascii=False) for item in objects),
        json.dumps(pick([objects, {"cases": objects}]), indent=1),
    ]
    data = pick(texts).encode(pick(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]))
    assert load(workbook(table) if seed % 5 == 0 else data) == load_cases(CLEAN)


def test_typed_cells_and_data_frames():
    row = [CVE, REPO, TEXT, datetime(2021, 3, 25), "1.10", 1234567]
    [case] = load(workbook([HEADER, row]))
    assert case.fix_commits == ("1234567",) and case.advisory.published.day == 25
    frame = pd.DataFrame([[*row[:5], np.array(["1234567"])]], columns=HEADER).assign(reserved=pd.NaT)
    assert load_cases(frame) == [case]
    for version, cause in [(1.1, "stored as a number"), (datetime(2021, 1, 10), "format the column as text")]:
        with pytest.raises(InputError, match=f"row 2: fixed_versions: .*{cause}"):
            load(workbook([HEADER, [*row[:4], version]]))


def test_other_dates_settle_the_order():
    with pytest.warns(PatchHolmesWarning, match="Reading 03/04/2021 as 2021-04-03"):
        cases = load(HEAD + "A,a/b,text,03/04/2021\nB,a/b,text,25/04/2021")
    assert cases[0].advisory.published.month == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\n\n" + HEAD + "A,a/b,text,03/04/2021", "row 4: published: '03/04/2021' is ambiguous"),
        (HEAD + "A,a/b,x,25/04/2021\nB,a/b,x,04/25/2021\nC,a/b,x,03/04/2021", "row 4: .* ambiguous"),
        (HEAD + "A,a/b,text,,,1.23E+45", "row 2: fix_commits: .* read it as a number"),
        (HEAD + "A,a/b,text,,,abc12", "row 2: .*7 to 64"),
        (HEAD + 'A,a/b,text,,"1,10"', "row 2: .*one version or two"),
        (HEAD + 'A,a/b,"text\nB,a/b,text', "row 2: A quoted cell"),
        ("id,repo,description,,\nA,a/b,one, two", "row 2: 'two' is under no heading"),
        ("id,repo,Repo,description\nA,a/b,c/d,x", "row 1: .*twice"),
        (HEAD + "A,a/b,one\nA,a/b,two", "row 3: A is also in row 2, with another description"),
        (HEAD + "A,,text", "row 2: A has no repo"),
        (HEAD + ",a/b,text", "row 2: There is no id"),
        (HEAD + "A,a/b,", "row 2: A has no description"),
        (HEAD, "has no cases"),
        ("A,a/b,text", "no header"),
        ('{"id": "A"}\n{"id": ', "JSON at line 2"),
        ("[{}, 1]", "item 2: A case is an object"),
        ("[" * 50_000, "100 levels"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), r"\.xls"),
        (b"PK\x03\x04 cut", "not a readable .xlsx"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_what_cannot_be_read_is_named(text, cause):
    with pytest.raises(InputError, match=f"^cases.*{cause}"):
        load(text)


def test_typos():
    with pytest.warns(PatchHolmesWarning, match="'publised' is not used"):
        load("id,repo,description,publised\nA,a/b,text,2021-03-04")
    with pytest.raises(InputError, match=r"There is no file casse\. Did you mean 'cases'"):
        load_cases("casse")


def test_a_workbook_that_unpacks_to_too_much():
    with zipfile.ZipFile("big.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(100_000_001))
    with pytest.raises(InputError, match="unpacks to more than"):
        load_cases("big.xlsx")


def test_a_relative_path_starts_at_the_file(tmp_path):
    (tmp_path / "lists" / "clones" / "shelf" / ".git").mkdir(parents=True)
    Path("lists/cases.csv").write_text(HEAD + "A,clones/shelf,text")
    [case] = load_cases("lists/cases.csv")
    assert Path(clone_path(case, tmp_path)).samefile("lists/clones/shelf")
    with pytest.raises(InputError, match="no clone at"):
        clone_path(load_cases(CLEAN)[0], tmp_path)


def test_the_papers_cases_by_name(monkeypatch, tmp_path):
    sample = "cve,owner,repo,patch,commit_count,diff_tokens,ranker_rank,year,language,cwe_family\n"
    files = {
        "/sample.csv": sample + f"{CVE},Acme,shelf,{FIX},1500,80,3,2099,C,Unknown\n",
        "/truth.csv": "cve,cve_description,owner,repo,fix_commit_ids\n"
        f"CVE-2099-0002,Not sampled.,a,b,damaged\n{CVE},{TEXT},Acme,shelf,4d5e6f7|{FIX}\n"
        f"{CVE},{TEXT},other,suite,5e6f7a8\n",
    }
    Path("paper-809-cases.csv").write_text(f"id,repo,published,fix\n{CVE},Acme/shelf,2021-03-25,{FIX}")
    for name, value in {"OFFLINE": "false", "CACHE": str(tmp_path / "cache")}.items():
        monkeypatch.setenv(f"PATCHHOLMES_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as site:
        site.routes = {path: [text.encode()] for path, text in files.items()}
        monkeypatch.setattr(module, "_PAPER", [site.url + path for path in files])
        monkeypatch.setattr(module, "data_path", lambda name: tmp_path / name)
        [case] = load_cases("paper-809")
        assert load_cases("paper-809") == [case] and len(site.requests) == 2
        with pytest.raises(InputError, match="no description"):
            load_cases(site.url + "/sample.csv")
        assert load_cases(site.url + "/sample.csv", key_only=True)[0].fix_commits == (FIX,)
    assert (case.repo, case.fix_commits) == ("https://github.com/Acme/shelf", (FIX, "4d5e6f7"))
    assert case.advisory.description == TEXT and case.advisory.published.day == 25
    assert strata([case]).iloc[0].tolist() == [CVE, case.repo, 1500, "C", 80, 3, 2099, "Unknown"]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_supplied_pool(kind):
    diff = "diff --git a/x b/x\n+" + "y" * 200_000
    rows = [(CVE, FIX, 1, 10), (CVE, "4d5e6f7", 0, 2), (CVE, FIX, 1, 11), ("CVE-2099-0002", "5e6f7a8", 0, 1)]
    table = pd.DataFrame(rows, columns=["cve", "commit_id", "label", "rank"])
    table = table.assign(desc=TEXT, repo="acme/shelf", commit_message="Tidy", diff=f"commit 1\n\n{diff}")
    if kind == "parquet":
        pytest.importorskip("pyarrow")
    found, hopeless = load(table.to_csv() if kind == "csv" else table.to_parquet())
    assert (found.pool, found.fix_commits, hopeless.fix_commits) == (("4d5e6f7", FIX), (FIX,), ())
    assert found.extra["pool_commits"][FIX] == {"message": "Tidy", "diff": diff}
    save_cases([found, hopeless], "pool.jsonl")
    assert load_cases("pool.jsonl") == [found, hopeless]


def test_cloning_goes_on_after_a_failure(tmp_path, capsys):
    repos = [practice().path.as_uri(), (tmp_path / "absent").as_uri()]
    cases = load_cases([{"id": f"A{n}", "repo": repos[n % 2], "description": TEXT} for n in range(3)])
    with pytest.warns(PatchHolmesWarning, match="Cannot clone"):
        errors = clone_cases(cases)
    assert errors[repos[0]] is None and errors[repos[1]] and "[2/2]" in capsys.readouterr().err


def test_building_a_benchmark(capsys):
    def git(*args):
        names = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", "-C", "repos/acme/shelf", *names, *args], text=True).strip()

    Path("repos/acme/shelf").mkdir(parents=True)
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Fix")
    fix, squashed = git("rev-parse", "HEAD"), git("commit-tree", "-m", "Draft", "HEAD^{tree}")
    git("update-ref", "refs/pull/1/head", squashed)
    digits = "1234567" + "0" * 33
    links = [f"{REPO}/commit/{fix[:10]}", f"https://github.com/other/suite/commit/{FIX}", f"{REPO}/pull/1"]
    pseudo = {"status": "affected", "lessThan": f"0.0.0-20210304000000-{fix[:12]}"}
    records = {
        "a.json": cve_record(versions=[pseudo], links=[*links, f"{REPO}/issues/2"], text=f"Shelf {fix[:8]}"),
        "b.json": osv_record(fix=squashed),
        "c.json": cve_record(
            "CVE-2099-0002", links=[f"{REPO}/commit/{digits}"], text="Over 4294967295 (1234567)"
        ),
        "d.json": cve_record("CVE-2099-0003", state="REJECTED"),
        "e.json": osv_record("GO-2099-0001", aliases=["CVE-2099-0003"]),
        "f.json": cve_record("CVE-2099-0004"),
    }
    Path("records").mkdir()
    for name, record in records.items():
        Path("records", name).write_text(json.dumps(record))
    Path("records/g.yaml").write_text("id: [")
    command = ["cases", "records", "--repos", "repos", "--out", "out.jsonl"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["missing_fixes"] == {CVE: [squashed], "CVE-2099-0002": [digits]}
    assert [why.partition(":")[0] for why in report["skipped"].values()] == [
        "rejected",
        "unreadable",
        "no fix is linked",
    ]
    first, second = load_cases("out.jsonl")
    assert (first.fix_commits, first.advisory.aliases) == ((squashed, fix), (GHSA,))
    assert (first.advisory.references, first.advisory.fixed_versions) == ((f"{REPO}/issues/2",), ("1.10",))
    assert first.advisory.description == "Shelf [id removed]"
    assert second.advisory.description == "Over 4294967295 ([id removed])"
    assert main([*command, "--drop-missing"]) == 0 and digits in capsys.readouterr().out
    assert [case.fix_commits for case in load_cases("out.jsonl")] == [(fix,)]
    assert main(["cases", "records", "--only", "dev", "--out", "none.jsonl"]) == 2
    assert main(["cases", "recrods", "--out", "none.jsonl"]) == 2 and not Path("none.jsonl").exists()


def test_sampling_from_the_command_line(capsys):
    save_cases(practice().cases, "all.jsonl")
    assert main(["cases", "all.jsonl", "--sample", "8", "--out", "some.jsonl", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["tests"]) == 9 and len(load_cases("some.jsonl")) == 8


def corpus(seed):
    rng = np.random.default_rng(seed)
    repo = rng.zipf(1.3, 600) % 150
    numbers = {name: rng.integers(1, 300, 600) for name in ("diff_tokens", "ranker_rank", "year")}
    kinds = {"language": np.array(["C", "Go"])[repo % 2], "cwe_family": rng.choice(["a", "b"], 600)}
    return pd.DataFrame({"repo": repo, "commit_count": 100 * repo + 1, **numbers, **kinds})


@pytest.mark.parametrize("seed", range(5))
def test_a_draw_keeps_its_caps_and_repeats(seed):
    table = corpus(seed)
    sample = draw(table, 60, cap=4, seed=seed)
    assert sample.index.is_unique and sample["repo"].value_counts().max() <= 4 and 50 <= len(sample) <= 68
    assert sample.equals(draw(table, 60, cap=4, seed=seed)) and not sample.equals(
        draw(table, 60, cap=4, seed=9)
    )


def test_only_the_joint_test_sees_a_changed_combination():
    table = corpus(0)
    table["cwe_family"] = table["language"]
    assert goodness_of_fit(table, table)["passes"].all()
    shuffled = table.assign(cwe_family=np.random.default_rng(0).permutation(table["cwe_family"]))
    assert goodness_of_fit(shuffled, table)["passes"].tolist() == [True] * 8 + [False]
    for bad, n, cause in [(table, 601, "from 2 to 600"), (table.drop(columns="year"), 9, "lacks year")]:
        with pytest.raises(InputError, match=cause):
            stratified_sample(bad, n)
