"""The labs' checks reject blanks and plausible slips. test_notebooks.py shows that the solutions pass."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest

from patchholmes._cli.main import main
from patchholmes.labs import NotYet, check, task
from patchholmes.retrieve.time_rank import time_rank

NBS = Path(__file__).parents[1] / "nbs"
BY_NUMBER = {int(path.name.split("_")[0]): path for path in NBS.glob("labs/*.ipynb")}
LABS = [BY_NUMBER[number] for number in sorted(BY_NUMBER)]

LAST_FIX = "[score for score, fix in zip(scores, is_fix) if fix][-1]"
NEAREST = "min(moments, key=lambda time: abs(time - date))"
REAL = "return (days_before > -2) / (1 + days_before.abs() / 30)"
KEY = "{fix for case in project.cases for fix in case.fix_commits}"
COPIED_KEY = f"def my_signal(advisory, commit, repository, key={KEY}):\n    return commit.id in key"
SCORE = "    if not re.search"
BELL = "gaps.mean() + np.array([-1.96, 1.96]) * np.std(means)"
GUARDS = "2 * guard_signal(advisory, commit, repository)"

# The lab, its task, a piece of the solution, the slip that replaces it, and words of the hint that it earns.
SLIPS = [
    (1, 1, "word in document for", "document.count(word) for", "not occurrences"),
    (1, 1, "math.log(", "math.log10(", "natural logarithm"),
    (1, 1, "log(1 + (", "log((", "is missing"),
    (1, 1, "word in document for", "word in ' '.join(document) for", "whole words"),
    (1, 1, "(len(documents) - n", "(3 - n", "Take N"),
    (1, 2, "k1 * (1 - b + b * len(document) / mean_length)", "k1", "short document"),
    (1, 2, " * (k1 + 1)", "", "(k1 + 1) is missing"),
    (1, 2, "damping) for word in query", "damping) for word in set(query)", "counts again"),
    (1, 2, "idf(word, documents) for", "idf(query[0], documents) for", "an idf of its own"),
    (1, 2, "idf(word, documents) for", "idf(query[-1], documents) for", "an idf of its own"),
    (1, 2, "idf(word, documents) for", "0.47 for", "an idf of its own"),
    (1, 2, "scores.append(sum(", "scores.append(max(", "one term for each query word"),
    (1, 2, "sum(map(len, documents)) / len(documents)", "4", "from `documents`"),
    (1, 3, "return 1 + sum", "return sum", "start at 1"),
    (1, 3, "score >= best", "score > best", "loses its ties"),
    (1, 3, "best = max", "best = min", "the best one"),
    (1, 3, "max(score for score, fix in zip(scores, is_fix, strict=True) if fix)", LAST_FIX, "the last fix"),
    (1, 3, "best = max(score for", "best = max(max(0, score) for", "below 0"),
    (1, 4, "abs(place[time] - c)", "abs(time - date)", "not in seconds"),
    (1, 4, "sorted(set(times))", "list(dict.fromkeys(times))", "order in time"),
    (1, 4, "for time in times]", "for time in sorted(times)]", "order that the times"),
    (1, 4, NEAREST, "max(time for time in moments if time <= date)", "can lie after the date"),
    (1, 4, NEAREST, "min([time for time in moments if time >= date] or moments)", "can lie before the date"),
    (1, 4, "min(moments,", "min(times,", "take the earlier"),
    (
        1,
        4,
        "{time: r for r, time in enumerate(moments)}",
        "{t: sorted(times).index(t) for t in times}",
        "no gap",
    ),
    (1, 4, "date is None", "not date", "0 is a date"),
    (1, 5, "(score - low) / (high - low)", "score / high", "lowest must become 0"),
    (1, 5, "else 1.0", "else 0.0", "all become 1"),
    (1, 5, "min(text), max(text)", "text[0], text[-1]", "not arrive sorted"),
    (1, 6, "delay_days * DAY", "delay_days", "in seconds"),
    (1, 6, "date + delay_days", "date - delay_days", "Add it"),
    (1, 6, "<= top", "< top", "Rank 1 is within"),
    (1, 6, "in reserved.items()", "in (pair for pair in reserved.items() if pair[1])", "with no date"),
    (2, 1, "return kept", "return diff[:budget]", "in half"),
    (2, 1, "break", "continue", "Stop at the first"),
    (2, 1, "> budget", ">= budget", "exactly"),
    (2, 1, "len(kept) + len(line)", "len(kept) + len(line.strip())", "line end counts"),
    (2, 2, "not text or ", "", "only the blank lines"),
    (2, 2, "line[1:].strip()", "line[1:].rstrip()", "Strip the spaces"),
    (2, 2, "line[1:].strip()", "line.lstrip('+-').strip()", "one character only"),
    (2, 2, 'file += line.startswith("diff --git")', "pass", "another file"),
    (2, 2, 'line.startswith("diff --git")', 'line.startswith("@@")', "another hunk"),
    (2, 2, 'bucket == "change"', 'bucket in ("change", "context")', "Context is never idle"),
    (2, 2, 'in seen and (file, "-"', 'in seen or (file, "-"', "only the blank lines"),
    (2, 3, "in sorted(kept)", "in sorted(kept, key=lambda i: turns[i])", "their own order"),
    (2, 3, "lambda i: turns[i]", "lambda i: (turns[i], lines[i])", "not by their text"),
    (2, 3, "{i, *needs[i]}", "{i}", "brings its header"),
    (2, 3, "{i, *needs[i]} - kept", "{i, *needs[i]}", "a header once"),
    (2, 3, "{i, *needs[i]}", "{i, *needs[i][-1:]}", "all its headers"),
    (2, 3, "sum(len(lines[j]) for j in new)", "len(lines[i])", "costs characters"),
    (2, 4, 'line.startswith("diff --git")', "False", "each file"),
    (2, 4, 'line.startswith("diff --git")', 'bucket == "hunk"', "across the hunks"),
    (2, 4, " and not is_idle", "", "An idle line comes last"),
    (2, 4, "seen += real", 'seen += bucket == "change"', "do not add to it"),
    (2, 4, 'bucket == "change"', 'line[0] in "+-"', "may be a path"),
    (2, 4, "seen += real", 'seen += real and line[0] == "+"', "A removed line"),
    (
        2,
        5,
        "(Counter(wanted) & Counter(split(text))).total()",
        "len(set(wanted) & set(split(text)))",
        "A set",
    ),
    (
        2,
        5,
        "(Counter(wanted) & Counter(split(text))).total()",
        "sum(w in split(text) for w in wanted)",
        "two",
    ),
    (2, 5, "(Counter(wanted) & Counter(split(text))).total()", "sum(w in text for w in wanted)", "whole"),
    (2, 5, "/ len(wanted)", "/ len(set(wanted))", "two wanted"),
    (3, 1, "rank <= top", "rank < top", "Rank 3"),
    (3, 1, "rank <= top", "rank <= 3", "the argument `top`"),
    (3, 2, "(score - low) / (high - low)", "score / high", "lowest score must become 0"),
    (3, 2, "total.get(commit, 0) + ", "", "Add up"),
    (3, 2, "(score - low) / (high - low) if high > low else 1", "score", "Stretch each leg"),
    (3, 2, "commit: -total[commit]", "commit: (-total[commit], commit)", "first seen"),
    (3, 2, "in legs:", "in legs[:2]:", "any number"),
    (3, 3, "start=1", "start=0", "not 0"),
    (3, 3, "+ weight /", "+ 1 /", "its weight"),
    (3, 3, "(k + rank)", "(1 + rank)", "whatever k is"),
    (3, 4, "k + 1", "k + 2", "A tie is no win"),
    (3, 4, "k + 1", "k", "beats the star too"),
    (3, 5, "row[:case] + row[case + 1 :]", "row", "Leave it out"),
    (3, 5, "sum(row[:case]", "max(row[:case]", "by the total"),
    (3, 5, "row[:case] + row[case + 1 :]", "row[:case]", "Leave it out"),
    (4, 1, '"test" in folders or ', "", "whole table"),
    (4, 1, '"fixtures" in folders', '"fixtures" in path.split("/")', "no folder"),
    (4, 1, '"test" in folders', '"test" in path', "`contest`"),
    (4, 1, 'name.startswith("test_")', 'path.startswith("test_")', "start of the name"),
    (4, 1, 'startswith("test_")', 'startswith("test")', "underscore"),
    (4, 1, '"fixtures" in folders', '"fixtures" in folders[-1:]', "at any depth"),
    (4, 1, '"fixtures" in folders', '"fixtures/" in path', "whole folder names"),
    (4, 1, '".js", ".c")', '".js", "c")', "The dot"),
    (4, 2, "BASE[tag(file.path)]", "100", "up in `BASE`"),
    (4, 2, "file.added + file.deleted", "file.added", "Deleted lines"),
    (4, 2, "15 if named else 0", "15 * len(named)", "given once"),
    (4, 2, " - STOP", "", "stop word"),
    (4, 2, "> 500", ">= 500", "more than 500"),
    (4, 2, "tokens(file.path)", 'tokens(file.path.split("/")[-1])', "the whole path"),
    (4, 3, 'not line.startswith(" ")', 'line[0] in "+-"', "Keep the headers"),
    (4, 4, "budget - sum(len(pointer(file)) for file in files)", "budget - 15", "90 characters"),
    (4, 4, "compress(file.text), ", "", "without its context"),
    (4, 5, "part != pointer(file)", "part == file.text", "compressed file is seen"),
    (4, 5, "-sum(terms", "sum(terms", "Highest first"),
    (4, 5, "ordered = sorted(files,", "ordered = files[:] = sorted(files,", "Sort a copy"),
    (4, 5, "for name in use)", "for name in use[-1:])", "every term"),
    (5, 1, "len(lines) - shown} more", "len(lines)} more", "how many lines"),
    (5, 1, "len(text) <= budget", "len('\\n'.join(lines[:shown])) <= budget", "note needs room"),
    (5, 2, "within(lines, BUDGET)", "within(lines[:1], BUDGET)", "not only the first"),
    (5, 2, "within(lines, BUDGET)", "'\\n'.join(lines)[:BUDGET]", "how much is missing"),
    (5, 2, "within(lines, BUDGET)", "within(lines[:10], BUDGET)", "how much is missing"),
    (5, 2, "commit.diff.lower()", "commit.diff", "both sides"),
    (5, 2, "text.strip()", "text", "short text"),
    (5, 2, "within(lines, BUDGET)", "'\\n'.join(lines)", "within `BUDGET`"),
    (5, 2, '"List the', '# "List the', "docstring"),
    (5, 2, "len(text) < 3", "len(text) <= 3", "Three characters"),
    (5, 2, "commit.diff.lower()", "(commit.message + commit.diff).lower()", "only the diff"),
    (5, 3, "history[-1][:2] == (name, arguments)", "history[-1][0] == name", "other arguments"),
    (5, 3, ' and not reply.startswith("Error:")', "", "refused submission"),
    (5, 3, "< max_steps", "<= max_steps", "exactly"),
    (5, 3, """f"Error: choose one of {', '.join(tools)}.\"""", '""', "no such tool"),
    (5, 3, "player(history)\n", "player([])\n", "the history so far"),
    (5, 3, "history[-1][:2] == (name, arguments)", "history[-1][1] == arguments", "part of the history"),
    (5, 4, "    if not re.search", "    return len(text)\n    if not re.search", "Length is no sign"),
    (
        5,
        4,
        "    if not re.search",
        "    return text.count('\\n+')\n    if not re.search",
        "Length is no sign",
    ),
    (5, 4, "min(shared, 6)", "6", "Use `description`"),
    (5, 4, "return 0", "return 99", "changes no source"),
    (5, 4, SCORE, f"    return len(set(text.split())) + len(description)\n{SCORE}", "Length is no sign"),
    (5, 4, "min(shared, 6)", "len(description) / 1000", "Use `description`"),
    (5, 4, SCORE, f"    return __import__('random').random()\n{SCORE}", "the same score"),
    (5, 5, "[:reads]", "[: reads + 1]", "no reads"),
    (5, 5, "best = max", "best = min", "most suspicious"),
    (5, 5, '{"commit_id": best}', '{"commit_id": [best, *texts][-1]}', "not the first or the last"),
    (5, 5, '{"commit_id": best}', '{"commit_id": shortlist(history)[0]}', "not the first or the last"),
    (5, 5, "max(texts,", "max(reversed(texts),", "the earliest"),
    (5, 5, '{"text": keyword}', '{"text": description}', "Search for `keyword`"),
    (5, 5, "unread[0]", "shortlist(history)[max(0, len(history) - 2)]", "Do not repeat"),
    (5, 5, "if keyword and len", "if keyword and reads and len", "even with no reads"),
    (6, 1, "in key.items()", "in key.items() if name in run", "is a miss"),
    (6, 1, "int(any(", "int(sum(", "exactly 1"),
    (6, 1, "[])[:k]", "[])[k - 1 : k]", "Rank 1 is among"),
    (6, 2, "min(k, len(fixes))", "max(1, len(fixes & set(ranking)))", "not retrieved"),
    (6, 2, "min(k, len(fixes))", "len(fixes)", "cut at k"),
    (6, 3, "np.array(system) - np.array(baseline)", "rng.permutation(system) - baseline", "same cases"),
    (6, 3, "replace=True", "replace=False", "with replacement"),
    (6, 3, "0.025, 0.975", "0.05, 0.95", "cut 2.5%"),
    (6, 3, "size=len(gaps)", "size=100", "as many as you have"),
    (6, 3, "rng.choice", "np.random.choice", "same seed"),
    (6, 3, "np.array(system) - np.array(baseline)", "abs(np.array(system) - baseline)", "below 0"),
    (6, 3, "np.quantile(means, [0.025, 0.975])", BELL, "the quantiles"),
    (6, 4, "2 * tail", "tail", "one side"),
    (6, 4, "min(1.0, 2 * tail)", "2 * tail", "at most 1"),
    (6, 5, "wins > losses and ", "", "clearly worse"),
    (6, 5, "< 0.05", "< 0.1", "not under 0.05"),
    (6, 6, "totals[repo] += ours", "totals[repo] = ours", "Add up"),
    (6, 6, "ours - theirs", "abs(ours - theirs)", "system minus"),
    (7, 1, "sorted({group(case) for case in cases})", "list(dict.fromkeys(map(group, cases)))", "Sort the"),
    (7, 1, "group(c", "(lambda name: name[0])(c", "Call `group`"),
    (7, 2, ' - line.startswith("-")', "", "moved between"),
    (7, 2, '.partition("\\n@@")[2]', "", "`+++`"),
    (7, 2, '.partition("\\n@@")[2]', '.split("\\n@@")[1]', "every hunk"),
    (7, 2, '== "source"', '!= "test"', "Nor is a document"),
    (7, 3, "return table.assign(rank=range(1, len(table) + 1))", "return table", "Number the rows"),
    (7, 3, " / scale", "", "Divide by"),
    (7, 4, "    edits_source =", "    return 1\n    edits_source =", "same value"),
    (7, 4, "    edits_source =", f"    return commit.id in {KEY}\n    edits_source =", "reads `fix_commits`"),
    (7, 4, "def my_signal(advisory, commit, repository):", COPIED_KEY, "copy of the key"),
    (7, 4, "    edits_source =", f"    return {GUARDS}\n    edits_source =", "the guard signal"),
    (7, 4, "    edits_source =", "    return np.random.random()\n    edits_source =", "chance"),
    (7, 5, ">= 0.05", ">= 0.1", "The bar is 0.05"),
    (7, 5, ">= 0.05", "> 0.05", "under 0.05"),
    (7, 5, 'if row["errors"]', "if False", "count as misses"),
    (7, 6, REAL, "return 1", "one number for each row"),
    (7, 6, REAL, "return [1] * len(table)", "same value"),
    (7, 6, REAL, "return table['dense_score']", "NaN"),
    (7, 6, REAL, "return table['evidence_score'].fillna(0)", "`evidence` columns"),
    (7, 6, REAL, "return table['commit'].isin([case.fix_commits[0] for case in real_tuning])", "the key"),
    (7, 6, REAL, "return np.random.random(len(table))", "chance"),
    (7, 6, REAL, "return -table['lexical_rank']", "baseline's own order"),
    (9, 1, " & ~explained", "", "copy of the fix"),
    (9, 1, '.sort_values("rank", kind="stable")', ".dropna()", "not retrieved is a miss"),
    (9, 2, 'terms["gap"].idxmin()', 'terms["gap"].abs().idxmax()', "favours the fix"),
    (9, 3, '"wrong key",', '"other",', "Not every key"),
    (9, 4, "a2697e7c6b", "a74c9cfb00", "months older"),
    (9, 4, "(fixes[case.id],)", "fixes[case.id]", "as a tuple"),
    (9, 5, '-candidates["change.says_security"] * (days_late > 1)', "0 * days_late", "same value"),
    (10, 1, "{commit, *family}", "{commit}", "no negative"),
    (10, 1, "{commit, *family}", "{*family}", "its own family"),
    (10, 1, "candidates.head(depth)", "candidates", "only the first"),
    (10, 1, "any(fix in", "all(fix in", "several fixes"),
    (10, 2, 'rows["repo"].isin(names[::every])', "rows.index % every == 0", "both sides"),
    (10, 2, "rows[~is_test], rows[is_test]", "rows[is_test], rows[~is_test]", "training rows first"),
    (10, 2, 'set(rows["repo"])', 'rows["repo"]', "each repository once"),
    (10, 2, "[::every]", "[::3]", "Use `every`"),
    (10, 3, ".mean()", ".sum()", "not a count"),
    (10, 3, "+ weight *", "- weight *", "Add the reader's"),
    (10, 4, "accuracy(tuning, weight)", "accuracy(test, weight)", "best on the test"),
    (10, 4, "(test, best) - accuracy(test,", "(tuning, best) - accuracy(tuning,", "where the weight"),
    (10, 4, " - accuracy(test, 0)", "", "Subtract"),
    (10, 4, "sorted(weights)", "weights", "the smallest"),
    (11, 1, "commit.id[:12]", "commit.id", "only 12 characters"),
    (11, 1, "commit.diff[:budget]", "commit.diff", "Cut each diff"),
    (11, 1, "for commit in commits", "for commit in sorted(commits, key=repr)", "in the order given"),
    (11, 1, "\\n</data>", "", "of its own"),
    (11, 1, 'parts.append("Which', 'parts.insert(0, "Which', "After the last commit"),
    (11, 2, "reply.lower()", "reply", "any letter case"),
    (11, 2, "{7,}", "{6,}", "six letters"),
    (11, 2, "len(named) == 1", "named", "Two different commits"),
    (11, 2, "named.pop()", "named.pop()[:12]", "the whole id"),
    (11, 2, "startswith(run)", "startswith(run[:7])", "miscopied"),
    (11, 3, "for commit in order]", "for commit in commits]", "the order that the model saw"),
    (11, 3, "prompt(description, order)", "prompt(description, commits)", "a new prompt for each order"),
    (11, 3, "None if pick is None", "0 if pick is None", "Keep a None"),
    (11, 4, '"&lt;", text, flags=re.IGNORECASE', '"&lt;", text', "any letter case"),
    (11, 4, r"<(?=\s*/\s*data\s*>)", "<(?=/data>)", "Allow spaces"),
    (11, 4, r"<(?=\s*/\s*data\s*>)", "<", "every other"),
    (11, 4, r'<(?=\s*/\s*data\s*>)", "&lt;"', '</data>", ""', "Do not delete"),
    (8, 1, "powers / powers.sum()", "np.exp(scores)", "add up to 1"),
    (8, 1, "scores - scores.max()", "scores", "overflows"),
    (8, 2, "-np.log(", "np.log(", "MINUS"),
    (8, 2, "np.log(", "np.log2(", "natural logarithm"),
    (8, 2, "[is_fix].sum())", "[is_fix]).sum()", "one logarithm"),
    (8, 3, "given - wanted", "wanted - given", "sign is wrong"),
    (8, 3, " / given[is_fix].sum()", "", "Scale the fixes"),
    (8, 3, "given * is_fix / given[is_fix].sum()", "is_fix / is_fix.sum()", "the likelier"),
    (8, 4, "number[repo] % count for repo in repos", "n % count for n in range(5)", "stay together"),
    (8, 4, " % count", "", "start again"),
    (8, 5, "*when, *what,", "*when, *what, *what,", "one to twelve"),
    (8, 5, "*when, *what,", "*when,", "mix when"),
]


def code_cells(path):
    return tuple(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")


@cache
def names(source):
    "The names that a cell defines at its top level, and those that it uses."
    tree, defined = ast.parse(source), set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Assign):
            defined |= {n.id for target in node.targets for n in ast.walk(target) if isinstance(n, ast.Name)}
    inner = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    inner |= {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)}
    return defined, {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - inner


def check_cell(cells, number):
    return next(i for i, source in enumerate(cells) if re.match(rf"with task\(\s*{number},", source))


def prepare(cells, number):
    "Run the imports and the cells that a task's check depends on. Plots and the embedder are left out."
    needed, chosen = names(cells[check_cell(cells, number)])[1], []
    for source in reversed(cells[1 : check_cell(cells, number)]):
        defined, used = names(source)
        if defined & needed:
            needed, chosen = needed | used, [source, *chosen]
    space = {}
    for source in [cells[0], *chosen]:
        exec(source, space)
    return space


@pytest.fixture(scope="module")
def handed_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class") / "week 1"
    assert main(["labs", str(folder)]) == 0
    return folder


def test_there_are_eleven_valid_labs(handed_out):
    assert len(LABS) == 11
    assert sorted(path.name for path in handed_out.iterdir()) == sorted(lab.name for lab in LABS)
    for path in handed_out.iterdir():
        nbformat.validate(nbformat.read(path, 4))


@pytest.mark.parametrize("lab", LABS, ids=lambda path: path.stem)
def test_every_blank_task_fails_with_a_hint(lab, handed_out):
    solved, blank = code_cells(lab), code_cells(handed_out / lab.name)
    tasks = sum(source.startswith("with task(") for source in blank)
    assert tasks >= 4
    assert tasks == sum("raise NotImplementedError" in source for source in blank)
    for number in range(1, tasks + 1):
        at = check_cell(blank, number)
        own = max(i for i in range(at) if blank[i] != solved[i])
        space = prepare([*solved[:own], *blank[own:]], number)  # the earlier tasks are done
        with pytest.raises(NotYet, match=r"not written yet\.\nHint: \S"):
            exec(blank[at], space)


@pytest.mark.parametrize("lab", LABS, ids=lambda path: path.stem)
def test_a_copy_gives_nothing_away(lab, handed_out):
    copy = nbformat.read(handed_out / lab.name, 4)
    text = "\n".join(cell.source for cell in copy.cells)
    source = "\n".join(cell.source for cell in nbformat.read(lab, 4).cells)
    solutions = re.findall(r"BEGIN SOLUTION(?: -->)?\n(.*?)\n *(?:###|<!--) END", source, re.S)
    assert len(solutions) == text.count("# YOUR CODE HERE") + text.count("*Your answer here.*")
    assert not [solution for solution in solutions if solution in text]
    assert "SOLUTION" not in text and "](../" not in text
    assert not any(cell.get("outputs") for cell in copy.cells)


@pytest.mark.parametrize(("lab", "number", "right", "wrong", "hint"), SLIPS)
def test_a_slip_earns_its_hint(lab, number, right, wrong, hint):
    cells = list(code_cells(BY_NUMBER[lab]))
    at = check_cell(cells, number)
    own = max(i for i in range(at) if "BEGIN SOLUTION" in cells[i])
    assert right in cells[own]
    cells[own] = cells[own].replace(right, wrong)
    space = prepare(cells, number)
    with pytest.raises(NotYet, match=re.escape(hint)):
        exec(cells[at], space)


def test_the_lessons_time_rank_is_no_answer():
    cells = code_cells(LABS[0])
    space = prepare(cells, 4) | {"closeness": time_rank}
    with pytest.raises(NotYet, match="share one place"):
        exec(cells[check_cell(cells, 4)], space)


def test_every_check_is_tried_with_slips():
    checks = {
        (lab, number)
        for lab, path in BY_NUMBER.items()
        for number in range(1, 1 + sum(source.startswith("with task(") for source in code_cells(path)))
    }
    assert checks == {slip[:2] for slip in SLIPS}


def test_work_is_never_overwritten(tmp_path, capsys):
    mine = tmp_path / LABS[0].name
    mine.write_text("my work")
    assert main(["labs", str(tmp_path)]) == 0
    assert mine.read_text() == "my work"
    assert json.loads((tmp_path / LABS[1].name).read_text())["cells"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["kept"] + ["wrote"] * 10


@pytest.mark.parametrize("inside", ["", "labs"])
def test_a_file_is_no_folder(tmp_path, capsys, inside):
    (tmp_path / "notes").write_text("mine")
    assert main(["labs", str(tmp_path / "notes" / inside)]) == 2
    assert "notes" in capsys.readouterr().err


def test_a_check_takes_any_kind_of_sequence():
    for got in ([1, 0.33333], (1, 1 / 3), np.array([1, 1 / 3]), iter([True, np.float32(1 / 3)])):
        check(got, [1, 1 / 3], "")
    for got in (None, 1, "ab", [1], [1, 0.3], [1, float("nan")], {1: 1 / 3}, [[1, 1], 1 / 3]):
        with pytest.raises(NotYet, match="look again"):
            check(got, [1, 1 / 3], "look again")


def test_a_crash_keeps_its_traceback_and_gains_the_hint():
    with pytest.raises(ZeroDivisionError) as caught, task(2, "mind the zero"):
        check(1 / 0, 1, "")
    assert "mind the zero" in caught.value.__notes__[0]
