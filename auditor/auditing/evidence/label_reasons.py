"""Why a row with several labels is shown, and which label its neighbours are about."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from auditor.core.phrases import class_name, class_names, names
from auditor.core.records.rows import Array, Encoded
from auditor.data.coded import truth_table
from auditor.runner.baseline.multilabel.fit import MultiLabelBaseline
from auditor.stats.table import LOGGED, as_label_text

LABEL_LISTS = ("label", "predicted", "suggested_label", LOGGED)
NAMED = 3


class RowReason(NamedTuple):
    kind: Any
    reason: str
    about: int  # the class for and against which the neighbours speak


def with_label_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the rows as people read them, with each list of labels as one text."""
    texts = [as_label_text(pl.col(name)) for name in LABEL_LISTS if name in rows]
    return rows.with_columns(*texts, pl.col("^label_p_value$").list.min())


def label_reasons(rows: pl.DataFrame, encoded: Encoded, baseline: MultiLabelBaseline) -> list[RowReason]:
    odds = baseline.predict(baseline.scorer.score(encoded)).odds
    slips = baseline.slips(odds, truth_table(rows, baseline.classes))
    return [_reason(row, odds[at], slips[at], baseline.classes) for at, row in enumerate(rows.iter_rows(named=True))]


def _reason(row: dict[str, Any], odds: Array, slips: Array, classes: list[str]) -> RowReason:
    """Only `predicted` is ever called the model's answer."""
    given, flags = row["label"] or [], row["flags"]
    by_doubt = [classes[label] for label in np.argsort(-slips, kind="stable") if np.isfinite(slips[label])]
    slipped = [
        name
        for name in by_doubt
        if row["suggested_label"] is not None and (name in given) != (name in row["suggested_label"])
    ]
    wrong = [name for name in by_doubt if (name in given) != (name in row["predicted"])]
    uncovered = [name for name in by_doubt if name in given and name not in row["prediction_set"]]
    likeliest = classes[int(odds.argmax())]

    def told(kind: str, reason: str, about: str) -> RowReason:
        answer = f"The model predicts {class_names(row['predicted'], 2 * NAMED) or 'no label'}."
        sides = f"The neighbours are rows with and without {class_name(about)}."
        return RowReason(kind, " ".join(filter(None, [reason, answer, sides])), classes.index(about))

    if unknown := [name for name in given if name not in classes]:
        return told("unknown_label", f"The model has no label {names(unknown, NAMED)}.", likeliest)
    if "unfamiliar" in flags:
        return told("unfamiliar", "The row is far from all reference rows.", likeliest)
    if "ambiguous" in flags and "suspect_label" not in flags:
        open_question = classes[int(np.abs(odds).argmin())]
        return told("ambiguous", f"It is unclear whether {class_name(open_question)} applies.", open_question)
    if slipped:
        looks = {
            "missing": [name for name in slipped if name not in given],
            "extra": [name for name in slipped if name in given],
        }
        reason = " ".join(f"Looks {side}: {class_names(own, NAMED)}." for side, own in looks.items() if own)
        return told("suspect_label" if "suspect_label" in flags else "missed", reason, slipped[0])
    if uncovered:
        return told("missed", f"Its prediction set leaves out {class_names(uncovered, NAMED)}.", uncovered[0])
    if wrong:
        return told("missed", f"The model and the labels differ on {class_names(wrong, NAMED)}.", wrong[0])
    if row.get("topic") is not None:
        return told("topic", "It is about one of the report's topics.", likeliest)
    repeated = "duplicate" in flags or "seen_in_training" in flags
    return told("plain", "The same row appears in this file again, or among the reference rows." * repeated, likeliest)
