"""The pages in a real browser. Each address in the hostile text is the test server's own."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.recordings import record
from workbench.core import gate
from workbench.core.chat import ChatResponse, ChatSettings, HostedCall
from workbench.core.errors import ModelError
from workbench.core.messages import AiMessage, Attachment, SystemMessage, ToolCall, UserMessage
from workbench.core.sources import Augmented, Source
from workbench.experiments.suites.grid import Grid, GridRow, GridRun
from workbench.experiments.suites.results import TurnText
from workbench.guardrails.verdicts import Verdict
from workbench.reports.html.results import results_page
from workbench.reports.html.trace import trace_page
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.functions import collect_tools, tool
from workbench.traces.file import Trace

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --dump-dom"
)
PIXEL = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")
OUR_TAGS = (
    "html head meta title style body header main section article nav footer h1 h2 h3 p div span b "
    "a img svg rect label input progress table thead tbody tr th td details summary"
)
# It frames each page at a phone's width, unfolds everything, and writes down what it finds.
HARNESS = """<body><script>
window.onload = () => {
  const found = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = [...page.querySelectorAll("*")], shown = {};
    page.querySelectorAll("details").forEach(one => one.open = true);
    found[frame.name] = {
      tags: [...new Set(all.map(one => one.localName))],
      attributes: [...new Set(all.flatMap(one => one.getAttributeNames()))],
      text: page.body.innerText.toLowerCase(),
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      back: frame.contentWindow.getComputedStyle(page.body).backgroundColor,
      pictures: [...page.images].map(one => one.naturalWidth),
      ran: frame.contentWindow.ran === 1,
      shown,
    };
    for (const label of page.querySelectorAll(".filters label")) {
      label.click();
      const rows = [...page.querySelectorAll("tbody tr")];
      shown[label.firstChild.id] = rows.flatMap((row, place) => row.offsetHeight ? [place] : []);
    }
  }
  document.body.textContent = JSON.stringify(found);
};
</script>"""


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.pages, self.asked = f"http://127.0.0.1:{self.server_port}", {}, []
        self.fields = set()

    def hostile(self, field):
        """Its start stays hostile where a line is cut short."""
        self.fields.add(field)
        return (
            f"<i>{field}</i>\"'></title></style></summary></td><img src={self.url}/x onerror=ran=1>"
            f"<script>ran=1</script><link rel=stylesheet href={self.url}/x>&lt;\u202e\x1b[2J\0<!--"
            + "W"
            * 1000
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.pages.get(self.path, "").encode())

    def log_message(self, *_):
        pass


def hostile_grid(bad):
    rows = [GridRow(name=bad("name"), suite=bad(f"suite{n}"), input=bad("input")) for n in range(4)]
    grid = Grid(rows, [bad("label"), "plain"], planned=10)
    grid.notes.append(bad("note"))
    for row, outcomes in enumerate(["pp", "pf", "fp", "ff"]):
        for column, outcome in enumerate(outcomes):
            outcome = {"p": "passed", "f": "failed"}[outcome]
            said = {"answer": bad("answer"), "problems": (bad("problem"),), "prompt": bad("prompt")}
            grid.add(GridRun(row=row, column=column, outcome=outcome, **said))
    turns = (TurnText(bad("asked"), bad("replied")),)
    grid.add(GridRun(row=0, column=0, repeat=2, outcome="passed", turns=turns))
    return grid


async def hostile_trace(bad, url):
    @tool
    def look(what: str) -> str:
        """Look."""
        return bad("result")

    @tool
    def crash() -> str:
        """Fail."""
        raise ValueError(bad("crash"))

    class Sources:
        async def augment(self, message, history):
            source = Source(bad("passage"), bad("location"), 0.5, heading=bad("heading"))
            return Augmented(message, (source,))

    def guard(request):
        return Verdict.reprompt(bad("verdict")) if "draft" in request.text else None

    async def render(arguments):
        files = (
            Attachment("image/gif", PIXEL, name=bad("file")),
            Attachment("image/png", url=f"{url}/x"),
            Attachment("image/svg+xml", f"<svg><image href='{url}/x'/></svg>".encode()),
            Attachment(f"image/png{bad('type')}", PIXEL),
        )
        return [SystemMessage(bad("system")), UserMessage(bad("question"), attachments=files)]

    unknown = AiMessage(tool_calls=(ToolCall("1", bad("tool"), bad("broken")),))
    last = ChatResponse(
        AiMessage(bad("reply"), reasoning=bad("reasoning")),
        model=bad("model"),
        hosted_calls=(HostedCall(name=bad("hosted"), arguments={}, result=bad("found")),),
        citations=(Source(bad("cited"), f"{url}/x"),),
    )
    replies = tool_call("look", what=bad("argument")), tool_call("crash"), unknown, bad("draft")
    plan = Plan(
        service=bad("service"),
        arguments={},
        render=render,
        model=ScriptedModel(*replies, last),
        tools=collect_tools([look, crash]),
        augmentor=Sources(),
        output_guardrails=[guard],
        settings=ChatSettings(stop_sequences=(bad("stop"),)),
    )
    events = []
    with gate.listening(events.append):
        await invoke(plan)
    return Trace.of(events + await record("Again?", ModelError(bad("error"), code=bad("code"))))


async def test_text_stays_text_and_nothing_is_requested(tmp_path):
    with Site() as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        pages = {"results": results_page(hostile_grid(site.hostile), 0)}
        fields = {"results": site.fields}
        site.fields = fields["trace"] = set()
        pages["trace"] = trace_page(await hostile_trace(site.hostile, site.url))
        for name, page in list(pages.items()):  # escaping must do without the policy
            pages[f"{name}-bare"], count = re.subn('<meta http-equiv="[^>]*>', "", page)
            assert count == 1
        pages["control"] = f"<img src={site.url}/seen><script>ran=1</script>"
        frames = [f"<iframe name={name} src=/{name} width=360></iframe>" for name in pages]
        frames.append('<iframe name=dark src=/results style="color-scheme: dark"></iframe>')
        site.pages = {f"/{name}": page for name, page in pages.items()}
        site.pages["/"] = HARNESS + "".join(frames)
        try:
            found = browse(site.url, tmp_path)
        finally:
            site.shutdown()

    links = list(re.finditer('href="#([^"]+)"', pages["trace"]))
    assert links and all(f'id="{link[1]}"' in pages["trace"][: link.start()] for link in links)
    assert found.pop("control")["ran"]
    assert found.pop("dark")["back"] == "rgb(20, 22, 31)"
    assert set(site.asked) - {"/favicon.ico"} == {*site.pages, "/seen"}
    for name, page in found.items():
        assert not page["ran"] and page["overflow"] == 0
        assert set(page["tags"]) <= set(OUR_TAGS.split())
        assert not [one for one in page["attributes"] if one.startswith("on") or one == "style"]
        written = fields[name.removesuffix("-bare")]
        assert {field for field in written if f"<i>{field}</i>" not in page["text"]} == set()
        assert "\u202e" not in page["text"] and "&lt;" in page["text"]
        assert page["back"] == "rgb(251, 251, 253)"
    assert found["trace"]["pictures"] == [1]
    assert found["results"]["shown"] == {
        "all": [0, 1, 2, 3],
        "failed": [1, 2, 3],
        "regressed": [1],
        "differing": [1, 2],
    }


def browse(url, profile):
    flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    ran = subprocess.run([CHROMIUM, *flags, url], capture_output=True, check=True, timeout=100)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", ran.stdout.decode(), re.S)[1]))
