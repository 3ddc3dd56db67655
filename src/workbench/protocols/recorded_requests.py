"""What stands between another program's recorded request and sending it again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.core.chat import ChatRequest
from workbench.core.credentials import find_credentials, hide_credentials
from workbench.core.errors import ReplayError
from workbench.core.jsondata import Json
from workbench.core.messages import Message, ToolMessage, UserMessage
from workbench.core.secrets import PLACEHOLDER
from workbench.core.text import one_line
from workbench.protocols.dialect import Dialect
from workbench.protocols.registry import PROTOCOLS, protocol_named

_LIKE_A_KEY = "0a1b2c3d4e5f6a7b8c9d0e1f2a3b4c5d"


def side_effects(request: ChatRequest) -> list[str]:
    """Say what the provider would do for `request` beyond answering it."""
    if (sent := request.verbatim) is None:
        return []
    protocol = protocol_named(sent.api)
    effects = [
        f"let the hosted tool {one_line(tool.name, 40)} reach {one_line(tool.server, 120)}"
        for tool in protocol.hosted_tools(sent.body)
        if tool.server
    ]
    if stored := protocol.written_to(sent.body):
        effects.append(f"add to the conversation {one_line(stored, 80)}, which the provider stores")
    return effects


def resending_refused(effect: str) -> ReplayError:
    return ReplayError(
        f"Sending this request again would {effect}. Pass --run-tools, or run at a terminal and "
        "answer yes.",
        code="tool_not_allowed",
    )


def missing_credentials(request: ChatRequest) -> dict[str, str]:
    """Return each place whose credential stayed out of the trace, with what stands there now."""
    found: dict[str, str] = {}
    _filled(request, found.setdefault)
    return found


def with_credentials(request: ChatRequest) -> ChatRequest:
    """Return `request` as it goes out, or refuse if the user has not cleared it for that."""
    if (sent := request.verbatim) is None:
        return request
    if sent.cleared is None and (effects := side_effects(request)):
        raise resending_refused(effects[0])

    def given(place: str, hidden: str) -> str:
        if not (value := (sent.cleared or {}).get(place)):
            raise ReplayError(
                f"The request had a credential at {one_line(place, 120)}, which the trace does not "
                "hold. Run `workbench replay --live` at a terminal, which asks for it.",
                code="credential_missing",
            )
        return value

    filled = _filled(request, given)
    # From now on they are hidden wherever an answer or an error repeats them.
    hide_credentials([filled.verbatim and filled.verbatim.body, *(sent.cleared or {}).values()])
    return filled


def has_hosted_tools(request: ChatRequest) -> bool:
    sent = request.verbatim
    return bool(sent and sent.api in PROTOCOLS and PROTOCOLS[sent.api].hosted_tools(sent.body))


def without_hosted_tools(request: ChatRequest) -> ChatRequest:
    if (sent := request.verbatim) is None:
        return request
    body = protocol_named(sent.api).without_hosted_tools(sent.body)
    return replace(request, verbatim=replace(sent, body=body))


def translated(request: ChatRequest, model: str) -> tuple[ChatRequest, list[str]]:
    """Return `request` for a model of another protocol, and the keys that this leaves out."""
    if (sent := request.verbatim) is None:
        return request, []
    protocol = protocol_named(sent.api)
    if hosted := protocol.hosted_tools(sent.body):
        raise ReplayError(
            f"The request has the hosted tool {one_line(hosted[0].name, 40)}, which {model} cannot "
            f'run. Choose a model with api = "{sent.api}", or switch tools off.',
            code="not_rerunnable",
        )
    if sent.held and sent.held.root:
        raise ReplayError(
            f"The request continues {one_line(' and '.join(sent.held.root), 80)}, whose messages "
            f'the trace does not hold. Choose a model with api = "{sent.api}" on the same server.',
            code="not_rerunnable",
        )
    read = replace(protocol.read_frame(sent.body), verbatim=sent)
    ours = protocol.parameters(read, Dialect(sent.api, sent.model, frozenset()), sent.stream)
    carried = {protocol.history_key, *protocol.content_keys, *protocol.history_pointers}
    carried |= protocol.uncompared_keys
    carried.update(name for names in protocol.synonyms if ours.keys() & names for name in names)
    forced = protocol.forced_tools(sent.body)
    tools = tuple(tool for tool in request.tools if not forced or tool.name in forced)
    left_out = [
        place
        for key, value in protocol.usual_spelling(sent.body).items()
        if key not in carried
        for place in _lacking(key, value, ours.get(key))
    ]
    return replace(request, tools=tools, verbatim=None), left_out


def _lacking(key: str, sent: Json, ours: Json) -> list[str]:
    if type(sent) is dict and type(ours) is dict:
        return [f"{key}.{name}" for name, value in sent.items() if value and name not in ours]
    return [key] if ours is None and sent is not None else []


def _filled(request: ChatRequest, fill: Callable[[str, str], str]) -> ChatRequest:
    if (sent := request.verbatim) is None:
        return request

    def probe(value: Json) -> Json:
        if type(value) is dict:
            return {key: probe(item) for key, item in value.items()}
        if type(value) is list:
            return [probe(item) for item in value]
        return value.replace(PLACEHOLDER, _LIKE_A_KEY) if type(value) is str else value

    def walk(value: Json, hidden: Json, place: str) -> Json:
        """A placeholder counts where a key would be hidden, and not in a prompt that quotes one."""
        if type(value) is dict:
            return {k: walk(v, hidden[k], f"{place}.{k}".lstrip(".")) for k, v in value.items()}
        if type(value) is list:
            return [walk(item, hidden[at], f"{place}[{at}]") for at, item in enumerate(value)]
        is_missing = type(value) is str and PLACEHOLDER in value and PLACEHOLDER in hidden
        return fill(place, value) if is_missing else value

    def linked(message: Message) -> Message:
        if not isinstance(message, UserMessage | ToolMessage):
            return message
        attachments = tuple(
            replace(item, url=fill(f"the link {item.url}", item.url))
            if item.url and PLACEHOLDER in item.url
            else item
            for item in message.attachments
        )
        is_same = attachments == message.attachments
        return message if is_same else replace(message, attachments=attachments)

    body = walk(sent.body, find_credentials(probe(sent.body))[0], "")
    messages = tuple(map(linked, request.messages))
    return replace(request, messages=messages, verbatim=replace(sent, body=body))
