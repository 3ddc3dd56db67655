"""Settings as a program gives them, which no type checker may have seen."""

from __future__ import annotations

from workbench.core.chat import ChatSettings

_NUMBERS = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_WHOLE_NUMBERS = ("max_tokens", "seed", "top_logprobs", "max_tool_rounds")
_TEXTS = ("user", "reasoning_effort", "tool_choice", "service_id", "model_id", "chat_system_prompt")


def settings_fault(given: object, kind: type[ChatSettings] = ChatSettings) -> str | None:
    """Say why `given` cannot serve as settings of that kind, if it cannot."""
    if not isinstance(given, ChatSettings):
        return f"settings must be given as {kind.__name__}(temperature=…), not as {given!r}."
    for name, value in vars(given).items():
        if value is None:
            continue
        if name not in kind.__dataclass_fields__:
            return f"The setting {name} is for a kernel's prompts, and has no effect here."
        if wanted := _wanted(name, value):
            return f"The setting {name} must be {wanted}, not {value!r}."
    return None


def _wanted(name: str, value: object) -> str | None:
    if name in _NUMBERS and (isinstance(value, bool) or not isinstance(value, int | float)):
        return "a number"
    if name in _WHOLE_NUMBERS and (isinstance(value, bool) or not isinstance(value, int)):
        return "a whole number"
    if name in _TEXTS and not isinstance(value, str):
        return "a string"
    is_texts = isinstance(value, tuple | list) and all(isinstance(item, str) for item in value)
    if name in ("stop_sequences", "functions") and not is_texts:
        return "a string, or a list of strings"
    return None
