"""Builds the evidence: the shown rows, each with its reason, its neighbours, and the report's links that select it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from auditor.auditing.evidence.queue import arrange, candidates
from auditor.auditing.evidence.reasons import multi_label_reasons, single_label_reasons, with_label_texts
from auditor.checks.context import CheckContext
from auditor.checks.verdict.judgement import Judgement
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError
from auditor.core.records.evidence import Evidence, Neighbour
from auditor.core.records.rows import Array, Encoded
from auditor.core.records.upgrades import upgrade_evidence
from auditor.data.withheld import ids_hold_text
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline, MultiLabelBaseline
from auditor.runner.scoring import EncodedPart, ScoredFile
from auditor.stats.row_selector import RowKind, RowQueries, RowSelector
from auditor.stats.table import FLAGS, LOGGED, NO_PREDICTION, in_parts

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
    links = _link_masks(judgement, queries)
    shown = arrange(candidates(queries, budget, typical), judgement, budget, queries)
    shown = shown.with_columns(selections=_selecting_keys(links, queries))
    evidence = describe_rows(shown, scored.encode_again(shown["row"].sort().to_numpy()), scored.data.file.disclosure)
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [
        story.model_copy(update={"review_rows": queued.count(index)}) for index, story in enumerate(judgement.stories)
    ]
    return evidence, replace(judgement, stories=stories, row_counts=_row_counts(links, queries))


def _link_masks(judgement: Judgement, queries: RowQueries) -> dict[str, pl.Expr]:
    """Return the rows behind the report's links, by keys such as `flag:ambiguous`. A filter's key is like `label=3`.

    One expression gives both a key's count over the whole table and the keys of each shown row, so the two agree.
    """
    links = {f"flag:{flag}": RowSelector(cast(RowKind, flag)) for flag in FLAGS}
    links |= {f"story:{index}": group.rows for index, group in enumerate(judgement.groups) if group.rows.description}
    return {key: selector.counted(queries) for key, selector in links.items()}


def _row_counts(links: dict[str, pl.Expr], queries: RowQueries) -> dict[str, int]:
    """Return the number of rows for the key of each link and filter."""
    counts, facets = Counter[str](), queries.facets()
    for part in in_parts(queries.table.scan()):
        rows = part.select(**links, **facets).collect(engine="in-memory")
        counts.update({key: int(rows[key].sum()) for key in links})
        for facet in facets:
            sizes = rows[facet].explode().drop_nulls().alias("value").value_counts()
            counts.update({f"{facet}={value}": size for value, size in sizes.rows()})
    return dict(sorted(counts.items()))


def _selecting_keys(links: dict[str, pl.Expr], queries: RowQueries) -> pl.Expr:
    """Return the keys of the links and filters that select each row."""
    keys: list[pl.Expr] = [pl.when(mask).then(pl.lit(key)) for key, mask in links.items()]
    for facet, values in queries.facets().items():
        key = pl.lit(f"{facet}=") + pl.element().cast(pl.String)
        keys.append(pl.concat_list(values).list.eval(key).fill_null([]))
    return pl.concat_list(keys).list.drop_nulls()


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
        reasons, labels = multi_label_reasons(rows, encoded, baseline), reference["labels"]
        rows = with_label_texts(rows)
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
        exists = indices >= 0
        return list(map(neighbour, indices[exists].tolist(), distances[exists]))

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
