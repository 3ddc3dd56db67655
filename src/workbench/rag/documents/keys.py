"""Keeping credentials out of an index: key files are left out, and a key in a text is hidden."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from workbench.core.errors import FileError
from workbench.core.secrets import PLACEHOLDER
from workbench.core.sensitive import find_sensitive

_KEY_FILE = "It holds credentials."
_KEY_FILE_NAME = re.compile(
    r"(?:id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key|_?netrc|pgpass(?:\.conf)?|htpasswd"
    r"|shadow|kubeconfig|npmrc|pypirc|envrc|git-credentials|credentials"
    r"|(?:.*\.)?env(?:\.(?:local|prod|production|staging|dev|development|test))*"
    r"|.*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|kubeconfig|htpasswd|tfstate))"
    r"(?:\.(?:bak|backup|old|orig)|~)?"
)
_SAMPLE_NAME = re.compile(r"example|sample|template")
_TELLING_NAME = re.compile(r"secret|credential|passw|token|key|account|auth|env\b")
_STAND_IN = re.compile(
    r"(?i)your|example|placeholder|change.?(?:me|this)|replace.?me|dummy|redacted"
    r"|not.?(?:required|needed|used)|no.?key|unused"
    r"|(?<![a-z])(?:my|here)(?![a-z])|x{4}|\*{3}|\.{3}|…|^<.*>$"
)
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,13}")
_KEY_MATERIAL = re.compile(r"(?!(.)\1{7})[A-Za-z0-9+/]{24}")


def refuse_key_file(name: str) -> None:
    """Raise for a file whose name says that it is there to hold credentials."""
    own = PurePosixPath(name).name.lower()
    if _KEY_FILE_NAME.fullmatch(own) and not _SAMPLE_NAME.search(own):
        raise FileError(_KEY_FILE, code="key_file")


def without_keys(text: str, name: str, *, is_prose: bool) -> str:
    """Hide each credential, and keep the lines' numbers. Raise if the text is a key file's."""
    found = [
        (start, end)
        for start, end, kind in find_sensitive(text)
        if kind == "secret" and not _is_placeholder(text[start:end], is_prose)
    ]
    if not found:
        return text
    pieces, done = [], 0
    for start, end in found:
        pieces += [text[done:start], PLACEHOLDER + "\n" * text.count("\n", start, end)]
        done = end
    pieces.append(text[done:])
    is_all_keys = not any(piece.strip() for piece in pieces[::2])
    has_private_key = any("PRIVATE KEY" in text[start:end] for start, end in found)
    own = PurePosixPath(name).name.lower()
    is_named_so = _TELLING_NAME.search(own) and not _SAMPLE_NAME.search(own)
    if is_all_keys or (not is_prose and (has_private_key or is_named_so)):
        raise FileError(_KEY_FILE, code="key_file")
    return "".join(pieces)


def _is_placeholder(value: str, is_prose: bool) -> bool:
    if "PRIVATE KEY" in value:
        return not _KEY_MATERIAL.search(value)
    if is_prose and _PLAIN_WORD.fullmatch(value):
        return True
    # A long random value may hold a short word by chance.
    marked = sum(len(mark) for mark in _STAND_IN.findall(value))
    return marked > 0 and (marked >= 7 or not _KEY_MATERIAL.search(value))
