"""llama.cpp's server inside this process: one for each model, on loopback, behind a random key."""

from __future__ import annotations

import atexit
import ctypes
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path

from workbench.core import forks
from workbench.core.concurrency import run_sync
from workbench.core.errors import ModelError
from workbench.core.jsondata import JsonObject
from workbench.models.cache import cache_folder
from workbench.models.local.prompt_cache import PromptCache
from workbench.models.wire.connection import open_reply
from workbench.models.wire.endpoint import Endpoint
from workbench.models.wire.keys import ApiKey
from workbench.transport.address import Address

DEFAULT_WINDOW = 8192
_PROMPT_CACHE_MIB = 512
_SILENT = -1
_TIMEOUT_SECONDS = 3600  # requests queue for the one slot, and a long prompt is read in silence

_running: dict[tuple[Path, int], Runtime] = {}
_starting = forks.Lock()
_is_forked = False


class Runtime:
    """A loaded model. It serves one request at a time, and keeps the prompts it has read."""

    def __init__(self, path: Path, window: int) -> None:
        # Threads that spin while they wait make a busy machine ten times slower.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        import xllamacpp

        key = secrets.token_hex(24)
        params = xllamacpp.CommonParams()
        params.model.path, params.n_ctx = str(path), window
        params.hostnames, params.api_keys = ["127.0.0.1"], [key]
        params.ui = params.endpoint_slots = params.warmup = params.fit_params = False
        params.verbosity, params.cache_ram_mib = _SILENT, _PROMPT_CACHE_MIB
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
        # Stopping in mid-answer waits for the stream's next ping, which is 30 s away by default.
        params.sse_ping_interval = 1
        cache = cache_folder().with_name("openings")
        with suppress(OSError):  # a cache that cannot be written only costs time
            cache.mkdir(parents=True, exist_ok=True)
            params.slot_save_path = f"{cache}{os.sep}"
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError:
            raise ModelError(
                f"llama.cpp cannot load {path}. The file may be incomplete, too large for this "
                "machine's memory, or of a kind that this version does not know. Download it "
                "again, or lower context_window.",
                code="unsupported_model",
            ) from None
        self._root, self.endpoint = (
            Endpoint(
                Address(f"{self._server.listening_address}{route}"),
                ApiKey(key),
                # The server may close a kept connection just as the next request goes out on it.
                headers={"Connection": "close"},
                timeout=_TIMEOUT_SECONDS,
                max_retries=0,
            )
            for route in ("", "/v1")
        )
        file = path.stat()
        reader = f"{xllamacpp.__version__} {path} {file.st_size} {file.st_mtime_ns}"
        self.prompt_cache = PromptCache(self.ask, cache, reader)
        self.endpoint.route.load()
        facts = run_sync(self.ask("props"))
        self.window: int = facts["default_generation_settings"]["n_ctx"]
        self.takes_tools: bool = facts["chat_template_caps"]["supports_tools"]
        self.shows_calls: bool = facts["chat_template_caps"]["supports_tool_calls"]

    async def ask(self, path: str, body: JsonObject | None = None) -> JsonObject:
        """Use one of llama.cpp's own routes, which the OpenAI protocol has no words for."""
        content = None if body is None else json.dumps(body).encode()
        async with open_reply(self._root, path, content) as (_, pieces):
            return dict(json.loads(b"".join([piece async for piece in pieces])))

    def stop(self) -> None:
        del self._server  # the binding stops the server when its object goes

    def abandon(self) -> None:
        """Keep the server from ever being stopped, even at exit."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._server))


def runtime_for(path: Path, window: int | None) -> Runtime:
    """Return the runtime of a GGUF file, loading it unless this process has. This blocks."""
    key = path.resolve(), window or DEFAULT_WINDOW
    with _starting:
        if key not in _running:
            _running[key] = Runtime(*key)
        return _running[key]


@atexit.register
def _stop_all() -> None:
    with _starting:
        while _running:
            _, runtime = _running.popitem()
            if _is_forked:
                runtime.abandon()
            else:
                runtime.stop()


def _leave_all_to_parent() -> None:
    """Stopping any server waits for threads of llama.cpp's that a forked child does not have."""
    global _is_forked
    if _running and not _is_forked:
        _is_forked = True
        # Its C++ destructors wait for them too, so the child ends once Python has shut down.
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)
    while _running:
        _running.popitem()[1].abandon()


forks.reset_in_child(_leave_all_to_parent)


def _threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = usable or 1
    return count if count <= 4 else count // 2  # the other half usually shares the same cores
