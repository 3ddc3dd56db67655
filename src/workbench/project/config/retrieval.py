"""The keys of an assistant that concern its documents."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from workbench.core.errors import ConfigError
from workbench.project.config.tables import After, Before, Limits, Table
from workbench.rag.limits import DEFAULT_CHUNK_SIZE, MOST_SOURCES, check_chunking


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _as_table(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


_Names = Annotated[list[str], Before(_listed)]
_Count = Annotated[int, Limits(ge=1, le=MOST_SOURCES, strict=True)]


def _is_a_path(path: str) -> str:
    if not path.strip() or "\0" in path or "://" in path:
        raise ValueError("give the path of a file or folder on this machine.")
    return path.replace("\\", "/")


def _is_a_server(address: str) -> str:
    if not address.startswith(("postgresql://", "postgres://")):
        raise ValueError("give a postgresql:// address, or leave it out for SQLite.")
    return address


class DocumentsEntry(Table):
    """A file or folder. A router reads its description."""

    path: Annotated[str, After(_is_a_path)]
    description: str = ""


class RetrievalConfig(Table):
    """The keys of an assistant that concern its documents. docs/retrieval.md explains each."""

    documents: Annotated[list[Annotated[DocumentsEntry, Before(_as_table)]], Before(_listed)] = []
    exclude: _Names = []
    chunk_size: int = DEFAULT_CHUNK_SIZE
    chunk_overlap: int = 0
    embedder: str = "local"
    store: Annotated[str, After(_is_a_server)] | None = None
    collection: Annotated[str, Limits(pattern=r"\w[\w.-]{0,99}")] | None = None
    search: Literal["fused", "keyword", "vector"] = "fused"
    top_k: _Count = 3
    min_score: Annotated[float, Limits(ge=0, le=1)] = 0.0
    filter: dict[str, Any] = {}
    reranker: str | None = None
    rerank_candidates: _Count = 20
    compress_query: bool = False
    expand_query: bool = False
    route_query: bool = False
    query_model: str | None = None
    source_fields: _Names | None = None
    source_instruction: str | None = None

    def check(self) -> None:
        if self.route_query and "source" in self.filter:
            raise ValueError("with route_query, leave files out by exclude, not by filter.source.")
        try:
            check_chunking(self.chunk_size, self.chunk_overlap)
            if self.filter:
                from workbench.rag.filters import checked_filter

                checked_filter(self.filter)
        except ConfigError as error:
            raise ValueError(str(error)) from None

    @property
    def document_paths(self) -> list[str]:
        return [entry.path for entry in self.documents]
