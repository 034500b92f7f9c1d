"""A baseline's rule for which rows need no person."""

from dataclasses import dataclass

import numpy as np

from auditor.core.records.rows import Array

BANDS = 20


@dataclass(frozen=True)
class AutomationRule:
    max_error: float
    threshold: float | None  # None where no rows can be shown to keep the promise

    def accepts(self, doubts: Array, unfamiliar: Array) -> Array:
        return np.asarray((doubts < (-np.inf if self.threshold is None else self.threshold)) & ~unfamiliar)


class Bands:
    """Ranges of doubt that hold equal shares of the calibration rows. One of them ends at the rule's threshold."""

    def __init__(self, rule: AutomationRule, calibration: Array) -> None:
        known = np.sort(calibration[np.isfinite(calibration)])
        own = [] if rule.threshold is None else [rule.threshold]
        self.edges = np.unique([*known[np.arange(1, BANDS) * len(known) // BANDS][: len(known)], *own, np.inf])
        self.accepted = int(np.searchsorted(self.edges, own[0])) + 1 if own else 0  # so many of the first bands

    def __call__(self, doubts: Array, unfamiliar: Array) -> Array:
        """Rows that no threshold would accept come after the last band."""
        return np.asarray(np.searchsorted(self.edges, np.where(unfamiliar, np.inf, doubts), "right"))
