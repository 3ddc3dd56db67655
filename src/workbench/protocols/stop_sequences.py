"""Ending streamed text at a stop sequence, for servers that refuse or ignore `stop`."""

from __future__ import annotations

from collections.abc import Iterable


class StopSequences:
    """Holds back what may begin a sequence, so the cut is the same however the text is split."""

    def __init__(self, sequences: Iterable[str]) -> None:
        self.was_hit = False
        self._sequences = [sequence for sequence in sequences if sequence]
        self._longest = max(map(len, self._sequences), default=0)
        self._held = ""

    def feed(self, piece: str, *, last: bool) -> str:
        """Return the text that is now certain to come before any of the sequences."""
        if not self._sequences:
            return piece
        if self.was_hit:
            return ""
        text = self._held + piece
        certain = len(text) if last else self._before_possible_sequence(text)
        found = [at for sequence in self._sequences if 0 <= (at := text.find(sequence)) <= certain]
        self.was_hit, self._held = bool(found), text[certain:]
        return text[: min(found, default=certain)]

    def _before_possible_sequence(self, text: str) -> int:
        for position in range(max(0, len(text) - self._longest + 1), len(text)):
            ending = text[position:]
            if any(sequence.startswith(ending) for sequence in self._sequences):
                return position
        return len(text)
