"""What the server says. Clients make the same text, to check what they received."""

from functools import cache

PROSE = """## Step {n}

The **gate** records step {n}, and a `recording` may answer it, so a rerun needs no model at all.

- one point about it
- and *another* one

```python
total = sum(range({n}))
```

"""
CODE = "def step_{n}(x):\n    return x * {n}  # the next\n"
KINDS = {
    "prose": ("", PROSE),
    "code": ("```python\n", CODE),
    "table": ("| Part | Name | Stock |\n|--:|---|---|\n", "| {n} | Bolt M{n} | **{n}0** boxes |\n"),
    "list": ("1. The parts\n", "   - Bolt M{n} is in stock\n"),
    "quote": ("", "> So the gate recorded step {n}.\n"),
    "paragraph": ("", "So the gate recorded step {n}. "),
    "line": ("```json\n", '{{"part":{n},"name":"Bolt"}},'),
}
"""How each kind of answer opens, and the part that it repeats. All but prose are one block."""
CHUNK_LENGTH = 5


@cache
def text(kind, chunks):
    """Return an answer of a kind, as long as that many chunks."""
    opening, part = KINDS[kind]
    whole = opening + "".join(part.format(n=n) for n in range(chunks // 5 + 1))
    return whole[: chunks * CHUNK_LENGTH]


def history(messages):
    """Return pairs of a role and a text, the user first."""
    turns = ((f"Question {n}?", PROSE.format(n=n)) for n in range(messages // 2))
    return [pair for turn in turns for pair in zip(("user", "assistant"), turn, strict=True)]
