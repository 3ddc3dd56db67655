"""The default injector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.messages import UserMessage
from workbench.core.sources import Source

DEFAULT_INSTRUCTION = "Answer using these sources, and cite them by number, as in [1]:"
DEFAULT_FIELDS = ("source", "heading")
_OWN_FIELDS = ("source", "heading", "location", "line", "page", "score")


@dataclass(frozen=True)
class NumberedSources:
    """Writes the user's text, the instruction, then each source under its number and `fields`.

    A field is source, heading, location, line, page, score, or a key of the metadata.
    """

    fields: Sequence[str] = DEFAULT_FIELDS
    instruction: str = DEFAULT_INSTRUCTION

    async def __call__(self, message: UserMessage, sources: Sequence[Source]) -> UserMessage:
        blocks = [self._block(number, source) for number, source in enumerate(sources, 1)]
        parts = [message.text, self.instruction, *blocks]
        return message.with_text("\n\n".join(filter(None, parts)))

    def _block(self, number: int, source: Source) -> str:
        names = [self.fields] if isinstance(self.fields, str) else self.fields
        labels = [label for name in names if (label := _label(source, name))]
        title = f"{' · '.join(labels)}\n" if labels else ""
        return f"[{number}] {title}{source.text}"


def _label(source: Source, name: str) -> str:
    value = getattr(source, name) if name in _OWN_FIELDS else source.metadata.get(name)
    if value in (None, ""):
        return ""
    text = " ".join((", ".join(map(str, value)) if isinstance(value, list) else str(value)).split())
    return text if name in ("source", "heading", "location") else f"{name}: {text}"
