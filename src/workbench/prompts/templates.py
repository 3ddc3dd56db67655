"""Templates of any format, rendered to text or to messages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from workbench.core.clock import read_clock
from workbench.core.errors import TemplateError
from workbench.core.messages import Message
from workbench.prompts.formats import (
    MAX_EXPANSION,
    PREDEFINED,
    TOO_LONG,
    Functions,
    Rendering,
    TemplateFormat,
)
from workbench.prompts.handlebars.template import HandlebarsTemplate
from workbench.prompts.roles import MARK, check_roles, split_messages, text_of_pieces
from workbench.prompts.semantic_kernel import SemanticKernelTemplate
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Piece, RenderedText, authored, joined, text_of

MAX_TEMPLATE_LENGTH = 1_000_000

_formats: dict[str, TemplateFormat] = {
    "handlebars": HandlebarsTemplate,
    "semantic-kernel": SemanticKernelTemplate,
}


def register_template_format(name: str, parse: TemplateFormat) -> None:
    """Let templates and prompt files use the format `name`, which `parse` reads."""
    _formats[_format_key(name)] = parse


def find_format(name: str) -> TemplateFormat:
    if parse := _formats.get(_format_key(name)):
        return parse
    known = ", ".join(sorted(_formats))
    problem = f"There is no template format {name!r}. Known: {known}."
    raise TemplateError(problem, code="unknown_format")


def _format_key(name: str) -> str:
    return name.strip().lower().replace("_", "-")


class Template:
    """An author's template, parsed at once. Values are only ever inserted, never read.

    A missing variable is an error when `strict`, and else empty with a warning. Left out, `strict`
    holds for every format but `semantic-kernel`. `origin` names the template in errors.
    """

    def __init__(
        self,
        source: str | TemplateSource,
        format: str = "handlebars",
        *,
        origin: str = "template",
        strict: bool | None = None,
    ) -> None:
        if isinstance(source, str):
            source = TemplateSource(source, origin)
        if len(source.text) > MAX_TEMPLATE_LENGTH:
            limit = f"{MAX_TEMPLATE_LENGTH:,} characters"
            raise TemplateError(f"{source.origin} is longer than the limit of {limit}.")
        for part in (source, *source.partials.values()):
            if MARK in part.text:
                raise part.error(part.text.index(MARK), "This is half a character (a surrogate).")
        self.source = source.text
        self.origin = source.origin
        self.format = _format_key(format)
        self._strict = self.format != "semantic-kernel" if strict is None else strict
        self._parsed = find_format(format)(source)
        check_roles(source)
        self._clock_names = PREDEFINED & {name.lower() for name in self._parsed.variables}
        self.variables = frozenset(n for n in self._parsed.variables if n.lower() not in PREDEFINED)

    @property
    def calls_functions(self) -> bool:
        """Whether it may call a function. A format that does not say is taken to."""
        return bool(getattr(self._parsed, "calls_functions", True))

    @property
    def called_names(self) -> Collection[str] | None:
        """The functions that it calls, as it spells them. None if its format does not say."""
        return getattr(self._parsed, "called_names", None) if self.calls_functions else ()

    def may_read(self, name: str) -> bool:
        """Whether a value of this name can make a difference to its own text."""
        others = getattr(self._parsed, "other_names", ())
        known = (*self.variables, *PREDEFINED, *(others or ()))
        return others is None or name.casefold() in map(str.casefold, known)

    def first_use(self, variable: str) -> int:
        """Return about where the source first reads `variable`, to list variables in order."""
        found = re.search(rf"\{{\{{[^{{}}]*?\b{re.escape(variable)}\b", self.source)
        return found.end() if found else len(self.source)

    def __repr__(self) -> str:
        return f"<Template {self.origin} ({self.format})>"

    async def render_text(
        self, values: Mapping[str, Any], functions: Functions | None = None
    ) -> str:
        """Return the whole text. Role tags are not read."""
        return text_of_pieces(await self._pieces(values, functions))

    async def render_value(self, values: Mapping[str, Any]) -> RenderedText:
        """Return the whole text, to be inserted into another template."""
        text, spans = joined(await self._pieces(values, None))
        value = RenderedText(text)
        value.spans = spans
        return value

    async def render(
        self,
        values: Mapping[str, Any],
        functions: Functions | None = None,
        *,
        role: str = "user",
        strict: bool = False,
    ) -> tuple[Message, ...]:
        """Return the messages. A template without role tags makes one, of `role`.

        With `strict`, a missing variable is an error in every format.
        """
        return split_messages(await self._pieces(values, functions, strict), role, self.origin)

    async def _pieces(
        self, values: Mapping[str, Any], functions: Functions | None, strict: bool = False
    ) -> Sequence[Piece]:
        if any(name not in values for name in self._clock_names):
            now = (await read_clock()).replace(microsecond=0)
            clock = {
                "current_date": now.date().isoformat(),
                "current_time": now.time().isoformat(),
                "current_date_time": now.isoformat(),
            }
            values = {**{name: authored(clock[name]) for name in self._clock_names}, **values}
        rendering = Rendering(values, functions or {}, strict or self._strict)
        pieces = await self._parsed.render(rendering)
        if _repeats_too_much([piece.value for piece in pieces if not isinstance(piece, str)]):
            raise TemplateError(f"{self.origin}: {TOO_LONG}")
        return pieces


def _repeats_too_much(values: list[object]) -> bool:
    """A value that is inserted once is the caller's own, however long."""
    by_id = {id(value): value for value in values}
    if len(by_id) == len(values):
        return False
    repeated = ((by_id[key], count - 1) for key, count in Counter(map(id, values)).items())
    return sum(more * len(text_of(value)) for value, more in repeated if more) > MAX_EXPANSION
