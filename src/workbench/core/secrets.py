"""The keys that this process knows, so that they can be kept out of whatever it writes."""

import json

PLACEHOLDER = "[secret]"
_SHORTEST = 8  # local servers take dummy keys such as "none" or "ollama", which are ordinary words

_secrets: tuple[str, ...] = ()


def register_secret(value: str) -> None:
    """Hide `value` from now on, also where JSON has escaped it."""
    global _secrets
    if len(value) >= _SHORTEST and value not in _secrets:
        escaped = json.dumps(value)[1:-1]
        forms = {value, escaped, json.dumps(escaped)[1:-1], escaped.replace("/", "\\/")}
        _secrets = tuple(sorted({*_secrets, *forms}, key=len, reverse=True))


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, PLACEHOLDER)
    return text


class StreamRedactor:
    """Redacts text that arrives in pieces, by holding back an ending that may begin a secret."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        if not _secrets:
            return piece
        text = redact(self._held + piece)
        cut = min(_possible_start(text, secret) for secret in _secrets)
        self._held = text[cut:]
        return text[:cut]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _possible_start(text: str, secret: str) -> int:
    position = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while position != -1:
        if secret.startswith(text[position:]):
            return position
        position = text.find(secret[0], position + 1)
    return len(text)


def redact_error(text: str) -> str:
    """Return an error's text without known keys, and without what has the form of a credential."""
    from workbench.core.sensitive import find_sensitive

    text = redact(text)
    for start, end, kind in reversed(find_sensitive(text)):
        if kind == "secret":
            text = text[:start] + PLACEHOLDER + text[end:]
    return text
