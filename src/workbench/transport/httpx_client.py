"""Requests through the user's own client of httpx2 or httpx, or through ours to pass a proxy."""

from __future__ import annotations

from functools import partial
from typing import Any

import httpx2

from workbench.transport.clients import CONNECT_SECONDS, new_client
from workbench.transport.pool import pooled
from workbench.transport.replies import HEADERS, HttpReply, HttpRequest, reply_from


async def send(request: HttpRequest, client: Any) -> HttpReply:
    if client is None:
        make = partial(new_client, httpx2.AsyncClient, request.address)
        client = await pooled(request.address.site, make, httpx2.AsyncClient.aclose)
    seconds = request.timeout
    built = client.build_request(
        "GET" if request.body is None else "POST",
        request.url,
        headers={**HEADERS, **request.headers},
        content=request.body,
        timeout=(min(seconds, CONNECT_SECONDS), seconds, seconds, seconds),
    )
    return await reply_from(client.send, built, stream=True, follow_redirects=False)
