"""Holding a model to the settings that decide what runs and what comes back."""

from __future__ import annotations

from dataclasses import replace

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import ArgumentError, ModelError, OutputError, suggest
from workbench.core.finish_reasons import incomplete
from workbench.core.payloads import ChatInput, ChatOutput
from workbench.protocols.openai_chat import ollama
from workbench.protocols.recorded_requests import has_hosted_tools

_TOOL_CHOICES = ("auto", "none", "required")
_FITS_ANY_CONTEXT = 1024
_UNCOUNTED_TOKENS = 2  # servers differ on whether the tokens that end an answer count


def check_tool_choice(choice: str | None, *, has_tools: bool) -> None:
    """Refuse a choice that no model could honour."""
    if choice is not None and choice not in _TOOL_CHOICES:
        raise ArgumentError(
            f"tool_choice cannot be {choice!r}. {suggest(str(choice), _TOOL_CHOICES)}"
        )
    if choice == "required" and not has_tools:
        raise ArgumentError(
            'tool_choice is "required", and the model is offered no tool. '
            "Give it one, or leave tool_choice out."
        )


def require_whole(response: ChatResponse, subject: str = "The answer") -> None:
    if failure := incomplete(response.finish_reason, subject):
        raise OutputError(failure.message, code=failure.code, text=response.message.text)


def enforce_tool_choice(model: str, request: ChatRequest, response: ChatResponse) -> None:
    choice, calls = request.settings.tool_choice, response.message.tool_calls
    if choice == "none" and calls:
        problem = f'called {calls[0].name} although tool_choice is "none", so it was not run'
        raise _ignored(model, response, problem, "Offer no tools")
    if choice == "required" and request.tools and not calls and not has_hosted_tools(request):
        problem = 'called no tool although tool_choice is "required"'
        raise _ignored(model, response, problem, "Leave tool_choice out")


def enforce_max_tokens(model: str, request: ChatRequest, response: ChatResponse) -> None:
    """Without the model's tokenizer an answer cannot be cut to length, so it is refused."""
    limit = request.settings.max_tokens
    if request.verbatim:  # it may ask for several answers, or for hosted work, which usage sums
        response = replace(response, usage=None)
    if limit is not None and (least := _least_tokens(response)) > limit + _UNCOUNTED_TOKENS:
        problem = f"wrote at least {least:,} tokens although max_tokens is {limit:,}"
        raise _ignored(model, response, problem, "Leave max_tokens out")


def enforce_logprobs(model: str, request: ChatRequest, response: ChatResponse) -> None:
    is_asked = request.settings.top_logprobs is not None
    if is_asked and response.message.text and not response.logprobs:
        problem = "gave no log-probabilities although top_logprobs is set"
        raise _ignored(model, response, problem, "Leave top_logprobs out")


def enforce_whole_prompt(model: str, request: ChatRequest, response: ChatResponse) -> None:
    """Ollama drops what does not fit, and only its count of the input gives that away."""
    read = response.usage.input_tokens if response.usage else 0
    if read and (least := ollama.least_tokens(request)) > max(read, _FITS_ANY_CONTEXT):
        _keep_refused(response)
        raise ModelError(
            f"Ollama cut the prompt: {model} read {read:,} tokens of at least {least:,}. Start "
            "Ollama with a larger OLLAMA_CONTEXT_LENGTH, or set num_ctx in a Modelfile. If the "
            "model can read no more, lower max_memory_tokens or top_k, or clear the memory.",
            code="context_length",
        )


def _least_tokens(response: ChatResponse) -> int:
    """Reasoning is left aside, since some servers' limit does not cover it."""
    message, usage = response.message, response.usage
    written = " ".join([message.text, *(call.arguments for call in message.tool_calls)])
    words = len(written.split())
    if usage is None or (message.reasoning and usage.reasoning_tokens is None):
        return words
    reported = usage.output_tokens - (usage.reasoning_tokens or 0)
    # More tokens than characters include some that the answer does not show.
    return max(words, min(reported, len(written)))


def _keep_refused(response: ChatResponse) -> None:
    if (step := gate.current_step()) and isinstance(step.input, ChatInput):
        step.output = ChatOutput(response)  # the trace shows what was refused, and its cost


def _ignored(model: str, response: ChatResponse, problem: str, fix: str) -> ModelError:
    _keep_refused(response)
    return ModelError(
        f"{model} {problem}. {fix}, or choose a model that honours it.", code="setting_ignored"
    )
