"""ms-marco-MiniLM-L6-v2, a cross-encoder that reads a question and a passage together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.core import forks
from workbench.core.concurrency import in_thread
from workbench.core.fork_delay import forks_delayed
from workbench.models import downloads
from workbench.models.encoders.tokenizer import Encode, encodable, load_tokenizer, loading
from workbench.models.protocols import Scores

if TYPE_CHECKING:
    from workbench.models.encoders.bert import BertClassifier

_REPO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_MOST_TOKENS = 512
_BATCH = 4  # bounds the memory, and the work that is done after a cancel


class CrossEncoder:
    """Scores English passages, from about -11 (unrelated) to 11 (answers the question)."""

    name = "ms-marco-MiniLM-L6-v2"
    gives_logits = True

    def __init__(self) -> None:
        self._loaded: tuple[Encode, BertClassifier] | None = None
        self._load_lock = forks.Lock()

    async def score(self, query: str, texts: Sequence[str]) -> Scores:
        scores = []
        for start in range(0, len(texts), _BATCH):
            scores += await in_thread(self._logits, query, texts[start : start + _BATCH])
        return Scores(scores)

    def _logits(self, query: str, texts: Sequence[str]) -> list[float]:
        encode, model = self._load()
        with forks_delayed():
            pairs = [encode(encodable(query), encodable(text)) for text in texts]
            return model.logits([(pair.ids, pair.type_ids) for pair in pairs])

    def _load(self) -> tuple[Encode, BertClassifier]:
        with self._load_lock:
            if self._loaded is None:
                label = "Downloading the re-ranking model"
                config, words, weights = (
                    downloads.download(_REPO, name, label=label) for name in _FILES
                )
                from workbench.models.encoders.bert import BertClassifier

                with forks_delayed(), loading(config.parent):
                    encode = load_tokenizer(words, _MOST_TOKENS)
                    self._loaded = encode, BertClassifier(config, weights)
            return self._loaded
