"""The proxy as a whole: its servers, and the variables that point a program's clients at them."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from workbench.interop.proxy import routing
from workbench.interop.proxy.env_files import EnvFile
from workbench.interop.proxy.exchange import Router
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.providers import (
    AZURE,
    OFFLINE_VARIABLES,
    OPENAI,
    PROVIDERS,
    Provider,
    provider_of,
)
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.resumed_run import ResumedRun
from workbench.interop.proxy.server import serving

_AZURE_PATH = re.compile(r"/openai/(deployments/|responses|chat/|embeddings)")
_NO_KEY = "replay"


@dataclass
class Redirection:
    variables: dict[str, str] = field(default_factory=dict)
    """What to add to the program's environment. `program.pointed_at` does so."""
    forwarders: list[routing.Forwarder] = field(default_factory=list)

    @property
    def refused(self) -> int:
        """The calls that went to no server, because it was not clear which they were meant for."""
        return sum(forwarder.refused for forwarder in self.forwarders)


@asynccontextmanager
async def redirected(
    recorder: Recorder,
    report: Callable[[str], None],
    *,
    environment: Mapping[str, str] = os.environ,
    files: Sequence[EnvFile] = (),
    upstream: str | None = None,
    playback: RecordedServer | None = None,
    wrap: Callable[[Router], Router] = lambda router: router,
) -> AsyncIterator[Redirection]:
    """Serve a program that has `environment` and may load `files`, and tell `recorder` its calls.

    They go to `upstream`, else where they would have gone. `playback` answers in the servers'
    place: every call, or if it `is_partial` those that it holds.
    """
    offline = playback if playback and not playback.is_partial else None
    only: Router | None = offline
    if upstream is not None and not offline:
        destination = routing.Destination.of(upstream, "--upstream")
        only = routing.open_upstream(destination)
        report(f"Calls go to {destination}.")
    held = [environment, *(file.values for file in files if file.is_likely)]
    azure = _azure_variables(held, offline)
    redirection, routers = Redirection(), {}
    for names in _variable_sets(azure, environment, files, may_differ=not only):
        if (router := only) is None:
            router = routing.Forwarder(routing.Routes(names[0], environment, files), report)
            redirection.forwarders.append(router)
        routers[names] = (
            ResumedRun(playback, router, recorder) if playback and not offline else router
        )
    variables = redirection.variables
    async with AsyncExitStack() as stack:
        for names, router in routers.items():
            proxy = serving(wrap(router), recorder, report, _version(names[0], held))
            variables |= dict.fromkeys(names, await stack.enter_async_context(proxy))
        if azure and not any(values.get("OPENAI_API_BASE") for values in held):
            del variables["OPENAI_API_BASE"]  # with it, LangChain's Azure client refuses to start
        if offline:
            proxy = serving(wrap(offline), recorder, report, "")
            root = await stack.enter_async_context(proxy)
            variables |= dict.fromkeys(OFFLINE_VARIABLES, root)
            variables |= stand_in_keys(offline, environment, azure)
        yield redirection


def no_call_message(files: Sequence[EnvFile]) -> str:
    variables = [provider.address_variables[0] for provider in PROVIDERS if provider.url]
    message = (
        "No model call came through. The program must take its server's address from "
        f"{' or '.join(variables)}, and not set one of its own."
    )
    for file in files:
        names = (routing.variable_for(variable, file.values) for variable in variables)
        if file.is_likely and (name := next(filter(None, names), None)):
            return (
                f"{message} If it loads {file} with override=True, its calls went straight to "
                f"{routing.Destination.of(file.values[name])}; load the file without that."
            )
    return message


def _azure_variables(
    held: Sequence[Mapping[str, str]], offline: RecordedServer | None
) -> tuple[str, ...]:
    """Return those to set. A needless one would make some clients choose Azure."""
    had = tuple(name for name in AZURE.address_variables if any(v.get(name) for v in held))
    was_recorded = offline and any(_AZURE_PATH.search(url) for _, url in offline.addresses)
    return AZURE.address_variables if was_recorded else had


def _variable_sets(
    azure: tuple[str, ...],
    environment: Mapping[str, str],
    files: Sequence[EnvFile],
    *,
    may_differ: bool,
) -> Iterator[tuple[str, ...]]:
    """Yield the variables that name one server, and so can share one of our addresses."""
    for provider in PROVIDERS:
        names = azure if provider is AZURE else provider.address_variables
        if may_differ and routing.spellings_differ(provider, environment, files):
            yield from ((name,) for name in names)
        elif names:
            yield names


def _version(variable: str, held: Sequence[Mapping[str, str]]) -> str:
    """An Azure endpoint that ends in /v1 tells clients to speak OpenAI's own paths to it."""
    if (provider := provider_of(variable)) is not AZURE:
        return provider.version
    address = next((values[variable] for values in held if values.get(variable)), "")
    return "/v1" if address.strip().rstrip("/").endswith("/v1") else ""


def stand_in_keys(
    offline: RecordedServer, environment: Mapping[str, str], azure: tuple[str, ...] | None = None
) -> dict[str, str]:
    """SDKs refuse to start without a key, but a needless one may change a program's choice."""

    azure = _azure_variables([environment], offline) if azure is None else azure

    def is_used(provider: Provider) -> bool:
        sent = [url for api, url in offline.addresses if api in provider.apis]
        if provider is OPENAI:  # a trace of spans or embeddings does not tell its protocol
            return not (sent and all(map(_AZURE_PATH.search, sent)))
        return bool(azure if provider is AZURE else sent)

    return {
        provider.key_variables[0]: _NO_KEY
        for provider in filter(is_used, PROVIDERS)
        if not any(map(environment.get, provider.key_variables))
    }
