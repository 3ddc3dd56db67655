"""What a Word document's styles and lists add to its text: headings, numbers, and hiding."""

from __future__ import annotations

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from workbench.rag.documents.blocks import numeral

_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_LOOKS = ("vanish", "strike", "dstrike")


def value_of(holder: Element | None, path: str) -> str | None:
    found = None if holder is None else holder.find(path)
    return None if found is None else found.get("val", "true")


def is_on(holder: Element | None, path: str) -> bool | None:
    """None if it does not say."""
    value = value_of(holder, path)
    return None if value is None else value not in ("0", "false", "off")


class Style(NamedTuple):
    """A style with what it inherits."""

    name: str = ""
    outline_level: str | None = None
    list_id: str | None = None
    list_level: str | None = None
    looks: frozenset[str] = frozenset()


class Styles:
    def __init__(self, root: Element | None) -> None:
        found = () if root is None else root.iterfind("style")
        self._unread = {style.get("styleId"): style for style in found}
        self._styles: dict[str | None, Style] = {}

    def of_paragraph(self, paragraph: Element) -> Style:
        return self._style(value_of(paragraph.find("pPr"), "pStyle"))

    def has(self, run_looks: Element | None, paragraph: Style, look: str) -> bool:
        if (own := is_on(run_looks, look)) is not None:
            return own
        # Set by both styles, such a look is switched off again.
        return (look in self._style(value_of(run_looks, "rStyle")).looks) != (
            look in paragraph.looks
        )

    def _style(self, id: str | None) -> Style:
        if (element := self._unread.pop(id, None)) is not None:
            base = self._style(value_of(element, "basedOn"))
            name = (value_of(element, "name") or "").lower()
            heading = re.fullmatch("heading ([1-9])", name)
            level = str(int(heading[1]) - 1) if heading else base.outline_level
            said = {look: is_on(element, f"rPr/{look}") for look in _LOOKS}
            self._styles[id] = Style(
                name,
                value_of(element, "pPr/outlineLvl") or level,
                value_of(element, "pPr/numPr/numId") or base.list_id,
                value_of(element, "pPr/numPr/ilvl") or base.list_level,
                frozenset(k for k, on in said.items() if (k in base.looks if on is None else on)),
            )
        return self._styles.get(id, Style())


class Numbering:
    """Counts through the lists. A clause's number, as 4.2, is in no paragraph's text."""

    def __init__(self, root: Element | None) -> None:
        root = Element("numbering") if root is None else root
        self._definitions = {one.get("abstractNumId"): one for one in root.iterfind("abstractNum")}
        self._lists = {one.get("numId"): one for one in root.iterfind("num")}
        self._by_style = {value_of(one, "styleLink"): id for id, one in self._definitions.items()}
        self._counts: dict[str | None, dict[int, int]] = {}
        self._started: set[tuple[str | None, int]] = set()

    def next_label(self, list_id: str | None, level_text: str | None) -> str:
        """Return the bullet or the number of the next paragraph, or "" if it is in no list."""
        if (own := self._lists.get(list_id)) is None:
            return ""
        shared = value_of(own, "abstractNumId")
        if linked := value_of(self._definitions.get(shared), "numStyleLink"):
            shared = self._by_style.get(linked)

        def setting(level: int, name: str) -> str | None:
            changed = value_of(own, f"lvlOverride[@ilvl='{level}']/lvl/{name}")
            usual = value_of(self._definitions.get(shared), f"lvl[@ilvl='{level}']/{name}")
            return usual if changed is None else changed

        level = int(level_text or 0)
        counts = self._counts.setdefault(shared, {})  # lists of one definition count on together
        restart = value_of(own, f"lvlOverride[@ilvl='{level}']/startOverride")
        if restart and (list_id, level) not in self._started:
            counts[level] = int(restart) - 1
        self._started.add((list_id, level))
        for upper in range(min(level, 9)):
            counts.setdefault(upper, int(setting(upper, "start") or 1))
        counts[level] = counts.get(level, int(setting(level, "start") or 1) - 1) + 1
        for lower in [n for n in counts if n > level and setting(n, "lvlRestart") != "0"]:
            del counts[lower]
        if setting(level, "numFmt") == "bullet":
            return "  " * min(level, 8) + "-"

        def written(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            form = "decimal" if setting(level, "isLgl") else setting(at, "numFmt") or ""
            text = numeral(counts.get(at, 1), _NUMERALS.get(form, "1"))
            return {"none": "", "decimalZero": text.zfill(2)}.get(form, text)

        return re.sub("%([1-9])", written, setting(level, "lvlText") or "").strip()
