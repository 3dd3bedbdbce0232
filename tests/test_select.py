"""The tools, the loop and the baselines, over real HTTP on loopback."""

import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from mock_llm import MockLLM, Move, call, calls, fail, picks, say
from smolagents import Model, OpenAIModel

from patchholmes._models.chat import ReplayError, configured, load_model
from patchholmes.corpus.practice import practice
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesWarning
from patchholmes.retrieve.retrievers import bm25_time
from patchholmes.select.agent import agent, run_agent
from patchholmes.select.ircot import ircot
from patchholmes.select.listwise import listwise
from patchholmes.select.pointwise import pointwise
from patchholmes.select.rule_model import RuleModel
from patchholmes.select.selection import Selection
from patchholmes.select.tools import Toolbox, _resolve
from patchholmes.settings import Settings

KEY = "sk-invented-0123456789"
LIST = call("list_candidates")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def job():
    project = practice()
    case = project.cases[0]
    table = bm25_time(case.advisory, project.repository, Settings()).head(20)
    parts = (case.advisory, table, project.repository)
    return SimpleNamespace(
        case=case, parts=parts, table=table, ids=tuple(table["commit"]), repository=parts[2]
    )


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("time.sleep", waited.append)
    return waited


def run(job, *script, selector=agent, **changes):
    with MockLLM(*script) as server:
        return selector(*job.parts, Settings(llm_url=server.url, llm_model="mock", **changes)), server


def submit(commit):
    return call("submit_answer", commit_id=commit, reasoning="Because.")


def test_the_manifest_shows_reasons_outside_the_papers_preset(job):
    table = job.table.assign(reasons=[["new in 2.0.1", "names\nit"], *[[]] * 19])
    ours, paper = (
        Toolbox(job.case.advisory, table, job.repository, s) for s in (Settings(), Settings.paper())
    )
    lines = ours.list_candidates().split("\n")
    assert len(lines) == 22 and lines[1].endswith(r"[1doc] -- new in 2.0.1; names\nit")
    assert lines[3].startswith(f"3. {job.ids[2][:12]} ") and "new in" not in paper.list_candidates()


def test_ids_and_paths_as_models_write_them(job):
    toolbox, fix = Toolbox(*job.parts, Settings()), job.case.fix_commits[0]
    assert toolbox.read_commit(f" `{fix[:6].upper()}` ") == toolbox.read_commit(fix)
    spellings = (
        "quillbin/attachments.py",
        "b/quillbin/attachments.py",
        "./quillbin/attachments.py",
        "attachments.py",
    )
    assert {toolbox.read_file_diff(fix, path)[:17] for path in spellings} == {"<data>\ndiff --git"}
    stranger = next(id for id in job.repository.commits["commit"] if id not in job.ids)
    for wrong in ("", "3", "HEAD", "--all", stranger):
        assert toolbox.read_commit(wrong).startswith("Error") and toolbox.submit_answer(wrong).startswith(
            "Error"
        )
    assert "quillbin/attachments.py" in toolbox.read_file_diff(job.ids[2], "../etc")
    assert toolbox.read == [fix] and toolbox.selection().commit is None
    with pytest.raises(Exception, match="several ids"):
        _resolve("abcd", ["abcd1", "abcd2"])


def test_a_whole_run(job, monkeypatch):
    monkeypatch.setenv("PATCHHOLMES_API_KEY", KEY + "\n")
    reads = [call("read_commit", commit_id=job.ids[n][:12]) for n in (7, 4, 1)]
    selection, server = run(job, LIST, *reads, submit(job.ids[4][:8]), input_price=2, output_price=10)
    assert selection.ranking[:4] == tuple(job.ids[n] for n in (4, 7, 1, 0))
    assert sorted(selection.ranking) == sorted(job.ids)
    assert (selection.stop_reason, selection.error, selection.reasoning) == ("submitted", None, "Because.")
    assert selection.requests == len(server.requests) == len(selection.trace) == 5
    assert (selection.input_tokens, selection.output_tokens, selection.cost) == (500, 50, 0.0015)
    assert Selection.from_dict(json.loads(json.dumps(selection.to_dict()))) == selection
    last = server.requests[-1]
    assert not {"stream", "stop", "tool_choice"} & last.keys() and len(last["tools"]) == 5
    assert [m["role"] for m in last["messages"]] == ["system", "user", *["assistant", "tool"] * 4]
    assert job.case.advisory.description in last["messages"][1]["content"]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_another_services_key_is_not_sent_and_no_price_is_no_cost(job, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    selection, server = run(job, picks(2), system_prompt="Mine {{ not a template }}")
    assert "authorization" not in server.headers[0] and selection.cost is None
    assert server.requests[0]["messages"][0]["content"] == "Mine {{ not a template }}"


@pytest.mark.parametrize(
    ("moves", "reason", "steps"),
    [
        (lambda ids: [call("read_commit", commit_id=id) for id in ids[::-1]], "max_steps", 15),
        (lambda ids: [calls(*(("read_commit", {"commit_id": id}) for id in ids))], "max_steps", 15),
        (lambda ids: [call("read_commit", commit_id=ids[5])], "repeated", 2),
        (lambda ids: [submit("f" * 40)], "repeated", 2),
        (lambda ids: [calls(("read_commit", '{"commit_id": '))], "repeated", 2),
        (lambda ids: [call("final_answer", answer=ids[3])], "repeated", 2),
        (lambda ids: [LIST, say("It is the third."), say("I said {the third}.")], "no_tool_call", 3),
        (lambda ids: [say(None)], "no_tool_call", 2),
    ],
)
def test_stop_rules_leave_phase_ones_order(job, moves, reason, steps):
    selection, server = run(job, *moves(job.ids))
    assert (selection.commit, selection.ranking, selection.error) == (None, job.ids, None)
    assert (selection.stop_reason, len(selection.trace)) == (reason, steps)
    assert selection.requests == len(server.requests) <= steps


def test_a_model_recovers_from_its_mistakes(job):
    mistakes = [
        say("Let me think."),
        calls(("read_commit", "{not json")),
        calls(("read_commit", "[1]"), ("", "{}"), ("grep it", '{"x": NaN}')),
        call("read_commit"),
        call("read_commit", commit_id=3),
        call("read_file_diff", commit_id=job.ids[0], file_path="nowhere \ud800"),
        submit("f" * 12),
    ]
    written = json.dumps({"name": "submit_answer", "arguments": {"commit_id": job.ids[6], "extra": 1}})
    selection, server = run(job, *mistakes, say(f"<think>{{a}}</think><tool_call>{written}</tool_call>"))
    assert selection.commit == job.ids[6] and selection.read == ()
    assert [bool(step["error"]) for step in selection.trace] == [True] * 9 + [False]
    for message in server.requests[-1]["messages"]:
        assert all(
            isinstance(json.loads(c["function"]["arguments"]), dict) for c in message.get("tool_calls", ())
        )


def test_parallel_calls_run_in_order_and_the_first_submission_stands(job):
    batch = [("read_commit", {"commit_id": job.ids[n]}) for n in (9, 3, 5)]
    batch += [("submit_answer", {"commit_id": job.ids[n]}) for n in (5, 6)]
    selection, _ = run(job, calls(*batch))
    assert selection.ranking[:3] == tuple(job.ids[n] for n in (5, 9, 3)) and selection.requests == 1
    assert [step["input_tokens"] for step in selection.trace] == [100, None, None, None]


def test_no_usage_is_unknown_and_not_free(job):
    selection, _ = run(
        job, call("list_candidates", usage=False), submit(job.ids[1]), input_price=1, output_price=1
    )
    assert (selection.commit, selection.input_tokens, selection.cost) == (job.ids[1], None, None)


@pytest.mark.parametrize(
    ("move", "cause", "requests"),
    [
        (fail(429), "429", 3),
        (fail(429, Retry_After=3600), "429", 1),
        (fail(500), "500", 3),
        (Move(b"<html>Bad gateway</html>", 502), "502", 3),
        (Move({"error": {"code": 503, "message": "Upstream"}}), "503", 1),
        (fail(400, "Odd."), "Odd", 1),
        (fail(403, "Your input was flagged."), "flagged", 1),
        (Move(b"<html>"), "not a chat completion", 1),
        (Move({"choices": []}), "not a chat completion", 1),
        (Move(b"[" * 100_000), "not a chat completion", 1),
        (Move(fault="hang up"), "connection", 3),
        (Move({}, fault="cut"), "connection", 1),
        (Move(fault="hang"), "timed out", 3),
        (Move({}, fault="drip"), "timed out", 1),
        (fail(400, "This model's maximum context length is 32768 tokens."), "context window", 1),
        (fail(500, "the request exceeds the available context size"), "context window", 3),
    ],
)
def test_a_failing_endpoint_ends_with_the_ranking_the_trace_and_the_cause(job, move, cause, requests):
    selection, server = run(job, LIST, move, llm_timeout=0.4 if cause == "timed out" else 60)
    assert (selection.commit, selection.ranking) == (None, job.ids) and cause in selection.error
    assert selection.stop_reason == ("context_full" if "context" in cause else "model_error")
    assert [step["tool"] for step in selection.trace] == ["list_candidates", None]
    assert selection.requests == len(server.requests) == 1 + requests


def test_a_busy_server_is_waited_for(job, waits):
    selection, _ = run(job, fail(429, Retry_After=7), fail(503), submit(job.ids[1]))
    assert (selection.commit, selection.requests) == (job.ids[1], 3) and waits[0] == pytest.approx(7, abs=0.5)


@pytest.mark.parametrize(
    ("field", "complaint"),
    [
        ("tools", '"auto" tool choice requires --enable-auto-tool-choice'),
        ("tools", "This model does not support tools"),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("temperature", "Unsupported value: 'temperature' does not support 0."),
    ],
)
def test_a_refused_field_is_left_out_from_then_on(job, field, complaint):
    selection, server = run(
        job, lambda request: fail(400, complaint) if field in request else picks(2)(request)
    )
    assert selection.commit == job.ids[1] and len(server.requests) == 4
    assert "submit_answer" in json.dumps(server.requests[-1])


@pytest.mark.parametrize(
    "move", [fail(401, f"Incorrect API key: {KEY}"), fail(404), fail(400, "mock is not a valid model ID")]
)
@pytest.mark.parametrize("selector", [agent, pointwise, ircot])
def test_a_wrong_key_or_name_raises_at_once(job, monkeypatch, move, selector):
    monkeypatch.setenv("PATCHHOLMES_API_KEY", KEY)
    with MockLLM(move) as server, pytest.raises(ModelAccessError) as caught:
        selector(*job.parts, Settings(llm_url=server.url, ircot_embedder=None))
    assert len(server.requests) == 1 and KEY not in str(caught.getrepr(style="short"))


def test_an_echoed_key_reaches_nothing(job, monkeypatch, tmp_path):
    monkeypatch.setenv("PATCHHOLMES_API_KEY", KEY)
    moves = [say(KEY), call("read_commit", commit_id=KEY), fail(500, f"Bearer {KEY}")]
    selection, server = run(job, *moves, record=tmp_path / "r.jsonl")
    model = load_model(Settings(llm_url=server.url))
    assert "[key]" in selection.error
    assert KEY not in f"{selection.to_dict()} {model!r} {(tmp_path / 'r.jsonl').read_text()}"


def test_the_switches_of_the_ablations(job):
    def offered(server):
        return [tool["function"]["name"] for tool in server.requests[0]["tools"]]

    read = call("read_commit", commit_id=job.ids[2])
    drill = call("read_file_diff", commit_id=job.ids[2], file_path="attachments.py")
    selection, server = run(job, read, drill, agent_tools="overview")
    assert offered(server) == ["list_candidates", "read_commit", "submit_answer"]
    assert "attachments.py" in selection.trace[0]["reply"] and "@@" not in json.dumps(selection.trace)
    selection, server = run(job, read, agent_tools="list")
    assert offered(server) == ["list_candidates", "submit_answer"] and selection.read == ()
    short, full = (
        str(run(job, LIST, toolset="paper", full_report=on)[1].requests[0]) for on in (False, True)
    )
    assert "Restricted Directory" in full and "Restricted Directory" not in short


def test_the_full_report_hides_the_fix_when_links_are_ignored(job):
    fix = job.case.fix_commits[0]
    report = f"Severity: high\nhttps://example.org/a/b/commit/{fix}\nfixed: {fix[:10]}"
    advisory = dataclasses.replace(job.case.advisory, report=report, commits=(fix,))
    with MockLLM(LIST) as server:
        settings = Settings(llm_url=server.url, full_report=True, ignore_links=True)
        agent(advisory, job.table, job.repository, settings)
    assert "Severity: high" in str(server.requests[0]) and fix[:7] not in str(server.requests[0])


def test_any_smolagents_model(job):
    class Broken(Model):
        def generate(self, messages, **options):
            raise RuntimeError("out of memory")

    assert "out of memory" in agent(*job.parts, Settings(), model=Broken()).error
    with MockLLM(picks(3), picks(3), picks(3), fail(401, KEY)) as server:
        stock = OpenAIModel("mock", api_base=server.url, api_key=KEY)
        assert agent(*job.parts, Settings(), model=stock).commit == job.ids[2]
        with pytest.raises(ModelAccessError, match=r"\[key\]"):
            agent(*job.parts, Settings(), model=stock)
    with pytest.raises(InputError, match="llm_model"):
        agent(*job.parts, Settings(), model="a-name")


def test_a_tool_of_ones_own_and_no_candidates(job):
    def count(word: str) -> str:
        "Count letters."
        return str(len(word))

    with MockLLM(call("count", word="four"), submit(job.ids[0])) as server:
        settings = Settings(llm_url=server.url)
        toolbox = Toolbox(*job.parts, settings)
        toolbox.tools.append(count)
        assert run_agent(toolbox).trace[0]["reply"] == "4"
        for selector in (agent, pointwise):
            assert (
                selector(job.case.advisory, pd.DataFrame({"commit": []}), job.repository, settings).requests
                == 0
            )


def test_the_rule_model_reads_the_replies(job):
    assert agent(*job.parts, Settings(), model=RuleModel()).commit in job.case.fix_commits
    assert (
        agent(*job.parts, Settings(agent_tools="list"), model=RuleModel()).commit not in job.case.fix_commits
    )
    tight = agent(*job.parts, Settings(commit_budget=450), model=RuleModel())
    assert "read_file_diff" in [step["tool"] for step in tight.trace]


def test_chat_gives_log_probabilities_or_none():
    token = {"token": "yes", "logprob": -0.1, "top_logprobs": [{"token": "no", "logprob": -2.4}]}
    with MockLLM(say("yes", logprobs=[token]), fail(400, "logprobs is not supported"), say("no")) as server:
        model = load_model(Settings(llm_url=server.url + "/chat/completions"))
        assert model.ask(HELLO, logprobs=True).logprobs == [token]
        assert model.ask(HELLO, logprobs=True).logprobs is None


def test_no_large_model_is_fetched_unasked(job):
    assert not configured(Settings.paper().replace(allow_large_download=True))
    assert configured(Settings.paper().replace(replay="replies.jsonl"))
    with pytest.raises(ModelAccessError, match="--llm-url"):
        agent(*job.parts, Settings.paper())
    with pytest.raises(ModelAccessError, match="allow_large_download"):
        agent(*job.parts, Settings(llm_model="invented/model-70B"))


def test_a_tiny_local_model_ends_cleanly(job):
    settings = Settings(
        llm_model="HuggingFaceTB/SmolLM2-135M-Instruct", llm_max_tokens=6, system_prompt="Pick."
    )
    selection = agent(*job.parts, settings.replace(max_steps=1, agent_tools="list"))
    assert (selection.ranking, selection.stop_reason, selection.error) == (job.ids, "max_steps", None)
    assert selection.trace[0]["text"] and 0 < selection.output_tokens <= 6
    assert (
        agent(*job.parts, settings.replace(system_prompt="Pick one. " * 4_000)).stop_reason == "context_full"
    )


def test_choosing_a_model_imports_no_model_library():
    code = "import sys, patchholmes._models.chat, patchholmes.select.tools; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"smolagents", "openai", "torch"} & set(loaded.split())


def verdict(is_fix, confidence):
    return call("submit_verdict", is_fix=is_fix, confidence=confidence)


def test_favia_judges_each_candidate_alone(job):
    first = [call("cve_report"), call("cwe_report"), verdict(True, 9), verdict(False, 5)]
    rest = [verdict("yes", "4"), say("Hm."), say("Hm."), verdict(True, 4), verdict(False, 1)]
    selection, server = run(job, *first, *rest, selector=pointwise, pointwise_depth=5)
    assert selection.ranking == (*(job.ids[n] for n in (1, 3, 2, 4, 0)), *job.ids[5:])
    assert "Fixed in" in selection.trace[0]["reply"] and "CWE-22" in selection.trace[1]["reply"]
    assert [id for id in job.ids if id[:12] in json.dumps(server.requests[-1])] == [job.ids[4]]
    failed, _ = run(job, verdict(False, 5), verdict(True, 5), fail(500), selector=pointwise)
    assert (failed.commit, failed.ranking, failed.requests) == (None, job.ids, 5) and "500" in failed.error


def test_ircot_searches_with_each_thought(job, monkeypatch):
    others, asked = [id for id in job.repository.commits["commit"] if id not in job.ids], []

    def dense(advisory, repository, settings):
        asked.append((advisory.description, settings.embedder))
        return pd.DataFrame({"commit": others[10 * len(asked) :][: settings.keep]})

    monkeypatch.setattr("patchholmes.retrieve.retrievers.dense", dense)
    selection, _ = run(
        job, say("Look for realpath."), say(f"So the answer is: {others[12][:9]}."), selector=ircot
    )
    assert asked == [
        (query, "intfloat/e5-base-v2") for query in (job.case.advisory.description, "Look for realpath.")
    ]
    assert selection.ranking == (others[12], *job.ids) and len(selection.read) == 20
    unsure, _ = run(job, say(f"So the answer is: {others[0]}"), selector=ircot, ircot_embedder=None)
    assert (unsure.commit, unsure.ranking, unsure.requests, len(asked)) == (None, job.ids, 4, 2)


def timeless(selection):
    return dataclasses.replace(
        selection, seconds=0, trace=[step | {"seconds": 0} for step in selection.trace]
    )


def test_concurrent_conversations_replay_with_no_endpoint(job, tmp_path):
    def fickle(request):  # never words a reply the same way twice
        move = picks(2)(request) if job.ids[8] not in json.dumps(request) else fail(500)
        if move.status == 200:
            move.body["choices"][0]["message"]["content"] = f"Reply {len(server.requests)}."
        return move

    def everything(settings, starts):
        with ThreadPoolExecutor(4) as pool:
            runs = pool.map(
                lambda n: agent(job.case.advisory, job.table[n:], job.repository, settings), starts
            )
            return dict(zip(starts, map(timeless, runs), strict=True))

    path = tmp_path / "new" / "replies.jsonl"
    with MockLLM(fickle) as server:
        recorded = everything(Settings(llm_url=server.url, llm_model="mock", record=path), range(8))
    assert [one.commit for one in recorded.values()] == [*job.ids[1:8], None]
    assert everything(Settings(replay=path), range(7, -1, -1)) == recorded
    for change in ({"system_prompt": "Other."}, {"commit_budget": 300}):
        with pytest.raises(ReplayError, match="prompt has changed"):
            agent(*job.parts, Settings(replay=path, **change))
    with pytest.raises(ReplayError, match="recorded with mock"):
        agent(*job.parts, Settings(replay=path, llm_model="other"))


def test_recordings_old_new_and_damaged(tmp_path):
    sample = Path(__file__).parent / "samples" / "recording-v1.jsonl"
    assert load_model(Settings(replay=sample)).ask(HELLO).text == "Good morning."
    path = tmp_path / "replies.jsonl"
    path.write_text(sample.read_text()[:50])
    with MockLLM(say("Hi.")) as server:
        load_model(Settings(llm_url=server.url, record=path)).ask(HELLO)
    with pytest.warns(PatchHolmesWarning, match="1 damaged"):
        assert load_model(Settings(replay=path)).ask(HELLO).text == "Hi."
    for text, message in [('{"format": 3}', "format 3"), ("[]", "no recorded replies")]:
        path.write_text(text)
        with pytest.raises(ReplayError, match=message):
            load_model(Settings(replay=path))
    with pytest.raises(ReplayError, match="Cannot read"):
        load_model(Settings(replay=tmp_path / "absent.jsonl"))


@pytest.mark.parametrize("selector", [pointwise, ircot, listwise])
def test_no_prompt_points_to_a_tool_that_the_model_lacks(job, selector, monkeypatch):
    monkeypatch.setattr("patchholmes.retrieve.retrievers.dense", lambda *_: buried)
    buried, advisory = pd.DataFrame({"commit": practice().cases[6].fix_commits}), practice().cases[6].advisory
    with MockLLM(call("cve_report"), say("Hm.")) as server:
        selector(advisory, buried, job.repository, Settings(llm_url=server.url))
    sent = json.dumps(server.requests)
    assert ("(not shown)" in sent or "(in part)" in sent) and "read_file_diff" not in sent
    assert not any("<data>\n" in request["messages"][0]["content"] for request in server.requests)


@pytest.mark.parametrize("toolset", ["extended", "paper"])
def test_reasons_are_whole_and_come_with_the_facts_that_they_cite(job, toolset):
    reasons = ["for: it is new in 2.0.1", "for: " + "long " * 60, "against: it is a merge"]
    with MockLLM(LIST) as server:
        settings = Settings(llm_url=server.url, toolset=toolset)
        selection = agent(
            job.case.advisory, job.table.assign(reasons=[reasons] * 20), job.repository, settings
        )
    first_row = selection.trace[0]["reply"].split("\n")[1]
    assert first_row.endswith(" -- for: it is new in 2.0.1; against: it is a merge")
    assert "Fixed in: 1.2.1" in server.requests[0]["messages"][1]["content"]
