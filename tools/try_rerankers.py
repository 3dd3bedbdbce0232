"""Would an embedder, a cross-encoder or PatchRecall improve the ranker's held-out top ten?

Each extra score is standardised within a search and added to the ranker's. Its weight is chosen on the
other repositories, so the result is cross-validated too. OUTCOMES comes from tools/retrain.py.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sentence_transformers import CrossEncoder

import patchholmes as ph
from patchholmes.corpus.diff import Commit
from patchholmes.evaluate.cases import clone_path
from patchholmes.evidence.wording import essence
from patchholmes.retrieve.dense import embed
from patchholmes.retrieve.files import likely_files

WEIGHTS = [0, 0.1, 0.2, 0.4, 0.8]
model = functools.cache(lambda: CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", max_length=192))


def text(commit: Commit) -> str:
    return commit.message[:300] + "\n" + " ".join(file.path for file in commit.files[:4])


def by_embedder(report: str, commits: list[Commit], _: ph.Repository) -> Any:
    settings = ph.Settings()
    return embed([text(one) for one in commits], settings) @ embed([report], settings, query=True)[0]


def by_cross_encoder(report: str, commits: list[Commit], _: ph.Repository) -> Any:
    return model().predict([(report[:500], text(one)) for one in commits])


def by_patchrecall(report: str, commits: list[Commit], repository: ph.Repository) -> Any:
    "The best of each commit's files, at the revision before the ranker's first choice."
    revision = (commits[0].parents or (commits[0].id,))[0]
    files = likely_files(ph.Advisory(report), repository, revision=revision).set_index("path")["score"]
    return [max((files.get(file.path, 0) for file in one.files), default=0) for one in commits]


SCORERS: dict[str, Callable[[str, list[Commit], ph.Repository], Any]] = {
    "embedder": by_embedder,
    "cross-encoder": by_cross_encoder,
    "patchrecall": by_patchrecall,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes")
    parser.add_argument("cases")
    parser.add_argument("scorers", nargs="+", choices=SCORERS)
    parser.add_argument("--repos", required=True)
    args = parser.parse_args()

    outcomes = pd.read_json(args.outcomes, lines=True)
    held_out = outcomes.query("setting == 'right' and without == 'nothing' and track == 'full' and not extra")
    leaders, rows = held_out.set_index("id")["leaders"], []
    for case in ph.load_cases(args.cases):
        repository = ph.Repository(clone_path(case, args.repos))
        top = pd.Series(leaders[case.id]).nlargest(10)
        commits = list(repository.read(top.index))
        for name in args.scorers:
            start = time.process_time()
            extra = np.array(SCORERS[name](essence(case.advisory.description), commits, repository))
            row = {"scorer": name, "repo": case.repo, "seconds": time.process_time() - start}
            standard = (extra - extra.mean()) / (extra.std() or 1)
            rows.append(row | {w: (top + w * standard).idxmax() in case.fix_commits for w in WEIGHTS})

    print(
        "| extra score | cases | R@1 without | R@1 with | median CPU seconds a search |\n"
        + "| --- " * 5
        + "|"
    )
    for name, table in pd.DataFrame(rows).groupby("scorer", sort=False):
        groups = table.groupby("repo")[WEIGHTS].sum()
        hits = sum(groups.loc[repo, groups.drop(repo).sum().idxmax()] for repo in groups.index)
        recalls = f"{100 * table[0].mean():.1f} | {100 * hits / len(table):.1f}"
        print(f"| {name} | {len(table)} | {recalls} | {table['seconds'].median():.2f} |")


if __name__ == "__main__":
    main()
