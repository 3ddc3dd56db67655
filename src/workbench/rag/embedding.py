"""Giving a store's passages their vectors, now or in the background."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
import os
import threading
import weakref
from collections.abc import Sequence

from workbench.core import forks, gate
from workbench.core.concurrency import all_of, in_thread
from workbench.core.errors import ModelError
from workbench.core.events import Event, Listener, Progressed
from workbench.models.encoders.embedder import OnnxEmbedder
from workbench.models.protocols import EmbeddingModel
from workbench.rag.documents.chunking import Chunk, model_text
from workbench.rag.embedding_cost import INDEX_FIRST, agree_to, large_bill
from workbench.rag.stores.protocol import Store

LABEL = "Embedding passages"
_BACKGROUND_LABEL = f"{LABEL}, between turns"
_DEFAULT_BATCH = 64
_BORROWED_AT_ONCE = 500
_QUIET_SECONDS = 1.0  # a program that only asks one question has exited by then
_POLL_SECONDS = 0.05
_MOST_WORKERS = 8


class Embedding:
    """The vectors of one store and one model. Each batch is kept as soon as it is made."""

    def __init__(self, store: Store, model: EmbeddingModel) -> None:
        self.model = model
        self.query_prefix = str(getattr(model, "query_prefix", ""))
        self._passage_prefix = str(getattr(model, "passage_prefix", ""))
        self.key = str(getattr(model, "identity", model.name))
        """Names the passages' vectors in the store."""
        if self._passage_prefix:
            self.key += f" {self._passage_prefix!r}"
        self.is_local = isinstance(model, OnnxEmbedder)
        """Whether it runs in this process, so that an offline check may use it."""
        self._store = store
        self._lock = forks.Lock()
        self._writing = forks.Lock()
        self._listeners: tuple[Listener, ...] | None = None
        self._agreed: frozenset[int] = frozenset()
        self._forget_threads()
        forks.reset_in_child(self._forget_threads)

    def _forget_threads(self) -> None:
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()
        self._turns: weakref.WeakSet[gate.OpenStep] = weakref.WeakSet()
        self._asking = threading.Lock()
        self._filling = threading.Lock()
        self._callers = 0
        self._progress = (0, 0)

    def borrow(self, lender: Store) -> None:
        """Copy from another store of the same model the vectors that passages here lack."""
        size = lender.dimensions(self.key)
        if size is None or self._store.dimensions(self.key) not in (size, None):
            return
        missing = self._store.unembedded(self.key)
        for start in range(0, len(missing), _BORROWED_AT_ONCE):
            passages = self._store.passages(missing[start : start + _BORROWED_AT_ONCE]).values()
            if vectors := lender.vectors(
                self.key, [Chunk(p.text, p.heading).key for p in passages]
            ):
                self._store.put_vectors(self.key, vectors)

    async def agree_to_cost(self, advice: str = INDEX_FIRST) -> None:
        """Ask before much is embedded on a paid server. Searches side by side ask only once."""
        while not self._asking.acquire(blocking=False):
            await asyncio.sleep(_POLL_SECONDS)
        try:
            missing = await in_thread(self._store.unembedded, self.key)
            if bill := await self._bill(missing):
                await agree_to(bill, advice)
                self._agreed = frozenset(missing)
        finally:
            self._asking.release()

    async def _bill(self, missing: Sequence[int]) -> str | None:
        unagreed = [id for id in missing if id not in self._agreed]
        return await large_bill(self.model, self._store, unagreed)

    async def fill(self) -> int:
        """Embed the passages that have no vector, and return how many this call embedded.

        Callers take turns, so that no passage is paid for twice, and the background steps aside.
        """
        with self._lock:
            self._callers += 1
        try:
            while not self._filling.acquire(blocking=False):
                done, total = self._progress
                gate.report_progress(LABEL, done, max(total, done + 1), "passages")
                await asyncio.sleep(_POLL_SECONDS)
            try:
                missing = await in_thread(self._store.unembedded, self.key)
                return await self._fill(missing, in_background=False)
            finally:
                self._filling.release()
        finally:
            with self._lock:
                self._callers -= 1
            gate.report_progress(LABEL, 0, 0, "passages")

    async def _fill(self, missing: Sequence[int], *, in_background: bool) -> int:
        size = getattr(self.model, "batch_size", _DEFAULT_BATCH)
        batches = (missing[start : start + size] for start in range(0, len(missing), size))
        taken: set[str] = set()
        done, label = 0, _BACKGROUND_LABEL if in_background else LABEL

        async def work() -> None:
            nonlocal done
            for batch in batches:
                self._progress = done, len(missing)
                if in_background and not self._wait_for_quiet():
                    return
                gate.report_progress(label, done, len(missing), "passages")
                await self._embed(batch, taken)
                done += len(batch)

        workers = 1 if in_background else min(os.cpu_count() or 1, _MOST_WORKERS)
        await all_of(work() for _ in range(workers))
        return done

    def fill_in_background(self, listeners: tuple[Listener, ...]) -> None:
        """Embed on a thread that rests during each invocation that searched, and ends with us."""
        self._listeners = listeners
        self.resume_background()

    def resume_background(self) -> None:
        """Go on with the background's work, if any was asked for, after a search broke it off."""
        with self._lock:
            if self._thread is None and self._listeners is not None:
                self._thread = threading.Thread(target=self._run, name="embedding", daemon=True)
                self._thread.start()

    def give_way(self) -> None:
        """Leave the processor to the current invocation until that has ended."""
        with self._lock:
            self._turns.update(gate.open_steps()[-1:])

    def stop(self) -> None:
        self._stopped.set()
        if thread := self._thread:
            thread.join(timeout=2)

    def _run(self) -> None:
        try:
            if not self._stopped.wait(_QUIET_SECONDS):
                # The next search meets the same failure, and has a caller to raise it to.
                with gate.detached(*self._listeners or ()), contextlib.suppress(Exception):
                    asyncio.run(self._fill_quietly())
        finally:
            self._thread = None

    async def _fill_quietly(self) -> None:
        if not self._wait_for_quiet() or not self._filling.acquire(blocking=False):
            return
        try:
            missing = await in_thread(self._store.unembedded, self.key)
            if not await self._bill(missing):
                await self._fill(missing, in_background=True)
        finally:
            self._filling.release()
            gate.report_progress(_BACKGROUND_LABEL, 0, 0, "passages")

    def _wait_for_quiet(self) -> bool:
        """Return False once it is told to stop, or a caller takes the work over."""
        while not self._callers:
            with self._lock:
                if all(turn.ended for turn in self._turns):
                    return not self._stopped.is_set()
            if self._stopped.wait(_POLL_SECONDS):
                break
        return False

    async def _embed(self, ids: Sequence[int], taken: set[str]) -> None:
        """`taken` has the keys of other batches, since a text may stand in several passages."""
        passages = (await in_thread(self._store.passages, ids)).values()
        texts = {Chunk(p.text, p.heading).key: model_text(p.heading, p.text) for p in passages}
        texts = {
            key: self._passage_prefix + text for key, text in texts.items() if key not in taken
        }
        taken.update(texts)
        if not texts:
            return
        # Not through the gate: indexing is not part of an invocation, and is never replayed.
        with gate.detached(_progress_to_caller()):
            vectors = (await self.model.embed(list(texts.values()))).vectors
        if len(set(map(len, vectors))) > 1:
            raise ModelError(
                f"{self.model.name} gave vectors of several lengths.", code="bad_reply"
            )
        if len(vectors) != len(texts):
            message = f"{self.model.name} gave {len(vectors)} vectors for {len(texts)} texts."
            raise ModelError(message, code="bad_reply")
        made = {key: self.unit(vector) for key, vector in zip(texts, vectors, strict=True)}
        await in_thread(self._keep, made)

    def _keep(self, vectors: dict[str, list[float]]) -> None:
        with self._writing:
            self.drop_if_changed(len(next(iter(vectors.values()))))
            self._store.put_vectors(self.key, vectors)

    def drop_if_changed(self, dimensions: int) -> bool:
        """Forget the vectors of a model that had this one's name and gave another length."""
        with self._writing:
            changed = self._store.dimensions(self.key) not in (dimensions, None)
            if changed:
                self._store.drop_vectors(self.key)
            return changed

    def unit(self, vector: Sequence[float]) -> list[float]:
        """Scale to length 1, so that a dot product is a cosine."""
        length = math.hypot(*vector)
        if not len(vector) or not math.isfinite(length):
            message = f"{self.model.name} gave a vector that is empty or not finite."
            raise ModelError(message, code="bad_reply")
        return [float(value) / (length or 1) for value in vector]


def _progress_to_caller() -> Listener:
    """Return a listener that passes on only progress, such as that of a model's download."""
    caller = contextvars.copy_context()

    def pass_on(event: Event) -> None:
        if isinstance(event, Progressed):
            caller.copy().run(
                gate.report_progress, event.label, event.done, event.total, event.unit
            )

    return pass_on
