"""Errors. Each has a stable code, and a message that names the cause and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.core.invocation import GuardrailVerdict, Invocation


class WorkbenchError(Exception):
    """The base of every error that workbench raises on purpose."""

    code = "error"
    """A stable name for the cause, which a program can test."""
    invocation: Invocation | None = None
    """What happened up to the error, when an invocation raised it."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class UsageError(WorkbenchError):
    """Something that the user supplied is wrong. Commands exit with status 2."""

    code = "usage"


class ConfigError(UsageError):
    """A setting is wrong or missing."""

    code = "config"


class FileError(UsageError):
    """A file or database cannot be read or written."""

    code = "file"


class DeclarationError(UsageError):
    """A service, tool or agent is declared in a way that cannot work."""

    code = "declaration"


class ArgumentError(UsageError):
    """A call was given an argument that it cannot use."""

    code = "argument"


class TemplateError(UsageError):
    """A template or prompt file cannot be parsed or rendered."""

    code = "template"


class ModelError(WorkbenchError):
    """A model could not be reached, refused the request, or broke off its answer."""

    code = "model"

    def __init__(self, message: str, *, code: str | None = None, status: int | None = None) -> None:
        super().__init__(message, code=code)
        self.status: int | None = status
        """The HTTP status of the server's reply, if there was one."""


class ToolError(WorkbenchError):
    """A tool call could not be run, or the tool loop did not end."""

    code = "tool"


class OutputError(WorkbenchError):
    """An answer cannot be read as the return type. `text` is the answer."""

    code = "unparsable_output"

    def __init__(self, message: str, *, code: str | None = None, text: str = "") -> None:
        super().__init__(message, code=code)
        self.text: str = text
        """The answer that could not be read."""


class GuardrailError(WorkbenchError):
    """Guardrails rejected `text`. The code is `input_rejected` or `output_rejected`."""

    code = "rejected"

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        text: str = "",
        verdicts: Sequence[GuardrailVerdict] = (),
    ) -> None:
        super().__init__(message, code=code)
        self.text: str = text
        """The text that was rejected."""
        self.verdicts: tuple[GuardrailVerdict, ...] = tuple(verdicts)
        """What the guardrails said of it."""


class ModerationError(WorkbenchError):
    """The moderation model flagged the conversation."""

    code = "flagged"

    def __init__(
        self, message: str, *, code: str | None = None, categories: Sequence[str] = ()
    ) -> None:
        super().__init__(message, code=code)
        self.categories: tuple[str, ...] = tuple(categories)
        """What it was flagged for, in the moderation model's words."""


class ReplayError(WorkbenchError):
    """A rerun left its recording. No tool handler or guardrail swallows this."""

    code = "replay"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    import difflib

    names = sorted(known)
    by_folded = {name.casefold(): name for name in names}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Known: {', '.join(names)}." if names else "There are none."
