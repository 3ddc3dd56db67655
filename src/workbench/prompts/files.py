"""The three layouts of a prompt: a folder, a YAML file, and Markdown with front matter."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.errors import ArgumentError, FileError, UsageError
from workbench.prompts.config import PromptConfig
from workbench.prompts.documents import PromptDocument
from workbench.prompts.prompt import Prompt
from workbench.prompts.source import TemplateSource
from workbench.prompts.templates import Template
from workbench.storage.files import MEGABYTE, explained, read_text

TEMPLATE_FILE, CONFIG_FILE = "skprompt.txt", "config.json"
MAX_FILE_BYTES = 4 * MEGABYTE

_YAML, _MARKDOWN = (".yaml", ".yml"), (".md", ".markdown")
_FRONT_MATTER = re.compile(
    r"\A\s*?^---[^\S\n]*\n(?:.*?^(?P<end>---)[^\S\n]*$)?", re.DOTALL | re.MULTILINE
)
# Near the top, a setting with no tag in its value, and below it something like a line of ---.
_MISTYPED_FRONT_MATTER = re.compile(
    r"\A\s*+(?:.*+\n){0,6}?[ \t]*+(?P<key>temperature|top_p|max_tokens|model_id|service_id"
    r"|execution_settings|input_variables|template_format) ?[:=][^{\n]*+\n"
    r"(?:.++\n)*?[ \t]*+(?:[-+]{3,}|[–—]+-?)[^\S\n]*$",
    re.IGNORECASE | re.MULTILINE,
)
_PARTIAL_TAG = re.compile(r"""\{\{~?#?>\s*["']?([\w-]+|\()""")


@dataclass(frozen=True)
class PromptFiles:
    """Where a prompt is kept. In a file of its own, `template` and `config` are that one file."""

    path: Path
    template: Path
    config: Path

    @classmethod
    def at(cls, path: Path) -> PromptFiles:
        if path.name.lower() in (TEMPLATE_FILE, CONFIG_FILE) and path.is_file():
            path = path.parent
        if path.is_dir():
            if template := _child(path, TEMPLATE_FILE):
                return cls(path, template, _child(path, CONFIG_FILE) or path / CONFIG_FILE)
            held = ", ".join(list(find_prompts(path))[:10])
            hint = f"Name one of the prompts in it: {held}." if held else "It holds none either."
            raise FileError(f"{path} has no {TEMPLATE_FILE}, so it is not a prompt. {hint}")
        if path.exists() and path.suffix.lower() not in (*_YAML, *_MARKDOWN):
            raise FileError(
                f"{path} is not a prompt. A prompt is a .md file, a .yaml file, or a folder "
                f"with {TEMPLATE_FILE}."
            )
        return cls(path, path, path)

    @property
    def is_folder(self) -> bool:
        return self.template != self.config

    @property
    def is_markdown(self) -> bool:
        return self.template.suffix.lower() in _MARKDOWN

    def read(self) -> dict[Path, str]:
        """Return the text of each file. A folder needs no config.json."""
        texts = {self.template: read_text(self.template, limit=MAX_FILE_BYTES)}
        if self.is_folder:
            exists = self.config.exists()
            texts[self.config] = read_text(self.config, limit=MAX_FILE_BYTES) if exists else ""
        return texts

    def document(self, text: str) -> PromptDocument | None:
        """Return the keys in the text of `config`. Markdown need not have any."""
        if not self.is_markdown:
            return PromptDocument(text, _shown(self.config), is_json=self.is_folder)
        front = _FRONT_MATTER.match(text)
        if front is None:
            if stray := _MISTYPED_FRONT_MATTER.match(text):
                raise TemplateSource(text, _shown(self.config)).error(
                    stray.start("key"),
                    f"{stray['key']} would be sent as text. Front matter is YAML between two lines "
                    "of --- at the very start of the file. To send it, put two such lines first.",
                )
            return None
        if not front["end"]:
            source = TemplateSource(text, _shown(self.config))
            raise source.error(text.index("---"), "The front matter needs a closing --- line.")
        return PromptDocument(text, _shown(self.config), end=front.start("end"))

    def parse(self, texts: Mapping[Path, str]) -> Prompt:
        """Make the prompt of `texts`, which need not have been saved, and may hold partials."""
        text, origin = texts[self.template], _shown(self.template)
        document = self.document(texts[self.config]) or PromptDocument("", origin, is_json=True)
        config = PromptConfig(document, strict=self.is_markdown)
        if self.is_folder:
            source = TemplateSource(text, origin)
        elif self.is_markdown:
            if config.template:
                raise config.template.error("In Markdown the template follows the front matter.")
            source = _markdown_body(text, origin)
        elif config.template:
            start = document.offset(config.template.path)
            source = TemplateSource(config.template.text(), origin, text, start)
        else:
            raise document.error_at(0, "A YAML prompt needs the key `template`.")
        format = config.format("handlebars" if self.is_markdown else "semantic-kernel")
        included = _partials(source.text, self.path.parent, texts)
        partials = {f.stem[1:]: TemplateSource(text, _shown(f)) for f, text in included.items()}
        source = replace(source, partials=partials)
        template = Template(source, format, strict=None if self.is_markdown else False)
        prompt = _prompt(config, template, _stem(self.path.absolute()), self.path)
        return replace(prompt, texts={f: texts[f] for f in (self.template, self.config)} | included)


def texts_with_partials(files: PromptFiles, texts: Mapping[Path, str]) -> dict[Path, str]:
    """Return the `texts` of the prompt that these make, even if they do not parse."""
    try:
        return dict(files.parse(texts).texts)
    except UsageError:
        return {**texts, **_partials(texts[files.template], files.path.parent, texts)}


def load_prompt(path: str | os.PathLike[str]) -> Prompt:
    """Read a Markdown file, a YAML file, or a folder with skprompt.txt."""
    files = PromptFiles.at(Path(path))
    return files.parse(files.read())


def prompt_from_json(config: str, template: str | None = None) -> Prompt:
    """Make a prompt of the text of a config.json. Its key `template` may stand for `template`."""
    if not isinstance(config, str):
        kind = type(config).__name__
        raise ArgumentError(f"config must be JSON text, not {kind}. json.dumps writes it.")
    document = PromptDocument(config.removeprefix("\ufeff"), "config", is_json=True)
    keys = PromptConfig(document, strict=False)
    if keys.template and template is not None:
        raise keys.template.error("The template is given twice: here, and as an argument.")
    if template is not None:
        source = TemplateSource(template)
    elif keys.template:
        start = document.offset(keys.template.path)
        source = TemplateSource(keys.template.text(), document.origin, document.text, start)
    else:
        raise document.error_at(0, "It needs the key `template`, or a template beside it.")
    return _prompt(keys, Template(source, keys.format("semantic-kernel"), strict=False), "prompt")


def _prompt(
    config: PromptConfig, template: Template, name: str, path: Path | None = None
) -> Prompt:
    return Prompt(
        name=config.text("name") or name,
        template=template,
        description=config.text("description"),
        input_variables=config.variables,
        execution_settings=config.settings,
        path=path,
        unknown_keys=tuple(config.unknown_keys),
    )


def find_prompts(folder: Path) -> dict[str, Path]:
    """Return the prompts in and below `folder`, unread, by names such as `Writer.Poem`."""
    found: dict[str, Path] = {}
    for path in _prompt_paths(folder, frozenset()) if folder.is_dir() else ():
        name = ".".join((*path.relative_to(folder).parent.parts, _stem(path)))
        # Two layouts of one name: the later keeps its extension, so that neither is hidden.
        found[name + path.suffix if name in found else name] = path
    return found


def _prompt_paths(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up
        return
    for path in _children(folder):
        if path.name.startswith((".", "_", "~")):
            continue
        if not path.is_dir():
            if path.suffix.lower() in (*_YAML, *_MARKDOWN) and path.stem.lower() != "readme":
                yield path
        elif _child(path, TEMPLATE_FILE):
            yield path
        else:
            yield from _prompt_paths(path, above | {real})


def _markdown_body(text: str, origin: str) -> TemplateSource:
    front = _FRONT_MATTER.match(text)
    body = text[front.end() if front else 0 :]
    body = re.sub(r"\A(?:[ \t]*\n)+", "", body)
    return TemplateSource(body.rstrip(), origin, text, len(text) - len(body))


def _partials(text: str, folder: Path, held: Mapping[Path, str]) -> dict[Path, str]:
    """Read the files `_name.md` beside a prompt that it includes, and those that they include."""
    partials: dict[Path, str] = {}
    wanted = _PARTIAL_TAG.findall(text)
    beside = [*_children(folder), *held] if wanted and folder.exists() else list(held)
    files = {
        path.stem[1:]: path
        for path in beside
        if path.name.startswith("_") and path.suffix.lower() in _MARKDOWN
    }
    while wanted:
        name = wanted.pop()
        if name == "(":  # the name is computed, so it may be any
            wanted += files
        elif name in files and (file := files[name]) not in partials:
            partials[file] = held[file] if file in held else read_text(file, limit=MAX_FILE_BYTES)
            wanted += _PARTIAL_TAG.findall(partials[file])
    return partials


def _children(folder: Path) -> list[Path]:
    with explained("list", folder):
        return sorted(folder.iterdir(), key=lambda path: (path.name.casefold(), path.name))


def _child(folder: Path, name: str) -> Path | None:
    return next((path for path in _children(folder) if path.name.lower() == name), None)


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem.removesuffix(".prompt")


def _shown(path: Path) -> str:
    """Name a file from the working folder where possible, which keeps messages short."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)
