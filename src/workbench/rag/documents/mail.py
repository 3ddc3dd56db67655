"""The text of an e-mail, or of a web page that was saved as one file."""

from __future__ import annotations

import email
import email.policy
from codecs import BOM_UTF8
from collections.abc import Iterator
from email.message import MIMEPart

from workbench.rag.documents.blocks import Block, Title
from workbench.rag.documents.web_pages import decode_html, html_blocks
from workbench.storage.files import decode_document, decode_text, encoding_of


def mail_blocks(data: bytes) -> Iterator[Block]:
    if encoding_of(data) != "utf-8" or data.startswith(BOM_UTF8):  # an editor saved it
        data = decode_text(data, "It").encode()
    return _message(email.message_from_bytes(data, policy=email.policy.default))


def _message(message: MIMEPart) -> Iterator[Block]:
    yield Title(1, _header(message, "Subject"))
    named = ((name, _header(message, name)) for name in ("From", "To", "Cc", "Date"))
    yield "\n".join(f"{name}: {value}" for name, value in named if value)
    yield from _content(message)


def _header(message: MIMEPart, name: str) -> str:
    """A header may hold raw bytes, which the parser hands on as surrogates."""
    return str(message.get(name, "")).encode(errors="surrogateescape").decode(errors="replace")


def _content(part: MIMEPart) -> Iterator[Block]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        yield from _message(part.get_content())
    elif kind in ("multipart/alternative", "multipart/related"):
        if (body := part.get_body(("html", "plain"))) is not None:
            yield from _content(body)
    elif part.is_multipart():
        for inner in part.iter_parts():
            yield from _content(inner)
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        data, charset = part.get_payload(decode=True), part.get_content_charset()
        assert isinstance(data, bytes)
        if kind == "text/plain":
            yield decode_document(data, "It", charset).strip()
        else:
            html = decode_document(data, "It", charset) if charset else decode_html(data)
            yield from html_blocks(html)
    elif name := part.get_filename():
        yield f"Attached, and not read: {name}"
