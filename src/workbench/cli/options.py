"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from workbench.cli.parameters import Option
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from workbench.core.overrides import Overrides

AssistantOption = Annotated[
    str | None, Option("--assistant", metavar="NAME", help="An assistant in workbench.toml.")
]
ModelOption = Annotated[
    str | None,
    Option(
        "--model",
        metavar="NAME",
        help="A model in workbench.toml, local, PRESET:MODEL, hf:OWNER/REPO or a .gguf file.",
    ),
]
SystemOption = Annotated[
    str | None, Option("--system", metavar="TEXT", help="The system prompt, as literal text.")
]
PromptOption = Annotated[
    str | None,
    Option("--prompt", metavar="NAME", help="The system prompt, from a file in prompts/."),
]
NoToolsOption = Annotated[bool, Option("--no-tools", help="Offer the model no tools.")]
NoMemoryOption = Annotated[bool, Option("--no-memory", help="Neither read nor write the memory.")]
NoRagOption = Annotated[bool, Option("--no-rag", help="Retrieve no sources.")]
SetOption = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any key of the assistant's table, such as top_k=5 or variables.tone=dry. Repeatable.",
    ),
]
ContextOption = Annotated[
    list[str] | None,
    Option(
        "--context", metavar="KEY=VALUE", help="A value in the context that tools get. Repeatable."
    ),
]
ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Use this config, not the nearest workbench.toml."),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
TraceOption = Annotated[
    Path | None, Option("--trace", metavar="FILE", help="Also save the trace to this file.")
]
UpstreamOption = Annotated[
    str | None,
    Option(
        "--upstream",
        metavar="URL",
        help="The real server. The default is the one that the program would have called.",
    ),
]


def refuse_flags(flags: Mapping[str, object], reason: str) -> None:
    """Raise for the first of these flags that was given. `reason` follows its name."""
    for flag, value in flags.items():
        if value or value == "":
            raise UsageError(f"{flag} {reason}")


def is_same_file(one: str | Path, other: Path | None) -> bool:
    """A hard link is the same file, and so is another letter case on some file systems."""
    try:
        return other is not None and other.is_file() and other.samefile(one)
    except (OSError, ValueError):
        return False


def refuse_folder_as_trace(trace: Path | None) -> None:
    if trace and trace.is_dir():
        raise UsageError(f"--trace needs the name of a file, and {trace} is a folder.")


def overrides_from(
    assistant: str | None = None,
    model: str | None = None,
    system: str | None = None,
    prompt: str | None = None,
    no_tools: bool = False,
    no_memory: bool = False,
    no_rag: bool = False,
    set_keys: Sequence[str] | None = None,
) -> Overrides:
    from workbench.core.overrides import Overrides

    flags = Overrides(
        assistant=assistant,
        model=model,
        system=system,
        prompt=prompt,
        tools=False if no_tools else None,
        memory=False if no_memory else None,
        retrieval=False if no_rag else None,
    )
    if system is not None and prompt is not None:
        raise UsageError("Give either --system or --prompt, not both.")
    if not set_keys:
        return flags
    from workbench.project.overrides import read_set

    keys = read_set(set_keys)
    named = {*keys.as_json(), *keys.keys}
    for rivals in ({"model"}, {"system", "prompt"}):
        for flag, key in product(rivals & flags.as_json().keys(), rivals & named):
            raise UsageError(f"Give either --{flag} or --set {key}, not both.")
    return flags | keys
