"""Embedders that run in this process: all-MiniLM-L6-v2, or another from Hugging Face."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from workbench.core import forks
from workbench.core.concurrency import in_thread
from workbench.core.errors import ModelError
from workbench.core.fork_delay import forks_delayed
from workbench.models.encoders.onnx_files import OnnxFiles, minilm_files
from workbench.models.encoders.tokenizer import Encode, encodable, load_tokenizer, loading
from workbench.models.protocols import Embeddings
from workbench.storage.packages import install_command

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_STATES = ("last_hidden_state", "token_embeddings")
_POOLED = "sentence_embedding"


class OnnxEmbedder:
    """A sentence embedder on ONNX Runtime. A call uses one core; calls may run side by side."""

    batch_size = 8
    query_prefix = passage_prefix = ""

    def __init__(
        self, name: str, files: Callable[[], OnnxFiles], pooling: str | None = None
    ) -> None:
        self.name = name
        self.identity = f"{name} {pooling}" if pooling else name
        self._files = files
        self._pooling = pooling
        self._output = ""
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
            inputs = dict(zip(_INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
            taken = {given.name: inputs[given.name] for given in session.get_inputs()}
            made = session.run([self._output], taken)[0][0]
            if made.ndim == 2:  # a vector for each token
                made = made[0] if self._pooling == "cls" else made.mean(axis=0)
        vector: list[float] = (made / np.linalg.norm(made)).tolist()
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
                files = self._files()
                with self._native.call(), loading(files.tokenizer.parent):
                    session = _session(str(files.weights))
                    self._choose_output(session, files)
                    self._loaded = load_tokenizer(files.tokenizer, files.most_tokens), session
            return self._loaded

    def _choose_output(self, session: Any, files: OnnxFiles) -> None:
        """Take the model's own pooled vector if it has one, unless a `pooling` was asked for."""
        outputs = {output.name for output in session.get_outputs()}
        states = next((name for name in _STATES if name in outputs), None)
        unknown = {given.name for given in session.get_inputs()} - set(_INPUTS)
        if unknown:
            problem = f"it takes {min(unknown)}"
        elif _POOLED in outputs and not self._pooling:
            self._output = _POOLED
            return
        elif states is None:
            problem = f"it gives no {_STATES[0]}"
        elif pooling := self._pooling or files.pooling:
            self._output, self._pooling = states, pooling
            return
        else:
            problem = "its vectors need more than mean or cls pooling"
        raise ModelError(
            f"{self.name} cannot embed in this process: {problem}. Name another model, or run "
            "this one on a server.",
            code="unsupported_model",
        )


class MiniLmEmbedder(OnnxEmbedder):
    """The default. It gives 384 numbers for an English text."""

    def __init__(self) -> None:
        super().__init__("all-MiniLM-L6-v2", minilm_files)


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
