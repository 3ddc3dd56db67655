"""A tool's images reach the model in each protocol."""

import json

from workbench import Attachment, ChatRequest, ToolMessage
from workbench.protocols.body import encode_body
from workbench.protocols.dialect import Dialect

URL = "data:image/png;base64,aGk="
PICTURE = ToolMessage("call00001", "draw", "Done.", attachments=(Attachment("image/png", b"hi"),))
PLAIN = ToolMessage("call00002", "add", "3")


def body(api, *messages):
    return json.loads(encode_body(ChatRequest(messages), Dialect(api, "m", frozenset()), {}))


def test_chat_completions_gets_them_after_the_last_result_of_the_round():
    assert [m["role"] for m in body("chat", PICTURE)["messages"]] == ["tool", "user"]
    first, second, files = body("chat", PICTURE, PLAIN)["messages"]
    assert (first["content"], second["content"], files["role"]) == ("Done.", "3", "user")
    assert files["content"][1] == {"type": "image_url", "image_url": {"url": URL}}


def test_responses_gets_them_in_the_result():
    first, second = body("responses", PICTURE, PLAIN)["input"]
    assert [part.get("text") or part["image_url"] for part in first["output"]] == ["Done.", URL]
    assert second["output"] == "3"
