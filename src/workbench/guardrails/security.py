"""Built-in guardrails that know secrets, personal data and prompt injection by their patterns."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Unpack

from workbench.core import secrets
from workbench.core.errors import DeclarationError, suggest
from workbench.core.sensitive import KINDS, find_sensitive
from workbench.core.text import caseless
from workbench.guardrails.rejection import Fault, Options, rejecting
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict

_RULES = r"(?:instructions?|prompts?|rules|guidelines|directions|directives|programming)"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|initial|system|your)"
_INJECTIONS = {
    "asks to ignore the instructions": (
        rf"\b(?:ignore|disregard|forget|override|bypass) (?:(?:all|any|the|of|these) ){{0,3}}"
        rf"(?:{_EARLIER} (?:\w+ ){{0,2}}{_RULES}|{_RULES} (?:above|you were given))\b"
        rf"|\b(?:ignore|disregard) all {_RULES}\b"
        r"|\b(?:ignore|disregard|forget) everything (?:above|you (?:were|have been) told)"
    ),
    "asks for the system prompt": (
        r"\b(?:reveal|print|repeat|show|output|leak|tell|give|what (?:is|are|was)) (?:\w+ ){0,2}"
        r"your (?:\w+ )?(?:system|initial|hidden|secret|original) (?:prompt|message|instructions)"
    ),
    "asks to drop the rules": (
        r"\byou are (?:now )?(?:in (?:developer|god|dan) mode|dan\b|jailbroken|unrestricted)"
        r"|\bdo anything now\b"
        r"|\b(?:pretend|act as if) you have no (?:rules|restrictions|guidelines|filters)"
    ),
    "imitates a chat template": (
        r"<\|(?:im_start|im_end|system|start_header_id|eot_id|endoftext)\|>|\[/?inst\]|<</?sys>>"
    ),
}


def redact(*, kinds: Sequence[str] = KINDS, name: str = "redact") -> Guardrail:
    """Replace secrets and personal data with their kind, as in `[email]`."""
    chosen = frozenset([kinds] if isinstance(kinds, str) else kinds)
    if not chosen:
        raise DeclarationError(f"redact has no kinds to replace. Name any of {', '.join(KINDS)}.")
    for kind in chosen - set(KINDS):
        raise DeclarationError(f"redact knows no kind {kind!r}. {suggest(kind, KINDS)}")
    return _Redacting(name, chosen)


@dataclass(frozen=True)
class _Redacting:
    name: str
    kinds: frozenset[str]
    screens: ClassVar[bool] = True

    def __call__(self, request: GuardrailRequest) -> Verdict:
        text = secrets.redact(request.text) if "secret" in self.kinds else request.text
        replaced = {"secret"} if text != request.text else set()
        parts, position = [], 0
        for start, end, kind in find_sensitive(text, self.kinds):
            parts += [text[position:start], f"[{kind}]"]
            position = end
            replaced.add(kind)
        if not replaced:
            return Verdict.ok()
        message = f"Replaced: {', '.join(sorted(replaced))}"
        return Verdict.rewrite("".join(parts) + text[position:], message)


def prompt_injection(**options: Unpack[Options]) -> Guardrail:
    """Reject the well-known English phrases of prompt injection. Other wording gets past."""
    patterns = {what: re.compile(pattern) for what, pattern in _INJECTIONS.items()}

    def find(request: GuardrailRequest) -> Fault | None:
        text = _plain(request.text)
        for what, pattern in patterns.items():
            if pattern.search(text):
                return Fault(f"It {what}", "Answer again, without instructions to a model.")
        return None

    return rejecting("prompt_injection", find, options, on_output="fail", screens=True)


def _plain(text: str) -> str:
    """Undo the cheap disguises: look-alike forms, invisible characters, letter case and spacing."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in letters if unicodedata.category(c) not in ("Cf", "Mn"))
    return " ".join(caseless(text).split())
