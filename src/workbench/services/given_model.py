"""What a program may give as `model=`: a model, its name, or a wrapper around one."""

from __future__ import annotations

from typing import Any

from workbench.core.errors import DeclarationError
from workbench.models.protocols import ChatModel


def as_chat_model(model: ChatModel | str) -> ChatModel:
    if isinstance(model, str):
        from workbench.models.factory import chat_model

        return chat_model(model)
    if hasattr(model, "name") or not hasattr(model, "chat"):
        return model
    inside = [item for item in getattr(model, "__dict__", {}).values() if hasattr(item, "chat")]
    if len(inside) != 1:
        raise DeclarationError(f"The model {type(model).__name__} needs a `name` attribute.")
    return _Wrapper(model, as_chat_model(inside[0]))


class _Wrapper:
    """Answers through `outer`, and takes from `inner` what that lacks: its name and settings."""

    def __init__(self, outer: object, inner: ChatModel) -> None:
        self._models = outer, inner

    def __getattr__(self, name: str) -> Any:
        outer, inner = object.__getattribute__(self, "_models")
        # `decide` or `moderate` would reach the inner model past its wrapper.
        is_inherited = not hasattr(outer, name) and not callable(getattr(inner, name, None))
        return getattr(inner if is_inherited else outer, name)
