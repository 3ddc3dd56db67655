"""What Chat Completions and Responses share. Programs mix their spellings, so both are read."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat, ToolSpec, Usage
from workbench.core.json_fields import as_count, as_number, as_object, as_objects, as_text, as_texts
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import Message, SystemMessage
from workbench.protocols.failures import AttemptError
from workbench.protocols.google_errors import classify_google_error
from workbench.protocols.hosted import host_of
from workbench.protocols.interface import Addressed, HostedTool, WireProtocol
from workbench.protocols.messages import parse_embedded, read_messages, text_of

_SYSTEM_KEYS = ("instructions", "system")
_HOSTED_KEYS = ("web_search_options", "data_sources")
_SERVER_KEYS = ("server_url", "connector_id", "tunnel_id", "endpoint")


class OpenAiProtocol(WireProtocol):
    """The reading of a request, and where its model and its system prompt stand."""

    content_keys = ("tools", "functions", *_SYSTEM_KEYS)
    tool_settings = ("tool_choice", "parallel_tool_calls", "function_call")
    synonyms = (("max_tokens", "max_completion_tokens"), ("seed", "random_seed"))
    uncompared_keys = frozenset(
        {"stream", "stream_options", "user", "metadata", "safety_identifier", "prompt_cache_key"}
    )

    def addressed(self, path: str, body: JsonObject) -> Addressed:
        deployment = path.partition("/deployments/")[2].partition("/")[0]  # Azure's
        return Addressed(as_text(body.get("model")) or deployment, bool(body.get("stream")))

    def classify(self, error: AttemptError) -> None:
        classify_google_error(error)

    def read_frame(self, frame: JsonObject) -> ChatRequest:
        text = text_of(frame.get("instructions") or frame.get("system"))
        return request_of((SystemMessage(text),) if text else (), frame)

    def read_history(
        self, items: Json, after: tuple[Message, ...], origin: str | None
    ) -> tuple[Message, ...]:
        return read_messages(items, after=after, origin=origin, api=self.name)

    def hosted_tools(self, frame: JsonObject) -> list[HostedTool]:
        listed = [tool for tool in as_objects(frame.get("tools")) if _tool(tool) is None]
        listed += as_objects(frame.get("data_sources"))
        found = [HostedTool(as_text(tool.get("type")) or "tool", _server(tool)) for tool in listed]
        return found + [HostedTool("web_search")] * (frame.get("web_search_options") is not None)

    def without_hosted_tools(self, frame: JsonObject) -> JsonObject:
        kept = {key: value for key, value in frame.items() if key not in _HOSTED_KEYS}
        return self._keeping_tools(kept, _tool)

    def custom_tools(self, frame: JsonObject) -> list[str]:
        custom = (tool for tool in as_objects(frame.get("tools")) if tool.get("type") == "custom")
        return [spec.name for spec in map(_tool, custom) if spec]

    def forced_tools(self, frame: JsonObject) -> list[str]:
        choice = as_object(frame.get("tool_choice") or frame.get("function_call"))
        allowed = as_objects((as_object(choice.get("allowed_tools")) or choice).get("tools"))
        return [spec.name for spec in map(_tool, allowed or [choice]) if spec]


def system_in_frame(request: ChatRequest) -> tuple[JsonObject, Sequence[Message]]:
    """We send a system prompt in the history, unless it stood beside that when it was recorded."""
    frame = request.verbatim.body if request.verbatim else {}
    key = next((key for key in _SYSTEM_KEYS if frame.get(key)), None)
    match request.messages:
        case [SystemMessage(text=text, verbatim=None), *rest] if key:
            return {key: text}, rest
    return {}, request.messages


def written_usage(usage: Usage | None, sent: str, received: str) -> JsonObject | None:
    if usage is None:
        return None
    details = {
        f"{sent}_tokens_details": without_blanks(
            cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens
        ),
        f"{received}_tokens_details": without_blanks(reasoning_tokens=usage.reasoning_tokens),
    }
    counts = {f"{sent}_tokens": usage.input_tokens, f"{received}_tokens": usage.output_tokens}
    return {**counts, "total_tokens": usage.total_tokens, **without_blanks(**details)}


def split_text(text: str, pieces: Sequence[str]) -> Sequence[str]:
    return pieces if "".join(pieces) == text else [text] if text else []


def _server(tool: JsonObject) -> str | None:
    fields = {**tool, **as_object(tool.get("parameters"))}
    named = next(filter(None, (as_text(fields.get(key)) for key in _SERVER_KEYS)), None)
    return named and host_of(named)


def request_of(messages: tuple[Message, ...], parameters: JsonObject) -> ChatRequest:
    """Return a request with the tools, settings and format in `parameters`, of either API."""
    tools = map(_tool, as_objects(parameters.get("tools") or parameters.get("functions")))
    return ChatRequest(
        messages, tuple(filter(None, tools)), _settings(parameters), _format(parameters)
    )


def _tool(tool: JsonObject) -> ToolSpec | None:
    function = as_object(tool.get("function")) or as_object(tool.get("custom")) or tool
    if not (name := as_text(function.get("name"))):
        return None
    spec = name, as_text(function.get("description"))
    schema = as_object(parse_embedded(function.get("parameters") or function.get("input_schema")))
    return ToolSpec(*spec, schema) if schema else ToolSpec(*spec)


def _settings(body: JsonObject) -> ChatSettings:
    limits = (body.get(key) for key in ("max_completion_tokens", "max_output_tokens", "max_tokens"))
    effort = body.get("reasoning_effort") or as_object(body.get("reasoning")).get("effort")
    top = as_count(body.get("top_logprobs"))
    return ChatSettings(
        temperature=as_number(body.get("temperature")),
        top_p=as_number(body.get("top_p")),
        max_tokens=as_count(next(filter(None, limits), None)),
        presence_penalty=as_number(body.get("presence_penalty")),
        frequency_penalty=as_number(body.get("frequency_penalty")),
        stop_sequences=as_texts(body.get("stop") or body.get("stop_sequences")) or None,
        seed=body["seed"] if type(body.get("seed")) is int else None,
        user=as_text(body.get("user")) or None,
        reasoning_effort=as_text(effort) or None,
        tool_choice=_tool_choice(body.get("tool_choice")),
        top_logprobs=0 if top is None and body.get("logprobs") is True else top,
    )


def _tool_choice(choice: Json) -> str | None:
    """A neutral request cannot name the tool that must be called, only that one must."""
    if type(choice) is dict:
        mode = as_object(choice.get("allowed_tools")).get("mode") or choice.get("mode")
        choice = mode or choice.get("type") or "required"
    if not choice:
        return None
    return str(choice) if choice in ("auto", "none") else "required"


def _format(body: JsonObject) -> ResponseFormat | None:
    wanted = as_object(body.get("response_format") or as_object(body.get("text")).get("format"))
    if wanted.get("type") not in ("json_object", "json_schema"):
        return None
    named = as_object(wanted.get("json_schema")) or wanted
    return ResponseFormat(
        as_object(named.get("schema")) or None, as_text(named.get("name")) or "answer"
    )
