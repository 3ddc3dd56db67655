"""What the chat itself says: its header, the welcome in an empty chat, and errors."""

from __future__ import annotations

from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from textual.content import Content

from workbench.core.errors import WorkbenchError
from workbench.core.secrets import redact_error
from workbench.core.text import one_line
from workbench.tui.running.session import ChatSnapshot
from workbench.tui.transcript.widget import Notice
from workbench.tui.widgets.drawing import FAINT, MUTED, Target, foreign
from workbench.tui.widgets.item_list import Item


def header_facts(setup: ChatSnapshot) -> list[Content]:
    if not setup.assistant:
        return [Content.styled("opening…", FAINT)]
    model = Content(one_line(setup.model, 40))
    if setup.is_demo:
        model += Content.styled(" (tiny demo model, ^T switches)", "$text-warning")
    offered = sum(switch.on for switch in setup.switches.values())
    facts = [
        Content.styled(one_line(setup.assistant, 24), "bold").stylize(
            "@click=screen.pick_assistant"
        ),
        model.stylize("@click=screen.pick_model"),
        _toggle("tools", setup.tools, f"{offered}/{len(setup.switches)}"),
        _toggle("memory", setup.memory),
    ]
    if setup.retrieval is not None:
        facts.append(_toggle("rag", setup.retrieval))
    if setup.prompt_replaced:
        facts.append(Content.styled("prompt replaced", "$text-warning"))
    if setup.problems:
        problems = Content.styled(f"{len(setup.problems)} ✗", "bold $text-error")
        facts.insert(0, problems.stylize("@click=screen.problems"))
    return facts


def welcome(setup: ChatSnapshot) -> Notice:
    about = setup.description or "Ask something, and the panes show how the answer came about."
    items = [
        _signed(
            "●",
            "magenta",
            Text.assemble((one_line(setup.assistant), "bold"), "  ", foreign(about, MUTED)),
        )
    ]
    if setup.suggestions:
        heading = Text.assemble(("Try one", "bold"), ("  ↓ puts it in the editor", MUTED))
        items += [Item(Text()), Item(Padding(heading, (0, 0, 0, 2)))]
        for text in setup.suggestions:
            suggestion = _signed("  ›", "blue", foreign(text)).renderable
            items.append(Item(suggestion, Target(part="suggestion", key=text)))
    if setup.is_demo:
        demo = Text.assemble(
            ("local", "bold"),
            " is a tiny demo model, and is often wrong. It needs no key, and downloads ",
            "724 MB once. ",
            ("Ctrl+T", "bold"),
            " picks a real one, such as ollama:qwen3.",
        )
        items += [Item(Text()), _signed("!", "yellow", demo)]
    if not setup.has_project:
        words = "There is no workbench.toml here. `workbench init` writes a project with tools."
        items += [Item(Text()), _signed("!", "yellow", Text(words))]
    return tuple(items)


def remark(words: str) -> Notice:
    return (_signed("·", MUTED, foreign(words, MUTED)),)


def problem(words: str) -> Notice:
    return (_signed("✗", "bold red", foreign(words, "red")),)


def explanation(error: Exception) -> str:
    """Our own errors name their fix. Any other needs its type to make sense."""
    kind = "" if isinstance(error, WorkbenchError) else f"{type(error).__name__}: "
    return redact_error(f"{kind}{error}")


def _toggle(name: str, on: bool, word: str = "on") -> Content:
    state = (word, "$text-success") if on else ("off", "bold $text-warning")
    return Content.assemble((f"{name} ", FAINT), state).stylize(f"@click=screen.flip('{name}')")


def _signed(sign: str, style: str, text: Text) -> Item:
    row = Table.grid(padding=(0, 1, 0, 0))
    row.add_column(no_wrap=True)
    row.add_column(overflow="fold")
    row.add_row(Text(sign, style), text)
    return Item(row)
