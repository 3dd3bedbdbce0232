"""One order and one name for each lesson, links that lead to pages, and plots with alt text."""

import json
import posixpath
import re
from itertools import pairwise
from pathlib import Path

import pytest

from patchholmes.labs import main_path, pages, prose

NBS = Path(__file__).parents[1] / "nbs"
PATH, PAGES = main_path(), pages()
FURTHER = [page for page in PAGES if page[0].isdigit() and page not in PATH]
PLUMBING = [path.relative_to(NBS).as_posix() for path in NBS.rglob("[!.]*/[!.]*.ipynb")]
PLUMBING = [page for page in PLUMBING if page not in PAGES]


def title(page):
    return prose(page).partition("\n")[0].removeprefix("# ")


def links(page, text=None):
    "Each link of a page to a file of ours, as (text, target, anchor)."
    text = re.sub(r"```.*?```", "", prose(page) if text is None else text, flags=re.S)
    for label, path, anchor in re.findall(r"\[([^]]*)\]\(([\w./-]*)(?:#([^)]+))?\)", text):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page), path)) if path else page
        yield " ".join(label.split()), target, anchor


def next_links(page):
    return [next(links(page, rest))[:2] for rest in re.findall(r"\bNext\b[^.[]*(\[.*?\))", prose(page), re.S)]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    named = re.findall(r"\{#([\w.-]+)", (NBS / page).read_text("utf-8"))
    return {"", *named, *("-".join(re.sub(r"[^\w .-]", "", text.lower()).split()) for text in headings)}


def test_the_path_has_every_lab_in_order_after_its_lesson():
    labs = [page for page in PATH if page.startswith("labs/")]
    assert sorted(labs) == [page for page in PAGES if re.match(r"labs/\d", page)]
    assert [title(lab).split(":")[0] for lab in labs] == [f"Lab {n}" for n in range(1, len(labs) + 1)]
    assert not [pair for pair in pairwise(PATH) if set(pair) <= set(labs)]
    assert PATH[PATH.index("labs/6_metrics.ipynb") - 1] == "7_evaluate/02_significance.ipynb"


def test_the_lessons_are_numbered_in_order():
    numbers = [found[1] for page in PATH if (found := re.match(r"Lesson (\d+):", title(page)))]
    assert numbers == [str(n) for n in range(len(numbers))]
    assert all(title(page).startswith("Lesson ") for page in PATH if page[0].isdigit())
    assert not [page for page in FURTHER if title(page).startswith("Lesson ")]


@pytest.mark.parametrize(("page", "following"), list(pairwise(PATH[1:])))
def test_a_page_of_the_path_ends_by_naming_the_next(page, following):
    assert next_links(page) == [(title(following), following)]
    assert prose(page).splitlines()[-1].startswith("Next: [")


def test_a_further_lesson_sends_the_reader_where_the_arrow_does():
    arrows = dict(pairwise([PATH[-1], *FURTHER, None]))
    assert [(page, link) for page in arrows for _, link in next_links(page) if link != arrows[page]] == []


def test_a_lesson_or_lab_has_one_name_and_number():
    wrong = []
    for page in PAGES:
        for label, target, _ in links(page):
            if re.match(r"(lesson|lab) \d", label, re.IGNORECASE):
                names = [title(target).lower(), title(target).lower().partition(":")[0]]
                wrong += [] if label.lower() in names else [(page, label, title(target))]
    assert wrong == []
    labels = {target: label for label, target, _ in links("index.ipynb")}
    assert [labels[page] for page in PATH[1:]] == [title(page) for page in PATH[1:]]


def test_no_link_is_broken_or_leads_a_student_into_the_plumbing():
    wrong = []
    for page in PAGES + PLUMBING:
        for _, target, anchor in links(page):
            if not (NBS / target).is_file() or (anchor and anchor not in anchors(target)):
                wrong.append(f"{page}: no {target}#{anchor}")
            elif page in PAGES and target not in PAGES and not target.startswith("images/"):
                wrong.append(f"{page}: {target} is not on the site")
    assert not wrong, "\n".join(wrong)


def test_every_plot_and_picture_has_alt_text():
    bare = []
    for page in PAGES:
        text = (NBS / page).read_text("utf-8")
        bare += [page] if re.search(r"!\[\]\([^)]*\)(?!\{fig-alt)", text) else []
        for cell in json.loads(text)["cells"] if page.endswith(".ipynb") else []:
            kinds = [kind for output in cell.get("outputs", []) for kind in output.get("data", {})]
            if any(kind.startswith("image/") for kind in kinds) and "#| fig-alt:" not in "".join(
                cell["source"]
            ):
                bare.append(f"{page} {cell['id']}")
    assert bare == []
