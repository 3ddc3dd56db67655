"""An assistant's retrieval keys, and the index and augmentor that they describe."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

import workbench.rag as rag
from workbench.core import forks
from workbench.core.errors import ConfigError
from workbench.core.jsondata import digest
from workbench.models import factory
from workbench.project.config.tables import Table
from workbench.rag.limits import DEFAULT_CHUNK_SIZE, MOST_SOURCES, check_chunking

if TYPE_CHECKING:
    from workbench.models.protocols import ChatModel
    from workbench.project.project import Project
    from workbench.rag.stages import Aggregator, QueryTransformer

_indexes: dict[str, tuple[object, rag.DocumentIndex]] = {}
_indexes_lock = forks.Lock()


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


def build_retrieval(project: Project, config: RetrievalConfig) -> rag.RetrievalAugmentor | None:
    """Wire the five stages. No file is read and no model is loaded until the first search."""
    index = document_index(project, config)
    if index is None:
        return None
    transformers: list[QueryTransformer] = []
    if config.compress_query:
        transformers.append(rag.CompressQuery(_query_model(project, config)))
    if config.expand_query:
        transformers.append(rag.ExpandQuery(_query_model(project, config)))
    wording: dict[str, Any] = {
        "fields": config.source_fields,
        "instruction": config.source_instruction,
    }
    return rag.RetrievalAugmentor(
        *_retrievers(project, config, index),
        transformer=transformers,
        router=rag.ModelRouter(_query_model(project, config)) if config.route_query else None,
        aggregator=_aggregator(project, config),
        injector=rag.NumberedSources(**{k: v for k, v in wording.items() if v is not None}),
    )


def document_index(project: Project, config: RetrievalConfig) -> rag.DocumentIndex | None:
    """Return the assistant's index. It outlives a reload of the config that leaves it the same."""
    if not config.documents:
        return None
    collection, former = config.collection, None
    if collection is None:
        collection, former = _collection(project, config)
    store = config.store or project.state / "index" / f"{collection}.db"
    model = None if config.search == "keyword" else project.model_options(config.embedder)
    place, covered = repr((project.root, store, collection, model)), _covered(config)
    with _indexes_lock:
        if place in _indexes and _indexes[place][0] != covered:
            _indexes.pop(place)[1].close()
        if place not in _indexes:
            index = rag.DocumentIndex(
                *config.document_paths,
                store=store,
                collection=collection,
                embedder=factory.embedding_model(model[0], **model[1]) if model else None,
                root=project.root,
                exclude=config.exclude,
                chunk_size=config.chunk_size,
                chunk_overlap=config.chunk_overlap,
                _former_collection=former,
            )
            _indexes[place] = covered, index
        return _indexes[place][1]


def _covered(config: RetrievalConfig) -> tuple[object, ...]:
    return config.document_paths, config.exclude, config.chunk_size, config.chunk_overlap


def _collection(project: Project, config: RetrievalConfig) -> tuple[str, str | None]:
    """Name an index after the first assistant that has it, so that adding a folder keeps it.

    The second name is the one that version 1 gave it, where that differs.
    """
    assistants = project.config.assistants.items()
    sharing = (name for name, other in assistants if _covered(other) == _covered(config))
    name = next(sharing, None) or digest(_covered(config))
    if not re.fullmatch(r"[a-z0-9_-]{1,40}", name):
        name = digest(name)
    project_id = digest(str(project.root))
    if config.store:  # two projects' folders may have one name
        former = f"{project.root.name}_{name}"
        return f"{former}_{project_id}", former
    if project.state.parent == project.root:
        return name, None
    return f"{name}-{project_id[:8]}", None  # projects may share a WORKBENCH_HOME


def _retrievers(
    project: Project, config: RetrievalConfig, index: rag.DocumentIndex
) -> list[rag.Retriever]:
    from workbench.rag.documents.listing import Folders

    def retriever(name: str, description: str, filter: dict[str, Any]) -> rag.Retriever:
        return index.retriever(
            top_k=_candidates(config),
            min_score=0 if config.reranker else config.min_score,
            search=config.search,
            filter=filter,
            name=name,
            description=description,
        )

    if not config.route_query:
        return [retriever("documents", "", config.filter)]
    paths = [Path(path) for path in config.document_paths]
    names = map(Folders(paths, Path(os.path.abspath(project.root))).name_of, paths)
    return [
        retriever(name, entry.description, {**config.filter, "source": name})
        for name, entry in zip(names, config.documents, strict=True)
    ]


def _candidates(config: RetrievalConfig) -> int:
    return max(config.rerank_candidates, config.top_k) if config.reranker else config.top_k


def _aggregator(project: Project, config: RetrievalConfig) -> Aggregator:
    if config.reranker is None:
        return rag.RankFusion(config.top_k)
    name, options = project.model_options(config.reranker)
    model = factory.scoring_model(name, **options)
    return rag.Reranker(model, config.top_k, config.min_score, _candidates(config))


def _query_model(project: Project, config: RetrievalConfig) -> ChatModel:
    return project.chat_model(config.query_model or getattr(config, "model", None))
