"""`GroupRates`: the sums behind each figure of a statement, by class and slice, in a form that adds up over periods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from auditor.commands.pool.audits import PooledAudit
from auditor.core.metrics import METRICS
from auditor.core.records.rows import Array
from auditor.core.rules import Rule
from auditor.stats.bounds import Rate
from auditor.stats.rates import Rates
from auditor.stats.requirements import NO_SUMS, RequirementScope
from auditor.stats.sums import WHOLE_FILE


class Measure(NamedTuple):
    metric: str
    per_class: bool = False


class Group(NamedTuple):
    measure: Measure
    column: str = WHOLE_FILE
    value: str = ""


USUAL_MEASURES = (
    *(Measure(metric) for metric in ("accuracy", "coverage", "label_error")),
    *(Measure(metric, per_class=True) for metric in ("precision", "recall", "f1", "coverage")),
)


def measures_of(rules: Iterable[Rule]) -> list[Measure]:
    """Return the usual measures, and those that the rules name."""
    return list(dict.fromkeys([*USUAL_MEASURES, *(Measure(rule.metric, rule.label is not None) for rule in rules)]))


@dataclass(frozen=True)
class GroupRates:
    """Each group has one rate, or one for each of the `classes`. The sums are zero for a class that no period has."""

    classes: list[str]
    rates: dict[Group, Rate] = field(default_factory=dict)
    rows: dict[Group, Array] = field(default_factory=dict)  # of the slice, in the periods that bear on each rate

    @staticmethod
    def of(
        audit: PooledAudit, rates: Rates, measures: Sequence[Measure], classes: list[str], scale: float
    ) -> "GroupRates":
        """Return one audit's rates. `scale` makes the weights of its labels stand for its rows."""
        measured, positions = GroupRates(classes), [classes.index(name) for name in audit.classes]
        for column in (WHOLE_FILE, *audit.table.slices):
            values = rates.groups(column).names if column else [""]
            sizes = scale * rates.rate("accuracy", by=column).all_as_successes.successes.weight
            for measure in measures:
                rate = rates.rate(measure.metric, list(range(rates.classes)) if measure.per_class else None, column)
                sums = own = rate.scaled(scale if METRICS[measure.metric].needs_labels else 1).as_array()
                if measure.per_class:
                    sums = np.zeros((*own.shape[:-1], len(classes)))
                    sums[..., positions] = own
                for index, value in enumerate(values):
                    group = Group(measure, column, value)
                    measured.rates[group] = Rate.of_array(sums[:, :, index])
                    measured.rows[group] = sizes[index] * sums[:, :, index].any(axis=(0, 1))
        return measured

    def __add__(self, other: "GroupRates") -> "GroupRates":
        total = GroupRates(self.classes, self.rates | other.rates, self.rows | other.rows)
        for group in self.rates.keys() & other.rates.keys():
            total.rates[group] = Rate.pooled([self.rates[group], other.rates[group]])
            total.rows[group] = self.rows[group] + other.rows[group]
        return total

    def overall(self, metric: str, *, per_class: bool = False) -> Rate:
        """Return a measure over all slices, which some period must have given."""
        return with_extra_rows(self.rates[Group(Measure(metric, per_class))].as_array())

    def sums_of(self, scopes: Iterable[RequirementScope]) -> dict[str, Array]:
        """Return the sums of those requirements that some period bears on, as `MeasuredRules.pooled` takes them."""
        positions, arrays, sums = {name: index for index, name in enumerate(self.classes)}, dict[Group, Array](), {}
        for scope in scopes:
            column = scope.rule.by or WHOLE_FILE
            measure = Measure(scope.rule.metric, scope.label is not None)
            if (group := Group(measure, column, (scope.slice or "").removeprefix(f"{column}="))) not in self.rates:
                continue
            if group not in arrays:
                arrays[group] = self.rates[group].as_array()
            if (own := arrays[group][..., 0 if scope.label is None else positions[scope.label]]).any():
                sums[scope.measure] = own
        return sums


def with_extra_rows(sums: Array) -> Rate:
    """Return the rates of these sums. Where all are zero, the rate has no rows, but its bounds can be computed."""
    return Rate.of_array(np.where(sums.any(axis=(0, 1)), sums, NO_SUMS))
