"""Measure Phase 2. nbs/results/agent.qmd has the commands and the method.

`sample`, `play` and `score` are the blind trial of every selector on the same candidates. `record` turns the
runs of `patchholmes mcp` into the files that ship, and `tables` prints the results page's tables. `reading`
asks how much of a real fix `read_commit` shows, and `small` lets a small model play the practice project.
"""

import argparse
import json
import random
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pandas as pd

import patchholmes as ph
from patchholmes._advisories.values import hide_links
from patchholmes._runs.scoring import case_row, same_change
from patchholmes.evaluate.cases import clone_path, save_cases
from patchholmes.evaluate.runs import load_run
from patchholmes.evaluate.significance import bootstrap_interval, holm, mcnemar
from patchholmes.select.agent import agent
from patchholmes.select.ircot import ircot
from patchholmes.select.listwise import listwise
from patchholmes.select.pointwise import pointwise
from patchholmes.select.priority import file_tag
from patchholmes.select.real_runs import _FORMAT, outcomes, trial
from patchholmes.select.render import render_commit, render_hunks

DATA = Path(__file__).parents[1] / "data"
SYSTEMS = {
    "hybrid": "`hybrid`, the paper's tools",
    "hybrid-E": "`hybrid`, E: no diff text",
    "hybrid-F": "`hybrid`, F: list and submit",
    "practice": "practice project: `bm25-time`, the paper's tools",
}
PAIRS = [("hybrid", "hybrid-E"), ("hybrid-E", "hybrid-F"), ("hybrid", "hybrid-F")]


SELECTORS = {
    "agent": (agent, {}),
    "listwise": (listwise, {}),
    "pointwise": (pointwise, {}),
    "ircot": (ircot, {"ircot_embedder": None, "show_reasons": False}),  # the paper's matched pool
}


def sample(args):
    """Write a seeded random sample of the cases whose clones are there."""

    def is_there(case):
        try:
            return Path(clone_path(case, args.repos)).is_dir()
        except ph.InputError:
            return False

    cases = sorted(filter(is_there, ph.load_cases(args.cases, clone=False)), key=lambda case: case.id)
    save_cases(random.Random(args.seed).sample(cases, args.count), args.out)
    print(f"Drew {args.count} of the {len(cases)} cases that have a clone.")


def with_phase_one(args):
    """Each case with its repository and its line of the run, which holds Phase 1's candidates."""
    lines, opened = {line["id"]: line for line in load_run(args.run)}, {}
    for case in ph.load_cases(args.cases, clone=False):
        line = lines.get(case.id)
        if not line or line["error"] or line["selection"]:
            raise SystemExit(f"{args.run} has no answer of Phase 1 alone for {case.id}.")
        if (path := clone_path(case, args.repos)) not in opened:
            opened[path] = ph.Repository.open(path)
        yield case, opened[path], line


def shown_advisory(case, line):
    """What Phase 1 was given. It holds no link to the fix."""
    advisory = hide_links(case.advisory)
    if line["run"]["track"] == "full":
        return advisory
    dates = {"reserved": advisory.reserved, "published": advisory.published}
    return ph.Advisory(advisory.description, advisory.id, **dates)


def judged_apart(advisory, candidates, repository, settings):
    """Favia with all its conversations at once, and then replayed in order for the selection.

    Each request names one of ten seats as its `user`. A seat gets one candidate of each case, of a random
    rank, so whoever answers for a seat can neither compare two candidates nor tell their order.
    """
    seats = random.Random(f"{settings.seed} {advisory.id}").sample(range(10), 10)

    def judge(place):
        seated = settings.replace(llm_extra={"user": str(seats[place])})
        return pointwise(advisory, candidates.iloc[[place]], repository, seated)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(judge, range(min(10, len(candidates)))))
    return pointwise(advisory, candidates, repository, settings.replace(record=None, replay=settings.record))


def converse(system, case, repository, line, args):
    """One selector's answer to one case, and what it cost. No answer key is read."""
    selector, changes = SELECTORS[system]
    recording = args.folder / f"{system}-{case.id}.jsonl"
    recording.unlink(missing_ok=True)
    model = {"llm_url": args.llm_url, "llm_model": args.llm_model or system, "llm_timeout": args.timeout}
    settings = ph.Settings(blind=True, ignore_links=True, record=recording, **model, **changes)
    candidates = pd.DataFrame(line["candidates"])
    play = judged_apart if selector is pointwise else selector
    selection = play(shown_advisory(case, line), candidates, repository, settings)
    if selection.error:
        raise RuntimeError(selection.error)
    prompts = [json.loads(one)["messages"] for one in recording.read_text("utf-8").splitlines()]
    return {
        "system": system,
        "id": case.id,
        "submitted": selection.commit,
        "stop_reason": selection.stop_reason,
        "conversations": sum(len(messages) == 2 for messages in prompts),
        "requests": len(prompts),
        "characters": sum(len(message["content"]) for messages in prompts for message in messages),
    }


def answers_in(folder):
    file = folder / "answers.jsonl"
    lines = map(json.loads, file.read_text("utf-8").splitlines()) if file.exists() else ()
    return {(line["system"], line["id"]): line for line in lines}


def play(args):
    """Let each selector answer each case, blind and many at once. Run it again to go on after a stop."""
    args.folder.mkdir(parents=True, exist_ok=True)
    done, writing, jobs = answers_in(args.folder), threading.Lock(), {}

    def answer(*job):
        line = converse(*job, args)
        with writing, open(args.folder / "answers.jsonl", "a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    with ThreadPoolExecutor(args.at_once) as pool:
        for case, repository, line in with_phase_one(args):
            for system in (system for system in args.systems if (system, case.id) not in done):
                jobs[pool.submit(answer, system, case, repository, line)] = f"{system} {case.id}"
        print(f"{len(done)} answers are there, and {len(jobs)} to come.", flush=True)
        for job in as_completed(jobs):
            print(jobs[job], repr(job.exception()) if job.exception() else "answered", flush=True)
    if failed := sum(job.exception() is not None for job in jobs):
        raise SystemExit(f"{failed} failed. Run the command again to repeat those.")


def score(args):
    """Write the trial's outcomes, as numbers and ids. Every selector must have answered every case."""
    answers, rows = answers_in(args.folder), []
    for case, repository, line in with_phase_one(args):
        before, first = case_row(line, case), line["candidates"][0]["commit"]
        alone = {"submitted": first, "stop_reason": None, "conversations": 0, "requests": 0, "characters": 0}
        facts = {"id": case.id, "repo": case.repo, "trained_on": bool(line["run"]["trained_on"])}
        facts |= {"phase_one_rank": before["rank"], "confidence": line["confidence"]}
        for system in ["phase 1", *args.systems]:
            if not (answer := alone if system == "phase 1" else answers.get((system, case.id))):
                raise SystemExit(f"{system} has not answered {case.id}.")
            pick = None if answer["stop_reason"] == "none_of_these" else answer["submitted"] or first
            same, fixes = [pick, *same_change(repository, pick)] if pick else [], tuple(case.fix_commits)
            row = {"format": _FORMAT, "system": system} | facts | answer
            row["submitted"] = (answer["submitted"] or "")[:12]
            row["correct"] = bool(pick) and pick.startswith(fixes)
            row["same_change"] = any(one.startswith(fixes) for one in same)
            rows.append(row)
    table = pd.DataFrame(rows).astype({"phase_one_rank": "Int64", "confidence": float})
    table.round(4).to_csv(args.out, index=False)
    trial_table(table)


def trial_table(table):
    played = {name: rows.set_index("id") for name, rows in table.groupby("system", sort=False)}
    rows = [
        {"selector": name, "CVEs": len(own), "Recall@1": percent(own["correct"])}
        | {"right change": percent(own["same_change"]), "requests": f"{own['requests'].mean():.1f}"}
        | {"characters": f"{own['characters'].mean():,.0f}"}
        for name, own in played.items()
    ]
    tests = [mcnemar(own["correct"], played["phase 1"]["correct"]) for own in list(played.values())[1:]]
    if tests:
        baseline = rows[0] | {"wins": "", "losses": "", "p": ""}
        show(
            "The trial. Wins and losses are against Phase 1 alone.", [baseline, *with_tests(rows[1:], tests)]
        )
        print("\nCVEs whose repository trained their ranker:", played["phase 1"]["trained_on"].sum())


def outcome(system, line, case):
    """One played case, with no text."""
    after, before = case_row(line, case), case_row({"candidates": line["phase_one"]["ranking"]}, case)
    selection, confidence = line["selection"], line["phase_one"]["confidence"]
    tools = [step["tool"] for step in selection["trace"]]
    return {
        "format": _FORMAT,
        "system": system,
        "id": case.id,
        "repo": "practice" if system == "practice" else case.repo,
        "trained_on": bool(line["run"]["trained_on"]),
        "phase_one_rank": before["rank"],
        "confidence": None if confidence is None else round(confidence, 4),
        "submitted": (selection["commit"] or "")[:12],
        "stop_reason": selection["stop_reason"],
        "correct": after["commit"] in after["fixes"],
        "rank": after["rank"],
        "steps": line["assistant"]["steps"],
        "commits_read": len(selection["read"]),
        "searches": tools.count("search_history"),
        "characters": line["assistant"]["characters"],
        "list_characters": sum(len(s["reply"]) for s in selection["trace"] if s["tool"] == "list_candidates"),
    }


def record(args):
    """Write the outcomes of the runs SYSTEM-PART.jsonl, and the whole traces of the practice project's."""
    listed = [*ph.practice().cases, *(case for file in args.cases for case in ph.load_cases(file))]
    cases, rows, traces = {case.id: case for case in listed if case.fix_commits}, {}, {}
    for file in sorted(args.runs):
        system = file.stem if file.stem in SYSTEMS else file.stem.rpartition("-")[0]
        if system not in SYSTEMS:
            raise SystemExit(f"{file} is not named SYSTEM-PART.jsonl, for one of {', '.join(SYSTEMS)}.")
        for line in load_run(file):
            where = f"{file}: {line['id']}"
            if not line["run"]["settings"]["blind"]:
                raise SystemExit(f"{where} was not played blind.")
            if line["id"] not in cases:
                raise SystemExit(f"{where} has no answer key in --cases.")
            if (system, line["id"]) in rows:
                raise SystemExit(f"{where} was played twice.")
            rows[system, line["id"]] = outcome(system, line, cases[line["id"]])
            if system == "practice":
                label = {"format": _FORMAT, "id": line["id"], "player": "a frontier model, blind, over MCP"}
                traces[line["id"]] = label | {"selection": line["selection"] | {"seconds": 0.0}}
    order = sorted(rows, key=lambda key: (list(SYSTEMS).index(key[0]), key[1]))
    table = pd.DataFrame([rows[key] for key in order]).astype({"phase_one_rank": "Int64", "rank": "Int64"})
    table.to_csv(DATA / "recorded" / "agent.csv", index=False)
    if traces:
        text = "".join(json.dumps(traces[id]) + "\n" for id in sorted(traces))
        (DATA / "practice-runs.jsonl").write_text(text)
    tables(args)


def show(title, rows):
    """Print a Markdown table."""
    if rows:
        lines = [list(rows[0]), ["---"] + ["--:"] * (len(rows[0]) - 1), *(row.values() for row in rows)]
        print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")


def percent(hits):
    low, high = bootstrap_interval(hits)
    return f"{100 * hits.mean():.1f} ({100 * low:.0f} to {100 * high:.0f})"


def with_tests(rows, comparisons):
    """The rows, each with McNemar's test. Holm's correction is over the table."""
    corrected = holm([one.p for one in comparisons])
    return [
        row | {"wins": one.wins, "losses": one.losses, "p": "< 0.001" if p < 0.001 else f"{p:.3f}"}
        for row, one, p in zip(rows, comparisons, corrected, strict=True)
    ]


def tables(_):
    """Print the tables of the outcomes that ship."""
    trial_table(trial())
    played = {name: rows.set_index("id") for name, rows in outcomes().groupby("system") if name in SYSTEMS}
    rows, tests = [], []
    for name, table in played.items():
        alone = table["phase_one_rank"] == 1
        scores = {"Phase 1 alone": percent(alone), "with the agent": percent(table["correct"])}
        rows.append({"system": SYSTEMS[name], "CVEs": len(table), **scores})
        tests.append(mcnemar(table["correct"], alone))
    show("Recall@1 in percent. Wins and losses are against Phase 1 alone.", with_tests(rows, tests))
    show("Effort, for one CVE:", [effort(name, table) for name, table in played.items()])
    rows, tests = [], []
    for name, other in (pair for pair in PAIRS if played.keys() >= set(pair)):
        ours, theirs = played[name].align(played[other], join="inner", axis="index")
        ratio = ours["characters"].sum() / theirs["characters"].sum()
        gain = percent(ours["correct"].astype(int) - theirs["correct"].astype(int))
        row = {"systems": f"`{name}` against `{other}`", "CVEs": len(ours), "gain in Recall@1": gain}
        rows.append(row | {"ratio of characters": f"{ratio:.2f}"})
        tests.append(mcnemar(ours["correct"], theirs["correct"]))
    show("Pairs, on the CVEs that both played:", with_tests(rows, tests))


def effort(name, table):
    low, high = bootstrap_interval(table["characters"])
    return {
        "system": SYSTEMS[name],
        "characters": f"{table['characters'].mean():,.0f} ({low:,.0f} to {high:,.0f})",
        "in the list": f"{table['list_characters'].sum() / table['characters'].sum():.0%}",
        "steps": f"{table['steps'].mean():.1f}",
        "commits read": f"{table['commits_read'].mean():.1f}",
        "searched": f"{(table['searches'] > 0).mean():.0%}",
        "named no commit": f"{table['submitted'].isna().mean():.0%}",
    }


def share_shown(file, text):
    """The share of a file's added and deleted lines that `text` shows under the file's own header."""
    sections = re.split(r"^diff --git ", text, flags=re.MULTILINE)[1:]
    own = "".join(part for part in sections if part.partition("\n")[0].endswith(f" b/{file.path}"))
    changed = [line for line in own.partition("\n@@")[2].split("\n") if line.startswith(("+", "-"))]
    return len(changed) / (file.added + file.deleted)


def reading(args):
    """For the first recorded fix of each case: is its main source file in the 8,000 characters?"""
    warnings.simplefilter("ignore", ph.errors.PatchHolmesWarning)
    ways = {
        "git's order": lambda commit, _: commit.diff[:8_000],
        "the paper's: by file": render_commit,
        "extended: by hunk": render_hunks,
    }
    rows = []
    for case in ph.load_cases(args.cases):
        commit = ph.Repository.open(clone_path(case, args.repos)).commit(case.fix_commits[0])
        sources = [
            file for file in commit.files if file_tag(file.path) == "source" and file.added + file.deleted
        ]
        if main := max(sources, key=lambda file: file.added + file.deleted, default=None):
            for way, render in ways.items():
                text = render(commit, case.advisory)
                shares = [share_shown(file, text) for file in sources]
                share, large = share_shown(main, text), len(commit.diff) > 8_000
                rows.append((way, large, share > 0, share >= 1, max(shares) > 0, len(text)))
    columns = ["main file appears", "all its changed lines", "any source appears"]
    table = pd.DataFrame(rows, columns=["way", "large", *columns, "characters"])
    large = table[table["large"]]
    for title, part in {
        "All the fixes:": table,
        "Those whose diff has over 8,000 characters:": large,
    }.items():
        summary = [
            {"reading": way, "fixes": len(rows)}
            | {name: f"{rows[name].sum()} ({rows[name].mean():.0%})" for name in columns}
            | {"mean characters": f"{rows['characters'].mean():,.0f}"}
            for way, rows in part.groupby("way", sort=False)
        ]
        show(title, summary)


def small(args):
    """Let a model play the practice cases with the preset `small`, and print each reply."""
    settings = ph.Settings.small().replace(
        retriever="bm25-time", llm_model=args.llm_model, llm_url=args.llm_url
    )
    project, rows = ph.practice(), []
    for case in project.cases[: args.first]:
        result = ph.find(case.advisory, project.repository, settings)
        run = result.selection
        row = {
            "fix is shown": not set(run.read).isdisjoint(case.fix_commits),
            "fix is first": run.read[0] in case.fix_commits,
            "named a commit": run.commit is not None,
            "named the first": run.commit == run.read[0],
            "correct": result.commit in case.fix_commits,
        }
        rows.append(row)
        print(json.dumps([case.id, [commit[:12] for commit in run.read], run.reasoning]), flush=True)
    show(f"Totals over {len(rows)} cases:", [pd.DataFrame(rows).sum().to_dict()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands, made = parser.add_subparsers(required=True), {}
    for run in (sample, play, score, record, tables, reading, small):
        made[run] = commands.add_parser(run.__name__, help=run.__doc__)
        made[run].set_defaults(command=run)
    for run in (sample, play, score, reading):
        made[run].add_argument("cases")
        made[run].add_argument("--repos", help="clones, as DIR/OWNER/NAME")
    made[sample].add_argument("--count", type=int, default=60)
    made[sample].add_argument("--seed", type=int, default=0)
    made[sample].add_argument("--out", required=True)
    for run in (play, score):
        made[run].add_argument("run", help="from `patchholmes batch` with no model")
        made[run].add_argument("--folder", type=Path, required=True, help="for the answers and recordings")
        made[run].add_argument("--systems", nargs="+", choices=SELECTORS, default=list(SELECTORS))
    made[play].add_argument("--llm-url", required=True)
    made[play].add_argument("--llm-model", help="default: each selector's name, for a relay to sort them by")
    made[play].add_argument("--at-once", type=int, default=8, help="how many answers are under way together")
    made[play].add_argument("--timeout", type=float, default=600, help="seconds to wait for one reply")
    made[score].add_argument("--out", default=DATA / "recorded" / "trial.csv")
    made[record].add_argument("runs", nargs="+", type=Path, metavar="SYSTEM-PART.jsonl")
    made[record].add_argument("--cases", nargs="*", default=[], help="files that hold the answer keys")
    made[small].add_argument("--llm-model", required=True)
    made[small].add_argument("--llm-url", help="leave it out for a local model")
    made[small].add_argument("--first", type=int, metavar="N", help="play only the first N cases")
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
