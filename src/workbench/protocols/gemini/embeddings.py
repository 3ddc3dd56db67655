"""Gemini's embedContent and batchEmbedContents, as another program calls them."""

from __future__ import annotations

import re
from urllib.parse import unquote

from workbench.core.json_fields import as_count, as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.payloads import EmbeddingInput
from workbench.protocols.gemini.fields import fields

_PATH = re.compile(r".*/models/(.+):(?:embedContent|batchEmbedContents)/?")


def is_embedding(path: str) -> bool:
    return bool(_PATH.fullmatch(unquote(path)))


def embedding_input(path: str, body: JsonObject) -> EmbeddingInput:
    requests = [fields(each) for each in as_objects(body.get("requests", body))]
    contents = (as_objects(fields(each.get("content")).get("parts")) for each in requests)
    texts = ("\n".join(as_text(part.get("text")) for part in parts) for parts in contents)
    size = next((as_count(each.get("outputDimensionality")) for each in requests), None)
    return EmbeddingInput(_PATH.sub(r"\1", unquote(path)), tuple(texts), size)


def vectors_in(reply: JsonObject) -> list[Json]:
    listed = as_objects(reply.get("embeddings") or reply.get("embedding"))
    return [each.get("values") for each in listed]


def with_vectors(reply: JsonObject, vectors: list[Json]) -> JsonObject:
    """Return `reply` with these vectors in the place of its own, and all else as it is."""
    if "embedding" in reply:
        return reply | {"embedding": as_object(reply["embedding"]) | {"values": vectors[0]}}
    listed = as_objects(reply.get("embeddings")) or [{} for _ in vectors]
    filled = [each | {"values": vector} for each, vector in zip(listed, vectors, strict=False)]
    return reply | {"embeddings": filled}
