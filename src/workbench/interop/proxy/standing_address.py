"""The address on which `workbench debug` waits. It is the user's own, and the same every time."""

from __future__ import annotations

import errno
import json
import os
import re
import secrets
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from workbench.core.errors import FileError, UsageError
from workbench.core.secrets import register_secret
from workbench.interop.importing.receiver import exporter_variables
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.exchange import Router
from workbench.interop.proxy.providers import AZURE, PROVIDERS, provider_of
from workbench.interop.proxy.routing import Destination, Forwarder, Routes, open_upstream
from workbench.storage.files import read_text, write_atomically
from workbench.transport.address import is_loopback

_VERSION = 1
_PORTS = range(20_000, 30_000)  # below those that the system hands to outgoing connections
ADDRESS_VARIABLES = tuple(name for each in PROVIDERS for name in each.address_variables)


@dataclass(frozen=True)
class StandingAddress:
    file: Path
    port: int
    secret: str = field(repr=False)
    upstreams: Mapping[str, str] = field(default_factory=dict)
    """By address variable, where the debugger that last stood here forwarded to."""
    has_spans: bool = False
    """Whether it received spans instead."""

    @classmethod
    def load(cls, folder: Path, port: int | None = None) -> StandingAddress:
        """Make it on first use. A `port` replaces the stored one, from now on."""
        file = folder / "debug.json"
        known = _read(file) if file.exists() else None
        address = known or cls(file, _free_port(), secrets.token_hex(16))
        if port and port != address.port:
            address = replace(address, port=port, upstreams={})
        if address != known:
            address.save()
        register_secret(address.secret)
        return address

    def save(self) -> None:
        stored = {name: value for name, value in vars(self).items() if name != "file"}
        text = json.dumps({"version": _VERSION, **stored}, indent=2)
        write_atomically(self.file, text, private=True)

    @property
    def site(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def is_in_use(self) -> bool:
        return not _is_free(self.port)

    def path(self, variable: str) -> str:
        """Each variable has its own, since two spellings may have named two servers."""
        return f"/{self.secret}/{variable.lower()}{provider_of(variable).version}"

    def is_named_by(self, url: str) -> bool:
        try:
            parts = urlsplit(url.strip())
            is_ours = parts.port == self.port and is_loopback(parts.hostname or "")
        except ValueError:
            return False
        return is_ours or self.secret in url

    def without_itself(self, values: Mapping[str, str]) -> dict[str, str]:
        """Drop the variables that `--env` has set, so that the proxy never forwards to itself."""
        return {
            name: value
            for name, value in values.items()
            if not (name in ADDRESS_VARIABLES and self.is_named_by(value))
        }

    def variables(self, environment: Mapping[str, str], upstream: str | None) -> dict[str, str]:
        """Return what points a program here. Its calls must still reach their own server."""
        standing = self.upstreams if self.is_in_use else {}
        if self.has_spans and self.is_in_use:
            raise UsageError("The debugger that is running receives spans. Add --spans.")
        for target in standing.values():
            if upstream and not _same_server(upstream, target):
                raise UsageError(
                    f"The debugger that is running forwards to {Destination.of(target)}, not to "
                    f"{Destination.of(upstream)}. Start it again with this --upstream."
                )
        for name, held in self.without_itself(environment).items():
            if name in ADDRESS_VARIABLES and held:
                _check_kept(name, held, standing.get(name) or upstream, bool(standing))
        variables = {name: self.site + self.path(name) for name in ADDRESS_VARIABLES}
        for name in AZURE.address_variables:  # clients take one as the sign to use Azure
            if not (held := environment.get(name, "")):
                del variables[name]
            elif held.rstrip("/").endswith("/v1"):
                variables[name] += "/v1"
        if variables.keys() & AZURE.address_variables and not environment.get("OPENAI_API_BASE"):
            del variables["OPENAI_API_BASE"]  # with it, LangChain's Azure client refuses to start
        return variables

    def span_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        if self.upstreams and self.is_in_use:
            raise UsageError("The debugger that is running is a proxy. Leave out --spans.")
        variables = exporter_variables(f"{self.site}/{self.secret}", environment)
        for name in variables:
            held = environment.get(name, "")
            if name.endswith("_ENDPOINT") and held and not self.is_named_by(held):
                raise UsageError(
                    f"{name} names {Destination.of(held)}, which would get no more spans. "
                    f"If that is what you want, unset {name} first."
                )
        return variables

    def routers(
        self, upstream: str | None, report: Callable[[str], None]
    ) -> tuple[dict[str, Router], dict[str, str]]:
        """Return who gets the calls to each path, and where those of each variable go."""
        if upstream is not None:
            destination = Destination.of(upstream, "--upstream")
            only = open_upstream(destination)
            report(f"Calls go to {destination}.")
            paths = map(self.path, ADDRESS_VARIABLES)
            return dict.fromkeys(paths, only), dict.fromkeys(ADDRESS_VARIABLES, only.url)
        environment = self.without_itself(os.environ)
        files = [replace(f, values=self.without_itself(f.values)) for f in find_env_files(())]
        routes = {name: Routes(name, environment, files) for name in ADDRESS_VARIABLES}
        targets = {name: each.default.url for name, each in routes.items() if each.default.url}
        return (
            {self.path(name): Forwarder(each, report) for name, each in routes.items()},
            {name: str(Destination.of(url)) for name, url in targets.items()},
        )

    def announce(self, upstreams: Mapping[str, str], *, has_spans: bool = False) -> None:
        """Tell `--env` what stands here now."""
        replace(self, upstreams=upstreams, has_spans=has_spans).save()


def _check_kept(name: str, held: str, upstream: str | None, is_running: bool) -> None:
    provider = provider_of(name)
    target = upstream or provider.url
    if not _same_server(held, target):
        shown, verb = Destination.of(held), "forwards" if is_running else "would forward"
        raise UsageError(
            f"{name} names {shown}, and the debugger {verb} these calls to "
            f"{Destination.of(target) if target else 'no server'}. Start "
            f"`workbench debug --upstream {shown}` first, or unset {name}."
        )


def _same_server(one: str, other: str) -> bool:
    """Clients differ on whether the address holds the API's version."""
    bare = (re.sub(r"/v\d+\w*$", "", str(Destination.of(url))) for url in (one, other))
    first, second = (url.replace("//localhost", "//127.0.0.1") for url in bare)
    return first == second


def _read(file: Path) -> StandingAddress:
    try:
        stored = json.loads(read_text(file))
        if stored["version"] > _VERSION:
            raise FileError(f"{file} is from a later version of workbench. Upgrade, or delete it.")
        address = StandingAddress(
            file, stored["port"], stored["secret"], dict(stored["upstreams"]), stored["has_spans"]
        )
        if address.port in range(1, 65_536) and re.fullmatch(r"[0-9a-f]{32,}", address.secret):
            return address
    except (ValueError, LookupError, TypeError):
        pass
    raise FileError(f"{file} is damaged. Delete it, and `workbench debug` makes a new address.")


def _free_port() -> int:
    return next(port for port in iter(lambda: secrets.choice(_PORTS), None) if _is_free(port))


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        if os.name != "nt":  # as the server does, or its closed connections would count
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            return error.errno != errno.EADDRINUSE
    return True
