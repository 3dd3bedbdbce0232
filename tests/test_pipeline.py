"""One way through: `find`, `batch` and `experiment` hide the same links and treat functions as names."""

import dataclasses
import functools
import subprocess
import sys

import pytest
from mock_llm import MockLLM, picks

import patchholmes as ph
from patchholmes.errors import InputError, PatchHolmesWarning
from patchholmes.evaluate.runs import batch, load_run
from patchholmes.evidence.retriever import evidence
from patchholmes.pipeline import System, retrievers, selectors
from patchholmes.retrieve.retrievers import bm25
from patchholmes.select.agent import agent

SITE = "https://github.com/example-org/crate"


@pytest.fixture(scope="module")
def case():
    return ph.practice().cases[0]


@pytest.fixture(params=["find", "batch", "experiment"])
def answer(request, tmp_path):
    "The line that one of the three entry points gives for a case."

    def run(case, **system):
        if request.param == "find":
            return ph.find(case.advisory, case.repo, ignore_links=True, **system).to_dict()
        if request.param == "experiment":
            return ph.experiment({"it": system}, [case]).runs["it"][0]
        out = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        batch([case], out, **system)
        return load_run(out)[0]

    return run


def newest(advisory, repository, **attrs):
    table = repository.commits[["commit"]].tail(5)
    table.attrs = attrs
    return table


def by_size(path, added, deleted, description):
    return added + deleted


def count_candidates(toolbox) -> str:
    "Say how many candidates there are."
    return str(len(toolbox.ids))


def test_no_retriever_or_selector_sees_a_link(case, answer):
    fix, seen = case.fix_commits[0], []
    links = (f"{SITE}/commit/{fix}", f"{SITE}/pull/4711/files", f"{SITE}/compare/v47...v11")
    links += ("https://gitlab.com/example-org/crate/-/merge_requests/4712",)
    text = f"A flaw. See {' and '.join(links)}, PR #4713 and (#4711). Fixed in commit {fix[:9]}."
    linked = dataclasses.replace(
        case.advisory,
        description=text,
        references=(*links, f"{SITE}/issues/5"),
        report=f"Title: Kept\n{text}",
    )
    halves = {
        "retriever": lambda advisory, repository: seen.append(advisory) or newest(advisory, repository),
        "selector": lambda advisory, candidates: seen.append(advisory),
    }
    answer(dataclasses.replace(case, advisory=linked), **halves)
    assert [one.references for one in seen] == [(f"{SITE}/issues/5",)] * 2
    assert not [word for word in (fix[:7], "471", "v47") if word in str([vars(one) for one in seen])]
    assert seen[1].report.startswith("Title: Kept")


@pytest.mark.parametrize("retriever", ["evidence", "bm25"])
def test_a_hidden_link_leaves_no_trace_in_the_scores(case, retriever):
    link = f"{SITE}/pull/212"
    linked = dataclasses.replace(
        case.advisory,
        description=f"{case.advisory.description} {link}",
        references=[*case.advisory.references, link],
    )
    plain, hidden = (
        ph.find(one, case.repo, retriever=retriever, ignore_links=True) for one in (case.advisory, linked)
    )
    assert plain.candidates.score.tolist() == hidden.candidates.score.tolist()


def test_every_built_in_function_is_the_system_of_its_name():
    for phase, built_ins in (("retriever", retrievers()), ("selector", selectors())):
        for name, function in built_ins.items():
            assert System.of(ph.Settings(), **{phase: function}) == System(ph.Settings(**{phase: name}))


def test_the_default_retriever_as_a_function_keeps_its_confidence(case, answer):
    named, passed = answer(case, retriever="evidence"), answer(case, retriever=evidence)
    assert named == passed and passed["confidence"] is not None
    assert answer(case, retriever=evidence, min_confidence=1)["outcome"] == "abstained"


def test_a_retriever_gives_its_own_confidence_and_notes(case, answer):
    mine = functools.partial(newest, confidence=0.25, notes="A guess.")
    line = answer(case, retriever=mine)
    assert line["confidence"] == 0.25 and "A guess." in line["notes"]
    assert answer(case, retriever=mine, min_confidence=0.3)["outcome"] == "abstained"


@pytest.mark.parametrize("confidence", [-0.1, 75, float("nan"), "0.5", True, [0.5]])
def test_a_confidence_must_be_a_probability(case, confidence):
    with pytest.raises(InputError, match="from 0 to 1"):
        ph.find(case.advisory, case.repo, retriever=functools.partial(newest, confidence=confidence))


def test_an_inherited_confidence_holds_only_for_the_same_first_commit(case):
    def confidence(rows):
        return ph.find(case.advisory, case.repo, retriever=lambda *both: evidence(*both)[rows]).confidence

    assert confidence(slice(0, 5)) == ph.find(case.advisory, case.repo).confidence
    assert confidence(slice(1, 5)) is None


def test_settings_bound_to_a_function_are_not_overwritten(case):
    bound = functools.partial(bm25, settings=ph.Settings(keep=3))
    assert len(ph.find(case.advisory, case.repo, retriever=bound).candidates) == 3


@pytest.mark.parametrize(
    "system",
    [
        {"selector": lambda a, b: b.commit[1]},
        lambda flaw, hits, history: history.resolve(hits.commit[1]),
        lambda flaw, repository, candidates, /: candidates.resolve(repository.commit[1]),
        lambda flaw, hits, settings, history, place=1: hits.commit[place],
        lambda flaw, candidates: bm25(flaw, candidates)[1:],
        lambda flaw, table, settings, skip=1: bm25(flaw, table, settings)[skip:],
    ],
)
def test_a_role_is_stated_or_follows_from_the_number_of_arguments(case, system):
    result = ph.experiment({"it": system}, [case], settings=ph.Settings(retriever="bm25"))
    assert result.per_case.commit[0] == bm25(case.advisory, ph.practice().repository).commit[1]


def test_a_selector_that_ran_as_a_retriever_gets_a_hint(case):
    with pytest.warns(PatchHolmesWarning, match="ran as a retriever"):
        ph.experiment({"bare": lambda advisory, hits: hits["commit"][1]}, [case])


def test_priority_and_tools_reach_the_agent(case, answer):
    asked = []
    parts = {"priority": lambda path, *_: asked.append(path) or 0, "tools": [count_candidates]}
    with MockLLM(picks(1)) as server:
        assert answer(case, retriever="bm25", llm_url=server.url, llm_model="mock", **parts)["error"] is None
    assert asked and "count_candidates" in str(server.requests[0]["tools"])


def test_a_run_records_priority_and_tools_and_resumes_only_with_them(case, tmp_path):
    out, parts = tmp_path / "run.jsonl", {"priority": by_size, "tools": [count_candidates]}
    with MockLLM(picks(1)) as server:
        settings = ph.Settings(retriever="bm25", llm_url=server.url, llm_model="mock")
        batch([case], out, settings, selector=agent, **parts)
        assert batch([case], out, settings, selector="agent", **parts)["resumed"] == 1
        with pytest.raises(InputError, match="your own priority"):
            batch([case], out, settings, selector="agent", tools=[count_candidates])
        [line] = ph.experiment({"a": "agent"}, [case], settings=settings, **parts).runs["a"]
    own = load_run(out)[0]["run"]["own"]
    assert own["priority"].startswith("by_size ") and own["tools"].startswith("count_candidates ")
    assert line["run"]["own"] == own


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ({"priority": 3}, "priority must be a function"),
        ({"tools": "grep"}, "list of functions"),
        ({"selector": "pointwise", "tools": [count_candidates]}, "no parameter `tools`"),
        ({"selector": lambda advisory, candidates: None, "priority": by_size}, "no parameter `priority`"),
    ],
)
def test_a_part_is_never_dropped_in_silence(case, answer, system, cause):
    with pytest.raises(InputError, match=cause):
        answer(case, **system)


def test_a_search_with_no_model_loads_no_agent_library():
    code = (
        "import sys, patchholmes as ph; ph.experiment('bm25', ph.practice().cases[:1]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "patchholmes.pipeline" in loaded.split() and "smolagents" not in loaded.split()
