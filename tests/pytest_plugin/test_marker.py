"""`@pytest.mark.workbench`, in real runs of pytest."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support import server as mock
from tests.support.suites import Shop

KEY = "sk-proj-" + "Ab1cD2eF3gH4iJ5kL6mN7oP8" * 2
APP = """
import os
from openai import AsyncOpenAI, OpenAI

URL = os.environ["SERVER"]
client, async_client = OpenAI(base_url=URL), AsyncOpenAI(base_url=URL)

def body(question):
    system = {"role": "system", "content": "Be brief." + os.environ.get("NOW", "")}
    return {"model": "m", "messages": [system, {"role": "user", "content": question}]}

def ask(question):
    return client.chat.completions.create(**body(question)).choices[0].message.content
"""
CLIENTS = """
import json, subprocess, sys, typing, urllib.request
import aiohttp, pytest, requests
from app import URL, ask, async_client, body
from workbench import ai_service, chat_model

class Desk(typing.Protocol):
    def answer(self, question: str) -> str: ...

pytestmark = pytest.mark.workbench
CHAT = URL + "/chat/completions"

@pytest.fixture(scope="module")
def greeting():
    return ask("module")

@pytest.fixture
def goodbye():
    yield
    assert ask("bye") == "re bye"

@pytest.mark.parametrize("word", ["a/b", "a b"])
def test_sync(greeting, goodbye, word):
    assert (greeting, ask(word)) == ("re module", f"re {word}")

@pytest.mark.asyncio
async def test_async():
    stream = await async_client.chat.completions.create(**body("stream"), stream=True)
    assert "".join([c.choices[0].delta.content or "" async for c in stream]) == "re stream"
    async with aiohttp.ClientSession() as session, session.post(CHAT, json=body("aio")) as reply:
        assert "re aio" in await reply.text()

def test_plain_http():
    assert "re one" in requests.post(CHAT, json=body("one")).text
    assert b"re two" in urllib.request.urlopen(CHAT, json.dumps(body("two")).encode()).read()

def test_our_own_library():
    assert ai_service(Desk, model=chat_model("m", base_url=URL)).answer("own") == "re own"

@pytest.mark.workbench(subprocess=True)
def test_subprocess():
    code = (
        "import os, urllib.request as r; url = os.environ['OPENAI_BASE_URL'] + '/chat/completions';"
        f"print(r.urlopen(url, {json.dumps(body('child')).encode()!r}).read())"
    )
    assert b"re child" in subprocess.check_output([sys.executable, "-S", "-c", code])

def test_no_call():
    pass
"""
SMALL = """
import contextlib, json, os, urllib.request
import pytest

def ask(question):
    messages = [{"role": "user", "content": question}]
    data = json.dumps({"model": "m", "messages": messages}).encode()
    return urllib.request.urlopen(os.environ["SERVER"] + "/chat/completions", data).read().decode()

@pytest.mark.workbench
def test_changed():
    assert "re first" in ask("first")
    with contextlib.suppress(OSError):
        ask("Be brief.")

@pytest.mark.workbench
def test_time():
    ask("It is 10:15:02.")

@pytest.mark.workbench
def test_fewer():
    ask("one"), ask("two")
"""


def _echo(request):
    text = f"re {request['messages'][-1]['content']}"
    return mock.says(text) if request.get("stream") else mock.completion(text)


@pytest.fixture
def server():
    with mock.serve(otherwise=_echo) as server:
        yield server


@pytest.fixture
def project(tmp_path):
    project = Shop(tmp_path)
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = --strict-markers")
    return project


def _pytest(project, server, *arguments, **variables):
    ours = ("PYTEST_", "CI", "BUILD_NUMBER", "TF_BUILD", "GITHUB_ACTIONS", "OPENAI_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    ran = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-p",
            "no:hypothesispytest",
            *arguments,
        ],
        cwd=project.folder,
        env={**inherited, "SERVER": server.url, "OPENAI_BASE_URL": server.url, **variables},
        capture_output=True,
        text=True,
    )
    return ran.stdout + ran.stderr


def _recordings(project):
    return {path: path.read_bytes() for path in project.folder.glob("recordings/*/*")}


@pytest.mark.timeout(300)
def test_each_kind_of_client_is_recorded_once_and_then_needs_no_server_or_key(project, server):
    project.write("app.py", APP)
    project.write("test_app.py", CLIENTS)
    secret = f" The key is {KEY} today."
    said = _pytest(project, server, OPENAI_API_KEY=KEY.upper(), NOW=secret)
    assert "7 passed" in said and "9 recordings changed" in said, said
    assert server.headers[0]["authorization"] == f"Bearer {KEY.upper()}"
    assert not any("x-workbench-server" in headers for headers in server.headers)
    asked, kept = len(server.requests), _recordings(project)
    assert not any(KEY[:20].lower().encode() in data.lower() for data in kept.values())

    said = _pytest(project, server, "-n", "2", CI="true", NOW=secret)
    assert "7 passed" in said and "changed" not in said, said
    assert len(server.requests) == asked and _recordings(project) == kept


def test_a_stale_recording_fails_with_what_changed_until_it_is_recorded_again(project, server):
    project.write("test_app.py", SMALL)
    assert "3 passed" in _pytest(project, server)
    project.edit("test_app.py", "Be brief.", "Be kind.")
    project.edit("test_app.py", "10:15:02", "11:00:00")
    project.edit("test_app.py", ', ask("two")', "")
    said = _pytest(project, server)
    assert "3 failed" in said and len(server.requests) == 5
    assert (
        'was "Be brief." and is now "Be kind."' in said and "turn2/chat#0 was never asked" in said
    ), said
    line = re.search(r"^workbench (replay .*test_changed.*)", said, re.MULTILINE)[1]
    assert "re first" in project.run(*shlex.split(line)).out

    hint = re.search(r"add: (ignore=.*\])", said)[1]
    project.edit("test_app.py", "workbench\ndef test_time", f"workbench({hint})\ndef test_time")
    said = _pytest(project, server, "--workbench-record=changed", CI="1")
    assert "3 passed" in said and "2 recordings changed" in said and len(server.requests) == 6
    assert "3 passed" in _pytest(project, server) and len(server.requests) == 6


def test_ci_records_nothing_and_nor_does_a_failure(project, server):
    project.write("test_app.py", SMALL)
    said = _pytest(project, server, CI="true")
    assert "3 failed" in said and "There is no recording" in said and not server.requests

    project.edit("test_app.py", '"re first" in', '"other" in')
    project.edit("test_app.py", "workbench\ndef test_time", "workbench(ignor='x')\ndef test_time")
    swallowing = 'with contextlib.suppress(OSError):\n        ask("one")'
    project.edit("test_app.py", 'ask("one"), ask("two")', swallowing)
    with mock.serve(_echo, mock.error(401, "Wrong key")) as refusing:
        said = _pytest(project, refusing)
    assert "2 failed, 1 error" in said and not _recordings(project), said
    assert "takes only ignore" in said and "Wrong key" in said
    line = re.search(r"^workbench (replay .*test_changed.*)", said, re.MULTILINE)[1]
    assert "re first" in project.run(*shlex.split(line)).out


UNRECORDABLE = """
import contextlib, http.client, json, os, subprocess, sys, urllib.parse
import botocore.session, grpc, pytest, requests
from websockets.sync.client import connect

pytestmark = pytest.mark.workbench
HOST = urllib.parse.urlsplit(os.environ["SERVER"]).netloc
BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
PREDICT = "/google.cloud.aiplatform.v1.PredictionService/Predict"
bedrock = botocore.session.get_session().create_client(
    "bedrock-runtime", "us-east-1", endpoint_url=f"http://{HOST}",
    aws_access_key_id="fake", aws_secret_access_key="fake",
)
channel = grpc.insecure_channel(os.environ["GRPC"], [("grpc.enable_http_proxy", 0)])
predict = channel.unary_unary(PREDICT)

def test_bedrock():
    with contextlib.suppress(Exception):
        bedrock.converse(modelId="m", messages=[{"role": "user", "content": [{"text": "Hi"}]}])

def test_grpc():
    assert predict(b"Hi") == b"Hi"

@pytest.mark.asyncio
async def test_async_grpc():
    async with grpc.aio.insecure_channel(os.environ["GRPC"]) as channel:
        assert await channel.unary_unary(PREDICT)(b"Hi") == b"Hi"

def test_ollama():
    requests.post(f"http://{HOST}/api/chat?key=hush", json=BODY)

def test_bare_http():
    http.client.HTTPConnection(HOST).request("POST", "/v1/chat/completions", json.dumps(BODY))

def test_realtime():
    connect(f"ws://{HOST}/v1/realtime", proxy=None)

def test_child():
    code = (
        "import os, urllib.request as r; url = os.environ['OPENAI_BASE_URL'] + '/chat/completions';"
        f"r.urlopen(url, {json.dumps(BODY).encode()!r})"
    )
    subprocess.run([sys.executable, "-S", "-c", code])

def test_other_services():
    assert subprocess.check_output([sys.executable, "-S", "-c", "print(1)"]).strip() == b"1"
    assert channel.unary_unary("/qdrant.Points/Search")(b"Hi") == b"Hi"
"""
CALLS_AT_IMPORT = """
import contextlib, json, os, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Warm up"}]}).encode()
with contextlib.suppress(Exception):
    urllib.request.urlopen(os.environ["SERVER"] + "/chat/completions", body).read()
"""


class _GrpcEcho(grpc.GenericRpcHandler):
    def __init__(self):
        self.methods = []

    def service(self, call):
        self.methods.append(call.method.rpartition("/")[2])
        return grpc.unary_unary_rpc_method_handler(lambda request, context: request)


def test_a_call_that_cannot_be_recorded_is_not_sent_and_fails_its_test(project, server):
    project.write("test_app.py", UNRECORDABLE)
    other = grpc.server(ThreadPoolExecutor(1), [echo := _GrpcEcho()])
    address = f"127.0.0.1:{other.add_insecure_port('127.0.0.1:0')}"
    variables = {"GRPC": address, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    other.start()
    try:
        said = _pytest(project, server, **variables)
        assert "7 failed, 1 passed" in said and "hush" not in said, said
        assert not server.requests and echo.methods == ["Search"]
        for words in (
            "/model/m/converse was stopped, because the marker cannot record this API",
            "/api/chat was stopped, because the marker cannot record this API",
            "PredictionService/Predict was stopped, because the marker cannot record gRPC",
            "/v1/realtime was stopped, because the marker cannot record a WebSocket",
            "/chat/completions was stopped, because the marker records only from httpx",
            "because a program that the test started made it",
        ):
            assert words in said
        allowed = "-o", "workbench_passthrough=PredictionService", "-k", "grpc"
        assert "2 passed" in _pytest(project, server, *allowed, **variables)
        assert echo.methods == ["Search", "Predict", "Predict"]
    finally:
        other.stop(0).wait()


def test_a_call_during_an_import_is_not_sent_and_fails_the_collection(project, server):
    stopped = "warm.py, line 5, makes it during an import"
    project.write("warm.py", CALLS_AT_IMPORT)
    project.write("test_app.py", f"import warm{SMALL}")
    said = _pytest(project, server)
    assert "1 error" in said and stopped in said and not server.requests, said

    project.write("test_app.py", SMALL)
    assert "3 passed" in _pytest(project, server)
    server.requests.clear()
    project.write("test_a_first.py", "import warm")
    project.write("test_live.py", CALLS_AT_IMPORT)  # it has no marker, and makes the call itself
    said = _pytest(project, server)
    assert "1 error" in said and stopped in said and len(server.requests) == 1, said

    project.write("conftest.py", "import warm")
    said = _pytest(project, server)
    assert stopped in said and "passed" not in said and len(server.requests) == 1, said
