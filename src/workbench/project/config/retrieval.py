"""The keys of an assistant that concern its documents."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from workbench.core.errors import ConfigError
from workbench.project.config.tables import Table
from workbench.rag.limits import DEFAULT_CHUNK_SIZE, MOST_SOURCES, check_chunking


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | dict) else value


def _as_table(value: object) -> object:
    return {"path": value} if isinstance(value, str) else value


_Names = Annotated[list[str], BeforeValidator(_listed)]
_Count = Annotated[int, Field(ge=1, le=MOST_SOURCES, strict=True)]


class DocumentsEntry(Table):
    """A file or folder. A router reads its description."""

    path: str
    description: str = ""

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str) -> str:
        if not path.strip() or "\0" in path or "://" in path:
            raise ValueError("give the path of a file or folder on this machine.")
        return path.replace("\\", "/")


class RetrievalConfig(Table):
    """The keys of an assistant that concern its documents. docs/retrieval.md explains each."""

    documents: Annotated[
        list[Annotated[DocumentsEntry, BeforeValidator(_as_table)]], BeforeValidator(_listed)
    ] = Field(default_factory=list)
    exclude: _Names = Field(default_factory=list)
    chunk_size: int = DEFAULT_CHUNK_SIZE
    chunk_overlap: int = 0
    embedder: str = "local"
    store: str | None = None
    collection: Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")] | None = None
    search: Literal["fused", "keyword", "vector"] = "fused"
    top_k: _Count = 3
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.0
    filter: dict[str, Any] = Field(default_factory=dict)
    reranker: str | None = None
    rerank_candidates: _Count = 20
    compress_query: bool = False
    expand_query: bool = False
    route_query: bool = False
    query_model: str | None = None
    source_fields: _Names | None = None
    source_instruction: str | None = None

    @field_validator("store")
    @classmethod
    def _is_a_server(cls, address: str) -> str:
        if not address.startswith(("postgresql://", "postgres://")):
            raise ValueError("give a postgresql:// address, or leave it out for SQLite.")
        return address

    @model_validator(mode="after")
    def _retrieval_keys_agree(self) -> Self:
        if self.route_query and "source" in self.filter:
            raise ValueError("with route_query, leave files out by exclude, not by filter.source.")
        try:
            check_chunking(self.chunk_size, self.chunk_overlap)
            if self.filter:
                from workbench.rag.filters import checked_filter

                checked_filter(self.filter)
        except ConfigError as error:
            raise ValueError(str(error)) from None
        return self

    @property
    def document_paths(self) -> list[str]:
        return [entry.path for entry in self.documents]
