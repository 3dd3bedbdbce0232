"""Write data/recorded/same-change.csv: for each recorded fix, the other commits that are the right change."""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import patchholmes as ph
from patchholmes._runs.scoring import same_change
from patchholmes._text import data_path
from patchholmes.evaluate.cases import clone_path
from patchholmes.evaluate.recorded import DIGITS, Recording


def merges_near(repository: ph.Repository, fix: str) -> Iterator[str]:
    "The merges at most three commits after `fix`. No later one can bring it with at most two others."
    parents, ids = repository.index.parents, repository.index.ids
    reached = {repository.index.position[fix]}
    for _ in range(3):
        reached |= {at for at in range(len(ids)) if not reached.isdisjoint(parents[at])}
    yield from (ids[at] for at in reached if len(parents[at]) > 1)


def copies_of(repository: ph.Repository, fix: str) -> list[str]:
    "The commits that an experiment on this repository would count as `fix`."
    suspects = {*same_change(repository, fix), *merges_near(repository, fix)}
    return sorted(one[:DIGITS] for one in suspects if fix in same_change(repository, one))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repos", help="clones as DIR/OWNER/NAME")
    parser.add_argument("--data", type=Path, default=data_path(""), help="by default, the package's data")
    args = parser.parse_args(arguments)
    repos, recording, rows = args.repos, Recording(args.data), {}
    for case in recording.cases():
        repository = ph.Repository.open(clone_path(case, repos))
        for fix in case.fix_commits:
            rows[fix] = " ".join(copies_of(repository, repository.resolve(fix)))
    with open(recording.folder / "same-change.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([("fix", "copies"), *(row for row in rows.items() if row[1])])


if __name__ == "__main__":
    main()
