"""Refuses logged scores that would be misread, by patterns that only a whole file shows."""

import numpy as np

from auditor.core.messages import AmbiguousInput, InputError, quoted
from auditor.core.records.rows import Rows
from auditor.data.columns.score_scale import ENOUGH_ROWS, LOG_PROBABILITY, ROUNDING
from auditor.data.files.dataset import Dataset


class ScoreOrder:
    """Detects scores that were sorted within each row, as a pipeline returns them, and then lost their names.

    It takes three classes: a model that always predicts one class still puts the others in any order.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, are_unnamed = dataset, dataset.scores and not dataset.scores.classes
        self._orders = {"fall": np.less_equal, "rise": np.greater_equal} if are_unnamed else {}  # all rows fit these
        self._examples: set[bytes] = set()  # distinct rows, each with three different scores

    def add(self, rows: Rows) -> None:
        if self._orders and rows.logits is not None:
            steps = np.diff(rows.logits, axis=1)
            self._orders = {order: compare for order, compare in self._orders.items() if compare(steps, 0).all()}
            if self._orders and len(self._examples) < ENOUGH_ROWS:
                self._examples |= {row.tobytes() for row in rows.logits[(steps != 0).sum(axis=1) > 1]}

    def refuse_sorted(self) -> None:
        if self._orders and len(self._examples) >= ENOUGH_ROWS:
            template = (
                "$file: the scores in $column $order from first to last in every row, so they seem to have been "
                "sorted, and to have lost their classes' names. Log them with their names, as a pipeline returns "
                "them, or in the order of the classes."
            )
            column, order = quoted(self._dataset.columns["logits"]), next(iter(self._orders))
            raise InputError("sorted_scores", template, file=self._dataset.name, column=column, order=order)


def refuse_log_probabilities(dataset: Dataset, highest: float) -> None:
    """Ask what the scores of labels, or one class's single scores, are if the `highest` of the file is not positive."""
    scores = dataset.scores
    if scores is None or not scores.scale.is_absolute:
        return
    where = {"file": dataset.name, "column": quoted(scores.name)}
    if scores.has_token_key and scores.are_tokens:
        template = (
            "$file: column $column holds the log-probabilities of tokens, which are alternatives to each other, but "
            "the data is multi-label. Log a probability for each label."
        )
        raise InputError("tokens_for_multi_label", template, **where)
    is_assumed_logit = scores.scale.kind == "logit" and not scores.scale.is_stated
    if is_assumed_logit and highest <= ROUNDING and dataset.rows >= ENOUGH_ROWS:
        readings = {
            "If they are log-probabilities:": {"--single-score": LOG_PROBABILITY},
            "If they are logits, and no probability is above 0.5:": {"--single-score": "logit"},
        }
        template = "$file: column $column has no score above 0, so it may hold log-probabilities."
        raise AmbiguousInput("may_be_log_probabilities", template, readings, **where)
