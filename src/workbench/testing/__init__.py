"""Capture, assertions and a scripted model.

Each name loads on first use, because pytest imports this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Capture", "CapturedInvocation", "ScriptedModel", "capture", "tool_call"]

if TYPE_CHECKING:
    from workbench.testing.assertions import CapturedInvocation
    from workbench.testing.captures import Capture, capture
    from workbench.testing.scripted import ScriptedModel, tool_call
else:
    _MODULES = {
        "Capture": "captures",
        "CapturedInvocation": "assertions",
        "ScriptedModel": "scripted",
        "capture": "captures",
        "tool_call": "scripted",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
