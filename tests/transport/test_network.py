"""Proxies and private certificate authorities, all on loopback."""

import os
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager

import pytest
import trustme

from tests.support.exchanges import exchange
from tests.support.server import says, serve
from workbench import chat_model

HOST = "models.test"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Clear the developer's own settings, and have every name mean this machine."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))


@pytest.fixture
def tls(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context


def named(server):
    return chat_model("m", base_url=server.url.replace("127.0.0.1", HOST), prices={"input": 0})


@contextmanager
def tunnel_to(server):
    """Give the address of a CONNECT proxy, and the requests that it gets."""
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(4096).decode())
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(server.server_address) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while piece := (end := select.select(other, [], [])[0][0]).recv(65536):
                    other[end].sendall(piece)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}", asked
        proxy.shutdown()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_when_named(tls, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    with serve(says("hi"), tls=tls) as server:
        assert (await exchange(named(server))).streamed() == "hi"


async def test_an_unknown_authority_is_refused_with_the_fix(tls):
    with serve(says("hi"), tls=tls) as server:
        step = await exchange(named(server))
    assert (step.error.code, server.requests) == ("untrusted", [])
    assert "SSL_CERT_FILE" in step.error.message


async def test_a_missing_certificate_file_is_named(tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with serve(tls=tls) as server:
        assert "gone.pem" in (await exchange(named(server))).error.message


async def test_https_goes_through_https_proxy(tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve(says("hi"), tls=tls) as server, tunnel_to(server) as (proxy, asked):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        assert (await exchange(named(server))).streamed() == "hi"
    assert asked[0].startswith(f"CONNECT {HOST}:{server.server_port} ")


@pytest.mark.parametrize(
    ("host", "no_proxy", "answer"),
    [(HOST, "", "by proxy"), (HOST, HOST, "direct"), ("127.0.0.1", "", "direct")],
)
async def test_http_proxy_serves_all_but_no_proxy_and_loopback(monkeypatch, host, no_proxy, answer):
    with serve(says("direct")) as server, serve(says("by proxy")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", no_proxy)
        model = chat_model("m", base_url=server.url.replace("127.0.0.1", host))
        assert (await exchange(model)).streamed() == answer


async def test_a_proxy_that_cannot_be_used_is_explained(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "gopher://127.0.0.1")
    with serve() as server:
        assert "HTTP_PROXY" in (await exchange(named(server))).error.message
