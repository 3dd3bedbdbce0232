"""Write the package and the README from the notebooks. With --check, only report what differs.

The export runs in an empty folder, so a module whose notebook is gone is noticed too.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from nbdev.doclinks import nbdev_export

ROOT = Path(__file__).parents[1]


def readme() -> str:
    "The front page as Markdown: its prose, and its shown code with the text that it printed."
    parts = ["<!-- Generated from nbs/index.ipynb by `make export`. -->"]
    for cell in nbformat.read(ROOT / "nbs" / "index.ipynb", 4).cells:  # type: ignore[no-untyped-call]
        if cell.cell_type == "markdown":
            parts.append(re.sub(r"\]\((?!https?:|#)", "](nbs/", cell.source))
        elif cell.cell_type == "code" and not cell.source.startswith("#| hide"):
            parts.append(f"```python\n{cell.source}\n```")
            parts += [f"```text\n{out.text.rstrip()}\n```" for out in cell.outputs if "text" in out]
    return "\n\n".join(parts) + "\n"


def modules(root: Path) -> dict[Path, str]:
    return {path.relative_to(root): path.read_text("utf-8") for path in (root / "patchholmes").rglob("*.py")}


def generated() -> dict[Path, str]:
    "Every generated file, with the text that it should have."
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "nbs", Path(folder, "nbs"), ignore=shutil.ignore_patterns(".*"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        os.chdir(folder)
        nbdev_export.__wrapped__()
        os.chdir(ROOT)
        return modules(Path(folder)) | {Path("README.md"): readme()}


def main() -> int:
    wanted = generated()
    present = modules(ROOT) | {Path("README.md"): (ROOT / "README.md").read_text("utf-8")}
    stale = sorted(path for path in wanted | present if wanted.get(path) != present.get(path))
    if "--check" in sys.argv:
        for path in stale:
            print(f"{path} differs from what the notebooks generate: run `make export`.")
        return int(bool(stale))
    for path in stale:
        if path in wanted:
            (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / path).write_text(wanted[path], "utf-8", newline="\n")
        else:
            (ROOT / path).unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
