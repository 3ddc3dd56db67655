"""Requests through the openai SDK, whose import is slow: 2.x on httpx, or 3.x on httpx2."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import openai

from workbench.transport.address import Address
from workbench.transport.clients import CONNECT_SECONDS, library_of, new_client
from workbench.transport.pool import pooled
from workbench.transport.replies import HEADERS, HttpReply, HttpRequest, HttpxReply, reply_from

_http = library_of(openai.DefaultAsyncHttpxClient)


class _SdkClient(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The SDK's own would carry OPENAI_ORG_ID and OPENAI_CUSTOM_HEADERS to Azure too.
        return dict(HEADERS)


async def send(request: HttpRequest, client: Any) -> HttpReply:
    headers: dict[str, Any] = dict(request.headers)
    body: dict[str, Any]
    if client is None:
        address = request.address
        client = await pooled((address.site, "sdk"), partial(_new_sdk, address), _SdkClient.close)
        headers.setdefault("Authorization", openai.omit)
        url, body = request.url, {"content": request.body}
    else:  # Azure's client finds the deployment by the path and the body's model
        url, body = f"/{request.path}", {"body": json.loads(request.body or "null")}
    options = {
        "headers": headers,
        "timeout": _http.Timeout(request.timeout, connect=min(request.timeout, CONNECT_SECONDS)),
        "max_retries": 0,  # the caller tries again, and shows each attempt
        "follow_redirects": False,
    }
    method, body = (client.get, {}) if request.body is None else (client.post, body)
    try:
        # Asked for the response itself, the SDK leaves the bytes alone.
        return await reply_from(
            method, url, cast_to=_http.Response, options=options, stream=True, **body
        )
    except openai.APIStatusError as error:
        return HttpxReply(error.response, is_async=isinstance(client, openai.AsyncOpenAI))
    except openai.APIConnectionError as error:
        raise (error.__cause__ or error) from None


def _new_sdk(address: Address) -> _SdkClient:
    hooks = {"response": [_raise_refusal]}
    http_client = new_client(_http.AsyncClient, address, event_hooks=hooks)
    return _SdkClient(api_key="unused", base_url=address.site, http_client=http_client)


async def _raise_refusal(response: object) -> None:
    """Read an error here, because the SDK would read its body without a limit."""
    await HttpxReply(response, is_async=True).raise_refusal()
