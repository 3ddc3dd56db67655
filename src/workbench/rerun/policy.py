"""The tool policy of every rerun, be it of a turn, a case or a draft."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.core.concurrency import call_user
from workbench.core.errors import ReplayError
from workbench.core.jsondata import Json, JsonObject
from workbench.project.consent import AskConsent, approver_asking
from workbench.protocols.recorded_requests import resending_refused
from workbench.rerun.values import has_values
from workbench.tools.execution import Approval


@dataclass(frozen=True)
class ToolStub:
    """The `result`, or the `error`, of the calls that have at least these arguments."""

    arguments: JsonObject = field(default_factory=dict)
    result: Json = None
    error: str | None = None


class Asker:
    """Puts one question at a time to a person, for any number of reruns.

    `introduce` gets the name of the case that a question is about, just before it is put.
    """

    def __init__(self, ask: AskConsent, introduce: Callable[[str], None] | None = None) -> None:
        self._always: set[str] = set()
        self._approver = approver_asking(ask, self._always)
        self._one_at_a_time = asyncio.Lock()
        self._introduce = introduce
        self._case: str | None = None
        self._answered_at = 0.0
        self.waited = 0.0
        """The seconds in which one of its questions was open, or stood in line."""

    def about(self, case: str) -> Asker:
        """Return an asker for one run of a case, which takes turns with this one."""
        own = copy.copy(self)
        own._case, own.waited = case, 0.0
        return own

    async def __call__(self, name: str, arguments: JsonObject) -> Approval:
        asked_at = time.perf_counter()
        async with self._one_at_a_time:
            if self._introduce and self._case and name not in self._always:
                self._introduce(self._case)
            answer: Approval = await call_user(self._approver, name, arguments)
        now = time.perf_counter()
        self.waited += now - max(asked_at, self._answered_at)
        self._answered_at = now
        return answer


@dataclass(frozen=True, kw_only=True)
class RerunPolicy:
    """What answers a call of a tool, a template function or a function agent.

    A call gets its stub; else its recorded result, unless the code has changed or the run wants it
    afresh; else it runs if `run` allows; else a person is asked; else the run stops. A tool that
    needs approval runs only after a person's yes. An offline run stops where others would run it.
    """

    stubs: Mapping[str, Sequence[ToolStub]] = field(default_factory=dict)
    run: bool | Collection[str] = False
    """Whether tools may run unasked, or which ones."""
    afresh: bool = False
    """The tools that may run do so even where there is a recorded result."""
    approve: bool | None = None
    """Answers every approval question in place of a person. A yes lets no more run than `run`."""
    forbidden: Sequence[tuple[str, JsonObject]] = ()
    """Tools whose calls with these arguments neither run nor are asked about, but are refused."""
    ask: AskConsent | Asker | None = None
    """Reruns that share an Asker take turns at asking, and share each "always"."""
    ask_secret: Callable[[str], Awaitable[str]] | None = None
    """Asks for the credential at a place of a recorded request, which no trace holds."""

    def allows(self, name: str) -> bool:
        return self.run if isinstance(self.run, bool) else name in self.run

    def forbids(self, name: str, arguments: Json) -> bool:
        return any(name == tool and has_values(arguments, some) for tool, some in self.forbidden)

    def stub_for(self, name: str, arguments: Json) -> ToolStub | None:
        stubs = self.stubs.get(name, ())
        return next((stub for stub in stubs if has_values(arguments, stub.arguments)), None)

    async def permit_resending(self, effect: str) -> None:
        """A provider's own work for a request, such as calling an MCP server, counts as a tool."""
        if self.run is True:
            return
        if self.asker is None:
            raise resending_refused(effect)
        # The name holds the effect, so that an "always" covers no other server.
        if not (await self.asker(f"A request that would {effect}", {})).approved:
            raise ReplayError(f"The request was not allowed to {effect}.", code="tool_not_allowed")

    async def credential(self, place: str) -> str | None:
        return await self.ask_secret(place) if self.ask_secret else None

    @cached_property
    def asker(self) -> Asker | None:
        return self.ask if self.ask is None or isinstance(self.ask, Asker) else Asker(self.ask)
