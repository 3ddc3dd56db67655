import json

import pytest

from tests.support import server as mock
from tests.support.cli import run
from workbench.core.errors import FileError
from workbench.core.messages import Attachment
from workbench.interop.importing.files import trace_from_text
from workbench.traces.file import load_trace

CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "Wie spät?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "3"},
    {"role": "assistant", "content": "Three"},
]
FIRST = {"model": "m", "messages": MESSAGES[:2], "temperature": 0}
SECOND = {**FIRST, "messages": MESSAGES[:4]}
CALLED = mock.completion(tool_calls=[CALL]).body
ANSWERED = mock.completion("Three", usage=(9, 1)).body
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "Wie spät?"}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "function_call", "id": "f", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'},
    {"type": "function_call_output", "call_id": "c1", "output": "3"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Three"}]},
]
BLOCKS = [
    {"role": "User", "content": "Wie spät?"},
    {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "add", "input": {"a": 1}}],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "3"}]},
    MESSAGES[-1],
]


def lines(*records):
    return "\n".join(map(json.dumps, records)) + "\n"


def turns(text):
    return trace_from_text(text if type(text) is str else json.dumps(text), "f", service="f").turns


SAME_TURN = {
    "a message list": MESSAGES,
    "messages on lines": lines(*MESSAGES),
    "a fine-tuning example": {"messages": MESSAGES},
    "items of Responses": ITEMS,
    "content blocks": BLOCKS,
    "pairs": [{"request": FIRST, "response": CALLED}, {"request": SECOND, "response": ANSWERED}],
    "the last pair alone": {"request": SECOND, "response": ANSWERED},
    "bodies in turn": lines(FIRST, CALLED, SECOND, ANSWERED),
    "bodies as strings": {
        "request": {"body": json.dumps(SECOND)},
        "response": json.dumps(ANSWERED),
    },
    "an event stream": {"request": SECOND, "response": "".join(mock.says("Th", "ree"))},
    "chunks": {"request": SECOND, "response": [json.loads(c[5:]) for c in mock.says("Three")[:-1]]},
    "Responses": {
        "request": {"model": "m", "input": ITEMS[:4]},
        "response": {"object": "response", "status": "completed", "output": ITEMS[4:]},
    },
    "a batch and its results": lines(
        {"custom_id": "a", "body": FIRST},
        {"custom_id": "b", "body": SECOND},
        {"custom_id": "b", "response": {"status_code": 200, "body": ANSWERED}, "error": None},
        {"custom_id": "a", "response": {"status_code": 200, "body": CALLED}, "error": None},
    ),
}


@pytest.mark.parametrize("form", SAME_TURN)
def test_each_form_gives_the_same_turn(form):
    (turn,) = turns(SAME_TURN[form])
    assert (turn.status, turn.user_message.text, turn.text) == ("ok", "Wie spät?", "Three")
    assert [(e.name, e.arguments, e.result) for e in turn.tool_executions] == [
        ("add", {"a": 1}, "3")
    ]


def test_a_list_has_a_turn_for_each_question_and_the_last_may_be_open():
    first, second = turns([*MESSAGES, {"role": "user", "content": "And now?"}])
    assert (first.status, second.status, second.text) == ("ok", "cancelled", None)
    assert len(second.chat_calls[0].request.messages) == 6


def test_results_that_end_a_list_are_kept():
    (turn,) = turns(MESSAGES[:4])
    assert turn.tool_executions[0].result == "3"


def test_settings_tools_formats_and_attachments_are_read():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    (turn,) = turns(
        {
            "model": "m",
            "messages": [{"role": "user", "content": [{"type": "text", "text": "This?"}, image]}],
            "tools": [{"type": "function", "function": {"name": "add"}}, {"type": "web_search"}],
            "tool_choice": {"type": "function", "function": {"name": "add"}},
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "n", "schema": {"a": 1}},
            },
            "max_completion_tokens": 5,
            "stop": "END",
        }
    )
    request = turn.chat_calls[0].request
    assert request.messages[0].attachments == (Attachment("image/png", b"hi"),)
    assert ([tool.name for tool in request.tools], request.response_format.schema) == (
        ["add"],
        {"a": 1},
    )
    wanted = {"max_tokens": 5, "stop_sequences": ["END"], "tool_choice": "required"}
    assert request.settings.as_json() == wanted


def test_a_lone_response_and_a_logged_error_are_turns():
    answered, failed = turns(
        [ANSWERED, {"request": FIRST, "error": {"message": "No", "code": 400}}]
    )
    assert (answered.text, answered.model, answered.usage.input_tokens) == ("Three", "m", 9)
    assert failed.status == "failed" and "No" in failed.error.message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "f is empty"),
        ("[]", "empty list"),
        ('{"a": 1}', "not a workbench trace, OpenAI request or response"),
        ("42", "not a workbench trace"),
        (lines(FIRST, ANSWERED) + "{broken", "line 3, column 2"),
        (lines(FIRST, {"messages": [{"role": "robot"}]}), r"line 2: messages\[0\].role is 'robot'"),
        ([MESSAGES[1], {"role": "robot"}], r"f: messages\[1\].role is 'robot'"),
        ({"messages": "Hello"}, "messages must be a list"),
        ({"request": FIRST, "response": {"ok": True}}, "response is not a reply"),
        ("[" * 5000 + "]" * 5000, "nested more than 100"),
        ([MESSAGES[1]] * 5001, "limit of 5,000"),
        ("{}\n" * 100_002, "limit of 100,000 lines"),
    ],
    ids=range(12),
)
def test_refusals_name_the_cause(content, message):
    with pytest.raises(FileError, match=message):
        turns(content)


def test_import_stores_a_file_once_however_it_was_saved(tmp_path):
    text = lines(FIRST, CALLED, SECOND, ANSWERED)
    (tmp_path / "a.jsonl").write_text(text)
    (tmp_path / "b.JSONL").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    imported = run(
        "traces", "import", "a.jsonl", "b.JSONL", "--json", "--trace", "t.json", cwd=tmp_path
    )
    assert len(imported.json["new"]) == len(load_trace(tmp_path / "t.json").turns) == 1
    assert "1 turn, 1 stored before" in run("traces", "import", "-", stdin=text).out
    assert run("replay", "last", "--json").json["text"] == "Three"


def test_a_bad_file_among_several_stores_nothing(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(MESSAGES))
    (tmp_path / "b.json").write_text("{")
    ran = run("traces", "import", "a.json", "b.json", cwd=tmp_path)
    assert ran.status == 2 and "b.json is not valid JSON" in ran.err
    assert run("traces", "--json").json == {"traces": []}


def test_replay_and_diff_read_foreign_files_directly(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(MESSAGES))
    (tmp_path / "b.json").write_text(json.dumps(MESSAGES).replace("Three", "Four"))
    assert "add(a=1)" in run("replay", "a.json", cwd=tmp_path).out
    assert "Four" in run("diff", "a.json", "b.json", cwd=tmp_path).out


def test_a_lone_reply_and_a_batch_of_anthropic_keep_their_usage():
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi"}]}
    reply |= {"stop_reason": "end_turn", "usage": {"input_tokens": 3, "output_tokens": 1}}
    (alone,) = trace_from_text(lines(reply), "log", service="app").turns
    assert (alone.text, alone.usage.input_tokens) == ("Hi", 3)
    batch = lines(
        *({"custom_id": id, "params": {"model": "m", "messages": MESSAGES[1:2]}} for id in "ab"),
        {"custom_id": "b", "result": {"type": "expired"}},
        {"custom_id": "a", "result": {"type": "succeeded", "message": reply}},
    )
    answered, expired = trace_from_text(batch, "log", service="app").turns
    assert (answered.user_message.text, answered.usage.input_tokens) == ("Wie spät?", 3)
    assert "expired" in expired.error.message
