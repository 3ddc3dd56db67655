"""Every kind of connection takes the same proxies and certificate authorities, on loopback."""

import os
import select
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import trustme

from tests.support import hub
from tests.support.exchanges import exchange
from tests.support.server import says, serve
from workbench import McpServer, WorkbenchError, chat_model
from workbench.core import gate
from workbench.interop.exporting import otlp
from workbench.interop.proxy.exchange import Request
from workbench.interop.proxy.upstream import Upstream
from workbench.models import downloads
from workbench.traces.file import Trace
from workbench.transport.clients import new_ssl_context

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


class Site(ThreadingHTTPServer):
    """Notes each request that gets through TLS, and refuses it in a way that nobody retries."""

    def __init__(self, tls):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.server.paths.append(self.path)
                self.send_response(418)
                self.send_header("Content-Length", "0")
                self.end_headers()

            do_GET = do_POST

            def log_message(self, *args):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://{HOST}:{self.server_port}"
        self.paths = []


@pytest.fixture
def site(tls):
    with Site(tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["model", "sdk", "record", "mcp", "download", "telemetry"])
def connect(request, monkeypatch, tmp_path):
    """Give a function that has one part of the product reach an address, and gives its words."""

    async def model(url):
        return (await exchange(chat_model("m", base_url=url))).error.message

    async def sdk(url):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        return (await exchange(chat_model("openai:m", api_key="dummy"))).error.message

    async def record(url):
        upstream = Upstream(url)
        try:
            async with upstream.answer(Request("GET", "/models", "", [], b"")) as reply:
                return str(reply.status)
        finally:
            await upstream.close()

    async def mcp(url):
        async with McpServer("shop", url=url) as server:
            await server.tools()

    async def download(url):
        with monkeypatch.context() as patch:
            hub.point_at(url, patch, tmp_path)
            downloads.download(hub.REPO, "weights.bin", label="")

    async def telemetry(url):
        monkeypatch.setattr(otlp, "_SECONDS", 60)
        # The exporter tries a refused certificate again, unless its random pause is too long.
        monkeypatch.setattr("random.uniform", lambda low, high: 1000)
        events = []
        with gate.listening(events.append), gate.invocation("test"):
            pass
        otlp.send_trace(Trace.of(events), url, content=False)

    part = locals()[request.param]

    async def words(url):
        try:
            return await part(url)
        except WorkbenchError as error:
            return str(error)

    return words


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_named_authority_is_trusted(connect, site, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert "418" in await connect(site.url)
    assert site.paths


async def test_one_variable_does_not_hide_another(connect, site, tmp_path, monkeypatch):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert "418" in await connect(site.url)


async def test_an_unknown_authority_is_refused_with_the_fix(connect, site):
    assert "set SSL_CERT_FILE" in await connect(site.url)
    assert not site.paths


async def test_a_certificate_for_another_host_is_refused(connect, site, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert "certificate" in await connect(site.url.replace(HOST, "other.test"))
    assert not site.paths


async def test_a_missing_certificate_file_is_named(connect, site, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    assert "gone.pem" in await connect(site.url)


@pytest.mark.parametrize("no_proxy", ["", HOST])
async def test_https_goes_through_https_proxy(connect, site, tmp_path, monkeypatch, no_proxy):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with tunnel_to(site) as (proxy, asked):
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert "418" in await connect(site.url)
    wanted = set() if no_proxy else {f"{HOST}:{site.server_port}"}
    assert {line.split()[1] for line in asked} == wanted


async def test_an_answer_streams_over_tls(tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve(says("hi"), tls=tls) as server:
        assert (await exchange(named(server))).streamed() == "hi"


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


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the system checks certificates")
def test_the_authorities_and_the_checks_are_those_of_httpx(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    ours, theirs = new_ssl_context(), httpx2.create_ssl_context(trust_env=False)
    assert ours.get_ca_certs() == theirs.get_ca_certs()
    assert (ours.verify_mode, ours.check_hostname) == (ssl.CERT_REQUIRED, True)
