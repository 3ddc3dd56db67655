"""Loading a model's tokenizer, and cleaning what it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from workbench.core.errors import ModelError, WorkbenchError

_MOST_CHARACTERS = 8000  # well past what fits in the tokens that these models read

Encode = Callable[..., Any]
"""Gives the `ids` and `type_ids` of a text, or of a pair of texts."""


def load_tokenizer(path: Path, most_tokens: int) -> Encode:
    """tokenizers 1.0 has a new interface, and transformers and litellm still need the old one."""
    library: Any = import_module("tokenizers")
    tokenizer = library.Tokenizer.from_file(str(path))
    if library.__version__.startswith("0."):
        tokenizer.enable_truncation(most_tokens)
        tokenizer.no_padding()
        return lambda *texts: tokenizer.encode(*texts)
    tokenizer.truncation = library.Truncation(most_tokens)
    tokenizer.padding = None
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(texts if len(texts) > 1 else texts[0])


def encodable(text: str) -> str:
    """Return the start of `text` without lone surrogates, which a tokenizer refuses."""
    return text[:_MOST_CHARACTERS].encode(errors="ignore").decode()


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Turn whatever a runtime raises for a damaged file into an error that names the fix."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        raise ModelError(
            f"Cannot load the model in {folder}: {error}. Delete that folder, and it is "
            "downloaded again.",
            code="damaged_model",
        ) from error
