"""Guardrails as workbench.toml names them: a table with a `kind`, or `module:object`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from workbench import guardrails
from workbench.core.errors import ConfigError, DeclarationError, suggest
from workbench.guardrails.chain import collect_guardrails
from workbench.guardrails.rejection import OnFail
from workbench.guardrails.verdicts import Guardrail, Stage
from workbench.models import factory
from workbench.project.config.tables import Table, parse_table

if TYPE_CHECKING:
    from workbench.project.project import Project


class _Rejecting(Table):
    name: str | None = None
    on_fail: OnFail | None = None
    message: str | None = None
    instruction: str | None = None


class _Regex(_Rejecting):
    require: str | None = None
    forbid: str | None = None


class _Length(_Rejecting):
    min_characters: int | None = None
    max_characters: int | None = None
    min_words: int | None = None
    max_words: int | None = None


class _JsonSchema(_Rejecting):
    schema: dict[str, Any]


class _Redact(Table):
    name: str | None = None
    kinds: list[str] | None = None


class _Moderation(_Rejecting):
    model: str


class _Judge(_Moderation):
    rubric: str


_ASKING_AGAIN = ("retry", "reprompt")
_KINDS: dict[str, type[Table]] = {
    "regex": _Regex,
    "length": _Length,
    "json_schema": _JsonSchema,
    "cites_source": _Rejecting,
    "redact": _Redact,
    "prompt_injection": _Rejecting,
    "moderation": _Moderation,
    "judge": _Judge,
}


def build_guardrail(
    project: Project, entry: str | dict[str, Any], stage: Stage, key: str = ""
) -> Guardrail:
    """Build one entry. `key` is where it stands in the config, for errors."""
    key = key or f"{stage}_guardrails"
    try:
        if isinstance(entry, str) and ":" in entry:
            return collect_guardrails([project.load_object(entry)])[0]
        return _built_in(project, {"kind": entry} if isinstance(entry, str) else entry, stage, key)
    except DeclarationError as error:
        raise ConfigError(f"{project.config_name}: {key}: {error}") from None


def _built_in(project: Project, entry: dict[str, Any], stage: Stage, key: str) -> Guardrail:
    keys = dict(entry)
    kind = str(keys.pop("kind", "")).lower()
    if kind not in _KINDS:
        wrong = f"There is no guardrail of kind {kind!r}." if kind else "It needs a kind."
        raise DeclarationError(f'{wrong} {suggest(kind, _KINDS)} Your own is "module:function".')
    table = parse_table(_KINDS[kind], keys, project.config_name, key)
    options = table.as_dict()
    if stage == "input" and (kind == "cites_source" or options.get("on_fail") in _ASKING_AGAIN):
        raise DeclarationError(f"{options.get('on_fail', kind)} is for output_guardrails only.")
    if name := options.get("model"):
        model, server = project.model_options(name)
        moderates = kind == "moderation" and "moderation" in model.lower()
        options["model"] = (
            factory.moderation_model(model, **server) if moderates else project.chat_model(name)
        )
    built: Guardrail = getattr(guardrails, kind)(**options)
    return built
