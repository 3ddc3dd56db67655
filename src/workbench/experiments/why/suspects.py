"""Which parts of a request a search may leave out."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.chat import ChatSettings
from workbench.core.steps import ChatStep
from workbench.view.parts import Part

_HARMLESS = ("seed", "user", "top_logprobs")


def suspects_among(parts: Sequence[Part], call: ChatStep, defaults: ChatSettings) -> list[Part]:
    """The question stays, and so does a setting whose absence would only add noise or cost."""
    settings = call.request.settings
    staying = {*_HARMLESS, *defaults.as_json()}  # the model would put its defaults back
    if not settings.temperature:
        staying.add("temperature")
    if not (call.response and call.response.finish_reason == "length"):
        staying.add("max_tokens")
    asked = question_among(parts)
    return [
        part
        for part in parts
        if part is not asked and not (part.kind == "setting" and part.name in staying)
    ]


def question_among(parts: Sequence[Part]) -> Part | None:
    """A message of several sentences and no question mark has none that must stay."""
    said = [part for part in parts if part.kind == "message" and not part.is_attachment]
    questions = [part for part in said if part.text.endswith(("?", "？", "؟"))]
    if len(said) == 1 or (questions and questions[-1] is said[-1]):
        return said[-1]
    return next(iter(questions), None)
