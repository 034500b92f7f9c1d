"""What a baseline says of rows. It needs no labels, and nothing of the rest of their file."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.baseline.fit import Baseline
from auditor.baseline.flags import TextFlags
from auditor.baseline.measures import best_two
from auditor.records.rows import Array, Encoded
from auditor.scores.scorer import Scored

NO_CLASS, NO_ANSWER, ANSWER_SHOWN = "(no class)", "(no answer)", 200


@dataclass(frozen=True)
class Prediction:
    scored: Scored
    predicted: Array  # the model's class
    sets: Array  # rows x classes, of the first predictor
    flags: TextFlags


def predict(encoded: Encoded, baseline: Baseline) -> Prediction:
    scored, first = baseline.scorer.score(encoded), baseline.predictors[0]
    _, least, second = best_two(scored.knn)
    return Prediction(
        scored=scored,
        predicted=scored.predicted,
        sets=first.sets(scored.of(first.name, first.gamma)),
        flags=baseline.flagger.flag_texts(least, second, scored.novelty.astype(np.float64)),
    )


def answer_names(prediction: Prediction, frame: pl.DataFrame, classes: list[str], *, redact: bool) -> pl.Series:
    """A logged answer that is no class stands as it was given. It may quote the text, so `redact` withholds it."""
    names, unanswered = pl.Series(classes).gather(prediction.predicted), prediction.scored.unanswered
    if not unanswered.any():
        return names
    given = pl.lit(NO_CLASS) if redact else pl.col("answer").str.head(ANSWER_SHOWN).fill_null(NO_ANSWER)
    return frame.select(pl.when(pl.Series(unanswered)).then(given).otherwise(names)).to_series()
