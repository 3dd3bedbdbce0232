"""A loopback `/v1/embeddings` server whose vectors are hashed word counts."""

import json
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from patchholmes.corpus.tokens import code_words
from patchholmes.settings import Settings


def vector(text):
    counts = [0.1] + [0] * 127
    for word in code_words(text):
        counts[zlib.crc32(word.encode()) % 128] += 1
    return counts


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append({"path": self.path, "headers": self.headers, **body})
        if not (reply := server.fault(body["input"])):
            server.texts.extend(body["input"])
            data = [{"index": i, "embedding": vector(text)} for i, text in enumerate(body["input"])]
            reply = 200, {"data": data[::-1]}
        content = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "0.01")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serve(**values):
    """A server with its `.settings`, the `.texts` it embedded, and `.fault(texts)` for another reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.texts, server.fault = [], [], lambda texts: None
        server.settings = Settings(
            embed_url=f"http://127.0.0.1:{server.server_port}/v1", embedder="mock", **values
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
