"""Rows that time `workbench index` on files that are one long block, against prose."""

import base64
import io
import json
import os
import random
import shutil
import subprocess
import zipfile

from process_rows import WORKBENCH
from table import Line

AIM = 4
PROSE = ("Refunds are open for fourteen days. " * 11 + "\n\n") * 5_000


def inline_image():
    image = base64.b64encode(random.Random(1).randbytes(1_500_000)).decode()
    return f"# Guide\n\nSee this bolt.\n\n![A bolt](data:image/png;base64,{image})\n".encode()


def one_line():
    return json.dumps([{"id": n, "title": f"Bolt of the size {n}"} for n in range(60_000)]).encode()


def numbered_list():
    return ("<ol>" + "<li>A bolt and a nut</li>\n" * 20_000 + "</ol>").encode()


def merged_cells():
    import docx

    blank, made = io.BytesIO(), io.BytesIO()
    docx.Document().save(blank)
    merged = "<w:tc><w:tcPr><w:vMerge{}/></w:tcPr><w:p/></w:tc>"
    row = f"<w:tr>{merged}<w:tc><w:p><w:r><w:t>Bolt</w:t></w:r></w:p></w:tc></w:tr>"
    rows = row.format(' w:val="restart"') + row.format("") * 900
    table = f"<w:body><w:tbl><w:tblGrid><w:gridCol/><w:gridCol/></w:tblGrid>{rows}</w:tbl>"
    with zipfile.ZipFile(blank) as old, zipfile.ZipFile(made, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<w:body>", table.encode()))
    return made.getvalue()


FILES = {
    "Markdown with a 2 MB inline image": ("guide.md", inline_image),
    "3 MB of JSON on one line": ("parts.json", one_line),
    "an HTML list of 20,000 items": ("parts.html", numbered_list),
    "a Word table of 900 merged rows": ("parts.docx", merged_cells),
}


def index_rows(bench, repeats):
    cases = [("prose.txt", PROSE.encode(), "refunds")]
    cases += [(name, make(), "bolt") for name, make in FILES.values()]
    rounds = [[_seconds(bench, *case) for case in cases] for _ in range(repeats + 1)]
    prose, *others = map(min, zip(*rounds, strict=True))  # the first round writes the bytecode
    for what, seconds in zip(FILES, others, strict=True):
        yield Line(f"Indexing {what}", seconds, prose, "s", "2 MB of prose", AIM)


def _seconds(bench, name, content, word):
    """Return the CPU time of a first `index`, after which a search must find `word`."""
    setting = bench.setting("index")
    place = setting["cwd"]
    with (place / "workbench.toml").open("a") as config:
        config.write('documents = ["docs"]\nsearch = "keyword"\n')
    (place / "docs").mkdir()
    (place / "docs" / name).write_bytes(content)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([WORKBENCH, "index"], **quiet, **setting) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert name in subprocess.check_output([WORKBENCH, "search", word], text=True, **setting)
    shutil.rmtree(place)
    return usage.ru_utime + usage.ru_stime
