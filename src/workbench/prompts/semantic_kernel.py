"""The `semantic-kernel` format.

block = "{{" (var | quoted | call) "}}"       var = "$" name
call  = [plugin "."] name [var | quoted] {name "=" (var | quoted)}
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.core.text import one_line
from workbench.prompts.formats import Rendering
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Inserted, Piece

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_OPENING = re.compile(r"\{\{(?!\{)")
_INSIDE_BLOCK = re.compile(rf"""\{{\{{(?!\{{)|\}}\}}|{_QUOTED}|['"]""", re.DOTALL)
_WORD = re.compile(
    rf"(?:(?P<key>\w+)\s*=\s*)?"
    rf"(?:\$(?P<variable>\w+)|(?P<quoted>{_QUOTED})|(?P<function>\w[\w-]*(?:\.\w[\w-]*)?))"
    rf"(?:\s+|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(['"\\])""")
_FORMS = "Write {{$variable}}, {{'text'}} or {{plugin.function $variable name='text'}}."


@dataclass(frozen=True)
class _Variable:
    name: str
    offset: int


@dataclass(frozen=True)
class _FunctionCall:
    name: str
    offset: int
    positional: list[_Variable | Inserted]
    named: dict[str, _Variable | Inserted]


class SemanticKernelTemplate:
    """Names ignore letter case. Empty and unclosed blocks stay text."""

    def __init__(self, source: TemplateSource) -> None:
        self._source = source
        self._spellings: dict[str, str] = {}
        self._parts: list[str | Inserted | _Variable | _FunctionCall] = []
        done = 0
        for start, end in _blocks(source.text):
            self._parts += source.text[done:start], self._read_block(start + 2, end - 2)
            done = end
        self._parts.append(source.text[done:])
        self.variables = frozenset(self._spellings.values())
        self.called_names = {part.name for part in self._parts if isinstance(part, _FunctionCall)}
        self.calls_functions = bool(self.called_names)

    async def render(self, rendering: Rendering) -> list[Piece]:
        folded = {name.casefold(): value for name, value in rendering.values.items()}

        def value_of(term: _Variable | Inserted) -> object:
            if isinstance(term, Inserted):
                return term.value
            if term.name in rendering.values:
                return rendering.values[term.name]
            if term.name.casefold() not in folded:
                rendering.missing(term.name, self._source, term.offset)
            return folded.get(term.name.casefold(), "")

        pieces: list[Piece] = []
        for part in self._parts:
            if isinstance(part, _FunctionCall):
                positional = [value_of(term) for term in part.positional]
                named = {key: value_of(term) for key, term in part.named.items()}
                made = rendering.call(part.name, positional, named, self._source, part.offset)
                pieces.append(Inserted(await made))
            else:
                pieces.append(part if isinstance(part, str) else Inserted(value_of(part)))
        return pieces

    def _read_block(self, start: int, end: int) -> Inserted | _Variable | _FunctionCall:
        first, *rest = self._words(start, end)
        if first["key"] or (rest and not first["function"]):
            at = first if first["key"] else rest[0]
            raise self._source.error(at.start(), f"Only a function takes arguments. {_FORMS}")
        if not first["function"]:
            return self._term(first)
        call = _FunctionCall(first["function"], first.start(), [], {})
        for word in rest:
            if bare := word["function"]:
                problem = f"Write ${bare} for a variable, or '{bare}' for text."
                raise self._source.error(word.start("function"), problem)
            if word["key"] in call.named:
                raise self._source.error(word.start(), f"{word['key']!r} is given twice.")
            if word["key"]:
                call.named[word["key"]] = self._term(word)
            elif word is rest[0]:
                call.positional.append(self._term(word))
            else:
                problem = "Only the first argument may go without a name. Write name=value."
                raise self._source.error(word.start(), problem)
        return call

    def _words(self, start: int, end: int) -> Iterator[re.Match[str]]:
        text = self._source.text
        at = end - len(text[start:end].lstrip())
        while at < end:
            word = _WORD.match(text, at, end)
            if word is None:
                raise self._source.error(at, f"Cannot read {one_line(text[at:end], 40)}. {_FORMS}")
            yield word
            at = word.end()

    def _term(self, word: re.Match[str]) -> Inserted | _Variable:
        if name := word["variable"]:
            self._spellings.setdefault(name.casefold(), name)
            return _Variable(name, word.start("variable") - 1)
        return Inserted(_ESCAPE.sub(r"\1", word["quoted"][1:-1]))


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each block that holds something. The last `{{` before a `}}` opens it."""
    at = 0
    while opening := _OPENING.search(text, at):
        start = opening.start()
        for mark in _INSIDE_BLOCK.finditer(text, opening.end()):
            if mark[0] == "{{":
                start = mark.start()
            elif mark[0] == "}}":
                at = mark.end()
                break
            elif len(mark[0]) == 1:  # a quote that never ends hides every later `}}`
                return
        else:
            return
        if text[start + 2 : at - 2].strip():
            yield start, at
