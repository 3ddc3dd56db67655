"""The embeddings endpoints of OpenAI and Gemini, as another program calls them."""

from __future__ import annotations

import base64
import json
import struct

from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.payloads import EmbeddingInput, EmbeddingOutput
from workbench.core.vectors import read_vector, vector_bytes
from workbench.protocols.failures import reported, unexpected
from workbench.protocols.gemini import embeddings as gemini
from workbench.protocols.request_reader import UNKNOWN_MODEL
from workbench.protocols.usage import UsageTally

UNCOMPARED_KEYS = frozenset({"model", "input", "dimensions", "encoding_format", "user"})
"""The step's input holds the first three, and the others cannot change a vector."""


def is_embedding(path: str) -> bool:
    return path.rstrip("/").endswith("/embeddings") or gemini.is_embedding(path)


def embedding_input(body: JsonObject, path: str = "") -> EmbeddingInput:
    """Return the input of an embedding step. Texts that come as token numbers become JSON."""
    if gemini.is_embedding(path):
        return gemini.embedding_input(path, body)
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
    given = [result.get("embedding") for result in results] or gemini.vectors_in(reply)
    vectors = list(map(packed_vector, given))
    if not vectors or not all(vectors):
        raise unexpected(head)
    tally = UsageTally()
    tally.add(reply.get("usage") or reply.get("usageMetadata"))
    return EmbeddingOutput(tally.total(), tally.cost, tuple(vectors))


def packed_vector(value: Json) -> str:
    """Return a vector as traces store it, in base64 of 32-bit floats; or nothing if it is none."""
    try:
        data = base64.b64decode(value, validate=True) if type(value) is str else vector_bytes(value)
    except (TypeError, ValueError, OverflowError, struct.error):
        return ""
    return "" if len(data) % 4 else base64.b64encode(data).decode()


def without_vectors(reply: JsonObject) -> JsonObject:
    """Return what a trace keeps of a reply beside the step's vectors."""
    if vectors := gemini.vectors_in(reply):
        return gemini.with_vectors(reply, [[] for _ in vectors])
    return {key: value for key, value in reply.items() if key != "data"}


def embedding_reply(
    path: str, body: JsonObject, output: JsonObject, kept: JsonObject
) -> JsonObject:
    """Return the reply to a request, from a step's `output` and what was `kept` of the first."""
    as_base64 = body.get("encoding_format") == "base64"
    made = _embeddings_of(as_text(body.get("model")), output, as_base64)
    if gemini.is_embedding(path):
        blank: JsonObject = {} if "requests" in body else {"embedding": {}}
        return gemini.with_vectors(kept or blank, [each["embedding"] for each in made["data"]])
    return {**kept, "data": made["data"]} if kept else made


def _embeddings_of(model: str, output: JsonObject, as_base64: bool) -> JsonObject:
    vectors = output["vectors"]
    if not as_base64:
        vectors = [read_vector(base64.b64decode(vector)) for vector in vectors]
    tokens = as_object(output.get("usage")).get("input_tokens", 0)
    return {
        "object": "list",
        "model": model,
        "data": [
            {"object": "embedding", "index": at, "embedding": v} for at, v in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
