"""all-MiniLM-L6-v2, quantised, on ONNX Runtime."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from workbench.core import forks
from workbench.core.errors import ModelError
from workbench.core.fork_delay import forks_delayed
from workbench.core.running import in_thread
from workbench.models import downloads
from workbench.models.encoders.tokenizing import Encode, encodable, load_tokenizer, loading
from workbench.models.protocols import Embeddings
from workbench.storage.packages import install_command

_REPO = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MOST_TOKENS = 256  # the length it was published for


class MiniLmEmbedder:
    """Gives 384 numbers for an English text. A call uses one core; calls may run side by side."""

    name = "all-MiniLM-L6-v2"
    batch_size = 8

    def __init__(self) -> None:
        self._loaded: tuple[Encode, Any] | None = None
        self._load_lock = forks.Lock()
        self._native = _NativeCalls()

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        # One text at a time: a batch is no faster on one core, and in a quantised model its
        # members would change each other's vectors.
        return Embeddings(await in_thread(lambda: [self._vector(text) for text in texts]))

    def _vector(self, text: str) -> list[float]:
        encode, session = self._load()
        with self._native.call():
            import numpy as np

            ids = np.array([encode(encodable(text)).ids], dtype=np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            mean = session.run(None, inputs)[0][0].mean(axis=0)
        vector: list[float] = (mean / np.linalg.norm(mean)).tolist()
        return vector

    def _load(self) -> tuple[Encode, Any]:
        with self._load_lock:
            if self._loaded is None:
                if not find_spec("onnxruntime"):
                    raise ModelError(
                        "The local embedder needs onnxruntime, which is not installed: it has no "
                        "build for Python 3.15, nor for the newest Pythons on an Intel Mac or an "
                        "old macOS. Use Python 3.12, name an embedder on a server, or try: "
                        f"{install_command('onnxruntime')}",
                        code="missing_package",
                    )
                label = "Downloading the embedding model"
                words, weights = (downloads.download(_REPO, name, label=label) for name in _FILES)
                with self._native.call(), loading(words.parent):
                    self._loaded = load_tokenizer(words, _MOST_TOKENS), _session(str(weights))
            return self._loaded


def _session(path: str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # it would write over the terminal's screen
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class _NativeCalls:
    """Lets the running calls end before the interpreter does, which takes some milliseconds.

    A daemon thread that returns from C++ into an interpreter that is shutting down aborts it.
    """

    def __init__(self) -> None:
        self._forget_threads()
        atexit.register(self._drain)
        forks.reset_in_child(self._forget_threads)

    def _forget_threads(self) -> None:
        self._changed = threading.Condition()
        self._running = 0
        self._exiting = False

    @contextmanager
    def call(self) -> Iterator[None]:
        with self._changed:
            if self._exiting:
                raise ModelError("The program is exiting.", code="exiting")
            self._running += 1
        try:
            with forks_delayed():  # a session with no threads of its own is sound between calls
                yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _drain(self) -> None:
        with self._changed:
            self._exiting = True
            self._changed.wait_for(lambda: not self._running, timeout=5)
