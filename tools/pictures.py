"""Redraw the pictures in nbs/images from real JupyterLab: python tools/pictures.py [NAME ...]

They show the invented practice project only. `--theme Dark --out DIR` gives a set to look at.
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from jupyter_lab import open_lab

SETUP = "import patchholmes as ph\nfrom patchholmes.display import widgets\npractice = ph.practice()"
FUSED = [["docs", "fix", "bump", "test"], ["refactor", "fix", "test", "docs"]]  # the fusion lesson's lists
# The cell, then the buttons to press, each with the text that shows it has worked.
PICTURES = {
    "widget-weights": ("widgets.weights()", []),
    "widget-truncation": ("widgets.truncation()", []),
    "widget-fusion": (f"widgets.fusion({FUSED})", []),
    "widget-priority": ("widgets.priority()", []),
    "widget-trace_player": ("widgets.trace_player()", [("Forward", "read_commit(")]),
    "widget-be_the_agent": (
        "widgets.be_the_agent()",
        [("list_candidates", "1 of 15"), ("read_commit", "2 of 15")],
    ),
    "widget-ask_an_assistant": ("widgets.ask_an_assistant()", []),
    "result": ("ph.find(practice.cases[0].advisory, practice.path)", []),
    "workbench": ("ph.explore()", [("Accept", "1 of 18 reviewed")]),
}


def save(screenshot: bytes, path: Path) -> None:
    """With a palette of 256 colours, a picture takes a third of the room."""
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    picture = ImageOps.crop(picture, (0, 0, 0, 1))  # the last row can catch the window's edge
    picture = ImageOps.expand(picture, 12, fill=picture.getpixel((picture.width - 1, 0)))
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PICTURES))
    parser.add_argument("--theme", choices=["Light", "Dark"], default="Light")
    parser.add_argument("--out", type=Path, default=ROOT / "nbs" / "images")
    args = parser.parse_args()
    names = args.names or list(PICTURES)
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder)) as lab:
        lab.theme(args.theme)
        _, *outputs = lab.run("pictures", SETUP, *(PICTURES[name][0] for name in names))
        for name, output in zip(names, outputs, strict=True):
            shown = output.locator(".ph-frame, .jp-RenderedHTML > .ph").first
            expect(shown).to_be_visible()
            for button, sign in PICTURES[name][1]:
                shown.get_by_role("button", name=button, exact=True).click()
                expect(shown).to_contain_text(sign)
            lab.page.mouse.move(0, 0)
            lab.page.evaluate("document.activeElement.blur()")
            first_file_only = ".jp-RenderedHTML > .ph > details ~ * {display: none}"  # for the README
            save(shown.screenshot(style=first_file_only), args.out / f"{name}.png")
            print(args.out / f"{name}.png")


if __name__ == "__main__":
    main()
