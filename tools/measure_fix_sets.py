"""Measure `fix_set` and `family` against sets that people labelled. See nbs/results/trust.qmd."""

import argparse
import json
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import mean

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, help="JSON Lines of id, repo and fix_commits")
    parser.add_argument("--repos", type=Path, required=True, help="clones, as owner/name in lower case")
    parser.add_argument("--tuning", action="store_true", help="the half on which the points were set")
    args = parser.parse_args()
    pairs: dict[str, list[tuple[set[str], set[str]]]] = defaultdict(list)
    for row in map(json.loads, args.labelled.read_text("utf-8").splitlines()):
        name = "/".join(row["repo"].lower().split("/")[-2:])
        if for_tuning(name) != args.tuning or not (args.repos / name).is_dir():
            continue
        repository = ph.Repository.open(args.repos / name)
        if key := reachable(repository, row["fix_commits"]):
            given = key[zlib.crc32(row["id"].encode()) % len(key)]
            whole = fix_set(row["id"], repository, given).commits
            tables = {"family": family(repository, given), "fix_set": whole}
            for method, table in (tables | {"without merges": whole[whole["role"] != "merge"]}).items():
                pairs[method].append(({given, *table["commit"]}, set(key)))
    for method, results in pairs.items():
        precision = [len(found & key) / len(found) for found, key in results]
        recall = [len(found & key) / len(key) for found, key in results if len(key) > 1]
        print(f"{method}: precision {mean(precision):.2f} of {len(precision)}", end=", ")
        print(f"recall {mean(recall):.2f} of {len(recall)}")


if __name__ == "__main__":
    main()
