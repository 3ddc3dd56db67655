"""Documents that are a ZIP archive of XML parts: Word, PowerPoint and EPUB."""

from __future__ import annotations

import io
import posixpath
import zipfile
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from workbench.core.errors import FileError
from workbench.storage.files import MEGABYTE


class Relation(NamedTuple):
    kind: str
    part: str


class Archive:
    def __init__(self, data: bytes, limit: int) -> None:
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            raise FileError(
                "It has a password, or is in an older format. Save it again, with none."
            )
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._names = {name.lower(): name for name in self._zip.namelist()}
        self._limit = self._left = limit

    def read(self, part: str) -> bytes:
        entry = self._zip.getinfo(self._names.get(part.lower(), part))
        self._left -= entry.file_size
        if self._left < 0:
            raise FileError(f"It unpacks to more than {self._limit // MEGABYTE} MB.")
        return self._zip.read(entry)

    def xml(self, part: str) -> Element:
        """Return a part with no namespaces, which differ between the editions of a format.

        An attribute that refers to another part, such as `r:id`, is named `r:id`.
        """
        root = fromstring(self.read(part))
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
            if given := element.attrib:
                element.attrib = {
                    "r:" * ("relationships}" in key) + key.rpartition("}")[2]: value
                    for key, value in given.items()
                }
            if element.tag == "AlternateContent":  # each child is the same thing in another form
                element[:] = element[:1]
        return root

    def relations(self, part: str) -> dict[str, Relation]:
        """Return the parts that `part` refers to, by id. The archive's own part is ""."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        return {
            entry.get("Id", ""): Relation(entry.get("Type", "").rpartition("/")[2], target)
            for entry in (self.xml(listing) if listing.lower() in self._names else ())
            if (target := beside(part, entry.get("Target", ""))).lower() in self._names
        }

    def main_part(self) -> str:
        for kind, part in self.relations("").values():
            if kind == "officeDocument":
                return part
        raise FileError("It is an archive with no document in it.")


def beside(part: str, target: str) -> str:
    """Return the name of the part that a link in `part` leads to."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(part), unquote(target)))[1:]
