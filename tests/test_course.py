"""`patchholmes course`: one numbered folder whose links all open, in JupyterLab too."""

import re
from urllib.parse import unquote

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from jupyter_lab import CHROMIUM, open_lab
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from patchholmes._cli.main import main
from patchholmes.labs import course_files

START = "00_start_here.ipynb"


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class") / "my course"
    assert main(["course", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def notebooks(course):
    return {path: nbformat.read(path, 4) for path in sorted(course.rglob("*.ipynb"))}


def prose(notebook):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def links(notebook):
    "The links and pictures that a Markdown parser finds, as (path, anchor), less those to other sites."
    tokens = [
        child
        for token in MarkdownIt().enable("table").parse(prose(notebook))
        for child in token.children or []
    ]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    return [unquote(target).partition("#")[::2] for target in targets if target and "://" not in target]


def test_each_lab_follows_its_lesson(course):
    names = sorted(path.stem for path in course.glob("*.ipynb"))
    assert [int(name[:2]) for name in names] == list(range(len(names)))
    assert " ".join(name.split("_")[1] for name in names) == (
        "start lesson0 quick lesson1 lab1 lesson2 lab2 lesson3 lab3 lesson4 lab4 lesson5 lab5 "
        "lesson6 lesson6b lab6 a lab7 lesson7 lab8 lesson8 lab9 lesson9 lab10 lesson10 lab11"
    )


def test_the_plumbing_stays_in_the_checkout(course, notebooks):
    assert not [path for path in notebooks if {"internals", "0_base"} & set(path.relative_to(course).parts)]
    assert course / "more" / "reference" / "api.ipynb" in notebooks


def test_every_link_leads_to_a_notebook_or_a_picture(notebooks):
    broken, count = [], 0
    for path, notebook in notebooks.items():
        nbformat.validate(notebook)
        for link, anchor in links(notebook):
            target, count = (path.parent / link).resolve() if link else path, count + 1
            if target in notebooks:
                headings = re.findall(r"^#+ (.+)", re.sub("[`*]", "", prose(notebooks[target])), re.M)
                found = not anchor or anchor in [heading.replace(" ", "-") for heading in headings]
            else:
                found = target.is_file() and target.suffix in (".png", ".svg")
            broken += [] if found else [(path.name, link, anchor)]
    assert broken == [] and count > 200


def test_a_student_sees_no_solution_directive_or_dead_widget(notebooks):
    for path, notebook in notebooks.items():
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        assert not [cell for cell in code if re.search(r"^#\||BEGIN SOLUTION", cell.source, re.M)], path
        assert "images/widget-" not in prose(notebook), path
        if re.match(r"\d+_lab\d", path.name):
            assert "SOLUTION" not in prose(notebook) and not any(cell.outputs for cell in code)


def test_the_start_page_is_for_a_student_with_no_clone(course, notebooks):
    text = prose(notebooks[course / START])
    assert "Shift+Enter" in text and "03_lesson1_time_rank.ipynb" in text
    assert not re.search(r"\bmake (demo|lab|test|docs)|pip install|nbs/", text)


def test_a_second_run_keeps_a_students_work(tmp_path, capsys):
    (tmp_path / START).write_text("my work")
    assert main(["course", str(tmp_path)]) == 0
    assert (tmp_path / START).read_text() == "my work" and "Kept 1 " in capsys.readouterr().out


def test_a_file_in_the_way_is_named(tmp_path, capsys):
    (tmp_path / "more").write_text("mine")
    assert main(["course", str(tmp_path)]) == 2
    assert "more" in capsys.readouterr().err and (tmp_path / "more").read_text() == "mine"


def test_each_notebook_with_code_gets_one_set_up_cell():
    files = course_files(teacher=True, install="my wheel.whl")
    for name in [name for name in files if name.endswith(".ipynb")]:
        cells = nbformat.reads(files[name].decode(), 4).cells
        installs = ['"my wheel.whl"' in cell.source for cell in cells if cell.cell_type == "code"]
        assert installs in ([], [True] + [False] * (len(installs) - 1)), name


@pytest.mark.parametrize("installed", [True, False])
def test_the_set_up_cell_installs_only_what_is_missing(installed, monkeypatch):
    calls = []

    class Shell:
        def run_line_magic(self, *call):
            calls.append(call)

    lab = course_files(install="a b/p.whl")["04_lab1_words_and_time.ipynb"]
    code = TransformerManager().transform_cell(nbformat.reads(lab.decode(), 4).cells[1].source)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: installed)
    exec(code, {"get_ipython": Shell})
    assert calls == ([] if installed else [("pip", 'install --quiet "a b/p.whl"')])


@pytest.mark.parametrize("package", ["", "--user", 'a"b.whl', "a\nb", "$HOME/p.whl", r"C:\p.whl"])
def test_a_package_that_pip_would_misread_is_refused(package, tmp_path):
    assert main(["course", str(tmp_path), f"--install={package}"]) == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_jupyterlab_opens_the_links_of_the_front_page(course, notebooks):
    with open_lab(course) as lab:
        # Reading needs no kernel, and forty of them would take most of this test's time.
        lab.page.evaluate(
            "() => { jupyterapp.docRegistry.getKernelPreference = () => ({shouldStart: false}) }"
        )
        shown = lab.page.locator(".jp-NotebookPanel:visible")

        def follow(start, link):
            lab.command("docmanager:open", path=start)
            shown.locator(f'a[href*="{link}"]').first.dispatch_event("click")  # it may be off the screen
            title = re.sub(r"[#`]", "", notebooks[course / link].cells[0].source.splitlines()[0]).strip()
            expect(shown.locator("h1", has_text=title)).to_be_visible()

        targets = dict.fromkeys(
            link for link, _ in links(notebooks[course / START]) if link.endswith(".ipynb")
        )
        assert len(targets) > 30
        for link in list(targets)[::4]:  # that every link leads somewhere is tested above
            follow(START, link)
            lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        lab.page.wait_for_function("document.querySelector('.jp-RenderedMarkdown img')?.naturalWidth > 0")

        lesson, first_lab = (next(course.glob(pattern)).name for pattern in ("*_time_rank.*", "*_lab1_*"))
        follow(lesson, first_lab)
        assert "YOUR CODE HERE" in lab.page.evaluate(
            "jupyterapp.shell.currentWidget.context.model.toString()"
        )
        expect(lab.page.locator(".jp-Dialog")).to_have_count(0)
