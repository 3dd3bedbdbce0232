"""Retrain the packaged ranker, write the files that go with it, and print the accuracy page's tables."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import patchholmes as ph
from patchholmes._runs.scoring import project_of
from patchholmes._text import data_path
from patchholmes.corpus.case import Case
from patchholmes.evaluate.ablation import Example
from patchholmes.evaluate.training import Training, cross_validated, examples_of, outcome

FOLDS = 5


def read_sets(files: list[str]) -> dict[str, list[Case]]:
    "The cases of each file, without the paper's, the starter's, or those that an earlier file has."
    seen = {case.id for case in ph.load_cases("paper-809", key_only=True)}
    starter = {project_of(case.repo) for case in ph.load_cases("starter", key_only=True)}
    sets: dict[str, list[Case]] = {}
    for file in files:
        cases = sets[Path(file).stem] = []
        for case in ph.load_cases(file):
            ids = {case.id, *case.advisory.aliases}
            if len(sets) == 1 or (seen.isdisjoint(ids) and project_of(case.repo) not in starter):
                cases.append(case)
            seen |= ids
    return sets


def set_aside(examples: list[Example], dev: list[Case]) -> set[str]:
    "A fifth of the repositories outside `dev`, by a hash of the name. Forks of one repository stay together."
    right, ids = [one for one in examples if one.setting == "right"], {case.id for case in dev}
    names = {(one.root, project_of(one.case.repo)) for one in right}
    drawn = {root for root, name in names if hashlib.sha256(name.encode()).digest()[0] % 5 == 0}
    return drawn - {one.root for one in right if one.case.id in ids}


def measure(examples: list[Example], aside: set[str]) -> pd.DataFrame:
    "Every search's held-out outcome, with the weights that ranked it. Those set aside have the fold -1."
    trial = cross_validated([one for one in examples if one.root not in aside], [], FOLDS, ablate=True)
    unseen = pd.DataFrame([outcome(one, trial.ranker) for one in examples if one.root in aside])
    unseen = unseen.drop(columns="facts").assign(without="nothing", extra=False, fold=-1)
    rows = pd.concat([trial.outcomes, unseen], ignore_index=True)
    rankers = trial.by_fold | {-1: trial.ranker}
    return rows.assign(aside=rows["fold"] < 0, weights=[rankers[fold].weights for fold in rows["fold"]])


def report(rows: pd.DataFrame, training: Training) -> None:
    whole = rows[rows["without"] == "nothing"]
    groups = dict(iter(whole[~whole["aside"]].groupby("set", sort=False)))
    groups |= {"cross-validated": rows[~rows["aside"]], "set aside": whole[whole["aside"]]}
    for name, some in groups.items():
        measured = replace(training, outcomes=some)
        print(f"\n{name}: {some['repo'][some['setting'] == 'right'].nunique()} repositories\n")
        print(measured.accuracy().to_markdown(index=False), end="\n\n")
        print(measured.calibration().to_markdown(floatfmt=".3f"))


def retrain(examples: list[Example], sets: dict[str, list[Case]], left_out: set[str], out: str) -> None:
    "`left_out` are the roots of the repositories that the packaged ranker must not see."
    set_of = {case.id: name for name, some in sets.items() for case in some}
    rows = measure(examples, set_aside(examples, next(iter(sets.values()))))
    rows["set"] = rows["id"].map(set_of)
    whole = rows[rows["without"] == "nothing"]
    whole.to_json(out, orient="records", lines=True)

    table = whole.query("setting == 'right'").astype({"rank": "Int64"}).round({"confidence": 3})
    names = ["id", "track", "set", "aside", "rank", "right_change", "family_hit", "confidence"]
    table[names].to_csv(data_path("outcomes.csv"), index=False, lineterminator="\n")

    taught = [one for one in examples if one.root not in left_out]
    final = cross_validated(taught, [], FOLDS, ablate=False)
    final.save(data_path("ranker.json"))
    ids = [one.case.id for one in taught if one.setting == "right"]
    listed = table[np.isin(table["id"], ids) & (table["track"] == "full")][["id", "repo", "set", "aside"]]
    listed.to_csv(data_path("training-cases.csv"), index=False, lineterminator="\n")
    report(rows, final)


def paper_roots(repos: str) -> set[str]:
    "What the clones of the paper's repositories share with their forks and renamed copies."
    names = {project_of(case.repo) for case in ph.load_cases("paper-809", key_only=True)}
    return {ph.Repository(Path(repos, name)).cache_dir.name for name in names if Path(repos, name).is_dir()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="files of cases; those without a clone are skipped")
    parser.add_argument("--repos", required=True, help="clones as DIR/OWNER/NAME")
    parser.add_argument("--outcomes", required=True, help="a file for every held-out search")
    args = parser.parse_args()

    sets = read_sets(args.cases)
    cases = [case for some in sets.values() for case in some]
    examples = list(examples_of(cases, args.repos, ph.Settings.load(), {}, needed=False))
    retrain(examples, sets, paper_roots(args.repos), args.outcomes)


if __name__ == "__main__":
    main()
