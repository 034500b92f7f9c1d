"""Tests whether an event is more common in the audited rows than in the calibration rows, class by class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.stats.significance import excess_tail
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


def rise(pair: TallyPair, events: Callable[[Tally], Any], strata: Callable[[Tally], Any] = lambda t: t.rows) -> Rise:
    """Test for an increase. `events` and `strata` read the events and the rows of each stratum from a tally."""
    audited, rows = events(pair.audited), strata(pair.audited)
    calibration, calibration_rows = events(pair.calibration), strata(pair.calibration)
    # A stratum without calibration rows is expected to have the events that it has.
    expected = np.where(calibration_rows > 0, rows * (calibration / np.maximum(calibration_rows, 1)), audited).sum()
    p_value = excess_tail(audited, rows, calibration, calibration_rows)
    return Rise(int(np.sum(audited)), int(np.sum(rows)), float(expected), p_value)
