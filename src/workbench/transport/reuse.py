"""Which connections must not be used again, whatever their server said."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def closes_after(headers: Mapping[str, str]) -> bool:
    """llama-server offers to keep a connection, and then closes it at the end of every stream.

    A request that follows at once, as after a quick tool, would be sent into it and fail.
    """
    is_stream = headers.get("content-type", "").startswith("text/event-stream")
    return is_stream and headers.get("server") == "llama.cpp"


def retire_connection(response: Any) -> None:
    """Have an async response of httpx2 or httpx close its socket before the pool gets it back."""
    socket = response.extensions.get("network_stream")
    if socket is None:  # a transport of the user's own
        return
    release = response.stream.aclose

    async def close() -> None:
        try:
            await socket.aclose()
        finally:
            await release()

    response.stream.aclose = close
