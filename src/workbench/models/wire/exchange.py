"""The attempts at one chat request, each adapted to what the server refused of the last."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, ChatSink, TokenLogprobs
from workbench.core.jsondata import JsonObject
from workbench.core.notes import AdaptedNote
from workbench.core.payloads import ChatInput, HttpInput, InferenceInput
from workbench.models import enforcement
from workbench.models.wire.attempts import attempt, persist
from workbench.models.wire.endpoint import Endpoint
from workbench.models.wire.quirk_memory import QuirkMemory
from workbench.protocols import quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.body import encode_body, parameters_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError, needs_responses
from workbench.protocols.interface import WireProtocol
from workbench.protocols.openai_chat import ollama
from workbench.protocols.recorded_requests import with_credentials
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.text_calls import CallHolder, written_calls

_MOST_CONTEXT_GROWTH = 4  # no text has more tokens than bytes, which is four times the estimate


@dataclass(kw_only=True)
class ServedModel:
    """What is given and what has been learnt of a model on a server."""

    name: str
    endpoint: Endpoint
    origin: str
    stream: bool
    extra_body: JsonObject
    context_window: int | None
    may_change_api: bool
    memory: QuirkMemory
    harmless: quirks.Quirks
    """They cost nothing here: a server that is known to need no `strict` enforces a schema."""
    ollama_context: int = 0
    """The largest asked for so far. Asking for less would have Ollama load the model again."""


class Exchange:
    def __init__(self, model: ServedModel, request: ChatRequest, sink: ChatSink) -> None:
        self._model = model
        self._request = request
        self._sink = sink
        self._quirks = quirks.in_force(model.memory.recall(), request)
        self._learnt: dict[str, str] = {}
        self._tried = {self._quirks}
        self._holder: CallHolder | None = None
        self._parameters: JsonObject = {}
        self._context = self._first_context = self._context_to_ask()

    async def run(self, *, has_fallback: bool) -> ChatResponse:
        model, lossy = self._model, self._quirks - self._model.harmless
        for parameter, change in quirks.losses(
            self._request, lossy, lambda known: self._parameters_of(self._request, known)
        ):
            gate.note(AdaptedNote(parameter=parameter, change=change))
        dialect = self._dialect(self._quirks)
        for parameter, change in PROTOCOLS[dialect.api].losses(self._request, dialect):
            gate.note(AdaptedNote(parameter=parameter, change=change))
        response = await persist(
            model.endpoint,
            self._send,
            adapt=self._adapt,
            may_repeat=lambda: not (self._holder and self._holder.has_shown),
            has_fallback=has_fallback,
        )
        if self._learnt:  # only now is it known that the changes were the right ones
            on = frozenset(word for quirk, word in self._learnt.items() if quirk in self._quirks)
            await model.memory.switch(on=on, off=frozenset(self._learnt.values()) - on)
        if self._context:
            model.ollama_context = max(model.ollama_context, self._context)
            change = f"a context of {self._context:,} tokens was asked for, to hold the prompt"
            gate.note(AdaptedNote(parameter="num_ctx", change=change))
        if quirks.CUTS_PROMPTS in self._quirks:
            enforcement.enforce_whole_prompt(model.name, self._request, response)
        return self._with_written_calls(response)

    async def _send(self) -> ChatResponse:
        model, request = self._model, self._to_send(self._quirks)
        filled, dialect = with_credentials(request), self._dialect(self._quirks)
        protocol = PROTOCOLS[dialect.api]
        self._parameters = self._parameters_of(filled, self._quirks)
        # Another program would get such a call as text, so its rerun shows text too.
        may_call = request.tools and request.settings.tool_choice != "none" and not request.verbatim
        self._holder = CallHolder(self._sink, may_be_call=bool(may_call))
        answer = AnswerBuffer(self._holder, request.settings.stop_sequences or ())
        outer = gate.current_step()
        asked = outer.input if outer else None
        is_outer = isinstance(asked, ChatInput | InferenceInput) and asked.request == request
        native = {ollama.context_quirk(self._context)} if self._context else set()
        recorded = HttpInput(
            api=dialect.api,
            origin=model.origin,
            quirks=tuple(sorted(self._quirks | native)),
            parameters=self._parameters,
            request=None if is_outer else request,  # a model that wraps this one has its own way
        )
        body = encode_body(filled, dialect, self._parameters)
        reply, endpoint = protocol.reader(request, answer, model.origin), model.endpoint
        path = protocol.path(endpoint.address.url, model.name, self._streams(self._quirks))
        if request.verbatim and request.verbatim.headers:
            endpoint = endpoint.with_features(request.verbatim.headers)
        if self._context:
            body, reply = ollama.native_bytes(body, self._context), ollama.NativeReply(reply)
            endpoint, path = endpoint.above("/v1"), ollama.PATH
        response = await attempt(endpoint, path, body, reply, recorded)
        if not answer.was_cut:
            return response
        if "stop" in self._parameters:
            gate.note(AdaptedNote(parameter="stop", change="ignored, so the answer is cut here"))
        return _stopped(response)

    def _with_written_calls(self, response: ChatResponse) -> ChatResponse:
        assert self._holder
        message = response.message
        is_whole = response.finish_reason in (None, "stop") and not message.tool_calls
        may_be_call = self._holder.is_holding and is_whole
        if may_be_call and (calls := written_calls(message.text, self._request.tools)):
            change = "written as text, which the server did not parse, and read as a call"
            gate.note(AdaptedNote(parameter="tool call", change=change))
            message = replace(message, text="", tool_calls=calls)
            return replace(response, message=message, finish_reason="tool_calls")
        self._holder.release()
        return response

    def _adapt(self, error: AttemptError) -> bool:
        if self._context and self._adapt_context(error):
            return True
        refused = self._body(self._quirks)
        for change in self._adaptations(error):
            changed = self._quirks ^ {change.quirk}
            if changed not in self._tried and self._body(changed) != refused:
                self._tried.add(changed)
                if change.lasting:
                    word = quirks.to_remember(change.quirk, self._request, self._quirks)
                    self._learnt[change.quirk] = (
                        f"{change.quirk}@{change.case}" if change.case else word
                    )
                self._quirks = changed
                gate.note(AdaptedNote(parameter=change.parameter, change=change.change))
                return True
        return False

    def _adaptations(self, error: AttemptError) -> list[quirks.Adaptation]:
        api = self._dialect(self._quirks).api
        if api == "chat" and self._may_change_api and needs_responses(error):
            return [quirks.Adaptation("api", "sent to Responses", quirks.ONLY_RESPONSES)]
        return PROTOCOLS[api].adaptations(error, self._request, self._parameters, self._quirks)

    @property
    def _may_change_api(self) -> bool:
        """Another program's request has parts that only its own API can carry."""
        return self._model.may_change_api and not self._request.verbatim

    def _context_to_ask(self) -> int:
        """Return the context to ask of Ollama's own API, or 0 where that is not the way."""
        model = self._model
        is_ollama = quirks.CUTS_PROMPTS in self._quirks and quirks.NO_OLLAMA_API not in self._quirks
        if not is_ollama or self._dialect(self._quirks).api != "chat" or self._request.verbatim:
            return 0
        if given := ollama.given_context(model.extra_body):
            return given
        wanted = max(ollama.context_for(self._request) or 0, model.ollama_context)
        return min(wanted, model.context_window or wanted)

    def _adapt_context(self, error: AttemptError) -> bool:
        if error.status in (404, 405):  # a gateway in front of it may pass on /v1 alone
            self._context = 0
            self._quirks |= {quirks.NO_OLLAMA_API}
            self._learnt[quirks.NO_OLLAMA_API] = quirks.NO_OLLAMA_API
            return True
        model, most = self._model, self._first_context * _MOST_CONTEXT_GROWTH
        most = ollama.given_context(model.extra_body) or min(most, model.context_window or most)
        if error.code != "context_length" or self._context >= most:
            return False
        self._context = min(2 * self._context, most)
        return True

    def _dialect(self, known: quirks.Quirks) -> Dialect:
        has_moved = quirks.ONLY_RESPONSES in known and self._may_change_api
        api = "responses" if has_moved else self._model.endpoint.protocol.name
        return Dialect(api, self._model.origin, known)

    def _parameters_of(self, request: ChatRequest, known: quirks.Quirks) -> JsonObject:
        """Return the body without its messages and tools. None in `extra_body` takes a key out."""
        dialect = self._dialect(known)
        made = parameters_of(request, dialect, self._streams(known))
        return _merged(made, self._model.extra_body, PROTOCOLS[dialect.api])

    def _streams(self, known: quirks.Quirks) -> bool:
        is_wanted = self._request.verbatim.stream if self._request.verbatim else True
        return is_wanted and self._model.stream and quirks.NO_STREAM not in known

    def _body(self, known: quirks.Quirks) -> tuple[bytes, bool]:
        request = self._to_send(known)
        body = encode_body(request, self._dialect(known), self._parameters_of(request, known))
        return body, self._streams(known)  # which some protocols say in the path

    def _to_send(self, known: quirks.Quirks) -> ChatRequest:
        """A server that cannot be told to call no tool is offered none."""
        request = self._request
        if request.settings.tool_choice == "none" and quirks.without("tool_choice") in known:
            return replace(request, tools=())
        return request


def _stopped(response: ChatResponse) -> ChatResponse:
    """Take out the rest of what a server that had stopped at the sequence would not have sent."""
    logprobs: list[TokenLogprobs] = []
    written = "".join(item.token for item in response.logprobs)
    left = max(written.find(response.message.text), 0) + len(response.message.text)
    for item in response.logprobs:
        if left > 0:
            logprobs.append(item)
        left -= len(item.token)
    message = replace(response.message, tool_calls=())
    return replace(response, message=message, finish_reason="stop", logprobs=tuple(logprobs))


def _merged(body: JsonObject, extra: JsonObject, protocol: WireProtocol) -> JsonObject:
    merged = dict(body)
    for given, value in extra.items():
        key = protocol.key_in(merged, given)
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value, protocol)
        else:
            merged[key] = value
    return merged
