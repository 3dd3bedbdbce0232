"""An OpenAI-compatible chat server on loopback that follows a script.

    with MockLLM(call("list_candidates"), say("Hm."), fail(503)) as server:
        ...  # server.url, server.requests (bodies), server.headers

A move is a `Move`, or a function from the request's body to one. The last move repeats.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Move:
    body: object = None  # JSON, or bytes to send as they are
    status: int = 200
    headers: dict = field(default_factory=dict)
    fault: str | None = None  # "hang", "drip", "hang up" or "cut"


def _completion(message, usage=True, **choice):
    body = {"object": "chat.completion", "choices": [{"message": {"role": "assistant", **message}, **choice}]}
    return Move(body | ({"usage": {"prompt_tokens": 100, "completion_tokens": 10}} if usage else {}))


def say(text, *, usage=True, logprobs=None):
    """A reply in prose. `logprobs` is the list that goes in `choices[0].logprobs.content`."""
    return _completion({"content": text}, usage, logprobs=logprobs and {"content": logprobs})


def calls(*pairs, usage=True):
    """Tool calls from (name, arguments) pairs. Arguments that are text are sent as they are."""
    functions = [{"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)} for name, a in pairs]
    made = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return _completion({"content": None, "tool_calls": made}, usage)


def call(name, *, usage=True, **arguments):
    return calls((name, arguments), usage=usage)


def fail(status, message="Something went wrong.", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Move({"error": {"message": message}}, status, headers)


def picks(rank):
    """A player with no state: it lists, reads the candidate at `rank`, and submits it."""

    def move(request):
        contents = [message["content"] or "" for message in request["messages"]]
        text = "\n".join(one if isinstance(one, str) else one[0]["text"] for one in contents)
        listed = re.search(rf"^{rank}\. ([0-9a-f]{{12}})", text, re.MULTILINE)
        if not listed:
            return call("list_candidates")
        if f"commit {listed[1]}" not in text and "read_commit" in json.dumps(
            request.get("tools", "read_commit")
        ):
            return call("read_commit", commit_id=listed[1])
        return call("submit_answer", commit_id=listed[1], reasoning=f"It was at rank {rank}.")

    return move


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock = self.server.mock
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with mock.lock:
            move = mock.script[min(len(mock.requests), len(mock.script) - 1)]
            mock.requests.append(request)
            mock.headers.append({name.lower(): value for name, value in self.headers.items()})
        if self.path.partition("?")[0] != "/v1/chat/completions":
            move = fail(404, "No such route.")
        self.send(move(request) if callable(move) else move, mock.closed)

    def send(self, move, closed):
        if move.fault == "hang":
            closed.wait(60)
        if move.fault in ("hang", "hang up"):
            return
        body = move.body if isinstance(move.body, bytes) else json.dumps(move.body).encode()
        self.send_response(move.status)
        length = len(body) + (10_000 if move.fault else 0)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": length,
            **move.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        try:
            while move.fault == "drip" and not closed.wait(0.02):
                self.wfile.write(b" ")
            self.wfile.write(body)
        except OSError:
            pass  # the client gave up, as it should

    def log_message(self, *arguments):
        pass


class MockLLM:
    def __init__(self, *script):
        self.script, self.requests, self.headers = list(script), [], []
        self.lock, self.closed = threading.Lock(), threading.Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
