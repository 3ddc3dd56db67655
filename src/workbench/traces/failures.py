"""A recorded failure, made an exception again."""

from __future__ import annotations

import builtins

from workbench.core import errors
from workbench.core.errors import WorkbenchError
from workbench.core.events import Failure
from workbench.core.failures import RecordedError

_UNFIT = (StopIteration, StopAsyncIteration, BaseExceptionGroup, errors.ReplayError)


def recorded_error(failure: Failure) -> Exception:
    """Return an error with the recorded type's name, code and message.

    One of Python's or workbench's own types is caught as before. Any other is a plain Exception
    under the same name, because finding its class would let a trace cause an import.
    """
    base = vars(errors).get(failure.type) or vars(builtins).get(failure.type)
    if not isinstance(base, type) or not issubclass(base, Exception) or issubclass(base, _UNFIT):
        base = Exception if failure.code == "exception" else WorkbenchError
    name = failure.type if failure.type.isidentifier() else base.__name__
    if issubclass(base, WorkbenchError):
        kind = base if name == base.__name__ else type(name, (base,), {})
        ours: Exception = kind(failure.message, code=failure.code)
        return ours
    # Built-in errors differ in the arguments that they need, and in how they print them.
    bases = (RecordedError,) if base is Exception else (base, RecordedError)
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    error: RecordedError = type(name, bases, members)(failure.message)
    error.failure = failure
    return error
