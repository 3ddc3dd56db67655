"""The workbench with the SQLite store, on the route to OpenAI and Azure: the openai SDK."""

from functools import partial

from libraries import workbench_store

Client = partial(workbench_store.Client, uses_sdk=True)
