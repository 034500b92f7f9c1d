"""What a baseline says of rows. It needs no labels, and nothing from the rest of their file."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.conformal.conformal import Predictor
from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.scorer import Scored
from auditor.core.disclosure import NO_CLASS
from auditor.core.records.rows import Array, Encoded
from auditor.data.logged import PREDICTION_SHOWN
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.fit import SingleLabelBaseline
from auditor.runner.baseline.flags import TextFlags
from auditor.runner.baseline.measures import best_two, doubts
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.sets import SetColumns, scores_of
from auditor.stats.table import NO_PREDICTION

S = TypeVar("S", bound=Scored | LabelScores)


@dataclass(frozen=True)
class Prediction(Generic[S]):
    scores: S
    first_predictor: Predictor
    flags: TextFlags
    automate: Array | None  # None if the baseline has no rule for it
    names: Callable[[pl.DataFrame], pl.Series]  # returns the column `predicted`, given the rows as they may be shown

    @property
    def sets(self) -> Array:
        """Return the first predictor's sets, as rows x classes."""
        return self.first_predictor.sets(scores_of(self.first_predictor, self.scores))


def predict_single_label(encoded: Encoded, baseline: SingleLabelBaseline) -> Prediction[Scored]:
    scores, rule = baseline.decision.applied(baseline.scorer.score(encoded)), baseline.automation
    _, least, second = best_two(scores.knn)
    flags = baseline.flagger.flag_texts(least, second, scores.novelty.astype(np.float64))
    automate = rule.accepts(doubts(scores), flags.unfamiliar) if rule else None
    return Prediction(scores, baseline.predictors[0], flags, automate, partial(_class_names, scores, baseline.classes))


def predict_multi_label(encoded: Encoded, baseline: MultiLabelBaseline) -> Prediction[LabelScores]:
    labels, rule = baseline.predict(baseline.scorer.score(encoded)), baseline.automation
    flags = TextFlags(labels.credibility, 1 - labels.ambiguity, labels.unfamiliar, labels.ambiguous)
    automate = rule.accepts(labels.doubt, labels.unfamiliar) if rule else None
    names = name_lists(labels.predicted, baseline.classes)
    return Prediction(labels.scores, baseline.predictors[0], flags, automate, lambda _: names)


def _class_names(scores: Scored, classes: list[str], frame: pl.DataFrame) -> pl.Series:
    """Return the predicted classes' names. A logged answer that is no class stands as the frame has it."""
    names = pl.Series(classes).gather(scores.predicted)
    if not scores.unanswered.any():
        return names
    logged = pl.col("answer").str.head(PREDICTION_SHOWN).fill_null(NO_PREDICTION)
    return frame.select(pl.when(pl.Series(scores.unanswered)).then(logged).otherwise(names)).to_series()


def class_column(labels: Array, classes: list[str]) -> pl.Series:
    """Return the classes' names, with NO_CLASS for UNKNOWN and null for UNLABELLED."""
    return pl.Series([*classes, NO_CLASS, None], dtype=pl.String).gather(labels)


def name_lists(members: Array, names: list[str]) -> pl.Series:
    """Return, for each row of a boolean table, the names of its true columns."""
    cells, width = np.flatnonzero(members), members.shape[1]
    offsets = pl.Series(np.searchsorted(cells, np.arange(len(members) + 1) * width))
    items = pl.Series(names, dtype=pl.String).gather(cells % width)
    return pl.Series(pa.LargeListArray.from_arrays(offsets.to_arrow(), items.to_arrow()))


def prediction_table(rows: pl.DataFrame, encoded: Encoded, baseline: AnyBaseline, sets: SetColumns) -> pl.DataFrame:
    """Return the table that `predict` writes."""
    from auditor.runner.task import task_of  # which imports this module

    tables = []
    for span in spans(*encoded.logits.shape):
        prediction = task_of(baseline).predict(encoded.take(span), baseline)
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
