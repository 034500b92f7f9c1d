"""What a baseline says of rows. It needs no labels, and nothing from the rest of their file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.conformal.conformal import Predictor
from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.scorer import Scored
from auditor.core.disclosure import NO_CLASS
from auditor.core.records.rows import Array, Encoded
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.flags import RowFlags
from auditor.runner.baseline.sets import SetColumns, scores_of

if TYPE_CHECKING:
    from auditor.runner.baseline.multilabel.fit import AnyBaseline

S = TypeVar("S", bound=Scored | LabelScores)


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


def predict_single_label(encoded: Encoded, baseline: "AnyBaseline") -> Prediction[Any]:
    return baseline.predict_rows(encoded)


predict_multi_label = predict_single_label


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
