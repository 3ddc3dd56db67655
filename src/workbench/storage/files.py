"""Whole files: read within a limit, written atomically."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.core.errors import FileError

MEGABYTE = 1_000_000
# As in browsers, Latin-1 and ASCII mean Windows-1252.
_WESTERN_OR_UNICODE = re.compile(r"iso[-_]?8859[-_]?1|latin-?1|(?:us-)?ascii|utf-?(?:8|16.*)", re.I)


@contextmanager
def explained(verb: str, path: Path | str) -> Iterator[None]:
    """Turn an operating-system error into one that names the file."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def read_bytes(path: Path, *, limit: int = 16 * MEGABYTE) -> bytes:
    with explained("read", path), path.open("rb") as file:
        too_large = os.fstat(file.fileno()).st_size > limit
        data = b"" if too_large else b"".join(_blocks(file.fileno(), limit))
    if too_large or len(data) > limit:
        raise FileError(f"{path} is larger than the limit of {limit / MEGABYTE:g} MB.")
    return data


def _blocks(descriptor: int, limit: int) -> Iterator[bytes]:
    """Stop just past the limit, because a pipe or a device has no size to check beforehand."""
    while limit >= 0 and (block := os.read(descriptor, MEGABYTE)):
        limit -= len(block)
        yield block


def read_text(path: Path, *, limit: int = 16 * MEGABYTE) -> str:
    """Read UTF-8 text, with or without a byte order mark, and with any kind of line ending."""
    return decode_text(read_bytes(path, limit=limit), str(path))


def decode_text(data: bytes, name: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if (nul := text.find("\0")) >= 0:  # UTF-16 without its mark, or binary data, may pass as UTF-8
        line = text.count("\n", 0, nul) + 1
        raise FileError(f"{name} is not UTF-8 text (line {line} holds a NUL). Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_document(data: bytes, name: str, declared: str | None = None) -> str:
    """Read text as other programs save it: also in UTF-16, Windows-1252 or what it declares."""
    try:
        data.decode()  # left to choose, the library reads some UTF-8 as Windows-1252: "word ½"
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        encodings = ["utf_8", "utf_16", "cp1252"]
        if declared and not _WESTERN_OR_UNICODE.fullmatch(declared):
            encodings[-1] = declared
        # What a file declares holds, however unlikely its text looks.
        doubt = 100 if declared or data[:2] in (b"\xff\xfe", b"\xfe\xff") else 0.2
        if found := from_bytes(data, cp_isolation=encodings, threshold=doubt).best():
            data = str(found).encode()
    return decode_text(data, name)


def rewrite_text(path: Path, text: str) -> None:
    """Write a user's file with the line endings and the byte order mark that it had."""
    before = read_bytes(path) if path.exists() else b""
    mark = "\ufeff" if before.startswith(codecs.BOM_UTF8) else ""
    write_atomically(path, mark + (text.replace("\n", "\r\n") if b"\r\n" in before else text))


def write_atomically(
    path: Path, content: str | bytes | Iterator[str], *, private: bool = False
) -> None:
    """Replace `path` whole or not at all. A `private` file is for its owner's eyes only."""
    pieces = [content] if isinstance(content, str | bytes) else content
    data = (p.encode(errors="backslashreplace") if isinstance(p, str) else p for p in pieces)
    with explained("write", path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as device:
                device.writelines(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        mode = 0o600 if private else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.writelines(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists() and not private:
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
