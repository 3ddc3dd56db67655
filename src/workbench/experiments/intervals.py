"""How sure a measured rate is."""

from __future__ import annotations

import math
import statistics

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """Wilson's 95% score interval, which stays sound for few runs and for rates near 0 or 1."""
    weight = _Z**2 / count
    middle = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(rate * (1 - rate) * weight + weight**2 / 4) / (1 + weight)
    return max(0.0, middle - reach), min(1.0, middle + reach)
