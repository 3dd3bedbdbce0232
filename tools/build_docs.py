"""Render the site into _docs/ from the stored outputs, and fail on a broken link or a file from a CDN.

Nothing is executed. Quarto is found on the PATH, or the variable QUARTO holds the command that runs it.
"""

import argparse
import ast
import fnmatch
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

import patchholmes as ph
from patchholmes.display import widgets
from patchholmes.labs import Cell, blank, main_path, pages

ROOT = Path(__file__).resolve().parents[1]
STAGE, SITE = ROOT / "_proc", ROOT / "_docs"
PAGES = (".ipynb", ".qmd", ".md")


def with_pictures(cells: list[dict[str, Any]], up: str) -> Iterator[dict[str, Any]]:
    "A widget needs a running notebook, so on the site its picture follows the cell that shows it."
    for cell in cells:
        yield cell
        shown = re.search(r"^(?:widgets\.)?(\w+)(?:\(.*\))?\Z", cell["source"], re.M)
        if cell["cell_type"] == "code" and shown and not cell["outputs"]:
            name = "workbench" if shown[1] == "workbench" else f"widget-{shown[1]}"
            if (ROOT / "nbs" / "images" / f"{name}.png").exists():
                about = inspect.getdoc(getattr(widgets, shown[1], ph.explore)).partition("\n")[0]
                picture = f"![{about}]({up}images/{name}.png)"
                note = "*This is a picture. Run the notebook to use the widget.*"
                yield {"cell_type": "markdown", "metadata": {}, "source": f"{picture}\n\n{note}"}


def with_alt_text(markdown: str) -> str:
    "Quarto makes a picture's text its caption, and leaves the alt text empty. We want the reverse."
    return re.sub(r"^!\[([^]]+)\](\([^)]+\))$", r'![]\2{fig-alt="\1"}', markdown, flags=re.M)


def without_scripts(output: dict[str, Any]) -> dict[str, Any]:
    "An HTML output makes Quarto load jQuery from a CDN. The same HTML within Markdown does not."
    if "text/html" not in output.get("data", {}):
        return output
    block = f"``````{{=html}}\n{''.join(output['data']['text/html'])}\n``````\n"
    return output | {"data": {"text/markdown": block.splitlines(keepends=True)}}


def for_site(notebook: dict[str, Any]) -> dict[str, Any]:
    "The first cell's heading and summary become the title; `export` cells are folded, `exports` stay open."
    first, *rest = notebook["cells"]
    cells = [first]
    if head := re.match(r"# (.+)\s*((?:^> .*\n?)*)", "".join(first["source"]), re.M):
        meta = {"title": head[1], "description": " ".join(line[2:] for line in head[2].splitlines())}
        front = {"cell_type": "raw", "metadata": {}, "source": f"---\n{yaml.safe_dump(meta)}---"}
        cells = [front, first | {"source": head.string[head.end() :]}]
    for cell in rest:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code":
            directives = re.findall(r"^#\| *(\w+)", source, re.M)
            source = re.sub(r"^#\|(?! *fig-alt:).*\n?", "", source, flags=re.M)
            if "hide" in directives or not source.strip():
                continue
            cell = cell | {"outputs": [without_scripts(output) for output in cell["outputs"]]}
            if "export" in directives:
                names = re.findall(r"^(?:(?:async )?def |class |(?=\w+(?::.*)? = ))(\w+)", source, re.M)
                if re.match(r"(from|import) ", source) and not re.search(r"^(def|class) ", source, re.M):
                    names = []  # a type variable or a constant after the imports
                summary = "Source of " + ", ".join(f"`{name}`" for name in names[:4]) if names else "Imports"
                source = f"#| code-fold: true\n#| code-summary: {json.dumps(summary)}\n{source}"
            elif source.startswith("with task("):
                source = f"#| code-fold: true\n#| code-summary: The check\n{source}"
        cells.append(cell | {"source": source})
    for cell in cells:
        source = with_alt_text(cell["source"]) if cell["cell_type"] == "markdown" else cell["source"]
        cell["source"] = source.splitlines(keepends=True)
    return notebook | {"cells": cells}


def classes(tree: ast.Module) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}


def members(node: ast.ClassDef, known: dict[str, ast.ClassDef]) -> Iterator[ast.stmt]:
    "The body of a class, after those of its bases in this package."
    for base in map(ast.unparse, node.bases):
        if base in known:
            yield from members(known[base], known)
    yield from node.body


def described(node: ast.stmt, known: dict[str, ast.ClassDef], owner: str = "") -> Iterator[str]:
    "The signature and docstring of a public function or class, and of its methods."
    if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
        return
    name = owner + node.name
    if isinstance(node, ast.FunctionDef) and "property" not in " ".join(
        map(ast.unparse, node.decorator_list)
    ):
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        name += "(" + re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args)) + ")"
    yield f"`{name}`\n:   {' '.join((ast.get_docstring(node) or 'See its source.').split())}\n"
    if isinstance(node, ast.ClassDef):
        for member in members(node, known):
            yield from described(member, known, f"{node.name}.")


def every_module() -> str:
    "The public functions and classes of each public module, in reading order, from the source."
    sections = {}
    texts = {path: path.read_text("utf-8") for path in sorted((ROOT / "patchholmes").rglob("*.py"))}
    known = {name: node for text in texts.values() for name, node in classes(ast.parse(text)).items()}
    for path, text in texts.items():
        parts = path.relative_to(ROOT).with_suffix("").parts
        notebook = re.search(r"File to edit: .*?nbs/(\S+\.ipynb)", text)
        if notebook and not any(part.startswith("_") for part in parts):
            tree = ast.parse(text)
            entries = [entry for node in tree.body for entry in described(node, known | classes(tree))]
            link = f"[Its lesson](../{notebook[1]})." if notebook[1] in pages() else ""
            summary = f"{ast.get_docstring(tree) or ''} {link}"
            sections[notebook[1]] = "\n".join([f"### {'.'.join(parts)}\n\n{summary}\n", *entries])
    return "## Every module\n\n" + "\n".join(sections[name] for name in sorted(sections))


def signature(heading: re.Match[str]) -> str:
    "A heading of the API page, and under it the call with every parameter."
    thing = getattr({"ph": ph, "widgets": widgets}[heading[1]], heading[2])
    if heading[2] in ("InputError", "Result", "Settings"):  # not called, or too long to be of use
        return heading[0]
    call = inspect.signature(thing)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in call.parameters.values()]
    call = call.replace(parameters=bare, return_annotation=call.empty)
    return f"{heading[0]}\n\n```python\n{heading[1]}.{heading[2]}{call}\n```"


def api_page(cells: list[Cell]) -> list[Cell]:
    heading = re.compile(r"^#+ (ph|widgets)\.(\w+)$", re.M)
    cells = [cell | {"source": heading.sub(signature, cell["source"])} for cell in cells]
    return [*cells, {"cell_type": "markdown", "metadata": {}, "source": every_module()}]


def expand(entries: list[Any], unlisted: list[str]) -> list[Any]:
    "The sidebar with each pattern replaced by the pages that it matches, which leave `unlisted`."
    listed: list[Any] = []
    for entry in entries:
        if entry == "MAIN_PATH":
            listed += expand(main_path(), unlisted)
        elif isinstance(entry, dict) and "contents" in entry:
            listed.append(entry | {"contents": expand(entry["contents"], unlisted)})
        else:
            for page in fnmatch.filter(unlisted, entry if isinstance(entry, str) else entry["href"]):
                unlisted.remove(page)
                listed.append(page if isinstance(entry, str) else entry)
    return listed


def staged(page: str) -> str:
    "The text of a page as Quarto gets it."
    text = (ROOT / "nbs" / page).read_text("utf-8")
    if page.endswith(".qmd"):
        return with_alt_text(text)
    notebook = json.loads(text)
    cells = [cell | {"source": "".join(cell["source"])} for cell in notebook["cells"]]
    cells = list(map(blank, cells)) if page.startswith("labs/") else cells
    cells = api_page(cells) if page == "reference/api.ipynb" else cells
    cells = list(with_pictures(cells, "../" * page.count("/")))
    return json.dumps(for_site(notebook | {"cells": cells}))


def stage(folder: Path) -> None:
    "Write the site's source into `folder`."
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "nbs" / "images", folder / "images")
    for theme in (ROOT / "nbs").glob("*.scss"):
        shutil.copy(theme, folder)
    for page in pages():
        (folder / page).parent.mkdir(exist_ok=True)
        (folder / page).write_text(staged(page), "utf-8")
    config = yaml.safe_load((ROOT / "_quarto.yml").read_text("utf-8"))
    sidebar = config["website"]["sidebar"]
    sidebar["contents"] = expand(sidebar["contents"], pages())
    (folder / "_quarto.yml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")


def by_short_names(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    "The search favours a section named as the query is, so functions and pages get their short names."
    for entry in entries:
        if name := re.fullmatch(r"(?:ph|widgets)\.(\w+)", entry["section"]):
            entry["section"] = name[1]
        elif lesson := re.fullmatch(r"(?:\d_\w+/\d+_|tutorials/\d+_|results/)(\w+)\.html", entry["href"]):
            entry["section"] = lesson[1].replace("_", " ").capitalize()
    return entries


def with_other_pages(entries: list[dict[str, Any]], before: list[dict[str, Any]]) -> list[dict[str, Any]]:
    "When only some pages are rendered, the search keeps what it knew of the others."
    rendered = {urlsplit(entry["href"]).path for entry in entries}
    return entries + [entry for entry in before if urlsplit(entry["href"]).path not in rendered]


class Page(HTMLParser):
    "The links and the anchors of one HTML file, and the files that it loads."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.links: set[str] = set()
        self.anchors = {""}
        self.loads: set[str] = set()
        self.bare_pictures: list[str] = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links |= {value for name, value in attrs if value and name in ("href", "src")}
        self.anchors |= {value for name, value in attrs if value and name in ("id", "name")}
        if tag == "img" and not dict(attrs).get("alt"):
            self.bare_pictures.append(str(dict(attrs).get("src"))[:80])
        loading = "href" if tag == "link" else "src"
        self.loads |= {value for name, value in attrs if value and name == loading}


def broken_links(site: Path) -> Iterator[str]:
    "Each link within the site that leads nowhere, each file from another site, and each missing alt text."
    site = site.resolve()
    parsed = {path: Page(path) for path in sorted(site.rglob("*.html"))}
    for path, page in parsed.items():
        yield from (f"{path.relative_to(site).as_posix()}: no alt text {src}" for src in page.bare_pictures)
        for link in sorted(page.links):
            url = urlsplit(link)
            if url.netloc and link in page.loads:
                yield f"{path.relative_to(site).as_posix()}: loads {link}"
            if url.scheme or url.netloc:
                continue
            base = site if url.path.startswith("/") else path.parent
            target = Path(os.path.normpath(base / unquote(url.path).lstrip("/"))) if url.path else path
            target = target / "index.html" if target.is_dir() else target
            if not (target.is_relative_to(site) and target.is_file()) or target.suffix in PAGES:
                yield f"{path.relative_to(site).as_posix()}: no page or file {link}"
            elif target in parsed and unquote(url.fragment) not in parsed[target].anchors:
                yield f"{path.relative_to(site).as_posix()}: no anchor {link}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="render only these files of nbs/, and check no links")
    chosen = [Path(page).resolve().relative_to(ROOT / "nbs") for page in parser.parse_args().pages]
    quarto = shlex.split(os.environ.get("QUARTO") or "quarto")
    if not shutil.which(quarto[0]):
        sys.exit("Quarto is not installed. Get it from https://quarto.org, or set QUARTO to its command.")
    stage(STAGE)
    for page in chosen or [Path()]:
        if subprocess.run([*quarto, "render", str(page)], cwd=STAGE).returncode:
            sys.exit("Quarto failed.")
    if not chosen:
        shutil.rmtree(SITE, ignore_errors=True)
    index = SITE / "search.json"
    before = json.loads(index.read_text("utf-8")) if index.exists() else []
    shutil.copytree(STAGE / "_site", SITE, dirs_exist_ok=True)
    entries = by_short_names(json.loads(index.read_text("utf-8")))
    index.write_text(json.dumps(with_other_pages(entries, before)), "utf-8")
    if not chosen and (broken := list(broken_links(SITE))):
        sys.exit("\n".join([*broken, f"{len(broken)} faults."]))
    print(f"The site is in {SITE}.")


if __name__ == "__main__":
    main()
