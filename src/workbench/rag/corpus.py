"""Keeping a store's passages in step with the files."""

from __future__ import annotations

import json
import threading
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePosixPath

from workbench.core import forks, gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError
from workbench.core.fork_delay import forks_delayed
from workbench.core.jsondata import digest
from workbench.core.masks import HELD_A_KEY
from workbench.core.secrets import redact
from workbench.models.protocols import EmbeddingModel
from workbench.rag.documents.chunking import chunk_document
from workbench.rag.documents.folders import FileListing, Folders, ListedFile, content_hash
from workbench.rag.documents.readers import CONTAINER_LIMIT, NO_WORDS, kind_of, read_document
from workbench.rag.embedding import Embedding
from workbench.rag.stores.protocol import Store, StoredDocument
from workbench.storage.files import read_bytes

_CHUNKING_VERSION = 2  # raise it when cutting or `words_of` change: recorded searches run again
_READING_VERSION = 4  # raise it when what is taken from a file changes: files are only read again
_LABEL = "Reading documents"
_SCANNED_PAGES = "scanned_pages"
_SCANNED = "It is a picture with little or no text. A scan needs OCR first."


@dataclass(frozen=True)
class IndexReport:
    """What an update did, and what the index holds after it. `skipped` gives each file's reason."""

    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    documents: int = 0
    passages: int = 0
    embedded: int = 0
    """The passages that this update embedded."""
    unembedded: int = 0
    """The passages that still have no vector; 0 with no embedder."""
    bad_front_matter: dict[str, str] = field(default_factory=dict)
    """The documents whose front matter cannot be read. A filter on it leaves them out."""
    scanned_pages: dict[str, str] = field(default_factory=dict)
    """The pages, such as "2-4, 9", that are only pictures, of each PDF that is otherwise read."""


def unread_pages(report: IndexReport, names: Container[str] | None = None) -> dict[str, str]:
    """Return the scanned pages, of `names` or of all, as if they were skipped files."""
    scans = report.scanned_pages.items()
    return {f"{name} p.{at}": _SCANNED for name, at in scans if names is None or name in names}


@dataclass(frozen=True)
class Contents:
    """What the store holds at one revision."""

    revision: int
    documents: dict[str, StoredDocument]
    passages: int
    unembedded: int


class Corpus:
    """Folders, the store of their passages, and the making of those passages' vectors."""

    def __init__(
        self,
        folders: Folders,
        store: Store,
        embedder: EmbeddingModel | None,
        chunk_size: int,
        chunk_overlap: int,
    ) -> None:
        self.folders = folders
        self.store = store
        self.embedding = Embedding(store, embedder) if embedder else None
        self.last_listing: FileListing | None = None
        self._chunking = chunk_size, chunk_overlap
        self._settings = f"{_CHUNKING_VERSION}:{chunk_size}:{chunk_overlap}"
        self.lock = forks.Lock()
        """Held while the files are taken in, and during a search."""
        self._versions: dict[str, str] = {}
        self._contents: Contents | None = None

    def scan(self) -> FileListing:
        self.last_listing = listing = self.folders.scan()
        return listing

    def fingerprint(self, listing: FileListing) -> str:
        """Hash names, content and chunk settings: nothing that differs between two clones."""
        return digest([listing.fingerprint, self._settings])

    def contents(self) -> Contents:
        revision, known = self.store.revision(), self._contents
        if known is None or known.revision != revision:
            documents = self.store.documents()
            passages = sum(document.passages for document in documents.values())
            unembedded = len(self.store.unembedded(self.embedding.key)) if self.embedding else 0
            known = self._contents = Contents(revision, documents, passages, unembedded)
        return known

    def is_own(self, contents: Contents) -> bool:
        """Whether these are the files that were last taken in, and not another writer's."""
        return self._versions == {name: d.version for name, d in contents.documents.items()}

    async def refresh(self, listing: FileListing | None = None) -> IndexReport:
        """Take in new, changed and deleted files. A cancel takes effect after the current file."""
        cancelled = threading.Event()
        try:
            return await in_thread(self.take_in, listing, cancelled)
        finally:
            cancelled.set()

    def take_in(self, listing: FileListing | None, cancelled: threading.Event) -> IndexReport:
        with self.lock:
            listing = listing or self.scan()
            stored = self.contents().documents
            removed = sorted(stored.keys() - listing.files.keys())
            stale = {
                name: file
                for name, file in sorted(listing.files.items())
                if name not in stored or stored[name].version != self._version(file.content_hash)
            }
            self._versions = {n: self._version(f.content_hash) for n, f in listing.files.items()}
            for name in removed:
                self.store.remove(name)
            if stale:
                self._index_files(stale, cancelled)
            if cancelled.is_set():
                return IndexReport()
            if removed or stale.keys() & stored.keys():
                self.store.drop_unused_vectors()
            contents = self.contents()
        problems = {name: d.problem for name, d in contents.documents.items() if d.problem}
        unread = {n: why for n, why in problems.items() if not contents.documents[n].passages}
        read = [name for name in stale if name not in unread]
        return IndexReport(
            added=tuple(name for name in read if name not in stored),
            changed=tuple(
                name
                for name in read
                if name in stored
                and not stored[name].version.startswith(self._content(stale[name].content_hash))
            ),
            removed=tuple(removed),
            skipped=dict(sorted((listing.skipped | unread).items())),
            documents=len(contents.documents) - len(unread),
            passages=contents.passages,
            unembedded=contents.unembedded,
            bad_front_matter={n: why for n, why in sorted(problems.items()) if n not in unread},
            scanned_pages={
                name: document.metadata[_SCANNED_PAGES]
                for name, document in contents.documents.items()
                if _SCANNED_PAGES in document.metadata and kind_of(name) == "pdf"
            },
        )

    def _index_files(self, files: dict[str, ListedFile], cancelled: threading.Event) -> None:
        done = 0
        try:
            for name, file in files.items():
                if cancelled.is_set():
                    return
                gate.report_progress(_LABEL, done, len(files), "files")
                self._index_file(name, file)
                done += 1
        finally:
            gate.report_progress(_LABEL, done, done, "files")

    def _index_file(self, name: str, file: ListedFile) -> None:
        version, chunks = "", []
        try:
            data = read_bytes(Path(file.path), limit=CONTAINER_LIMIT)
            version = self._version(content_hash(name, data))  # it may have changed since the scan
            document = read_document(name, data)
            with forks_delayed():
                chunks = chunk_document(document, *self._chunking)
            if not chunks:
                raise FileError(NO_WORDS)
            metadata = {"type": PurePosixPath(name).suffix[1:].lower(), **document.metadata}
            metadata = json.loads(redact(json.dumps(metadata)))
            if document.held_a_key or any(redact(p.text) != p.text for p in document.parts):
                metadata[HELD_A_KEY] = True  # so that a mask in it never reaches a tool
            if scans := [part.page for part in document.parts if part.page and part.is_picture]:
                metadata[_SCANNED_PAGES] = _as_ranges(scans)
            problem = document.problem and redact(document.problem)
            stored = StoredDocument(version, len(chunks), metadata, problem)
        except FileError as error:
            stored = StoredDocument(version, problem=redact(str(error)))
        self.store.put(name, stored, chunks)
        self._versions[name] = version

    def _version(self, content_hash: str) -> str:
        return f"{self._content(content_hash)}:{_READING_VERSION}"

    def _content(self, content_hash: str) -> str:
        return f"{self._settings}:{content_hash}"


def _as_ranges(pages: list[int]) -> str:
    runs = groupby(enumerate(pages), key=lambda pair: pair[1] - pair[0])
    spans = ([page for _, page in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
