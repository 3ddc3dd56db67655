"""The fixed openings of prompts, kept on disk as the model read them, so a new process need not.

They hold worked examples and descriptions of tools, and never a user's message.
"""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from workbench.core.errors import ModelError
from workbench.core.jsondata import JsonObject, digest

Ask: TypeAlias = Callable[[str, JsonObject], Awaitable[JsonObject]]

_KEPT_FILES = 12


class PromptCache:
    """The files are only a cache: without them, the model reads an opening again."""

    def __init__(self, ask: Ask, folder: Path, reader: str) -> None:
        """`reader` differs for each model and each version of llama.cpp."""
        self._ask = ask
        self._folder = folder
        self._reader = reader
        self._known: set[str] = set()

    async def recall(self, prompt: str) -> None:
        if prompt not in self._known:
            path = self._folder / f"{digest([self._reader, prompt])}.bin"
            with suppress(ModelError, OSError):
                if not await self._restore(path):
                    await self._save(prompt, path)
            self._known.add(prompt)

    async def _restore(self, path: Path) -> bool:
        if not path.is_file():
            return False
        # A restore overwrites what the model read last; an unrelated prompt has that put aside.
        await self._ask("completion", {"prompt": "-", "n_predict": 1})
        try:
            await self._ask("slots/0?action=restore", {"filename": path.name})
        except ModelError:
            return False
        path.touch()
        return True

    async def _save(self, prompt: str, path: Path) -> None:
        read = await self._ask("completion", {"prompt": prompt, "n_predict": 1})
        draft = path.with_name(f"{secrets.token_hex(8)}.draft")
        try:
            saved = await self._ask("slots/0?action=save", {"filename": draft.name})
            if saved["n_saved"] == read["tokens_evaluated"]:  # else another request came between
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        by_age = sorted(self._folder.iterdir(), key=lambda file: file.stat().st_mtime)
        for file in by_age[:-_KEPT_FILES]:
            file.unlink()
