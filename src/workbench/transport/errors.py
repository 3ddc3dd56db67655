"""The ways in which a request fails, in the same terms whichever HTTP library sent it."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from typing import Literal

from workbench.core.text import one_line

CERTIFICATE_ADVICE = "For a private certificate authority, set SSL_CERT_FILE to its certificate."
OUT_OF_FILES = (
    "This process has too many open files. Make fewer calls at once, or raise `ulimit -n`."
)
ERROR_BYTES = 64_000
"""How much of a refusal's body is read."""


class StatusError(Exception):
    """The server answered, with a status that is not one of success."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status
        self.headers = headers
        self.body = body[:ERROR_BYTES]


class NetworkError(Exception):
    """No whole reply came. The text says why, and for a certificate also what to do."""

    def __init__(
        self, kind: Literal["timeout", "untrusted", "proxy", "unreachable", "broken"], reason: str
    ) -> None:
        super().__init__(reason)
        self.kind = kind


def is_http_error(error: BaseException) -> bool:
    # httpx2 lets anyio's EndOfStream through when a server hangs up during the TLS handshake.
    return bool(_class_names(error) & {"HTTPError", "InvalidURL", "SSLError", "EndOfStream"})


def connection_error(error: BaseException) -> NetworkError:
    """Describe an error of httpx2, httpx, ssl or a socket."""
    names = _class_names(error)
    if is_out_of_files(error):
        return NetworkError("unreachable", OUT_OF_FILES)
    if names & {"ReadTimeout", "WriteTimeout"}:
        return NetworkError("timeout", "it did not answer in time")
    silent = "it did not answer in time" if "TimeoutException" in names else "the connection closed"
    reason = one_line(str(error), 200) or silent
    if "certificate" in reason.lower():
        return NetworkError("untrusted", f"{reason.rstrip('.')}. {CERTIFICATE_ADVICE}")
    if "ProxyError" in names:
        return NetworkError("proxy", reason)
    if names & {"ConnectError", "ConnectTimeout", "InvalidURL"}:
        return NetworkError("unreachable", reason)
    return NetworkError("broken", reason)


def connect_failure(error: Exception) -> NetworkError:
    """Describe why asyncio could not open a connection."""
    if isinstance(error, TimeoutError):
        return NetworkError("unreachable", "it did not answer in time")
    if isinstance(error, ConnectionResetError):  # during the TLS handshake
        return NetworkError("broken", "the connection closed")
    if isinstance(error, ConnectionError) and error.errno:
        return NetworkError("unreachable", os.strerror(error.errno))
    if str(error).startswith("Multiple exceptions"):
        return NetworkError("unreachable", "none of its addresses took the connection")
    described = connection_error(error)
    return NetworkError("unreachable", str(described)) if described.kind == "broken" else described


def is_out_of_files(error: BaseException | None, depth: int = 0) -> bool:
    """Whether the cause, however deep a library has wrapped it, is a lack of file descriptors."""
    if error is None or depth > 12:
        return False
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return True
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    causes = (*inner, error.__cause__ or error.__context__)
    return any(is_out_of_files(cause, depth + 1) for cause in causes)


def _class_names(error: BaseException) -> set[str]:
    """httpx and httpx2 name their errors alike, but share no class."""
    return {
        kind.__name__
        for kind in type(error).__mro__
        if kind.__module__.partition(".")[0] in ("httpx", "httpx2", "ssl", "anyio")
    }
