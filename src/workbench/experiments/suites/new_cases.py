"""Making a case, and its recording, from a turn of a trace or from a conversation."""

from __future__ import annotations

import hashlib
import mimetypes
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from workbench.core.concurrency import run_sync
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ConfigError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import Attachment, Message, UserMessage
from workbench.core.notes import EditedNote
from workbench.core.secrets import redact
from workbench.core.steps import FunctionStep, MemoryStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.experiments.suites.case import RECORDINGS, Case, shown_path
from workbench.experiments.suites.case_text import case_text
from workbench.experiments.suites.checks import answer_of
from workbench.experiments.suites.credentials import placeholders_for, without_credentials
from workbench.experiments.suites.format import (
    FORMAT_VERSION,
    CaseTable,
    Shared,
    SuiteTable,
    merged,
)
from workbench.experiments.suites.recordings import own_turns, write_recording
from workbench.experiments.suites.results import Outcome
from workbench.experiments.suites.suite_files import SUITES, build_case, named_tables, read_suite
from workbench.experiments.suites.tool_calls import asked_calls
from workbench.experiments.suites.update import require_outcome
from workbench.project.config.tables import parse_table
from workbench.project.loading.targets import refuse_paths
from workbench.project.overrides import recorded_overrides
from workbench.project.prints import diverted_prints
from workbench.project.project import Project
from workbench.project.prompt_history import lasting_name
from workbench.rerun.subjects import allowed_target, has_assistant, user_input
from workbench.rerun.values import holds_words
from workbench.storage.files import explained, read_text, rewrite_text, write_atomically
from workbench.traces.file import Trace
from workbench.traces.jsontext import map_strings

SAVED = "saved.toml"
_NEW_SUITE = f"# `workbench test` checks these cases offline.\nversion = {FORMAT_VERSION}\n"
_SHORT_ANSWER = 40
_REJECTIONS = ("input_rejected", "flagged")


def add_case(project: Project, trace: Trace, contains: str | None = None) -> Path:
    """Keep the last turn of `trace` as a case, and return the suite that it is in."""
    return add_turn(
        project, trace, own_turns(trace)[-1], contains=[contains] if contains else []
    ).suite


def add_turn(
    project: Project,
    trace: Trace,
    turn: Step,
    *,
    suite: Path | None = None,
    name: str | None = None,
    contains: Sequence[str] = (),
    target: str | None = None,
    description: str = "",
    fault: str | None = None,
) -> Case:
    """Append a case to a suite, whose own text stays as it is. `target` names the turn's code.

    With `fault`, which may be empty, the turn is known to be wrong, and its case is to fail.
    """
    if turn.status in ("cancelled", "running"):
        raise UsageError(
            "This turn did not finish, so it makes no case. Run it again first.", code="no_case"
        )
    path = _suite_path(project, suite)
    placeholders = placeholders_for(trace := trace.only(turn))
    placeholders.learn_data([name, description, *contains])
    wanted = _wanted_outcome(Invocation(turn), contains) if fault is None else "failed"
    trace = without_credentials(trace, placeholders)
    turn = trace.tree.roots[0]
    name, contains = name and placeholders.hide(name), list(map(placeholders.hide, contains))
    files: dict[Path, bytes] = {}
    keys = _subject(project, turn, target, path, files)
    keys = without_blanks(description=placeholders.hide(description) or None) | keys
    if fault is None:
        keys["expect"] = expected_of(Invocation(turn), contains)
    else:
        keys["expect"] = _not_again(Invocation(turn), placeholders.hide(fault))
    to_check = wanted if placeholders.found else None
    return append_case(project, path, name, _title(turn), keys, trace, files, to_check)


def add_conversation(
    project: Project,
    trace: Trace,
    *,
    suite: Path | None = None,
    name: str | None = None,
    contains: Sequence[str] = (),
) -> Case:
    """Append one case with all the turns of `trace`. `contains` is for the last answer."""
    # A turn that was stopped before any tool ran left nothing that a later one was sent.
    turns = [turn for turn in own_turns(trace) if turn.status != "cancelled" or _wrote(turn)]
    if not turns or any(turn.status in ("cancelled", "running") for turn in turns):
        raise UsageError(
            "A turn did not finish, so the conversation makes no case. Keep the turns before it.",
            code="no_case",
        )
    path = _suite_path(project, suite)
    placeholders = placeholders_for(trace := trace.only(*turns))
    placeholders.learn_data([name, *contains])
    words = [()] * (len(turns) - 1)
    outcomes = set(map(_wanted_outcome, map(Invocation, turns), [*words, contains]))
    wanted: Outcome = "failed" if "failed" in outcomes else "passed"
    trace = without_credentials(trace, placeholders)
    name, contains = name and placeholders.hide(name), list(map(placeholders.hide, contains))
    files: dict[Path, bytes] = {}
    shared: JsonObject = {}
    tables = []
    for number, (turn, own) in enumerate(zip(trace.tree.roots, [*words, contains], strict=True), 1):
        keys = _subject(project, turn, None, path, files)
        if "input" not in keys:
            raise UsageError(
                f"Turn {number} is not a message to an assistant of this project, so the turns "
                "make no conversation. Keep them one by one, or a program's with --command.",
                code="no_case",
            )
        table = {key: keys.pop(key) for key in ("input", "attachments", "stubs")}
        tables.append(without_blanks(**table, expect=expected_of(Invocation(turn), own)))
        shared = shared or keys
        for key in sorted((keys.keys() | shared.keys()) - {"history", "conversation"}):
            if keys.get(key) != shared.get(key):
                raise UsageError(
                    f"Turn {number} ran with another {key!r} than turn 1, and a case has one "
                    "for all its turns. Keep the turns before it, or each on its own.",
                    code="no_case",
                )
    title, to_check = _title(trace.tree.roots[0]), wanted if placeholders.found else None
    return append_case(
        project, path, name, title, shared | {"turns": tables}, trace, files, to_check
    )


def _wrote(turn: Step) -> bool:
    return any(isinstance(step, MemoryStep) and step.name == "write" for step in turn.walk())


def _suite_path(project: Project, suite: Path | None) -> Path:
    path = suite or project.root / SUITES
    return (path if path.suffix and not path.is_dir() else path / SAVED).resolve()


def append_case(
    project: Project,
    suite: Path | None,
    name: str | None,
    title: str,
    keys: JsonObject,
    trace: Trace,
    files: dict[Path, bytes] | None = None,
    wanted: Outcome | None = None,
) -> Case:
    """Write a case and its recording, unless it lacks the `wanted` outcome offline."""
    path = _suite_path(project, suite)
    name = name and unicodedata.normalize("NFC", name)  # as it will be read back
    with explained("write", project.state):
        project.state.mkdir(parents=True, exist_ok=True)
    with FileLock(project.state / "suites.lock"):
        old = read_text(path) if path.exists() else _NEW_SUITE
        table = read_suite(path) if path.exists() or path.suffix != ".toml" else SuiteTable()
        taken = {taken for _, taken, _ in named_tables(project, path, table)}
        if name in taken:
            raise UsageError(f"{shown_path(path)} has a case named {name!r}. Give another --name.")
        name = name or _free_name(title, taken)
        keys = map_strings({"name": name, **_against(project, table, keys)}, _storable)
        added = case_text(keys)
        _refuse_unreadable(path, old + added)
        own = parse_table(CaseTable, tomllib.loads(added)["cases"][0], "The new case")
        with _written(files or {}):
            case = build_case(project, path, keys["name"], merged(table, own))
            if wanted:
                with diverted_prints():
                    run_sync(require_outcome(project, case, trace, wanted))
        # The recording comes first, so that an interruption leaves no case without one.
        write_recording(case.recording, trace.events)
        rewrite_text(path, old + added)
    return case


def _wanted_outcome(invocation: Invocation, contains: Sequence[str]) -> Outcome:
    """A turn that shows a fault is kept as a case that fails."""
    if error := invocation.error or invocation.incomplete:
        return "passed" if error.code in _REJECTIONS and not contains else "failed"
    has_words = all(holds_words(answer_of(invocation) or "", words) for words in contains)
    return "passed" if has_words else "failed"


@contextmanager
def _written(files: dict[Path, bytes]) -> Iterator[None]:
    """Write the attachments, and take the new ones back if the case is refused."""
    new = [file for file in files if not file.exists()]
    try:
        for file, data in files.items():
            write_atomically(file, data)
        yield
    except UsageError:
        for file in new:
            file.unlink(missing_ok=True)
        raise


def _subject(
    project: Project, turn: Step, target: str | None, suite: Path, files: dict[Path, bytes]
) -> JsonObject:
    """A trace never causes an import, and never chooses a server: see `recorded_overrides`."""
    keys: JsonObject
    arguments = Invocation(turn).input.arguments
    if target := target or allowed_target(project, turn):
        refuse_paths(project, target, arguments)
        given = {name: value for name, value in arguments.items() if value is not None}
        keys = {"target": lasting_name(project, target), "variables": given}
    elif has_assistant(project, turn):
        asked = user_input(turn)
        keys = {
            "input": asked.text,
            "assistant": Invocation(turn).input.assistant,
            "attachments": [_attachment(item, suite, files) for item in asked.attachments],
            "conversation": _named_conversation(turn),
            "variables": dict(Invocation(turn).overrides.variables),
        }
    elif any(call.request for call in Invocation(turn).chat_calls):
        return {"as_recorded": True}
    else:
        raise UsageError(
            f"{one_line(turn.name)!r} asked no chat model itself, so its messages make no case. "
            "Name its code with --target module:object.method.",
            code="no_case",
        )
    overrides = recorded_overrides(project, turn)
    reads = [step for step in turn.walk() if isinstance(step, MemoryStep) and step.name == "read"]
    history = (reads[0].output.messages or ()) if reads else ()
    return keys | {
        "model": overrides.model,
        "system": overrides.system,
        "prompt": lasting_name(project, overrides.prompt) if overrides.system is None else None,
        "tools": overrides.tools_on,
        "memory": overrides.memory_on,
        "rag": overrides.retrieval_on,
        "tools_off": sorted(overrides.tools_off or ()),
        "set": {key: "" if value is None else value for key, value in overrides.keys.items()},
        **{k: v for k, v in overrides.settings.as_json().items() if k in Shared.DEFAULTS},
        "history": [_message(message, suite, files) for message in history],
        "stubs": _edited_results(turn),
    }


def _named_conversation(turn: Step) -> str | None:
    """An id that we made up says nothing to a reader, and the case gets it from its recording."""
    name = str(Invocation(turn).input.memory_id or DEFAULT_MEMORY_ID)
    return None if name == DEFAULT_MEMORY_ID or re.fullmatch("[0-9a-f]{12}", name) else name


def _against(project: Project, suite: SuiteTable, keys: JsonObject) -> JsonObject:
    """Leave out what the suite gives the case anyway."""
    if not (suite.assistant or suite.target):
        suite = suite.replace(assistant=project.assistant()[0])
    return without_blanks(
        **{key: value for key, value in keys.items() if value != getattr(suite, key, None)}
    )


def _edited_results(turn: Step) -> JsonObject:
    stubs: JsonObject = {}
    for step in turn.walk():
        if (
            isinstance(step, ToolStep | FunctionStep)
            and step.noted(EditedNote)
            and step.status == "ok"
        ):
            stub = {"arguments": step.input.arguments, "result": step.output.result}
            stubs.setdefault(step.name, []).append(stub)
    return stubs


def expected_of(invocation: Invocation, contains: Sequence[str]) -> JsonObject:
    """Expect what the turn did, unless it lacks the words: then it shows a fault to be fixed."""
    expect = without_blanks(contains=_one_or_all(contains))
    if _wanted_outcome(invocation, contains) == "failed":
        return expect
    if error := invocation.error or invocation.incomplete:
        return {"error": error.code}
    asked, value = asked_calls([invocation]), invocation.step.output.fields().get("value")
    calls = [
        without_blanks(name=call.name, arguments=_without_nulls(call.arguments))
        for call in asked
        # A call without a step may be the answer itself, which `equals` is for.
        if (call.step.start.gated if call.step else value is None)
    ]
    return expect | without_blanks(
        equals=None if contains or _has_null(value) else value,
        tool_called=_one_or_all(calls),
        no_other_tools=True if calls and len(calls) == len(asked) else None,
    )


def _not_again(invocation: Invocation, fault: str) -> JsonObject:
    """Expect another answer than this one, and have a judge look for the fault that was named."""
    expect: JsonObject = {"judge": f"The answer is free of this fault: {fault}"} if fault else {}
    answer = (answer_of(invocation) or "").strip()
    if invocation.error or invocation.incomplete:
        return expect
    if len(answer) >= _SHORT_ANSWER:
        return {"not_contains": answer} | expect
    # A right answer may well contain a short one, as 13 does 3.
    return {"not_regex": rf"\A\s*{re.escape(answer)}\s*\Z"} | expect


def _one_or_all(items: Sequence[Json]) -> Json:
    return items[0] if len(items) == 1 else list(items)


def _without_nulls(arguments: Json) -> JsonObject:
    """TOML has no null, and an argument that is left out may be anything."""
    pairs = arguments.items() if isinstance(arguments, dict) else ()
    return {name: value for name, value in pairs if not _has_null(value)}


def _has_null(value: Json) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_has_null, inner))


def _message(message: Message, suite: Path, files: dict[Path, bytes]) -> JsonObject:
    known = ("role", "text", "question", "call_id", "name", "failed")
    keys = {key: message.stored[key] for key in known if key in message.stored}
    attached = message.attachments if isinstance(message, UserMessage) else ()
    return keys | without_blanks(
        attachments=[_attachment(item, suite, files) for item in attached],
        tool_calls=[
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in getattr(message, "tool_calls", ())
        ],
    )


def _attachment(attachment: Attachment, suite: Path, files: dict[Path, bytes]) -> JsonObject:
    """The file is named after its content, as the name in a trace may be any path."""
    keys = without_blanks(name=attachment.name, media_type=attachment.media_type)
    if attachment.data is None:
        return keys | {"url": attachment.url}
    ending = mimetypes.guess_extension(attachment.media_type) or ""
    file = f"{RECORDINGS}/{hashlib.blake2b(attachment.data, digest_size=8).hexdigest()}{ending}"
    files[suite.parent / file] = attachment.data
    return keys | {"file": file}


def _title(turn: Step) -> str:
    asked = Invocation(turn).user_message
    return one_line((asked and (asked.question or asked.text)) or turn.name, 60) or "case"


def _free_name(title: str, taken: set[str]) -> str:
    title = unicodedata.normalize("NFC", title)
    names = (title, *(f"{title} ({number})" for number in range(2, len(taken) + 3)))
    return next(name for name in names if name not in taken)


def _storable(text: str) -> str:
    return redact(text).encode(errors="replace").decode()


def _refuse_unreadable(path: Path, text: str) -> None:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"A case cannot be appended to {shown_path(path)} ({error}). "
            "Write its cases as [[cases]] tables, or name another suite."
        ) from None
