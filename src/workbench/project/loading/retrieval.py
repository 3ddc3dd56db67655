"""The index and the augmentor that an assistant's retrieval keys describe."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import workbench.rag as rag
from workbench.core import forks
from workbench.core.jsondata import digest
from workbench.models import factory
from workbench.project.config.retrieval import RetrievalConfig

if TYPE_CHECKING:
    from workbench.project.project import Project
    from workbench.rag.stages import Aggregator, QueryTransformer

_indexes: dict[str, tuple[object, rag.DocumentIndex]] = {}
_indexes_lock = forks.Lock()


def build_retrieval(
    project: Project,
    config: RetrievalConfig,
    model: str | None = None,
    index: rag.DocumentIndex | None = None,
) -> rag.RetrievalAugmentor | None:
    """Wire the five stages. No file is read and no model is loaded until the first search.

    `model` is the one that answers. It also works on the query, unless `query_model` names another.
    `index` is searched in place of the project's own.
    """
    index = index or document_index(project, config)
    if index is None:
        return None
    query_model = config.query_model or model
    transformers: list[QueryTransformer] = []
    if config.compress_query:
        transformers.append(rag.CompressQuery(project.chat_model(query_model)))
    if config.expand_query:
        transformers.append(rag.ExpandQuery(project.chat_model(query_model)))
    wording: dict[str, Any] = {
        "fields": config.source_fields,
        "instruction": config.source_instruction,
    }
    return rag.RetrievalAugmentor(
        *_retrievers(project, config, index),
        transformer=transformers,
        router=rag.ModelRouter(project.chat_model(query_model)) if config.route_query else None,
        aggregator=_aggregator(project, config),
        injector=rag.NumberedSources(**{k: v for k, v in wording.items() if v is not None}),
    )


def document_index(project: Project, config: RetrievalConfig) -> rag.DocumentIndex | None:
    """Return the assistant's index. It outlives a reload of the config that leaves it the same."""
    if not config.documents:
        return None
    store, collection, former = index_location(project, config)
    model = embedder_options(project, config)
    place, covered = repr((project.root, store, collection, model)), coverage(config)
    with _indexes_lock:
        if place in _indexes and _indexes[place][0] != covered:
            _indexes.pop(place)[1].close()
        if place not in _indexes:
            _indexes[place] = covered, open_index(project, config, store, collection, former)
        return _indexes[place][1]


def open_index(
    project: Project,
    config: RetrievalConfig,
    store: str | Path,
    collection: str,
    former: str | None = None,
) -> rag.DocumentIndex:
    """Return a new index of the config's documents, in the given place."""
    model = embedder_options(project, config)
    return rag.DocumentIndex(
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


def embedder_options(
    project: Project, config: RetrievalConfig
) -> tuple[str, dict[str, Any]] | None:
    return None if config.search == "keyword" else project.model_options(config.embedder)


def index_location(project: Project, config: RetrievalConfig) -> tuple[str | Path, str, str | None]:
    """Return the store of the assistant's index, its collection, and that one's former name."""
    collection, former = config.collection, None
    if collection is None:
        collection, former = _collection(project, config)
    return config.store or project.state / "index" / f"{collection}.db", collection, former


def coverage(config: RetrievalConfig) -> tuple[object, ...]:
    """Return the settings that decide which passages an index holds."""
    return config.document_paths, config.exclude, config.chunk_size, config.chunk_overlap


def _collection(project: Project, config: RetrievalConfig) -> tuple[str, str | None]:
    """Name an index after the first assistant that has it, so that adding a folder keeps it.

    The second name is the one that version 1 gave it, where that differs.
    """
    assistants = project.config.assistants.items()
    sharing = (name for name, other in assistants if coverage(other) == coverage(config))
    name = next(sharing, None) or digest(coverage(config))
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
    from workbench.rag.documents.folders import Folders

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
