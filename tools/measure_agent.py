"""Measure the agent. nbs/results/agent.qmd has the commands and the method.

`record` turns the runs of `patchholmes mcp` into the files that ship, `tables` prints the results page's
tables from those files, `reading` asks how much of a real fix `read_commit` shows, and `small` lets a small
model play the practice project.
"""

import argparse
import json
import re
import warnings
from pathlib import Path

import pandas as pd

import patchholmes as ph
from patchholmes._models.chat import _load
from patchholmes._runs.scoring import case_row
from patchholmes.evaluate.cases import clone_path
from patchholmes.evaluate.runs import load_run
from patchholmes.evaluate.significance import bootstrap_interval, holm, mcnemar
from patchholmes.select.priority import file_tag
from patchholmes.select.real_runs import _FORMAT, outcomes
from patchholmes.select.render import render_commit, render_hunks

DATA = Path(__file__).parents[1] / "data"
SYSTEMS = {
    "extended": "default retriever, extended tools",
    "paper": "default retriever, the paper's tools",
    "hybrid": "`hybrid`, the paper's tools",
    "hybrid-E": "`hybrid`, E: no diff text",
    "hybrid-F": "`hybrid`, F: list and submit",
    "practice": "practice project: `bm25-time`, the paper's tools",
}
PAIRS = [("extended", "paper"), ("hybrid", "hybrid-E"), ("hybrid-E", "hybrid-F"), ("hybrid", "hybrid-F")]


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
    played = {name: rows.set_index("id") for name, rows in outcomes().groupby("system", sort=False)}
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
    if "extended" in played:
        show(
            "The cascade, with the extended tools:",
            [cascade(played["extended"], bar) for bar in (0, 0.3, 0.5, 0.7, 0.9, None)],
        )
    print("\nPlayed with a ranker that had trained on the repository:", outcomes()["trained_on"].sum())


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


def cascade(table, bar):
    """What `cascade_below=bar` would have given. A case with no confidence always goes to the agent."""
    asked = ~(table["confidence"] >= (float("inf") if bar is None else bar))
    return {
        "`cascade_below`": "not set" if bar is None else bar,
        "sent to the agent": f"{asked.sum()} of {len(table)}",
        "steps a CVE": f"{(table['steps'] * asked).mean():.1f}",
        "Recall@1": percent(table["correct"].where(asked, table["phase_one_rank"] == 1)),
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
    """Play the practice cases one at a time, so that each request can reuse the last one's cache."""
    settings = ph.Settings.small().replace(
        retriever="bm25-time", ignore_links=True, llm_model=args.llm_model, llm_url=args.llm_url
    )
    project, rows, passes = ph.practice(), [], []
    if not args.llm_url:  # count the tokens that really go through the model
        embeddings = _load(args.llm_model, settings.offline, False)[1].get_input_embeddings()
        embeddings.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].numel()))
    for case in project.cases[: args.first]:
        result = ph.find(case.advisory, project.repository, settings)
        run, before = result.selection, result.candidates.set_index("commit")["retrieval_rank"]
        row = {
            "fix is first": before.idxmin() in case.fix_commits,
            "fix is listed": bool(before.index.isin(case.fix_commits).any()),
            "submitted": run.commit is not None,
            "submitted the first": run.commit == before.idxmin(),
            "submitted what it read": run.commit in run.read,
            "correct": result.commit in case.fix_commits,
            "steps": len(run.trace),
            "tokens sent": run.input_tokens,
            "tokens written": run.output_tokens,
        }
        rows.append(row)
        calls = [
            (step["tool"] or step["text"], step["arguments"], step["input_tokens"]) for step in run.trace
        ]
        print(case.id, run.stop_reason, row, calls, flush=True)
    show(f"Totals over {len(rows)} cases:", [pd.DataFrame(rows).sum().to_dict()])
    if passes:
        print("\nPrompt tokens computed at each step:", [count for count in passes if count > 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    made = {
        run: commands.add_parser(run.__name__, help=run.__doc__) for run in (record, tables, reading, small)
    }
    for run, command in made.items():
        command.set_defaults(run=run)
    made[record].add_argument("runs", nargs="+", type=Path, metavar="SYSTEM-PART.jsonl")
    made[record].add_argument("--cases", nargs="*", default=[], help="files that hold the answer keys")
    made[reading].add_argument("cases")
    made[reading].add_argument("--repos", required=True)
    made[small].add_argument("--llm-model", required=True)
    made[small].add_argument("--llm-url", help="leave it out for a local model")
    made[small].add_argument("--first", type=int, metavar="N", help="play only the first N cases")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
