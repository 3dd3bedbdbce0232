"""Which repository an advisory is about, and where a commit's page is."""

import pytest
from invented_records import FIX, GHSA, REPO, TEXT, serving

import patchholmes as ph
from patchholmes._advisories.records import choose_repository
from patchholmes._advisories.values import commit_in, repository_url
from patchholmes._history.clones import commit_page
from patchholmes.errors import InputError, PatchHolmesWarning

KERNEL = "https://git.kernel.org/pub/scm/linux/kernel/git/torvalds/linux"
OTHER = "https://github.com/other/suite"


@pytest.mark.parametrize(
    ("fields", "expected", "because"),
    [
        (
            {"packages": ("github.com/acme/shelf",), "references": (f"{OTHER}/security/advisories/{GHSA}",)},
            REPO,
            "Go module",
        ),
        ({"references": (f"{OTHER}/commit/{FIX}", f"{REPO}/issues/3")}, REPO, "description names it"),
        ({"references": (f"{OTHER}/commit/{FIX}", f"{OTHER}/issues/3")}, OTHER, "links a commit"),
        (
            {"references": ("https://github.com/me/shelf/blob/main/CVE-2099-0001.md", f"{REPO}/releases")},
            REPO,
            "links it",
        ),
        (
            {
                "repositories": ("https://git.kernel.org",),
                "packages": ("kernel",),
                "references": (f"{KERNEL}.git/commit/?id={FIX}",),
            },
            KERNEL,
            "links a commit",
        ),
        (
            {"repositories": ("https://shelf-review.googlesource.com/c/shelf/+/12",)},
            "https://shelf.googlesource.com/shelf",
            "names it",
        ),
    ],
)
def test_the_choice_and_its_reason(fields, expected, because):
    choice = choose_repository(ph.Advisory(TEXT, **fields))
    assert choice.url == expected and because in choice.note


@pytest.mark.parametrize(
    "link",
    [
        "https://github.com/reporter/Shelf/blob/main/CVE-2099-0001",
        "https://github.com/reporter/shelf/blob/main/notes.md",
        "https://github.com/reporter/shelf/blob/main/exploit.py",
        "https://github.com/reporter/shelf",
    ],
)
def test_a_doubtful_repository_is_offered_and_not_chosen(link):
    with pytest.raises(InputError, match=f"one of:\n  {repository_url(link)}$"):
        choose_repository(ph.Advisory(TEXT, references=(link,)))


@pytest.mark.parametrize(
    "page",
    [
        "https://review.example.org/c/acme/shelf/+/1234",
        "https://go-review.googlesource.com/1234",
        "https://example.org/r/c/shelf/+/1234/2",
    ],
)
def test_a_gerrit_page_is_no_clone_address(page):
    assert repository_url(page) is None
    with pytest.raises(InputError, match="names no repository"):
        choose_repository(ph.Advisory(TEXT, repositories=(page,)))


@pytest.mark.parametrize(
    "field",
    [
        "https://shelf.example/download",
        "https://pypi.example/project/shelf",
        "https://svn.example.org/shelf/trunk",
        "https://github.com/orgs/acme/repositories",
        "https://review.example.org/#/c/1234/",
    ],
)
def test_a_field_that_is_no_repository_gives_way_to_a_commit(field):
    advisory = ph.Advisory(TEXT, repositories=(field,), references=(f"{REPO}/commit/{FIX}",))
    assert choose_repository(advisory).url == REPO


def test_a_self_hosted_repository_beats_another_projects_commit():
    home = "https://code.example.org/acme/shelf"
    advisory = ph.Advisory(TEXT, repositories=(home,), references=(f"{OTHER}/commit/{FIX}",))
    assert choose_repository(advisory).url == home


def test_a_commit_in_one_of_several_unnamed_repositories_settles_nothing():
    references = (f"{OTHER}/commit/{FIX}", "https://github.com/reporter/proof")
    with pytest.raises(InputError, match=f"one of:\n  {OTHER}\n  https://github.com/reporter/proof"):
        choose_repository(ph.Advisory(TEXT, references=references))
    alone = choose_repository(ph.Advisory(TEXT, references=references[:1]))
    assert alone.url == OTHER and "Nothing else points there" in alone.note


def test_the_packages_metadata_settles_it(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    affected = [{"package": {"name": "@acme/shelf", "ecosystem": "npm"}}]
    advisory = ph.load_advisory({"id": GHSA, "details": "A flaw.", "affected": affected})
    package = "/systems/npm/packages/%40acme%2Fshelf"
    related = [
        ("github.com/sponsors/acme", "SOURCE_REPO"),
        ("github.com/acme/bugs", "ISSUE_TRACKER"),
        ("github.com/acme/shelf", "SOURCE_REPO"),
    ]
    with serving() as site:
        settings = ph.Settings(packages_url=site.url, cache=tmp_path)
        site.routes[package] = [(400, {}, {})]
        with pytest.warns(PatchHolmesWarning, match="metadata is not used"), pytest.raises(InputError):
            choose_repository(advisory, settings)
        versions = [
            {"versionKey": {"version": "2.0"}, "isDefault": True},
            {"versionKey": {"version": "3.0-rc"}},
        ]
        site.routes[package] = [{"versions": versions}]
        site.routes[f"{package}/versions/2.0"] = [
            {"relatedProjects": [{"projectKey": {"id": id}, "relationType": kind} for id, kind in related]}
        ]
        choice = choose_repository(advisory, settings)
    assert choice.url == REPO and "metadata" in choice.note


def test_find_says_why_it_chose_the_repository():
    assert ph.find("DEMO-2024-0001").notes[0].endswith("because the record names it as the repository.")


@pytest.mark.parametrize(
    ("url", "page"),
    [
        (KERNEL, f"{KERNEL}.git/commit/?id="),
        ("https://git.zx2c4.com/shelf", "https://git.zx2c4.com/shelf/commit/?id="),
        ("https://git.savannah.gnu.org/git/shelf", "https://git.savannah.gnu.org/cgit/shelf.git/commit/?id="),
        ("https://go.googlesource.com/net", "https://go.googlesource.com/net/+/"),
        ("https://bitbucket.org/acme/shelf", "https://bitbucket.org/acme/shelf/commits/"),
        ("https://sourceware.org/git/shelf", "https://sourceware.org/git/?p=shelf.git;a=commit;h="),
        (
            "https://git.postgresql.org/git/shelf",
            "https://git.postgresql.org/gitweb/?p=shelf.git;a=commit;h=",
        ),
        ("https://git.ffmpeg.org/shelf", "https://git.ffmpeg.org/gitweb/shelf.git/commit/"),
        (REPO, f"{REPO}/commit/"),
    ],
)
def test_a_commits_page(url, page):
    assert commit_page(url, FIX) == page + FIX and commit_in(page + FIX) == FIX
