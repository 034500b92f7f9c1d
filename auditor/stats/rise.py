"""The comparison that most checks make: more of something now than in the calibration rows, class by class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.stats.significance import excess_tail, expected
from auditor.stats.tally import Tally, TallyPair


@dataclass(frozen=True)
class Rise:
    """How much more often something happens in the audited rows than in calibration rows of the same classes."""

    events: int
    rows: int
    expected: float
    p_value: float

    @property
    def excess(self) -> float:
        return self.events - self.expected

    @property
    def points(self) -> float:
        return self.excess / max(self.rows, 1)


def rise(view: TallyPair, events: Callable[[Tally], Any], strata: Callable[[Tally], Any] = lambda t: t.rows) -> Rise:
    now, rows = events(view.audited), strata(view.audited)
    before, rows_before = events(view.calibration), strata(view.calibration)
    p = excess_tail(now, rows, before, rows_before)
    return Rise(int(np.sum(now)), int(np.sum(rows)), expected(rows, before, rows_before, now), p)
