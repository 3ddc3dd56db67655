"""The manual's Python examples run, its TOML loads, and its links lead somewhere."""

import ast
import asyncio
import importlib
import inspect
import linecache
import re
import shutil
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from types import ModuleType

import pytest

from workbench.core.overrides import Overrides
from workbench.experiments.suites.suite_files import load_suite
from workbench.project.loading.assistant import open_assistant
from workbench.project.project import Project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = [page for page in PAGES if page.name != "api.md"]  # that one is generated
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


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=f"{page.name}-{number}")
        for page in PAGES
        for number, source in enumerate(blocks(page, "toml"), 1)
    ],
)
def test_toml_examples_load(source, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/manual_project", tmp_path, dirs_exist_ok=True)
    for groups in re.findall(r'\$\{(\w+)\}|api_key_env = "(\w+)"', source):
        monkeypatch.setenv("".join(groups), "a-value-for-the-example")
    is_suite = "cases" in tomllib.loads(source)
    (tmp_path / ("suite.toml" if is_suite else "workbench.toml")).write_text(source, "utf-8")
    with closing(Project(tmp_path / "workbench.toml")) as project:
        if is_suite:
            assert load_suite(project, tmp_path / "suite.toml")
        for name in project.config.models:
            project.chat_model(name)
        for name in project.config.assistants or [None]:
            open_assistant(project, Overrides(assistant=name)).check(with_tools=True)
        assert project.listeners
        assert project.problems() == []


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
            repeated = [f"{slug}-{slugs[:n].count(slug)}" for n, slug in enumerate(slugs)]
            assert anchor in slugs or (anchor in repeated and anchor[-1] != "0"), target


@pytest.mark.parametrize("package", ["", ".testing", ".rag", ".guardrails", ".agents"])
def test_the_manual_shows_every_public_name(package):
    manual = "\n".join(page.read_text(encoding="utf-8") for page in MANUAL)
    code = [match[3] for match in FENCE.finditer(manual)]
    code += re.findall(r"`([^`\n]+)`", FENCE.sub("", manual))
    shown = set(re.findall(r"\w+", " ".join(code)))
    assert set(importlib.import_module(f"workbench{package}").__all__) - shown == set()
