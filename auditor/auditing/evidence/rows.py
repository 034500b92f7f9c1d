"""Rows as a reader sees them: with a reason, and their nearest reference rows for and against."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.auditing.evidence.candidates import candidates
from auditor.auditing.evidence.label_reasons import RowReason, label_reasons, with_label_texts
from auditor.auditing.evidence.queue import arrange
from auditor.auditing.evidence.selections import Selections, story_query
from auditor.checks.verdict.judgement import Judgement
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.records.evidence import Evidence, Neighbour
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.upgrades import upgrade_evidence
from auditor.data.withheld import ids_hold_text
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.scored import EncodedPart, ScoredFile
from auditor.stats.queries import RowQueries
from auditor.stats.rates import Rates
from auditor.stats.table import LOGGED, NO_ANSWER

EVIDENCE_FILE = "evidence.parquet"
NEIGHBOURS = 3


def describe(shown: pl.DataFrame, parts: Iterable[EncodedPart], disclosure: Disclosure) -> list[Evidence]:
    """`shown` has rows of the row table with a `group` and a `queue`, and `parts` has the same rows encoded."""
    described: dict[int, Evidence] = {}
    for baseline, frame, encoded in parts:
        texts = disclosure.rows(frame.select("row", "text", text_pair=frame.get_column("text_pair", default=None)))
        rows = texts.join(shown, on="row", maintain_order="left")
        for span in spans(*encoded.logits.shape):
            described |= {each.row: each for each in _describe(rows[span], encoded.take(span), baseline, disclosure)}
    return [described[row] for row in shown["row"]]


def _describe(rows: pl.DataFrame, encoded: Encoded, baseline: AnyBaseline, disclosure: Disclosure) -> list[Evidence]:
    if isinstance(baseline, MultiLabelBaseline):
        reasons, rows = label_reasons(rows, encoded, baseline), with_label_texts(rows)
    else:
        reasons = _class_reasons(rows, encoded, baseline)
    nearest = baseline.scorer.nearest(encoded, np.array([each.about for each in reasons]), NEIGHBOURS)
    near = np.setdiff1d(np.append(nearest.for_rows, nearest.against_rows), [-1])
    unnamed = set(near[ids_hold_text(baseline.reference[near]).to_numpy()].tolist())

    def neighbours(places: Array, distances: Array) -> list[Neighbour]:
        found = [
            (place, baseline.reference.row(place), distance)
            for place, distance in zip(places.tolist(), distances, strict=True)
            if place >= 0
        ]
        return [
            Neighbour(
                id=disclosure.quote(name, "(withheld)") if place in unnamed else name,
                text=disclosure.quote(text, None),
                label=several[0] if several else baseline.classes[label],
                distance=distance,
            )
            for place, (name, text, label, *several), distance in found
        ]

    evidence = []
    for at, row in enumerate(rows.iter_rows(named=True)):
        kind, reason, _ = reasons[at]
        if LOGGED in row and (logged := row[LOGGED] or NO_ANSWER) != row["predicted"]:
            reason += f" Production predicted {logged}."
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


def _class_reasons(rows: pl.DataFrame, encoded: Encoded, baseline: Baseline) -> list[RowReason]:
    classes, answers = baseline.classes, pl.Series(baseline.decision.answers(encoded))
    sides = rows["label"].replace_strict(classes, range(len(classes)), default=answers)
    closest = np.argsort(baseline.scorer.score(encoded).knn, axis=1, kind="stable")[:, :2]
    return [
        RowReason(*_why(row, [classes[label] for label in closest[at]]), sides[at])
        for at, row in enumerate(rows.iter_rows(named=True))
    ]


def _why(row: dict[str, Any], closest: list[str]) -> tuple[Any, str]:
    """Only `predicted` is ever called the model's answer. What other evidence points to is told as that."""
    label, answer = row["label"], row["predicted"]
    rival = row["suggested_label"] or next(name for name in closest if name != label)
    if label is not None and row["label_error_score"] is None:
        return "unknown_label", f"The model has no class {label}. The row is most like {rival}."
    if row["unanswered"]:
        return "missed", f'The answer "{answer}" matches no class. The row is most like {closest[0]}.'
    if "unfamiliar" in row["flags"]:
        return "unfamiliar", "The row is far from all reference rows, and may belong to no class."
    disagrees = f"Labelled {label}, but the model predicts {answer}."
    doubted = disagrees if rival == answer else f"{disagrees} Rows like it are labelled {rival}."
    if label == answer:
        doubted = f"Labelled {label}, and the model agrees. But rows like it are labelled {rival}."
    if "suspect_label" in row["flags"]:
        return "suspect_label", doubted
    if "ambiguous" in row["flags"]:
        return "ambiguous", f"It lies between {closest[0]} and {closest[1]}, and the model predicts {answer}."
    if label is not None and (row["suggested_label"] or label != answer):
        return "missed", doubted if row["suggested_label"] else disagrees
    if label is not None and label not in row["prediction_set"]:
        return "missed", f"It is not typical of {label}, so its prediction set leaves that label out."
    if row.get("topic") is not None:
        return "topic", f"It is about one of the report's topics, and the model predicts {answer}."
    if "duplicate" in row["flags"] or "seen_in_training" in row["flags"]:
        return "plain", "The same row appears in this file again, or among the reference rows."
    return "plain", f"The model predicts {answer}, and nothing about that stands out."


def write_evidence(evidence: list[Evidence], folder: Path) -> None:
    neighbours = pl.List(pl.Struct({"id": pl.String, "text": pl.String, "label": pl.String, "distance": pl.Float64}))
    types: dict[str, Any] = {"row": pl.Int64, "queue": pl.Int64, "topic": pl.Int64}
    types |= dict.fromkeys(["prediction_set", "flags", "selections"], pl.List(pl.String))
    types |= dict.fromkeys(["neighbours_for", "neighbours_against"], neighbours)
    schema = {
        name: types.get(name, pl.Float64 if field.annotation in (float, float | None) else pl.String)
        for name, field in Evidence.model_fields.items()
    }
    pl.DataFrame([each.model_dump() for each in evidence], schema).write_parquet(folder / EVIDENCE_FILE)


def read_evidence(folder: Path) -> list[Evidence]:
    try:
        return [
            Evidence(**upgrade_evidence(row))
            for row in pl.read_parquet(folder / EVIDENCE_FILE, glob=False).iter_rows(named=True)
        ]
    except (OSError, ValueError, pl.exceptions.PolarsError):
        raise InputError(
            f"{folder / EVIDENCE_FILE} is missing or damaged. Restore it, or run the audit again."
        ) from None


def gather_evidence(
    judgement: Judgement, scored: ScoredFile, rates: Rates, typical: list[int], budget: int
) -> tuple[list[Evidence], Judgement]:
    """Returns the rows to show, and the judgement with the counts of the rows behind it."""
    table = scored.table
    behind = {at: found for at in range(len(judgement.stories)) if (found := story_query(table, judgement, at))}
    selections = Selections.of(table, rates, {at: query for at, (_, query) in behind.items()})
    shown = arrange(candidates(table, budget, typical), judgement, budget, RowQueries(table))
    shown = shown.with_columns(selections=selections.of_rows(shown))
    evidence = describe(shown, scored.encode_again(shown["row"].sort().to_numpy()), scored.data.file.disclosure)
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [
        story.model_copy(update={"review_rows": queued.count(at), "rows_are": behind[at][0] if at in behind else ""})
        for at, story in enumerate(judgement.stories)
    ]
    return evidence, replace(judgement, stories=stories, row_counts=selections.counts())
