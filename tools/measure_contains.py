"""Measure `contains` on the releases around real fixes. The results page has the commands.

The history gives the right answers. The methods see only a release's files.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import pandas as pd

import patchholmes as ph
from patchholmes._history import git
from patchholmes._history.path_kinds import kind_of
from patchholmes._text import decode
from patchholmes.evaluate.cases import clone_path
from patchholmes.evidence._code import extension_of
from patchholmes.evidence._edits import changed_files
from patchholmes.evidence._presence import look_for, verdict_on
from patchholmes.evidence._targets import Folder, Revision
from patchholmes.evidence.versions import parse_tag

SETTINGS = ph.Settings(offline=True)
YEAR = 365 * 86_400
FORMATTERS = {
    "c h cc cpp java": ["clang-format", "-i", "--style={BasedOnStyle: GNU, ColumnLimit: 60}"],
    "py": ["ruff", "format", "--isolated", "--line-length=60", "--config=format.quote-style='single'"],
    "js jsx mjs ts tsx": ["prettier", "--write", "--print-width=60", "--single-quote", "--no-semi"],
}


def releases(path, *conditions):
    """The final releases that meet conditions of `git for-each-ref`, oldest first, as (time, commit)."""
    fields = "%(refname:strip=2) %(*committerdate:unix) %(*objectname) %(committerdate:unix) %(objectname)"
    lines = git.run("--git-dir", path, "for-each-ref", f"--format={fields}", *conditions, "refs/tags")
    rows = [line.split() for line in lines.decode().splitlines()]
    finals = [row for row in rows if row[1].isdigit() and (tag := parse_tag(row[0])) and tag[1].stage >= 0]
    return sorted({(int(row[1]), row[2]) for row in finals})


def trees_around(fix, path):
    """The release before the first that holds the fix, that one, the next, and one at least two years on."""
    holding = releases(path, "--contains", fix)
    earlier = (
        [one for one in releases(path, "--merged", holding[0][1]) if one not in holding] if holding else []
    )
    if not earlier:
        return {}
    later = [one for one in holding if one[0] > holding[0][0] + 2 * YEAR]
    kinds = {"before": earlier[-1:], "first after": holding[:1], "second after": holding[1:2], "later": later}
    return {kind: some[0][1] for kind, some in kinds.items() if some}


def choose(args):
    """Write the trees of each CVE that has one recorded fix."""
    taken, skipped = Counter(), {case.repo.lower() for file in args.without for case in ph.load_cases(file)}
    with open(args.trees, "w") as out:
        for case in ph.load_cases(args.cases):
            name = case.repo.lower()
            if len(case.fix_commits) != 1 or name in skipped or taken[name] >= args.each:
                continue
            try:
                path = clone_path(case, args.repos, SETTINGS)
                if (
                    sum(pack.stat().st_size for pack in Path(path).glob("objects/pack/*"))
                    > args.megabytes * 1e6
                ):
                    continue
                taken[name] += 1
                if trees := trees_around(case.fix_commits[0], path):
                    row = {"id": case.id, "path": path, "fix": case.fix_commits[0], "trees": trees}
                    print(json.dumps(row), file=out, flush=True)
            except (ph.InputError, git.GitError):
                continue


def by_line_sets(files, target):
    """The lesson's first attempt."""
    votes = []
    files = [file for file in files if kind_of(file.path) == "source"] or files
    for file, content in zip(files, target.read([file.path for file in files]), strict=True):
        lines = file.text.partition("\n@@")[2].split("\n")
        added, deleted = ({line[1:].strip() for line in lines if line[:1] == sign} - {""} for sign in "+-")
        there = {line.strip() for line in decode(content or b"").split("\n")}
        votes += [line in there for line in added - deleted] + [line not in there for line in deleted - added]
    agreement = sum(votes) / len(votes) if votes else 0.5
    return "present" if agreement >= 0.7 else "absent" if agreement <= 0.3 else "unknown"


def reformatted(files, tree, folder):
    """A copy of the fix's files under another path and through a formatter, if there is one for them all."""
    paths, copy = [file.diff.path for file in files], folder / "third_party" / "copy"
    for extensions, command in FORMATTERS.items():
        if paths and all(extension_of(path) in extensions.split() for path in paths):
            found = {path: data for path, data in zip(paths, tree.read(paths), strict=True) if data}
            for path, data in found.items():
                (copy / path).parent.mkdir(parents=True, exist_ok=True)
                (copy / path).write_bytes(data)
            if found and not subprocess.run([*command, *found], cwd=copy, capture_output=True).returncode:
                return copy
    return None


def verdicts(row, reformat):
    repository = ph.Repository.open(row["path"], SETTINGS)
    objects, diff = repository.index.objects, repository.commit(row["fix"]).files
    files = changed_files(diff, objects)
    for kind, commit in row["trees"].items():
        tree = Revision(objects, commit)
        if not reformat:
            yield kind, by_line_sets(diff, tree), verdict_on(look_for(files, tree))
        elif kind in ("before", "first after"):
            with tempfile.TemporaryDirectory() as folder:
                if copy := reformatted(files, tree, Path(folder)):  # the line sets are told where the copy is
                    yield (
                        kind,
                        by_line_sets(diff, Folder(copy)),
                        verdict_on(look_for(files, Folder(Path(folder)))),
                    )


def judge(args):
    cases = [json.loads(line) for line in Path(args.trees).read_text().splitlines()][:: args.every]
    rows = [(row["id"], row["path"], *found) for row in cases for found in verdicts(row, args.reformat)]
    table = pd.DataFrame(rows, columns=["id", "path", "tree", "line sets", "contains"])
    print(table["id"].nunique(), "fixes in", table["path"].nunique(), "repositories")
    truth = table["tree"].map(lambda kind: "absent" if kind == "before" else "present")
    for method in "line sets", "contains":
        sure = table[method].isin(["present", "absent"])
        scores = (
            pd.DataFrame({"right": table[method] == truth, "wrong": sure & (table[method] != truth)}) * 100
        )
        summary = scores.groupby(table["tree"]).mean().assign(trees=table.groupby("tree").size())
        near = scores[table["tree"] != "later"]
        summary.loc["all but later"] = [*near.mean(), len(near)]
        print(f"\n{method}\n{summary.round(1)}")
    print(table[table["contains"] != truth].drop(columns="path").to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(required=True)
    job = jobs.add_parser("choose", help=choose.__doc__)
    job.set_defaults(run=choose)
    job.add_argument("cases")
    job.add_argument("trees")
    job.add_argument("--repos", required=True, help="a folder of bare clones, as OWNER/NAME")
    job.add_argument("--without", nargs="*", default=[], help="leave out the repositories of these cases")
    job.add_argument("--each", type=int, default=12, help="the most CVEs of one repository")
    job.add_argument("--megabytes", type=float, default=1e6, help="leave out larger clones")
    job = jobs.add_parser("judge", help="Score both methods on those trees.")
    job.set_defaults(run=judge)
    job.add_argument("trees")
    job.add_argument("--every", type=int, default=1, help="take every Nth fix")
    job.add_argument("--reformat", action="store_true", help="needs clang-format, ruff and prettier")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.run(arguments)
