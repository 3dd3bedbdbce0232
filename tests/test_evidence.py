import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from histories import History, lines

import patchholmes as ph
from patchholmes._cli.main import main
from patchholmes.evaluate.cases import save_cases
from patchholmes.evaluate.training import train
from patchholmes.evidence.families import family, first_releases
from patchholmes.evidence.releases import new_in

SAMPLES = Path(__file__).parent / "samples"
OPEN = "def unpack_archive(name):\n    return open(name)\n"
SAFE = (
    "def unpack_archive(name):\n    if '..' in name:\n        raise ValueError(name)\n    return open(name)\n"
)
REPORT = ph.Advisory("Path traversal in unpack_archive in archive.py before 1.0.1.", id="DEMO-2020-0001")


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    """A fix merged to main, picked to 1.0, and picked to 1.1 where it is then reverted."""
    history, ids = History(tmp_path_factory.mktemp("evidence") / "shelf"), {}
    start = history.commit("Start", {"archive.py": OPEN, "version.py": "VERSION = '1.0.0'\n"})
    history.git("tag", "v1.0.0", start)
    minor = history.commit("Add themes", {"theme.py": lines("theme", 9)})
    history.git("tag", "v1.1.0", minor)
    ids["fix"] = history.commit("Tidy names (#212)", {"archive.py": SAFE}, branch="topic", parents=[minor])
    other = history.commit("Add search", {"search.py": lines("search", 9)})
    ids["merge"] = history.commit("Merge topic", {"archive.py": SAFE}, parents=[other, ids["fix"]])
    history.git("tag", "v2.0.0-rc1", ids["merge"])
    ids["notes"] = history.commit("Notes", {"CHANGES.md": "- Themes (#7)\n- Names (#212), DEMO-2020-0002\n"})
    history.git("tag", "v2.0.0", ids["notes"])
    history.git("tag", "v2.1.0", history.commit("Add export", {"export.py": lines("export", 9)}))
    picked = f"Old names\n\n(cherry picked from commit {ids['fix']})"
    ids["picked"] = history.commit(picked, {"archive.py": SAFE + "# old\n"}, branch="1.0", parents=[start])
    ids["release"] = history.commit("Release 1.0.1", {"version.py": "VERSION = '1.0.1'\n"}, branch="1.0")
    history.git("tag", "v1.0.1", ids["release"])
    ids["copy"] = history.commit("Same diff", {"archive.py": SAFE}, branch="1.1", parents=[minor])
    undo = f'Revert "Same diff"\n\nThis reverts commit {ids["copy"]}.'
    ids["revert"] = history.commit(undo, {"archive.py": OPEN}, branch="1.1")
    history.git("tag", "v1.1.1", ids["revert"])
    return ph.Repository(history.path), ids


def reasons(result, commit):
    return "; ".join(result.candidates.set_index("commit").reasons[commit])


def test_new_in_counts_candidates_with_their_release(shelf):
    repository, ids = shelf
    assert new_in("1.0.1", repository) == [ids["picked"], ids["release"]]
    assert {ids["fix"], ids["merge"], ids["notes"]} < set(new_in("2.0", repository))
    with pytest.raises(ph.InputError, match="No tag"):
        new_in("9.9", repository)


def test_a_family_has_roles_branches_and_first_releases(shelf):
    repository, ids = shelf
    table = family(repository, ids["picked"][:8]).set_index("commit")
    names = {"fix": "fix", "merge": "merge", "picked": "backport", "copy": "backport", "revert": "revert"}
    assert table.role.to_dict() == {ids[name]: role for name, role in names.items()}
    assert table.branches[ids["picked"]] == ["1.0"] and table.release[ids["copy"]] is None
    assert first_releases(repository, ids["fix"]) == ["v1.0.1", "v2.0.0"]


def test_reasons_and_copies_that_stay(shelf):
    repository, ids = shelf
    result = ph.find(REPORT, repository)
    assert result.commit in {ids["fix"], ids["picked"], ids["merge"]} and 0 < result.confidence < 1
    assert len(result.candidates) == len(repository) and result.candidates.score.is_monotonic_decreasing
    assert "new in v1.0.1, the fixed release" in reasons(result, ids["picked"])
    assert "changes `archive.py`, which the advisory names" in reasons(result, ids["fix"])
    assert result.candidates.set_index("commit").reverted[ids["copy"]]
    assert all(result.candidates.reasons.map(len))


def test_a_changelog_line_leads_to_the_fix(shelf):
    repository, ids = shelf
    result = ph.find(ph.Advisory("An unspecified flaw.", id="DEMO-2020-0002"), repository)
    assert "leads to #212" in reasons(result, ids["fix"])
    assert "adds the advisory's id" in reasons(result, ids["notes"])


@pytest.mark.parametrize(
    ("words", "note"),
    [
        ("before 1.0.5", "Doubtful match"),
        ("before 7.0", "No tag matches"),
        ("at some time", "names no version"),
    ],
)
def test_a_version_is_never_a_filter(shelf, words, note):
    repository, ids = shelf
    result = ph.find(f"Path traversal in unpack_archive {words}.", repository)
    assert any(note in one for one in result.notes) and ids["fix"] in set(result.candidates.commit)


def test_the_named_package_decides_between_equal_versions(tmp_path):
    history = History(tmp_path / "many")
    for package in ("core", "zipper"):
        history.git("tag", f"{package}@1.0.0", history.commit(f"Start {package}", {f"{package}.js": "a\n"}))
    fixes = {
        package: history.commit(f"Mend {package}", {f"{package}.js": "b\n"}) for package in ("core", "zipper")
    }
    for package, fix in fixes.items():
        history.git("tag", f"{package}@1.0.1", fix)
    assert "new in zipper@1.0.1" in reasons(
        ph.find("A flaw in zipper before 1.0.1.", history.path), fixes["zipper"]
    )
    assert any("fits too" in note for note in ph.find("A flaw before 1.0.1.", history.path).notes)


def test_links_lead_unless_they_are_absent_or_a_release(shelf):
    repository, ids = shelf
    links = tuple(
        f"https://example.org/a/b/commit/{one}" for one in (ids["copy"], ids["release"], "ab12" * 10)
    )
    linked = replace(REPORT, references=links)
    result = ph.find(linked, repository)
    assert result.commit == ids["copy"] and reasons(result, ids["copy"]).startswith(
        "for: linked by the advisory"
    )
    assert result.candidates.linked.sum() == 1
    assert "only a release commit" in " ".join(result.notes) and "ab12ab12ab12" in " ".join(result.notes)
    ignored = ph.find(linked, repository, ignore_links=True)
    assert list(ignored.candidates.commit) == list(ph.find(REPORT, repository).candidates.commit)
    assert not ignored.candidates.linked.any()


@pytest.mark.parametrize(
    "advisory",
    [
        ph.Advisory("the"),
        ph.Advisory("日本語の説明 " * 5),
        ph.Advisory("a.b/" * 20_000 + " before " + "1." * 5_000),
        ph.Advisory(
            "`(((` [x* \\ #12 CVE-1-1", id="(*", aliases=("[[[[[[",), fixed_versions=("n/a", "", "0")
        ),
        ph.Advisory(
            "A flaw.", published=datetime(9999, 1, 1, tzinfo=UTC), reserved=datetime(1, 1, 2, tzinfo=UTC)
        ),
    ],
)
def test_odd_advisories_on_one_empty_commit(tmp_path, shelf, advisory):
    history = History(tmp_path / "bare")
    only = history.commit("", time=0)
    assert ph.find(advisory, history.path).commit == only
    json.dumps(ph.find(advisory, shelf[0]).to_dict(), allow_nan=False)


def test_asking_for_more_candidates_keeps_the_order():
    project = ph.practice()
    few, all_ = (ph.find(project.cases[0].advisory, project.repository, top_k=k) for k in (100, 1000))
    assert list(all_.candidates.commit[:100]) == list(few.candidates.commit)
    assert all_.candidates.commit.nunique() == len(project.repository)


def test_the_wrong_repository_gets_a_low_confidence(shelf):
    assert ph.find(ph.practice().cases[1].advisory, shelf[0]).confidence < 0.3


def test_a_stored_ranker_opens_and_a_bad_one_is_named(shelf, tmp_path):
    assert ph.find(REPORT, shelf[0], ranker=SAMPLES / "ranker-v1.json").confidence is not None
    stored = json.loads((SAMPLES / "ranker-v1.json").read_text())
    unknown = stored | {"ranking": stored["ranking"] | {"features": ["nonesuch"] * 999}}
    for text, cause in [
        ("{", "not a ranker"),
        ('{"format": 4}', "format 4"),
        (json.dumps(unknown), "nonesuch"),
        (json.dumps(stored | {"network": stored["network"] | {"output": [1]}}), "not a ranker"),
    ]:
        (tmp_path / "r.json").write_text(text)
        with pytest.raises(ph.InputError, match=cause):
            ph.find(REPORT, shelf[0], ranker=tmp_path / "r.json")


def test_training_measures_each_repository_with_the_others(shelf, tmp_path, capsys):
    repository, ids = shelf
    project = ph.practice()
    mine = replace(
        project.cases[0], id=REPORT.id, repo=repository.source, advisory=REPORT, fix_commits=(ids["fix"],)
    )
    save_cases([*project.cases[:5], mine], tmp_path / "cases.jsonl")
    files = ["--out", str(tmp_path / "r.json"), "--outcomes", str(tmp_path / "o.jsonl")]
    assert main(["train", str(tmp_path / "cases.jsonl"), *files]) == 0
    assert "R@100" in capsys.readouterr().out
    rows = [json.loads(line) for line in (tmp_path / "o.jsonl").read_text().splitlines()]
    assert {row["setting"] for row in rows} >= {"right", "removed", "shallow"}
    assert not any(row["hit"] for row in rows if row["setting"] != "right")
    assert ph.find(REPORT, repository, ranker=tmp_path / "r.json").confidence is None
    with pytest.raises(ph.InputError, match="no fix_commits"):
        train([replace(mine, fix_commits=())])


def test_jquery_releases_respect_the_reverts(real_repo):
    repository = ph.Repository(real_repo("jquery/jquery"))
    roles = {row.commit[:7]: row.role for row in family(repository, "b078a62").itertuples()}
    assert roles == {"b078a62": "fix", "f60729f": "backport", "ad358fd": "revert", "cfe830e": "revert"}
    assert first_releases(repository, "b078a62") == ["1.12.0", "3.0.0"]  # 2.2.0 has the revert too


def test_runc_end_to_end(real_repo, shared, capsys):
    record = shared / "advisories" / "CVE-2021-43784.json"
    fixes = next(
        case for case in ph.load_cases(shared / "benchmark" / "dev.jsonl") if case.id == record.stem
    ).fix_commits
    assert (
        main(
            ["find", str(record), "--repo", str(real_repo("opencontainers/runc")), "--json", "--ignore-links"]
        )
        == 0
    )
    assert set(fixes) & {row["commit"] for row in json.loads(capsys.readouterr().out)["candidates"][:3]}
