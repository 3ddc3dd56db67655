import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.tui.transcript import markdown
from workbench.tui.transcript.markdown import MarkdownStream
from workbench.tui.widgets import code

LINES = [
    *("", "", "plain words that go on for long enough to wrap", "# Title", "#tag", "---", "==="),
    *(
        "- item",
        "  - nested",
        "1. first",
        "12. twelfth",
        "> quote",
        "    indented",
        "**bold",
        "it**",
    ),
    *("```python", "```", "~~~", "  ```", 'x = """text', '"""', "| a | b |", "|---|---|", "日本語"),
]


def drawn(*pieces, width=30):
    stream = MarkdownStream(width)
    lines = []
    for piece in pieces:
        stream.add(piece)
        lines = stream.lines()
    return lines


def text_of(source, width=40):
    return [line.text.rstrip() for line in drawn(source, width=width)]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(LINES), max_size=12), st.integers(1, 9), st.booleans())
def test_a_stream_ends_as_the_whole_text_would_be_drawn(lines, size, windows):
    source = ("\r\n" if windows else "\n").join(lines)
    pieces = [source[start : start + size] for start in range(0, len(source), size)]
    streamed = drawn(*pieces)
    assert [line.text for line in streamed] == [line.text for line in drawn(source)]
    assert all(line.cell_length <= 30 for line in streamed)


def test_tags_references_and_addresses_stay_in_sight():
    assert text_of("<answer>4</answer>\n\n[1]: notes.md\n\n![cat](c.png)") == [
        *("<answer>4</answer>", "", "[1]: notes.md", "", "cat (c.png)")
    ]


def test_long_lines_of_code_are_folded_not_cut():
    assert "".join(map(str.strip, text_of("```\n" + "x" * 100 + "\n```"))) == "x" * 100


def test_a_long_string_in_streamed_code_keeps_its_colour():
    lines = ["```python\n", 's = """\n', *["import words\n"] * 40, '"""\n', "import os\n"]
    colours = [
        next(segment.style.color.name for segment in line if "import" in segment.text)
        for line in drawn(*lines)
        if "import" in line.text
    ]
    assert colours == ["green"] * 40 + ["magenta"]


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "Some words.\n\n"),
        ("", "- item\n"),
        ("```python\n", "x = f(1)\n"),
        ("", "On it goes. " * 9),
    ],
)
def test_a_piece_costs_no_more_late_in_a_stream(start, piece, monkeypatch):
    read, parse, lex = [], markdown.parse, code._token_lines
    monkeypatch.setattr(markdown, "parse", lambda text: read.append(len(text)) or parse(text))
    monkeypatch.setattr(
        code, "_token_lines", lambda x, text: read.append(len(text)) or lex(x, text)
    )
    drawn(start, *[piece] * 150, width=100)
    assert max(read) < len(piece) * 30
