"""How often the repository is chosen rightly when a record's commit links are hidden.

Each argument is a folder of records. The truth is the repository of the commits that a record links.
"""

import argparse
import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from patchholmes._advisories.formats import reader_for
from patchholmes._advisories.lookup import record_files, records_of
from patchholmes._advisories.records import choose_repository
from patchholmes._advisories.values import commit_in, links, repository_url
from patchholmes._history.clones import repository_key
from patchholmes.corpus.advisory import Advisory
from patchholmes.errors import InputError
from patchholmes.settings import Settings


def advisories(folder: Path) -> Iterator[Advisory]:
    for file in record_files(folder):
        with suppress(InputError):
            for record in records_of(Path(file).read_text("utf-8")):
                if reader := reader_for(record):
                    yield reader(record)


def outcome(advisory: Advisory, settings: Settings | None) -> str | None:
    shown = [link for link in links(advisory) if commit_in(link)]
    if not (truth := {repository_key(url) for url in map(repository_url, shown) if url}):
        return None
    description = advisory.description
    for link in shown:
        description = description.replace(link, "")
    kept = tuple(link for link in advisory.references if link not in shown)
    homes = () if advisory.purls else advisory.repositories  # OSV names one only beside a commit
    hidden = dataclasses.replace(advisory, description=description, references=kept, repositories=homes)
    try:
        chosen = repository_key(choose_repository(hidden, settings).url)
    except InputError:
        return "none"
    same_name = chosen.split("/")[-1] in {key.split("/")[-1] for key in truth}
    return "right" if chosen in truth else "same name elsewhere" if same_name else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--metadata", action="store_true", help="also ask for each package's metadata")
    args = parser.parse_args()
    settings = Settings.load() if args.metadata else None
    counts = {
        folder.name: Counter(filter(None, (outcome(one, settings) for one in advisories(folder))))
        for folder in args.folders
    }
    table = pd.DataFrame(counts).T.fillna(0)
    shares = table.div(table.sum(axis=1), axis=0).mul(100).round(1)
    print(shares.assign(records=table.sum(axis=1)).to_markdown())


if __name__ == "__main__":
    main()
