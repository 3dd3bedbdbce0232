"""Compare the versions read from descriptions with those that the records list as fixed."""

import argparse
import json
from collections import Counter
from pathlib import Path

from patchholmes.evidence.versions import Version, parse_tag, versions_in


def parsed(texts: list[str]) -> set[Version]:
    return {found[1] for text in texts if (found := parse_tag(text))}


def outcome(description: str, listed: set[Version]) -> str:
    roles = {role: parsed(texts) for role, texts in versions_in(description).items()}
    named = listed & set().union(*roles.values())
    if not named:
        return "the description names none of them"
    if named - roles["fixed"]:
        return "a fixed version is read as affected"
    for version in roles["fixed"] - listed:
        same_line = [other for other in listed if other.line == version.line]
        if same_line and version < min(same_line):
            return "an affected version is read as fixed"
    return "agrees"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="+", help="JSON Lines of description and fixed_versions")
    lines = [line for path in parser.parse_args().cases for line in path.read_text("utf-8").splitlines()]
    records = [
        (row["description"], parsed(row.get("fixed_versions") or [])) for row in map(json.loads, lines)
    ]
    for name, count in Counter(outcome(text, listed) for text, listed in records if listed).most_common():
        print(f"{count:6,} {name}")


if __name__ == "__main__":
    main()
