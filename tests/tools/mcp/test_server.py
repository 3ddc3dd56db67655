import asyncio
import os
import signal
import subprocess
import sys

import pytest
from mcp import types

from tests.support.clock import skip
from tests.support.mcp import COMMAND, KEY, UNTIDY, http_server, is_running, until
from workbench import McpServer
from workbench.core.concurrency import background_loop
from workbench.core.errors import ConfigError, ToolError
from workbench.tools.mcp.conversion import read_result, tool_specs

posix = pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
HEADERS = {"Authorization": f"Bearer {KEY}"}


async def call(server, name, /, **arguments):
    tool = next(tool for tool in server.known_tools or await server.tools() if tool.name == name)
    return (await tool.executor(arguments, None)).text


async def problem_of(**options):
    async with McpServer("shop", **options) as server:
        with pytest.raises(ToolError) as raised:
            await server.tools()
    assert raised.value.code == "mcp_unavailable"
    return str(raised.value)


@pytest.fixture(scope="module")
def remote():
    with http_server() as process:
        yield process


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request, remote):
    place = {"url": remote.url, "headers": HEADERS}
    place = {"command": COMMAND} if request.param == "stdio" else place
    with McpServer("shop", trust=["multiply"], **place) as server:
        yield server


async def test_tools_are_listed_and_only_trusted_ones_need_no_approval(shop):
    tools = {tool.name: tool for tool in await shop.tools()}
    assert tools["multiply"].spec.description == "Multiply two numbers."
    assert tools["multiply"].spec.parameters["required"] == ["a", "b"]
    assert [name for name, tool in tools.items() if not tool.approval] == ["multiply"]


async def test_results_and_errors_come_back_as_text(shop):
    products = await asyncio.gather(*(call(shop, "multiply", a=a, b=7) for a in range(4)))
    assert products == ["0", "7", "14", "21"]
    assert await call(shop, "logo") == "Our logo:\n[attachment 1: image/png]"
    with pytest.raises(ToolError, match="There is no order 9"):
        await call(shop, "shop_refund", order="9")
    with pytest.raises(ToolError, match="valid integer"):
        await call(shop, "multiply", a="x", b=1)
    assert shop.problem is None


async def test_cancelling_a_call_cancels_it_on_the_server(shop, tmp_path):
    mark = tmp_path / "mark"
    waiting = asyncio.create_task(call(shop, "wait", mark=str(mark)))
    await until(mark.exists)
    waiting.cancel()
    await until(lambda: not mark.exists())
    assert await call(shop, "multiply", a=2, b=3) == "6"


def test_it_provides_a_services_tools(shop):
    from typing import Protocol

    from tests.support import server as mock
    from workbench import ai_service, chat_model

    class Clerk(Protocol):
        def chat(self, message: str) -> str: ...

    with mock.serve(mock.calls("multiply", a=6, b=7), mock.says("42")) as model:
        clerk = ai_service(Clerk, model=chat_model("m", base_url=model.url), tool_provider=shop)
        assert clerk.chat("6 times 7?") == "42"
    assert model.requests[1]["messages"][-1]["content"] == "42"


@posix
async def test_a_program_killed_in_mid_call_fails_the_call_and_is_started_again(tmp_path):
    async with McpServer("shop", command=COMMAND) as server:
        first = int(await call(server, "pid"))
        waiting = asyncio.create_task(call(server, "wait", mark=str(tmp_path / "mark")))
        await until((tmp_path / "mark").exists)
        os.kill(first, signal.SIGKILL)
        with pytest.raises(ToolError, match=r"'shop' was ended by signal 9.*wrote: waiting now"):
            await waiting
        assert server.known_tools == () and "signal 9" in server.problem
        second = int(await call(server, "pid"))
        assert second != first and server.problem is None
    assert not is_running(second)


async def test_an_http_server_killed_in_mid_call_fails_the_call_and_is_found_again(tmp_path):
    with http_server() as process, McpServer("shop", url=process.url, headers=HEADERS) as server:
        waiting = asyncio.create_task(call(server, "wait", mark=str(tmp_path / "mark")))
        await until((tmp_path / "mark").exists)
        process.kill()
        with pytest.raises(ToolError, match=r"'shop' at http://127\.0\.0\.1:\d+ broke off"):
            await waiting
        process.wait()
        with http_server(process.port):
            assert await call(server, "multiply", a=2, b=3) == "6"


@posix
async def test_a_frozen_server_times_out_is_left_out_and_ends_with_its_child(tmp_path):
    async with McpServer("shop", command=COMMAND, timeout=70) as server:
        freezing = asyncio.create_task(call(server, "freeze", mark=str(tmp_path / "pids")))
        await until((tmp_path / "pids").exists)
        skip(background_loop(), 70)
        with pytest.raises(ToolError, match="did not finish freeze within 70 seconds"):
            await freezing
        await server.check(patience=0.05)
        assert server.known_tools == () and "is not answering" in server.problem
        await server.check(patience=1000)  # it is not waited for a second time
    await until(lambda: not any(map(is_running, map(int, (tmp_path / "pids").read_text().split()))))


@posix
async def test_a_busy_server_and_its_child_do_not_outlive_a_killed_workbench(tmp_path):
    program = (
        "import asyncio, sys; from workbench import McpServer\n"
        "async def main():\n"
        "    [freeze] = await McpServer('shop', command=sys.argv[1:], tools=['freeze']).tools()\n"
        "    await freeze.executor({'mark': 'pids'}, None)\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen([sys.executable, "-c", program, *COMMAND], cwd=tmp_path) as owner:
        try:
            await until((tmp_path / "pids").exists)
            pids = [int(word) for word in (tmp_path / "pids").read_text().split()]
            assert all(map(is_running, pids))
        finally:
            owner.kill()
    await until(lambda: not any(map(is_running, pids)))


@posix
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"command": "no-such-server --flag"},
            "cannot start: there is no program 'no-such-server'",
        ),
        ({"command": "sh", "cwd": "/no/such/folder"}, "its cwd, /no/such/folder, is not a folder"),
        ({"command": "sh -c 'echo no licence >&2; exit 3'"}, "status 3. It last wrote: no licence"),
        (
            {"command": "sh -c 'echo hello; cat >/dev/null'", "startup_timeout": 0.3},
            "did not answer within 0.3 seconds",
        ),
        (
            {"command": "sh -c 'echo $SHOP_TOKEN >&2'", "env": {"SHOP_TOKEN": "s3cr3t-value"}},
            "It last wrote: [secret]",
        ),
    ],
)
async def test_a_program_that_does_not_come_up_is_explained(options, words, capfd):
    assert words in await problem_of(**options)
    assert capfd.readouterr() == ("", "")


async def test_a_refusal_over_http_is_explained(remote):
    assert "HTTP status 401. Check the key" in await problem_of(url=remote.url)
    assert "404. Check the path" in await problem_of(url=f"{remote.url}x", headers=HEADERS)


async def test_without_the_sdk_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "workbench.tools.mcp.connection", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert ' "mcp>=2' in await problem_of(command=COMMAND)


async def test_a_misspelt_tool_fails_the_call_and_the_rest_is_known(remote):
    options = {"url": remote.url, "headers": HEADERS, "tools": ["pid", "multipy"], "prefix": "s_"}
    async with McpServer("shop", **options) as server:
        with pytest.raises(ToolError, match=r"no tool 'multipy'\. Did you mean 'multiply'"):
            await server.tools()
        assert [tool.name for tool in server.known_tools] == ["s_pid"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either command"),
        ({"command": "x", "url": "http://127.0.0.1/mcp"}, "either command"),
        ({"command": []}, "command is empty"),
        ({"command": "x 'y"}, "cannot be split"),
        ({"command": "x", "headers": {"A": "b"}}, "headers go with a url"),
        ({"command": "x", "trust": "search"}, "list of names"),
        ({"command": "x", "prefix": "a.b"}, "prefix takes"),
        ({"url": "localhost/mcp"}, "url is not an address"),
    ],
)
def test_wrong_options_are_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        McpServer("shop", **options)


def test_names_that_a_model_would_refuse_become_valid_and_stay_distinct():
    names = ["a.b", "a_b", "a/b", "c.d", "x" * 100, "x" * 101, ""]
    listed = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
    made = [spec.name for spec in tool_specs(listed, "").values()]
    assert (made[1], made[3], len(set(made))) == ("a_b", "c_d", len(names))
    assert all(0 < len(name) <= 64 for name in made)


@pytest.mark.parametrize(
    ("texts", "data", "read"),
    [
        ([], None, "Success"),
        ([], {"é": 1}, '{"é": 1}'),
        (["Two are free."], {"vans": [1, 2]}, 'Two are free.\n{"vans": [1, 2]}'),
        (['{\n "a": 1\n}'], {"a": 1}, '{\n "a": 1\n}'),
        (["6"], {"result": 6}, "6"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        ([], {"result": []}, '{"result": []}'),
        (["Done."], {"result": 6}, 'Done.\n{"result": 6}'),
    ],
)
def test_structured_content_is_read_unless_the_text_repeats_it(texts, data, read):
    content = [types.TextContent(type="text", text=text) for text in texts]
    assert read_result(types.CallToolResult(content=content, structured_content=data)).text == read


def test_an_image_reaches_the_model_as_an_image():
    image = types.ImageContent(type="image", data="iVBORw==", mime_type="image/png")
    [attachment] = read_result(types.CallToolResult(content=[image])).attachments
    assert (attachment.media_type, attachment.data) == ("image/png", b"\x89PNG")


async def test_every_page_is_listed_without_the_apps_tools_and_the_broken_ones():
    async with McpServer("depot", command=UNTIDY) as depot:
        assert [tool.name for tool in await depot.tools()] == ["login", "vans"]
        assert depot.problem is None
        [message] = depot.left_out
        assert "'broken'" in message and "does not describe an object" in message


async def test_a_broken_tool_that_is_asked_for_is_a_problem():
    async with McpServer("depot", command=UNTIDY, tools=["broken"]) as depot:
        await depot.check()
        assert "does not describe an object" in depot.problem


async def test_an_empty_cursor_that_starts_the_list_over_ends_it():
    async with McpServer("depot", command=[*UNTIDY, "always-empty-cursor"]) as depot:
        assert [tool.name for tool in await depot.tools()] == ["vans"]
