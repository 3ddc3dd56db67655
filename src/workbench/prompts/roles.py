"""Role tags: how `<message role="…">` in the author's text splits a prompt into messages."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.core.errors import TemplateError
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolMessage,
    UserMessage,
)
from workbench.core.text import one_line
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import (
    Inserted,
    Piece,
    attachments_in,
    joined,
    messages_in,
    text_of,
    with_spans,
)

ROLES = ("system", "developer", "user", "assistant", "tool")

# A stand-in for a value is its number between two of these. They are surrogates, which no decoded
# file holds, and Template refuses a source that has one.
MARK = "\udbff"
_STAND_IN = re.compile(f"{MARK}([0-9]+){MARK}")

_ATTRIBUTE = re.compile(r"""([\w-]+)\s*=\s*(?:"([^"<]*)"|'([^'<]*)'|([^\s"'<>/]+))""")
_CDATA = r"<!\[CDATA\[(?P<cdata>(?:(?!<!\[CDATA\[).)*?)\]\]>"
_COMMENT = r"<!--(?:(?!<!--).)*?-->"
_TAG = re.compile(
    rf"{_CDATA}|{_COMMENT}|(?P<closing></message\s*>)"
    rf"|<message(?P<attributes>(?:\s+{_ATTRIBUTE.pattern})*+)\s*(?P<empty>/)?>",
    re.DOTALL | re.IGNORECASE,
)
_BETWEEN_MESSAGES = re.compile(rf"{_COMMENT}|</?chat_history\s*/?>", re.DOTALL)
_ESCAPED = re.compile(rf"{_CDATA}|&(?:lt|gt|amp|quot|apos|#\d{{1,7}}|#x[\da-fA-F]{{1,6}});", re.S)
_IMAGE = re.compile(r"""<image(?:\s+mimeType=["']([\w/+.-]+)["'])?\s*>([^<]*)</image>""")
_TEXT = re.compile(r"<text>((?:(?!<text>).)*?)</text>", re.DOTALL)
_DATA_ADDRESS = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)


def stand_in(number: int) -> str:
    return f"{MARK}{number}{MARK}"


def pieces_of(text: str, values: Sequence[Inserted]) -> list[Piece]:
    """Split a text with stand-ins into the author's text and the values."""
    parts = _STAND_IN.split(text)
    return [values[int(part)] if index % 2 else part for index, part in enumerate(parts)]


def check_roles(source: TemplateSource) -> None:
    """Refuse a misspelt role while its place is still known."""
    for tag in _TAG.finditer(source.text):
        role = _attributes(tag).get("role", "user")
        if role.isalpha() and role.lower() not in ROLES:
            raise source.error(tag.start(), _unknown_role(role), code="unknown_role")


def split_messages(pieces: Sequence[Piece], role: str, origin: str) -> tuple[Message, ...]:
    """Return the messages of a rendered template. With no role tags it is one, of `role`."""
    return tuple(_Splitter(pieces, origin).messages(role))


class _Splitter:
    """Searches the author's text, in which each value is only a stand-in."""

    def __init__(self, pieces: Sequence[Piece], origin: str) -> None:
        self._origin = origin
        self._values: list[Inserted] = []
        self._text = "".join(map(self._hidden, pieces))

    def messages(self, role: str) -> Iterator[Message]:
        text, done = self._text, 0
        for opening, body_end, end in _elements(text):
            yield from self._loose(text[done : opening.start()], "user" if done else "system")
            yield self._element(opening, text[opening.end() : body_end])
            done = end
        if done:
            yield from self._loose(text[done:], "user")
        elif any(messages_in(inserted.value) for inserted in self._values):
            yield from self._loose(text, "system")
        else:
            yield self._message(role, pieces_of(text, self._values))

    def _hidden(self, piece: Piece) -> str:
        if isinstance(piece, str):
            return piece
        self._values.append(piece)
        return stand_in(len(self._values) - 1)

    def _loose(self, text: str, role: str) -> Iterator[Message]:
        """Read what stands outside the tags. Message objects there, a history, stay messages."""
        run: list[Piece] = []
        for piece in pieces_of(_BETWEEN_MESSAGES.sub("", text), self._values):
            if isinstance(piece, Inserted) and (history := messages_in(piece.value)):
                if run := _trimmed(run):
                    yield self._message(role, run)
                yield from (with_spans(replace(m), [(0, len(m.text))]) for m in history)
                run, role = [], "user"
            else:
                run.append(piece)
        if run := _trimmed(run):
            yield self._message(role, run)

    def _element(self, opening: re.Match[str], body: str) -> Message:
        attributes = {key: self._filled(value) for key, value in _attributes(opening).items()}
        body = _IMAGE.sub(self._image, body)
        outside = _trimmed(pieces_of(_TEXT.sub("", body), self._values))
        if "<text>" in body and not text_of_pieces(outside).strip():
            texts = "\n".join(text.strip() for text in _TEXT.findall(body))
            body = texts + "".join(self._hidden(p) for p in outside if isinstance(p, Inserted))
        trimmed = "".join(map(self._hidden, _trimmed(pieces_of(body, self._values))))
        pieces = pieces_of(_ESCAPED.sub(_unescaped, trimmed), self._values)
        return self._message(attributes.pop("role").strip().lower(), pieces, attributes)

    def _image(self, element: re.Match[str]) -> str:
        address = self._filled(element[2].replace("&amp;", "&")).strip()
        if inline := _DATA_ADDRESS.fullmatch(address):
            try:
                return self._hidden(Inserted(Attachment(inline[1], base64.b64decode(inline[2]))))
            except ValueError:
                raise TemplateError(f"{self._origin}: An <image> holds broken base64.") from None
        if address.startswith(("http://", "https://")):
            return self._hidden(Inserted(Attachment(element[1] or "image/*", url=address)))
        given = _attachments(pieces_of(element[2], self._values))
        return element[2].strip() if given else element[0]

    def _filled(self, text: str) -> str:
        return text_of_pieces(pieces_of(text, self._values))

    def _message(
        self, role: str, pieces: Sequence[Piece], attributes: dict[str, str] | None = None
    ) -> Message:
        (text, spans), attachments = joined(pieces), _attachments(pieces)
        if role not in ROLES:
            raise TemplateError(f"{self._origin}: {_unknown_role(role)}", code="unknown_role")
        if role == "user":
            return with_spans(UserMessage(text, attachments), spans)
        if attachments:
            raise TemplateError(f"{self._origin}: Only a user message can hold an image or a file.")
        if role == "tool":
            named = attributes or {}
            result = ToolMessage(named.get("tool_call_id", ""), named.get("name", ""), text)
            return with_spans(result, spans)
        return with_spans(AiMessage(text) if role == "assistant" else SystemMessage(text), spans)


def text_of_pieces(pieces: Sequence[Piece]) -> str:
    return "".join(p if isinstance(p, str) else text_of(p.value) for p in pieces)


def _attachments(pieces: Sequence[Piece]) -> tuple[Attachment, ...]:
    return tuple(a for p in pieces if isinstance(p, Inserted) for a in attachments_in(p.value))


def _elements(text: str) -> Iterator[tuple[re.Match[str], int, int]]:
    """Yield each opening role tag, where its body ends and where its closing tag does.

    A `<message>` without a role is text, and so is the tag that closes it. A message that is never
    closed ends at the next.
    """
    opening, closing, depth = None, None, 0
    for tag in _TAG.finditer(text):
        if "role" in _attributes(tag):
            if opening:
                yield opening, *(closing or (tag.start(), tag.start()))
            opening, closing, depth = tag, None, 1
            if tag["empty"]:
                closing, depth = (tag.end(), tag.end()), 0
        elif depth and tag["closing"]:
            closing, depth = tag.span(), depth - 1
        elif depth and tag["attributes"] is not None and not tag["empty"]:
            depth += 1
    if opening:
        yield opening, *(closing or (len(text), len(text)))


def _attributes(tag: re.Match[str]) -> dict[str, str]:
    found = _ATTRIBUTE.findall(tag["attributes"] or "")
    return {name.lower(): "".join(spellings) for name, *spellings in found}


def _trimmed(pieces: Sequence[Piece]) -> list[Piece]:
    """Drop the author's white space at both ends. A value keeps its own."""
    solid = [index for index, piece in enumerate(pieces) if not _is_blank(piece)]
    kept = list(pieces[solid[0] : solid[-1] + 1]) if solid else []
    if kept and isinstance(kept[0], str):
        kept[0] = kept[0].lstrip()
    if kept and isinstance(kept[-1], str):
        kept[-1] = kept[-1].rstrip()
    return kept


def _is_blank(piece: Piece) -> bool:
    if isinstance(piece, str):
        return not piece.strip()
    return not text_of(piece.value) and not attachments_in(piece.value)


def _unescaped(match: re.Match[str]) -> str:
    import html

    return html.unescape(match[0]) if match["cdata"] is None else match["cdata"]


def _unknown_role(role: str) -> str:
    return f"There is no role {one_line(role, 40)!r}. Use one of {', '.join(ROLES)}."
