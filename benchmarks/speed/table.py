"""One line of the table."""

from dataclasses import dataclass
from statistics import median, quantiles

HEADING = (
    f"{'Work':<46}{'ours':>9}{'other':>10}{'':<4}{'ratio':>8}{'quartiles':>14}  {'target':<11}other"
)


@dataclass(frozen=True)
class Line:
    work: str
    ours: float
    other: float
    unit: str
    against: str
    target: float | None = None
    quartiles: tuple[float, float, float] | None = None
    """Of the ratios within pairs of runs."""

    @classmethod
    def of_pairs(cls, work, ours, other, unit, against, target=None):
        """Take a list of figures for each side. A busy moment slows both of a pair alike."""
        ratios = [one / its_pair for one, its_pair in zip(ours, other, strict=True)]
        quartiles = tuple(quantiles(ratios, method="inclusive"))
        return cls(work, median(ours), median(other), unit, against, target, quartiles)

    @property
    def ratio(self):
        return self.quartiles[1] if self.quartiles else self.ours / self.other

    @property
    def misses(self):
        return self.target is not None and self.ratio > self.target

    def __str__(self):
        verdict = (
            "" if self.target is None else f"{self.target:g} {'MISS' if self.misses else 'ok'}"
        )
        figures = f"{_figure(self.ours):>9}{_figure(self.other):>10} {self.unit:<3}"
        spread = "{0:.2f} to {2:.2f}".format(*self.quartiles) if self.quartiles else ""
        return f"{self.work:<46}{figures}{self.ratio:8.3f}{spread:>14}  {verdict:<11}{self.against}"


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
