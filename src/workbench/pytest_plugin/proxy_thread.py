"""The proxy for one recording, on a thread of its own, so that a test may block or run a loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace

from workbench.core.errors import ModelError
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.exchange import Reply, Request, Router
from workbench.interop.proxy.interception import SERVER_HEADER, server_named
from workbench.interop.proxy.playback import NOT_RECORDED, RecordedServer
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.redirect import redirected
from workbench.interop.proxy.resumed_run import ResumedRun
from workbench.interop.proxy.server import serving
from workbench.interop.proxy.upstream import Upstream


class ProxyThread(threading.Thread):
    """With an `environment`, it also gives the `variables` that point a subprocess at it.

    Without `may_ask` and without a `playback`, every call is refused and counted in `unanswered`.
    """

    def __init__(
        self,
        recorder: Recorder,
        report: Callable[[str], None],
        playback: RecordedServer | None,
        *,
        may_ask: bool,
        environment: Mapping[str, str] | None,
    ) -> None:
        super().__init__(name="workbench-proxy", daemon=True)
        self.url = ""
        self.variables: dict[str, str] = {}
        self._recorder, self._report, self._playback = recorder, report, playback
        self._environment = environment
        self._closed = None if may_ask or playback else _NoRecording()
        self._ready: Future[None] = Future()
        self._ending: Future[None] = Future()
        self.start()
        self._ready.result()

    @property
    def unanswered(self) -> int:
        return self._closed.calls if self._closed else 0

    def run(self) -> None:
        loop = asyncio.SelectorEventLoop()  # a test may have replaced asyncio.run or the policy
        try:
            loop.run_until_complete(self._serve())
            loop.run_until_complete(loop.shutdown_asyncgens())
        except Exception as error:
            if self._ready.done():
                raise
            self._ready.set_exception(error)
        finally:
            loop.close()

    def stop(self) -> None:
        self._ending.set_result(None)
        self.join()

    async def _serve(self) -> None:
        recorder, report, playback = self._recorder, self._report, self._playback
        router: Router = self._closed or playback or _NamedServers()
        if playback and playback.is_partial:
            router = ResumedRun(playback, _NamedServers(), recorder)
        async with AsyncExitStack() as stack:
            self.url = await stack.enter_async_context(serving(router, recorder, report, ""))
            if self._environment is not None:
                proxy = redirected(
                    recorder,
                    report,
                    environment=self._environment,
                    files=find_env_files([]),
                    playback=playback,
                    wrap=lambda router: self._closed or router,
                )
                self.variables = (await stack.enter_async_context(proxy)).variables
            self._ready.set_result(None)
            await asyncio.wrap_future(self._ending)


class _NamedServers:
    """Sends each intercepted request on to where its client meant it to go."""

    def __init__(self) -> None:
        self._opened: dict[str, _NamedServer] = {}

    async def prepare(self) -> None:
        pass

    def route(self, request: Request) -> Upstream:
        if (url := server_named(request)) is None:
            raise ModelError("The request names no server.", code="refused", status=400)
        if url not in self._opened:
            self._opened[url] = _NamedServer(url)
        return self._opened[url]

    async def close(self) -> None:
        for server in self._opened.values():
            await server.close()


class _NamedServer(Upstream):
    def answer(self, request: Request) -> AbstractAsyncContextManager[Reply]:  # type: ignore[override]
        own = [header for header in request.headers if header[0].lower() != SERVER_HEADER.encode()]
        return super().answer(replace(request, headers=own))


class _NoRecording:
    def __init__(self) -> None:
        self.calls = 0

    async def prepare(self) -> None:
        pass

    def route(self, request: Request) -> Upstream:
        self.calls += 1
        raise ModelError("This test has no recording.", code=NOT_RECORDED, status=404)

    async def close(self) -> None:
        pass
