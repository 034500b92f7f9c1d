"""What both kinds of baseline share: the reference and calibration rows, and the rule for automation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from auditor.core.records.rows import SLICE, Array
from auditor.core.rules import Rule
from auditor.core.settings import Method
from auditor.core.thresholds import Threshold
from auditor.data.keys import DISTINCT_SHARE, RECOGNISABLE_SHARE, combined_keys, first_rows
from auditor.data.texts import joined_texts
from auditor.runner.baseline.decisions import AutomationRule, Bands, automation_threshold
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.weights import KEPT, WEIGHT, kept_mask, relative_weights
from auditor.stats.table import MARGIN_BINS


class CalibrationOutcomes(NamedTuple):
    """How the model did on each calibration row."""

    labels: Array  # a number that is equal where the labels are
    correct: Array
    unfamiliar: Array
    doubt: Array  # what automation is decided by; infinite where a row is held back


@dataclass(frozen=True)
class FitOptions:
    device: str = "cpu"
    noisy: bool = False  # the calibration labels are no cleaner than the audited ones
    reference_keys: Array | None = None  # of all the reference rows, if only a sample of them is given
    rules: Sequence[Rule] = ()  # those on `automation_miss` set the guards


def shared_fields(
    reference: EncodedRows, calibration: EncodedRows, classes: list[str], method: Method, options: FitOptions
) -> dict[str, Any]:
    """Return the fields that every newly fitted baseline takes straight from its inputs."""
    return {
        "classes": classes,
        "method": method,
        "reference_keys": np.unique(reference.keys if options.reference_keys is None else options.reference_keys),
        "calibration": calibration.frame.select(
            "id", pl.selectors.starts_with(SLICE), f"^({WEIGHT}|{KEPT})$", key=calibration.keys
        ),
        "calibration_logits": calibration.encoded.logits,
        "has_texts": joined_texts(calibration.frame).count() > 0,
        "reference_numbers": reference.frame["row"].to_numpy(),
    }


@dataclass(frozen=True, kw_only=True)
class BaseBaseline(ABC):
    """A fitted baseline: all that an audit compares its rows with. `SingleLabelBaseline` documents the rest."""

    multi_label: ClassVar[bool]
    classes: list[str]
    method: Method
    reference: pl.DataFrame  # id, text and label, which is a class's index
    reference_keys: Array  # sorted, and also of rows that sampling left out
    calibration: pl.DataFrame  # id, key, slices, and any of logged_prediction, WEIGHT, KEPT and REFERENCE_FLAGS
    calibration_logits: Array
    has_texts: bool
    reference_numbers: Array | None = None  # of the reference rows in their file; not stored
    automation: AutomationRule | None = None
    terms: dict[str, Array] = field(default_factory=dict)  # of the calibration texts
    ties_by_chance: bool = False  # a row is known by one number alone, which other rows may well share
    answer_head: dict[str, Array] = field(default_factory=dict)  # for a classifier that logs only its answers
    perturbed: pl.DataFrame | None = None  # whether predictions changed on a perturbed sample of the calibration rows

    @property
    @abstractmethod
    def outcomes(self) -> CalibrationOutcomes: ...

    @property
    @abstractmethod
    def usual_novelty(self) -> float:
        """Return the median k-NN distance of the calibration rows."""

    @property
    @abstractmethod
    def reference_labels(self) -> pl.DataFrame:
        """Return the labels of the `reference` rows, as the row table would have them."""

    @property
    def knows_near_training(self) -> bool:
        """Return whether its calibration rows were searched for near duplicates of training rows."""
        return "near_training" in self.calibration

    @property
    def knows_suspect_rate(self) -> bool:
        """Return whether it can tell which of its calibration rows have a suspect label."""
        return True

    @property
    def threshold(self) -> Threshold | None:
        """Return the threshold between the classes of a binary model, whether or not one was given."""
        return None

    @property
    def unfiltered_classes(self) -> list[int]:
        """Return the classes that kept their wrongly predicted reference rows, for lack of others."""
        return []

    @abstractmethod
    def margins_of(self, logits: Array) -> Array:
        """Return how confident the model is of each row's prediction."""

    @cached_property
    def keys(self) -> Array:
        """Return the calibration rows' keys, which are sorted."""
        return self.calibration["key"].to_numpy()

    @property
    def is_weighted(self) -> bool:
        return WEIGHT in self.calibration

    @cached_property
    def weights(self) -> Array:
        """Return each calibration row's weight over the largest one."""
        return relative_weights(self.calibration)

    @cached_property
    def kept(self) -> Array:
        """Mark the calibration rows that form a uniform sample. Only these give quantiles, and enter exact tests."""
        return kept_mask(self.calibration)

    @property
    def accuracy(self) -> float:
        return float(np.average(self.outcomes.correct, weights=self.weights))

    @cached_property
    def _distinct_share(self) -> float:
        return 1.0 if self.has_texts else float(first_rows(self.keys).mean())

    @property
    def sees_repeats(self) -> bool:
        """Return whether equal keys in one file mean a repeated row."""
        return self._distinct_share >= DISTINCT_SHARE and not self.ties_by_chance

    @property
    def sees_overlap(self) -> bool:
        """Return whether equal keys in two files mean a shared row."""
        return self._distinct_share >= RECOGNISABLE_SHARE

    @cached_property
    def _margin_edges(self) -> Array:
        return np.quantile(self.margins_of(self.calibration_logits)[self.kept], np.arange(1, MARGIN_BINS) / MARGIN_BINS)

    def margin_bins(self, logits: Array) -> Array:
        """Return each row's bin of confidence. Each bin holds an equal share of the calibration rows."""
        return np.searchsorted(self._margin_edges, self.margins_of(logits)).astype(np.int8)

    @cached_property
    def bands(self) -> Bands | None:
        return Bands(self.automation, self.outcomes.doubt[self.kept]) if self.automation else None

    def automation_columns(self, doubts: Array, unfamiliar: Array) -> dict[str, Array]:
        """Return each row's band, and whether it is automated. Rows that no threshold accepts come after all bands."""
        if self.bands is None:
            return {}
        band = np.searchsorted(self.bands.edges, np.where(unfamiliar, np.inf, doubts), "right").astype(np.int8)
        return {"doubt_band": band, "automate": band < self.bands.accepted}

    def rule_for(self, max_error: float) -> AutomationRule:
        """Return the automation rule that meets this limit on all the calibration rows and on the distinct ones."""
        rows = self.outcomes
        distinct = first_rows(combined_keys(self.keys, rows.labels)) | (not self.sees_overlap) | self.ties_by_chance
        eligible = ~rows.unfamiliar & np.isfinite(rows.doubt)
        doubt, wrong, weights = rows.doubt[eligible], ~rows.correct[eligible], self.weights[eligible]
        return AutomationRule(max_error, automation_threshold(doubt, wrong, max_error, distinct[eligible], weights))
