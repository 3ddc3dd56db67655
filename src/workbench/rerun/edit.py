"""What the rerun dialog closes with."""

from __future__ import annotations

from typing import Any

from workbench.core.overrides import Overrides


class Edit:
    def __init__(self, *, start: str | None = None, **changes: Any) -> None:
        self.start = start
        self.overrides = Overrides(**changes)
        self.model = self.overrides.model
        self.label = self.overrides.label or ("asked again" if start else "unchanged")
