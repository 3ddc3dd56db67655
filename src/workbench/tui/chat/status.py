"""What the chat says of itself: its header, its welcome, and what waits to be sent."""

from __future__ import annotations

from collections.abc import Sequence

from rich.padding import Padding
from rich.text import Text
from textual.content import Content

from workbench.core.text import one_line
from workbench.tui.background.session import ChatSnapshot
from workbench.tui.transcript.notices import Notice, signed
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.strips import FAINT, MUTED, Target, foreign
from workbench.view.figures import plural


def header_facts(setup: ChatSnapshot) -> list[Content]:
    if not setup.assistant:
        return [Content.styled("opening…", FAINT)]
    model = Content(one_line(setup.model, 40))
    if setup.is_demo:
        model += Content.styled(" (tiny demo model, ^T switches)", "$text-warning")
    offered = sum(switch.on for switch in setup.switches.values())
    facts = [
        Content.styled(one_line(setup.assistant, 24), "bold").stylize(
            "@click=screen.pick('assistant')"
        ),
        model.stylize("@click=screen.pick('model')"),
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
        signed(
            "●",
            "magenta",
            Text.assemble((one_line(setup.assistant), "bold"), "  ", foreign(about, MUTED)),
        )
    ]
    if setup.suggestions:
        heading = Text.assemble(("Try one", "bold"), ("  ↓ puts it in the editor", MUTED))
        items += [Item(Text()), Item(Padding(heading, (0, 0, 0, 2)))]
        for text in setup.suggestions:
            suggestion = signed("  ›", "blue", foreign(text)).renderable
            items.append(Item(suggestion, Target(part="suggestion", key=text)))
    if setup.is_demo:
        demo = Text.assemble(
            ("local", "bold"),
            " is a tiny demo model, and is often wrong. It needs no key, and downloads ",
            "724 MB once. ",
            ("Ctrl+T", "bold"),
            " picks a real one, such as ollama:qwen3.",
        )
        items += [Item(Text()), signed("!", "yellow", demo)]
    if not setup.has_project:
        words = "There is no workbench.toml here. `workbench init` writes a project with tools."
        items += [Item(Text()), signed("!", "yellow", Text(words))]
    return tuple(items)


def editor_title(setup: ChatSnapshot, queued: Sequence[str]) -> str:
    """Return what waits to be sent."""
    files = f"{plural(len(setup.attachments), 'attachment')}: {', '.join(setup.attachments)}"
    waiting = f"{len(queued)} queued: {one_line(queued[0], 40)}" if queued else ""
    return one_line(" · ".join(filter(None, (waiting, files if setup.attachments else ""))), 200)


def _toggle(name: str, on: bool, word: str = "on") -> Content:
    state = (word, "$text-success") if on else ("off", "bold $text-warning")
    return Content.assemble((f"{name} ", FAINT), state).stylize(f"@click=screen.flip('{name}')")
