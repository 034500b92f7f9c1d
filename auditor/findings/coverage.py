"""Does the promise hold, overall and for each class?"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from auditor.conformal import least_rows, rank
from auditor.findings.rules import Found, Rules, rise
from auditor.findings.statistics import (
    binomial_tail,
    coverage_tail,
    detectable_drop,
    detectable_shortfall,
    excess_tail,
    fewest,
    holm,
    lower_bound,
)
from auditor.findings.words import percent, share_of
from auditor.records.result import Status
from auditor.records.rows import Array
from auditor.records.tally import View

CONCLUSIVE_FALL = 0.2


@dataclass(frozen=True)
class ClassTests(Rules):
    """Every predictor's test of every class, as arrays of predictors x classes. NaN marks what has no test.

    A classwise threshold is itself random, so its test is the beta-binomial. A pooled one promises nothing to a
    single class, so its test is the binomial against the floor.
    """

    def _tail(self, view: View, place: int, label: int) -> float:
        covered, m = int(view.audited.covered[place, label]), int(view.audited.rows[label])
        if self.case.predictors[place].calibration != "classwise":
            return binomial_tail(covered, m, self.floor) if m else np.nan
        n, r = int(view.ranks[place].n[label]), int(view.ranks[place].r[label])
        return coverage_tail(covered, m, n, r) if m and r <= n and self.change_tested else np.nan

    @cached_property
    def p_values(self) -> Array:
        places, labels = range(len(self.case.predictors)), range(len(self.case.classes))
        return np.asarray(np.max([[[self._tail(v, p, c) for c in labels] for p in places] for v in self.case.views], 0))

    def _family(self, place: int) -> tuple[list[int], float]:
        classwise = self.case.predictors[place].calibration == "classwise"
        return self.places(classwise=classwise), self.fail_level if classwise else self.warn_level

    @cached_property
    def adjusted(self) -> Array:
        adjusted = self.p_values.copy()
        for classwise in (True, False):
            adjusted[self.places(classwise=classwise)] = holm(self.p_values[self.places(classwise=classwise)])
        return adjusted

    @cached_property
    def violated(self) -> Array:
        levels = np.array([[self._family(place)[1]] for place in range(len(self.case.predictors))])
        short = [view.audited.covered < self.floor * view.audited.rows for view in self.case.views]
        return np.asarray((self.adjusted <= levels) & short[0] & short[1])

    @cached_property
    def changed(self) -> Array:
        """For pooled predictors' violated classes, the adjusted p-value of more misses than in the calibration rows."""
        pooled = self.places(classwise=False)
        p = np.where(np.isnan(self.p_values), np.nan, 1)
        for place, label in np.argwhere(self.violated).tolist():
            p[place, label] = max(_more_misses(view, place, label) for view in self.case.views)
        p[pooled] = holm(p[pooled])
        return p

    def calibration_rows(self, place: int, label: int) -> int:
        view = self.case.every
        classwise = self.case.predictors[place].calibration == "classwise"
        return int(view.ranks[place].n[label] if classwise else view.calibration.rows[label])

    def status(self, place: int, label: int) -> Status:
        if self.violated[place, label]:
            return "violated"
        counts = [(int(v.audited.covered[place, label]), int(v.audited.rows[label])) for v in self.case.views]
        ranks = self.case.every.ranks[place]
        if not counts[0][1] or not self.calibration_rows(place, label) or ranks.r[label] > ranks.n[label]:
            return "untestable"
        return "adequate" if all(lower_bound(*each, 0.05) >= self.floor for each in counts) else "undecided"

    @cached_property
    def _lone_levels(self) -> list[float]:
        """For each predictor, the level that Holm asks of one class alone."""
        families = [self._family(place) for place in range(len(self.case.predictors))]
        return [level / max(1, int(np.isfinite(self.p_values[places]).sum())) for places, level in families]

    def _detectable(self, place: int, m: int, n: int, r: int) -> float | None:
        if self.case.predictors[place].calibration == "classwise":
            return detectable_drop(m, n, r, self._lone_levels[place], self.floor)
        return detectable_shortfall(m, self.floor, self._lone_levels[place], self.floor)

    def detectable(self, place: int, label: int) -> float | None:
        """The coverage to which this class alone must fall to be caught four times in five."""
        if np.isnan(self.p_values[place, label]):
            return None
        view = self.case.distinct
        n, r = int(view.ranks[place].n[label]), int(view.ranks[place].r[label])
        return self._detectable(place, int(view.audited.rows[label]), n, r)

    def rows_needed(self, place: int, label: int) -> tuple[int, int]:
        """More calibration and audited rows with which an untestable class could show a fall at all."""
        if self.status(place, label) != "untestable":
            return 0, 0
        have = self.calibration_rows(place, label)
        n = max(have, least_rows(self.case.alpha))
        m = fewest(lambda m: self._detectable(place, m, n, rank(n, self.case.alpha)) is not None, most=10_000)
        return n - have, max(0, m - int(self.case.every.audited.rows[label]))

    def worst(self, label: int, places: list[int]) -> int | None:
        """Of these predictors, the one that finds the class most clearly violated, if any does."""
        return min((p for p in places if self.violated[p, label]), key=lambda p: self.adjusted[p, label], default=None)

    def found(self, place: int, label: int) -> Found:
        tally, name = self.case.every.audited, self.case.classes[label]
        covered, rows = int(tally.covered[place, label]), int(tally.rows[label])
        seen = f"Coverage of rows labelled {name} was {share_of(covered, rows)}"
        message, p = f"{seen}, against {percent(self.promise)} promised.", self.adjusted[place, label]
        quoted = f"{share_of(covered, rows)} for {name}"
        return Found(message, (name,), p, widespread=self.widespread(place, covered, rows), coverage=quoted)


def _more_misses(view: View, place: int, label: int) -> float:
    now, before = view.audited, view.calibration
    if not before.rows[label]:  # nothing to compare with, so test whether the class itself is new
        return excess_tail(now.rows[label], now.rows.sum(), before.rows[label], before.rows.sum())
    misses = [tally.rows[label] - tally.covered[place, label] for tally in (now, before)]
    return excess_tail(misses[0], now.rows[label], misses[1], before.rows[label])


def coverage_dropped(tests: ClassTests) -> list[Found]:
    worst = [tests.worst(label, tests.places(classwise=True)) for label in range(len(tests.case.classes))]
    return _overall(tests) + [tests.found(place, label) for label, place in enumerate(worst) if place is not None]


def _overall(rules: Rules) -> list[Found]:
    pooled, tally = rules.places(classwise=False), rules.case.every.audited

    def found(place: int, p: float | None, cause: str = "") -> Found:
        covered = tally.covered[place].sum()
        seen, missing = share_of(covered, tally.labelled), rules.promise * tally.labelled - covered
        message = f"Coverage of all labelled rows was {seen}, against {percent(rules.promise)} promised.{cause}"
        return Found(message, (), p, float(tally.unknown if cause else missing), coverage=f"{seen} overall")

    def tail(view: View, place: int) -> float:
        covered, m, ranks = int(view.audited.covered[place].sum()), int(view.audited.rows.sum()), view.ranks[place]
        if covered >= rules.floor * view.audited.labelled:
            return 1.0
        by_class = rise(view, lambda each: each.rows - each.covered[place]).p_value
        new = view.calibration.rows == 0
        new_rows, new_covered = view.audited.rows[new].sum(), view.audited.covered[place, new].sum()
        if new_rows and rules.promise * (m - new_rows) + new_covered < rules.floor * m:
            by_class = 0  # classes that the calibration rows lack make coverage short alone, and no stratum shows it
        return max(coverage_tail(covered, m, int(ranks.n[-1]), int(ranks.r[-1])), by_class)

    p, place = min((len(pooled) * max(tail(view, place) for view in rules.case.views), place) for place in pooled)
    if p <= rules.fail_level:
        return [found(place, p)]
    if rules.promise * tally.rows.sum() < rules.floor * tally.labelled:
        cause = " Labels that the model lacks can never be covered, and they alone break the promise."
        short = [place for place in pooled if tally.covered[place].sum() < rules.floor * tally.labelled]
        return [found(place, None, cause) for place in short[:1]]
    return []


def class_underserved(tests: ClassTests) -> list[Found]:
    found, pooled, before = [], tests.places(classwise=False), tests.case.every.calibration
    classwise = tests.places(classwise=True)
    for label in range(len(tests.case.classes)):
        changed = [p for p in pooled if not tests.change_tested or tests.changed[p, label] <= tests.warn_level]
        place = tests.worst(label, changed)
        old = place is None
        if (place := tests.worst(label, pooled) if old else place) is None:
            continue
        seen = tests.found(place, label)
        message = seen.message
        if tests.change_tested and before.rows[label]:
            message += f" In the baseline it was {share_of(before.covered[place, label], before.rows[label])}"
            message += ", so this may not be new." if old and tests.worst(label, classwise) is None else "."
        elif tests.change_tested:
            message += " The baseline has no calibration rows of this class."
        found.append(replace(seen, message=message, severity="info" if old else None))
    return found


def detectable_overall(rules: Rules) -> float | None:
    """The coverage to which the whole file must fall to be caught four times in five."""
    pooled, view = rules.places(classwise=False), rules.case.distinct
    m = int(view.audited.rows[view.calibration.rows > 0].sum())
    n, r = int(view.ranks[pooled[0]].n[-1]), int(view.ranks[pooled[0]].r[-1])
    level = rules.fail_level / len(pooled)
    if rules.change_tested or r > n:
        return detectable_drop(m, n, r, level, rules.floor)
    return detectable_shortfall(m, rules.promise, level, rules.floor)
