"""Gemini's URLs, which name the API's version, the model, and whether the reply streams."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote, urlsplit

from workbench.core.errors import ConfigError

_DEFAULT_VERSION = "v1beta"
_VERSION = r"/v\d+(?:(?:alpha|beta)\d*)?"
_METHOD = re.compile(r"(?::|%3[Aa])(generateContent|streamGenerateContent)$")
_MODEL = re.compile(r".*?/(?:models/(.+)|((?:tunedModels|endpoints)/.+))")
_COLLECTIONS = ("tunedModels/", "publishers/", "projects/", "endpoints/")


def root(base_url: str) -> str:
    """Take off the version, and the compatible endpoint below it."""
    return re.sub(rf"(?<!/){_VERSION}(/openai)?$", "", base_url)


def versioned(base_url: str, path: str) -> str:
    if re.search(rf"{_VERSION}/openai$", base_url):
        raise ConfigError(
            "base_url ends in /openai, which is Gemini's compatible endpoint. Take that off, or "
            'set api = "chat".'
        )
    has_version = re.search(rf"{_VERSION}(/|$)", urlsplit(base_url).path)
    return path if has_version else f"{_DEFAULT_VERSION}/{path}"


def generation_path(base_url: str, model: str, stream: bool) -> str:
    name = model if model.startswith(_COLLECTIONS) else f"models/{bare_model(model)}"
    if name.startswith("models/") and re.search(r"/locations/[^/]+$", base_url):  # Vertex AI
        name = f"publishers/google/{name}"
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return versioned(base_url, f"{quote(name, safe='/@')}:{method}")


def is_generation(path: str) -> bool:
    return bool(_METHOD.search(path))


def read_path(path: str) -> tuple[str, bool]:
    """Return the model that a path names, and whether it asks for a stream."""
    if not (method := _METHOD.search(path := path.rstrip("/"))):
        return "", False
    named = _MODEL.fullmatch("/" + unquote(path[: method.start()]))
    return (named[1] or named[2] if named else ""), method[1] != "generateContent"


def bare_model(model: str) -> str:
    return model.removeprefix("models/")


def same_model(origin: str | None, other: str) -> bool:
    """Whether two origins name one model, be it on the native or on the compatible endpoint."""
    return origin is not None and root(bare_model(origin)) == root(bare_model(other))


def generation(model: str) -> float | None:
    """Return 2.5 for `gemini-2.5-flash`, and None for an alias or a model of another family."""
    found = re.search(r"(?:^|/)gemini-(\d+(?:\.\d)?)-", model)
    return float(found[1]) if found else None
