"""Every metric that a rule can name. To add one, add it to METRICS: rules, samples and reports follow from it.

A metric is a pair of expressions over the cells of `RateSums`: a row's successes, and its failures. An expression is
null where a missing label leaves it open. A row counts for a rate only if both are known.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
import polars as pl

from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.records.rows import Array, Outcome

LABELS, PREDICTIONS, HITS, MISSES, COVERED = map(pl.col, ("labels", "answers", "hits", "misses", "covered"))
FALSE_POSITIVES = PREDICTIONS - HITS
LABELLED = pl.col("outcome") != Outcome.UNLABELLED
RIGHT = pl.when(LABELLED).then(pl.col("outcome") == Outcome.RIGHT)
AUTOMATED, CHANGED = pl.col("automate"), pl.col("changed")
TRUE_NEGATIVES = pl.when(PREDICTIONS == 0).then(1 - LABELS).otherwise(0)
AUTOMATED_MISSES = pl.when(~AUTOMATED).then(0).otherwise(MISSES)


@dataclass(frozen=True, eq=False)
class Metric:
    """A rate that a rule can name: successes over successes plus failures."""

    successes: pl.Expr
    failures: pl.Expr
    scope: Literal["file", "class", "either"]
    gloss: str  # what it measures for one class, in a few words
    overall_gloss: str  # the same over all rows or labels; empty if the metric needs a class
    needs_labels: bool = True  # without them, every row of the file counts once
    needs: Literal["answers", "sets", "automation", "recheck", "perturbation"] = "answers"
    success_weight: int = 1

    @cached_property
    def contributions(self) -> Array:
        """Return what one row adds for one class, as success/failure x label x prediction x in set x automated."""
        rows = pl.DataFrame(list(product((0, 1), repeat=4)), ["labels", "answers", "in_set", "automate"], orient="row")
        rows = rows.with_columns(
            AUTOMATED.cast(pl.Boolean),
            hits=LABELS * PREDICTIONS,
            misses=LABELS * (1 - PREDICTIONS),
            covered=LABELS * pl.col("in_set"),
            outcome=pl.when(LABELS == PREDICTIONS).then(Outcome.RIGHT).otherwise(Outcome.WRONG),
        )
        sides = rows.select(successes=self.successes, failures=self.failures).cast(pl.Int8)
        return np.asarray(sides.to_numpy().T.reshape(2, 2, 2, 2, 2))

    def capacity(self, answered: Array, unanswered: Array, most_labels: int) -> Array:
        """Return the most successes and the most failures that each row could add over all classes, as 2 x rows.

        Each row's labels are unknown for `answered` classes that the model predicts, and `unanswered` that it does not.
        """
        possible = self.contributions.max(axis=(3, 4))  # success/failure x label x prediction
        most = np.outer(possible[:, :, 1].max(axis=1), answered) + np.outer(possible[:, 1, 0], unanswered)
        counts_only_labels = ~possible[:, 0].any(axis=1, keepdims=True)
        return np.asarray(np.where(counts_only_labels, np.minimum(most, most_labels), most))

    def largest_row(self, most_answers: int, most_labels: int) -> Array:
        """Return the most successes and the most failures that any row can add. Its labels may all fail together."""
        if self.scope == "file":
            return np.ones(2)
        most = self.capacity(np.array([most_answers]), np.array([most_labels]), most_labels)
        return np.maximum(most.ravel(), 1)


METRICS = {
    "accuracy": Metric(RIGHT, ~RIGHT, "file", "", "share of rows predicted correctly"),
    "coverage": Metric(
        COVERED,
        LABELS - COVERED,
        "either",
        "share of its rows whose prediction set contains it",
        "share of labels that are in their prediction set",
        needs="sets",
    ),
    "precision": Metric(
        HITS,
        FALSE_POSITIVES,
        "class",
        "share of its predictions that are right",
        "share of all predicted labels that are correct",
    ),
    "recall": Metric(
        HITS, MISSES, "class", "share of its rows predicted as it", "share of all labels that are predicted"
    ),
    # F1 is 2J / (1 + J), where J is the share of hits. So it is the rate in which a hit weighs double.
    "f1": Metric(
        HITS,
        FALSE_POSITIVES + MISSES,
        "class",
        "combines its precision and recall",
        "micro-averaged over all labels",
        success_weight=2,
    ),
    "false_positive_rate": Metric(
        FALSE_POSITIVES, TRUE_NEGATIVES, "class", "share of the other rows that are predicted as this class", ""
    ),
    "automation_error": Metric(
        AUTOMATED & ~RIGHT, AUTOMATED & RIGHT, "file", "", "errors among automated rows", needs="automation"
    ),
    "automation_share": Metric(
        AUTOMATED, ~AUTOMATED, "file", "", "share of rows used without review", needs_labels=False, needs="automation"
    ),
    "automation_miss": Metric(
        AUTOMATED_MISSES,
        LABELS - AUTOMATED_MISSES,
        "class",
        "share of its rows automated under another prediction",
        "",
        needs="automation",
    ),
    # The first labels are taken for predictions of the trusted ones. `Rates.rate` reads a class's as 1 - precision.
    "label_error": Metric(
        ~RIGHT,
        RIGHT,
        "either",
        "share of the rows labelled so that a recheck finds wrong",
        "share of rows whose label a recheck finds wrong",
        needs="recheck",
    ),
    # These read the perturbed rows, and not the cells.
    **{
        metric: Metric(
            ~CHANGED,
            CHANGED,
            "file",
            "",
            "share of predictions that stay the same",
            needs_labels=False,
            needs="perturbation",
        )
        for metric in KIND_OF_METRIC
    },
}
