"""A forked worker sends its own spans, on its own connection, and none of its parent's."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROGRAM = """
import multiprocessing, os, sys
from workbench import Telemetry
from workbench.core import gate
from workbench.core.payloads import AgentInput

def work(name, closes=False):
    with gate.span(AgentInput(), name):
        pass
    if closes:
        telemetry.close()

with Telemetry(sys.argv[1]) as telemetry:
    work("before")
    sys.stdin.readline()
    with gate.span(AgentInput(), "around"):
        for arguments in (("left",), ("closed", True)):
            worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
            worker.start()
            worker.join()
"""


def test_each_span_arrives_once(monkeypatch):
    arrived, first = [], threading.Event()

    class Collector(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in resource.scope_spans[0].spans:
                    arrived.append((span.name.split()[-1], self.client_address))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()
            first.set()

    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1000")
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [sys.executable, "-c", PROGRAM, f"http://127.0.0.1:{server.server_port}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as program:
            assert first.wait(60)
        server.shutdown()
    assert program.returncode == 0
    assert [name for name, _ in arrived] == ["before", "left", "closed", "around"]
    assert len({connection for _, connection in arrived[:3]}) == 3
