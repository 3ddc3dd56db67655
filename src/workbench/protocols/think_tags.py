"""Reasoning that a model writes between tags at the start of its answer."""

import re

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "</think>": "",  # left behind by a server that took the reasoning out
}
_LONGEST_TAG = max(map(len, _TAGS))
_UNOPENED = re.compile(r"(?<![ `'\"(])</think>|</think>(?=\n\n)")


class ThinkTags:
    """Parts streamed text into reasoning and answer. A tag further on is only text."""

    def __init__(self) -> None:
        self._held = ""
        self._closing: re.Pattern[str] | None = None
        self._has_thought = False
        self._is_answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """Return the reasoning and the answer that are certain by now."""
        if self._is_answering:
            return "", piece
        reasoning, text = "", self._held + piece
        while True:
            if self._closing is not None:
                if not (closed := self._closing.search(text)):
                    certain = _before_possible_tag(text)
                    self._held = text[certain:]
                    return reasoning + text[:certain], ""
                reasoning += text[: closed.start()]
                text, self._closing, self._has_thought = text[closed.end() :], None, True
            bare = text.lstrip()
            start = bare[:_LONGEST_TAG].lower()
            if opening := next((tag for tag in _TAGS if start.startswith(tag)), None):
                self._closing = re.compile(re.escape(_TAGS[opening]), re.I)
                text = bare[len(opening) :]
            elif len(text) < 1000 and any(tag.startswith(start) for tag in _TAGS):
                self._held = text
                return reasoning, ""
            else:
                self._held, self._is_answering = "", True
                return reasoning, bare if self._has_thought else text

    def close(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        if self._closing is not None:
            return held, ""
        return "", held.lstrip() if self._has_thought else held


def _before_possible_tag(text: str) -> int:
    for position in range(max(0, len(text) - _LONGEST_TAG), len(text)):
        if text[position] in "<[◁":
            ending = text[position:].lower()
            if any(tag.startswith(ending) for tag in _TAGS.values()):
                return position
    return len(text)


def split_unopened(text: str) -> tuple[str, str]:
    """Part a whole answer whose opening tag was in the chat template, and so never streamed."""
    closed = _UNOPENED.search(text) if "</think>" in text else None
    if closed is None or "<think>" in (before := text[: closed.start()]) or "```" in before:
        return "", text
    return before, text[closed.end() :].lstrip()
