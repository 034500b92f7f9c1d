"""Rows as a reader sees them: with a reason, and their nearest reference rows for and against."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.auditing.files import ScoredFile
from auditor.baseline.chunks import spans
from auditor.baseline.fit import Baseline
from auditor.errors import InputError
from auditor.findings.check import Review
from auditor.records.evidence import Evidence, Neighbour
from auditor.records.result import Result
from auditor.records.rows import UNKNOWN, Array, Encoded
from auditor.review.queue import arrange
from auditor.settings import RunOptions

EVIDENCE_FILE = "evidence.parquet"
NEIGHBOURS = 3


def describe(rows: pl.DataFrame, baseline: Baseline, *, redact: bool) -> list[Evidence]:
    """`rows` are whole rows with a `group` and a `queue`."""
    return [
        each for span in spans(rows.height, len(baseline.classes)) for each in _describe(rows[span], baseline, redact)
    ]


def _describe(rows: pl.DataFrame, baseline: Baseline, redact: bool) -> list[Evidence]:
    encoded = Encoded(rows["logits"].to_numpy(), rows["vectors"].to_numpy() if "vectors" in rows else None)
    labels, best = rows["class"].to_numpy(), encoded.logits.argmax(axis=1)
    predicted = rows["predicted"].replace_strict(
        baseline.classes, range(len(baseline.classes)), default=pl.Series(best)
    )
    nearest = baseline.scorer.nearest(encoded, np.where(labels >= 0, labels, predicted.to_numpy()), NEIGHBOURS)
    closest = np.argsort(baseline.scorer.score(encoded).knn, axis=1, kind="stable")[:, :2]

    def neighbours(places: Array, distances: Array) -> list[Neighbour]:
        found = [
            (baseline.reference.row(place), distance)
            for place, distance in zip(places.tolist(), distances, strict=True)
            if place >= 0
        ]
        return [
            Neighbour(id=name, text=None if redact else text, label=baseline.classes[label], distance=distance)
            for (name, text, label), distance in found
        ]

    evidence = []
    for at, row in enumerate(rows.drop("logits", "vectors", strict=False).iter_rows(named=True)):
        kind, reason = _why(row, [baseline.classes[label] for label in closest[at]])
        evidence.append(
            Evidence(
                **row,
                kind=kind,
                reason=reason,
                neighbours_for=neighbours(nearest.for_rows[at], nearest.for_distances[at]),
                neighbours_against=neighbours(nearest.against_rows[at], nearest.against_distances[at]),
            )
        )
    return evidence


def _why(row: dict[str, Any], closest: list[str]) -> tuple[Any, str]:
    label, suggested = row["label"], row["suggested_label"]
    rival = suggested or next(name for name in closest if name != label)
    if row["class"] == UNKNOWN:
        return "unknown_label", f"The model has no class {label}. The row is most like {rival}."
    if row["unanswered"]:
        return "missed", f'The answer "{row["predicted"]}" is no class. The row is most like {closest[0]}.'
    if "unfamiliar" in row["flags"]:
        return "unfamiliar", "The row is far from all reference rows, and may belong to no class."
    if "suspect_label" in row["flags"]:
        return "suspect_label", f"Labelled {label}, but the model takes it for {rival}."
    if "ambiguous" in row["flags"]:
        return "ambiguous", f"It lies between {closest[0]} and {closest[1]}."
    if label is not None and suggested:
        return "missed", f"Labelled {label}, but the model favours {suggested}."
    if label is not None and label != row["predicted"]:
        return "missed", f"Labelled {label}, but the model answers {row['predicted']}."
    if label is not None and label not in row["prediction_set"]:
        return "missed", f"It is not typical of {label}, so its prediction set leaves that label out."
    if row.get("topic") is not None:
        return "topic", f"It is about one of the report's subjects, and the model answers {row['predicted']}."
    return "plain", "Nothing about this row stands out."


def write_evidence(evidence: list[Evidence], folder: Path) -> None:
    neighbours = pl.List(pl.Struct({"id": pl.String, "text": pl.String, "label": pl.String, "distance": pl.Float64}))
    types: dict[str, Any] = {"row": pl.Int64, "queue": pl.Int64, "topic": pl.Int64}
    types |= dict.fromkeys(["prediction_set", "flags"], pl.List(pl.String))
    types |= dict.fromkeys(["neighbours_for", "neighbours_against"], neighbours)
    schema = {
        name: types.get(name, pl.Float64 if field.annotation in (float, float | None) else pl.String)
        for name, field in Evidence.model_fields.items()
    }
    pl.DataFrame([each.model_dump() for each in evidence], schema).write_parquet(folder / EVIDENCE_FILE)


def read_evidence(folder: Path) -> list[Evidence]:
    try:
        return [Evidence(**row) for row in pl.read_parquet(folder / EVIDENCE_FILE, glob=False).iter_rows(named=True)]
    except (OSError, ValueError, pl.exceptions.PolarsError):
        raise InputError(
            f"{folder / EVIDENCE_FILE} is missing or damaged. Restore it, or run the audit again."
        ) from None


def gather_evidence(
    result: Result, reviews: list[Review | None], scored: ScoredFile, options: RunOptions
) -> tuple[Result, list[Evidence]]:
    """The rows to show, and the result with each story's count of rows in the review sheet."""
    shown = arrange(scored.candidates, result, reviews, options.review_budget)
    described = {
        each.row: each
        for fold, baseline in enumerate(scored.baselines)
        for each in describe(shown.filter(fold=fold), baseline, redact=options.redact)
    }
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [story.model_copy(update={"review_rows": queued.count(at)}) for at, story in enumerate(result.stories)]
    return result.model_copy(update={"stories": stories}), [described[row] for row in shown["row"]]
