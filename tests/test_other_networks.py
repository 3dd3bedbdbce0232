"""Proxies and company certificates, all on loopback."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from invented_records import serving

from patchholmes._advisories.lookup import Unavailable, get
from patchholmes.errors import InputError


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:9", "socks4://127.0.0.1:9", "socks://127.0.0.1:9"])
def test_a_host_in_no_proxy_ignores_any_proxy(monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving() as site:
        site.routes["/record"] = [b"found"]
        assert get(f"{site.url}/record").body == b"found"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:secret@127.0.0.1:9")
    with serving() as site, pytest.raises(InputError, match=r"socks4://127.0.0.1:9 .* NO_PROXY"):
        get(site.url)


def test_a_socks_proxy_carries_the_request(monkeypatch):
    def answer(listener):
        with listener.accept()[0] as client:
            for reply in (
                b"\5\0",
                b"\5\0\0\1\0\0\0\0\0\0",
                b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied",
            ):
                client.recv(4096)
                client.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener, serving() as site:
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{listener.getsockname()[1]}")
        assert get(site.url).body == b"proxied" and not site.requests


@contextmanager
def company_site(folder):
    key, certificate = folder / "key.pem", folder / "company.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=Company"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\ninside")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/", str(certificate)
        finally:
            server.shutdown()


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_company_authority_is_trusted_once_it_is_named(tmp_path, monkeypatch, variable):
    with company_site(tmp_path) as (url, certificate):
        with pytest.raises(Unavailable, match="name its certificate"):
            get(url)
        monkeypatch.setenv(variable, certificate)
        assert get(url).body == b"inside"
        monkeypatch.setenv(variable, str(tmp_path / "absent.pem"))
        with pytest.raises(InputError, match=variable):
            get(url)
