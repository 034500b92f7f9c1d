"""Builds the evidence: the shown rows, each with its reason, its neighbours, and the report's links that select it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.evidence.neighbours import ReferenceRows
from auditor.auditing.evidence.queue import arrange, candidates
from auditor.auditing.evidence.reasons import (
    LABEL_AUDIT,
    WITH_MODEL,
    PValues,
    Wording,
    multi_label_reasons,
    single_label_reasons,
    with_label_texts,
)
from auditor.auditing.evidence.rechecked import TRUSTED_LABEL, recheck_sentences
from auditor.auditing.evidence.selections import row_counts, selecting_keys, suspect_cells
from auditor.auditing.evidence.twins import twin_sentences, twins_of, with_copies
from auditor.checks.context import CheckContext
from auditor.checks.verdict.judgement import Judgement
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError
from auditor.core.records.base import Source
from auditor.core.records.evidence import Evidence, LabelPValue, Twin
from auditor.core.records.result import Mode
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.upgrades import upgrade_evidence
from auditor.data.texts import joined_texts
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline, MultiLabelBaseline
from auditor.runner.scoring import EncodedPart, ScoredFile
from auditor.stats.row_selector import SUSPECT
from auditor.stats.table import LOGGED, NO_PREDICTION, flagged

EVIDENCE_FILE = "evidence.parquet"
TOP_P_VALUES = 3


class EvidenceContext(NamedTuple):
    """What describing a row needs to know of its audit."""

    disclosure: Disclosure
    wording: Wording
    suspect_neighbours: Array  # the numbers of the suspect rows, where neighbours come from the audited file
    twins: Mapping[int, list[Twin]]  # by row

    @staticmethod
    def of(
        rows: pl.LazyFrame,
        mode: Mode,
        reference: Source | None,
        disclosure: Disclosure,
        twins: Mapping[int, list[Twin]],
    ) -> "EvidenceContext":
        has_own_neighbours = mode != "baseline" and not reference
        suspects = (rows if has_own_neighbours else rows.head(0)).filter(SUSPECT).select("row").collect()
        wording = LABEL_AUDIT if mode == "labels" else WITH_MODEL
        return EvidenceContext(disclosure, wording, suspects["row"].to_numpy(), twins)


def gather_evidence(
    judgement: Judgement, scored: ScoredFile, context: CheckContext, budget: int
) -> tuple[list[Evidence], Judgement]:
    """Return the rows to show, and the judgement with the counts of the rows behind it."""
    rates, typical = context.rates, [row for topic in context.topics for row in topic.typical_rows]
    slice_groups = {
        column: {value: rates.group_name(column, value) for value in rates.sums.whole_rows(column)["value"].unique()}
        for column in scored.table.slices
    }
    queries, table = context.task.queries(scored.table, slice_groups), scored.table.scan()
    shown = candidates(queries, budget, typical)
    shown = arrange(shown, judgement, budget, queries, label_audit=scored.mode == "labels")
    shown = with_copies(shown.with_columns(selections=selecting_keys(judgement, queries)), table, scored.data.keys)
    twins = twins_of(shown, table, scored)
    evidence_context = EvidenceContext.of(table, scored.mode, scored.reference, scored.data.file.disclosure, twins)
    evidence = describe_rows(shown, scored.encode_again(shown["row"].sort().to_numpy()), evidence_context)
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [
        story.model_copy(update={"review_rows": queued.count(index)}) for index, story in enumerate(judgement.stories)
    ]
    counts = row_counts(judgement, queries, shown)
    return evidence, replace(judgement, stories=stories, row_counts=counts, suspects=suspect_cells(queries))


def describe_rows(shown: pl.DataFrame, parts: Iterable[EncodedPart], context: EvidenceContext) -> list[Evidence]:
    """Return the evidence for rows of the row table with a `group`, `queue` and `recheck`. `parts` has them encoded."""
    by_row: dict[int, Evidence] = {}
    for baseline, frame, encoded in parts:
        pairs = frame.get_column("text_pair", default=pl.lit(None, pl.String))
        texts = frame.select("row", "text", text_pair=pairs)
        rows = context.disclosure.rows(texts).join(shown, on="row", maintain_order="left")
        for span in spans(*encoded.logits.shape):
            by_row |= {item.row: item for item in _describe_part(rows[span], encoded.take(span), baseline, context)}
    return [by_row[row] for row in shown["row"]]


def _describe_part(
    rows: pl.DataFrame, encoded: Encoded, baseline: AnyBaseline, context: EvidenceContext
) -> Iterator[Evidence]:
    classes, (disclosure, wording, suspect_neighbours, twins) = baseline.classes, context
    scored: Any = baseline.scorer.score(encoded)
    p_values = PValues.of(baseline, scored)
    if isinstance(baseline, MultiLabelBaseline):
        reasons, labels = multi_label_reasons(rows, scored, p_values, baseline, wording), baseline.reference["labels"]
        rows = with_label_texts(rows)
    else:
        reasons = single_label_reasons(rows, scored, p_values, baseline, wording)
        labels = pl.Series(classes)[baseline.reference["label"]]
    numbers = baseline.reference_numbers
    suspect = np.zeros(len(labels), bool) if numbers is None else np.isin(numbers, suspect_neighbours)
    copied_texts = rows.select(pl.when(flagged("seen_in_training")).then(joined_texts(rows))).to_series()
    sides = ReferenceRows(baseline, labels, suspect, disclosure).sides(encoded, reasons, copied_texts)
    for index, (row, reason) in enumerate(zip(rows.iter_rows(named=True), reasons, strict=True)):
        top, named = p_values.ranking[index, :TOP_P_VALUES], p_values.ranking[index, TOP_P_VALUES:]
        listed = [*top, *named[np.isin(named, [reason.about, *reason.rivals])]]
        settled = recheck_sentences(row["recheck"], row.get(TRUSTED_LABEL))
        own_twins = twins.get(row["row"], [])
        facts = [*_further_facts(row, wording), *twin_sentences(own_twins, row["flags"])]
        yield Evidence(
            **row,
            **sides[index]._asdict(),
            neighbours_note=sides[index].note(reason),
            kind=reason.kind,
            reason=" ".join([*settled, *reason.sentences, *facts]),
            twins=own_twins,
            rivals=[classes[label] for label in reason.rivals],
            p_values=[LabelPValue(label=classes[label], p_value=p_values.values[index, label]) for label in listed],
            p_values_from=p_values.predictor.key,
        )


def _further_facts(row: dict[str, Any], wording: Wording) -> Iterator[str]:
    if LOGGED in row and (logged := row[LOGGED] or NO_PREDICTION) != row["predicted"]:
        yield f"Production predicted {logged}."
    if "wrongly_automated" in row.get("selections", ()) and row["recheck"] != "overturned":
        yield "The row is automated, and counts as an error."
    if "duplicate" in row["flags"]:
        yield row.get("copies") or "The same input appears in this file again."
    if "seen_in_training" in row["flags"]:
        yield f"The same input is among {wording.reference}."


def write_evidence(evidence: list[Evidence], folder: Path) -> None:
    neighbour = {"id": pl.String, "text": pl.String, "label": pl.String, "distance": pl.Float64}
    neighbours = pl.List(pl.Struct(neighbour | {"exact_copy": pl.Boolean, "suspect": pl.Boolean}))
    types: dict[str, Any] = {"row": pl.Int64, "queue": pl.Int64, "topic": pl.Int64}
    types |= dict.fromkeys(["prediction_set", "flags", "selections", "rivals"], pl.List(pl.String))
    types |= dict.fromkeys(["neighbours_for", "neighbours_against"], neighbours)
    twin = {"id": pl.String, "text": pl.String, "label": pl.String, "similarity": pl.Float64}
    types["twins"] = pl.List(pl.Struct(twin | {"in_reference": pl.Boolean, "conflicts": pl.Boolean}))
    types["p_values"] = pl.List(pl.Struct({"label": pl.String, "p_value": pl.Float64}))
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
