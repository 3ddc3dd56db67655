"""Images and files to send with a message."""

from __future__ import annotations

import mimetypes
import os
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from workbench.core.errors import FileError
from workbench.core.messages import Attachment
from workbench.storage.files import MEGABYTE, decode_text, read_bytes

LIMIT = 20 * MEGABYTE
_MEDIA_TYPES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


def load_attachment(place: str | os.PathLike[str], media_type: str | None = None) -> Attachment:
    """Read a file, or refer to an http(s) address, which the model's server fetches.

    Without `media_type`, an image, a sound or a PDF is known by its content or its name, and any
    other file must be text in UTF-8 or UTF-16.
    """
    if isinstance(place, str) and place.lower().startswith(("http://", "https://")):
        name = PurePosixPath(unquote(urlsplit(place).path)).name
        return Attachment(media_type or _media(name) or "image/*", url=place, name=name or None)
    path = Path(place).expanduser()
    data = read_bytes(path, limit=LIMIT)
    if not data:
        raise FileError(f"{path} is empty, so there is nothing to attach.")
    # A picture that was saved from the web is often a WebP or a JPEG, whatever it is called.
    if media_type := media_type or media_type_of(data) or _media(path.name):
        return Attachment(media_type, data, name=path.name)
    try:
        text = decode_text(data, str(path))
    except FileError:
        raise FileError(
            f"Cannot attach {path}: it is not an image, sound, PDF or UTF-8 text. Save it as one."
        ) from None
    return Attachment("text/plain", text.encode(), name=path.name)


def media_type_of(data: bytes) -> str | None:
    """Know an image or a PDF by its first bytes."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _MEDIA_TYPES.items() if data.startswith(start)), None)


def _media(name: str) -> str | None:
    known = mimetypes.MimeTypes()  # Python's own table, the same on every machine
    known.add_type("image/webp", ".webp")
    guessed = known.guess_type(name)[0] or ""
    is_media = guessed.startswith(("image/", "audio/")) and guessed != "image/svg+xml"
    return guessed if is_media or guessed == "application/pdf" else None
