"""Asking before a search embeds much on a server that may charge for it."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.chat import Usage
from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError
from workbench.core.human_input import current_person
from workbench.core.tokens import estimate_tokens
from workbench.models.protocols import EmbeddingModel
from workbench.models.wire.text_models import ServerTextModel
from workbench.rag.stores.protocol import Store

INDEX_FIRST = "Run `workbench index` to do that, or `await index.update()` in Python."
_MOST_PASSAGES = 500
_MOST_TOKENS = 100_000


async def large_bill(model: EmbeddingModel, store: Store, ids: Sequence[int]) -> str | None:
    """Describe the work if it is much, and is priced or on another machine at no known price."""
    if not isinstance(model, ServerTextModel) or not ids:
        return None
    endpoint, prices = model.endpoint, model.prices
    sample = ids[:: len(ids) // _MOST_PASSAGES + 1]
    passages = (await in_thread(store.passages, sample)).values()
    tokens = sum(estimate_tokens(passage.text) for passage in passages) * len(ids) // len(sample)
    if len(ids) <= _MOST_PASSAGES and tokens <= _MOST_TOKENS:
        return None
    cost = (await prices.quote(Usage(tokens, 0))).cost
    if cost == 0 or (cost is None and endpoint.address.is_loopback):
        return None
    price = "at an unknown price" if cost is None else f"${max(cost, 0.01):,.2f}"
    return (
        f"{len(ids):,} passages must first be embedded by {model.name} at "
        f"{endpoint.address.host}: about {tokens:,} tokens, {price}."
    )


async def agree_to(bill: str, advice: str) -> None:
    """Return once a person has said yes. Raise if they do not, or if nobody can be asked."""
    ask = current_person()
    answer = await ask("Retrieval", f"{bill} Embed them now? [y]es or [n]o") if ask else ""
    if answer.strip().casefold() not in ("y", "yes"):
        raise ConfigError(f"{bill} {advice}", code="not_indexed")
