"""Everything that is known of one step, as the pages of a viewer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import UNSET
from rich.padding import Padding
from rich.text import Text

from workbench.core.chat import HostedCall
from workbench.core.errors import WorkbenchError
from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.notes import (
    AdaptedNote,
    DebuggerNote,
    FallbackNote,
    HookChange,
    HookNote,
    OutputNote,
    ScopeNote,
    WarningNote,
)
from workbench.core.sources import Source
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    HttpStep,
    PromptStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.reports.diff import render_change
from workbench.traces.changes import Change
from workbench.tui.dialogs.viewer import Page
from workbench.tui.inspector.passages import explanation_page
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.items import (
    SPACE,
    field,
    heading,
    json_items,
    message_items,
    section,
    text_items,
    value_items,
)
from workbench.tui.widgets.step_text import styled
from workbench.tui.widgets.strips import MUTED, Target
from workbench.view.agents import decision_lines, figures
from workbench.view.figures import dollars, duration, plural, tokens
from workbench.view.steps import is_answer_of
from workbench.view.turns import gist, json_text, whole_text


def pages(step: Step) -> list[Page]:
    record = {"input": step.input.data(), "output": step.output.data()}
    raw = Page("JSON", lambda: json_items(record), lambda: json_text(record))
    if isinstance(step, ChatStep):
        return [
            Page("Request", lambda: _request(step), lambda: json_text(step.request)),
            Page("Wire", lambda: _wire(step), lambda: json_text(_last_body(step))),
            Page("Response", lambda: _response(step), lambda: json_text(step.response)),
        ]
    if isinstance(step, RetrievalStep) and step.status == "ok":
        return [explanation_page(step), raw]
    if isinstance(step, HttpStep):
        return [Page("Wire", lambda: _attempt(step), lambda: json_text(_body(step))), raw]
    return [Page("Step", lambda: _overview(step), lambda: gist(step)), raw]


def hosted_pages(chat: ChatStep, target: Target) -> list[Page]:
    """Return the page of the hosted call or the citations that `target` points at, if it does."""
    if target.part == "hosted":
        call = chat.hosted_calls[int(target.key)]
        return [Page("Hosted tool", lambda: _hosted(call), lambda: call.result or json_text(call))]
    if target.part == "citation":
        cited = [chat.citations[int(target.key)]] if target.key else chat.citations
        places = "\n".join(source.location for source in cited)
        return [Page("Cited", lambda: _citations(cited), lambda: places)]
    return []


def _hosted(call: HostedCall) -> Iterator[Item]:
    yield from (heading(call.name, "run by the provider", "cyan"), *value_items(call.arguments))
    yield SPACE
    if call.result is None:
        yield from (hint("It failed." if call.failed else "The reply has no result."), SPACE)
    yield from _section("It failed" if call.failed else "Its result", call.result)


def _citations(cited: Sequence[Source]) -> Iterator[Item]:
    for source in cited:
        yield heading("Cited", source.heading or "", "magenta")
        yield from (*text_items(source.location, MUTED), *text_items(source.text), SPACE)


def _overview(step: Step) -> Iterator[Item]:
    yield from _facts(step)
    match step:
        case ToolStep():
            execution = ToolExecution.of(step)
            yield from _section("Arguments", execution.arguments)
            if step.output.result != execution.result:
                yield from _section("The tool returned", step.output.result)
            yield from _section("The model got", execution.result)
        case GuardrailStep() if step.end:
            verdict = GuardrailVerdict.of(step)
            yield from _section(f"Verdict: {verdict.outcome}", verdict.message or "")
            yield from _section(f"Checked {verdict.stage}, attempt {verdict.attempt}", verdict.text)
            yield from _section("Rewritten as", step.output.text)
            yield from _section("The model was told", step.output.instruction)
        case DecisionStep() if step.status == "ok":
            yield from (*(Item(styled(line)) for line in decision_lines(step)), SPACE)
            yield from _section("Input", step.input.input)
            yield from _section("Settings", step.input.data().get("settings"))
            yield field("model", step.output.model or step.input.model)
        case AgentStep():
            yield from _agent(step)
        case _:
            for name, value in (*step.input.data().items(), *step.output.data().items()):
                if name == "messages":
                    yield from message_items(value)
                elif value not in (None, "", {}, []):
                    yield from _section(name.replace("_", " ").capitalize(), value)
    if written := step.noted(OutputNote):
        title = "Output of calls that ran at the same time" if written[0].shared else "It printed"
        yield from (heading(title), *text_items("".join(note.text for note in written)), SPACE)
    yield from _changes([step])


def _agent(step: AgentStep) -> Iterator[Item]:
    for name, value in step.input.data().items():
        if name != "arguments":
            yield field(name.replace("_", " "), value)
    yield field("in all", figures(step) or "nothing")
    yield SPACE
    yield from _section("Skipped", step.output.skipped)
    for key, value in step.input.arguments.items():
        yield from _section(f"Read {key}", value)
    yield from _section("Answer", step.output.value)
    for write in step.noted(ScopeNote):
        if not is_answer_of(step, write):
            yield from _section(f"Wrote {write.key}", write.value)


def _facts(step: Step) -> Iterator[Item]:
    status = step.status if step.end else "not ended"
    yield field("status", f"{status}, from the recording" if step.reused else status)
    yield field("time", duration(step.seconds))
    if step.usage:
        yield field("tokens", tokens(step.usage))
    if step.cost is not None:
        yield field("cost", dollars(step.cost))
    yield SPACE
    if step.error:
        yield heading("Error", step.error.code, "red")
        yield from (*text_items(step.error.traceback or step.error.message), SPACE)


def _section(title: str, value: Json) -> Iterator[Item]:
    if value is not None and value is not UNSET:
        yield from (heading(title), *value_items(value), SPACE)


def _request(chat: ChatStep) -> Iterator[Item]:
    request = chat.request
    yield field("model", chat.input.model)
    for name, value in request.settings.as_json().items():
        yield field(name, value)
    yield field("tools", ", ".join(tool.name for tool in request.tools) or "none")
    yield SPACE
    owner = chat.parent
    prompts = owner.children_of(PromptStep) if owner else []
    yield from _changes([*prompts, *([owner] if owner else []), chat])
    yield from message_items(request.messages)
    for tool in request.tools:
        body = (*text_items(tool.description), *json_items(tool.parameters))
        yield from section(f"offered: {tool.name}", "", "cyan", tool.description, body)
    if request.response_format:
        yield from _section("Response format", request.response_format.schema or "any JSON object")


def _changes(steps: list[Step]) -> Iterator[Item]:
    """Yield what hooks changed and what was adapted to the server."""
    for event in (event for step in steps for event in step.notes):
        match event.note:
            case HookNote(hook, point, changes):
                yield heading(f"Changed by hook {hook}", point, "yellow")
                yield from _before_and_after(changes)
            case DebuggerNote("edited_request", changes=changes):
                yield heading("Edited in the debugger", "below is what the program sent", "yellow")
                yield from _before_and_after(changes)
            case AdaptedNote(parameter, made):
                yield heading("Adapted to the server", colour="yellow")
                yield from text_items(f"{parameter}: {made}")
            case FallbackNote(failed, model, reason):
                yield heading("Fallback", colour="yellow")
                yield from text_items(f"{failed} failed ({reason}), so {model} was asked.")
            case WarningNote(message):
                yield from (heading("Warning", colour="yellow"), *text_items(message))
            case _:
                continue
        yield SPACE


def _before_and_after(changes: tuple[HookChange, ...]) -> Iterator[Item]:
    for change in changes:
        yield from text_items(change.path, MUTED)
        texts = Change(change.path, whole_text(change.before), whole_text(change.after))
        yield Item(Padding(render_change(texts), (0, 0, 0, 2)))


def _response(chat: ChatStep) -> Iterator[Item]:
    yield from _facts(chat)
    for note in chat.noted(DebuggerNote):
        if note.action in ("edited_reply", "wrote_reply"):
            yield heading("Edited in the debugger", "below is what the program got", "yellow")
            yield from (*_before_and_after(note.changes), SPACE)
    if response := chat.response:
        yield field("answered by", response.model or chat.input.model)
        yield field("finish reason", response.finish_reason)
        yield field("first token", duration(chat.seconds_to_first_token))
        yield from (SPACE, *message_items([response.message]))
        for call in response.hosted_calls:
            yield from _hosted(call)
        yield from _citations(response.citations)
    elif chat.pieces:
        yield from _section(
            f"Streamed so far: {plural(len(chat.pieces), 'piece')}", chat.streamed()
        )


def _attempts(chat: Step) -> list[HttpStep]:
    return Invocation(chat).steps(HttpStep)


def _wire(chat: Step) -> Iterator[Item]:
    attempts = _attempts(chat)
    if not attempts:
        why = "it was answered from a recording" if chat.reused else "this model recorded none"
        yield hint(f"There is no HTTP request: {why}.")
    for attempt in attempts:
        yield from _attempt(attempt)


def _attempt(http: HttpStep) -> Iterator[Item]:
    purpose = f"{http.parent.name}: " if http.parent and http.parent.name else ""
    address = http.input.url or http.name
    status = http.output.status or http.status
    yield heading(f"{purpose}{http.input.method} {address}", f"{status} · {duration(http.seconds)}")
    if http.error:
        yield from text_items(http.error.message, "red")
    yield from value_items(_body(http))
    yield Item(Text())


def _last_body(chat: Step) -> Json:
    attempts = _attempts(chat)
    return _body(attempts[-1]) if attempts else None


def _body(http: HttpStep) -> Json:
    from workbench.models.wire.rebuild import wire_body

    try:
        return wire_body(http)
    except WorkbenchError as error:
        return str(error)
