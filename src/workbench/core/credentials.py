"""Credentials that travel in a body, such as a hosted MCP tool's headers or a signed URL."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from workbench.core.jsondata import Json
from workbench.core.secret_names import (
    ALWAYS_SECRET,
    AMBIGUOUS,
    NOT_SECRET,
    PASSWORD,
    without_scheme,
)
from workbench.core.secrets import PLACEHOLDER, register_secret

# Each pattern is for the end of a name in snake case.
_CREDENTIAL = re.compile(rf"{ALWAYS_SECRET.pattern}|^token$")
_PERHAPS = re.compile(r"(^|_)(key|token)$")
_NEVER = re.compile(rf"(^|_)({NOT_SECRET}|continuation|bos|eos|pad|stop)_(key|token)$")
_HEADERS = re.compile(r"(^|_)headers?$")
_DATA_SOURCES = re.compile(r"(^|_)data_sources$")
_CONTENT = re.compile(
    r"(^|_)(messages|contents?|input|output|choices|instructions|system|prompt|text|documents"
    r"|arguments|logprobs|logit_bias|function|functions|properties|response_format"
    r"|logprobs_result|grounding_metadata|function_declarations|system_instruction"
    r"|input_schema|schema|guided_json|filters?)$|^(query|\$defs|definitions)$"
)
"""What a model reads or writes, and schemas, in which `api_key` only names a parameter."""

_LABELS = ("type", "name", "domain", "scope")
_IN_A_QUERY = re.compile(rf"(^|_)({AMBIGUOUS})$|^code$")
_WITH_A_SIGNATURE = re.compile(r"st|se|skt|ske|expires|x_(amz|goog)_date")
_URL = re.compile(r"([a-z][a-z0-9+.-]*://)(?:([^/?#\s]*)@)?([^?#\s]*)(?:\?([^#]*))?(#.*)?", re.I)
_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~:-]{16,}")
_LONGEST_PLAIN_SEGMENT = 23
_DEEPEST = 50


def find_credentials(body: Json) -> tuple[Json, list[str]]:
    """Return a copy of `body` with a placeholder for each credential, and the credentials.

    Two bodies that differ only in their credentials give equal copies.
    """
    finder = _Finder()
    return finder.walk(body, ""), finder.found


def hide_credentials(body: Json) -> Json:
    """Return `body` as a trace may hold it, and hide its credentials wherever they are echoed."""
    cleaned, found = find_credentials(body)
    for credential in found:
        register_secret(credential)
    return cleaned


class _Finder:
    def __init__(self) -> None:
        self.found: list[str] = []

    def walk(self, value: Json, name: str, *, in_source: bool = False) -> Json:
        if isinstance(value, (int, float)) or (meaning := _meaning(name)) is _CONTENT:
            return value
        if meaning is _CREDENTIAL or meaning is _HEADERS:
            return self._blank(value, name)
        in_source = in_source or meaning is _DATA_SOURCES
        if isinstance(value, Mapping):
            return {k: self.walk(v, _snake(str(k)), in_source=in_source) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.walk(item, name, in_source=in_source) for item in value]
        if not isinstance(value, str):
            return value
        is_key = meaning is _PERHAPS and not _NEVER.search(name)
        if is_key and (in_source or _GENERATED.fullmatch(value)):
            return self._take(value)
        if url := _URL.fullmatch(value):
            return self._url(url, name)
        if (data := _embedded(value)) and (cleaned := self.walk(data, "")) != data:
            return json.dumps(cleaned, ensure_ascii=False)
        return value

    def _blank(self, value: Json, name: str) -> Json:
        """Replace every text. A plain one, such as a media type, is not hidden elsewhere."""
        if isinstance(value, Mapping):
            named = _snake(str(value.get("name", ""))) if "value" in value else "value"
            return {
                k: v if k in _LABELS else self._blank(v, named if k == "value" else _snake(str(k)))
                for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._blank(item, name) for item in value]
        if not isinstance(value, str) or not value:
            return value
        if data := _embedded(value):
            self._blank(data, name)
        is_named = _CREDENTIAL.search(name) or _PERHAPS.search(name)
        is_secret = is_named or _GENERATED.fullmatch(value.rpartition(" ")[2])
        return self._take(value) if is_secret and not _NEVER.search(name) else PLACEHOLDER

    def _take(self, credential: str) -> str:
        bare = without_scheme(credential)
        parts = re.findall(rf"(?i)(?:{PASSWORD}|{AMBIGUOUS}|secret|session)=([^;&]+)", bare)
        if url := _URL.fullmatch(bare):  # a connection string
            self._url(url, "")
        self.found += (text for text in (bare, *parts) if text and text != PLACEHOLDER)
        return credential and PLACEHOLDER

    def _url(self, url: re.Match[str], name: str) -> str:
        scheme, login, place, query, fragment = url.groups()
        if login:
            user, _, password = login.partition(":")
            self._take(unquote(password or user))
            scheme += f"{user}:{self._take(password)}@" if password else f"{self._take(user)}@"
        if name == "server_url":  # some MCP servers put the key in the path
            host, *path = place.split("/")
            place = "/".join([host, *map(self._segment, path)])
        return (
            scheme + place + ("" if query is None else f"?{self._query(query)}") + (fragment or "")
        )

    def _segment(self, segment: str) -> str:
        is_key = len(segment) > _LONGEST_PLAIN_SEGMENT and _GENERATED.fullmatch(segment)
        return self._take(segment) if is_key else segment

    def _query(self, query: str) -> str:
        pairs = [pair.partition("=") for pair in query.split("&")]
        names = [_snake(unquote(key)) for key, _, _ in pairs]
        is_signed = any(name.endswith(("sig", "signature")) for name in names)
        cleaned = []
        for name, (key, sign, value) in zip(names, pairs, strict=True):
            if (_CREDENTIAL.search(name) or _IN_A_QUERY.search(name)) and not _NEVER.search(name):
                self._take(unquote_plus(value))
                value = self._take(value)
            elif is_signed and _WITH_A_SIGNATURE.fullmatch(name):  # new with each signature
                value = PLACEHOLDER
            cleaned.append(key + sign + value)
        return "&".join(cleaned)


@lru_cache(maxsize=1024)  # every request and reply has much the same keys
def _meaning(name: str) -> re.Pattern[str] | None:
    patterns = (_CONTENT, _CREDENTIAL, _HEADERS, _DATA_SOURCES, _PERHAPS)
    return next((pattern for pattern in patterns if pattern.search(name)), None)


@lru_cache(maxsize=1024)
def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]", "_", name).lower()


def _is_shallow(value: Json, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in items)


def _embedded(text: str) -> Json:
    """Logs and spans hold a body as a string of JSON."""
    try:
        data = json.loads(text) if text.startswith(("{", "[")) else None
        return data if _is_shallow(data, _DEEPEST) else None
    except (ValueError, RecursionError):
        return None
