"""Guardrails: their verdicts, the chain that runs them, and the built-in ones."""

from workbench.guardrails.chain import screens
from workbench.guardrails.judges import judge, moderation
from workbench.guardrails.rules import cites_source, json_schema, length, regex
from workbench.guardrails.security import prompt_injection, redact
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict

__all__ = [
    "Guardrail",
    "GuardrailRequest",
    "Verdict",
    "cites_source",
    "json_schema",
    "judge",
    "length",
    "moderation",
    "prompt_injection",
    "redact",
    "regex",
    "screens",
]
