"""Write docs/api.md from the source's signatures and docstrings.

Nothing is imported, and code is copied as it is written, so every Python gives the same page.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/api.md"
COMMAND = "uv run scripts/api_reference.py"
PACKAGES = [f"workbench{part}" for part in ("", ".agents", ".guardrails", ".rag", ".testing")]

# A topic's page in the manual, and the modules that define its names. The longest match decides.
TOPICS = {
    "Your assistant in your program": ("load-assistant.md", "project memory.pauses"),
    "AI services": ("services.md", "services core.context storage.attachments"),
    "Models": ("models.md", "models core.chat"),
    "Prompts": ("prompts.md", "prompts"),
    "Tools": ("tools.md", "tools"),
    "MCP servers": ("mcp.md", "tools.mcp"),
    "Memory": ("memory.md", "memory"),
    "Retrieval": ("retrieval.md", "rag core.sources"),
    "Guardrails": ("guardrails.md", "guardrails"),
    "Agents and workflows": ("agents.md", "agents"),
    "Decisions": ("decisions.md", "services.decisions models.decisions core.decisions"),
    "The kernel and hooks": ("kernel.md", "services.kernel core.hooks"),
    "Testing": ("testing.md", "testing"),
    "Traces and replay": ("replay.md", "traces"),
    "OpenTelemetry": ("observability.md", "interop"),
    "Invocations, messages and events": ("types.md", "core"),
    "Errors": ("types.md#errors", "core.errors"),
}

# Members that the package's own modules share, and that are no part of the contract.
INTERNAL = {
    "*": "as_json digest from_json stored verbatim walk",
    "Agent": "invoke keys member_keys members output_key returns tool_context work",
    "AgentRun": "below step",
    "Attachment": "base64",
    "Capture": "__init__",
    "CapturedInvocation": "__init__",
    "ChatMemory": "with_window_of",
    "ChatRequest": "with_shared with_verbatim",
    "DocumentIndex": "corpus update_in_background",
    "DecisionResponse": "of",
    "ExecutionSettings": "chat named_models",
    "Hooks": "fire recover watches",
    "InputVariable": "fallback",
    "Invocation": "__init__ chat_calls chosen_model following input model_calls overrides "
    "prompt_version spent step steps unstarted",
    "Key": "admits",
    "LoadedAssistant": "__init__",
    "McpServer": "known_tools left_out start",
    "PartialStream": "__init__",
    "Prompt": "texts unknown_keys",
    "TokenStream": "__init__",
    "Tool": "checked convert is_outdated",
    "ToolCall": "custom_arguments is_custom",
    "ToolExecution": "of",
    "Trace": "of only tree",
    "UserMessage": "own_words with_text",
}
# The commands use these classes for much else, so here it is the public members that are listed.
ONLY = {
    "PostgresMemoryStore": "__init__ read update close",
    "SqliteMemoryStore": "__init__ read update close",
    "TraceStore": "__init__ record load search failure close",
}
SPECIAL = "__init__ __call__ __enter__ __iter__ __aiter__ __await__ __getitem__ __setitem__"

INTRODUCTION = f"""\
# API reference

These are the names that `workbench` and its public sub-packages export. Each topic links to the \
page that explains it with examples. The page is generated from the docstrings by `{COMMAND}`.
"""
OPTIONS = """\
## Keyword options

Several functions share these keyword arguments. Each may be left out. The names of the groups \
are not public."""

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class Definition:
    """The statements that define one name. A function has one more for each overload."""

    module: str
    nodes: list[ast.stmt]
    docstring: str


@cache
def public_names() -> dict[str, list[str]]:
    """Return each exported name, with the packages that export it."""
    names: dict[str, list[str]] = {}
    for package in PACKAGES:
        for name in ast.literal_eval(find(package, "__all__").nodes[0].value):
            names.setdefault(name, []).append(package)
    return names


def reference() -> str:
    entries: dict[str, dict[str, str]] = {title: {} for title in TOPICS}
    options: dict[str, str] = {}
    # Functions come before classes, since they are what a program starts from.
    for name, packages in sorted(public_names().items(), key=lambda n: (n[0][0].isupper(), n[0])):
        found = find(packages[0], name)
        footer = f"Import it from {' or '.join(f'`{package}`' for package in packages)}."
        if taken := re.search(r"Unpack\[(\w+)\]", _stub(found)):
            options[taken[1]] = _entry(taken[1], find(found.module, taken[1]))
            footer += f" It takes [these options](#{taken[1].lower()})."
        entries[_topic(found.module)][name] = _entry(name, found, footer)
    rows = ["| Topic | Names |", "|---|---|"]
    sections, seen = [], []

    def link(heading: str, text: str) -> str:
        slug = heading.lower().replace(",", "").replace(" ", "-")
        earlier = seen.count(slug)  # `tool` and `Tool` have one slug, so the second is numbered
        seen.append(slug)
        return f"[{text}](#{slug}{f'-{earlier}' if earlier else ''})"

    for title, named in entries.items():
        topic = link(title, title)
        rows.append(f"| {topic} | {', '.join(link(name, f'`{name}`') for name in named)} |")
        sections += [f"## {title}", f"See [the manual]({TOPICS[title][0]}).", *named.values()]
    sections += [OPTIONS, *(options[name] for name in sorted(options))]
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(rows), *sections]) + "\n"


def _topic(module: str) -> str:
    return max(
        (len(start), title)
        for title, (_, starts) in TOPICS.items()
        for start in starts.split()
        if f"{module}.".startswith(f"workbench.{start}.")
    )[1]


def _entry(name: str, found: Definition, footer: str = "") -> str:
    parts = f"### {name}", f"```python signature\n{_stub(found)}\n```", found.docstring, footer
    return "\n\n".join(filter(None, parts))


def _stub(found: Definition) -> str:
    last = found.nodes[-1]
    if not isinstance(last, ast.ClassDef):
        return "\n".join(_declaration(found.module, node) for node in _shown(found.nodes))
    members = [textwrap.indent(_member(each), "    ") for each in public_members(found).values()]
    body = "\n" + "\n".join(members) if members else " ..."
    for base in last.bases:  # in `Stream[str, str]`, the members' T and R are str
        if isinstance(base, ast.Subscript) and (generic := _private_base(found.module, base)):
            variables = _arguments(generic.module, generic.nodes[-1].bases[-1])
            for variable, kind in zip(variables, _arguments(found.module, base), strict=True):
                body = body.replace(f"[{variable}]", f"[{kind}]")
    return _class_line(found.module, last) + body


def _arguments(module: str, generic: ast.Subscript) -> list[str]:
    return [_text(module, each) for each in getattr(generic.slice, "elts", [generic.slice])]


def public_members(found: Definition) -> dict[str, Definition]:
    node = found.nodes[-1]
    members = _members(found.module, node) if isinstance(node, ast.ClassDef) else {}
    if not members:
        return {}
    if node.name in ONLY:
        return {name: members[name] for name in ONLY[node.name].split()}
    hidden = f"{INTERNAL['*']} {INTERNAL.get(node.name, '')}".split()
    return {
        name: member
        for name, member in members.items()
        if name not in hidden and (name in SPECIAL.split() or not name.startswith("_"))
    }


def _class_line(module: str, node: ast.ClassDef) -> str:
    """A base that users cannot import is left out, and its members are shown as the class's."""
    bases = [_text(module, base) for base in node.bases if not _private_base(module, base)]
    marks = "".join(f"@{_text(module, mark)}\n" for mark in node.decorator_list)
    return f"{marks}class {node.name}({', '.join(bases)}):".replace("():", ":")


def _private_base(module: str, base: ast.expr) -> Definition | None:
    name = _text(module, base).partition("[")[0]
    return None if name in public_names() else find(module, name)


def _members(module: str, node: ast.ClassDef) -> dict[str, Definition]:
    members = {}
    for base in filter(None, (_private_base(module, base) for base in node.bases)):
        members |= _members(base.module, base.nodes[-1])
    members |= _definitions(module, node.body)
    if start := members.get("__init__"):  # an attribute that it sets counts if it is described
        body = start.nodes[-1].body
        members |= {n: d for n, d in _definitions(start.module, body).items() if d.docstring}
    return members


def _member(member: Definition) -> str:
    code = "\n".join(_declaration(member.module, node) for node in _shown(member.nodes))
    if not member.docstring:
        return code
    described = f'"""{member.docstring}' + ('\n"""' if "\n" in member.docstring else '"""')
    if isinstance(member.nodes[-1], Function):
        return f"{code.removesuffix(' ...')}\n{textwrap.indent(described, '    ')}"
    return f"{code}\n{described}"


def _shown(nodes: list[ast.stmt]) -> list[ast.stmt]:
    """Overloads say more than the function that implements them."""
    marks = (getattr(mark, "id", "") for mark in getattr(nodes[0], "decorator_list", ()))
    return nodes[:-1] if "overload" in marks else nodes[:1]


def _declaration(module: str, node: ast.stmt) -> str:
    if not isinstance(node, Function):
        if isinstance(target := _target(node), ast.Attribute):
            kind = f": {_text(module, node.annotation)}" if isinstance(node, ast.AnnAssign) else ""
            return target.attr + kind
        return _text(module, node)
    first = min(part.lineno for part in (node, *node.decorator_list))
    lines = _lines(module)[first - 1 : node.body[0].lineno]
    lines[-1] = lines[-1].encode()[: node.body[0].col_offset].decode()
    kept = (line for line in lines if not re.match(r" *(#|_\w+:)", line))  # a private parameter
    code = re.sub(r"  # .*", "", textwrap.dedent("\n".join(kept)))
    return f"{code.rstrip()} ..."


def find(module: str, name: str) -> Definition | None:
    """Follow imports to the definition of `name`. One from another package has none."""
    if own := _definitions(module, _tree(module).body).get(name):
        return own
    for node in ast.walk(_tree(module)):
        is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("workbench.")
        if is_ours and name in (alias.name for alias in node.names):
            return find(node.module, name)
    return None


def _definitions(module: str, body: list[ast.stmt]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for name, node, docstring in _named(body):
        definition = found.setdefault(name, Definition(module, [], ""))
        definition.nodes.append(node)
        definition.docstring = docstring or definition.docstring
    return found


def _named(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    for node, following in zip_longest(body, body[1:]):
        if isinstance(node, Function | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(target := _target(node), ast.Name | ast.Attribute):
            below = ast.get_docstring(ast.Module([following], [])) if following else None
            yield getattr(target, "id", None) or target.attr, node, below or ""


def _target(node: ast.stmt) -> ast.expr | None:
    return node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)


def _text(module: str, node: ast.AST) -> str:
    return textwrap.dedent(ast.get_source_segment("\n".join(_lines(module)), node, padded=True))


@cache
def _lines(module: str) -> list[str]:
    path = ROOT.joinpath("src", *module.split("."))
    file = path / "__init__.py" if (path / "__init__.py").exists() else path.with_suffix(".py")
    return file.read_text(encoding="utf-8").split("\n")


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse("\n".join(_lines(module)))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
