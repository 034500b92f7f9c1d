"""Marks and words what a recheck made of each row's first label."""

import polars as pl

from auditor.core.records.rows import OPEN_LABELS, TRUSTED

RECHECK = pl.col("recheck")
TRUSTED_LABEL = TRUSTED + "label"


def with_recheck(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add the column `recheck`: each row's `LabelOutcome`, or null. Labels that are left open are not compared."""
    names = rows.collect_schema()
    if TRUSTED_LABEL not in names:
        return rows.with_columns(recheck=pl.lit(None, pl.String))
    differing = pl.concat_list("label").list.set_symmetric_difference(pl.concat_list(TRUSTED_LABEL))
    for name in {OPEN_LABELS, TRUSTED + OPEN_LABELS}.intersection(names):
        differing = differing.list.set_difference(pl.col(name).fill_null([]))
    compared = pl.when(differing.list.len() > 0).then(pl.lit("overturned")).otherwise(pl.lit("upheld"))
    outcome = pl.when(pl.col("label").is_null()).then(pl.lit("added")).otherwise(compared)
    return rows.with_columns(recheck=pl.when(pl.col(TRUSTED_LABEL).is_not_null()).then(outcome))


def recheck_sentences(outcome: str | None, trusted_label: str | None) -> list[str]:
    """Return what goes before a row's reason, which rests on its first label."""
    if outcome is None:
        return []
    verb = {"upheld": "upheld its label", "overturned": "changed its label to", "added": "gave it the label"}[outcome]
    return [f"The recheck {verb}{'' if outcome == 'upheld' else f' {trusted_label}'}.", "Before the recheck:"]
