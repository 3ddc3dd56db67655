"""How the user's code is run. Only a command, which owns its process, changes these."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

collecting_output: Callable[[], AbstractContextManager[None]] = nullcontext
"""It stands around each call of a tool. The library leaves its host's streams alone."""

has_own_loop = False
"""Whether async code runs on a second loop, where its blocking stops no time-out or cancel.

It is one loop for all of it, since tools and hooks may share a client that is bound to one.
"""
