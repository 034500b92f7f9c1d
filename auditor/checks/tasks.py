"""The statistics that are defined in one way for single-label data and in another for multi-label data."""

from typing import ClassVar, NamedTuple

import numpy as np

from auditor.core.phrases import percent
from auditor.core.records.figures import AnswerFigures
from auditor.core.records.rows import Array, Outcome
from auditor.core.thresholds import DEFAULT_THRESHOLD
from auditor.stats.bounds import Rate
from auditor.stats.confusion import multi_label_cells, single_label_cells
from auditor.stats.counts import AuditCounts
from auditor.stats.rates import Rates, finite_or_none
from auditor.stats.row_counts import CountsPair, Increase, RowCounts, increase_test
from auditor.stats.row_selector import MultiLabelQueries, RowQueries
from auditor.stats.significance import increase_p_value, shares

SHARE_GAP = 0.05
"""The least difference in a share, between the labelled rows and the whole file, that is a bias."""


class Bias(NamedTuple):
    """One way in which the labelled rows may differ from the rest."""

    kind: str
    p_value: float
    sentence: str


class SingleLabelStatistics:
    """Rows are compared within their label's class."""

    queries = RowQueries
    confusion_cells = staticmethod(single_label_cells)
    class_noun = "class"
    suspects_sentence = "{suspects} of {labelled:,} labels {are} suspect."
    size_bins: ClassVar[dict[str, slice]] = {
        "0-1": slice(0, 2),  # empty sets never cover, so a bin of their own would always be the worst
        "2-3": slice(2, 4),
        "4-6": slice(4, 7),
        "7-10": slice(7, 11),
        "11+": slice(11, None),
    }

    def has_labels(self, tally: RowCounts) -> bool:
        return bool(tally.rows.any())

    def usable_rows(self, tally: RowCounts) -> int:
        """Count the rows that can calibrate."""
        return tally.labelled - tally.unknown

    def single_label_rows(self, tally: RowCounts) -> int:
        """Count the rows behind the figures that need exactly one label, such as the share of correct singletons."""
        return tally.labelled

    def rows_with_label_lists(self, counts: AuditCounts) -> int | None:
        """Count the labelled rows where their number differs from that of the labels."""
        return None

    def micro_figures(self, rates: Rates) -> AnswerFigures | None:
        return None

    def micro_rates(self, rates: Rates) -> dict[str, Rate]:
        """Return the key figures that are micro-averaged over all labels."""
        return {}

    def error_rates(self, counts: AuditCounts, rates: Rates, by: str) -> dict[str, Rate]:
        """Return each group's false positive and false negative rates, which only two classes have."""
        if len(counts.classes) != 2:
            return {}
        positive = [(counts.threshold or DEFAULT_THRESHOLD).label]
        return {
            "false_positive_rate": rates.rate("false_positive_rate", positive, by),
            "false_negative_rate": rates.rate("recall", positive, by).complement,
        }

    def predicting_rows(self, tally: RowCounts) -> int:
        """Count the rows whose prediction can be read. A single label must name a class."""
        return int(tally.predicted.sum())

    def shift_from_labels(self, now: RowCounts, before: RowCounts) -> Array:
        """Return how far the labels' new mix alone would move each class's share of the predictions."""
        labels = shares(now.rows)
        predicted = (labels / np.maximum(before.rows, 1)) @ before.confusion + labels * (before.rows == 0)
        return np.asarray(predicted - before.predicted / before.total)

    def strata(self, tally: RowCounts) -> Array:
        """Count the labelled rows in each of the strata within which errors are compared."""
        return tally.rows

    def outcome_rise(self, pair: CountsPair, outcome: Outcome) -> Increase:
        """Test whether the outcome, a right or a wrong prediction, is more frequent than at approval."""
        wrong = outcome == Outcome.WRONG
        return increase_test(pair, lambda tally: tally.errors if wrong else tally.rows - tally.errors)

    def accuracy_for_mix(self, errors: Increase, now: RowCounts, approved: float) -> float | None:
        """Return the accuracy of an unchanged model on today's labels, if that differs from the approved one."""
        if abs(1 - errors.expected / errors.rows - approved) >= 0.01 or now.unknown:
            return float((errors.rows - errors.expected) / now.labelled_by_prediction.sum())
        return None

    def agreeing_rows(self, rates: Rates) -> Array:
        """Count the rows whose label equals their prediction, in the strata of `agreement`."""
        return rates.by_class("precision").successes.rows

    def agreement(self, tally: RowCounts) -> tuple[Array, Array]:
        """Count the rows whose label equals their prediction, and the rows that they are among."""
        return tally.confusion.diagonal(), tally.predicted_among_known

    def bias_tests(self, tally: RowCounts) -> list[Bias]:
        """Return the tests of the labelled rows against the rest that only this task has."""
        return []


class MultiLabelStatistics:
    """A row has no one label, so rows are compared within their most probable class."""

    queries = MultiLabelQueries
    confusion_cells = staticmethod(multi_label_cells)
    class_noun = "label"
    suspects_sentence = "{suspects} of {labelled:,} rows {are} suspected of a missing or extra label."
    size_bins: ClassVar[dict[str, slice]] = {}

    def has_labels(self, tally: RowCounts) -> bool:
        return tally.labelled > 0

    def usable_rows(self, tally: RowCounts) -> int:
        return tally.labelled

    def single_label_rows(self, tally: RowCounts) -> int:
        return 0

    def rows_with_label_lists(self, counts: AuditCounts) -> int | None:
        return int(counts.sums.total("rows"))

    def micro_figures(self, rates: Rates) -> AnswerFigures | None:
        figures = {metric: finite_or_none(rates.overall(metric).estimate) for metric in AnswerFigures.model_fields}
        return AnswerFigures(**figures)

    def micro_rates(self, rates: Rates) -> dict[str, Rate]:
        return {"micro_f1": rates.overall("f1")}

    def error_rates(self, counts: AuditCounts, rates: Rates, by: str) -> dict[str, Rate]:
        """Return the micro-averages. Precision has the false positives by row, which allows for several in one."""
        by_label = rates.rate("false_positive_rate", list(range(rates.classes)), by)
        true_negatives = Rate.pooled(by_label[:, [label]] for label in range(rates.classes)).failures
        return {
            "false_positive_rate": Rate(rates.rate("precision", by=by).failures, true_negatives),
            "false_negative_rate": rates.rate("recall", by=by).complement,
        }

    def predicting_rows(self, tally: RowCounts) -> int:
        return tally.total

    def shift_from_labels(self, now: RowCounts, before: RowCounts) -> Array:
        recall = before.confusion.diagonal() / np.maximum(before.rows, 1)
        return np.asarray(recall * (now.rows / now.labelled - before.rows / before.labelled))

    def strata(self, tally: RowCounts) -> Array:
        return tally.labelled_by_prediction

    def outcome_rise(self, pair: CountsPair, outcome: Outcome) -> Increase:
        return rise_by_prediction(pair, outcome)

    def accuracy_for_mix(self, errors: Increase, now: RowCounts, approved: float) -> float | None:
        return None

    def agreeing_rows(self, rates: Rates) -> Array:
        return rates.overall("accuracy").successes.rows

    def agreement(self, tally: RowCounts) -> tuple[Array, Array]:
        return np.asarray(tally.correct), np.asarray(tally.labelled)

    def bias_tests(self, tally: RowCounts) -> list[Bias]:
        """Test for the bias that arises where "none" was left blank, or where only flagged rows were labelled."""
        labelled, empty = int(tally.labelled_by_prediction.sum()), tally.without_prediction.sum()
        empty_unlabelled = tally.without_prediction[Outcome.UNLABELLED]
        empty_labelled = empty - empty_unlabelled
        p_value = increase_p_value(*np.array([empty_unlabelled, tally.total - labelled, empty_labelled, labelled]))
        share, overall = empty_labelled / labelled, empty / tally.total
        sentence = f"The model predicts no label for {percent(share)} of them, and for {percent(overall)} of all rows."
        return [Bias("empty", p_value if overall - share >= SHARE_GAP else 1, sentence)]


def rise_by_prediction(pair: CountsPair, outcome: Outcome) -> Increase:
    """Compare how often the outcome occurs, among labelled rows with the same most probable class."""
    return increase_test(pair, lambda tally: tally.outcomes[outcome], lambda tally: tally.labelled_by_prediction)
