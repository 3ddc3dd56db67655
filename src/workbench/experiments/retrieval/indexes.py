"""Indexes for trying settings, beside the project's own, which they only read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from workbench.core.concurrency import in_thread
from workbench.core.jsondata import digest
from workbench.project.config.retrieval import RetrievalConfig
from workbench.project.loading.retrieval import (
    coverage,
    embedder_options,
    index_location,
    open_index,
)
from workbench.project.project import Project
from workbench.rag.index import DocumentIndex
from workbench.rag.stores.factory import open_store
from workbench.rag.stores.protocol import Store

_COLLECTION = "eval"


def trial_index(project: Project, config: RetrievalConfig) -> DocumentIndex:
    """Return the index of these settings. Each has a file, so that a later run finds it ready."""
    return open_index(project, config, _file(project, config), _COLLECTION)


async def embed_missing(
    project: Project, own: RetrievalConfig, config: RetrievalConfig, index: DocumentIndex
) -> int:
    """Embed the texts that no other index has a vector for, and return how many passages."""
    report, embedding = await index.update(embed=False), index.corpus.embedding
    if embedding is None or not report.unembedded:
        return 0
    for lender in _lenders(project, own, config):
        with closing(lender):
            await in_thread(embedding.borrow, lender)
    await embedding.agree_to_cost("Give --yes to do that.")
    return (await index.update()).embedded


def _lenders(project: Project, own: RetrievalConfig, config: RetrievalConfig) -> Iterator[Store]:
    if config.embedder == own.embedder:
        store, collection, former = index_location(project, own)
        if isinstance(store, str) or store.exists():
            yield open_store(store, collection, former)
    file = _file(project, config)
    for other in sorted(file.parent.glob(f"{file.name.partition('-')[0]}-*.db")):
        if other != file:
            yield open_store(other, _COLLECTION)


def _file(project: Project, config: RetrievalConfig) -> Path:
    """Two servers may each have a model of one name, so the address is part of the file's."""
    model, options = embedder_options(project, config) or ("", {})
    embedder = digest([model, options.get("base_url"), options.get("extra_body")])[:12]
    passages = digest([str(project.root), *coverage(config)])[:12]
    return project.state / "index" / "eval" / f"{embedder}-{passages}.db"
