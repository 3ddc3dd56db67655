"""Retrieval: an index of documents, and the five stages that bring its passages to a model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.core.sources import Augmented, Augmentor, Source
    from workbench.rag.aggregation import RankFusion, Reranker
    from workbench.rag.augmentor import RetrievalAugmentor
    from workbench.rag.corpus import IndexReport
    from workbench.rag.index import DocumentIndex
    from workbench.rag.injection import NumberedSources
    from workbench.rag.query_transformers import CompressQuery, ExpandQuery
    from workbench.rag.router import ModelRouter
    from workbench.rag.stages import Query, Retriever

__all__ = [
    "Augmented",
    "Augmentor",
    "CompressQuery",
    "DocumentIndex",
    "ExpandQuery",
    "IndexReport",
    "ModelRouter",
    "NumberedSources",
    "Query",
    "RankFusion",
    "Reranker",
    "RetrievalAugmentor",
    "Retriever",
    "Source",
]

# Loaded on first use, so that an assistant with no documents does not pay for them.
_MODULES = {
    "core.sources": ("Augmented", "Augmentor", "Source"),
    "rag.aggregation": ("RankFusion", "Reranker"),
    "rag.augmentor": ("RetrievalAugmentor",),
    "rag.corpus": ("IndexReport",),
    "rag.index": ("DocumentIndex",),
    "rag.injection": ("NumberedSources",),
    "rag.query_transformers": ("CompressQuery", "ExpandQuery"),
    "rag.router": ("ModelRouter",),
    "rag.stages": ("Query", "Retriever"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"workbench.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
