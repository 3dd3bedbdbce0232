"""Retrain the packaged ranker, write the files that go with it, and print the accuracy page's tables."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path

import pandas as pd

import patchholmes as ph
from patchholmes._runs.scoring import project_of
from patchholmes._text import data_path
from patchholmes.corpus.case import Case
from patchholmes.evaluate.ablation import Example
from patchholmes.evaluate.training import cross_validated, examples_of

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


def measure(examples: list[Example], sets: dict[str, list[Case]], out: str, ablate: bool) -> None:
    "Cross-validate on all examples. Write every held-out search to `out`, and each CVE's outcome to data/."
    training = cross_validated(examples, [], FOLDS, ablate)
    aside = set_aside(examples, next(iter(sets.values())))
    right = [one for one in examples if one.setting == "right"]
    rows = training.outcomes.assign(
        set=lambda rows: rows["id"].map({case.id: name for name, some in sets.items() for case in some}),
        aside=lambda rows: rows["id"].isin({one.case.id for one in right if one.root in aside}),
        weights=lambda rows: [training.by_fold[fold].weights for fold in rows["fold"]],
    )
    whole = rows[rows["without"] == "nothing"]
    whole.to_json(out, orient="records", lines=True)
    table = whole.query("setting == 'right'").astype({"rank": "Int64"}).round({"confidence": 3})
    names = ["id", "track", "set", "aside", "rank", "right_change", "family_hit", "confidence"]
    table[names].to_csv(data_path("outcomes.csv"), index=False, lineterminator="\n")

    for name, some in [
        *whole.groupby("set", sort=False),
        ("set aside", whole[whole["aside"]]),
        ("all", rows),
    ]:
        part = replace(training, outcomes=some)
        print(f"\n{name}: {some['repo'][some['setting'] == 'right'].nunique()} repositories\n")
        print(
            part.accuracy().to_markdown(index=False),
            part.calibration().to_markdown(floatfmt=".3f"),
            sep="\n\n",
        )


def package(examples: list[Example], repos: str) -> None:
    "Fit the packaged ranker. It sees no repository of the paper, nor one of the same name or first commit."
    paper = {project_of(case.repo) for case in ph.load_cases("paper-809", key_only=True)}
    roots = {ph.Repository(Path(repos, name)).cache_dir.name for name in paper if Path(repos, name).is_dir()}
    names = {name.rpartition("/")[2] for name in paper}
    right = [one for one in examples if one.setting == "right"]
    roots |= {one.root for one in right if project_of(one.case.repo).rpartition("/")[2] in names}
    cases = {one.case.id: one.case.repo for one in right if one.root not in roots}
    theirs = {one.case.id for one in right} - cases.keys()
    taught = [one for one in examples if one.root not in roots and one.case.id not in theirs]
    cross_validated(taught, [], FOLDS, ablate=False).save(data_path("ranker.json"))
    listed = pd.DataFrame(cases.items(), columns=["id", "repo"])
    listed.to_csv(data_path("training-cases.csv"), index=False, lineterminator="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="files of cases; those without a clone are skipped")
    parser.add_argument("--repos", required=True, help="clones as DIR/OWNER/NAME")
    parser.add_argument("--outcomes", required=True, help="a file for every held-out search")
    args = parser.parse_args()

    sets = read_sets(args.cases)
    cases = [case for some in sets.values() for case in some]
    examples = list(examples_of(cases, args.repos, ph.Settings.load(), {}, needed=False))
    measure(examples, sets, args.outcomes, ablate=True)
    package(examples, args.repos)


if __name__ == "__main__":
    main()
