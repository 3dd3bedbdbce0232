"""Measure `contains` around real fixes. The results page has the commands.

The history gives the right answers. The method sees only a tree's files.
"""

import argparse
import json
import random
import warnings
import zlib
from collections import Counter
from pathlib import Path

import pandas as pd
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, String
from pygments.util import ClassNotFound

import patchholmes as ph
from patchholmes._history.index import graph_of
from patchholmes._history.path_kinds import kind_of
from patchholmes._text import git_text
from patchholmes.evaluate.cases import clone_path
from patchholmes.evidence.releases import version_tags
from patchholmes.trust._contains import judge, revision, summary
from patchholmes.trust._content import files_at

SETTINGS = ph.Settings(offline=True)
RELEASES = {"release before": "absent", "first after": "present", "second after": "present"}


def backported(commit, release, objects):
    """Whether a release has every hunk of the fix's source to the letter, though it lacks the commit."""
    files = [file for file in commit.files if kind_of(file.path) == "source"]
    texts = [
        git_text(data or b"").replace("\r", "")
        for data in files_at(objects, release, [one.path for one in files])
    ]

    def has(text, hunk, other):
        return "\n".join(line[1:] for line in hunk.lines if line[0] != other) in text

    hunks = [(text, hunk) for file, text in zip(files, texts, strict=True) for hunk in file.hunks]
    return bool(hunks) and all(has(*one, "-") and not has(*one, "+") for one in hunks)


def releases_around(commit, repository):
    """The first two final releases that hold the fix, and the last one before them that lacks it."""
    graph, ids = graph_of(repository.index), repository.index.ids
    holds = graph.holders(repository.index.position[commit.id])
    finals = {tag.position: tag for tag in version_tags(graph) if tag.version.stage >= 0}
    finals = sorted(finals.values(), key=lambda tag: graph.time[tag.position])
    after = [tag for tag in finals if holds[tag.ref]]
    earlier = graph.held_by(tag.ref for tag in after[:1])
    before = [ids[tag.position] for tag in reversed(finals) if earlier[tag.position] and not holds[tag.ref]]
    lacking = next((one for one in before if not backported(commit, one, repository.index.objects)), None)
    return (
        dict(zip(RELEASES, [lacking, *(ids[tag.position] for tag in after)], strict=False)) if lacking else {}
    )


def without(hunk, content):
    """A file with one of its hunks undone."""
    lines, start = content.split("\n"), int(hunk.header.split("+")[1].split()[0].split(",")[0]) - 1
    end = start + sum(line[0] != "-" for line in hunk.lines)
    return "\n".join([*lines[:start], *(line[1:] for line in hunk.lines if line[0] != "+"), *lines[end:]])


def spoilt(commit, objects):
    """Two ways to spoil the fixed tree, each as a path and its content: leave out one file, or one hunk."""
    chance = random.Random(commit.id)
    files = [file for file in commit.files if kind_of(file.path) in ("source", "other") and file.hunks]
    changed = [file for file in files if file.status == "M"]
    if len(files) > 1 and changed:
        path = chance.choice(changed).path
        yield "one file left out", path, files_at(objects, commit.parents[0], [path])[0]
    hunks = [(file.path, hunk) for file in changed for hunk in file.hunks]
    if len(hunks) > 1:
        path, hunk = chance.choice(hunks)
        yield (
            "one hunk left out",
            path,
            without(hunk, git_text(files_at(objects, commit.id, [path])[0])).encode(),
        )


def meaning(path, content):
    """A file's tokens by Pygments, a reader other than ours, without comments and spaces."""
    try:
        tokens = get_lexer_for_filename(path).get_tokens(git_text(content))
    except ClassNotFound:
        return content
    idle = (Comment.Single, Comment.Multiline, String.Doc)
    text = "".join(value for kind, value in tokens if kind not in idle and kind is not Comment)
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    return lines if path.endswith((".py", ".yml", ".yaml")) else "".join(text.split())


def verdicts(fix, repository):
    commit, objects = repository.commit(fix), repository.index.objects

    def ask(tree):
        answer = summary([commit], judge([commit], repository, tree)).to_dict()
        wrong = [row for row in answer["edits"] if row["state"] != "present"] or answer["edits"]
        return {
            "verdict": answer["verdict"],
            "where": sorted({row["path"] or row["source"] for row in wrong})[:3],
        }

    for kind, release in releases_around(commit, repository).items():
        yield {"tree": kind, "commit": release, **ask(revision(repository, release))}
    fixed = revision(repository, fix)
    for kind, path, content in spoilt(commit, objects):

        def read(paths, path=path, content=content):
            return (
                content if one == path else data for one, data in zip(paths, fixed.read(paths), strict=True)
            )

        row = {"tree": kind, "spoilt": path, **ask(fixed._replace(read=read))}
        if row["verdict"] != "present" or meaning(path, content) != meaning(path, *fixed.read([path])):
            yield row


def run(args):
    done = {json.loads(line)["id"] for line in args.out.open()} if args.out.exists() else set()
    cases, taken = [case for file in args.cases for case in ph.load_cases(file)], Counter()
    for case in sorted(cases, key=lambda case: case.repo.lower()):
        name = case.repo.lower()
        if (
            len(case.fix_commits) != 1
            or taken[name] >= args.each
            or zlib.crc32(name.encode()) % 3 not in args.thirds
        ):
            continue
        try:
            path = Path(clone_path(case, args.repos, SETTINGS))
            if sum(pack.stat().st_size for pack in path.glob("objects/pack/*")) > args.megabytes * 1e6:
                continue
            taken[name] += 1
            repository = None if case.id in done else ph.Repository.open(path, SETTINGS)
            if repository and (fix := repository.resolve(case.fix_commits[0])) in repository.index.position:
                rows = [
                    {"id": case.id, "repo": str(path), "fix": fix, **row} for row in verdicts(fix, repository)
                ]
                with args.out.open("a") as out:
                    out.writelines(json.dumps(row) + "\n" for row in rows)
        except ph.InputError:
            continue


def report(path):
    table = pd.read_json(path, lines=True)
    print(table["id"].nunique(), "fixes in", table["repo"].nunique(), "repositories")
    print(pd.crosstab(table["tree"], table["verdict"], margins=True))
    unfixed = table[table["tree"].map(RELEASES) != "present"]
    releases = table[table["tree"].isin(RELEASES)]
    print(f"false present: {(unfixed['verdict'] == 'present').mean():.2%} of {len(unfixed)}")
    print(f"right: {(releases['verdict'] == releases['tree'].map(RELEASES)).mean():.1%} of {len(releases)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a line for each tree; a second run resumes")
    parser.add_argument("--repos", required=True, help="a folder of bare clones, as OWNER/NAME")
    parser.add_argument(
        "--thirds", type=int, nargs="+", default=[1, 2], help="of the repositories; 0 tuned the rules"
    )
    parser.add_argument("--each", type=int, default=2, help="the most CVEs of one repository")
    parser.add_argument("--megabytes", type=float, default=60, help="leave out larger clones")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    run(arguments)
    report(arguments.out)
