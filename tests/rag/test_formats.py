"""Each format gives what a reader of the file sees, and a table keeps its header."""

import io
import json
import zipfile
from email.message import EmailMessage

import pytest

from tests.support.documents import pdf_of
from workbench.core.errors import FileError
from workbench.rag import corpus
from workbench.rag.documents.chunking import chunk_document
from workbench.rag.documents.folders import Folders
from workbench.rag.documents.readers import read_document
from workbench.rag.passage_context import passage_context

OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SPACES = f'xmlns:w="urn:w" xmlns:r="{OFFICE}"'


def text_of(name, data):
    data = data.encode() if isinstance(data, str) else data
    return "\f".join(part.text for part in read_document(name, data).parts)


def zipped(parts):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return data.getvalue()


def relations(**targets):
    entries = (
        f'<Relationship Id="{id}" Type="{OFFICE}/{id.rstrip("0123456789")}" Target="{target}"/>'
        for id, target in targets.items()
    )
    return f"<Relationships>{''.join(entries)}</Relationships>"


def word(body, **others):
    parts = {"main": f"<body>{body}</body>", **others}
    return zipped(
        {
            "_rels/.rels": relations(officeDocument="/word/main.xml"),
            "word/_rels/main.xml.rels": relations(**{name: f"{name}.xml" for name in others}),
            **{f"word/{name}.xml": f"<part {SPACES}>{xml}</part>" for name, xml in parts.items()},
        }
    )


def run(text, looks=""):
    return f"<r><rPr>{looks}</rPr><t>{text}</t></r>"


def line(text, looks=""):
    return f"<p><pPr>{looks}</pPr>{run(text)}</p>"


def field(code, result):
    begin, middle, end = (
        f'<r><fldChar w:fldCharType="{k}"/></r>' for k in ("begin", "separate", "end")
    )
    return f"{begin}{code}{middle}{result}{end}"


BOX = f"<txbxContent>{line('Box')}</txbxContent>"


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (f"{run('a ')}<ins>{run('not ')}</ins><del>{run('ever ')}</del>{run('b')}", "a not b"),
        (f"<moveFrom>{run('x')}</moveFrom>{run('a')}<moveTo>{run('x')}</moveTo>", "ax"),
        (f"<sdt><sdtPr/><sdtContent><smartTag>{run('May')}</smartTag></sdtContent></sdt>", "May"),
        (run("a") + run("b", "<vanish/>") + run("c", '<vanish w:val="0"/>'), "ac"),
        (run("a") + run("b", '<rStyle w:val="Secret"/>'), "a"),
        (field("<r><instrText>IF</instrText></r>" + field("", run("x")), run("Sir")), "Sir"),
        (run("10") + run("6", '<vertAlign w:val="superscript"/>'), "10^6"),
        (run("o", "<strike/>") + run("ld", "<strike/>") + run(" new"), "~~old~~ new"),
        (
            '<r><t>e</t><noBreakHyphen/><t>mail</t><sym w:font="Symbol" w:char="F0B3"/></r>',
            "e-mail≥",
        ),
        (f"<oMath><f><num>{run('1')}</num><den>{run('2')}</den></f></oMath>", "(1)/(2)"),
        (
            f"<AlternateContent><Choice>{BOX}</Choice><Fallback>{BOX}</Fallback></AlternateContent>",
            "Box",
        ),
        (run("Fee") + '<r><footnoteReference w:id="2"/></r>', "Fee[^1]\n\n[^1]: Net."),
        (f"<pPr><rPr><del/></rPr></pPr>{run('to')}</p><p>{run('day')}", "today"),
        (
            f'{run("Text")}</p><p><sectPr><headerReference r:id="header1"/></sectPr>',
            "Draft\n\nText",
        ),
    ],
    ids=range(14),
)
def test_word_text(xml, expected):
    document = word(
        f"<p>{xml}</p>",
        styles='<style w:styleId="Hidden"><rPr><vanish/></rPr></style>'
        '<style w:styleId="Secret"><basedOn w:val="Hidden"/></style>',
        footnotes=f'<footnote w:id="2">{line("Net.")}</footnote>',
        header1=line("Draft"),
    )
    assert text_of("a.docx", document) == expected


def test_word_clauses_have_their_numbers():
    forms = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")]
    levels = "".join(
        f'<lvl w:ilvl="{n}"><numFmt w:val="{form}"/><lvlText w:val="{text}"/></lvl>'
        for n, (form, text) in enumerate(forms)
    )
    numbering = f'<abstractNum w:abstractNumId="0">{levels}</abstractNum>'
    numbering += '<num w:numId="1"><abstractNumId w:val="0"/></num>'
    clauses = (
        line("x", f'<numPr><ilvl w:val="{n}"/><numId w:val="1"/></numPr>') for n in "011222201"
    )
    text = text_of("a.docx", word("".join(clauses), numbering=numbering))
    assert text.replace(" x", "").replace("\n", " ") == "1. 1.1 1.2 (i) (ii) (iii) (iv) 2. 2.1"


def test_merged_cells_are_in_each_row_in_word_and_html():
    def cell(text, looks=""):
        return f"<tc><tcPr>{looks}</tcPr>{line(text)}</tc>"

    rows = [
        cell("Prices", '<gridSpan w:val="3"/>'),
        cell("Part") + cell("Net") + cell("Gross"),
        cell("Bolt", '<vMerge w:val="restart"/>') + cell("1") + cell("2|3"),
        cell("", "<vMerge/>") + cell("free", '<gridSpan w:val="2"/>'),
        "<trPr><del/></trPr>" + cell("Gone"),
    ]
    document = word(f"<tbl>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbl>")
    page = (
        "<table><tr><td colspan=3>Prices<tr><td>Part<td>Net<td>Gross"
        "<tr><td rowspan=2>Bolt<td>1<td>2|3<tr><td colspan=2>free<tr hidden><td>Gone</table>"
    )
    expected = (
        "Prices\n\n| Part | Net | Gross |\n| --- | --- | --- |\n"
        "| Bolt | 1 | 2\\|3 |\n| Bolt | free | free |"
    )
    assert text_of("a.docx", document) == text_of("a.html", page) == expected


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            "<p>a<p>b<ul><li>c<li>d<ol start=9 type=i><li>e<li>f</ol></ul>",
            "a\n\nb\n\n- c\n- d\n  ix. e\n  x. f",
        ),
        (
            "<dl><dt>a<dd>b</dl>c<br>d <b>e</b>f&shy;g 10<sup>6</sup> <del>h</del>",
            "a\n\nb\n\nc\nd efg 10^6 ~~h~~",
        ),
        (
            'a<p hidden>b<p style="DISPLAY: none">c</p><!-- d --><div role=tabpanel hidden>e</div>',
            "a\n\ne",
        ),
        ("<pre>if a:\n  <b>b</b><br>c</pre>", "```\nif a:\n  b\nc\n```"),
        ('<html xmlns="http://www.w3.org/1999/xhtml"><script src="a"/><p>b<br/>c</p>', "b\nc"),
        (
            "<table><tr><th rowspan=2>a<th colspan=2>b<tr><th>c<th>d<tr><td>1<td>2<td>3",
            "| a | b c | b d |\n| --- | --- | --- |\n| 1 | 2 | 3 |",
        ),
        ("<font><div>" * 3000 + "deep", "deep"),
    ],
    ids=range(7),
)
def test_html_text(page, expected):
    assert text_of("a.html", page) == expected


def test_slides_come_in_their_order_with_notes_and_without_hidden_ones():
    def shape(text, role="body"):
        return f'<sp><nvSpPr><nvPr><ph type="{role}"/></nvPr></nvSpPr>{line(text)}</sp>'

    order = "".join(f'<sldId id="9" r:id="slide{n}"/>' for n in "321")
    parts = {
        "_rels/.rels": relations(officeDocument="p.xml"),
        "_rels/p.xml.rels": relations(slide1="1.xml", slide2="2.xml", slide3="3.xml"),
        "_rels/3.xml.rels": relations(notesSlide="n.xml"),
        "p.xml": f"<p {SPACES}><sldIdLst>{order}</sldIdLst></p>",
        "3.xml": f"<sld><grpSp>{shape('Up')}</grpSp>{shape('Sales', 'title')}</sld>",
        "n.xml": f"<notes>{shape('Smile')}{shape('1', 'sldNum')}</notes>",
        "2.xml": f'<sld show="0">{shape("Hidden")}</sld>',
        "1.xml": f"<sld>{shape('Bye')}</sld>",
    }
    chunks = chunk_document(read_document("a.pptx", zipped(parts)), 100)
    assert [(chunk.page, chunk.heading, chunk.text) for chunk in chunks] == [
        (1, "Sales", "# Sales\n\nUp\n\nSmile"),
        (3, None, "Bye"),
    ]
    with pytest.raises(FileError, match="not a Word document"):
        read_document("a.docx", zipped(parts))


def test_a_book_is_read_in_the_order_of_its_spine():
    items = "".join(f'<item id="{n}" href="c%20{n}" media-type="text/html"/>' for n in "ab")
    spine = '<spine><itemref idref="b"/><itemref idref="a"/></spine>'
    parts = {
        "META-INF/container.xml": '<c><rootfile full-path="o/p.opf"/></c>',
        "o/p.opf": f"<package><manifest>{items}</manifest>{spine}</package>",
        "o/c a": "<p>Last",
        "o/c b": "<h1>First</h1>",
    }
    assert text_of("a.epub", zipped(parts)) == "# First\n\nLast"


def test_an_email_is_decoded_and_names_its_attachments():
    mail = EmailMessage()
    mail["Subject"], mail["From"] = "Café", "shop@example.com"
    mail.set_content("Plain twin")
    mail.add_alternative("<p>Возврат", subtype="html", charset="koi8-r", cte="base64")
    mail.add_attachment(b"%PDF", "application", "pdf", filename="terms.pdf")
    assert text_of("a.eml", bytes(mail)) == (
        "# Café\n\nFrom: shop@example.com\n\nВозврат\n\nAttached, and not read: terms.pdf"
    )


def test_escapes_and_embedded_images_do_not_hide_words():
    assert text_of("a.json", json.dumps(["café\n🙂 \\u0041"])) == '["café 🙂 \\\\u0041"]'
    assert text_of("a.xml", "<a>caf&#233;</a>") == "<a>café</a>"
    image = f"![a](data:image/png;base64,{'QUJD' * 50})"
    assert text_of("a.md", image) == "![a](data:image/png;base64,…)"
    outputs = [{"text": ["4\n"]}, {"data": {"image/png": "QUJD", "text/plain": "<Figure>"}}]
    cells = [
        {"cell_type": "markdown", "source": ["# Café\n", "Sum"]},
        {"cell_type": "code", "source": "2 + 2", "outputs": outputs},
    ]
    notebook = json.dumps({"cells": cells})
    assert text_of("a.ipynb", notebook) == "# Café\nSum\n\n```\n2 + 2\n```\n\n```\n4\n```"


def test_a_filled_in_pdf_form_is_read():
    drawn = "BT /F 12 Tf 2 4 Td (November) Tj ET"
    added = (
        "90 0 obj\n<< /Subtype /Form /BBox [0 0 100 20] /Resources << /Font << /F 3 0 R >> >> "
        f"/Length {len(drawn)} >>\nstream\n{drawn}\nendstream\nendobj\nxref"
    )
    widget = "/Annots [<< /Subtype /Widget /FT /Tx /Rect [72 600 172 620] /AP << /N 90 0 R >> >>]"
    pdf = pdf_of(["Ends in"]).decode().replace("/MediaBox", f"{widget} /MediaBox")
    assert text_of("a.pdf", pdf.replace("xref", added, 1)).split() == ["Ends", "in", "November"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.html"])
def test_text_saved_on_windows(name, encoding):
    text = "Le café est déjà fermé, et l’entrée coûte 5 €."
    assert text_of(name, text.encode(encoding)) == text


def test_a_declared_encoding_is_used_and_utf_8_is_never_taken_for_another():
    assert text_of("a.html", "<meta charset=windows-1251>Да".encode("cp1251")) == "Да"
    assert text_of("a.html", "<meta charset=ISO-8859-1>€5".encode("cp1252")) == "€5"
    assert text_of("a.txt", "word ½") == "word ½"


ROWS = [["Article", "Net", "Note"], *([f"Bolt{n}", f"{n},5", "none"] for n in range(60))]
ROWS[40][2] = "Long note. " * 30 + "Turnbuckle"
TABLES = {
    "a.md": "Intro\n" + "\n".join(map(" | ".join, [ROWS[0], ["---"] * 3, *ROWS[1:]])),
    "a.csv": "Prices;;\r\n\r\n" + "\r\n".join(map(";".join, ROWS)),
    "a.tsv": "\n\n".join(map("\t".join, ROWS)),
    "a.html": "<table>" + "".join(f"<tr><td>{'<td>'.join(row)}" for row in ROWS),
}


@pytest.mark.parametrize("name", TABLES)
async def test_every_passage_of_a_table_names_its_columns(name, index_of, tmp_path):
    chunks = chunk_document(read_document(name, TABLES[name].encode()), 200)
    assert all(len(chunk.text) <= 200 for chunk in chunks)
    assert all("Article" in chunk.text for chunk in chunks if "Bolt" in chunk.text)
    assert sum(chunk.text.count("Bolt") for chunk in chunks) == 60
    assert any("Article: Bolt39\nNet: 39,5" in chunk.text for chunk in chunks)

    retriever = index_of({f"docs/{name}": TABLES[name]}, chunk_size=200).retriever()
    for query in ("bolt55", "turnbuckle"):
        found = (await retriever.retrieve(query))[0]
        context = passage_context(found, Folders([tmp_path / "docs"], tmp_path))
        assert "Bolt30" in context.before
        assert query not in (context.before + context.after).lower()
        if found.line:
            assert context.first_line + context.before.count("\n") == found.line


def test_a_long_text_with_no_breaks_loses_and_cuts_no_word():
    words = [f"w{n}" for n in range(5000)]
    chunks = chunk_document(read_document("a.txt", " ".join(words).encode()), 50)
    assert " ".join(chunk.text for chunk in chunks).split() == words


async def test_an_index_of_an_older_reader_is_read_again(stored_index, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(corpus, "_READING_VERSION", 2)
        older.setattr(corpus, "read_document", lambda *_: read_document("a.txt", b"u00e9"))
        await stored_index({"docs/a.json": json.dumps(["café"])}).update()
    [found] = await stored_index({}).retriever().retrieve("cafe")
    assert found.text == '["café"]'


def test_a_header_of_two_rows_is_kept_whole():
    header = "Part,Price,\nName,Net,Gross"
    chunks = chunk_document(read_document("a.csv", (header + "\nBolt,1,2" * 20).encode()), 50)
    assert {chunk.text for chunk in chunks} == {header + "\nBolt,1,2" * 2}
