"""The site's builder, short of running Quarto."""

import inspect
import json
import re
import runpy
from pathlib import Path

import pytest
import yaml

import patchholmes as ph
from patchholmes.display import widgets
from patchholmes.labs import main_path, read_page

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
    assert not [path for path in files if path.relative_to(staged).parts[0] in ("internals", "0_base")]


def test_the_arrows_follow_the_main_path_and_then_the_further_lessons(staged):
    sidebar = yaml.safe_load((staged / "_quarto.yml").read_text("utf-8"))["website"]["sidebar"]["contents"]
    further = sorted(page for page in pages(sidebar) if page[0].isdigit() and page not in main_path())
    assert list(pages(sidebar[:3])) == main_path() + further


def test_the_site_shows_no_solution(staged):
    labs = [path.read_text("utf-8") for path in (staged / "labs").glob("*.ipynb")]
    assert len(labs) == 11
    for text in labs:
        assert "YOUR CODE HERE" in text and "SOLUTION" not in text
        assert not any(cell.get("outputs") for cell in json.loads(text)["cells"])


def test_broken_links_and_anchors_are_found(builder, tmp_path):
    good = ["b/", "b/index.html#top", "/a.html", "#own", "my%20picture.png", "https://example.invalid/x"]
    bad = ["#gone", "../outside.html", "b/index.html#gone", "gone.html", "raw.ipynb"]
    site = tmp_path / "site"
    (site / "b").mkdir(parents=True)
    (site / "a.html").write_text("<p id=own>" + "".join(f'<a href="{link}">x</a>' for link in good + bad))
    (site / "b" / "index.html").write_text(
        '<h1 id="top"><img src="gone.png" alt="x"><img src="../my picture.png">'
    )
    for path in (site / "my picture.png", site / "raw.ipynb", tmp_path / "outside.html"):
        path.write_text("")
    assert [line.split()[-1] for line in builder["broken_links"](site)] == [*bad, "picture.png", "gone.png"]


def test_the_api_page_has_inherited_methods_and_no_private_names(staged):
    cells = json.loads((staged / "reference" / "api.ipynb").read_text("utf-8"))["cells"]
    page = "\n".join("".join(cell["source"]) for cell in cells)
    assert re.search(r"^## (.+)\n\n```python\nph.find\(advisory, repo=None", page, re.M)[1] == "ph.find"
    assert "`Repository.commit(revision)`" in page and "`Result.commit`" in page
    assert "\n`_" not in page


NAMES = {f"ph.{name}": getattr(ph, name) for name in dir(ph) if not name.startswith("_")}
NAMES |= {
    f"widgets.{name}": getattr(widgets, name)
    for name in widgets.__all__
    if name.islower() and "settings" in inspect.signature(getattr(widgets, name)).parameters
}


@pytest.mark.parametrize("name", NAMES)
def test_the_api_page_has_a_heading_every_parameter_and_an_example(name):
    cells = [cell["source"] for cell in read_page("reference/api.ipynb")]
    [at] = [at for at, source in enumerate(cells) if re.match(rf"#+ {name}\n", source)]
    assert name in cells[at + 1] or name == "ph.Result"
    if name not in ("ph.Settings", "ph.InputError"):  # the settings have a page, and a test, of their own
        parameters = {word for word in inspect.signature(NAMES[name]).parameters if word[0] != "_"}
        assert parameters - {"settings", "changes", "candidates"} <= set(re.findall(r"`(\w+)`", cells[at]))


def test_a_plot_keeps_its_alt_text(staged):
    for page in ("7_evaluate/01_metrics.ipynb", "8_display/10_plots.ipynb"):
        source, shown = ((folder / page).read_text("utf-8") for folder in (ROOT / "nbs", staged))
        assert source.count("#| fig-alt:") == shown.count("#| fig-alt:") > 0


def test_a_file_from_another_site_is_found(builder, tmp_path):
    tags = (
        '<a href="//x.invalid/a">a</a><script src="https://x.invalid/b"></script><link href="//x.invalid/c">'
    )
    (tmp_path / "a.html").write_text(tags)
    assert sorted(line[-1] for line in builder["broken_links"](tmp_path)) == ["b", "c"]


def test_no_output_makes_quarto_load_a_script(staged):
    cells = [
        cell for path in staged.rglob("*.ipynb") for cell in json.loads(path.read_text("utf-8"))["cells"]
    ]
    kinds = {kind for cell in cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert "text/markdown" in kinds and not kinds & {"text/html", "application/javascript"}


def test_only_the_site_shows_pictures_of_widgets(staged):
    pictures = [f"images/{path.name}" for path in (ROOT / "nbs" / "images").glob("widget-*.png")]
    pictures.append("images/workbench.png")
    notebooks, site = (
        "".join(path.read_text("utf-8") for path in folder.rglob("[!.]*/[!.]*.ipynb"))
        for folder in (ROOT / "nbs", staged)
    )
    assert [picture for picture in pictures if picture in notebooks] == []
    assert [picture for picture in pictures if picture not in site] == []


def test_a_lesson_is_found_by_its_short_name(builder):
    pages = ["2_retrieve/05_fusion.html", "2_retrieve/05_fusion.html#try-it", "results/accuracy.html"]
    entries = [{"href": page, "section": ""} for page in pages] + [{"href": "api.html", "section": "ph.find"}]
    assert [entry["section"] for entry in builder["by_short_names"](entries)] == [
        "Fusion",
        "",
        "Accuracy",
        "find",
    ]


def test_rendering_one_page_keeps_the_others_in_the_search(builder):
    before = [{"href": "a.html"}, {"href": "a.html#gone"}, {"href": "b.html#kept"}]
    after = builder["with_other_pages"]([{"href": "a.html#new"}], before)
    assert [entry["href"] for entry in after] == ["a.html#new", "b.html#kept"]
