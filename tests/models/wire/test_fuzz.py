"""Damaged replies. For a long run: WORKBENCH_FUZZ_SECONDS=180 pytest -s --timeout 0 THIS_FILE"""

import json
import os
import random
import time
from dataclasses import asdict, replace
from itertools import count, pairwise

import pytest

from tests.models.wire import test_requests, test_responses, test_streams
from tests.support import anthropic, gemini
from tests.support.exchanges import TOOLS, results_for
from tests.support.server import DONE, Whole
from workbench.core.chat import ChatRequest
from workbench.protocols import quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.body import encode_body
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.stream import EventReader

SECONDS = float(os.environ.get("WORKBENCH_FUZZ_SECONDS", 0))
ROUNDS = 300
REQUEST = ChatRequest((), TOOLS)
VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, 1e308, float("nan"), float("inf")),
    *("", " ", "{", "}", "{}", "add", "\ud83d", "\ude00", "\0", "<think>", "</think>", "٣", "²"),
    *([], [None], [[]], [{}], ["a"], {}, {"a": {}}, {"text": 1}, {"type": []}, {"\ud800": 1}),
]
SCRAPS = [b"\n", b"\r", b"\n\n", b"data:", b"event: error\n", b"[DONE]", b"\xff", b'"', b"\\"]
SCRAPS += [b"\xef\xbb\xbf", b"{", b"[" * 2000, b"9" * 5000, b"\\ud800", b":", b"\0", b" "]


def lines_of(reply):
    if isinstance(reply, Whole):
        return [reply.body if isinstance(reply.body, str) else f"{json.dumps(reply.body)}\n"]
    return [piece for piece in reply if isinstance(piece, str)]


CLAUDE = [
    anthropic.message(anthropic.text("It is 3.")),
    anthropic.message(anthropic.THOUGHT, anthropic.REDACTED, anthropic.CALL),
    anthropic.message(
        anthropic.SEARCH, anthropic.FOUND, anthropic.text("A.", citations=[anthropic.CITATION])
    ),
]
GEMINI = [
    ("It is ", "3."),
    ({"text": "Let me add.", "thought": True}, gemini.call("add", gemini.SIGNATURE, a=1, b=2)),
    ({"executableCode": {"language": "PYTHON", "code": "1 + 2"}}, "3"),
]
SOUND = {
    "chat": [
        *test_streams.TEXTS.values(),
        *test_streams.REASONINGS.values(),
        *test_streams.ONE_CALL.values(),
        *test_streams.TWO_CALLS.values(),
        *test_streams.BROKEN_OFF.values(),
        *(pieces for pieces, _ in test_streams.USAGES.values()),
        *(pieces for pieces, _ in test_requests.SIGNED.values()),
    ],
    "responses": [*test_responses.SAME_ANSWER.values(), test_responses.FAILED],
    "anthropic": [spell(message) for message in CLAUDE for spell in (anthropic.stream, Whole)],
    "gemini": [spell(*parts) for parts in GEMINI for spell in (gemini.streamed, gemini.whole)],
}
KEYS = ["logprobs", "error", "index", "id", "type", "function", "content", "usage", "message"]


def bent(value, chance):
    """Return `value` with one part of it changed."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(VALUES)
    if isinstance(value, list):
        place = chance.randrange(len(value))
        return [*value[:place], bent(value[place], chance), *value[place + 1 :]]
    nested = [key for key in value if isinstance(value[key], dict | list)]
    key = chance.choice(chance.choice([KEYS, list(value), nested or KEYS, nested or list(value)]))
    return {**value, key: bent(value.get(key), chance)}


def damaged(api, chance):
    replies = chance.choices(SOUND[api], k=chance.randint(1, 3))
    lines = [line for reply in replies for line in lines_of(reply) if line != DONE] + [DONE]
    for _ in range(chance.randrange(2 + len(lines) // 2)):
        place = chance.randrange(len(lines))
        head, brace, rest = lines[place].partition("{")
        try:
            lines[place] = f"{head}{json.dumps(bent(json.loads(brace + rest), chance))}\n\n"
        except ValueError:
            lines.insert(chance.randrange(len(lines)), lines[place])
    data = bytearray("".join(lines).encode(errors="backslashreplace"))
    for _ in range(chance.choice([0, 0, 1, 3])):
        place = chance.randrange(len(data) + 1)
        data[place : place + chance.choice([0, 1, 20])] = chance.choice(SCRAPS)
    return bytes(data)


class Heard(list):
    text = reasoning = list.append


def read(api, pieces):
    """Return the response, or the error that a user would see."""
    reader, heard = EventReader(), Heard()
    reply = PROTOCOLS[api].reader(REQUEST, AnswerBuffer(heard), "here")
    try:
        for piece in pieces:
            reply.read(reader.feed(piece))
        reply.read(reader.close())
        return reply.result(reader.head)
    except AttemptError as error:
        quirks.adaptations(error, REQUEST, {"stream": True}, frozenset())
        heard.append(str(error))
        return error
    finally:
        "".join(heard).encode()


def gist(outcome):
    if isinstance(outcome, AttemptError):
        return "failed"
    calls = tuple(replace(call, id="") for call in outcome.message.tool_calls)  # ids are random
    return replace(outcome, message=replace(outcome.message, tool_calls=calls))


def check(api, data, cuts):
    """A reply fails clearly, or gives an answer that can be stored and sent back, however cut."""
    outcome = read(api, [data])
    pieces = [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]
    assert gist(read(api, pieces)) == gist(outcome)
    if not isinstance(outcome, AttemptError):
        json.dumps(asdict(outcome), allow_nan=False, ensure_ascii=False).encode()
        request = ChatRequest((outcome.message, *results_for(outcome.message)))
        for each in PROTOCOLS:
            body = encode_body(request, Dialect(each, "here", frozenset()), {"model": "m"})
            json.loads(body, parse_constant=int)
    return not isinstance(outcome, AttemptError)


@pytest.mark.parametrize("api", PROTOCOLS)
def test_a_damaged_reply_never_crashes_the_reader(api):
    end, answers = time.monotonic() + SECONDS / len(PROTOCOLS), 0
    for seed in count():
        if seed >= ROUNDS and time.monotonic() > end:
            break
        chance = random.Random(seed)
        data = damaged(api, chance)
        try:
            answers += check(api, data, [chance.randrange(len(data) + 1) for _ in range(6)])
        except Exception as error:
            error.add_note(f"Seed {seed}: {data[:3000]!r}")
            raise
    print(f"{api}: {seed} replies, {answers} of them answers")
    assert answers > seed / 4  # else the damage is too heavy to reach the deeper code
