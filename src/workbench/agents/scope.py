"""The scope: the values that the agents of one run share."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, get_origin, overload

from workbench.core import gate
from workbench.core.errors import ArgumentError, DeclarationError, UsageError, suggest
from workbench.core.jsondata import to_json
from workbench.core.notes import ScopeNote

T = TypeVar("T")


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


ABSENT: Any = _Absent()


@dataclass(frozen=True)
class Key(Generic[T]):
    """A name in the scope with the type of its value, and what it reads as until it is written."""

    name: str
    type: type[T]
    default: T = field(default=ABSENT, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise DeclarationError(
                f'{self.name!r} is not a name for a key. Write Key("draft", str).'
            )

    def admits(self, kind: object) -> bool:
        """Say no only where both types are classes and certainly do not fit."""
        own, other = get_origin(self.type) or self.type, get_origin(kind) or kind
        if not (_is_plain_class(own) and _is_plain_class(other)):
            return True
        return issubclass(other, (int, float) if own is float else own)  # type: ignore[arg-type]


def _is_plain_class(kind: object) -> bool:
    """Unions, protocols and TypedDicts are classes that cannot be tested against."""
    return (
        isinstance(kind, type)
        and kind.__module__ not in ("typing", "types")
        and not getattr(kind, "_is_protocol", False)
        and not hasattr(kind, "__total__")
    )


def key_name(key: str | Key[Any]) -> str:
    return key if isinstance(key, str) else key.name


class Promise:
    """Stands in the scope for whatever one background agent may write."""

    def __init__(
        self, writer: str, names: frozenset[str], theirs: Scope, before: Mapping[str, Any]
    ) -> None:
        self.writer = writer
        self.names = names
        self.theirs = theirs
        self.before = before
        self.kept: concurrent.futures.Future[bool] = concurrent.futures.Future()
        self.kept.set_running_or_notify_cancel()  # so that no cancelled reader can cancel it

    def entry(self, name: str) -> Any:
        return (self.theirs._values if self.kept.result() else self.before).get(name, ABSENT)


class Scope:
    """Values by name. Reading one that a background agent is working on waits for it.

    Work that runs beside other work gets a fork, so it sees only what was there when it started.
    Timing therefore never changes a value, and no two agents can wait for each other.
    """

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})
        self._written: dict[str, None] = {}
        self._shared = True

    def __repr__(self) -> str:
        return f"<Scope {', '.join(self._values)}>"

    @overload
    def __getitem__(self, key: Key[T]) -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str | Key[Any]) -> Any:
        return self._present(key, self.get(key, ABSENT))

    @overload
    def __setitem__(self, key: Key[T], value: T) -> None: ...
    @overload
    def __setitem__(self, key: str, value: Any) -> None: ...
    def __setitem__(self, key: str | Key[Any], value: Any) -> None:
        name = key_name(key)
        if isinstance(key, Key) and not key.admits(type(value)):
            raise ArgumentError(
                f"The key {name!r} holds {type_name(key.type)}, and was given "
                f"{type_name(type(value))}.",
                code="wrong_type",
            )
        self._values[name] = value
        self._written[name] = None
        if self._shared:
            gate.note(ScopeNote(key=name, value=to_json(value)))

    def __contains__(self, key: str | Key[Any]) -> bool:
        return self.get(key_name(key), ABSENT) is not ABSENT

    def get(self, key: str | Key[Any], default: Any = None) -> Any:
        """Return the value, else the typed key's default, else `default`."""
        name = key_name(key)
        entry = self._values.get(name, ABSENT)
        while isinstance(entry, Promise):
            if not entry.kept.done():
                _refuse_to_block(name, entry.writer)
                if not entry.kept.result():
                    raise asyncio.CancelledError
            entry = entry.entry(name)
        if entry is ABSENT and isinstance(key, Key):
            entry = key.default
        return default if entry is ABSENT else entry

    @overload
    async def read(self, key: Key[T]) -> T: ...
    @overload
    async def read(self, key: str) -> Any: ...
    async def read(self, key: str | Key[Any]) -> Any:
        """`scope[key]` for async code, which must not block while it waits."""
        return self._present(key, await self._find(key))

    def as_dict(self) -> dict[str, Any]:
        """Return a copy of all its values."""
        found = {name: self.get(name, ABSENT) for name in list(self._values)}
        return {name: value for name, value in found.items() if value is not ABSENT}

    async def _find(self, key: str | Key[Any]) -> Any:
        name = key_name(key)
        entry = self._values.get(name)
        while isinstance(entry, Promise):
            if not entry.kept.done():
                await asyncio.wrap_future(entry.kept)
            entry = entry.entry(name)
        return self.get(key, ABSENT)

    def _present(self, key: str | Key[Any], value: Any) -> Any:
        if value is ABSENT:
            name = key_name(key)
            problem = f"The scope has no {name!r}. {self._offer(name)}"
            raise ArgumentError(problem, code="missing_key")
        return value

    def _offer(self, name: str) -> str:
        return suggest(name, self._values.keys() - {name})

    def _fork(self, private: Mapping[str, Any] | None = None) -> Scope:
        """With `private` values, what is written to the fork is not meant to come back."""
        fork = Scope({**self._values, **(private or {})})
        fork._shared = self._shared and private is None
        return fork

    def _merge(self, fork: Scope, names: Iterable[str] | None = None) -> None:
        for name in fork._written if names is None else names:
            self._values[name] = fork._values[name]
            self._written[name] = None

    def _promise(self, writer: str, names: frozenset[str]) -> Promise:
        promise = Promise(writer, names, self._fork(), dict(self._values))
        self._values.update(dict.fromkeys(sorted(names), promise))
        return promise

    def _redeem(self, promise: Promise) -> None:
        """Take over what a background agent wrote, but for keys that were written after it."""
        for name in promise.theirs._written:
            now = self._values.get(name, ABSENT)
            while (
                isinstance(now, Promise) and now is not promise and name not in now.theirs._written
            ):
                now = now.before.get(name, ABSENT)
            untouched = promise if name in promise.names else promise.before.get(name, ABSENT)
            if now is untouched:
                self._merge(promise.theirs, [name])


def type_name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")


def _refuse_to_block(name: str, writer: str) -> None:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return
    raise UsageError(
        f"{writer} is still working on {name!r}, and async code that blocked for it would wait "
        f"forever. Write `await scope.read({name!r})`.",
        code="blocking_call",
    )
