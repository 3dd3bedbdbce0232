"""Chat endpoints as providers really behave, each imitated on loopback."""

import json

import pytest
from mock_llm import MockLLM, Move, call, calls, fail, picks, say

import patchholmes as ph
from patchholmes._models.chat import load_model
from patchholmes.errors import InputError, ModelAccessError, PatchHolmesWarning
from patchholmes.select.agent import agent

pytestmark = pytest.mark.filterwarnings("error::patchholmes.errors.PatchHolmesWarning")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr("time.sleep", waited.append)
    return waited


@pytest.fixture(scope="module")
def play():
    project = ph.practice()
    advisory = project.cases[0].advisory
    table = ph.find(advisory, project.repository, retriever="bm25").candidates

    def run(*script, **changes):
        with MockLLM(*script) as server:
            settings = ph.Settings(llm_url=server.url, llm_model="mock", toolset="paper", **changes)
            return agent(advisory, table, project.repository, settings), server.requests

    run.advisory, run.ids = advisory, list(table["commit"])
    return run


def empty(why, content="", **more):
    return Move({"choices": [{"finish_reason": why, "message": {"content": content}, **more}]})


@pytest.mark.parametrize(
    ("move", "cause"),
    [
        (empty("length"), "llm_max_tokens"),
        (empty("length", "<think>Let me see"), "llm_max_tokens"),
        (empty("error", error={"code": 502, "message": "Provider fell over"}), "Provider fell over"),
        (empty("error"), "502"),
        (empty("content_filter"), "content filter"),
        (empty("SAFETY"), "content filter"),
        (empty("content_filter: PROHIBITED_CONTENT", None), "content filter"),
        (Move({"choices": [{"finish_reason": "content_filter: OTHER"}]}), "content filter"),
    ],
)
def test_an_empty_reply_that_was_cut_short_is_an_error(play, move, cause):
    selection, _ = play(move)
    assert selection.stop_reason == "model_error" and cause in selection.error


def test_a_small_window_keeps_the_advisory_and_is_noticed(play):
    seen = []

    def like_ollama(request):
        system, *rest = [message["content"] for message in request["messages"]]
        while len(rest) > 1 and len("".join([system, *rest])) > 4_000:
            rest.pop(0)
        seen.append(kept := "".join([system, *rest]))
        move = picks(2)(request)
        move.body["usage"]["prompt_tokens"] = min(len(kept), 2_400) // 4
        return move

    with pytest.warns(PatchHolmesWarning, match="cut the prompt"):
        play(like_ollama)
    assert len(seen) == 3 and all(play.advisory.description[:60] in prompt for prompt in seen)


def test_a_prompt_that_fits_gives_no_warning(play):
    def counting(request):
        move = picks(2)(request)
        move.body["usage"]["prompt_tokens"] = len(json.dumps(request["messages"])) // 4
        return move

    assert play(counting)[0].commit == play.ids[1]


def test_a_passing_500_keeps_the_tools_and_a_lasting_one_is_announced(play):
    broken = fail(500, "Failed to parse tool call arguments")
    selection, requests = play(broken, picks(2))
    assert selection.commit == play.ids[1] and all("tools" in request for request in requests)
    with pytest.warns(PatchHolmesWarning, match="described in text: Failed to parse"):
        selection, requests = play(lambda request: broken if "tools" in request else picks(2)(request))
    assert selection.commit == play.ids[1] and sum("tools" in request for request in requests) == 3


def test_a_providers_own_fields_go_back_with_its_calls(play):
    first = calls(("list_candidates", {}), ("read_commit", {"commit_id": play.ids[0]}))
    message = first.body["choices"][0]["message"]
    message["reasoning_content"] = "Start with the list."
    message["tool_calls"][0]["extra_content"] = signature = {"google": {"thought_signature": "c2ln"}}
    selection, requests = play(first, call("submit_answer", commit_id=play.ids[0], reasoning="It fits."))
    sent, *results = requests[1]["messages"][2:]
    assert selection.commit == play.ids[0] and sent["reasoning_content"] == "Start with the list."
    assert [one.get("extra_content") for one in sent["tool_calls"]] == [signature, None]
    assert [one["tool_call_id"] for one in results] == ["c0", "c1"]


def test_own_fields_that_are_refused_are_left_out_and_the_tools_stay(play):
    first = call("list_candidates")
    first.body["choices"][0]["message"]["reasoning_content"] = "Hm."
    refusal = fail(400, "reasoning_content is not permitted")
    selection, requests = play(first, lambda r: refusal if "Hm." in json.dumps(r) else picks(2)(r))
    assert selection.commit == play.ids[1] and "tools" in requests[-1]


def test_extra_fields_are_sent_and_checked(play):
    _, requests = play(picks(1), llm_extra='{"reasoning_effort": "low"}')
    assert {request["reasoning_effort"] for request in requests} == {"low"}
    assert ph.Settings(llm_extra={"top_k": 5}).llm_extra == '{"top_k": 5}'
    for wrong in ("low", "[1]", {"stream": True}):
        with pytest.raises(InputError, match="llm_extra"):
            ph.Settings(llm_extra=wrong)


def test_a_403_for_logprobs_is_no_bad_key():
    refusal = fail(403, "You are not allowed to request logprobs from this model")
    with MockLLM(lambda request: refusal if "logprobs" in request else say("Yes")) as server:
        reply = load_model(ph.Settings(llm_url=server.url)).ask(HELLO, logprobs=True)
    assert (reply.text, reply.logprobs) == ("Yes", None)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "Your credit balance is too low to access the API."}),
        (400, {"message": "You have reached your specified workspace API usage limits."}),
        (429, {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}),
        (429, {"message": "No. " * 200, "code": "credit_balance_exhausted"}),
        (429, {"message": "No.", "code": "project_spend_limit_exceeded"}),
        (429, {"message": "No.", "code": "organization_usage_limit_exceeded"}),
        (402, {"message": "No."}),
    ],
)
def test_an_empty_balance_or_a_spending_limit_stops_the_work(play, status, error):
    with pytest.raises(ModelAccessError, match="no credit"):
        play(Move({"error": error}, status))


def test_credit_that_other_requests_hold_ends_one_run_only(play):
    assert play(fail(402, Retry_After=60))[0].stop_reason == "model_error"


def test_a_blocked_prompt_ends_one_run_and_is_no_bad_key(play):
    selection, _ = play(fail(403, "Request blocked: prompt injection patterns detected"))
    assert selection.stop_reason == "model_error" and "blocked" in selection.error


@pytest.mark.parametrize("refuses", [True, False])
@pytest.mark.parametrize(
    "form",
    [
        "It adds `if (n > MAX) { return -1; }`.\nCALL",
        'The manifest has {"name": "quillbin"}.\n```json\nCALL\n```\nThen {done}.',
        '<tool_call>[CALL, {"name": "read_commit", "arguments": {"commit_id": "123"}}]</tool_call>',
    ],
)
def test_a_call_in_text_is_found_among_other_braces(play, form, refuses, recwarn):
    written = json.dumps({"arguments": {"commit_id": play.ids[2]}, "name": "submit_answer"})
    refusal, reply = fail(400, "This model does not support tools"), say(form.replace("CALL", written))
    selection, _ = play(lambda request: refusal if refuses and "tools" in request else reply)
    assert selection.commit == play.ids[2] and len(selection.trace) == 1


def test_offline_allows_only_a_server_on_this_machine(play):
    assert play(picks(1), offline=True)[0].commit == play.ids[0]
    with pytest.raises(ModelAccessError, match="offline"):
        load_model(ph.Settings(llm_url="https://models.invalid/v1", offline=True))  # this sends nothing
