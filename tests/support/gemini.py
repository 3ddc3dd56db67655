"""Shorthand that scripts the mock server as Gemini, and checks requests with Google's own types."""

import json

from google.genai import types

from tests.support.server import Whole, data

MODEL = "gemini-3-flash-preview"
SIGNATURE = "c2ln+/8x"  # the SDK sends it back in base64's other alphabet
USAGE = {"promptTokenCount": 9, "candidatesTokenCount": 4, "thoughtsTokenCount": 2}


def chunk(*parts, reason=None, usage=None, **candidate):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **candidate}
    ending = {"finishReason": reason} if reason else {}
    reply = {"candidates": [candidate | ending], "modelVersion": MODEL, "responseId": "r1"}
    return reply | ({"usageMetadata": usage or USAGE} if reason or usage else {})


def call(name, signature=None, id=None, **arguments):
    called = {"name": name, "args": arguments, **({"id": id} if id else {})}
    return {"functionCall": called, **({"thoughtSignature": signature} if signature else {})}


def streamed(*parts, reason="STOP", **last):
    """Send a chunk for each part."""
    return [
        *(data(chunk(part)) for part in parts[:-1]),
        data(chunk(parts[-1], reason=reason, **last)),
    ]


def whole(*parts, reason="STOP", **fields):
    return Whole(chunk(*parts, reason=reason, **fields))


def failure(code, status, message, *details):
    error = {"code": code, "message": message, "status": status, "details": list(details)}
    return Whole({"error": error}, code)


def root_of(server):
    return server.url.removesuffix("/v1")


def validate(body):
    """The types forbid unknown keys, and decode base64 when they are given JSON."""
    kinds = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for key, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            kinds[key].model_validate_json(json.dumps(item))
