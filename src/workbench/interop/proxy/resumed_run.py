"""A run that takes its answers from a recording where it can, and from the server otherwise."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, suppress

from workbench.core.jsondata import DataError
from workbench.interop.proxy.exchange import Answerer, Reply, Request, Router
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.recorder import Recorder


class ResumedRun:
    """Each request is looked up by itself, so a change costs only the calls that it reaches."""

    def __init__(self, playback: RecordedServer, live: Router, recorder: Recorder) -> None:
        self._playback = playback
        self._live = live
        self._recorder = recorder

    async def prepare(self) -> None:
        await self._live.prepare()

    def route(self, request: Request) -> Answerer:
        if request.polled and self._playback.has_given(request.polled):
            return _Reused(self._playback, self._playback.url)
        if request.body is not None:
            with suppress(DataError):  # the server will say what is wrong with it
                asked = self._recorder.input_of(
                    request.protocol, request.path, request.body, request.named_headers
                )
                if url := self._playback.server_for(asked, request):
                    return _Reused(self._playback, url)
        return self._live.route(request)

    async def close(self) -> None:
        await self._live.close()


class _Reused:
    """The recording under its server's name, so that the new trace can be rerun as the old one."""

    is_public = False
    is_recording = True

    def __init__(self, playback: RecordedServer, url: str) -> None:
        self.url = url
        self._playback = playback

    def answer(self, request: Request) -> AbstractAsyncContextManager[Reply]:
        return self._playback.answer(request)
