"""One request to an endpoint, with what goes wrong on the way put as a model's error."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from workbench.models.wire.endpoint import Endpoint
from workbench.protocols.failures import AttemptError, cut_short, refusal
from workbench.transport.errors import OUT_OF_FILES, NetworkError, StatusError, is_out_of_files
from workbench.transport.replies import HttpRequest


@asynccontextmanager
async def open_reply(
    endpoint: Endpoint, path: str, body: bytes | None
) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
    """Send a request; give the reply's status and bytes. Leaving early closes the connection."""
    request = HttpRequest(endpoint.address, path, await endpoint.headers(), body, endpoint.timeout)
    try:
        async with endpoint.route.open(request) as reply:
            yield reply.status, reply.pieces()
    except StatusError as error:
        raise refusal(error.status, error.headers, error.body) from None
    except (NetworkError, OSError) as error:
        if is_out_of_files(error):  # other calls give theirs back as they end
            raise AttemptError(OUT_OF_FILES, code="too_many_files", transient=True) from None
        if isinstance(error, OSError):
            raise
        raise _described(error, endpoint) from None


def _described(error: NetworkError, endpoint: Endpoint) -> AttemptError:
    match error.kind:
        case "timeout":
            message = f"The server sent nothing for {endpoint.timeout:g} s."
            return AttemptError(message, code="timeout", transient=True)
        case "untrusted":
            message = f"The server's certificate is not trusted: {error}"
            return AttemptError(message, code="untrusted")
        case "proxy":
            return AttemptError(f"The proxy refused the connection: {error}", code="unreachable")
        case "unreachable":
            transient = not endpoint.address.is_loopback and "SSL" not in str(error)
            message = f"Cannot connect to the server: {error}"
            return AttemptError(message, code="unreachable", transient=transient)
        case "broken":
            return cut_short()
