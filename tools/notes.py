"""A tool that changes something, and so runs only after a yes."""

from pathlib import Path
from typing import Annotated

from workbench import tool

NOTES = Path(__file__).parent.parent / "notes.txt"


@tool(approval=True)
def save_note(text: Annotated[str, "The note"]) -> str:
    """Save a note to a file."""
    if not text.strip():
        raise ValueError("The note is empty.")
    with NOTES.open("a", encoding="utf-8") as notes:
        notes.write(" ".join(text.split()) + "\n")
    return f"Saved in {NOTES.name}"
