"""A user's priority function and extra tools."""

import pandas as pd
import pytest
from mock_llm import MockLLM, call, say

import patchholmes as ph
from patchholmes.errors import InputError
from patchholmes.select.agent import agent
from patchholmes.select.pointwise import pointwise
from patchholmes.select.render import fates, render_commit, render_overview
from patchholmes.select.rule_model import RuleModel
from patchholmes.select.tools import Toolbox

DATA, SOURCE = "fixtures/events.jsonl", "quillbin/webhooks.py"


@pytest.fixture(scope="module")
def parts():
    project = ph.practice()
    case = project.cases[6]
    return case.advisory, pd.DataFrame({"commit": case.fix_commits[:1]}), project.repository


@pytest.fixture(scope="module")
def fix(parts):
    return parts[2].commit(parts[1]["commit"][0])


def largest(path, added, deleted, description):
    return (added + deleted) / 2


def count_files(toolbox, rank: int) -> str:
    "Count the files of the candidate at this rank."
    return f"{len(toolbox.repository.commit(toolbox.ids[rank - 1]).files)} files"


def data_comes_first(text):
    return 0 < text.index(DATA) < text.index(SOURCE)


@pytest.mark.parametrize("render", [render_commit, render_overview])
def test_a_priority_orders_the_files_within_the_budget(parts, fix, render):
    assert not data_comes_first(render(fix, parts[0]))
    assert data_comes_first(render(fix, parts[0], priority=largest))
    for budget in range(1, 3_000, 97):
        assert len(render(fix, parts[0], budget=budget, priority=lambda *_: -1e30 / 3)) <= budget


def test_a_priority_may_ask_for_the_diff_and_ties_keep_gits_order(parts, fix):
    last = fix.files[-1]
    order = fates(fix, parts[0], priority=lambda path, added, deleted, description, diff: diff == last.text)
    assert list(order) == [file.path for file in (last, *fix.files[:-1])]


@pytest.mark.parametrize("selector", [agent, pointwise])
def test_the_model_reads_in_the_users_order(parts, fix, selector):
    with MockLLM(call("read_commit", commit_id=fix.id), say("Hm."), say("Hm.")) as server:
        selector(*parts, ph.Settings(llm_url=server.url), priority=largest)
    assert data_comes_first("".join(message["content"] for message in server.requests[1]["messages"]))


@pytest.mark.parametrize(
    ("priority", "message"),
    [
        ("size", "must be a function of path"),
        (lambda file: 1, "must be a function of path"),
        (lambda *_: None, "must be a number, not None"),
        (lambda *_: float("nan"), "must be a number, not nan"),
    ],
)
def test_a_bad_priority_is_an_error_for_the_user_and_not_the_model(parts, priority, message):
    with pytest.raises(InputError, match=message):
        agent(*parts, ph.Settings(), model=RuleModel(), priority=priority)


def test_a_tool_is_offered_without_its_toolbox_and_its_reply_is_sent_back(parts, fix):
    with MockLLM(call("count_files", rank=1), call("submit_answer", commit_id=fix.id)) as server:
        result = ph.find(
            parts[0], parts[2], retriever=lambda *_: parts[1], llm_url=server.url, tools=[count_files]
        )
    offered = [tool["function"] for tool in server.requests[0]["tools"]]
    assert len(offered) == 6 and offered[5]["description"] == count_files.__doc__
    assert offered[5]["parameters"]["properties"] == {"rank": {"type": "integer", "description": "rank"}}
    assert server.requests[1]["messages"][-1]["content"] == f"{len(fix.files)} files"
    assert result.selection.stop_reason == "submitted"


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (count_files, "a list of functions"),
        ([largest], "'largest' lacks one"),
        ([lambda: ""], "name and docstring"),
        (["grep"], "'grep' lacks one"),
        ([count_files, count_files], "Two tools are named count_files"),
    ],
)
def test_a_bad_tool_is_refused_at_once(parts, tools, message):
    with pytest.raises(InputError, match=message):
        Toolbox(*parts, tools=tools)


def test_each_system_of_an_experiment_has_its_own_parts():
    offered, asked = [], []

    class Watching(RuleModel):
        def generate(self, messages, tools_to_call_from, **options):
            offered.extend([len(tools_to_call_from)] * (len(messages) == 2))
            return super().generate(messages, tools_to_call_from=tools_to_call_from)

    def noting(path, added, deleted, description):
        asked.append(path)
        return 0

    settings = ph.Settings(retriever="bm25", selector="agent", top_k=2)
    systems = {"plain": settings, "priority": {"priority": noting}, "tool": {"tools": [count_files]}}
    ph.experiment(systems, ph.practice().cases[:1], settings=settings, model=Watching())
    assert sorted(offered) == [5, 5, 6] and asked


def test_a_recording_tells_two_priorities_apart(parts, fix, tmp_path):
    path, openings = str(tmp_path / "replies.jsonl"), {None: "Ours.", largest: "Yours."}
    for priority, reasoning in openings.items():
        with MockLLM(call("submit_answer", commit_id=fix.id, reasoning=reasoning)) as server:
            agent(*parts, ph.Settings(llm_url=server.url, record=path), priority=priority)
    assert {
        one: agent(*parts, ph.Settings(replay=path), priority=one).reasoning for one in openings
    } == openings
