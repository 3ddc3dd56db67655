"""A scripted OpenAI-compatible server on loopback, and the shorthand that scripts it.

    with serve(calls("add", a=1, b=2), says("3")) as server:
        model = chat_model("m", base_url=server.url)
        ...
        assert server.requests[1]["messages"][-1]["content"] == "3"

A reply is a `Whole` response, a list of stream pieces, or a function from the request's body to
either. A piece is text or bytes to send, a `threading.Event` to wait for, `HANG` or `DROP`.
"""

import json
import select
import socket
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

DONE = "data: [DONE]\n\n"
HANG = object()
"""Send nothing more until the client hangs up."""
DROP = object()
"""Close the connection in mid-reply."""


@dataclass
class Whole:
    """A reply that is not an event stream. A text body is sent as HTML, anything else as JSON."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def data(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n"


def chunk(**fields):
    return data({"id": "c1", "object": "chat.completion.chunk", "model": "m", **fields})


def delta(**fields):
    return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": None}])


def call_delta(name=None, arguments=None, **fields):
    function = {"name": name, "arguments": arguments}
    function = {key: value for key, value in function.items() if value is not None}
    return delta(tool_calls=[{"type": "function", "function": function, **fields}])


def finish(reason="stop"):
    return chunk(choices=[{"index": 0, "delta": {}, "finish_reason": reason}])


def tokens(sent, received):
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}


def says(*pieces, usage=None):
    """Stream the pieces of an answer. `usage` is a pair: tokens in and tokens out."""
    return [*(delta(content=piece) for piece in pieces), *_ending("stop", usage)]


def calls(name, arguments=None, /, *, call_id="call00001", usage=None, **named):
    """Call one tool, with its arguments as keywords or as their raw text."""
    text = json.dumps(named) if arguments is None else arguments
    return [call_delta(name, text, index=0, id=call_id), *_ending("tool_calls", usage)]


def _ending(reason, usage):
    return [finish(reason), *([chunk(choices=[], usage=tokens(*usage))] if usage else []), DONE]


def completion(content=None, *, finish_reason="stop", usage=None, **message):
    """Answer without streaming."""
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    body = {"id": "c1", "object": "chat.completion", "model": "m", "choices": [choice]}
    return Whole({**body, "usage": tokens(*usage)} if usage else body)


def error(status, message, *, retry_after=None, **fields):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Whole({"error": {"message": message, **fields}}, status, headers)


def history_fault(messages):
    """Say what a hosted server would hold against these messages, if anything."""
    unanswered = set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return "a tool result answers no call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        for call in message.get("tool_calls") or ():
            if not call.get("id") or call["id"] in unanswered:
                return "a tool call has a blank or repeated id"
            unanswered.add(call["id"])
            try:
                json.loads(call["function"]["arguments"])
            except (TypeError, ValueError):
                return "a tool call's arguments are not JSON text"
    return "a tool call has no result" if unanswered else None


class Server(ThreadingHTTPServer):
    """`requests`, `paths` and `headers` (with lower-case names) hold what arrived, in order."""

    request_queue_size = 1024
    _used_ports: ClassVar = set()

    def __init__(self, replies, refuse, otherwise, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        # A process remembers a server's pauses and quirks by its address, so none is used twice.
        while self.server_port in self._used_ports:
            self.server_close()
            super().__init__(("127.0.0.1", 0), _Handler)
        self._used_ports.add(self.server_port)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self.replies = deque(replies)
        self.requests, self.paths, self.headers = [], [], []
        self.connections = []
        self.hanging = threading.Event()
        """Set once a reply has reached `HANG`."""
        self.hung_up = threading.Event()
        """Set once a client has closed a connection."""
        self._refuse = refuse or (lambda request: None)
        self._otherwise = otherwise or error(400, "the script has no more replies")
        self._lock = threading.Lock()

    def reply_to(self, path, headers, request):
        with self._lock:
            self.paths.append(path)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            self.requests.append(request)
            if path != "/api/chat" and (fault := history_fault(request.get("messages", ()))):
                return error(400, fault)
            reply = self._refuse(request)
            if reply is None:
                reply = self.replies.popleft() if self.replies else self._otherwise
        return reply(request) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(OSError):  # a client may hang up once it has seen enough
            super().handle()
        self.server.hung_up.set()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.reply_to(self.path, self.headers, json.loads(body or "{}"))
        if isinstance(reply, Whole):
            self._send_whole(reply)
        else:
            self._send_stream(reply)

    do_GET = do_POST

    def _send_whole(self, reply):
        is_text = isinstance(reply.body, str)
        body = (reply.body if is_text else json.dumps(reply.body)).encode()
        kind = "text/html" if is_text else "application/json"
        self._send_head(
            reply.status, {"Content-Type": kind, "Content-Length": len(body), **reply.headers}
        )
        self.wfile.write(body)

    def _send_stream(self, pieces):
        self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for piece in pieces:
            if piece is HANG:
                self.server.hanging.set()
                select.select([self.connection], [], [])
            if piece is HANG or piece is DROP:
                self.close_connection = True
                return
            if isinstance(piece, threading.Event):
                piece.wait(60)
            elif piece:
                raw = piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece
                self.wfile.write(b"%x\r\n%s\r\n" % (len(raw), raw))
        self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *args):
        pass


@contextmanager
def serve(*replies, refuse=None, otherwise=None, tls=None):
    """Answer requests with `replies` in order, and then with `otherwise`.

    `refuse` sees each request's body first; a reply that it returns uses none of the script up.
    """
    server = Server(replies, refuse, otherwise, tls)
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        for connection in server.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        server.server_close()
