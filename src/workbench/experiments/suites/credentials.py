"""Keeping credentials out of recordings, suite files and reports, which are meant to be shared."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict

from workbench.core import secrets
from workbench.core.errors import FileError, UsageError
from workbench.core.jsondata import to_json
from workbench.core.messages import Attachment
from workbench.core.sensitive import KINDS
from workbench.core.steps import GuardrailStep
from workbench.core.text import one_line
from workbench.experiments.suites.results import CaseResult, variant_label
from workbench.traces.file import Trace
from workbench.traces.placeholders import Placeholders
from workbench.traces.redaction import learn_trace, redacted_copy

_ALWAYS = ("secret", "card")


def placeholders_for(trace: Trace, spared: str = "") -> Placeholders:
    """They stand for credentials, and for each kind that a `redact` guardrail replaced."""
    verdicts = (step for step in trace.tree.steps.values() if isinstance(step, GuardrailStep))
    said = " ".join(str(step.output.message) for step in verdicts)
    replaced = ", ".join(re.findall(r"Replaced: (\w+(?:, \w+)*)", said)).split(", ")
    return Placeholders({*_ALWAYS, *replaced} & set(KINDS), spared=spared)


def without_credentials(trace: Trace, placeholders: Placeholders) -> Trace:
    """A case needs its images and PDFs as they are, so one that holds a credential is refused."""
    redacted = redacted_copy(trace, placeholders, keep_unread=True)
    for attachment in redacted.unread:
        inside = Placeholders(_ALWAYS)
        for text in _texts(attachment):
            inside.learn(text)
            if inside.found or secrets.redact(text) != text or placeholders.hide(text) != text:
                raise UsageError(
                    f"The attachment {one_line(attachment.name or attachment.media_type)} holds "
                    "a credential, which must not be committed. Run the turn with a file "
                    "that holds none.",
                    code="no_case",
                )
    return redacted.trace


def _texts(attachment: Attachment) -> Iterable[str]:
    from workbench.rag.documents.readers import read_document

    data = attachment.data or b""
    if data.startswith((b"%PDF", b"PK")):
        with suppress(FileError):
            document = read_document("a.docx" if data.startswith(b"PK") else "a.pdf", data)
            yield "\n".join(part.text for part in document.parts)
    if not attachment.media_type.startswith(("image/", "audio/", "video/")):
        runs = re.findall(rb"[\t\n\r -~]{16,}", data.replace(b"\0", b""))  # also those of UTF-16
        yield b"\n".join(run for run in runs if not re.fullmatch(rb"[\d\s.\[\]-]+", run)).decode()


def credentials_in(trace: Trace) -> Mapping[str, str]:
    """Return the kind of each value, for reports, in which it may stand without its name."""
    placeholders = placeholders_for(trace)
    learn_trace(trace, placeholders)
    return placeholders.found


def hiding(result: CaseResult) -> Callable[[str], str]:
    """Return the function that takes the credentials out of what a report says of `result`."""
    placeholders = Placeholders(_ALWAYS)
    placeholders.found.update(result.credentials)
    table = result.case.table.as_dict(given_only=True)
    problems = [asdict(problem) for problem in result.problems]
    said = [result.answer, *map(asdict, result.turns)]
    placeholders.learn_data(to_json([table, said, variant_label(result.variant), problems]))
    return placeholders.hide


def hidden(text: str) -> str:
    placeholders = Placeholders(_ALWAYS)
    placeholders.learn(text)
    return placeholders.hide(text)
