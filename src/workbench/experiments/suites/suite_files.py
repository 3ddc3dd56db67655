"""Finding suite files, and reading their cases. Every fault in them shows before any case runs."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import ConfigError, FileError, UsageError, suggest
from workbench.core.jsondata import JsonObject, to_json
from workbench.core.messages import Attachment, Message, UserMessage, message_from_stored
from workbench.core.overrides import Overrides
from workbench.core.text import one_line
from workbench.experiments.suites.case import (
    RECORDINGS,
    Case,
    CaseTurn,
    recordings_folder,
    shown_path,
)
from workbench.experiments.suites.expectations import build_expectations
from workbench.experiments.suites.format import (
    FORMAT_VERSION,
    MAX_CASES,
    CaseTable,
    SuiteTable,
    TurnTable,
    merged,
)
from workbench.experiments.suites.program_keys import check_program_keys
from workbench.experiments.suites.rows import Columns, read_rows
from workbench.project.config.paths import CONFIG_NAME, config_above
from workbench.project.config.tables import parse_table
from workbench.project.config.toml import read_versioned
from workbench.project.loading.targets import names_code
from workbench.project.overrides import read_keys
from workbench.project.project import Project
from workbench.storage.attachments import load_attachment

SUITES = "suites"
_NO_SUITES = (CONFIG_NAME, "pyproject.toml")


def find_suites(project: Project, paths: Sequence[Path]) -> list[Path]:
    """Return the given files and those in the given folders; with none, those in suites/."""
    found: list[Path] = []
    for path in paths or [project.root / SUITES]:
        files = [path] if path.is_file() else list(suites_in(path))
        if not files:
            raise FileError(
                f"There is no suite {'in' if path.is_dir() else 'at'} {shown_path(path)}. "
                "`workbench test --add last` makes one from the latest turn.",
                code="no_suite",
            )
        found += [file.resolve() for file in files]
    return list(dict.fromkeys(found))


def config_of_suites(paths: Sequence[Path]) -> Path | None:
    """A suite belongs to the project that it lies in, wherever the command is run."""
    files = (file for path in paths for file in [*suites_in(path)] or [path])
    configs = sorted({config for file in files if (config := config_above(file.resolve()))})
    if len(configs) > 1:
        first, second = map(shown_path, configs[:2])
        raise UsageError(
            f"These suites belong to two projects, {first} and {second}. Test one project at a "
            "time, or name the one to use with --config."
        )
    return configs[0] if configs else None


def suites_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith(".") or path.name in (RECORDINGS, *_NO_SUITES):
            continue
        if path.suffix.lower() == ".toml":
            yield path
        elif not path.is_symlink():
            yield from suites_in(path)


def read_suite(path: Path) -> SuiteTable:
    if path.suffix.lower() != ".toml":
        raise FileError(
            f"{shown_path(path)} is not a suite, which is a .toml file. A suite names a CSV or "
            'JSON Lines file with inputs = "FILE", and `workbench test --add` takes a trace.'
        )
    data = read_versioned(path, FORMAT_VERSION)
    try:
        return parse_table(SuiteTable, data, shown_path(path))
    except ConfigError as error:
        raise ConfigError(_with_case_name(str(error), data), code=error.code) from None


def _with_case_name(message: str, data: JsonObject) -> str:
    found = re.search(r"\bcases\[(\d+)\]", message)
    case = data["cases"][int(found[1]) - 1] if found and type(data.get("cases")) is list else None
    name = case.get("name") if isinstance(case, dict) else None
    return f"{message} (The case is {one_line(name, 60)!r}.)" if isinstance(name, str) else message


def load_suite(project: Project, path: Path) -> list[Case]:
    suite = read_suite(path)
    cases = []
    for where, name, table in list(named_tables(project, path, suite)):  # the limit comes first
        try:
            cases.append(build_case(project, path, name, table))
        except UsageError as error:
            named = f" (The case is {one_line(name, 60)!r}.)" if table.name else ""
            raise ConfigError(f"{where}: {error}{named}", code=error.code) from None
    if not cases:
        raise ConfigError(f"{shown_path(path)} has no [[cases]].")
    return cases


def named_tables(
    project: Project, path: Path, suite: SuiteTable
) -> Iterator[tuple[str, str, CaseTable]]:
    """Yield where each case stands, its name, and its keys. The name finds its recording."""
    places: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for where, table in _tables(project, path, suite):
        name = unicodedata.normalize("NFC", table.name or default_name(table))
        if name in places and table.name:
            raise ConfigError(f"{where} has the same name as {places[name]}. Rename one.")
        plain = name
        while name in places:
            repeats[plain] = repeats.get(plain, 1) + 1
            name = f"{plain} ({repeats[plain]})"
        if len(places) == MAX_CASES:
            raise ConfigError(f"{where} is past the limit of {MAX_CASES:,} cases in one suite.")
        places[name] = where
        yield where, name, table


def default_name(table: CaseTable) -> str:
    if table.command:
        return " ".join(" ".join([*table.command, table.stdin or ""]).split())
    if table.turns or (table.user and not table.input):
        said = table.user.goal if table.user else " / ".join(turn.input for turn in table.turns)
        return " ".join(said.split())
    variables = to_json(table.variables) if table.input is None else {}
    pairs = (
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in sorted(variables.items())
    )
    return " ".join((table.input or ", ".join(pairs)).split()) or table.target or "case"


def unused_recordings(cases: Sequence[Case]) -> list[Path]:
    """Return the recordings, in the folders of these whole suites, that no case has."""
    used = {case.recording for case in cases}
    folders = map(recordings_folder, dict.fromkeys(case.suite for case in cases))
    return [
        file for folder in folders for file in sorted(folder.glob("*.json")) if file not in used
    ]


def _tables(project: Project, path: Path, suite: SuiteTable) -> Iterator[tuple[str, CaseTable]]:
    shown = shown_path(path)
    for number, own in enumerate(suite.cases, 1):
        where, table = f"{shown}, case {number}", merged(suite, own)
        if table.inputs is None:
            if table.columns:
                raise ConfigError(f"{where}: columns has no effect without inputs.")
            yield where, table
            continue
        file = path.parent / table.inputs
        needs_input = not (table.target or table.command or table.input or table.turns)
        columns = Columns(table.columns, _variables(project, table), needs_input=needs_input)
        for line, keys in read_rows(file, shown_path(file), columns):
            row = parse_table(CaseTable, keys, line)
            yield line, merged(table, row).replace(name=row.name)


def _variables(project: Project, table: CaseTable) -> Collection[str] | None:
    """Return the variables that the case may set, or None where only its code can tell."""
    if table.target and names_code(table.target):
        return None
    prompts, known = [table.target, table.prompt], set(table.variables)
    if not table.target:
        config = project.assistant(table.assistant)[1]
        prompts, known = [table.prompt or config.prompt], known | config.variables.keys()
    for name in filter(None, prompts):
        from workbench.project.prompt_files import find_prompt
        from workbench.prompts.files import load_prompt

        known |= {variable.name for variable in load_prompt(find_prompt(project, name)).variables}
    return known


def build_case(project: Project, suite: Path, name: str, table: CaseTable) -> Case:
    _check_subject(project, table)
    folder = suite.parent
    return Case(
        suite,
        name,
        table,
        _overrides(table),
        build_expectations(project, folder, table),
        _history(project, folder, table),
        tuple(_turns(folder, table)),
    )


def _turns(folder: Path, table: CaseTable) -> Iterator[CaseTurn]:
    for own in table.turns:
        yield CaseTurn(own.input, tuple(_attachment(folder, e) for e in own.attachments), own)
    if table.input or not table.is_conversation:
        attachments = tuple(_attachment(folder, entry) for entry in table.attachments)
        yield CaseTurn(table.input or "", attachments)


def _overrides(table: CaseTable) -> Overrides:
    given = {"input": table.input} if table.target and table.input is not None else {}
    keys = {key: None if value == "" else value for key, value in table.set.items()}
    return read_keys(keys, "set") | Overrides(
        assistant=table.assistant,
        model=table.model,
        system=table.system,
        prompt=table.prompt,
        tools=None if table.tools else False,
        memory=None if table.memory else False,
        retrieval=None if table.rag else False,
        tools_off=frozenset(table.tools_off) or None,
        settings=table.settings,
        variables=table.variables | given,
        message=table.input if table.as_recorded else None,
    )


def _check_subject(project: Project, table: CaseTable) -> None:
    check_program_keys(project, table)
    _check_conversation(project, table)
    if table.command:
        return
    for key in ("model", "system", "prompt"):
        if table.set.get(key):
            raise ConfigError(f'a case has its own key for set.{key}. Write {key} = "…".')
    if table.model:
        project.model_options(table.model)
    for key, name in {"prompt": table.prompt, "target": table.target}.items():
        if name and "@" in name:
            from workbench.project.prompt_files import refuse_version

            refuse_version(project, name, key)
    if table.conversation and (table.as_recorded or table.target):
        raise ConfigError("conversation goes with an assistant's input.")
    if table.as_recorded:
        if table.history or table.attachments:
            raise ConfigError("with as_recorded, history and attachments are in the recording.")
        return
    if table.target:
        if table.attachments:
            raise ConfigError("attachments go with an assistant's input, and not with a target.")
        if table.history and not names_code(table.target):
            raise ConfigError("a prompt has no memory, so it would not be sent the history.")
        return
    config = project.assistant(table.assistant)[1]
    if not (table.input or "").strip() and not (table.is_conversation and table.input is None):
        raise ConfigError("input is missing. It is the message that the assistant gets.")
    if config.service or project.config.mcp:  # known once they run: see tools_off.py
        return
    for key, name in _tool_names(table):
        files = project.tool_files
        if name not in files.tools and not files.problems and "." not in name:
            raise ConfigError(
                f"{key} names {name!r}, which is not a @tool in tools/. "
                f"{suggest(name, files.tools)}"
            )


def _tool_names(table: CaseTable) -> Iterator[tuple[str, str]]:
    turns = ((f"turns[{number}].", turn) for number, turn in enumerate(table.turns, 1))
    parts: list[tuple[str, CaseTable | TurnTable]] = [("", table), *turns]
    yield from (("tools_off", name) for name in table.tools_off)
    for at, part in parts:
        yield from ((f"{at}stubs", name) for name in part.stubs)
        if expect := part.expect:
            calls = {"tool_called": expect.tool_called, "tool_not_called": expect.tool_not_called}
            calls["tool_order"] = [call for order in expect.tool_order for call in order]
            yield from ((at + key, call.name) for key, some in calls.items() for call in some)


def _check_conversation(project: Project, table: CaseTable) -> None:
    key = "turns" if table.turns else "user"
    if "turns" in table.given and not table.turns:
        raise ConfigError("turns is empty. Add a [[cases.turns]] table with an input.")
    if table.turns and table.user:
        raise ConfigError(
            "give either turns or user, not both. With user, input is the first message."
        )
    if table.is_conversation and (table.target or table.as_recorded):
        raise ConfigError(f"{key} goes with an assistant, and not with target or as_recorded.")
    if table.turns and table.input is not None:
        raise ConfigError("give either input or turns, not both. Make the input the first turn.")
    if table.is_conversation and table.attachments and table.input is None:
        raise ConfigError("attachments go with an input. Put them beside the one that sends them.")
    if table.as_recorded and (table.context or table.approve is not None):
        raise ConfigError("context and approve cannot reach a case that is as_recorded.")
    if not table.user and any(expect.goal_met is not None for expect in table.expects):
        raise ConfigError("expect.goal_met is the view of a simulated user, and user is missing.")
    if any(turn.expect and turn.expect.stdout for turn in table.turns):
        raise ConfigError("expect.stdout has no effect without a command.")
    if table.user and table.user.model:
        try:
            project.model_options(table.user.model)
        except UsageError as error:
            raise ConfigError(f"user.model: {error}", code=error.code) from None


def _history(project: Project, folder: Path, table: CaseTable) -> tuple[Message, ...]:
    if isinstance(table.history, str):
        path = folder / table.history
        return project.cached(("history", path), lambda: _history_in(path))
    messages: list[Message] = []
    for entry in table.history:
        if entry.role == "user":
            attachments = tuple(_attachment(folder, item) for item in entry.attachments)
            messages.append(UserMessage(entry.text, attachments, entry.question))
        else:
            messages.append(message_from_stored(entry.as_dict()))
    return tuple(messages)


def _history_in(path: Path) -> tuple[Message, ...]:
    from workbench.experiments.suites.recordings import own_turns
    from workbench.interop.importing.files import read_any_trace
    from workbench.traces.history import history_at

    turns = own_turns(read_any_trace(path))
    if not turns:
        raise FileError(f"{shown_path(path)} holds no invocation.", code="bad_trace")
    return history_at(turns[-1])


def _attachment(folder: Path, entry: str | dict[str, str]) -> Attachment:
    """An entry is a file's path, or a table with `file` or `url`, `media_type` and `name`."""
    if isinstance(entry, str):
        return load_attachment(folder / entry)
    known = ("file", "url", "media_type", "name")
    for key in entry.keys() - set(known):
        raise ConfigError(f"an attachment has no key {key!r}. {suggest(key, known)}")
    if ("file" in entry) == ("url" in entry):
        raise ConfigError("give an attachment either file or url.")
    if "url" in entry:
        return Attachment(entry.get("media_type", "image/*"), None, entry["url"], entry.get("name"))
    loaded = load_attachment(folder / entry["file"], entry.get("media_type"))
    return replace(loaded, name=entry.get("name"))
