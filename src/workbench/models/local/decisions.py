"""Decisions from a tiny model, whose taste for some labels outweighs what the input says.

A label counts by how much likelier the input makes it than a few neutral texts do. The wording and
the constants were chosen on benchmarks/cases/decisions_tuning.toml.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean

from workbench.core.chat import Usage, total_usage
from workbench.core.decisions import NO
from workbench.core.messages import UserMessage
from workbench.models.decisions import Answer, DecisionRequest, DecisionResponse, Question
from workbench.models.local.inference import next_token, prepare
from workbench.models.local.runtime import Runtime

_HEAD_START_OF_NO = 0.4  # any real text makes yes a little likelier than a neutral one does
_SHARPNESS = {"yes_no": 4.0, "choice": 1.5, "scale": 1.5}
_REMEMBERED_QUESTIONS = 256

_TASK = [UserMessage("Answer each question about its text.")]
_NEUTRAL = ("N/A", "Hello.", "This is a text.", "The thing is on the table.")
_HOBBY = Question("", "What is the hobby?", "choice", ("chess", "gardening", "sailing"))
_EXAMPLES = (
    ("The match ended two to one.", Question("", "Is it about sport?"), "yes"),
    ("Please find the report attached.", Question("", "Does the writer ask a question?"), "no"),
    ("I planted roses and tulips.", _HOBBY, "gardening"),
    ("It will be sunny tomorrow.", Question("", "Does the text mention money?"), "no"),
    ("I cannot wait for the party!", Question("", "Is the writer happy?"), "yes"),
)


class CalibratedDecisions:
    """Measures the model's taste once for each question."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name = name
        self._runtime = runtime
        self._tastes: dict[str, dict[str, float]] = {}

    async def decide(self, request: DecisionRequest) -> DecisionResponse:
        usages: list[Usage] = []
        answers = {q.name: await self._answer(q, request.input, usages) for q in request.questions}
        return DecisionResponse(answers, self.name, total_usage(usages))

    async def _answer(self, question: Question, text: str, usages: list[Usage]) -> Answer:
        is_yes_no = question.kind == "yes_no"
        worked = (f"{_asked(t, q, is_yes_no)} {label}\n\n" for t, q, label in _EXAMPLES)
        opening = "".join(worked)
        await prepare(self._runtime, _TASK, opening)
        spellings = {option: await self._tokens(f" {option}\n") for option in question.options}

        async def logprobs(purpose: str, text: str) -> dict[str, float]:
            begun = opening + _asked(text, question, is_yes_no)
            return await self._logprobs(purpose, begun, spellings, usages)

        key = _asked("", question, is_yes_no)
        if (taste := self._tastes.get(key)) is None:
            neutral = [await logprobs("calibrate", text) for text in _NEUTRAL]
            taste = {option: mean(each[option] for each in neutral) for option in spellings}
            if len(self._tastes) >= _REMEMBERED_QUESTIONS:
                self._tastes.clear()
            self._tastes[key] = taste
        found = await logprobs(question.name, text)
        rises = {option: found[option] - taste[option] for option in spellings}
        if is_yes_no:
            rises[NO] += _HEAD_START_OF_NO
        sharpness, highest = _SHARPNESS[question.kind], max(rises.values())
        return Answer.from_weights(
            {option: math.exp(sharpness * (rise - highest)) for option, rise in rises.items()}
        )

    async def _logprobs(
        self, purpose: str, begun: str, spellings: Mapping[str, Sequence[str]], usages: list[Usage]
    ) -> dict[str, float]:
        """Follow the options token by token, for as long as some of them are spelt alike."""
        groups: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)
        for option, tokens in spellings.items():
            groups[tokens[0] if tokens else ""][option] = tokens[1:]
        if len(spellings) == 1 or list(groups) == [""]:
            return dict.fromkeys(spellings, 0.0)
        step = await next_token(self._runtime, purpose, _TASK, begun)
        usages.append(step.usage)
        found: dict[str, float] = {}
        for token, group in groups.items():
            own = step.top.get(token, min(step.top.values(), default=0))  # or too unlikely to list
            rest = await self._logprobs(purpose, begun + token, group, usages)
            found |= {option: own + logprob for option, logprob in rest.items()}
        return found

    async def _tokens(self, text: str) -> list[str]:
        """A token that is only part of a character comes as bytes, and ends the spelling."""
        reply = await self._runtime.ask("tokenize", {"content": text, "with_pieces": True})
        pieces = [token["piece"] for token in reply["tokens"]]
        whole = next((n for n, piece in enumerate(pieces) if not isinstance(piece, str)), None)
        return pieces[:whole]


def _asked(text: str, question: Question, text_first: bool) -> str:
    """The model tells yes from no best with the question last, and other labels with it first."""
    meanings = "".join(f"{label}: {about}\n" for label, about in question.descriptions.items())
    if text_first:
        return f'Text: "{text}"\n{question.text} Answer {" or ".join(question.options)}.\nAnswer:'
    return f'{meanings}{question.text} ({", ".join(question.options)})\nText: "{text}"\nAnswer:'
