"""Every Python example of the manual runs, with the practice project in place of a reader's own data."""

import re
from pathlib import Path

import pytest

import patchholmes as ph
from patchholmes.evaluate.cases import save_cases
from patchholmes.retrieve.retrievers import bm25_time

NBS = Path(__file__).parents[1] / "nbs"
EXAMPLES = {
    page.relative_to(NBS).as_posix(): blocks
    for page in sorted(NBS.glob("*/*.qmd"))
    if (blocks := re.findall(r"^``` ?python\n(\S.*?)^```", page.read_text("utf-8"), re.S | re.M))
}
NEEDS_JAVA = "pt.terrier"  # the tests of experiments try that example's formats without it


def with_practice_data(example, case):
    stand_ins = {
        r'"CVE-2021-43784"|"CVE-2024-1410"': repr(case.id),
        r'"path/to/runc"|"quiche"': repr(case.repo),
        r'"7ab42af5"': repr(case.fix_commits[0]),
        r'"recorded"': '"recorded-small"',
        r"strata\(cases\), 200": "strata(cases), 6",
    }
    for real, practice in stand_ins.items():
        example = re.sub(real, lambda _, practice=practice: practice, example)
    return example


def test_the_examples_are_found():
    assert {"howto/find.qmd", "howto/experiments.qmd", "howto/batch.qmd"} <= EXAMPLES.keys()


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATCHHOLMES_OFFLINE", "1")
    cases = ph.practice().cases
    save_cases(cases, "cases.jsonl")
    Path("clones").mkdir()
    Path("run.trec").write_text("".join(f"{case.id} Q0 {case.fix_commits[0]} 1 1.0 x\n" for case in cases))
    names = {"ph": ph, "Path": Path, "cases": cases, "my_retriever": bm25_time}
    for example in EXAMPLES[page]:
        if NEEDS_JAVA not in example:
            exec(with_practice_data(example, cases[0]), names)
