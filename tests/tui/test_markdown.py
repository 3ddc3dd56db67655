import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.tui.transcript import cuts, markdown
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


LONG_BLOCKS = {
    "paragraphs": ("", "Some words.\n\n"),
    "list": ("", "- item\n"),
    "nested list": ("1. All\n", "   - item\n"),
    "code": ("```python\n", "x = f(1)\n"),
    "code in an item": ("- Run\n  ```python\n", "  x = f(1)\n"),
    "indented code": ("", "    x = f(1)\n"),
    "line of code": ("```json\n", '{"a":12},'),
    "table": ("| a | b |\n|---|--:|\n", "| one | 2 |\n"),
    "table in a quote": ("> | a | b |\n> |---|---|\n", "> | one | 2 |\n"),
    "cell": ("| a | b |\n|---|---|\n| 1 | ", "and on "),
    "quote": ("", "> So it was.\n>\n"),
    "quoted line": ("> - ", "and on "),
    "sentences": ("", "On it goes. "),
    "numbers": ("", "12345\n"),
    "word": ("", "QUJD"),
    "chinese": ("", "日本語。"),
    "heading": ("# ", "and on "),
    "blank lines": ("- So", "\n"),
    "spaces": ("So\n\n", " "),
    "padding": ("So", " "),
    "dashes": ("", "-"),
}


@pytest.mark.parametrize("kind", LONG_BLOCKS)
def test_a_piece_costs_no_more_late_in_a_stream(kind, monkeypatch):
    start, part = LONG_BLOCKS[kind]
    piece = part * (2_000 // len(part))
    read, parse, lex = [], markdown.parse, code._token_lines
    monkeypatch.setattr(markdown, "parse", lambda text: read.append(len(text)) or parse(text))
    monkeypatch.setattr(
        code, "_token_lines", lambda x, text: read.append(len(text)) or lex(x, text)
    )
    for pieces in [start, *[piece] * 7], [start + piece * 7]:
        read.clear()
        shown = "".join(line.text for line in drawn(*pieces, width=100))
        assert max(read) < 11_000
        assert letters(shown) == letters(start + piece * 7)


def letters(text):
    return "".join(filter(str.isalnum, text))


@pytest.mark.parametrize(
    "kind", sorted(LONG_BLOCKS.keys() - {"cell", "heading", "padding", "dashes"})
)
def test_a_long_block_shows_no_seam(kind, monkeypatch):
    start, part = LONG_BLOCKS[kind]
    source = start + part * (5_500 // len(part))
    cut = [line.text.rstrip() for line in drawn(source, width=70)]
    never_cut(monkeypatch)
    assert cut == [line.text.rstrip() for line in drawn(source, width=70)]


SPANS = [
    *("**Bold words. And more**", "*in italics*", "_under scores_", "`a * b. C_d`", "~~so not~~"),
    *('**"quoted words"**', "**bold with *more in it***", "[a link. To](https://a.example/b)"),
    *("2 * 3", "snake_case", "Plain words go on.", "So do these, (and) those!", "``a ` b``"),
]


def styled(lines):
    return [
        (c, part.style or None)
        for line in lines
        for part in line
        for c in part.text.strip()
        if c != " "
    ]


@pytest.mark.parametrize("size", [700, 99_999])
@pytest.mark.parametrize(
    ("start", "spans"),
    [
        ("", SPANS),
        ("> - ", SPANS),
        ("", [*SPANS, *["**over two\nlines**"]]),
        ("", SPANS[:8]),
        ("", ["**" + "Very long. " * 80 + "end**", "So."]),
        ("", ["日本語**太字です**の`コード`を。" * 300]),
    ],
)
def test_a_cut_leaves_bold_code_and_links_whole(start, spans, size, monkeypatch):
    words = " ".join(random.Random(1).choices(spans, k=9_000 * len(spans) // len("".join(spans))))
    source = start + words
    cut = drawn(*(source[at : at + size] for at in range(0, len(source), size)), width=70)
    never_cut(monkeypatch)
    whole = drawn(source, width=70)
    assert styled(cut) == styled(whole)
    if spans is SPANS:
        assert [line.text.rstrip() for line in cut] == [line.text.rstrip() for line in whole]


def never_cut(monkeypatch):
    monkeypatch.setattr(cuts, "LONG_BLOCK", 10**9)
    monkeypatch.setattr(markdown, "_MOST_OPEN_LINES", 10**9)


MARGINS = ["", "", "> ", ">", "  ", "   ", "- ", "10. ", "> - ", ">   ", "  - ", "    ", "  > "]
CUT_LINES = [
    "",
    "",
    "words",
    "# Title",
    "* item",
    "***",
    "~~~py",
    "~~~",
    "|a|b|\n{}|-|-|",
    "|1|22|",
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(MARGINS), st.sampled_from(CUT_LINES)), max_size=10))
def test_a_cut_after_any_line_changes_nothing(lines):
    pieces = [f"{margin}{line.format(margin)}\n" for margin, line in lines if line or not margin]
    stream = MarkdownStream(40)
    for piece in pieces:
        while piece:
            piece = piece[stream._take(piece) :]
    assert [line.text.rstrip() for line in stream.lines()] == text_of("".join(pieces))


def test_a_table_is_not_cut_from_its_unfinished_rule():
    lines = drawn("> So.\n>\n" * 3 + "> On\n>\n> | a | b |\n> |-|-", "|\n> | 1 | 2 |\n")
    assert lines[-2].text == "▎ │ 1 │ 2 │"


def test_a_late_row_widens_the_whole_table():
    rows = [f"| {n} | x |\n" for n in range(1, 101)]
    lines = [line.text for line in drawn("| n | y |\n|--:|---|\n", *rows)]
    assert lines[:4] == ["╭─────┬───╮", "│   n │ y │", "├─────┼───┤", "│   1 │ x │"]
    assert lines[-2:] == ["│ 100 │ x │", "╰─────┴───╯"] and len(lines) == 104


def test_a_table_with_too_many_columns_loses_no_text():
    source = "|a" * 20 + "|\n" + "|-" * 20 + "|\n" + "|b" * 20 + "|"
    lines = text_of(source, width=30)
    assert letters("".join(lines)) == "a" * 20 + "b" * 20 and max(map(len, lines)) <= 30


def test_a_deep_list_loses_no_text():
    source = "".join(f"{'  ' * depth}- x\n" for depth in range(15))
    assert letters("".join(text_of(source, width=60))) == "x" * 15
