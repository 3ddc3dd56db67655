"""A person's answers to tools that ask to run, as an approver for one run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from workbench.core.jsondata import JsonObject
from workbench.tools.execution import Approval, Approver


@dataclass(frozen=True)
class Consent:
    """A person's answer to a tool that asks to run. `always` lasts for this conversation."""

    approved: bool
    always: bool = False
    reason: str | None = None

    @classmethod
    def read(cls, answer: str) -> Consent:
        """Read what was typed. Anything but yes or always is a no, with its reason."""
        if answer.casefold() in ("y", "yes", "a", "always"):
            return cls(True, always=answer.casefold().startswith("a"))
        word, _, rest = answer.partition(" ")
        reason = rest if word.casefold().rstrip(",.:") in ("n", "no") else answer
        return cls(False, reason=reason.strip() or None)


AskConsent: TypeAlias = Callable[[str, JsonObject], Awaitable[Consent]]


def approver_asking(ask_consent: AskConsent | None, always: set[str] | None = None) -> Approver:
    """With nobody to ask, the answer is no. `always` gathers the tools that need no more asking."""
    always = set() if always is None else always

    async def approve(name: str, arguments: JsonObject) -> Approval:
        if name in always:
            return Approval(True)
        if ask_consent is None:
            return Approval(False, "There is no terminal to ask at.")
        consent = await ask_consent(name, arguments)
        if consent.approved and consent.always:
            always.add(name)
        return Approval(consent.approved, consent.reason)

    return approve
