import os
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.documents import docx_of, pdf_of
from workbench.core.errors import FileError
from workbench.core.secrets import register_secret
from workbench.rag.documents.chunking import chunk_document
from workbench.rag.documents.readers import read_document


async def best(index, query):
    return (await index.retriever().retrieve(query))[0]


GUIDE = """\
---
title: Guide
tags: [setup, faq]
---
# Guide

Welcome aboard.

## Install

```sh
# not a heading
make walrus
```

Upgrading
---------

Back up the penguin first.
"""


@pytest.mark.parametrize(
    "saved",
    [GUIDE, GUIDE.replace("\n", "\r\n"), GUIDE.replace("\n", "\r"), "\ufeff" + GUIDE],
    ids=["lf", "crlf", "cr", "bom"],
)
async def test_markdown_keeps_headings_lines_and_front_matter(index_of, saved):
    index = index_of({"docs/Guide.MD": saved})
    install, upgrade = await best(index, "walrus"), await best(index, "penguin")
    assert (install.location, install.heading) == ("docs/Guide.MD:9", "Guide › Install")
    assert install.text == "## Install\n\n```sh\n# not a heading\nmake walrus\n```"
    assert (upgrade.line, upgrade.heading) == (16, "Guide › Upgrading")
    assert upgrade.metadata == {"type": "md", "title": "Guide", "tags": ["setup", "faq"]}


async def test_restructured_text_is_cut_at_titles_and_definitions(index_of):
    text = (
        "=====\n:mod:`zoo`\n=====\n\nAnimals.\n\nFeeding\n-------\n\n.. class:: Keeper(name)\n\n"
        "   One person.\n\n   .. method:: feed(animal)\n\n      Throws herring.\n"
    )
    found = await best(index_of({"docs/zoo.rst": text}), "herring")
    assert (found.line, found.heading) == (14, "zoo › Keeper › feed")


async def test_code_is_cut_at_definitions_with_their_decorators(index_of):
    code = (
        "import os\n\n\nclass Cart:\n    items = []\n\n    @property\n    def total(self):\n"
        "        return add_vat(1)\n\n\ndef other():\n    pass\n"
    )
    found = await best(index_of({"docs/cart.py": code}), "vat")
    assert (found.line, found.heading) == (7, "Cart › total")
    assert found.text == "@property\n    def total(self):\n        return add_vat(1)"


async def test_html_loses_its_scripts_and_is_utf_8_whatever_it_declares(index_of):
    page = (
        '<html><head><meta charset="windows-1252"><title>Menu</title><style>.zebra{}</style>'
        "</head><body><nav>zebra</nav><script>zebra()</script><h2>Drinks</h2>"
        '<p>Café &amp; <a href="/zebra">tea_pot</a></p></body></html>'
    )
    index = index_of({"docs/menu.html": page.encode()})
    found = await best(index, "cafe")
    assert (found.heading, found.line) == ("Menu › Drinks", None)
    assert found.text.endswith("Café & tea_pot")
    assert await index.retriever().retrieve("zebra") == []


async def test_pdf_passages_have_a_page_and_the_bookmark_above_them(index_of):
    pages = ["Welcome.", "1 Travel", "Trains are preferred."], ["Taxis need a receipt."]
    index = index_of({"docs/policy.pdf": pdf_of(*pages, bookmarks=[("Travel", 0)])})
    taxis = await best(index, "taxi")
    assert (taxis.location, taxis.heading) == ("docs/policy.pdf p.2", "Travel")
    assert (await best(index, "trains")).text == "1 Travel\nTrains are preferred."
    assert (await best(index, "welcome")).heading is None


async def test_docx_keeps_headings_and_tables_in_order(index_of):
    def build(document):
        document.add_heading("Leave", 1)
        document.add_paragraph("Ask early.", style="List Bullet")
        cells = document.add_table(1, 2).rows[0].cells
        cells[0].text, cells[1].text = "Sabbatical", "90 days"
        document.add_heading("Pay", 1)
        document.add_paragraph("Monthly.")

    found = await best(index_of({"docs/hr.docx": docx_of(build)}), "sabbatical")
    assert found.heading == "Leave"
    assert found.text.endswith("- Ask early.\n\n| Sabbatical | 90 days |")


async def test_each_file_that_is_not_read_has_a_reason_and_the_rest_go_on(index_of, tmp_path):
    index = index_of(
        {
            "docs/good.md": "Fine.",
            "docs/empty.md": "",
            "docs/blank.txt": " \n\n",
            "docs/photo.PNG": b"\x89PNG",
            "docs/data.xyz": b"a\0b",
            "docs/russian.txt": "Возврат возможен".encode("cp1251"),
            "docs/prices.xlsx": b"PK",
            "docs/letter.txt": r"{\rtf1 Hello}",
            "docs/broken.pdf": b"%PDF-1.4 no",
            "docs/scan.pdf": pdf_of([]),
            "docs/broken.docx": b"PK no",
            "docs/huge.txt": "",
            "outside.txt": "private",
        }
    )
    os.truncate(tmp_path / "docs/huge.txt", 17_000_000)
    os.mkfifo(tmp_path / "docs/pipe")
    (tmp_path / "docs/out.txt").symlink_to(tmp_path / "outside.txt")
    (tmp_path / "docs/loop").symlink_to(tmp_path / "docs")
    (tmp_path / "docs/dangling.md").symlink_to("gone.md")
    reasons = {
        "empty.md": "is empty",
        "blank.txt": "is empty",
        "photo.PNG": ".png files are not read",
        "data.xyz": "not UTF-8 text",
        "russian.txt": "Save it as UTF-8",
        "prices.xlsx": "Save each sheet as CSV",
        "letter.txt": "Save it as DOCX",
        "broken.pdf": "cannot be read as PDF",
        "scan.pdf": "OCR",
        "broken.docx": "cannot be read as DOCX",
        "huge.txt": "limit of 16 MB",
        "pipe": "not a regular file",
        "out.txt": "links outside",
        "loop/": "links to a folder",
        "dangling.md": "cannot be read",
    }
    for report in (await index.update(), await index.update()):
        assert report.documents == 1
        assert report.skipped.keys() == {f"docs/{name}" for name in reasons}
        for name, reason in reasons.items():
            assert reason in report.skipped[f"docs/{name}"]


async def test_gitignore_files_hidden_files_and_exclude_are_honoured(index_of):
    files = {
        ".git/HEAD": "ref",
        ".gitignore": "\ufeff*.log\r\n/docs/drafts/\r\n!\r\n",
        "docs/.gitignore": "!keep.log\n",
        "docs/sub/.gitignore": "/local.md\n",
        **dict.fromkeys(["docs/a.log", "docs/keep.log", "docs/drafts/b.md", "docs/.env"], "word"),
        **dict.fromkeys(["docs/local.md", "docs/sub/local.md", "docs/old/c.md"], "word"),
    }
    report = await index_of(files, exclude=["old/"]).update()
    assert report.added == ("docs/keep.log", "docs/local.md")
    assert list(report.skipped) == ["docs/a.log", "docs/drafts/", "docs/old/", "docs/sub/local.md"]


async def test_a_folder_that_is_named_is_read_even_if_git_ignores_it(index_of):
    index = index_of({".gitignore": "build/\n", "build/site/a.md": "word"}, "build/site")
    assert (await index.update()).added == ("build/site/a.md",)


async def test_overlapping_paths_give_each_file_once(index_of):
    report = await index_of(None, ".", "docs", "docs/seats.md").update()
    assert (report.documents, report.passages) == (3, 4)


async def test_missing_documents_are_an_error(index_of):
    with pytest.raises(FileError, match="manual do not exist"):
        await index_of({}, "manual").update()


async def test_a_key_in_a_document_is_not_indexed(index_of):
    register_secret("sk-in-a-document-1234")
    found = await best(index_of({"docs/a.md": "The token is sk-in-a-document-1234."}), "token")
    assert found.text == "The token is [secret]."


PIECES = ["# ", "## ", "\n", "\n\n", "===\n", "---\n", "```", "    ", "def ", "(", "@", "é", "語 "]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*PIECES, "alpha ", "beta. ", ".. data:: "]), max_size=120),
    st.sampled_from(["a.md", "a.rst", "a.py"]),
)
def test_chunks_fit_stand_at_their_line_and_lose_no_letter(pieces, name):
    text = "start\n" + "".join(pieces)
    chunks = chunk_document(read_document(name, text.encode()), 50)
    lines = text.split("\n")
    for chunk in chunks:
        assert len(chunk.text) <= 50
        assert chunk.text in "\n".join(lines[chunk.line - 1 : chunk.line + chunk.text.count("\n")])
    kept = "".join(chunk.text for chunk in chunks)
    assert list(filter(str.isalpha, kept)) == list(filter(str.isalpha, text))


async def test_front_matter_stays_as_typed_and_a_filter_says_what_it_means(index_of):
    front = "lang: no\nopens: 12:30\nzip: 010\nversion: 1.10\ndraft: off\nseats: 7\nid: '7'"
    index = index_of({"docs/a.md": f"---\n{front}\n---\nRefunds."})

    async def admits(**conditions):
        return bool(await index.retriever(filter=conditions).retrieve("refunds"))

    assert await admits(lang="no", opens="12:30", zip="010", version="1.10", draft="off", seats=7)
    assert await admits(draft=False, zip=10, version={"at_least": 1})
    assert await admits(seats=Decimal(7), zip={"at_least": Decimal("9.5")})
    for other in {"zip": 8}, {"opens": 750}, {"version": "1.1"}, {"draft": True}, {"id": 7}:
        assert not await admits(**other)
