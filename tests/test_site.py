"""The site's builder, short of running Quarto."""

import json
import runpy
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def builder():
    return runpy.run_path(str(ROOT / "tools" / "build_docs.py"))


@pytest.fixture(scope="module")
def staged(builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "stage"
    builder["stage"](folder)
    return folder


def pages(entries):
    for entry in entries:
        if isinstance(entry, str):
            yield entry
        else:
            yield from pages(entry.get("contents") or [entry["href"]])


def test_the_sidebar_lists_each_page_once(staged):
    sidebar = yaml.safe_load((staged / "_quarto.yml").read_text("utf-8"))["website"]["sidebar"]["contents"]
    files = [path for path in staged.rglob("*") if path.suffix in (".ipynb", ".qmd", ".md")]
    assert sorted(pages(sidebar)) == sorted(path.relative_to(staged).as_posix() for path in files)
    [core] = [entry for entry in sidebar if isinstance(entry, dict) and entry.get("section") == "Core course"]
    assert len(core["contents"]) == 6


def test_the_site_shows_no_solution(staged):
    labs = [path.read_text("utf-8") for path in (staged / "labs").glob("*.ipynb")]
    assert len(labs) == 7
    for text in labs:
        assert "YOUR CODE HERE" in text and "SOLUTION" not in text
        assert not any(cell.get("outputs") for cell in json.loads(text)["cells"])


def test_broken_links_and_anchors_are_found(builder, tmp_path):
    good = ["b/", "b/index.html#top", "/a.html", "#own", "my%20picture.png", "https://example.invalid/x"]
    bad = ["#gone", "../outside.html", "b/index.html#gone", "gone.html", "raw.ipynb"]
    site = tmp_path / "site"
    (site / "b").mkdir(parents=True)
    (site / "a.html").write_text("<p id=own>" + "".join(f'<a href="{link}">x</a>' for link in good + bad))
    (site / "b" / "index.html").write_text('<h1 id="top"><img src="gone.png">')
    for path in (site / "my picture.png", site / "raw.ipynb", tmp_path / "outside.html"):
        path.write_text("")
    assert [line.split()[-1] for line in builder["broken_links"](site)] == [*bad, "gone.png"]


def test_the_api_page_has_inherited_methods_and_no_private_names(staged):
    page = (staged / "reference" / "api.qmd").read_text("utf-8")
    assert "`Repository.commit(revision)`" in page and "`Result.commit`" in page
    assert "\n`_" not in page
