"""Built-in guardrails on the form of a text."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Unpack

from workbench.core.errors import DeclarationError
from workbench.core.patterns import UserPattern
from workbench.core.schema_checks import json_checker
from workbench.core.sources import cited_numbers
from workbench.guardrails.rejection import Fault, Options, rejecting
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest


def regex(
    *, require: str | None = None, forbid: str | None = None, **options: Unpack[Options]
) -> Guardrail:
    """Reject a text in which `require` is not found, or `forbid` is."""
    if require is None and forbid is None:
        raise DeclarationError("regex needs a pattern: give require, forbid or both.")
    required, forbidden = _compiled("require", require), _compiled("forbid", forbid)

    def find(request: GuardrailRequest) -> Fault | None:
        if required and not request.part and not required.is_found_in(request.text):
            return Fault(
                f"It does not match {require}",
                f"Answer again. The answer must match this regular expression: {require}",
            )
        if forbidden and forbidden.is_found_in(request.text):
            return Fault(
                f"It matches {forbid}",
                f"Answer again. The answer must not match this regular expression: {forbid}",
            )
        return None

    return rejecting("regex", find, options, screens=forbid is not None)


def _compiled(option: str, pattern: str | None) -> UserPattern | None:
    try:
        return None if pattern is None else UserPattern(pattern)
    except ValueError as error:
        raise DeclarationError(f"{option} is not a regular expression: {error}.") from None


def length(
    *,
    min_characters: int | None = None,
    max_characters: int | None = None,
    min_words: int | None = None,
    max_words: int | None = None,
    **options: Unpack[Options],
) -> Guardrail:
    """Reject a text that is too short or too long. Words are what white space separates."""
    limits = {"characters": (min_characters, max_characters), "words": (min_words, max_words)}
    if all(pair == (None, None) for pair in limits.values()):
        raise DeclarationError("length needs a limit, such as max_words or max_characters.")
    for unit, (least, most) in limits.items():
        if most is not None and most < (least or 0):
            raise DeclarationError(f"max_{unit} must be at least {least or 0}, not {most}.")

    def find(request: GuardrailRequest) -> Fault | None:
        counts = {"characters": len(request.text), "words": len(request.text.split())}
        for unit, (least, most) in limits.items():
            if least is not None and counts[unit] < least:
                wanted = f"at least {least:,}"
            elif most is not None and counts[unit] > most:
                wanted = f"at most {most:,}"
            else:
                continue
            return Fault(
                f"It has {counts[unit]:,} {unit}; it must have {wanted}",
                f"Answer again, in {wanted} {unit}.",
            )
        return None

    return rejecting("length", find, options)


def json_schema(schema: Mapping[str, Any], **options: Unpack[Options]) -> Guardrail:
    """Reject a text that is not, as a whole, JSON that fits `schema`."""
    fault_in = json_checker(schema)

    def find(request: GuardrailRequest) -> Fault | None:
        if (message := fault_in(request.text)) is None:
            return None
        wanted = json.dumps(schema, ensure_ascii=False)
        return Fault(message, f"{message}. Answer with only JSON that fits this schema: {wanted}")

    return rejecting("json_schema", find, options)


def cites_source(**options: Unpack[Options]) -> Guardrail:
    """Reject an answer that was given sources and cites none of them, as in `[1]`."""

    def find(request: GuardrailRequest) -> Fault | None:
        if request.stage == "input":
            raise DeclarationError("It checks answers, so it is for output_guardrails only.")
        if not request.sources or cited_numbers(request.text, len(request.sources)):
            return None
        return Fault(
            "It cites no source", "Answer again, and cite the sources by number, as in [1]."
        )

    return rejecting("cites_source", find, options, needs_sources=True)
