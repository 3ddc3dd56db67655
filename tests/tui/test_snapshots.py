"""Every screen as it looks, on one small shop with a scripted model. See support/snapshots.py."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.support import server as mock
from tests.support.cli import run
from tests.support.documents import write_files
from tests.support.screens import chatting, on_screen, replaying
from tests.support.snapshots import draw_picture, hold_still, matches
from workbench.core.overrides import Overrides
from workbench.experiments.suites.live import LiveOptions
from workbench.experiments.suites.suite_files import find_suites, load_suite
from workbench.interop.proxy.breakpoints import Breakpoint
from workbench.interop.proxy.debugger import Debugger
from workbench.interop.proxy.holds import Holds
from workbench.project.project import Project
from workbench.tui.debug.screen import DebugScreen
from workbench.tui.grid.screen import GridScreen
from workbench.tui.grid.suites import SuiteRun

PROMISE, RULE = "Do whatever makes the customer happy.", "Never promise a refund."
PROMPT = f"""\
---
description: Answers the customers of a tea shop.
temperature: 0
---
You answer the customers of {{{{shop}}}}.

# Tone
Be warm, and use at most three sentences.
{PROMISE}

# Orders
Look an order up before you speak of it.
Say where a parcel is, and when it arrives.

# Returns
Answer from the documents alone.
"""
CONFIG = """
[models.shop]
base_url = "{url}"
model = "scripted"
prices = {{ input = 0.4, output = 1.6 }}

[assistants.default]
model = "shop"
prompt = "support"
variables = {{ shop = "Leaf & Kettle" }}
documents = ["docs"]
search = "keyword"
top_k = 1
output_guardrails = [{{ kind = "length", max_words = 40 }}]
"""
TOOLS = '''
from workbench import tool

@tool
def find_order(number: str) -> dict:
    """Look up an order."""
    return {"item": "Sencha, 200 g", "status": "shipped", "arrives": "Tuesday"}
'''
WHERE, REFUND = "Where is order A-100?", "I opened the tin. Can I get a refund?"
ANSWERS = {
    WHERE: ["Your Sencha has shipped, and arrives on Tuesday."] * 2,
    REFUND: [
        "Of course you can! I will refund an opened tin today, and you may keep the tea.",
        "I am sorry! We cannot refund an opened tin, but you may swap it for another tea.",
    ],
    "How long does delivery take?": ["Parcels arrive in two to four working days."] * 2,
    "Can I return an unopened tin?": [
        "Yes, within 30 days, and you get your money back.",
        "I am sorry, I cannot say.",
    ],
    "My teapot came broken.": [
        "Oh no! I will refund it at once.",
        "Oh no! Send us a photo, and we replace it.",
    ],
}
EXPECTED = ["Tuesday", "swap", "working days", "30 days", "photo"]
APP = """
import json, os, urllib.request

def ask(*messages):
    tools = [{"type": "function", "function": {"name": "refund", "description": "Pay money back."}}]
    body = json.dumps({"model": "scripted", "messages": messages, "tools": tools}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body)

ask({"role": "user", "content": "My teapot came broken. It was order A-100, for $15."})
"""


def reply(request):
    messages = request["messages"]
    asked = next(m["content"] for m in reversed(messages) if m["role"] == "user")
    question = next((known for known in ANSWERS if known in asked), None)
    if "refund?" in asked or "I opened the tin." in asked:  # either half of it will do
        question = REFUND
    usage = len(str(messages)) // 4, 24
    if question == WHERE and messages[-1]["role"] == "user":
        return mock.calls("find_order", number="A-100", usage=usage)
    answer = ANSWERS[question][PROMISE not in str(messages)] if question else "I cannot say."
    return mock.says(answer, usage=usage)


@pytest.fixture
def config(tmp_path, monkeypatch):
    hold_still(monkeypatch)
    monkeypatch.chdir(tmp_path)
    cases = (
        f'[[cases]]\ninput = "{question}"\nexpect.contains = "{words}"\nrun_tools = true\n'
        for question, words in zip(ANSWERS, EXPECTED, strict=True)
    )
    with mock.serve(otherwise=reply) as server:
        files = {
            "workbench.toml": CONFIG.format(url=server.url),
            "prompts/support.md": PROMPT,
            "tools/orders.py": TOOLS,
            "docs/returns.md": "# Returns\n\nAn unopened tin gets a refund within 30 days. "
            "An opened tin can be swapped for another tea.\n",
            "docs/delivery.md": "# Delivery\n\nAn order takes two to four working days.\n",
            "suites/shop.toml": "\n".join(cases),
        }
        write_files(tmp_path, files)
        yield tmp_path / "workbench.toml"


async def two_turns(user):
    await user.says(WHERE)
    await user.says(REFUND)


def improve():
    Path("prompts/support.md").write_text(PROMPT.replace(PROMISE, RULE))


async def test_chat(config):
    async with chatting(config) as user:
        await two_turns(user)
        await matches(user, "chat")
        await draw_picture(user, "chat")


async def test_replay(config):
    async with chatting(config) as user:
        await two_turns(user)
        events = [event for turn in user.screen.inspector.turns for event in turn.events]
    async with replaying(events, config) as user:
        await user.press("dollar_sign")
        await matches(user, "replay")


async def test_branches(config):
    async with chatting(config) as user:
        await user.says(REFUND)
        improve()
        await user.press("ctrl+r")
        await user.sees(RULE)
        await matches(user, "rerun")
        await user.press("enter")
        await user.sees("Step by step")
        await matches(user, "branches")


async def test_lab(config):
    async with chatting(config) as user:
        await user.says(WHERE)
        await user.press("shift+tab", "P")
        await user.sees("pinned")
        await user.press("escape")
        await user.says(REFUND)
        await user.press("ctrl+l")
        await user.sees("Old answer")
        await user.rests()
        user.screen.source.replace(RULE, (8, 0), (8, len(PROMISE)))
        await user.press("ctrl+g")
        await user.sees("Run it on")
        await user.press("enter")
        await user.sees("same")
        await user.rests()
        await matches(user, "lab")


async def test_grid(config):
    project = Project(config)
    cases = load_suite(project, *find_suites(project, []))
    draft = Overrides(drafts={"prompts/support.md": PROMPT.replace(PROMISE, RULE)})
    suite = SuiteRun(project, cases, LiveOptions(variants=(Overrides(), draft), jobs=1))
    async with on_screen(lambda s: GridScreen(s, suite.grid, suite.fill), config) as user:
        await user.rests()
        await user.press("down", "right")
        await matches(user, "grid")
    project.close()


async def test_browser(config):
    for question in ANSWERS:
        await asyncio.to_thread(run, "ask", question)
    run("traces", "mark", "last", "--bad", "--note", "promises a refund", "--tag", "refunds")
    async with chatting(config) as user:
        await user.press("ctrl+o")
        await user.sees("I will refund it at once.")
        await matches(user, "browser")


async def test_why(config):
    async with chatting(config) as user:
        await user.says(REFUND)
        await user.press("shift+tab", "w")
        await user.sees("Which words of the answer")
        await user.enters("I will refund")
        await user.sees("prompts/support.md:9", "#verdict")
        await user.until(lambda: not user.screen.runner.busy)
        await matches(user, "why")


async def test_debug(config, monkeypatch):
    Path("app.py").write_text(APP)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    function = {"name": "refund", "arguments": '{"order": "A-100", "amount": 150}'}
    call = {"id": "c1", "type": "function", "function": function}
    with mock.serve(mock.completion(tool_calls=[call], finish_reason="tool_calls")) as server:
        holds = Holds([Breakpoint.parse("tool:refund")])
        debugger = Debugger(["python", "app.py"], holds, lambda event: None, upstream=server.url)
        try:
            async with on_screen(lambda session: DebugScreen(debugger, session)) as user:
                await user.sees("amount=150", "HoldBar")
                await matches(user, "debug")
                await draw_picture(user, "debug")
        finally:
            await asyncio.wrap_future(debugger.stop())
