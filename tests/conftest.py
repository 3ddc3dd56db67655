import gc
import os
import signal

import pytest
from hypothesis import settings

from tests.support.databases import empty_place
from tests.support.documents import STORES
from workbench.core import secrets
from workbench.models.wire import keys
from workbench.traces import journal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl+C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Else each full collection walks every module and test, and stalls whichever test runs."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_state(tmp_path_factory, monkeypatch):
    """Keep every test away from the developer's own state, config and keys."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())  # keys outlive a test
    monkeypatch.setattr(keys, "_commands_named", set())
    monkeypatch.setattr(keys, "_commands_run", set())
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    for name in list(os.environ):
        prefixes = "OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OLLAMA_", "OTEL_"
        if name.endswith("_API_KEY") or name.startswith(prefixes):
            monkeypatch.delenv(name)


@pytest.fixture(params=STORES)
def place(request, tmp_path, monkeypatch):
    """The path or the address of an empty store of each kind."""
    if request.param != "sqlite":  # else a read of a slow server may miss what was just recorded
        monkeypatch.setattr(journal, "_READER_WAIT_SECONDS", 60)
    with empty_place(request.param, tmp_path / "store.db") as empty:
        yield empty
