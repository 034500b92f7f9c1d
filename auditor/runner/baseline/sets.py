"""Every predictor's prediction set and p-values, as the columns that `predict` and rows.parquet share."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.conformal.conformal import Predictor
from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.scorer import Scored
from auditor.core.records.rows import P_VALUES, PREDICTION_SET, Array

if TYPE_CHECKING:
    from auditor.runner.baseline.multilabel.fit import AnyBaseline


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
            sets[PREDICTION_SET + predictor.key] = self._class_lists(predictor.sets(scores))
            if self.with_p_values:
                p_values[P_VALUES + predictor.key] = pl.Series(predictor.p_values(scores)).arr.to_list()
        first = next(iter(sets.values())).cast(pl.List(pl.String))
        return pl.DataFrame({"prediction_set": first} | sets | p_values)

    def _class_lists(self, members: Array) -> pl.Series:
        offsets = np.append(0, np.cumsum(np.count_nonzero(members, axis=1)))
        classes = np.arange(members.shape[1], dtype=np.uint16)
        indices = np.broadcast_to(classes, members.shape)[members]
        return pl.Series(pa.LargeListArray.from_arrays(offsets, indices)).list.eval(pl.element().cat.to(self.classes))


def scores_of(predictor: Predictor, scored: Scored | LabelScores) -> Array:
    """Return the predictor's nonconformity scores, as rows x classes."""
    return scored.of(predictor.name, predictor.gamma) if isinstance(scored, Scored) else scored.of(predictor.name)
