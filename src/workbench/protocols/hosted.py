"""What a provider's own tools did and what its answer cites, as every protocol reports them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from workbench.core.chat import HostedCall
from workbench.core.credentials import hide_credentials
from workbench.core.json_fields import as_count, as_number, as_text, storable
from workbench.core.jsondata import Json, JsonObject
from workbench.core.sources import Source


def hosted_call(name: str, arguments: Json, result: Json, *, failed: bool = False) -> HostedCall:
    """A result that is not text is kept as JSON. None means that the provider gave none."""
    if result is not None and type(result) is not str:
        result = json.dumps(storable(result), ensure_ascii=False)
    return HostedCall(storable(name), storable(arguments or {}), storable(result), failed)


def links(found: Iterable[JsonObject]) -> str:
    """Return a search's results, a line for each."""
    named = ((as_text(item.get("title")), _address(item.get("url"))) for item in found)
    return "\n".join(filter(None, (" ".join(filter(None, pair)) for pair in named)))


def citation(
    place: Json, title: Json = None, text: Json = None, *, page: Json = None, score: Json = None
) -> Source:
    """`place` is an address or a file's name, and `text` the passage, if the provider quotes it."""
    where, heading = _address(place), storable(as_text(title))
    return Source(
        storable(as_text(text)),
        where or heading,
        as_number(score),
        page=as_count(page),
        heading=heading if where and heading not in ("", where) else None,
    )


def host_of(url: str) -> str:
    """Return the server that a hosted tool would reach, without a login. A name stays as it is."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2] or url
    except ValueError:
        return url


def distinct(citations: Iterable[Source]) -> tuple[Source, ...]:
    """Return each place once, with all the passages that are quoted from it."""
    places: dict[str, tuple[Source, dict[str, None]]] = {}
    for cited in citations:
        if cited.source or cited.text:
            places.setdefault(cited.location, (cited, {}))[1][cited.text] = None
    return tuple(
        replace(first, text="\n\n".join(filter(None, texts))) for first, texts in places.values()
    )


def _address(value: Json) -> str:
    hidden: str = hide_credentials(storable(as_text(value)))
    return hidden
