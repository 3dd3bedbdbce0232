"""Retrain the packaged ranker, write the files that go with it, and print the accuracy page's tables."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import patchholmes as ph
from patchholmes._runs.scoring import same_change
from patchholmes._text import data_path
from patchholmes.corpus.case import Case
from patchholmes.evaluate._examples import training_examples
from patchholmes.evaluate.cases import clone_path
from patchholmes.evaluate.training import Training, _cross_validated
from patchholmes.evidence import _learn
from patchholmes.evidence._features import KINDS
from patchholmes.evidence._learn import Example

FOLDS = 5


def read_sets(files: list[str]) -> dict[str, list[Case]]:
    "The cases of each file, without those that an earlier file has under any of their ids."
    sets, seen = {}, set()
    for file in files:
        cases = sets[Path(file).stem] = []
        for case in ph.load_cases(file):
            ids = {case.id, *case.advisory.aliases}
            cases += [case] if len(sets) == 1 or seen.isdisjoint(ids) else []
            seen |= ids
    return sets


def split(dev: list[Example], extra: list[Example]) -> tuple[list[Example], list[Example]]:
    "The extra examples to work with, and those set aside. Forks of one repository stay together."
    drawn = {one.root for one in extra if hashlib.sha256(one.project.encode()).digest()[0] % 5 == 0}
    drawn -= {one.root for one in dev}
    return [one for one in extra if one.root not in drawn], [one for one in extra if one.root in drawn]


def quick_ranks(examples: list[Example], seed: int) -> pd.Series:
    "From the mean score of three quick rankers, since one alone moves by several points with its seed."
    folds, sample = _learn.folds_of([one.root for one in examples], FOLDS), _learn.sampler(seed)
    runs = [_learn.held_out_scores(examples, folds, seed + n, quick=True, sample=sample) for n in range(3)]
    scores = [np.mean(own, axis=0) for own in zip(*runs, strict=True)]
    ranks = {
        (one.id, one.track): _learn.outcome(one, own)["rank"]
        for one, own in zip(examples, scores, strict=True)
    }
    return pd.Series(ranks, dtype="Int64")


def ablation(dev: list[Example], seed: int) -> pd.DataFrame:
    "The fix's rank from a quick ranker with every signal, and without each kind."
    right = [one for one in dev if one.setting == "right"]
    blind = {f"without {kind}": [_learn.without(one, [kind]) for one in right] for kind in KINDS}
    return pd.DataFrame({name: quick_ranks(some, seed) for name, some in ({"with": right} | blind).items()})


def learning_curve(examples: list[Example], aside: list[Example], seed: int) -> pd.DataFrame:
    "Recall at 1 on the repositories set aside, of rankers that are fitted on more and more of the others."
    right, sample, rows = [one for one in examples if one.setting == "right"], _learn.sampler(seed), []
    roots = np.random.default_rng(seed).permutation(sorted({one.root for one in right})).tolist()
    tests = [one for one in aside if one.setting == "right" and one.track == "full"]
    for share in (1 / 16, 1 / 8, 1 / 4, 1 / 2):
        chosen = set(roots[: round(share * len(roots))])
        ranker = _learn.fit_ranker(some := [one for one in right if one.root in chosen], seed, sample=sample)
        hits = [_learn.outcome(one, ranker.score(one.columns))["hit"] for one in tests]
        rows.append({"cases": len(some) // 2, "R@1": 100 * np.mean(hits)})
    return pd.DataFrame(rows)


def fit(
    dev: list[Example], rest: list[Example], aside: list[Example], seed: int
) -> tuple[Training, Training]:
    "A ranker that has not met the repositories set aside, and one fitted on all, with held-out outcomes."
    trial = _cross_validated(dev + rest, len(dev), FOLDS, seed, ablate=False)
    scores = [trial._ranker.score(one.columns) for one in aside]
    rows = [_learn.outcome(one, own, trial._ranker) for one, own in zip(aside, scores, strict=True)]
    unseen = pd.DataFrame(rows).assign(without="nothing", extra=True, aside=True)
    outcomes = pd.concat([trial.outcomes.assign(aside=False), unseen], ignore_index=True)
    everything = dev + rest + aside
    projects = tuple(sorted({one.project for one in everything}))
    ranker = _learn.fit_ranker(everything, seed)
    return trial, Training(
        outcomes, replace(ranker, calibration=trial._ranker.calibration, repositories=projects)
    )


def right_change(rows: pd.DataFrame, cases: dict[str, Case], repos: str) -> pd.Series:
    "Whether each search's first commit makes the change of a recorded fix, as `patchholmes score` counts it."
    right = rows["hit"].copy()
    for at, row in rows[(rows["setting"] == "right") & ~rows["hit"]].sort_values("repo").iterrows():
        case = cases[row["id"]]
        repository = ph.Repository.open(clone_path(case, repos))
        right[at] = any(one.startswith(case.fix_commits) for one in same_change(repository, row["top"]))
    return right


def report(rows: pd.DataFrame) -> None:
    groups = {name: some for name, some in rows[~rows["aside"]].groupby("set", sort=False)}
    groups |= {"cross-validated": rows[~rows["aside"]], "set aside": rows[rows["aside"]]}
    groups |= {f"all {name}": some for name, some in rows[rows["extra"]].groupby("set", sort=False)}
    for name, some in groups.items():
        measured, right = Training(some.assign(extra=False), None), some[some["setting"] == "right"]
        table = measured.accuracy().set_index("track").drop(columns="without")
        table["right change"] = 100 * right.groupby("track")["right_change"].mean()
        print(f"{name}: {right['repo'].str.lower().nunique()} repositories", end="\n\n")
        print(
            table.to_markdown(floatfmt=".1f"), measured.calibration().to_markdown(floatfmt=".3f"), sep="\n\n"
        )


def retrain(
    sets: dict[str, list[Case]], dev: list[Example], extra: list[Example], args: argparse.Namespace
) -> None:
    rest, aside = split(dev, extra)
    trial, final = fit(dev, rest, aside, args.seed)
    final.save(data_path("ranker.json"))
    if args.without_set_aside:
        trial.save(args.without_set_aside)

    rows, cases = final.outcomes, {case.id: case for some in sets.values() for case in some}
    rows["set"] = rows["id"].map({case.id: name for name, some in sets.items() for case in some})
    rows.to_json(args.outcomes, orient="records", lines=True)
    right = rows[rows["setting"] == "right"]
    ids = right[right["track"] == "full"][["id", "repo", "set", "aside"]]
    ids.to_csv(data_path("training-cases.csv"), index=False, lineterminator="\n")
    rows["right_change"] = right_change(rows, cases, args.repos)
    report(rows)

    table = right[~right["extra"]][["id", "track", "rank", "family_hit", "confidence"]]
    table = table.astype({"rank": "Int64"}).round(4).join(ablation(dev, args.seed), on=["id", "track"])
    table.to_csv(data_path("outcomes.csv"), index=False, lineterminator="\n")
    curve, full = learning_curve(dev + rest, aside, args.seed), right[right["track"] == "full"]
    curve.loc[len(curve)] = [(~full["aside"]).sum(), 100 * full["hit"][full["aside"]].mean()]
    curve = curve.astype({"cases": int}).round(1)
    curve.to_csv(data_path("learning-curve.csv"), index=False, lineterminator="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", help="the cases that the lessons' figures are for")
    parser.add_argument("extra", nargs="+", help="more cases; those without a clone are skipped")
    parser.add_argument("--repos", required=True, help="clones as DIR/OWNER/NAME")
    parser.add_argument("--outcomes", required=True, help="a file for every held-out search")
    parser.add_argument("--without-set-aside", help="a file for the ranker behind the set-aside figures")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    sets, settings = read_sets([args.cases, *args.extra]), ph.Settings.load().replace(seed=args.seed)
    first, *others = sets.values()
    dev = training_examples(first, args.repos, settings, [], needed=True)
    more = [case for some in others for case in some]
    retrain(sets, dev, training_examples(more, args.repos, settings, [], needed=False), args)


if __name__ == "__main__":
    main()
