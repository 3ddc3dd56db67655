"""Whole files: read within a limit, written atomically."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.core.errors import FileError

MEGABYTE = 1_000_000
_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LATIN_1 = re.compile(r"iso[-_]?8859[-_]?1|latin-?1", re.I)  # in browsers it means Windows-1252
_SAYS_NOTHING = re.compile(r"(?:us-)?ascii|utf-?(?:8|16.*)", re.I)  # the bytes have proved it wrong
# What Notepad, Excel and the console save in each region, and old Excel on a Mac.
_CODE_PAGES = (
    *(f"cp{number}" for number in (*range(1250, 1258), 850, 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac_roman"),
)
_SAMPLE_BYTES = 100_000
_CLEAR_LEAD = 2.5  # a few signs, such as … or ×, score about the same in several code pages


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
    """Read UTF-8, or UTF-16 with its byte order mark, with any kind of line ending."""
    return decode_text(read_bytes(path, limit=limit), str(path))


def encoding_of(data: bytes) -> str:
    """Windows PowerShell writes UTF-16, and marks it. The mark stays in the decoded text."""
    return _MARKED.get(data[:2], "utf-8")


def decode_text(data: bytes, name: str, first_line: int = 1) -> str:
    try:
        text = data.decode(encoding_of(data)).lstrip("\ufeff")  # a careless editor adds a second
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + first_line
        raise FileError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if (nul := text.find("\0")) >= 0:  # UTF-16 without its mark, or binary data, may pass as UTF-8
        line = text.count("\n", 0, nul) + first_line
        raise FileError(f"{name} is not UTF-8 text (line {line} holds a NUL). Save it as UTF-8.")
    # A program that writes CRLF in text mode on Windows doubles the CR.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def decode_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield each line as it arrives, without its ending."""
    for number, data in enumerate(stream, 1):
        if encoding_of(data) != "utf-8":  # its lines do not end at the byte of a line feed
            data += stream.read()
        yield from decode_text(data, name, number).removesuffix("\n").split("\n")


def decode_leniently(data: bytes) -> str:
    """Read another program's settings, whose faults are not ours to refuse.

    PowerShell's `>>` adds UTF-16 to a UTF-8 file, and without its NULs that is readable.
    """
    return data.decode(encoding_of(data), errors="replace").replace("\0", "").lstrip("\ufeff")


def decode_document(data: bytes, name: str, declared: str | None = None) -> str:
    """Read text as other programs save it: also in Windows-1252, or in what it declares."""
    try:
        data.decode(encoding_of(data))
    except UnicodeDecodeError:
        with suppress(UnicodeError, LookupError):  # then decode_text names the first bad line
            if declared and not _SAYS_NOTHING.fullmatch(declared):
                data = data.decode("cp1252" if _LATIN_1.fullmatch(declared) else declared).encode()
            elif b"\0" not in data:
                data = _as_windows_1252(data, name).encode()
    return decode_text(data, name)


def _as_windows_1252(data: bytes, name: str) -> str:
    """Nearly any bytes pass for Windows-1252, so text that looks like another is refused."""
    import chardet

    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:_SAMPLE_BYTES]
    as_utf_8 = sample.decode(errors="replace")
    if len(re.findall("[^\0-\x7f]", as_utf_8)) >= 2 * as_utf_8.count("\ufffd"):
        raise UnicodeError  # it is UTF-8, with a little of something else pasted in
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_CODE_PAGES)
    western = (guess["confidence"] for guess in guesses if guess["encoding"] == "Windows-1252")
    if guesses[0]["confidence"] > _CLEAR_LEAD * next(western, 0):
        looks = guesses[0]["encoding"] or "binary data"
        raise FileError(f"{name} is not UTF-8 text, and looks like {looks}. Save it as UTF-8.")
    return data.decode("cp1252")


def rewrite_text(path: Path, text: str) -> None:
    """Write a user's file with the encoding, byte order mark and line endings that it had."""
    data = read_bytes(path) if path.exists() else b""
    before = data.decode(encoding_of(data), errors="replace")
    text = ("\ufeff" if before.startswith("\ufeff") else "") + text
    text = text.replace("\n", "\r\n") if "\r\n" in before else text
    write_atomically(path, text.encode(encoding_of(data), errors="backslashreplace"))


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
        draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.tmp")
        kept = stat.S_IMODE(target.stat().st_mode) if target.exists() and not private else None
        # The draft of a file that others may not read must not be readable meanwhile.
        mode = 0o600 if private or kept is not None else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.writelines(data)
                file.flush()
                os.fsync(file.fileno())
            if kept is not None:
                draft.chmod(kept)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
