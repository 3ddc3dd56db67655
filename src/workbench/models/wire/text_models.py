"""Embedding, scoring and moderation models on an OpenAI-compatible server."""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from workbench.core import gate
from workbench.core.chat import Usage, total_usage
from workbench.core.errors import ArgumentError, ModelError
from workbench.core.json_fields import as_count, as_number, as_object, as_objects
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.notes import AdaptedNote
from workbench.core.payloads import HttpInput, TextsSlice
from workbench.core.tokens import estimate_tokens
from workbench.core.vectors import read_vector
from workbench.models.prices import PriceList
from workbench.models.protocols import Embeddings, Moderation, Scores
from workbench.models.wire.attempts import JsonReply, attempt, persist
from workbench.models.wire.endpoint import Endpoint
from workbench.protocols.body import encode_json
from workbench.protocols.failures import AttemptError
from workbench.protocols.usage import UsageTally

_BATCH_TEXTS = 128
_BATCH_TOKENS = 100_000  # a third of OpenAI's limit, since the count is an estimate
_TOO_MANY = re.compile(r"batch|too (many|large|long)|at most|maximum|exceed|per request", re.I)


class ServerTextModel:
    """Sends texts in batches, and halves them for a server that takes fewer at once."""

    path: str
    texts_key = "input"

    def __init__(
        self, name: str, endpoint: Endpoint, prices: PriceList, extra_body: Mapping[str, Json]
    ) -> None:
        self.name = name
        self.endpoint = endpoint
        self.prices = prices
        self._extra_body: JsonObject = to_json(dict(extra_body))
        self._batch_texts = _BATCH_TEXTS
        self._batches_to_wait = self._batches_left = 1

    def __repr__(self) -> str:
        return f"<{self.path} model {self.name} at {self.endpoint.address.url}>"

    async def _ask(
        self, texts: Sequence[str], **fields: Json
    ) -> tuple[list[JsonObject], Usage | None]:
        """Return the server's result for each text, in order."""
        texts = list(texts)
        parameters = {"model": self.name, **fields, **self._extra_body}
        results: list[JsonObject] = []
        usages = []
        while len(results) < len(texts):
            reply, count = await self._ask_batch(texts, len(results), parameters)
            results += self._in_order(reply, count)
            usages.append(_usage(reply))
        return results, total_usage(usages)

    async def _ask_batch(
        self, texts: list[str], start: int, parameters: JsonObject
    ) -> tuple[JsonObject, int]:
        count = first_count = sum(1 for _ in _fitting(texts[start : start + self._batch_texts]))
        outer = gate.current_step()
        is_recorded = outer is not None and outer.input.fields().get("texts") == tuple(texts)

        async def send() -> JsonObject:
            body = {**parameters, self.texts_key: texts[start : start + count]}
            place = TextsSlice(self.texts_key, start, start + count)
            recorded = (
                HttpInput(parameters=parameters, texts=place)
                if is_recorded
                else HttpInput(parameters=body)
            )
            return await self._send(body, recorded)

        def halve(error: AttemptError) -> bool:
            nonlocal count
            is_too_much = error.status == 413 or _TOO_MANY.search(error.detail)
            if count == 1 or error.status == 429 or not is_too_much:
                return False
            count = (count + 1) // 2
            gate.note(AdaptedNote(parameter=self.texts_key, change=f"sent {count} texts at a time"))
            return True

        reply = await persist(self.endpoint, send, adapt=halve)
        if count < first_count:
            self._batch_texts = count
            self._batches_left = self._batches_to_wait = 2 * self._batches_to_wait
        elif count >= self._batch_texts:
            # The refusal may have been about one text. A real limit is tested ever more rarely.
            self._batches_left -= 1
            if self._batches_left <= 0:
                self._batch_texts = min(2 * self._batch_texts, _BATCH_TEXTS)
        return reply, count

    async def _send(self, body: JsonObject, recorded: HttpInput) -> JsonObject:
        return await attempt(self.endpoint, self.path, encode_json(body), JsonReply(), recorded)

    def _in_order(self, reply: JsonObject, count: int) -> list[JsonObject]:
        results = as_objects(reply.get("data") or reply.get("results"))
        if len(results) != count:
            raise self._bad_reply(f"{len(results)} results for {count} texts")
        indexes = [as_count(result.get("index")) or 0 for result in results]
        if len(set(indexes)) < count:  # some servers number nothing, or everything 0
            return results
        return [results[place] for place in sorted(range(count), key=indexes.__getitem__)]

    def _bad_reply(self, what: str) -> ModelError:
        url = f"{self.endpoint.address.url}/{self.path}"
        message = f"{url} answered with {what}. Check that {self.name!r} is that kind of model."
        return ModelError(message, code="bad_reply")


class ServerEmbeddingModel(ServerTextModel):
    path = "embeddings"
    query_prefix = passage_prefix = ""

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        if "" in texts:
            raise ArgumentError(f"Text {texts.index('') + 1} is empty, and cannot be embedded.")
        results, usage = await self._ask(texts)
        vectors = [_vector(result.get("embedding")) for result in results]
        if not all(vectors) or len(set(map(len, vectors))) > 1:
            raise self._bad_reply("something other than vectors of one length")
        return Embeddings(vectors, usage, (await self.prices.quote(usage)).cost)


class OllamaEmbeddingModel(ServerEmbeddingModel):
    """Asks Ollama's own API, because its `/v1` cuts a long text and says nothing."""

    _has_own_api = True

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        try:
            return await super().embed(texts)
        except ModelError as error:
            if error.code != "context_length":
                raise
            raise ModelError(
                f"A text is longer than the context of {self.name}, so Ollama would embed only "
                "its start. Lower chunk_size, or choose a model that reads more. To have texts "
                "cut, give the embedder extra_body = { truncate = true }.",
                code=error.code,
                status=error.status,
            ) from None

    async def _send(self, body: JsonObject, recorded: HttpInput) -> JsonObject:
        if self._has_own_api:
            try:
                return await self._send_to_own_api(body, recorded)
            except AttemptError as error:
                if error.status not in (404, 405):
                    raise
        # A gateway may pass on /v1 alone. A missing model is a 404 too, and fails here again.
        reply = await super()._send(body, recorded)
        self._has_own_api = False
        return reply

    async def _send_to_own_api(self, body: JsonObject, recorded: HttpInput) -> JsonObject:
        whole = {"truncate": False}
        recorded = replace(recorded, parameters=whole | (recorded.parameters or {}))
        endpoint, data = self.endpoint.above("/v1"), encode_json(whole | body)
        reply = await attempt(endpoint, "api/embed", data, JsonReply(), recorded)
        vectors = reply.get("embeddings")
        return {
            "data": [{"embedding": v} for v in vectors] if type(vectors) is list else [],
            "usage": {"prompt_tokens": reply.get("prompt_eval_count")},
        }


class ServerScoringModel(ServerTextModel):
    path = "rerank"
    texts_key = "documents"

    async def score(self, query: str, texts: Sequence[str]) -> Scores:
        results, usage = await self._ask(texts, query=query)
        found = (as_number(item.get("relevance_score", item.get("score"))) for item in results)
        scores = [score for score in found if score is not None]
        if len(scores) != len(texts):
            raise self._bad_reply("results that have no score")
        return Scores(scores, usage, (await self.prices.quote(usage)).cost)


class ServerModerationModel(ServerTextModel):
    path = "moderations"

    async def moderate(self, texts: Sequence[str]) -> Moderation:
        results, _ = await self._ask(texts)
        if not all("flagged" in result or "categories" in result for result in results):
            raise self._bad_reply("results that have no verdict")
        marks = (item for result in results for item in as_object(result.get("categories")).items())
        categories = tuple(dict.fromkeys(name for name, is_marked in marks if is_marked))
        return Moderation(bool(categories) or any(r.get("flagged") for r in results), categories)


def _fitting(texts: Sequence[str]) -> Iterator[str]:
    tokens = 0
    for position, text in enumerate(texts):
        tokens += estimate_tokens(text)
        if position and tokens > _BATCH_TOKENS:
            return
        yield text


def _usage(reply: JsonObject) -> Usage | None:
    report = as_object(reply.get("usage"))
    tally = UsageTally()
    tally.add({"prompt_tokens": report.get("total_tokens"), **report})  # all tokens are input
    return tally.total()


def _vector(value: Json) -> list[float]:
    """Read a list of numbers or base64 of 32-bit floats. Anything else gives an empty list."""
    with suppress(TypeError, ValueError, OverflowError, struct.error):
        if type(value) is str:
            value = read_vector(base64.b64decode(value, validate=True))
        vector = list(map(float, value))
        if as_number(sum(vector)) is not None:
            return vector
    return []
