"""What every baseline keeps of its trusted rows, whether a row has one label or several."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.conformal.automation import automation_threshold
from auditor.core.records.rows import Array
from auditor.core.settings import Method
from auditor.data.keys import DISTINCT_SHARE, RECOGNISABLE_SHARE, combined, first_rows
from auditor.runner.baseline.automation import AutomationRule, Bands
from auditor.stats.table import MARGIN_BINS


class CalibrationOutcomes(NamedTuple):
    """Each array has a value for each calibration row."""

    labels: Array  # a number that is equal where the labels are
    right: Array
    unfamiliar: Array
    doubt: Array  # what automation goes by; infinite where a row is held back


@dataclass(frozen=True, kw_only=True)
class TrustedRows(ABC):
    classes: list[str]
    method: Method
    reference: pl.DataFrame  # id, text and label, which is a class's index
    reference_keys: Array  # sorted, and also of rows that sampling left out
    calibration: pl.DataFrame  # id, key, the slice columns, and logged_prediction if production's answers were given
    calibration_logits: Array
    has_texts: bool
    noisy: bool = False  # the calibration labels are no cleaner than the audited ones
    automation: AutomationRule | None = None
    terms: dict[str, Array] = field(default_factory=dict)  # of the calibration texts
    ties_by_chance: bool = False  # a row is known by one number alone, which other rows may well share

    @property
    @abstractmethod
    def outcomes(self) -> CalibrationOutcomes: ...

    @abstractmethod
    def margins_of(self, logits: Array) -> Array:
        """Returns how sure the model is of each row's answer."""

    @cached_property
    def keys(self) -> Array:
        """These are the calibration rows' keys, sorted."""
        return self.calibration["key"].to_numpy()

    @cached_property
    def _distinct_share(self) -> float:
        return 1.0 if self.has_texts else float(first_rows(self.keys).mean())

    @property
    def sees_repeats(self) -> bool:
        """Says whether equal keys in one file mean a repeated row."""
        return self._distinct_share >= DISTINCT_SHARE and not self.ties_by_chance

    @property
    def sees_overlap(self) -> bool:
        """Says whether equal keys in two files mean a shared row."""
        return self._distinct_share >= RECOGNISABLE_SHARE

    @cached_property
    def _margin_edges(self) -> Array:
        return np.quantile(self.margins_of(self.calibration_logits), np.arange(1, MARGIN_BINS) / MARGIN_BINS)

    def margin_bins(self, logits: Array) -> Array:
        """Each bin holds an equal share of the calibration rows."""
        return np.searchsorted(self._margin_edges, self.margins_of(logits)).astype(np.int8)

    @cached_property
    def bands(self) -> Bands | None:
        return Bands(self.automation, self.outcomes.doubt) if self.automation else None

    def automation_columns(self, doubts: Array, unfamiliar: Array) -> dict[str, Array]:
        if self.bands is None:
            return {}
        band = self.bands(doubts, unfamiliar).astype(np.int8)
        return {"doubt_band": band, "automate": band < self.bands.accepted}

    def rule_for(self, max_error: float) -> AutomationRule:
        """The promise must hold on all the calibration rows, and on the distinct ones."""
        rows = self.outcomes
        distinct = first_rows(combined(self.keys, rows.labels)) | (not self.sees_overlap) | self.ties_by_chance
        able = ~rows.unfamiliar & np.isfinite(rows.doubt)
        threshold = automation_threshold(rows.doubt[able], ~rows.right[able], max_error, distinct[able])
        return AutomationRule(max_error, threshold)
