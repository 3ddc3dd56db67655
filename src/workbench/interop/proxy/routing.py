"""Which server a program's call goes to: the one that it would have reached without the proxy."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import parse_qs

from workbench.core.errors import ConfigError, ModelError
from workbench.interop.proxy.env_files import EnvFile
from workbench.interop.proxy.exchange import Request
from workbench.interop.proxy.providers import Provider, provider_of
from workbench.interop.proxy.upstream import Upstream
from workbench.transport.address import Address

_KEY_HEADERS = (b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")


@dataclass(frozen=True)
class Destination:
    """An address, and who named it. Nobody named the provider's when it is only the default."""

    url: str
    source: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, url: str, source: str | None = None) -> Destination:
        return cls(url.strip().rstrip("/"), source)

    def __str__(self) -> str:
        try:
            shown = Address(self.url).url  # without a password or a query
        except ConfigError:
            shown = "an unusable address"
        return f"{shown} (from {self.source})" if self.source else shown


def variable_for(variable: str, values: Mapping[str, str]) -> str | None:
    """Return the name under which `values` hold the address: `variable`, or its other spelling."""
    spellings = provider_of(variable).address_variables
    return next((name for name in (variable, *spellings) if values.get(name)), None)


def spellings_differ(
    provider: Provider, environment: Mapping[str, str], files: Sequence[EnvFile]
) -> bool:
    """Whether its variables name several servers, so that each needs a proxy of its own."""
    return any(
        len({values[name] for name in provider.address_variables if values.get(name)}) > 1
        for values in (environment, *(file.values for file in files))
    )


class Routes:
    """Where the calls go that a program sends to the address in `variable`."""

    def __init__(
        self, variable: str, environment: Mapping[str, str], files: Sequence[EnvFile]
    ) -> None:
        self._provider = provider = provider_of(variable)
        held = variable_for(variable, environment)
        self.default = Destination.of(environment[held] if held else provider.url, held)
        self.is_set_up = bool(held or (provider.url and self._keys_in(environment)))
        self._environment = environment
        self._files = files
        self._named: dict[EnvFile, Destination] = {}
        self._outranked: set[EnvFile] = set()  # loaders leave a variable that is set alone
        for file in files:
            if name := variable_for(variable, file.values):
                self._named[file] = Destination.of(file.values[name], f"{name} in {file}")
                self._outranked.update([file] if environment.get(name) else [])
        self._rivals = [f for f, to in self._named.items() if f.is_likely and to != self.default]

    def choose(self, key: str) -> Destination:
        """Return where a call with `key` goes, or raise ConfigError if that cannot be known."""
        candidates = [each for each in dict.fromkeys(self._candidates(key)) if each.url]
        if not candidates:
            raise ConfigError(f"No address is set for this key of {self._provider.name}'s.")
        if len(candidates) > 1:
            raise ConfigError(f"It could be meant for {' or for '.join(map(str, candidates))}.")
        (chosen,) = candidates
        given = (held for values in self._all_values() for held in self._keys_in(values))
        name, form = self._provider.name, self._provider.key_form
        if chosen.source is None and not (key and (re.match(form, key) or key in given)):
            raise ConfigError(f"No address is set, and it does not have a key of {name}'s.")
        return chosen

    def _candidates(self, key: str) -> list[Destination]:
        is_inherited = key in self._environment.values()
        holders = [file for file in self._files if key and self._holds(file, key, is_inherited)]
        likely = [file for file in holders if file.is_likely]
        holders = likely if likely or is_inherited else holders
        if not holders or not all(file in self._named for file in holders):
            # No one file ties the key to an address, so any address that gets loaded may be meant.
            rivals = [
                file
                for file in self._rivals
                if file not in self._outranked or not self._keys_in(file.values)
            ]
            named = (self._named[file] for file in (*holders, *rivals) if file in self._named)
            return [self.default, *named]
        folders = {file.path.parent for file in holders}
        layers = [
            file
            for file in self._named
            if file.path.parent in folders and not self._keys_in(file.values)
        ]
        is_also_ours = is_inherited and not self._outranked.isdisjoint(holders)
        return [self.default] * is_also_ours + [self._named[f] for f in (*holders, *layers)]

    def _holds(self, file: EnvFile, key: str, is_inherited: bool) -> bool:
        if key in self._keys_in(file.values):
            return True
        # Under another name, a key only shows that the program has loaded the file.
        return key in file.values.values() and not is_inherited and file not in self._outranked

    def _keys_in(self, values: Mapping[str, str]) -> list[str]:
        return [values[name].strip() for name in self._provider.key_variables if values.get(name)]

    def _all_values(self) -> list[Mapping[str, str]]:
        return [self._environment, *(file.values for file in self._files)]


def open_upstream(destination: Destination) -> Upstream:
    try:
        return Upstream(destination.url)
    except ConfigError as error:
        message = str(error).replace("The base_url", destination.source or "The address")
        raise ConfigError(message) from None


class Forwarder:
    """Follows `routes`, and names each server to the user before it gets a call."""

    def __init__(self, routes: Routes, report: Callable[[str], None]) -> None:
        self.refused = 0
        self._routes = routes
        self._report = cache(report)  # each thing is said once
        # Most programs use one provider, and should not wait for the others to be prepared.
        self._opened = {routes.default: open_upstream(routes.default)} if routes.is_set_up else {}

    async def prepare(self) -> None:
        if upstream := self._opened.get(self._routes.default):
            await upstream.prepare()

    def route(self, request: Request) -> Upstream:
        try:
            destination = self._routes.choose(_key_in(request))
            if destination not in self._opened:
                self._opened[destination] = open_upstream(destination)
        except ConfigError as error:
            self.refused += 1
            message = f"A call was refused. {error} Name the server with --upstream URL."
            self._report(message)
            raise ModelError(message, code="refused", status=400) from None  # no SDK tries again
        self._report(f"Calls go to {destination}.")
        return self._opened[destination]

    async def close(self) -> None:
        for upstream in self._opened.values():
            await upstream.close()


def _key_in(request: Request) -> str:
    keys = [v.decode("latin-1") for name, v in request.headers if name.lower() in _KEY_HEADERS]
    keys += parse_qs(request.query).get("key", [])  # Google takes it there too
    return re.sub(r"(?i)^bearer\b", "", next(iter(keys), "").strip()).strip()
