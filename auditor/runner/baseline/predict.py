"""What a baseline says of rows. It needs no labels, and nothing of the rest of their file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from auditor.conformal.multilabel.scorer import LabelScores
from auditor.conformal.scorer import Scored
from auditor.core.disclosure import NO_CLASS
from auditor.core.records.rows import Array, Encoded
from auditor.data.logged import ANSWER_SHOWN
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.flags import TextFlags
from auditor.runner.baseline.measures import best_two, doubts
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.sets import SetColumns
from auditor.stats.table import NO_ANSWER


@dataclass(frozen=True)
class Prediction:
    scored: Scored
    predicted: Array  # the model's class
    sets: Array  # rows x classes, of the first predictor
    flags: TextFlags
    automate: Array | None  # None if the baseline has no rule for it


def predict(encoded: Encoded, baseline: Baseline) -> Prediction:
    scored, first = baseline.decision.applied(baseline.scorer.score(encoded)), baseline.predictors[0]
    _, least, second = best_two(scored.knn)
    flags, rule = baseline.flagger.flag_texts(least, second, scored.novelty.astype(np.float64)), baseline.automation
    return Prediction(
        scored=scored,
        predicted=scored.predicted,
        sets=first.sets(scored.of(first.name, first.gamma)),
        flags=flags,
        automate=rule.accepts(doubts(scored), flags.unfamiliar) if rule else None,
    )


def answer_names(prediction: Prediction, frame: pl.DataFrame, classes: list[str]) -> pl.Series:
    """A logged answer that is no class stands as the frame has it."""
    names, unanswered = pl.Series(classes).gather(prediction.predicted), prediction.scored.unanswered
    if not unanswered.any():
        return names
    given = pl.col("answer").str.head(ANSWER_SHOWN).fill_null(NO_ANSWER)
    return frame.select(pl.when(pl.Series(unanswered)).then(given).otherwise(names)).to_series()


def class_column(labels: Array, classes: list[str]) -> pl.Series:
    """Returns the classes' names, with NO_CLASS for UNKNOWN and null for UNLABELLED."""
    return pl.Series([*classes, NO_CLASS, None], dtype=pl.String).gather(labels)


def name_lists(members: Array, names: list[str]) -> pl.Series:
    """For each row, the names of its true columns."""
    places, width = np.flatnonzero(members), members.shape[1]
    offsets = pl.Series(np.searchsorted(places, np.arange(len(members) + 1) * width))
    lines = pl.Series(names, dtype=pl.String).gather(places % width)
    return pl.Series(pa.LargeListArray.from_arrays(offsets.to_arrow(), lines.to_arrow()))


class LabelFreeOutcome(NamedTuple):
    """This is what a prediction holds with one label a row and with several."""

    scored: LabelScores
    sets: Array
    flags: TextFlags
    automate: Array | None


def predict_several(encoded: Encoded, baseline: MultiLabelBaseline) -> LabelFreeOutcome:
    made, rule = baseline.predict(baseline.scorer.score(encoded)), baseline.automation
    flags = TextFlags(made.credibility, 1 - made.ambiguity, made.unfamiliar, made.ambiguous)
    return LabelFreeOutcome(
        made.scores, baseline.sets(made.scores), flags, rule.accepts(made.doubt, made.unfamiliar) if rule else None
    )


def prediction_table(rows: pl.DataFrame, encoded: Encoded, baseline: AnyBaseline, sets: SetColumns) -> pl.DataFrame:
    """Return the table that `predict` writes."""
    tables = []
    for span in spans(*encoded.logits.shape):
        made: Prediction | LabelFreeOutcome
        if isinstance(baseline, MultiLabelBaseline):
            made = predict_several(encoded.take(span), baseline)
            answers = name_lists(baseline.answers(encoded.logits[span]), baseline.classes)
        else:
            made = predict(encoded.take(span), baseline)
            answers = answer_names(made, rows[span], baseline.classes)
        by_predictor = sets(made.scored)
        columns = {
            "id": rows["id"][span],
            "predicted": answers,
            "prediction_set": by_predictor["prediction_set"],
            "credibility": made.flags.credibility,
            "confidence": made.flags.confidence,
            "unfamiliar": made.flags.unfamiliar,
        }
        if made.automate is not None:
            columns["automate"] = made.automate
        tables.append(pl.DataFrame(columns).with_columns(by_predictor))
    return pl.concat(tables)
