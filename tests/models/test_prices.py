import asyncio

import pytest

from workbench.core.chat import Usage, total_usage
from workbench.models.prices import PriceList

USED = Usage(10_000, 100, 4000, None, 3000, 1000, web_searches=2)
SONNET = {"input": 3, "output": 15, "cached": 0.3, "cache_write": 3.75, "cache_write_1h": 6}


@pytest.mark.parametrize(
    ("configured", "url"),
    [(SONNET | {"web_search": 0.01}, None), (None, "https://api.anthropic.com")],
)
def test_cache_writes_and_searches_have_their_own_prices(configured, url):
    quote = asyncio.run(PriceList("claude-sonnet-4-5", configured, url).quote(USED))
    assert quote.cost == pytest.approx(0.009 + 0.0015 + 0.0012 + 0.0075 + 0.006 + 0.02)


def test_searches_without_a_price_leave_the_cost_unknown():
    assert asyncio.run(PriceList("m", SONNET, None).quote(USED)).cost is None


def test_a_total_keeps_every_count():
    assert total_usage([USED, Usage(1, 1, 0), USED]) == Usage(
        20_001, 201, 8000, None, 6000, 2000, 4
    )
