"""Invented records in the shapes of the three databases, and a loopback server to serve them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

CVE, GHSA = "CVE-2099-0001", "GHSA-2c3f-4g5h-6j7m"
REPO = "https://github.com/acme/shelf"
FIX = "0a1b2c3d4e5f60718293a4b5c6d7e8f901234567"
TEXT = "Café names escape the upload folder of Shelf."


def cve_record(name=CVE, versions=(), links=(), text=TEXT, state="PUBLISHED"):
    cna = {
        "descriptions": [{"lang": "de", "value": "Pfadmanipulation."}, {"lang": "en-US", "value": text}],
        "affected": [{"vendor": "n/a", "product": "n/a", "versions": list(versions)}],
        "references": [{"url": link} for link in links],
        "problemTypes": [{"descriptions": [{"lang": "en", "cweId": "CWE-22"}]}],
    }
    dates = {"dateReserved": "2021-03-04T00:00:00", "datePublished": "2021-03-25T10:30:00.000Z"}
    return {"cveMetadata": {"cveId": name, "state": state, **dates}, "containers": {"cna": cna}}


def osv_record(name=GHSA, aliases=(CVE,), fix=FIX, repo=REPO, **more):
    ranges = [
        {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "1.10"}]},
        {"type": "GIT", "repo": repo, "events": [{"introduced": "0"}, {"fixed": fix}]},
    ]
    affected = [{"package": {"name": "shelf", "ecosystem": "PyPI"}, "ranges": ranges}]
    record = {"id": name, "aliases": list(aliases), "published": "2021-04-01T00:00:00Z"}
    return record | {"summary": "Traversal", "details": "Shelf trusts names.", "affected": affected} | more


def nvd_reply(name=CVE, status="Analyzed"):
    matches = [
        {"vulnerable": True, "criteria": "cpe:2.3:a:acme:shelf:*", "versionEndExcluding": "1.10"},
        {"vulnerable": True, "criteria": "cpe:2.3:a:acme:shelf:*", "versionEndIncluding": "0.9"},
        {"vulnerable": True, "criteria": "cpe:2.3:a:other:suite:*", "versionEndExcluding": "12.0"},
    ]
    record = {
        "id": name,
        "vulnStatus": status,
        "published": "2021-03-25T11:15:08.123",
        "descriptions": [{"lang": "en", "value": TEXT}],
        "weaknesses": [{"description": [{"value": "NVD-CWE-Other"}, {"value": "CWE-22"}]}],
        "configurations": [{"nodes": [{"cpeMatch": matches}]}],
        "references": [{"url": f"{REPO}/commit/{FIX}"}],
    }
    return {"format": "NVD_CVE", "version": "2.0", "totalResults": 1, "vulnerabilities": [{"cve": record}]}


@contextmanager
def serving():
    """`routes[path]` lists replies, each a body or (status, body, headers). The last one repeats."""
    site = SimpleNamespace(routes={}, requests=[], keys=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            site.keys.append(self.headers.get("apiKey"))
            unknown = {"vulnerabilities": []} if self.path.startswith("/nvd") else (404, {"code": 5}, {})
            replies = site.routes.get(self.path, [unknown])
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
            if reply is None:  # a cut connection
                return
            status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
