"""Measure `fix_set` and `family` against sets that people labelled. See nbs/results/trust.qmd."""

import argparse
import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import Any

import patchholmes as ph
from patchholmes.evidence.families import family
from patchholmes.trust.fix_sets import fix_set


def for_tuning(name: str) -> bool:
    "Half of the repositories. Two names for one history fall on the same side."
    return zlib.crc32(name.replace("moby/moby", "docker/docker").rstrip("6").encode()) % 2 == 0


def reachable(repository: ph.Repository, commits: list[str]) -> list[str]:
    found = []
    for commit in commits:
        with suppress(ph.InputError):
            found.append(repository.resolve(commit))
    return [commit for commit in found if commit in repository.index.position]


def sets_of(row: dict[str, Any], repository: ph.Repository) -> Iterator[tuple[str, set[str], set[str]]]:
    "Each method, with what it finds from one commit of the key, and the key."
    if key := reachable(repository, row["fix_commits"]):
        given = key[zlib.crc32(row["id"].encode()) % len(key)]
        whole = fix_set(row["id"], repository, given)
        found = whole.commits
        for method, commits in {
            "family": family(repository, given)["commit"],
            "fix_set": found["commit"],
            "without merges": found["commit"][found["role"] != "merge"],
            "with possibly_also": [*found["commit"], *whole.possibly_also["commit"]],
        }.items():
            yield method, {given, *commits}, set(key)


def scores(pairs: list[tuple[set[str], set[str]]]) -> str:
    precision = [len(found & key) / len(found) for found, key in pairs]
    recall = [len(found & key) / len(key) for found, key in pairs if len(key) > 1]
    said = f"precision {mean(precision):.3f} of {len(precision)}"
    return f"{said}, recall {mean(recall):.3f} of {len(recall)}" if recall else said


def objects_in(clone: Path) -> int:
    "A pack's index has 28 bytes for each object."
    return sum(index.stat().st_size for index in clone.glob("objects/pack/*.idx")) // 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, help="JSON Lines of id, repo and fix_commits")
    parser.add_argument("--repos", type=Path, required=True, help="bare clones, as owner/name in lower case")
    parser.add_argument("--tuning", action="store_true", help="the half on which the points were set")
    args = parser.parse_args()
    rows = defaultdict(list)
    for row in map(json.loads, args.labelled.read_text("utf-8").splitlines()):
        name = "/".join(row["repo"].lower().split("/")[-2:])
        if for_tuning(name) == args.tuning and (args.repos / name).is_dir():
            rows[args.repos / name].append(row)
    pairs = defaultdict(list)
    for count, clone in enumerate(sorted(rows, key=objects_in), 1):  # a cut run still has figures
        try:
            repository = ph.Repository.open(clone)
            results = [result for row in rows[clone] for result in sets_of(row, repository)]
        except ph.PatchHolmesError as error:
            print(f"{clone} is left out: {error}", file=sys.stderr)
            continue
        for method, found, key in results:
            pairs[method].append((found, key))
        print(f"\nThe {count} smallest of {len(rows)} repositories, up to {clone.name}")
        for method, some in pairs.items():
            print(f"{method}: {scores(some)}", flush=True)


if __name__ == "__main__":
    main()
