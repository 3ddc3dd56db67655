"""Small models that run in this process: an embedder and a re-ranker, neither needing torch."""

from __future__ import annotations

from functools import cache, partial

from workbench.core.errors import ConfigError
from workbench.models.protocols import EmbeddingModel, ScoringModel


@cache
def local_embedder() -> EmbeddingModel:
    """Return all-MiniLM-L6-v2. It is downloaded (23 MB) and loaded on first use."""
    from workbench.models.encoders.embedder import MiniLmEmbedder

    return MiniLmEmbedder()


@cache
def hub_embedder(
    name: str, pooling: str | None, query_prefix: str, passage_prefix: str
) -> EmbeddingModel:
    """Return the ONNX model `hf:OWNER/REPO` or `hf:OWNER/REPO:FILE`, downloaded on first use."""
    from workbench.models.cache import cached_path
    from workbench.models.encoders.embedder import OnnxEmbedder
    from workbench.models.encoders.onnx_files import POOLINGS, hub_files

    repo, _, file = name.removeprefix("hf:").partition(":")
    cached_path(repo, file)
    if pooling is not None and pooling not in POOLINGS:
        raise ConfigError(f'pooling must be "mean" or "cls", not {pooling!r}.')
    model = OnnxEmbedder(name, partial(hub_files, repo, file), pooling)
    model.query_prefix, model.passage_prefix = query_prefix, passage_prefix
    return model


@cache
def local_scorer() -> ScoringModel:
    """Return ms-marco-MiniLM-L6-v2. It is downloaded (91 MB) and loaded on first use."""
    from workbench.models.encoders.scorer import CrossEncoder

    return CrossEncoder()
