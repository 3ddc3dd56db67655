"""docs/api.md says what the source says, and has every name that the manual uses."""

import ast
import importlib
import re

import pytest

from scripts import api_reference
from tests.test_docs import FENCE, MANUAL

PAGE = api_reference.PAGE.read_text(encoding="utf-8")
ENTRIES = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", PAGE, re.MULTILINE | re.DOTALL))


def test_the_reference_is_up_to_date():
    is_current = api_reference.reference() == PAGE  # a diff of the whole page would hide the fix
    assert is_current, f"docs/api.md is out of date. Run: {api_reference.COMMAND}"


def test_it_has_exactly_what_the_packages_export():
    exported = {
        (package, name)
        for package in api_reference.PACKAGES
        for name in importlib.import_module(package).__all__
    }
    assert exported == listed()


def listed():
    return {
        (package, name)
        for name, entry in ENTRIES.items()
        for packages in re.findall(r"^Import it from (.*)", entry, re.MULTILINE)
        for package in re.findall(r"`([\w.]+)`", packages)
    }


def test_every_public_name_and_method_has_a_docstring():
    bare = []
    for name, packages in api_reference.public_names().items():
        found = api_reference.find(packages[0], name)
        bare += [name] * (not found.docstring.endswith("."))
        for key, member in api_reference.public_members(found).items():
            is_method = isinstance(member.nodes[-1], api_reference.Function) and key[0] != "_"
            bare += [f"{name}.{key}"] * (is_method and not member.docstring)
    assert bare == []


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_what_the_manual_uses_is_in_the_reference(page):
    public = listed()
    for block in FENCE.finditer(page.read_text(encoding="utf-8")):
        for node in ast.walk(ast.parse(block[3])) if block[2].startswith("python") else ():
            match node:
                case ast.ImportFrom(module=module) if module.partition(".")[0] == "workbench":
                    assert {(module, alias.name) for alias in node.names} - public == set()
                case ast.Attribute(value=ast.Name(id=name)) if name[0].isupper():
                    entry = ENTRIES.get(name, node.attr)
                    assert re.search(rf"\b{node.attr}\b", entry), f"{name}.{node.attr}"
