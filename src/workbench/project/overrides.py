"""Where overrides come from, `--set` or a trace, and the assistant's table with them in it."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.core.errors import ArgumentError, UsageError, suggest
from workbench.core.invocation import Invocation
from workbench.core.overrides import Overrides
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.project.config.file import AssistantConfig, SettingsTable
from workbench.project.config.tables import parse_table
from workbench.project.project import Project
from workbench.project.recorded_models import recorded_assistant

_OWN_FIELDS = {"model", "system", "prompt", "variables", *SettingsTable.DEFAULTS}
"""The keys that have a field of their own in Overrides, so that they reach more than assistants."""
_TEXT_KEYS = ("model", "summary_model", "collection", "store")
"""Those whose type is more than `str`."""
_INDEXED_KEYS = ("documents", "exclude", "chunk_size", "chunk_overlap")
_MODEL_KEYS = {"embedder", "reranker", "query_model", "summary_model"}
_HARMLESS_KEYS = {
    *("description", "suggestions", "max_tool_rounds", "concurrent_tools", "max_output_retries"),
    *("max_messages", "max_memory_tokens", "chunk_size", "chunk_overlap", "search", "top_k"),
    *("min_score", "rerank_candidates", "compress_query", "expand_query", "route_query"),
    *("source_fields", "source_instruction", "summarize_memory"),
}
"""A trace may set these: none names an address, an import or a path, or lifts a guard."""


def read_set(pairs: Sequence[str]) -> Overrides:
    """Read the `KEY=VALUE` of each `--set`. An empty value takes the key out of the table."""
    given: dict[str, Any] = {}
    for pair in pairs:
        key, equals, written = pair.partition("=")
        key = key.strip()
        if not (equals and all(key.split("."))):
            raise ArgumentError(f"--set {one_line(key, 40)!r} must have the form KEY=VALUE.")
        if key in given:
            raise ArgumentError(f"--set {one_line(key, 40)} is given twice.")
        given[key] = _value(key, written)
    return read_keys(given)


def read_keys(given: Mapping[str, Any], where: str = "--set") -> Overrides:
    """Read keys of an assistant's table. `where` says in an error who gave them."""
    for key in given:
        if (name := key.partition(".")[0]) not in AssistantConfig.DEFAULTS:
            hint = suggest(name, AssistantConfig.DEFAULTS)
            raise ArgumentError(f"{where}: an assistant has no key {one_line(name, 40)!r}. {hint}")
    own = {k: v for k, v in given.items() if v is not None and k.partition(".")[0] in _OWN_FIELDS}
    table = parse_table(AssistantConfig, _with_keys({}, own), where)
    return Overrides(
        model=table.model,
        system=table.system,
        prompt=table.prompt,
        settings=table.settings,
        variables=table.variables,
        keys={key: value for key, value in given.items() if key not in own},
    )


def _value(key: str, written: str) -> object:
    """A value is written as in TOML, but text needs no quotes."""
    if key.startswith("variables."):
        if not written.lstrip().startswith(("[", "{")):
            return {"true": True, "false": False}.get(written, written)  # 1.10 and 007 stay text
        with suppress(ValueError, RecursionError):
            return json.loads(written)
    if not written:
        return None
    if key in _TEXT_KEYS or AssistantConfig.key_types().get(key) in (str, str | None):
        return written
    try:
        parsed = tomllib.loads(f"value = {written}")
    except (ValueError, RecursionError):
        if written.lstrip().startswith(("[", "{")):
            raise ArgumentError(
                f"--set {one_line(key, 40)} is not valid TOML. Text in a list or a table needs "
                """quotes, and the shell needs its own: --set 'tools=["calculator"]'."""
            ) from None
        return written
    is_data = len(parsed) == 1 and isinstance(parsed["value"], str | int | float | list | dict)
    return parsed["value"] if is_data else written


def _with_keys(table: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    changed = dict(table)
    for key, value in keys.items():
        name, dot, inner = key.partition(".")
        if dot:
            held = changed.get(name)
            changed[name] = _with_keys(held if isinstance(held, dict) else {}, {inner: value})
        elif value is None:
            changed.pop(name, None)
        else:
            changed[name] = value
    return changed


def refuse_overrides(overrides: Overrides, subject: str, *fields: str) -> None:
    """Raise if any of these fields is given, since `subject` cannot honour it."""
    if given := overrides.only(*fields).label:
        raise UsageError(
            f"This change would have no effect on {subject}: {given}. Leave it out.",
            code="not_overridable",
        )


def refuse_unread_drafts(
    project: Project, overrides: Overrides, subject: str, prompts: Iterable[str | None]
) -> None:
    """Unsaved text must be of one of `prompts`, which are those that `subject` reads."""
    if overrides.drafts:
        from workbench.project.prompt_files import draft_names

        read = {key for name in prompts if name for key in draft_names(project, name).values()}
        unread = {key: text for key, text in overrides.drafts.items() if key not in read}
        refuse_overrides(Overrides(drafts=unread), subject, "drafts")


def assistant_table(project: Project, overrides: Overrides) -> tuple[str, AssistantConfig]:
    """Return the assistant's name, and its table with the `--set` keys, checked as the file is."""
    name, config = project.assistant(overrides.assistant)
    if overrides.keys:
        table = _with_keys(config.as_dict(given_only=True), overrides.keys)
        own, config = config, parse_table(AssistantConfig, table, "--set")
        is_shared = own.collection is not None and config.collection == own.collection
        for key in _INDEXED_KEYS if is_shared else ():
            if vars(config)[key] != vars(own)[key]:
                raise ArgumentError(
                    f"--set {key} would rewrite the collection {own.collection!r}, which other "
                    "runs read. Give this run one of its own too: --set collection=NAME."
                )
    return name, config


def recorded_overrides(project: Project, turn: Step, edit: Overrides | None = None) -> Overrides:
    """Return the overrides that a turn ran with, as far as a trace may set them.

    A trace may be a stranger's. So its assistant, model and prompt count only as names of what this
    project has, and never as an address, a preset or a path. Unsaved text, being a template that
    may call functions, gives way to the file. A `--set` key that a trace may not choose is refused,
    unless `edit`, which the caller lays over the result, gives that key itself.
    """
    stored, assistant = Invocation(turn).overrides, recorded_assistant(turn)
    assistant = assistant if assistant in project.config.assistants else None
    given = {key.partition(".")[0] for key in (edit.keys if edit else ())}
    keys = {k: v for k, v in stored.keys.items() if _may_choose(project, assistant, k, v)}
    for key in stored.keys:
        if key not in keys and key.partition(".")[0] not in given:
            shown = one_line(key, 40)
            raise UsageError(
                f"The turn ran with --set {shown}, which a trace may not choose. "
                f"Give it again: --set {shown}=VALUE.",
                code="not_rerunnable",
            )
    return replace(
        stored.only("system", "settings", "tools", "memory", "retrieval", "tools_off", "variables"),
        assistant=assistant,
        model=stored.model if stored.model in project.model_names() else None,
        prompt=_recorded_prompt(project, Invocation(turn)),
        keys=keys,
    )


def _recorded_prompt(project: Project, turn: Invocation) -> str | None:
    """A version is found by its text, since its number may be that of another state folder."""
    name, ran = turn.overrides.prompt, turn.prompt_version
    if name and ran and name.endswith(f"@{ran.number}"):
        version = project.prompt_versions.with_digest(ran.name, ran.digest)
        name = version.label if version else None
    return name if name and has_prompt(project, name) else None


def _may_choose(project: Project, assistant: str | None, key: str, value: object) -> bool:
    config = project.assistant(assistant)[1]
    if key in _MODEL_KEYS:
        return value is None or value in project.model_names()
    if key == "tools":  # fewer than the assistant has, and never others
        own = config.tools
        return own is None or (isinstance(value, list) and all(name in own for name in value))
    if key.partition(".")[0] == "filter":  # the assistant's own may keep documents apart
        return not config.filter
    return key in _HARMLESS_KEYS or (value is None and key in _OWN_FIELDS - {"model"})


def has_prompt(project: Project, name: str) -> bool:
    """Say whether `name` means one of the prompts in prompts/, and no other file."""
    from workbench.project.prompt_files import find_prompt
    from workbench.prompts.files import find_prompts

    try:
        path = find_prompt(project, name).resolve()
    except (UsageError, OSError, ValueError):
        return False
    return any(path == own.resolve() for own in find_prompts(project.prompts_folder).values())
