"""What word processors, web pages and habit put into TOML, YAML and JSON, and how to undo it."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Literal

from workbench.core.text import one_line

Syntax = Literal["TOML", "YAML", "JSON"]

_LONGEST_LINE = 2000
_ANYWHERE = (
    (r"^\s*```", "Remove the ``` lines around the content."),
    (r"^(?:<{7}|={7}|>{7})(?: |$)", "Resolve the merge conflict."),
    (r"(?:^|[=:,\[{])\s*[“”„‘’]", 'Replace the curly quotes with straight ones (").'),
    (r"(?:^|[=:,\[{-]) *[\xa0\u202f]|[\xa0\u202f] *[=:]", "Replace the no-break space."),
    (r"[\ufeff\u200b]", "The line holds an invisible character. Type it again."),
)
_TYPOS: dict[Syntax, tuple[tuple[str, str], ...]] = {
    "TOML": (
        (r"""^[^"'#]*"[^"]*\\[^"\\nt]""", "Write a path with / or in single quotes."),
        (r"=\s*(?:True|False|TRUE|FALSE)\b", "Write true or false, in lower case."),
        (r"=\s*\d+,\d+\s*$", "Write a number like 0.5 or 1500."),
        (r"^\s*[\w.-]+\s*=\s*(?!true|false)[^\W\d]", "Put text in quotes."),
    ),
    "YAML": ((r"^ *\t", "Indent with spaces, not tabs."),),
    "JSON": ((r"^\s*(?://|/\*|#)", "Remove the comment."), (r"^[\s\[{]*'", "Use double quotes.")),
}


def likely_fix(syntax: Syntax, text: str, offset: int) -> str | None:
    """Return a sentence on what to change in the line where a parser stopped, if that is plain."""
    start = max(text.rfind("\n", 0, offset) + 1, offset - _LONGEST_LINE // 2)
    line = text[start : start + _LONGEST_LINE].partition("\n")[0]
    typos = (*_ANYWHERE, *_TYPOS[syntax])
    return next((fix for pattern, fix in typos if re.search(pattern, line)), None)


class RepeatedKeyError(ValueError):
    """Its message is the key, in quotes."""


def distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object. The parser itself would keep a key's last value without a word."""
    if len(made := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKeyError(repr(one_line(key, 40)))
    return made
