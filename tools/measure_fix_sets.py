"""Measure `fix_set` and `family` against sets that people labelled. See nbs/results/trust.qmd."""

import argparse
import json
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import mean
from typing import Any

import patchholmes as ph
from patchholmes._history.index import graph_of
from patchholmes.evidence.families import family
from patchholmes.evidence.releases import version_tags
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


def release_before(repository: ph.Repository, commit: str) -> str | None:
    "The last release that the commit descends from."
    graph, position = graph_of(repository.index), repository.index.position[commit]
    for tag in sorted(version_tags(graph), key=lambda tag: -tag.position):
        if tag.version.stage >= 0 and tag.position < position:
            base: str = repository.index.ids[tag.position]
            if not repository.index.objects.run(["rev-list", "--max-count=1", base, f"^{commit}"]):
                return base
    return None


def applies(repository: ph.Repository, base: str, series: list[str]) -> bool:
    "Whether the commits merge onto `base` without a conflict, in a scratch index. It needs git 2.33."
    with tempfile.TemporaryDirectory() as scratch:

        def git(*args: str, data: bytes = b"") -> subprocess.CompletedProcess[bytes]:
            return subprocess.run(["git", "-C", scratch, *args], input=data, capture_output=True)

        git("init")
        Path(scratch, ".git/objects/info/alternates").write_text(
            f"{repository.index.objects.folder}/objects\n"
        )
        git("read-tree", base).check_returncode()
        patches = (git("diff", "--binary", "--full-index", f"{commit}^", commit).stdout for commit in series)
        return not any(git("apply", "--cached", "--3way", data=patch).returncode for patch in patches)


def measures(row: dict[str, Any], repository: ph.Repository) -> Iterator[tuple[str, float]]:
    "What each method finds from one commit of the key, and whether the series applies."
    if not (key := reachable(repository, row["fix_commits"])):
        return
    given = key[zlib.crc32(row["id"].encode()) % len(key)]
    whole = fix_set(row["id"], repository, given)
    table = whole.commits
    for method, commits in {
        "family": family(repository, given)["commit"],
        "fix_set": table["commit"],
        "without merges": table["commit"][table["role"] != "merge"],
        "with possibly_also": [*table["commit"], *whole.possibly_also["commit"]],
    }.items():
        found = {given, *commits}
        yield f"{method}: precision", len(found & set(key)) / len(found)
        if len(set(key)) > 1:
            yield f"{method}: recall", len(found & set(key)) / len(set(key))
    if base := release_before(repository, whole.series[0]):
        clean = applies(repository, base, whole.series)
        yield "series: applies", clean
        if len(whole.series) > 1:
            yield "series of several: applies", clean
            yield "its last commit alone: applies", applies(repository, base, whole.series[-1:])


def objects_in(clone: Path) -> int:
    "A pack's index has 28 bytes for each object."
    return sum(index.stat().st_size for index in clone.glob("objects/pack/*.idx")) // 28


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, help="JSON Lines of id, repo and fix_commits")
    parser.add_argument("--repos", type=Path, required=True, help="bare clones, as owner/name in lower case")
    args = parser.parse_args()
    rows = defaultdict(list)
    for row in map(json.loads, args.labelled.read_text("utf-8").splitlines()):
        name = "/".join(row["repo"].lower().split("/")[-2:])
        if (args.repos / name).is_dir():
            rows[args.repos / name].append(row)
    values = defaultdict(list)
    for count, clone in enumerate(sorted(rows, key=objects_in), 1):  # a cut run still has figures
        try:
            repository = ph.Repository.open(clone)
            results = [result for row in rows[clone] for result in measures(row, repository)]
        except ph.PatchHolmesError as error:
            print(f"{clone} is left out: {error}", file=sys.stderr)
            continue
        half = "tuning" if for_tuning("/".join(clone.parts[-2:])) else "held out"
        for name, value in results:
            values[half, name].append(value)
            values["all", name].append(value)
        print(f"\nThe {count} smallest of {len(rows)} repositories, up to {clone.name}")
        for (part, name), some in sorted(values.items()):
            print(f"{part}, {name} {mean(some):.3f} of {len(some)}", flush=True)


if __name__ == "__main__":
    main()
