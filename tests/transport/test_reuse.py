"""A connection is used again, unless its server is known to close it unannounced."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from tests.support.exchanges import exchange
from workbench import chat_model

CHUNK = {"choices": [{"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}]}
STREAM = f"data: {json.dumps(CHUNK)}\n\ndata: [DONE]\n\n".encode()


@contextmanager
def streaming_server(name, *, answers_once):
    """Yield its address and its clients' ports. Its close always loses the race with a request."""
    ports = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            is_reused = self.client_address[1] in ports
            ports.append(self.client_address[1])
            if is_reused and answers_once:
                self.close_connection = True
                return
            self.send_response_only(200)
            self.send_header("Server", name)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(STREAM)))
            self.end_headers()
            self.wfile.write(STREAM)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", ports
        server.shutdown()


async def attempts_of_three_calls(url, **options):
    model = chat_model("m", base_url=url, **options)
    steps = [await exchange(model, tools=()) for _ in range(3)]
    assert [step.response.message.text for step in steps] == ["Hi."] * 3
    return [len(step.children) for step in steps]


@pytest.mark.parametrize("own_client", [False, True])
async def test_no_request_is_sent_into_the_connection_that_llama_server_closes(own_client):
    with streaming_server("llama.cpp", answers_once=True) as (url, _):
        async with httpx2.AsyncClient() as client:
            options = {"http_client": client} if own_client else {}
            assert await attempts_of_three_calls(url, **options) == [1, 1, 1]


async def test_another_server_keeps_its_connection():
    with streaming_server("uvicorn", answers_once=False) as (url, ports):
        assert await attempts_of_three_calls(url) == [1, 1, 1]
    assert len(set(ports)) == 1
