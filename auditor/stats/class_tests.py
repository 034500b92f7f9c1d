"""The test of each class's coverage under each predictor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.conformal.conformal import least_rows, rank
from auditor.core.records.coverage import Status
from auditor.core.records.rows import Array
from auditor.stats.counts import AuditCounts
from auditor.stats.significance import (
    binomial_tail,
    coverage_tail,
    detectable_drop,
    detectable_shortfall,
    excess_tail,
    fewest,
    holm,
    lower_bound,
)
from auditor.stats.tally import TallyPair


@dataclass(frozen=True)
class ClassTests:
    """Every predictor's test of every class, as arrays of predictors x classes. NaN marks what has no test.

    A classwise threshold is itself random, so its test is the beta-binomial. A pooled one promises nothing to a
    single class, so its test is the binomial against the floor.
    """

    counts: AuditCounts
    floor: float
    classwise_level: float  # for the Holm family of the classwise predictors
    pooled_level: float

    def _tail(self, view: TallyPair, place: int, label: int) -> float:
        covered, m = int(view.audited.covered[place, label]), int(view.audited.rows[label])
        if self.counts.predictors[place].calibration != "classwise":
            return binomial_tail(covered, m, self.floor) if m else np.nan
        n, r = int(view.ranks[place].n[label]), int(view.ranks[place].r[label])
        return coverage_tail(covered, m, n, r) if m and r <= n and self.counts.change_tested else np.nan

    @cached_property
    def p_values(self) -> Array:
        places, labels = range(len(self.counts.predictors)), range(len(self.counts.classes))
        return np.asarray(
            np.max([[[self._tail(v, p, c) for c in labels] for p in places] for v in self.counts.comparisons], 0)
        )

    def _family(self, place: int) -> tuple[list[int], float]:
        if place in self.counts.classwise:
            return self.counts.classwise, self.classwise_level
        return self.counts.pooled, self.pooled_level

    @cached_property
    def adjusted(self) -> Array:
        adjusted = self.p_values.copy()
        for family in (self.counts.classwise, self.counts.pooled):
            adjusted[family] = holm(self.p_values[family])
        return adjusted

    @cached_property
    def violated(self) -> Array:
        levels = np.array([[self._family(place)[1]] for place in range(len(self.counts.predictors))])
        short = [view.audited.covered < self.floor * view.audited.rows for view in self.counts.comparisons]
        return np.asarray((self.adjusted <= levels) & np.all(short, axis=0))

    @cached_property
    def worsened(self) -> Array:
        """Which violated classes of the pooled predictors are proven to miss more than their calibration rows."""
        pooled = self.counts.pooled
        p = np.where(np.isnan(self.p_values), np.nan, 1)
        for place, label in np.argwhere(self.violated).tolist():
            p[place, label] = max(_more_misses(view, place, label) for view in self.counts.comparisons)
        p[pooled] = holm(p[pooled])
        return p <= self.pooled_level

    def calibration_rows(self, place: int, label: int) -> int:
        view = self.counts.every
        classwise = self.counts.predictors[place].calibration == "classwise"
        return int(view.ranks[place].n[label] if classwise else view.calibration.rows[label])

    def status(self, place: int, label: int) -> Status:
        if self.violated[place, label]:
            return "violated"
        hits = [(int(v.audited.covered[place, label]), int(v.audited.rows[label])) for v in self.counts.comparisons]
        ranks = self.counts.every.ranks[place]
        if (
            not self.counts.every.audited.rows[label]
            or not self.calibration_rows(place, label)
            or ranks.r[label] > ranks.n[label]
        ):
            return "untestable"
        return "adequate" if all(lower_bound(*each, 0.05) >= self.floor for each in hits) else "undecided"

    @cached_property
    def _lone_levels(self) -> list[float]:
        """For each predictor, the level that Holm asks of one class alone."""
        families = [self._family(place) for place in range(len(self.counts.predictors))]
        return [level / max(1, int(np.isfinite(self.p_values[places]).sum())) for places, level in families]

    def _detectable(self, place: int, m: int, n: int, r: int) -> float | None:
        if self.counts.predictors[place].calibration == "classwise":
            return detectable_drop(m, n, r, self._lone_levels[place], self.floor)
        return detectable_shortfall(m, self.floor, self._lone_levels[place], self.floor)

    def detectable(self, place: int, label: int) -> float | None:
        """The coverage to which this class alone must fall to be caught four times in five."""
        if np.isnan(self.p_values[place, label]):
            return None
        view = self.counts.distinct
        n, r = int(view.ranks[place].n[label]), int(view.ranks[place].r[label])
        return self._detectable(place, int(view.audited.rows[label]), n, r)

    def rows_needed(self, place: int, label: int) -> tuple[int, int]:
        """More calibration and audited rows with which an untestable class could show a fall at all."""
        if self.status(place, label) != "untestable":
            return 0, 0
        have = self.calibration_rows(place, label)
        n = max(have, least_rows(self.counts.alpha))
        m = fewest(lambda m: self._detectable(place, m, n, rank(n, self.counts.alpha)) is not None, most=10_000)
        return n - have, max(0, m - int(self.counts.every.audited.rows[label]))

    def pooled_to_report(self, label: int) -> list[int]:
        """Where the baseline's shortlists are classwise, it is no news that pooled sets would still miss a class."""
        pooled = self.counts.pooled
        return [
            place for place in pooled if 0 in pooled or not self.counts.change_tested or self.worsened[place, label]
        ]

    def newly_below(self, label: int) -> bool:
        return bool(self.violated[self.counts.classwise, label].any() or self.worsened[self.counts.pooled, label].any())

    def worst(self, label: int, places: list[int]) -> int | None:
        """Of these predictors, the one that finds the class most clearly violated, if any does."""
        return min((p for p in places if self.violated[p, label]), key=lambda p: self.adjusted[p, label], default=None)


def _more_misses(view: TallyPair, place: int, label: int) -> float:
    now, before = view.audited, view.calibration
    if not before.rows[label]:  # nothing to compare with, so test whether the class itself is new
        return excess_tail(now.rows[label], now.rows.sum(), before.rows[label], before.rows.sum())
    misses = [tally.rows[label] - tally.covered[place, label] for tally in (now, before)]
    return excess_tail(misses[0], now.rows[label], misses[1], before.rows[label])
