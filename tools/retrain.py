"""Retrain data/ranker.json, write data/outcomes.csv beside it, and print the tables of the accuracy page."""

import argparse

import patchholmes as ph
from patchholmes._text import data_path
from patchholmes.evaluate.training import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", help="the cases to measure on")
    parser.add_argument("extra", help="more cases; those without a clone are skipped")
    parser.add_argument("--repos", required=True, help="clones as DIR/OWNER/NAME")
    parser.add_argument(
        "--outcomes", required=True, help="a file for every held-out search, which other tools read"
    )
    args = parser.parse_args()

    training = train(
        ph.load_cases(args.cases), repos=args.repos, extra=ph.load_cases(args.extra), ablate=True
    )
    training.save(data_path("ranker.json"))
    training.outcomes.to_json(args.outcomes, orient="records", lines=True)

    right = training.outcomes.query("setting == 'right'")
    ranks = right[~right["extra"]].pivot(index=["id", "track"], columns="without", values="rank")
    ranks = ranks.drop(columns="nothing").add_prefix("without ").astype("Int64")
    table = right.query("~extra and without == 'nothing'")[
        ["id", "track", "rank", "family_hit", "confidence"]
    ]
    table = table.astype({"rank": "Int64"}).round(4).join(ranks, on=["id", "track"])
    table.to_csv(data_path("outcomes.csv"), index=False, lineterminator="\n")

    print(training.accuracy().to_markdown(index=False), end="\n\n")
    print(training.calibration().to_markdown(floatfmt=".3f"), end="\n\n")
    extra = right.query("extra and without == 'nothing'")
    print(
        f"{extra['id'].nunique()} extra cases in {extra['repo'].nunique()} repositories. Their held-out R@1:"
    )
    print(extra.groupby("track")["hit"].mean().to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
