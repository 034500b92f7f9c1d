"""Builds the evidence: the shown rows, each with its reason and its nearest reference rows for and against."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.auditing.evidence.candidates import candidates
from auditor.auditing.evidence.queue import arrange
from auditor.auditing.evidence.reasons import multi_label_reasons, single_label_reasons, with_label_texts
from auditor.auditing.evidence.selections import Selections
from auditor.checks.context import CheckContext
from auditor.checks.verdict.judgement import Judgement
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.records.evidence import Evidence, Neighbour
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.upgrades import upgrade_evidence
from auditor.data.withheld import ids_hold_text
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.scored import EncodedPart, ScoredFile
from auditor.stats.table import LOGGED, NO_PREDICTION

EVIDENCE_FILE = "evidence.parquet"
NEIGHBOURS = 3


def gather_evidence(
    judgement: Judgement, scored: ScoredFile, context: CheckContext, budget: int
) -> tuple[list[Evidence], Judgement]:
    """Return the rows to show, and the judgement with the counts of the rows behind it."""
    rates, typical = context.rates, [row for topic in context.topics for row in topic.typical_rows]
    slice_groups = {
        column: {value: rates.group_name(column, value) for value in rates.sums.whole_rows(column)["value"].unique()}
        for column in scored.table.slices
    }
    queries = context.task.queries(scored.table, slice_groups)
    selections = Selections(queries, [group.rows for group in judgement.groups])
    shown = arrange(candidates(queries, budget, typical), judgement, budget, queries)
    shown = shown.with_columns(selections=selections.keys_of(shown))
    evidence = describe_rows(shown, scored.encode_again(shown["row"].sort().to_numpy()), scored.data.file.disclosure)
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [
        story.model_copy(update={"review_rows": queued.count(index)}) for index, story in enumerate(judgement.stories)
    ]
    return evidence, replace(judgement, stories=stories, row_counts=selections.counts())


def describe_rows(shown: pl.DataFrame, parts: Iterable[EncodedPart], disclosure: Disclosure) -> list[Evidence]:
    """Return the evidence for rows of the row table that have a `group` and a `queue`. `parts` has them encoded."""
    by_row: dict[int, Evidence] = {}
    for baseline, frame, encoded in parts:
        texts = disclosure.rows(frame.select("row", "text", text_pair=frame.get_column("text_pair", default=None)))
        rows = texts.join(shown, on="row", maintain_order="left")
        for span in spans(*encoded.logits.shape):
            by_row |= {item.row: item for item in _describe_part(rows[span], encoded.take(span), baseline, disclosure)}
    return [by_row[row] for row in shown["row"]]


def _describe_part(
    rows: pl.DataFrame, encoded: Encoded, baseline: AnyBaseline, disclosure: Disclosure
) -> Iterator[Evidence]:
    reference = baseline.reference
    if isinstance(baseline, MultiLabelBaseline):
        reasons, rows, labels = (
            multi_label_reasons(rows, encoded, baseline),
            with_label_texts(rows),
            reference["labels"],
        )
    else:
        reasons, labels = single_label_reasons(rows, encoded, baseline), pl.Series(baseline.classes)[reference["label"]]
    nearest = baseline.scorer.nearest(encoded, np.array([reason.about for reason in reasons]), NEIGHBOURS)
    used = np.setdiff1d(np.append(nearest.same_label_rows, nearest.other_label_rows), [-1])
    with_text_in_id = set(used[ids_hold_text(reference[used]).to_numpy()].tolist())

    def neighbour(index: int, distance: float) -> Neighbour:
        name, text = reference["id"][index], disclosure.quote(reference["text"][index], None)
        if index in with_text_in_id:
            name = disclosure.quote(name, "(withheld)")
        return Neighbour(id=name, text=text, label=labels[index], distance=distance)

    def neighbours(indices: Array, distances: Array) -> list[Neighbour]:
        return [
            neighbour(index, distance)
            for index, distance in zip(indices.tolist(), distances, strict=True)
            if index >= 0
        ]

    for index, row in enumerate(rows.iter_rows(named=True)):
        kind, reason, _ = reasons[index]
        if LOGGED in row and (logged := row[LOGGED] or NO_PREDICTION) != row["predicted"]:
            reason += f" Production predicted {logged}."
        yield Evidence(
            **row,
            kind=kind,
            reason=reason,
            neighbours_for=neighbours(nearest.same_label_rows[index], nearest.same_label_distances[index]),
            neighbours_against=neighbours(nearest.other_label_rows[index], nearest.other_label_distances[index]),
        )


def write_evidence(evidence: list[Evidence], folder: Path) -> None:
    neighbours = pl.List(pl.Struct({"id": pl.String, "text": pl.String, "label": pl.String, "distance": pl.Float64}))
    types: dict[str, Any] = {"row": pl.Int64, "queue": pl.Int64, "topic": pl.Int64}
    types |= dict.fromkeys(["prediction_set", "flags", "selections"], pl.List(pl.String))
    types |= dict.fromkeys(["neighbours_for", "neighbours_against"], neighbours)
    schema = {
        name: types.get(name, pl.Float64 if field.annotation in (float, float | None) else pl.String)
        for name, field in Evidence.model_fields.items()
    }
    pl.DataFrame([row.model_dump() for row in evidence], schema).write_parquet(folder / EVIDENCE_FILE)


def read_evidence(folder: Path) -> list[Evidence]:
    path = folder / EVIDENCE_FILE
    try:
        return [Evidence(**upgrade_evidence(row)) for row in pl.read_parquet(path, glob=False).iter_rows(named=True)]
    except (OSError, ValueError, pl.exceptions.PolarsError):
        template = "$path is missing or damaged. Restore it, or run the audit again."
        raise InputError("damaged_evidence", template, path=path) from None
