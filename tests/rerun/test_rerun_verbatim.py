"""Another program's request is sent again as it was, but for the edit and its credentials."""

import asyncio
import copy
import json
import random

import pytest

from tests.interop.proxy.test_proxy import proxied, response
from tests.support import server as mock
from tests.support.cli import run
from workbench.core.chat import ChatSettings
from workbench.core.notes import AdaptedNote
from workbench.core.overrides import Overrides
from workbench.models.wire.rebuild import wire_body
from workbench.project.consent import Consent
from workbench.project.project import Project
from workbench.reports.plain import answer_text
from workbench.rerun.engine import rerun
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.subjects import RecordedTurn
from workbench.traces.diff import diff_traces
from workbench.traces.file import trace_text

PATHS = {"chat": "chat/completions", "responses": "responses"}
SECRET = "mcp-key-4711-0815-abcdef"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
MCP = {"type": "mcp", "server_url": "https://mcp.test/a", "authorization": SECRET}
HOSTED = {
    "model": "m",
    "input": "News?",
    "instructions": "Be brief.",
    "tools": [{"type": "web_search", "search_context_size": "low"}],
    "text": {"verbosity": "low"},
}


def said(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "m1", "role": "assistant", "content": content}


def fine(request):
    return mock.completion("Fine.") if "messages" in request else response("r9", said("Fine."))


@pytest.fixture
def server():
    with mock.serve(otherwise=fine) as server:
        yield server


@pytest.fixture
def projects(tmp_path, server):
    def project(api):
        folder = tmp_path / api
        folder.mkdir()
        tables = (
            f'[models.{name}]\nmodel = "{name}"\nbase_url = "{server.url}"\napi = "{spoken}"\n'
            for name, spoken in (("m", api), ("same_api", api), ("plain", "chat"))
        )
        (folder / "workbench.toml").write_text("".join(tables))
        return Project.open(folder)

    return {api: project(api) for api in PATHS}


async def recorded(server, api, *bodies):
    async with proxied(server.url) as proxy:
        for body in bodies:
            assert (await proxy.http.post(PATHS[api], json=body)).status_code == 200
    assert proxy.said == []
    return proxy.trace


async def again(project, trace, policy=None, *, start="chat#0", offline=False, **edit):
    subject = RecordedTurn.at(trace, "turn1", start=start and f"turn1/{start}", as_recorded=True)
    policy = policy or RerunPolicy()
    return await rerun(project, subject, Overrides(**edit), policy, offline=offline, store=False)


def odd_value(chance, depth=0):
    plain = [None, True, 0, 1.5, "", "x", "Ask", "é\n", "[x]", [], {}, {"$same": "text"}]
    if depth > 2 or chance.random() < 0.6:
        return copy.deepcopy(chance.choice(plain))
    items = [odd_value(chance, depth + 1) for _ in range(chance.randint(1, 3))]
    return items if chance.random() < 0.5 else {f"k{at}": item for at, item in enumerate(items)}


def with_odd_keys(chance, value):
    if type(value) is list:
        return [with_odd_keys(chance, item) for item in value]
    if type(value) is not dict:
        return value
    grown = {key: with_odd_keys(chance, item) for key, item in value.items()}
    for _ in range(chance.randint(0, 2)):
        grown[chance.choice(["x_a", "x.b", "$same", "vendor"])] = odd_value(chance)
    return grown


def any_body(chance, api):
    """Each text that a test edits occurs once, in one of the forms that it may have."""
    is_chat = api == "chat"

    def content(text, *more):
        part = {"type": "text" if is_chat else "input_text", "text": text}
        return [part, *more] if more or chance.random() < 0.5 else text

    data = "data:image/png;base64,aGk="
    function = {"name": "add", "description": "Add.", "parameters": SCHEMA, "strict": True}
    asked = {"name": "add", "arguments": '{"a":  1}'}
    if is_chat:
        image = {"type": "image_url", "image_url": {"url": data, "detail": "low"}}
        call = {"id": "call_1", "type": "function", "function": asked}
        earlier = [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": content("2")},
            {"role": "assistant", "content": "Two.", "annotations": []},
        ]
        tools = [{"type": "function", "function": function}]
        options = {"max_completion_tokens": 50, "n": 2, "stop": "END", "web_search_options": {}}
    else:
        image = {"type": "input_image", "image_url": data}
        earlier = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "zz"},
            {"type": "function_call", "id": "fc_1", "call_id": "call_1", **asked},
            {"type": "function_call_output", "call_id": "call_1", "output": "2"},
            {"type": "web_search_call", "id": "ws_1", "action": {"query": "two"}},
            said("Two."),
        ]
        tools = [{"type": "web_search"}, {"type": "function", **function}, MCP]
        options = {"text": {"verbosity": "low"}, "reasoning": {"effort": "low"}, "store": True}
    options |= {"temperature": 1, "tools": tools, "metadata": {"a": "b"}, "api_key": SECRET}
    body = {"model": "m", **{k: v for k, v in options.items() if chance.random() < 0.6}}
    history = [{"role": "user", "content": content("One?")}, *earlier] * chance.randint(0, 1)
    history.append(
        {"role": "user", "content": content("QUESTION", *[image] * chance.randint(0, 1))}
    )
    if not is_chat and chance.random() < 0.5:
        body["instructions"] = "SYSTEM"
    else:
        role = chance.choice(["system", "developer"])
        history.insert(0, {"role": role, "content": content("SYSTEM")})
    return with_odd_keys(chance, {**body, "messages" if is_chat else "input": history})


@pytest.mark.parametrize("api", PATHS)
async def test_any_body_survives_but_for_the_edit_and_its_credentials(server, projects, api):
    async def new_key(place):
        return "new-key-0815-4711-fedcba"

    chance = random.Random(api)
    for _ in range(40):
        body = any_body(chance, api)
        trace = await recorded(server, api, body)
        text, expected = trace_text(trace), json.dumps(body)
        assert SECRET not in text
        shown = wire_body(trace.turns[0].chat_calls[0].children[0])
        assert shown == json.loads(expected.replace(SECRET, "[secret]"))
        edit = chance.choice([{}, {"message": "Other?"}, {"system": "New."}, {"settings": 0.5}])
        for old, key in (("QUESTION", "message"), ("SYSTEM", "system")):
            expected = expected.replace(old, edit.get(key, old))
        expected = json.loads(expected.replace(SECRET, await new_key("")))
        if "settings" in edit:
            edit, expected["temperature"] = {"settings": ChatSettings(temperature=0.5)}, 0.5
        done = await again(projects[api], trace, RerunPolicy(run=True, ask_secret=new_key), **edit)
        assert done.error is None
        assert json.dumps(server.requests[-1], sort_keys=True) == json.dumps(
            expected, sort_keys=True
        )
        assert bool(done.diff.differences) == bool(edit)
        assert await new_key("") not in trace_text(done.trace)


async def test_a_hosted_tool_and_verbosity_are_sent_again_and_compared(server, projects):
    trace = await recorded(server, "responses", HOSTED)
    await again(projects["responses"], trace, settings=ChatSettings(reasoning_effort="high"))
    assert server.requests[-1] == HOSTED | {"reasoning": {"effort": "high"}}
    await again(projects["responses"], trace, model="same_api")
    assert server.requests[-1] == HOSTED | {"model": "same_api"}
    done = await again(projects["responses"], trace, start=None, tools=False)
    assert server.requests[-1] == {key: value for key, value in HOSTED.items() if key != "tools"}
    assert done.diff.differences

    other = HOSTED | {"text": {"verbosity": "high"}, "tools": [{"type": "web_search"}], "user": "u"}
    diff = diff_traces(trace, await recorded(server, "responses", other))
    changes = [(c.field, c.before, c.after) for step in diff.differences for c in step.changes]
    assert sorted(changes) == [
        ("text.verbosity", '"low"', '"high"'),
        ("tools[0].search_context_size", '"low"', None),
    ]


async def test_another_protocol_refuses_a_hosted_tool_and_notes_what_it_leaves_out(
    server, projects
):
    trace = await recorded(server, "responses", HOSTED)
    done = await again(projects["responses"], trace, model="plain")
    assert "hosted tool web_search" in str(done.left_recording) and len(server.requests) == 1
    done = await again(projects["responses"], trace, model="plain", tools=False)
    assert [m["content"] for m in server.requests[-1]["messages"]] == ["Be brief.", "News?"]
    assert [note.parameter for note in done.invocation.chat_calls[0].noted(AdaptedNote)] == ["text"]


async def test_a_tool_that_names_a_server_needs_a_yes_and_its_credential(server, projects):
    trace = await recorded(server, "responses", HOSTED | {"tools": [MCP]})
    project, asked = projects["responses"], []

    async def consent(approved, name, arguments):
        asked.append(name.removeprefix("A request that would "))
        return Consent(approved)

    async def secret(place):
        asked.append(place)
        return "typed-4711"

    assert (await again(project, trace, start=None)).error is None  # nothing is sent, or asked
    assert "reach mcp.test. Pass --run-tools" in str((await again(project, trace)).left_recording)
    no = RerunPolicy(ask=lambda *call: consent(False, *call), ask_secret=secret)
    assert "was not allowed" in str((await again(project, trace, no)).left_recording)
    keyless = await again(project, trace, RerunPolicy(run=True))
    assert "credential at tools[0].authorization" in str(keyless.left_recording)
    assert len(server.requests) == 1
    yes = RerunPolicy(ask=lambda *call: consent(True, *call), ask_secret=secret)
    done = await again(project, trace, yes)
    assert server.requests[-1]["tools"] == [MCP | {"authorization": "typed-4711"}]
    assert asked == [*["let the hosted tool mcp reach mcp.test"] * 2, "tools[0].authorization"]
    assert "typed-4711" not in trace_text(done.trace)


async def test_a_chain_of_ids_is_kept_only_while_the_server_holds_the_same(server, projects):
    call = {"type": "function_call", "id": "f", "call_id": "c1", "name": "add", "arguments": "{}"}
    first = HOSTED | {"tools": [{"type": "function", "name": "add", "parameters": SCHEMA}]}
    result = {"type": "function_call_output", "call_id": "c1", "output": "3", "x": 1}
    second = first | {"input": [result], "previous_response_id": "r1"}
    server.replies.append(response("r1", call))
    trace = await recorded(server, "responses", first, second)
    project = projects["responses"]
    await again(project, trace, start="chat#1")
    assert server.requests[-1] == second
    await again(project, trace, start=None, results={"turn1/tool:add#0": "4"})
    assert server.requests[-1] == second | {"input": [result | {"output": "4"}]}
    server.replies.append(response("r2", call | {"call_id": "c2"}))
    await again(project, trace, message="Sum?")
    sent = server.requests[-1]
    assert "previous_response_id" not in sent and sent["text"] == {"verbosity": "low"}
    assert [item.get("call_id") or item["content"] for item in sent["input"]] == [
        "Sum?",
        "c2",
        "c2",
    ]


def final(id, arguments):
    call = {
        "id": id,
        "type": "function",
        "function": {"name": "final_result", "arguments": arguments},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


@pytest.mark.parametrize("goes_on", [False, True])
async def test_a_final_answer_call_is_the_answer(server, projects, goes_on):
    tool = {"type": "function", "function": {"name": "final_result", "parameters": SCHEMA}}
    wrong, right = final("a", '{"a": "x"}'), final("b", '{"a": 7}')
    messages = [
        {"role": "user", "content": "Number?"},
        wrong,
        {"role": "tool", "tool_call_id": "a", "content": "Fix the errors and try again."},
        right,
        {"role": "tool", "tool_call_id": "b", "content": "Final result processed."},
        {"role": "user", "content": "More?"},
    ]
    asked = {"model": "m", "tools": [tool], "tool_choice": "required"}
    bodies = [asked | {"messages": messages[:end]} for end in (1, 3, 6)[: 2 + goes_on]]
    server.replies.extend(mock.completion(tool_calls=m["tool_calls"]) for m in (wrong, right))
    trace = await recorded(server, "chat", *bodies)
    assert trace.turns[0].output == json.loads(answer_text(trace.turns[0])) == {"a": 7}
    checked = await again(projects["chat"], trace, start=None, offline=True)
    assert (checked.error, checked.diff.differences) == (None, [])
    assert checked.invocation.output == {"a": 7}
    server.replies.append(mock.completion(tool_calls=final("c", '{"a": 8}')["tool_calls"]))
    assert (await again(projects["chat"], trace, message="Another?")).invocation.output == {"a": 8}


async def test_a_trace_grows_with_a_conversation_and_not_with_its_square(server):
    tool = {"name": "add", "description": "d" * 5000, "parameters": SCHEMA}
    asked = {"model": "m", "instructions": "i" * 5000, "tools": [{"type": "function", **tool}]}
    turns = [{"role": "user", "content": f"{number} " * 500, "x": 1} for number in range(10, 50)]

    async def size(count):
        bodies = (asked | {"input": turns[: end + 1]} for end in range(count))
        return len(trace_text(await recorded(server, "responses", *bodies)))

    none, half, whole = await asyncio.gather(size(1), size(20), size(39))
    assert whole - half < 1.05 * (half - none) < 20 * 6000


def test_what_a_model_adds_is_diffed_and_checked_only_with_its_flag(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for top_k in (1, 2):
        table = f'model = "m"\nbase_url = "{server.url}"\nextra_body = {{ top_k = {top_k} }}'
        config = f'[models.m]\n{table}\n[assistants.default]\nmodel = "m"\n'
        (tmp_path / "workbench.toml").write_text(config)
        assert run("ask", "Hi", "--trace", f"{top_k}.json").status == 0
    assert "top_k" in run("diff", "1.json", "2.json").out
    assert run("replay", "1.json", "--check").status == 0
    assert run("replay", "2.json", "--check", "--model", "m").status == 0
    checked = run("replay", "1.json", "--check", "--model", "m")
    assert checked.status == 1 and "top_k" in checked.out + checked.err
