"""Short requests in which a model continues a text that was begun for it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.core import gate
from workbench.core.chat import Usage
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, SystemMessage, UserMessage
from workbench.core.payloads import InferenceInput, InferenceOutput
from workbench.models.local.runtime import Runtime

_LISTED_TOKENS = 200


@dataclass(frozen=True)
class ContinuedText:
    """What the model wrote. `top` has the log-probabilities of its likeliest first tokens."""

    text: str
    usage: Usage
    top: dict[str, float]


async def continuation(
    runtime: Runtime, purpose: str, messages: Sequence[Message], begun: str = "", **options: Json
) -> ContinuedText:
    """Have the model go on with an answer to `messages` that starts with `begun`."""
    prompt, options = await _prompt(runtime, messages, begun), {"temperature": 0, **options}
    with gate.span(InferenceInput(prompt=prompt, options=options), purpose) as step:
        reply = await runtime.ask("completion", {"prompt": prompt, **options})
        usage = Usage(
            reply["tokens_evaluated"], reply["tokens_predicted"], reply["timings"].get("cache_n")
        )
        step.output = InferenceOutput(reply["content"], usage)
    first = (reply.get("completion_probabilities") or [{}])[0]
    top = {item["token"]: item["logprob"] for item in reversed(first.get("top_logprobs", ()))}
    return ContinuedText(reply["content"], usage, top)


async def next_token(
    runtime: Runtime, purpose: str, messages: Sequence[Message], begun: str
) -> ContinuedText:
    return await continuation(
        runtime, purpose, messages, begun, n_predict=1, n_probs=_LISTED_TOKENS
    )


async def prepare(runtime: Runtime, messages: Sequence[Message], begun: str = "") -> None:
    """Have the model read a fixed opening, which later prompts begin with, only once."""
    await runtime.prompt_cache.recall(await _prompt(runtime, messages, begun))


async def _prompt(runtime: Runtime, messages: Sequence[Message], begun: str) -> str:
    turns = [{"role": message.role, "content": inert(message.text)} for message in messages]
    rendered = await runtime.ask("apply-template", {"messages": turns})
    return f"{rendered['prompt']}{inert(begun)}"


def one_of(words: Iterable[str]) -> str:
    """Return the grammar of a text that is one of `words`."""
    return "root ::= " + " | ".join(json.dumps(word, ensure_ascii=False) for word in words)


def few_shot(
    instruction: str, examples: Iterable[tuple[str, str]], request: str
) -> tuple[Message, ...]:
    shots = [turn for asked, said in examples for turn in (UserMessage(asked), AiMessage(said))]
    return SystemMessage(instruction), *shots, UserMessage(request)


def inert(text: str) -> str:
    """Break up what would be read as a control token, such as `<|im_end|>`."""
    return re.sub(r"<\|(?=\w+\|>)", "< |", text)
