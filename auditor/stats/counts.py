"""`AuditCounts` is all that the checks may read of an audit: its counts, and facts about its file and baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from auditor.core.records.figures import MissedClass
from auditor.core.records.model import TextLimit
from auditor.core.records.result import Amendment, Mode
from auditor.core.records.rows import Array, Outcome
from auditor.core.thresholds import Threshold
from auditor.stats.counting import CalibrationCounts
from auditor.stats.leakage import Leakage
from auditor.stats.rates import Rates
from auditor.stats.recheck import paired_sums, sums_by_first_outcome
from auditor.stats.row_counts import CountsPair, Ranks
from auditor.stats.sums import RateSums
from auditor.stats.table import RowTable


@dataclass(frozen=True)
class PredictorFacts:
    name: str
    calibration: str
    gamma: float | None
    threshold: float | None  # of a marginal predictor


class AutomationFacts(NamedTuple):
    max_error: float
    accepted_bands: int  # 0 if no threshold was shown to keep the error under max_error
    bands: int


class LoggedPredictions(NamedTuple):
    """How the predictions that production logged compare with the model's own."""

    differing: int
    by_class: dict[str, tuple[int, int]]  # the rows that only one of the two puts in a class, and that either does
    unknown_values: dict[str, int]  # the logged predictions that name no class, the commonest first
    explained_by: Threshold | None


@dataclass(frozen=True)
class Burst:
    """A text or a vector of logits that fills far more of the file than it did of the calibration rows."""

    kind: Literal["text", "blank", "logits"]
    rows: int
    calibration_rows: int
    text: str | None = None  # None also where it is withheld


@dataclass(frozen=True)
class Repetition:
    bursts: Sequence[Burst] = ()
    repeats: int = 0  # rows that repeat an earlier row
    calibration_share: float = 0  # their share of the calibration rows
    size_adjusted_share: float = 0  # their share of the file, less what its larger size alone accounts for


@dataclass(frozen=True)
class Labelling:
    """How the audited rows got their labels."""

    labelled: int = 0
    effective_sample_size: float | None = None  # where a design was declared
    blanks: int = 0  # rows that were drawn for labelling, and came back without a label
    disputed: int = 0  # rows without a label, since their votes are tied
    missing: int = 0  # the blanks and disputed rows that may be hard ones: all but those at the end of their sheet
    refuted: int = 0  # labelled rows of which it is only known that the prediction is wrong
    missing_share: float = 0  # the share of the file that the missing and the refuted rows stand for
    late: int = 0  # labels that came after a sample was drawn, by another route, and are left out
    later_round: bool = False  # these rows could have been judged before, on fewer labels
    sheet_progress: float = 1  # the share of the latest sheet that the labellers have reached
    open_cells: int = 0  # single labels that were left unanswered on labelled multi-label rows
    unlabelled_strata: Sequence[tuple[str, int]] = ()  # strata without a label, with their rows


@dataclass(frozen=True)
class AuditCounts:
    mode: Mode
    table: RowTable
    sums: RateSums
    calibration: CalibrationCounts  # under cross-validation, of the audited rows
    alpha: float
    predictors: list[PredictorFacts]
    ranks: list[list[Ranks]]  # with the repeats and without, for each predictor
    automation: AutomationFacts | None
    reference_rows: Array  # for each class
    unfiltered_classes: list[str]
    labelling: Labelling
    date_columns: Sequence[str] = ()
    audited_overlap: int | None = None  # audited rows that are trusted rows too; None if that cannot be seen
    unknown_labels: dict[str, int] = field(default_factory=dict)
    empty_texts: int = 0
    repeated_ids: int = 0
    unknown_predictions: dict[str, int] | None = None  # the commonest logged predictions that name no class, if any
    repetition: Repetition = field(default_factory=Repetition)
    has_texts: bool = False  # both the audited rows and the baseline's reference rows have texts
    amendment: Amendment | None = None
    text_limit: TextLimit | None = None
    threshold: Threshold | None = None  # the decision threshold of a binary model
    logged: LoggedPredictions | None = None
    perturbed_rows: int = 0  # the size of the sample that was perturbed
    trusted: "AuditCounts | None" = None  # after a recheck: the same with the table, sums and labelling of its labels

    @property
    def stated(self) -> "AuditCounts":
        """Return the counts that the requirements and the stated figures rest on."""
        return self.trusted or self

    @cached_property
    def comparisons(self) -> list[CountsPair]:
        """Return the counts of all rows, and those that take each distinct text and label once."""
        assert not self.table.trusted, "the exact tests read the first labels"
        calibration = self.calibration.calibration_counts
        audited = calibration if self.table is self.calibration.table else self.calibration.count_table(self.table)
        return list(map(CountsPair, audited, calibration, self.ranks))

    @property
    def all_rows(self) -> CountsPair:
        return self.comparisons[0]

    @property
    def distinct_rows(self) -> CountsPair:
        return self.comparisons[1]

    @cached_property
    def rates(self) -> Rates:
        calibration_sums = self.calibration.sums if self.change_tested else None
        return Rates(self.sums, len(self.classes), self.date_columns, calibration_sums)

    @cached_property
    def leakage(self) -> Leakage:
        return Leakage(self.table, self.sums.deleted)

    @cached_property
    def calibration_rates(self) -> Rates:
        return Rates(self.calibration.sums, len(self.classes))

    @cached_property
    def paired_rates(self) -> Rates:
        """Return the rates by the first labels of the rechecked rows alone, which differ from theirs only by label."""
        rates = Rates(paired_sums(self.table), len(self.classes))
        rates.periods = self.rates.periods
        return rates

    @cached_property
    def rates_by_first_outcome(self) -> list[Rates]:
        """Return the trusted rates of the rechecked rows whose prediction was first right, and of the others."""
        return [Rates(sums, len(self.classes)) for sums in sums_by_first_outcome(self.table)]

    @property
    def calibration_has_logged(self) -> bool:
        """Return whether production's predictions were logged for the calibration rows too."""
        return self.calibration.table.has_logged

    @property
    def calibration_accuracy(self) -> float:
        return float(self.calibration_rates.overall("accuracy").estimate)

    def without_labels(self) -> "AuditCounts":
        table = replace(self.table, uses_labels=False)
        sums = replace(self.sums, cells=RateSums.of(table).cells, deleted=(0, 0))
        return replace(self, table=table, sums=sums, trusted=None)

    @property
    def classes(self) -> list[str]:
        return self.table.classes

    @property
    def multi_label(self) -> bool:
        return self.table.multi_label

    @property
    def unknown_rows(self) -> int:
        """Count the rows with a label that is not one of the classes."""
        return int(self.sums.whole_rows().filter(outcome=Outcome.UNKNOWN)["rows"].sum())

    @property
    def calibration_rows(self) -> int:
        """Count the rows that calibrate a flag. Under cross-validation, count those of an average fold."""
        if not self.multi_label:
            return self.all_rows.ranks[self.overall_predictors[0]].overall_n
        calibration = self.all_rows.calibration  # the ranks count labels, so scale them to rows
        return round(calibration.labelled * self.all_rows.ranks[0].overall_n / max(int(calibration.rows.sum()), 1))

    def adjust_for_design_effect(self, p: float) -> float:
        """Correct a p-value that took a row's labels for independent, by dividing its z by sqrt(design effect)."""
        effect = self.calibration.sums.design_effect
        return p if effect == 1 else float(ndtr(ndtri(p) / np.sqrt(effect)))

    @property
    def change_tested(self) -> bool:
        return self.mode == "baseline"

    @cached_property
    def classwise(self) -> list[int]:
        """Return the indices of the classwise predictors."""
        return [index for index, predictor in enumerate(self.predictors) if predictor.calibration == "classwise"]

    @property
    def marginal(self) -> list[int]:
        """Return the indices of the marginal and the clustered predictors."""
        return [index for index, predictor in enumerate(self.predictors) if predictor.calibration != "classwise"]

    @property
    def overall_predictors(self) -> list[int]:
        """Return the indices of the predictors whose coverage is tested over all classes together."""
        return self.marginal or [0]


def most_missed_class(counts: AuditCounts) -> MissedClass | None:
    """Return the class with the largest share of rows automated under another prediction, or None if none has any."""
    rate = counts.rates.by_class("automation_miss")
    shares, missed = np.nan_to_num(rate.estimate), rate.successes.rows
    label = np.lexsort((missed, shares))[-1]
    if not missed[label]:
        return None
    return MissedClass(label=counts.classes[label], missed=missed[label], rows=rate.rows[label], share=shares[label])
