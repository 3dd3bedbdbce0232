"""Every reason can be checked against the advisory and against git, whatever they say."""

import re

import pytest
from histories import History, git
from hypothesis import example, given, settings
from hypothesis import strategies as st

import patchholmes as ph
from patchholmes.evidence.retriever import evidence

COMMITS = {
    "Fix heap overflow in ArchiveWriterFactory": {"src/archive_writer.c": "if (size > MAX) return -1;\n"},
    "Update the fuzzers (#11)": {"oss-fuzz.sh": "make fuzz\n", "src/fuzz.c": "read_label(data);\n"},
    "Speak WIRE#12": {"src/wire.c": "int wire;\n"},
    "Support PKCS#11 tokens": {"src/pkcs11.c": "int open_token(void);\n"},
    "Parsing of chunked headers loops (#212)": {"src/Header.java": "parseChunkHeader(buffer);\n"},
    "Escape titles, CVE-2099-00012": {"lib/history.rb": "escape_html(title)\n"},
    "Check the label's size\n\nFixes CVE-2099-0001 and #2120.": {"src/label.c": "read_labels(size);\n"},
    "Speed up C# and X.509 code (#509)": {"src/x509.c": "verifyCert(chain);\n"},
    "修复附件下载的路径遍历漏洞": {"src/download.py": "download_attachment(name)\n"},
    "Notes": {"CHANGES.md": "- Headers (#212), CVE-2099-0002\n"},
}
PHRASES = re.split(
    r"\s*\|\s*",
    """heap overflow | an archive | the writer | ArchiveWriter | OSS-Fuzz | oss-fuzz.sh | PKCS#11 | issue #212
    | WIRE#11 | #12
    | #2120 | C# | X.509 | parse | chunked headers | infinite loop | `parseChunkHeader` | parse_chunk_header
    | read_label | label.c | Label.java | src/header.c | History | escape_html() | VerifyCert | &#11;
    | before 1.0.1 | through 1.0.0 | before 2020-09-13 | 在download_attachment函数存在路径遍历
    | CVE-2099-0001 | https://example.org/docs#11""",
)

# A reason that quotes nothing is a judgement, such as "adds a check".
QUOTES = re.compile(r"[`“#]|\b(?:CVE|GHSA|DEMO)-|\bv\d")


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("reasons") / "crate")
    history.git("tag", "v1.0.0", history.commit("Start", {"README.md": "Crate\n"}))
    for number, (message, files) in enumerate(COMMITS.items()):
        commit = history.commit(message, files)
        if number in (3, 8):
            history.git("tag", "v1.0.1" if number == 3 else "v1.0.2", commit)
    repository, facts = ph.Repository(history.path), []
    for commit in repository.index.ids:
        asks = {
            "message": ["log", "-1", "--format=%B"],
            "diff": ["show", "--format="],
            "tags": ["tag", "--contains"],
        }
        facts.append({name: git(history.path, *ask, commit) for name, ask in asks.items()})
    return repository, facts


def has(text, word):
    "Whether the text has the whole word, in any letter case."
    edge = r"[A-Za-z0-9_]"
    return bool(re.search(rf"(?<!{edge})(?<!&){re.escape(word)}(?!{edge})", text, re.I))


def is_true(reason, advisory, commit):
    said, message = f"{advisory.description} {advisory.id}", commit["message"]
    quoted = re.findall(r"[`“]([^`”]+)[`”]", reason)
    if reason.startswith("its subject shares"):
        return all(has(said, word) and has(message.split("\n")[0], word) for word in quoted)
    if reason.startswith(("changes `", "its diff has `")):
        return has(commit["diff"], quoted[0]) and has(said, quoted[-1])
    if found := re.match(r"new in (v[\d.]+),", reason):
        return commit["tags"].split()[0] == found[1]
    if found := re.search(r"#\d+|CVE-[\d-]+", reason):
        return has(message, found[0]) and ("note" in reason or has(said, found[0]))
    assert not QUOTES.search(reason), f"Teach this test to check: {reason}"
    return True


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(phrases=st.lists(st.sampled_from(PHRASES), min_size=1, max_size=6), number=st.integers(1, 3))
@example(phrases=["heap overflow", "an archive", "the writer", "PKCS#11", "OSS-Fuzz"], number=3)
@example(phrases=PHRASES[::2], number=1)
@example(phrases=PHRASES[1::2], number=2)
def test_every_reason_is_true(crate, phrases, number):
    repository, facts = crate
    advisory = ph.Advisory(f"A flaw in {', '.join(phrases)} lets an attacker in.", id=f"CVE-2099-000{number}")
    table = evidence(advisory, repository)
    commits = [facts[repository.index.position[commit]] for commit in table["commit"]]
    pairs = zip(table["reasons"], commits, strict=True)
    given = [(reason.partition(": ")[2], commit) for reasons, commit in pairs for reason in reasons]
    assert given and [reason for reason, commit in given if not is_true(reason, advisory, commit)] == []
