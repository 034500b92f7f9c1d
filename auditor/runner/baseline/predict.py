"""What a baseline says of rows without their labels: predictions, flags and sets, and the columns that hold them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.predictors import Predictor
from auditor.conformal.scorer import Scored
from auditor.core.disclosure import NO_CLASS
from auditor.core.records.rows import P_VALUES, PREDICTION_SET, Array, Encoded
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.measures import RowFlags

if TYPE_CHECKING:
    from auditor.runner.baseline.multi_label import AnyBaseline
S = TypeVar("S", bound=Scored | LabelScores)


@dataclass(frozen=True)
class SetColumns:
    """The predictors to report, at one alpha, and whether their p-values are wanted too."""

    predictors: list[Predictor]
    classes: pl.Enum
    with_p_values: bool

    @staticmethod
    def of(baseline: "AnyBaseline", *, alpha: float | None = None, p_values: bool = False) -> "SetColumns":
        """Return the baseline's predictors at any `alpha`, which is the baseline's by default."""
        predictors = baseline.predictors
        if alpha is not None and alpha != baseline.method.alpha:
            predictors = [replace(predictor, alpha=alpha) for predictor in predictors]
        return SetColumns(predictors, pl.Enum(baseline.classes), p_values)

    @property
    def alpha(self) -> float:
        return self.predictors[0].alpha

    def __call__(self, scored: Scored | LabelScores) -> pl.DataFrame:
        """Return `prediction_set`, which is the first predictor's, and each predictor's columns."""
        sets, p_values = {}, {}
        for predictor in self.predictors:
            scores = scores_of(predictor, scored)
            sets[PREDICTION_SET + predictor.key] = self._sets_as_lists(predictor.sets(scores))
            if self.with_p_values:
                p_values[P_VALUES + predictor.key] = pl.Series(predictor.p_values(scores)).arr.to_list()
        first = next(iter(sets.values())).cast(pl.List(pl.String))
        return pl.DataFrame({"prediction_set": first} | sets | p_values)

    def _sets_as_lists(self, members: Array) -> pl.Series:
        offsets = np.append(0, np.cumsum(np.count_nonzero(members, axis=1)))
        classes = np.arange(members.shape[1], dtype=np.uint16)
        indices = np.broadcast_to(classes, members.shape)[members]
        return pl.Series(pa.LargeListArray.from_arrays(offsets, indices)).list.eval(pl.element().cat.to(self.classes))


def scores_of(predictor: Predictor, scored: Scored | LabelScores) -> Array:
    """Return the predictor's nonconformity scores, as rows x classes."""
    return scored.of(predictor.name, predictor.gamma) if isinstance(scored, Scored) else scored.of(predictor.name)


@dataclass(frozen=True)
class Prediction(Generic[S]):
    scores: S
    first_predictor: Predictor
    flags: RowFlags
    automate: Array | None  # None if the baseline has no rule for it
    names: Callable[[pl.DataFrame], pl.Series]  # returns the column `predicted`, given the rows as they may be shown

    @property
    def sets(self) -> Array:
        """Return the first predictor's sets, as rows x classes."""
        return self.first_predictor.sets(scores_of(self.first_predictor, self.scores))


def class_column(labels: Array, classes: list[str]) -> pl.Series:
    """Return the classes' names, with NO_CLASS for UNKNOWN and null for UNLABELLED."""
    return pl.Series([*classes, NO_CLASS, None], dtype=pl.String).gather(labels)


def name_lists(members: Array, names: list[str]) -> pl.Series:
    """Return, for each row of a boolean table, the names of its true columns."""
    cells, width = np.flatnonzero(members), members.shape[1]
    offsets = pl.Series(np.searchsorted(cells, np.arange(len(members) + 1) * width))
    items = pl.Series(names, dtype=pl.String).gather(cells % width)
    return pl.Series(pa.LargeListArray.from_arrays(offsets.to_arrow(), items.to_arrow()))


def prediction_table(rows: pl.DataFrame, encoded: Encoded, baseline: "AnyBaseline", sets: SetColumns) -> pl.DataFrame:
    """Return the table that `predict` writes."""
    tables = []
    for span in spans(*encoded.logits.shape):
        prediction = baseline.predict_rows(encoded.take(span))
        by_predictor = sets(prediction.scores)
        columns = {
            "id": rows["id"][span],
            "predicted": prediction.names(rows[span]),
            "prediction_set": by_predictor["prediction_set"],
            "credibility": prediction.flags.credibility,
            "confidence": prediction.flags.confidence,
            "unfamiliar": prediction.flags.unfamiliar,
        }
        if prediction.automate is not None:
            columns["automate"] = prediction.automate
        tables.append(pl.DataFrame(columns).with_columns(by_predictor))
    return pl.concat(tables)
