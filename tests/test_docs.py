"""The manual's Python examples run, its TOML parses, and its links lead somewhere."""

import ast
import asyncio
import importlib
import inspect
import linecache
import re
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest

from workbench.project.config.file import Config
from workbench.project.config.tables import parse_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(`{3,})([^\n]*)\n(.*?)^\1$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    """Yield each block, padded so that its line numbers are the page's."""
    text = page.read_text(encoding="utf-8")
    for match in FENCE.finditer(text):
        if match[2].strip() == language:
            yield "\n" * text.count("\n", 0, match.start(3)) + match[3]


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if any(blocks(page, language))]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    linecache.checkcache(str(page))
    for source in blocks(page, "python"):
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if inspect.iscoroutine(running := eval(code, vars(module))):
            asyncio.run(running)


@pytest.mark.parametrize("page", pages_with("python notest"))
def test_examples_that_need_a_server_import_real_names(page):
    for source in blocks(page, "python notest"):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("workbench"):
                exec(ast.unparse(node), {})


@pytest.mark.parametrize("page", pages_with("toml"))
def test_toml_examples_are_valid(page):
    for source in blocks(page, "toml"):
        data = tomllib.loads(source)
        if data.keys() & {"models", "assistants"}:
            parse_table(Config, data, page.name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text(encoding="utf-8")))
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, target


@pytest.mark.parametrize("package", ["", ".testing", ".rag", ".guardrails", ".agents"])
def test_the_manual_shows_every_public_name(package):
    manual = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    code = [match[3] for match in FENCE.finditer(manual)]
    code += re.findall(r"`([^`\n]+)`", FENCE.sub("", manual))
    shown = set(re.findall(r"\w+", " ".join(code)))
    assert set(importlib.import_module(f"workbench{package}").__all__) - shown == set()
