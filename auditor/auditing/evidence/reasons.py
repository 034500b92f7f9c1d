"""Gives the reason why a row is shown, and the class for and against which its neighbours are chosen."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from auditor.core.phrases import class_name, class_names, names
from auditor.core.records.evidence import EvidenceKind
from auditor.core.records.rows import Array, Encoded
from auditor.data.labelled import truth_table
from auditor.runner.baseline.multi_label import MultiLabelBaseline
from auditor.runner.baseline.single_label import SingleLabelBaseline
from auditor.stats.table import LOGGED, as_label_text

LABEL_LISTS = ("label", "predicted", "suggested_label", LOGGED)
MOST_NAMED = 3
REPEATED = "The same row appears in this file again, or among the reference rows."


class RowReason(NamedTuple):
    kind: EvidenceKind
    sentences: str  # only the column `predicted` is ever called the model's prediction
    about: int  # the class for and against which the neighbours speak


def single_label_reasons(rows: pl.DataFrame, encoded: Encoded, baseline: SingleLabelBaseline) -> list[RowReason]:
    classes, predictions = baseline.classes, pl.Series(baseline.decision.predictions(encoded))
    about = rows["label"].replace_strict(classes, range(len(classes)), default=predictions)
    closest = np.argsort(baseline.scorer.score(encoded).knn, axis=1, kind="stable")[:, :2]
    return [
        RowReason(*_single_label_reason(row, [classes[label] for label in closest[index]]), about[index])
        for index, row in enumerate(rows.iter_rows(named=True))
    ]


def _single_label_reason(row: dict[str, Any], closest: list[str]) -> tuple[EvidenceKind, str]:
    """Return the row's kind and its reason. `closest` has its two nearest classes by k-NN."""
    label, predicted, suggested, flags = row["label"], row["predicted"], row["suggested_label"], row["flags"]
    rival = suggested or next(name for name in closest if name != label)
    if label is not None and row["label_error_score"] is None:
        return "unknown_label", f"The model has no class {label}. The row is most like {rival}."
    if row["unanswered"]:
        return "missed", f'The answer "{predicted}" matches no class. The row is most like {closest[0]}.'
    if "unfamiliar" in flags:
        return "unfamiliar", "The row is far from all reference rows, and may belong to no class."
    disagrees = f"Labelled {label}, but the model predicts {predicted}."
    suspect = disagrees if rival == predicted else f"{disagrees} Rows like it are labelled {rival}."
    if label == predicted:
        suspect = f"Labelled {label}, and the model agrees. But rows like it are labelled {rival}."
    if "suspect_label" in flags:
        return "suspect_label", suspect
    if "ambiguous" in flags:
        return "ambiguous", f"It lies between {closest[0]} and {closest[1]}, and the model predicts {predicted}."
    if label is not None and (suggested or label != predicted):
        return "missed", suspect if suggested else disagrees
    if label is not None and label not in row["prediction_set"]:
        return "missed", f"It is not typical of {label}, so its prediction set leaves that label out."
    if row.get("topic") is not None:
        return "topic", f"It is about one of the report's topics, and the model predicts {predicted}."
    if "duplicate" in flags or "seen_in_training" in flags:
        return "plain", REPEATED
    return "plain", f"The model predicts {predicted}, and nothing about that stands out."


def multi_label_reasons(rows: pl.DataFrame, encoded: Encoded, baseline: MultiLabelBaseline) -> list[RowReason]:
    odds = baseline.predict(baseline.scorer.score(encoded)).odds
    error_odds, reasons = baseline.label_error_odds(odds, truth_table(rows, baseline.classes)), []
    for index, row in enumerate(rows.iter_rows(named=True)):
        kind, reason, about = _multi_label_reason(row, odds[index], error_odds[index], baseline.classes)
        prediction = f"The model predicts {class_names(row['predicted'], 2 * MOST_NAMED) or 'no label'}."
        neighbours = f"The neighbours are rows with and without {class_name(about)}."
        sentences = " ".join(filter(None, [reason, prediction, neighbours]))
        reasons.append(RowReason(kind, sentences, baseline.classes.index(about)))
    return reasons


def _multi_label_reason(
    row: dict[str, Any], odds: Array, error_odds: Array, classes: list[str]
) -> tuple[EvidenceKind, str, str]:
    """Return the kind, the reason and the class at issue, from the log odds that each label applies and is wrong."""
    given, suggested, flags = row["label"] or [], row["suggested_label"], row["flags"]
    likeliest = classes[odds.argmax()]
    ranked = [classes[label] for label in np.argsort(-error_odds, kind="stable") if np.isfinite(error_odds[label])]
    if unknown := [name for name in given if name not in classes]:
        return "unknown_label", f"The model has no label {names(unknown, MOST_NAMED)}.", likeliest
    if "unfamiliar" in flags:
        return "unfamiliar", "The row is far from all reference rows.", likeliest
    if "ambiguous" in flags and "suspect_label" not in flags:
        least_clear = classes[np.abs(odds).argmin()]
        return "ambiguous", f"It is unclear whether {class_name(least_clear)} applies.", least_clear
    if suspect := [name for name in ranked if suggested is not None and (name in given) != (name in suggested)]:
        missing, extra = [name for name in suspect if name not in given], [name for name in suspect if name in given]
        faults = ("missing", missing), ("extra", extra)
        reason = " ".join(f"Looks {fault}: {class_names(labels, MOST_NAMED)}." for fault, labels in faults if labels)
        return "suspect_label" if "suspect_label" in flags else "missed", reason, suspect[0]
    if uncovered := [name for name in ranked if name in given and name not in row["prediction_set"]]:
        return "missed", f"Its prediction set leaves out {class_names(uncovered, MOST_NAMED)}.", uncovered[0]
    if wrong := [name for name in ranked if (name in given) != (name in row["predicted"])]:
        return "missed", f"The model and the labels differ on {class_names(wrong, MOST_NAMED)}.", wrong[0]
    if row.get("topic") is not None:
        return "topic", "It is about one of the report's topics.", likeliest
    return "plain", REPEATED if "duplicate" in flags or "seen_in_training" in flags else "", likeliest


def with_label_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Return multi-label rows as people read them, with each list of labels as one text."""
    texts = [as_label_text(pl.col(name)) for name in LABEL_LISTS if name in rows]
    return rows.with_columns(*texts, pl.col("^label_p_value$").list.min())
