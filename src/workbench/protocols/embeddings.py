"""OpenAI's embeddings endpoint, as another program calls it."""

from __future__ import annotations

import base64
import json
import struct

from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.payloads import EmbeddingInput, EmbeddingOutput
from workbench.protocols.failures import reported, unexpected
from workbench.protocols.reading import UNKNOWN_MODEL
from workbench.protocols.usage import UsageTally

EMBEDDINGS_PATH = "/embeddings"
UNCOMPARED_KEYS = frozenset({"model", "input", "dimensions", "encoding_format", "user"})
"""The step's input holds the first three, and the others cannot change a vector."""


def embedding_input(body: JsonObject) -> EmbeddingInput:
    """Return the input of an embedding step. Texts that come as token numbers become JSON."""
    given = body.get("input")
    is_one = type(given) is not list or (given and type(given[0]) is int)
    texts = [
        text if type(text) is str else json.dumps(text)
        for text in ([given] if is_one else given or ())
    ]
    model = as_text(body.get("model")) or UNKNOWN_MODEL
    return EmbeddingInput(model, tuple(texts), as_count(body.get("dimensions")))


def embedding_output(reply: JsonObject, head: bytes) -> EmbeddingOutput:
    """Return the output of an embedding step, or raise ModelError."""
    if error := reply.get("error"):
        raise reported(error)
    results = sorted(as_objects(reply.get("data")), key=lambda r: as_count(r.get("index")) or 0)
    vectors = [packed_vector(result.get("embedding")) for result in results]
    if not vectors or not all(vectors):
        raise unexpected(head)
    tally = UsageTally()
    tally.add(reply.get("usage"))
    return EmbeddingOutput(tally.total(), tally.cost, tuple(vectors))


def packed_vector(value: Json) -> str:
    """Return a vector as traces store it, in base64 of 32-bit floats; or nothing if it is none."""
    try:
        if type(value) is str:
            data = base64.b64decode(value, validate=True)
        else:
            data = struct.pack(f"<{len(value)}f", *value)
    except (TypeError, ValueError, OverflowError, struct.error):
        return ""
    return "" if len(data) % 4 else base64.b64encode(data).decode()


def embeddings_of(model: str, output: JsonObject, as_base64: bool) -> JsonObject:
    vectors = output["vectors"]
    if not as_base64:
        packed = map(base64.b64decode, vectors)
        vectors = [[number for (number,) in struct.iter_unpack("<f", data)] for data in packed]
    tokens = as_object(output.get("usage")).get("input_tokens", 0)
    return {
        "object": "list",
        "model": model,
        "data": [
            {"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
