"""The workbench, with capture on and every event written to the SQLite store."""

from contextlib import contextmanager

from libraries import workbench

from workbench.traces.store import TraceStore


class Client(workbench.Client):
    def __init__(self, *arguments, **options):
        self._store = TraceStore("traces.db")
        super().__init__(*arguments, listeners=[self._store.record], **options)

    @contextmanager
    def recording(self):
        with super().recording():
            yield
        assert self._store.failure is None
        assert self._store.search(limit=1)[0].status == "ok"
