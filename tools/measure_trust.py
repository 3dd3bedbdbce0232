"""Fit the no-LLM abstention policy, and measure it and the checks. The results page has the commands.

OUTCOMES is the file of out-of-fold outcomes that `patchholmes train --outcomes` writes.
For `trial`, which measures the judge and the LLM policies with a model, it is a run from `patchholmes batch`.
"""

import argparse
import json
import random
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

import patchholmes as ph
from patchholmes._cli.batch import save_plots
from patchholmes._text import data_path
from patchholmes.evaluate.cases import clone_path
from patchholmes.evaluate.funnel import calibration_error, funnel
from patchholmes.evaluate.runs import load_run
from patchholmes.evidence.families import kin
from patchholmes.trust._checks import run_checks
from patchholmes.trust.abstention import by_features, by_llm, fit

SETTINGS = ph.Settings(selector="none", ignore_links=True, offline=True)


def by_repository(cases, repos):
    """Each repository, with its cases."""
    for _, group in groupby(sorted(cases, key=lambda case: case.repo), lambda case: case.repo):
        group = list(group)
        print(group[0].repo, file=sys.stderr)
        yield ph.Repository(clone_path(group[0], repos, SETTINGS), SETTINGS), group


def read_outcomes(path, cases):
    """The outcomes of these cases, each with its case and the report that was searched for."""
    known = {case.id: case for case in cases}
    table = pd.read_json(path, lines=True, dtype={"top": str})
    for column, plain in {"setting": "right", "without": "nothing"}.items():  # no absent fixes, no ablations
        if column in table:
            table = table[table[column] == plain]
    table = table.drop_duplicates(["id", "track"])
    table = table[table["id"].isin(known)].assign(case=lambda table: table["id"].map(known))
    return table.assign(report=[row.case.on_track(row.track) for row in table.itertuples()])


def poor_reports(cases, repos):
    """Outcomes for the bare text and for its first eight words, from two CVEs of each repository."""
    rows = []
    for repository, group in by_repository(cases, repos):
        for case in group[:2]:
            words = case.advisory.description.split()
            for track, report in {"text": words, "eight words": words[:8]}.items():
                advisory = ph.Advisory(" ".join(report))
                top = ph.find(advisory, repository, SETTINGS).commit or ""
                hit = top.startswith(case.fix_commits)
                rows.append({"id": case.id, "track": track, "hit": hit, "report": advisory})
    return pd.DataFrame(rows)


def refit(cases, args):
    table = read_outcomes(args.outcomes, cases)
    used = table.drop_duplicates("id")["case"].tolist()
    table = pd.concat([table, poor_reports(used, args.repos)])
    stored = {
        "format": 1,
        "outcomes": table["track"].value_counts().to_dict(),
        "repositories": len({case.repo.lower() for case in used}),
        "weights": fit(table["report"].tolist(), table["hit"].tolist()),
    }
    data_path("abstention.json").write_text(json.dumps(stored, indent=1) + "\n")
    print(json.dumps(stored, indent=1))


def abstention(cases, args):
    table = pd.concat([read_outcomes(args.outcomes, cases), poor_reports(cases, args.repos)])
    table = table.assign(attempt=table["report"].map(by_features), rank=2 - table["hit"].astype(int))
    for track, rows in [*table.groupby("track", sort=False), ("all four", table)]:
        rows = rows.reset_index()
        auc, error = roc_auc_score(rows["hit"], rows["attempt"]), calibration_error(rows, score="attempt")
        print(f"\n{track}: AUC {auc:.2f}, calibration error {error:.3f}")
        for threshold in 0.2, 0.4:
            print(funnel(rows, {"attempt": threshold}).round(3).iloc[-1].to_dict())


@lru_cache(16)
def files_of(commit, repository):
    return repository.commit(commit).files


def statuses(commit, advisory, repository):
    files = files_of(commit, repository)
    found = {check.name: check.status for check in run_checks(files, commit, advisory, repository)}
    return found | {"any": "fail" if "fail" in found.values() else "pass"}


def checks(cases, args):
    outcomes = read_outcomes(args.outcomes, cases).set_index(["id", "track"], drop=False)
    rows = []
    for repository, group in by_repository(cases, args.repos):
        family, at = kin(repository)["family"], repository.index.position
        for case in group:
            fixes = [repository.resolve(fix) for fix in case.fix_commits]
            for track in "full", "description":
                top = outcomes.loc[(case.id, track), "top"]
                related = family[at[top]] in [family[at[fix]] for fix in fixes if fix in at]
                pick = "right pick" if top in fixes else "pick of the family" if related else "other pick"
                for kind, commit in [*(("recorded fix", fix) for fix in fixes), (pick, top)]:
                    found = statuses(commit, case.on_track(track), repository)
                    rows.append({"id": case.id, "track": track, "kind": kind, **found})
    for track, table in pd.DataFrame(rows).groupby("track", sort=False):
        report_checks(track, table, outcomes.xs(track, level="track"), args.plot)


def report_checks(track, table, outcomes, plot):
    found = table.drop(columns=["id", "track"]).set_index("kind")
    for status in "fail", "unknown":
        counts = (found == status).groupby("kind").sum().assign(commits=found.groupby("kind").size())
        print(f"\n{track}: {status}\n{counts.T.to_string()}")
    fixes, picks = table[table["kind"] == "recorded fix"], table[table["kind"] != "recorded fix"]
    print("CVEs with every recorded fix rejected:", (fixes["any"] == "fail").groupby(fixes["id"]).all().sum())
    scores = outcomes.assign(
        rank=2 - outcomes["hit"].astype(int),
        attempt=outcomes["report"].map(by_features),
        validation=(picks.set_index("id")["any"] == "pass").astype(float),
    )
    for gates in (
        {"attempt": "p25"},
        {"attempt": "p75"},
        {"validation": 0.5},
        {"attempt": "p25", "validation": 0.5},
        {"confidence": 0.5},
        {"confidence": "p60"},
        {"attempt": "p25", "validation": 0.5, "confidence": "p50"},
    ):
        if scores[list(gates)].notna().any().all():
            print(gates, funnel(scores, gates).round(3).iloc[-1].to_dict())
    if plot and track == "full":
        save_plots(scores, 1, plot)


def right_and_wrong(cases, args):
    """As many right answers of a run as wrong ones. Another copy of a recorded fix is neither."""
    known, sides = {case.id: case for case in cases}, {True: [], False: []}
    for line in sorted(
        {line["id"]: line for line in load_run(args.outcomes)}.values(), key=lambda line: line["id"]
    ):
        if (case := known.get(line["id"])) and line.get("commit"):
            kin_of_answer = [
                *(line.get("same_change") or ()),
                *(row["commit"] for row in line.get("family") or ()),
            ]
            right = line["commit"].startswith(case.fix_commits)
            if right or not any(one.startswith(case.fix_commits) for one in kin_of_answer):
                sides[right].append({"id": case.id, "commit": line["commit"], "right": right})
    chance = random.Random(0)
    chosen = [one for side in sides.values() for one in chance.sample(side, min(args.each, len(side)))]
    return chance.sample(chosen, len(chosen))


def ask(question, answer, case, args):
    """One question about one answer, as a line of the trial. The model is shown no id and no link."""
    settings = SETTINGS.replace(llm_url=args.llm_url, llm_timeout=3_000, llm_retries=0, blind=True)
    advisory, line = case.on_track(args.track), {**answer, "question": question}
    if question != "judge":
        settings = settings.replace(llm_model=args.policy_model)
        return line | {"score": by_llm(advisory, settings, guidelines=question == "llm-guidelines")}
    settings = settings.replace(llm_model=args.judge_model, validation="llm")
    found = ph.validate(answer["commit"], advisory, clone_path(case, args.repos, SETTINGS), settings)
    if found.error:
        raise RuntimeError(found.error)
    score = {"pass": 1.0, "unknown": 0.5, "fail": 0.0}[found.verdict]
    return line | {
        "score": score,
        "verdict": found.verdict,
        "by": "judge" if found.specification else "checks",
        "why": found.explanation,
    }


def trial(cases, args):
    known, answers = {case.id: case for case in cases}, right_and_wrong(cases, args)
    lines = [json.loads(line) for line in args.out.open()] if args.out.exists() else []
    done = {(line["id"], line["question"]) for line in lines}
    todo = [
        (question, one) for question in args.questions for one in answers if (one["id"], question) not in done
    ]
    with ThreadPoolExecutor(args.jobs) as pool, args.out.open("a") as out:
        asked = {pool.submit(ask, *pair, known[pair[1]["id"]], args): pair for pair in todo}
        for future in as_completed(asked):
            if error := future.exception():
                print(f"{asked[future]} failed, and a second run will ask again: {error}", file=sys.stderr)
                continue
            lines.append(future.result())
            print(json.dumps(lines[-1]), file=out, flush=True)
    features = [
        one | {"question": "features", "score": by_features(known[one["id"]].on_track(args.track))}
        for one in answers
    ]
    report_trial(pd.DataFrame([*lines, *features]))


def report_trial(table):
    """For each gate, how well its score tells right from wrong, and what its threshold lets through."""
    rows = {}
    for question, some in table.groupby("question"):
        scores, right = some["score"].astype(float), some["right"]
        kept = ~(scores < SETTINGS.abstain_below)
        rows[question] = {
            "AUC": f"{roc_auc_score(right, scores.fillna(0.5)):.2f}",
            "right kept": f"{kept[right].sum()} of {right.sum()}",
            "wrong kept": f"{kept[~right].sum()} of {(~right).sum()}",
            "no score": scores.isna().sum(),
        }
    print(pd.DataFrame(rows).T.to_string())
    if "verdict" in table:
        print(
            pd.crosstab([table["by"], table["verdict"]], table["right"].map({True: "right", False: "wrong"}))
        )


if __name__ == "__main__":
    jobs = {"fit": refit, "abstention": abstention, "checks": checks, "trial": trial}
    questions = ["llm", "llm-guidelines", "judge"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("outcomes", type=Path, metavar="OUTCOMES")
    parser.add_argument("cases", type=Path)
    parser.add_argument("--repos", required=True, help="a folder of clones, as OWNER/NAME")
    parser.add_argument("--plot", help="with `checks`: where to save the picture")
    add = parser.add_argument_group("with `trial`").add_argument
    add("--llm-url", help="an OpenAI-compatible endpoint on this machine")
    add("--judge-model", default="judge")
    add("--policy-model", default="abstain")
    add("--out", type=Path, default=Path("trial.jsonl"), help="a line for each reply; a second run resumes")
    add("--each", type=int, default=40, help="how many right answers, and how many wrong ones")
    add("--jobs", type=int, default=8, help="how many questions are asked at once")
    add("--track", default="full", choices=["full", "description"])
    add("--questions", nargs="+", default=questions, choices=questions)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs[arguments.job](ph.load_cases(arguments.cases), arguments)
