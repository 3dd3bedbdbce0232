"""Write the recorded benchmark, or some parts of it. data/recorded/README.md describes the files."""

import argparse
import io
import itertools
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import patchholmes as ph
from patchholmes._advisories.values import hide_links
from patchholmes._history.store import Array
from patchholmes._runs.engine import origin_of
from patchholmes._text import data_path, write_atomically
from patchholmes.corpus.case import Case
from patchholmes.corpus.repository import Repository
from patchholmes.evaluate.ablation import Example, live_example
from patchholmes.evaluate.cases import clone_path
from patchholmes.evaluate.recorded import DIGITS, FORMAT, LOWEST, SMALL, STEPS, Arrays, Recording
from patchholmes.evidence.signals import LABELS, SIGNALS
from patchholmes.retrieve import retrievers
from patchholmes.retrieve.lexical import bm25_scores, top_hits
from patchholmes.retrieve.retrievers import best, lexical_leg, lexical_signals
from patchholmes.settings import Settings

PARTS = ("history", "lexical", "dense", "signals", "held-out")
LEADERS = 120  # of each mix of the two fields, and around each date, keep their scores in full detail
BITS = 4  # of a signal's mantissa, so that it is within 3% of its value
COARSE = 32 * 256  # the step between the levels of the other hits
MOST_BYTES = 10_000_000


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    "Store `arrays`, each as its first bytes, then its second bytes, and so on. That compresses best."
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in {"format": np.array([FORMAT], np.uint8), **arrays}.items():
            planes = np.ascontiguousarray(array)[..., None].view(np.uint8)
            member = zipfile.ZipInfo(f"{name} {array.dtype.str[1:]}.npy")
            member.compress_type = zipfile.ZIP_LZMA
            with archive.open(member, "w") as file:
                np.save(file, np.ascontiguousarray(np.moveaxis(planes, -1, 0)))
    write_atomically(path, buffer.getvalue())


def ends_of(parts: Sequence[Array]) -> Array:
    return np.cumsum([part.shape[-1] for part in parts], dtype=np.int64)


def to_levels(scores: Array, exact: Array) -> tuple[Array, tuple[float, float]]:
    "A level for each score, with the lowest and highest hit. Only the positions `exact` keep the detail."
    is_hit = scores > 0
    low, high = (float(scores[is_hit].min()), float(scores.max())) if is_hit.any() else (0.0, 0.0)
    steps = np.round((scores - low) / ((high - low) or 1) * STEPS)
    kept = steps // COARSE * COARSE
    kept[exact] = steps[exact]
    return np.where(is_hit, kept + LOWEST, 0).astype(np.uint16), (low, high)


class Recorder:
    "Each method gives the arrays of one part."

    def __init__(self, cases: list[Case], repos: str | None, data: Path) -> None:
        self.cases, self.repos, self.data, self.settings = cases, repos, data, Settings()

    def opened(self) -> Iterator[tuple[Repository, list[Case]]]:
        for _, group in itertools.groupby(self.cases, lambda case: case.repo):
            own = list(group)
            yield Repository(clone_path(own[0], self.repos), self.settings), own

    def searches(self) -> Iterator[tuple[Any, Repository]]:
        for repository, own in self.opened():
            yield from ((hide_links(case.advisory), repository) for case in own)

    def history(self) -> Arrays:
        "Also writes the list of cases."
        ids, gaps, rows = [], [], []
        for repository, own in self.opened():
            short = [commit[:DIGITS] for commit in repository.commits["commit"]]
            if len(set(short)) < len(short):
                raise SystemExit(f"Two commits of {repository.name} share their first {DIGITS} digits.")
            ids.append(np.frombuffer(bytes.fromhex("".join(short)), np.uint8).reshape(len(short), -1))
            gaps.append(np.diff(repository.commits["commit_time"].to_numpy(np.int64), prepend=0))
            origin = origin_of(repository)
            for case in own:
                line = case.to_dict() | {"repo": "/".join(case.repo.split("/")[-2:])} | origin
                rows.append(line | {name: " ".join(line[name]) for name in ("cwes", "fix_commits")})
        names = [
            "id",
            "repo",
            "source",
            "reserved",
            "published",
            "cwes",
            "fix_commits",
            "language",
            "commits",
        ]
        pd.DataFrame(rows, columns=names).to_csv(
            self.data / "dev-cases.csv", index=False, lineterminator="\n"
        )
        return {"ids": np.concatenate(ids), "gaps": np.concatenate(gaps), "ends": ends_of(gaps)}

    def _places(self, recording: Recording, number: int, commits: Any) -> Array:
        position = recording.history(recording.rows[number]["repo"]).position
        return np.array([position[commit[:DIGITS]] for commit in commits], np.uint32)

    def lexical(self, recording: Recording) -> Arrays:
        levels, ranges, marks, settings = [], [], [], self.settings
        for number, (advisory, repository) in enumerate(self.searches()):
            commits, fields = repository.commits, np.zeros((2, len(repository)))
            if self._places(recording, number, commits["commit"].tolist()).tolist() != list(
                range(len(commits))
            ):
                raise SystemExit(f"{repository.name} has changed since its history was recorded.")
            for row, field in zip(fields, ("message", "diff"), strict=True):
                scores = bm25_scores(advisory.description, repository, field, settings)
                hits = top_hits(scores, limit=settings.bm25_hits)
                row[hits] = scores[hits]
            given = commits["commit_time"].to_numpy(), advisory.reserved, advisory.published
            signals = lexical_signals(*fields, *given, hits=settings.bm25_hits)
            mixes = [share * signals.message + (1 - share) * signals.diff for share in (0, 0.3, 0.5, 0.7, 1)]
            mixes += [near for near in (signals.reserve, signals.publish) if near.any()]
            depth = settings.keep if len(repository) <= SMALL else LEADERS  # fusion reads the whole leg
            exact = np.zeros(len(repository), bool)
            exact[lexical_leg(signals, retrievers.weights(settings), depth).positions] = True
            for mix in mixes:
                exact[signals.positions[best(mix, LEADERS)]] = True
            coded = [to_levels(row, exact) for row in fields]
            levels.append(np.array([one for one, _ in coded]))
            ranges.append([ends for _, ends in coded])
            marks.append(exact)
        joined = {"levels": np.hstack(levels), "exact": np.concatenate(marks)}
        return joined | {"ranges": np.array(ranges), "ends": ends_of(marks)}

    def dense(self, recording: Recording, most: int) -> Arrays:
        positions, cosines = [], []
        for number, (advisory, repository) in enumerate(self.searches()):
            leg = (
                retrievers.dense_leg(advisory, repository, self.settings) if len(repository) <= most else None
            )
            commits = repository.commits["commit"].iloc[leg.positions] if leg else []
            positions.append(self._places(recording, number, commits))
            cosines.append(np.array(leg.scores if leg else [], np.float32))
        joined = {"positions": np.concatenate(positions), "cosines": np.concatenate(cosines)}
        return joined | {"ends": ends_of(positions)}

    def examples(self) -> list[Example]:
        return [live_example(case, "full", one, {}) for one, own in self.opened() for case in own]

    def signals(self, recording: Recording) -> Arrays:
        tables = []
        for number, one in enumerate(self.examples()):
            places = self._places(recording, number, one.table["commit"])
            if (places != one.table["position"]).any():
                raise SystemExit(f"{one.case.repo} has changed since its history was recorded.")
            tables.append(one.table)
        names = [*LABELS[1:], *SIGNALS]
        values = pd.concat(tables)[names].to_numpy(np.float32).T
        fraction, exponent = np.frexp(values)
        rounded = np.ldexp(np.round(fraction * 2 ** (BITS + 1)) / 2 ** (BITS + 1), exponent)
        positions = [table["position"].to_numpy(np.uint32) for table in tables]
        return {
            "names": np.array(names),
            "values": np.where(np.isin(names, LABELS)[:, None], values, rounded),
            "positions": np.concatenate(positions),
            "ends": ends_of(positions),
        }

    def held_out(self, recording: Recording, outcomes: pd.DataFrame, track: str) -> Arrays:
        wanted = outcomes.query("setting == 'right' and without == 'nothing' and track == @track")
        rows = wanted.drop_duplicates("id").set_index("id").loc[[case.id for case in self.cases]]
        positions = [self._places(recording, number, one) for number, one in enumerate(rows["leaders"])]
        return {
            "positions": np.concatenate(positions),
            "scores": np.array([score for one in rows["leaders"] for score in one.values()], np.float32),
            "names": np.array(list(rows["weights"].iloc[0])),
            "weights": np.array([list(one.values()) for one in rows["weights"]], np.float32),
            "confidence": rows["confidence"].to_numpy(float).round(4),
            "ends": ends_of(positions),
        }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", help="the cases, with their text")
    parser.add_argument("--repos", help="clones as DIR/OWNER/NAME")
    parser.add_argument("--outcomes", help="the held-out searches that tools/retrain.py wrote")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="by default, all")
    parser.add_argument("--data", type=Path, default=data_path(""), help="by default, the package's data")
    parser.add_argument(
        "--dense-up-to", type=int, default=SMALL, metavar="COMMITS", help="embed no larger history"
    )
    args = parser.parse_args(arguments)
    if "held-out" in args.parts and not args.outcomes:
        parser.error("the held-out part needs --outcomes")

    cases = sorted(ph.load_cases(args.cases), key=lambda case: case.repo.lower())
    recorder, folder = Recorder(cases, args.repos, args.data), args.data / "recorded"
    if "history" in args.parts:
        write(folder / "history.npz", recorder.history())
    recording = Recording(args.data)
    if [case.id for case in cases] != [row["id"] for row in recording.rows]:
        parser.error("these are not the recorded cases, so record every part")
    mark = {"checksum": recording.checksum}
    if "lexical" in args.parts:
        write(folder / "lexical.npz", recorder.lexical(recording) | mark)
    if "dense" in args.parts:
        write(folder / "dense.npz", recorder.dense(recording, args.dense_up_to) | mark)
    if "signals" in args.parts:
        write(folder / "signals.npz", recorder.signals(recording) | mark)
    if "held-out" in args.parts:
        outcomes = pd.read_json(args.outcomes, lines=True)
        for track in ("full", "description"):
            write(folder / f"held-out-{track}.npz", recorder.held_out(recording, outcomes, track) | mark)
    for file in sorted(folder.glob("*.npz")):
        print(f"{file.name}: {file.stat().st_size / 1e6:.2f} MB")
    if sum(file.stat().st_size for file in folder.iterdir()) > MOST_BYTES:
        raise SystemExit(f"{folder} is over {MOST_BYTES:,} bytes. Lower BITS, and record the signals again.")


if __name__ == "__main__":
    main()
