"""Renders a rewritten template with the Handlebars library."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from dotpromptz_handlebars import Handlebars, HelperOptions

from workbench.core import gate
from workbench.core.errors import TemplateError, suggest
from workbench.core.running import in_thread
from workbench.prompts.handlebars.builtins import GROWING, find_builtin
from workbench.prompts.handlebars.rewriting import (
    CALL,
    CONSTANT,
    PRINT,
    READ,
    ROUNDS,
    TEXT,
    Reads,
    Rewriter,
    RewrittenTemplate,
    Site,
)
from workbench.prompts.handlebars.views import Fields, original, viewed
from workbench.prompts.rendering import (
    MAX_EXPANSION,
    PREDEFINED,
    TOO_LONG,
    Rendering,
    matching_names,
)
from workbench.prompts.roles import check_roles, pieces_of, stand_in
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Inserted, Piece, messages_in, text_of

MAX_RANGE_ITEMS = 100_000
MAX_REPEATS = 500_000
"""Rounds of loops, and pieces of text that loops and partials write."""

_OWN_HELPERS = ("message", "message_to_prompt", "messageToPrompt", "set", "get", "log")
_Work: TypeAlias = Callable[[], Coroutine[Any, Any, object]]


class _TooMuchError(Exception):
    """A rendering passed a limit."""


class HandlebarsTemplate:
    """A template with blocks, helpers, paths or partials."""

    def __init__(self, source: TemplateSource) -> None:
        self._origin = source.origin
        self._program = program = RewrittenTemplate()
        main = Rewriter(source, program)
        self._text = main.text
        self._partials: dict[str, str] = {}
        for name, partial in source.partials.items():
            if name not in program.partials:
                check_roles(partial)
                rewritten = Rewriter(partial, program, repeats=True)
                self._partials[name], program.partials[name] = rewritten.text, rewritten.reads
        for site in program.included:
            if site.name not in program.partials:
                hint = suggest(site.name, program.partials)
                problem = f"There is no partial {site.name!r}, such as a file _{site.name}.md."
                raise site.source.error(site.offset, f"{problem} {hint}")
        read = self._names(main.reads, set()) | program.root_names
        self.variables = frozenset(read - program.assigned)
        self.called_names = {
            name for name in program.calls if name not in _OWN_HELPERS and not find_builtin(name)
        }
        self.calls_functions = bool(self.called_names)
        hyphenated = {name for name in program.calls if "-" in name}
        self.other_names = None if program.reads_any else read | hyphenated
        """What else it may read: a name before it is set, say. None if that may be anything."""

    async def render(self, rendering: Rendering) -> list[Piece]:
        run = _Run(self._program, rendering)
        try:
            if not self.calls_functions:
                return run.render(self._text, self._partials)
            return await run.bridge.serve(lambda: run.render(self._text, self._partials))
        except RecursionError:
            problem = "Partials include each other without end, or nest too deep."
            raise TemplateError(f"{self._origin}: {problem}") from None
        except _TooMuchError as error:
            raise TemplateError(f"{self._origin}: {error}") from None
        except ValueError as error:  # the library's word for a template that it cannot render
            raise TemplateError(f"{self._origin}: {error}.") from error

    def _names(self, reads: Reads, entered: set[str]) -> set[str]:
        names = set(reads.names)
        for partial, given in reads.partials:
            if partial in self._program.partials and partial not in entered:
                entered.add(partial)
                names |= self._names(self._program.partials[partial], entered) - given
        return names


class _Bridge:
    """The library is sync and functions are async: it runs on a thread, and they in our task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._asked: asyncio.Queue[_Work | None] = asyncio.Queue()
        self._answer: concurrent.futures.Future[object] = concurrent.futures.Future()
        self._closed = False

    async def serve(self, render: Callable[[], list[Piece]]) -> list[Piece]:
        rendered = asyncio.ensure_future(in_thread(render))
        rendered.add_done_callback(lambda _: self._asked.put_nowait(None))
        try:
            while work := await self._asked.get():
                result = await work()
                self._answer.set_result(result)
            return rendered.result()
        finally:
            self._closed = True
            self._answer.cancel()
            rendered.cancel()

    def wait_for(self, work: _Work) -> object:
        self._answer = answer = concurrent.futures.Future[object]()
        if self._closed:
            raise concurrent.futures.CancelledError
        self._loop.call_soon_threadsafe(self._asked.put_nowait, work)
        return answer.result()


class _Run:
    """One rendering. Whatever is printed reaches the library only as a stand-in."""

    def __init__(self, program: RewrittenTemplate, rendering: Rendering) -> None:
        self.bridge = _Bridge()
        self._program = program
        self._rendering = rendering
        self._values = dict(rendering.values)
        self._printed: list[Inserted] = []
        self._reported: set[int] = set()
        self._range_items = self._repeats = self._characters = 0

    def render(self, text: str, partials: Mapping[str, str]) -> list[Piece]:
        engine = Handlebars(escape_html=False)
        engine.register_helper(PRINT, lambda given, _: self._print(original(given[0])))
        engine.register_helper(CONSTANT, lambda given, _: self._program.sites[given[0]].constant)
        engine.register_helper(READ, lambda given, _: self._read(*given))
        engine.register_helper(CALL, self._call)
        engine.register_helper(TEXT, lambda given, _: self._count(1, given[0]))
        engine.register_helper(ROUNDS, lambda given, _: self._looped(given[0]))
        for name, partial in partials.items():
            engine.register_partial(name, partial)
        return pieces_of(engine.compile(text)(Fields(self._values)), self._printed)

    def _count(self, repeats: int, characters: int = 0) -> None:
        self._repeats += repeats
        self._characters += characters
        if self._repeats > MAX_REPEATS:
            problem = f"Loops and partials repeat more than the limit of {MAX_REPEATS:,} times."
            raise _TooMuchError(problem)
        if self._characters > MAX_EXPANSION:
            raise _TooMuchError(TOO_LONG)

    def _looped(self, items: object) -> object:
        if isinstance(items, Mapping | Sequence) and not isinstance(items, str):
            self._count(len(items))
        return items

    def _length(self, value: object) -> int:
        """Lists share their items, so one that was doubled in a loop is larger than its memory."""
        if type(value) is list:
            self._count(len(value))
            return sum(map(self._length, value))
        return len(value) if isinstance(value, str) else 0

    def _print(self, value: object) -> str:
        self._printed.append(Inserted(value))
        return stand_in(len(self._printed) - 1)

    def _read(self, number: int, found: object) -> object:
        if found is not None:
            return found
        site = self._program.sites[number]
        name = site.name
        if name in self._values and (name in PREDEFINED or name in self._program.assigned):
            return viewed(self._values[name])
        if name in ("double_open", "doubleOpen", "double_close", "doubleClose"):
            return self._compute(site, [])
        if name in self._program.calls and "-" in name and self._is_call(site):
            return viewed(self._call_function(site, [], {}))
        if not site.optional and number not in self._reported:
            self._reported.add(number)
            self._rendering.missing(name, site.source, site.offset)
        return viewed(None)

    def _is_call(self, site: Site) -> bool:
        """`{{a-b}}` that is not a variable calls a function, but `{{#if a-b}}` may be false."""
        return not site.optional or bool(matching_names(site.name, self._rendering.functions))

    def _call(self, given: list[Any], options: HelperOptions) -> object:
        site = self._program.sites[given[0]]
        positional = [original(value) for value in given[1:]]
        named = {key: original(value) for key, value in options.hash.items()}
        if site.name == "message" and options.is_block:
            return self._message(site, named, options)
        if site.name in _OWN_HELPERS:
            result = self._own_helper(site, [*positional, *_in_order(named)])
        elif find_builtin(site.name) and not named:
            result = self._compute(site, positional)
        else:
            result = self._call_function(site, positional, named)
        if options.is_block:  # as a condition, so that no result becomes the author's text
            return options.fn() if viewed(result) else options.inverse()
        return viewed(result)

    def _message(self, site: Site, named: Mapping[str, object], options: HelperOptions) -> str:
        if "role" not in named:
            raise site.source.error(site.offset, 'A message needs a role, as in role="user".')
        attributes = " ".join(f'{key}="{self._print(value)}"' for key, value in named.items())
        return f"<message {attributes}>{options.fn()}</message>"

    def _own_helper(self, site: Site, given: list[object]) -> object:
        match site.name, given:
            case "set", [str(name), value]:
                self._values[name] = value
                return None
            case "get", [str(name)]:
                return self._values.get(name)
            case "log", _:
                logged = " ".join(map(text_of, given))
                gate.warn(f"{site.source.place(site.offset)}: {logged}")
                return None
            case _, [value] if messages_in(value):
                return value
        usage = {"set": '{{set "name" value}}', "get": '{{get "name"}}'}
        example = usage.get(site.name, '{{#message role="user"}}…{{/message}}')
        raise site.source.error(site.offset, f"Write {example}.")

    def _compute(self, site: Site, positional: list[object]) -> object:
        helper = find_builtin(site.name)
        assert helper is not None
        if helper in GROWING and self._length(positional) > MAX_EXPANSION:
            raise site.source.error(site.offset, TOO_LONG)
        try:
            result = helper(*positional)
            if isinstance(result, range):
                self._range_items += len(result[: MAX_RANGE_ITEMS + 1])
                if self._range_items > MAX_RANGE_ITEMS:
                    raise ValueError(f"ranges may hold {MAX_RANGE_ITEMS:,} numbers in all")
                return list(result)
        except (TypeError, ValueError) as error:
            problem = str(error)
            try:
                inspect.signature(helper).bind(*positional)
            except TypeError as misfit:
                problem = str(misfit)
            raise site.source.error(site.offset, f"{site.name}: {problem}.") from None
        return result

    def _call_function(
        self, site: Site, positional: list[object], named: Mapping[str, object]
    ) -> object:
        if find_builtin(site.name):
            raise site.source.error(site.offset, f"{site.name} takes no named arguments.")
        now = replace(self._rendering, values=self._values)
        return self.bridge.wait_for(
            lambda: now.call(site.name, positional, named, site.source, site.offset)
        )


def _in_order(named: Mapping[str, object]) -> list[object]:
    return [named[key] for key in ("name", "value") if key in named]
