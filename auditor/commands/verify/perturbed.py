"""Compares an audit's robustness tests with those that its inputs give now."""

from pathlib import Path

import polars as pl

from auditor.commands.verify.differences import MAX_CHANGED_SHARE, value_differences
from auditor.core.perturbations import stability_metric
from auditor.core.records.result import Result

OUTCOMES = ("predicted", "original_predicted", "changed", "prediction_set", "caught")
"""The columns that another processor's rounding can change. All others follow from the texts alone."""
FIGURES = {"kind", "rows", "estimate", "low", "high", "at_approval", "changed", "labelled"}


def perturbed_differences(recorded: Result, again: Result, stored: Path, repeated: Path) -> tuple[list[str], bool]:
    """Return the faults, and whether any outcome differs. `stored` and `repeated` are the files of perturbed rows."""
    if not stored.is_file() or len(recorded.stability) != len(again.stability):
        return ["The audit was run with --perturb, and lacks some of its results."], True
    before, now = (pl.read_parquet(path, glob=False) for path in (stored, repeated))
    if not before.drop(OUTCOMES).equals(now.drop(OUTCOMES)):
        return [f"{stored.name} does not hold the perturbed rows that the inputs give."], True
    flips = int((before.select(OUTCOMES).to_struct() != now.select(OUTCOMES).to_struct()).sum())
    if flips > MAX_CHANGED_SHARE * now.height + 1:
        return [f"{flips:,} rows of {stored.name} differ from what the inputs give."], True
    faults, fields = [], FIGURES if flips else None
    for first, second in zip(recorded.stability, again.stability, strict=True):
        stated, found = ({stability_metric(kind.kind): kind.model_dump(include=fields)} for kind in (first, second))
        faults += value_differences(stated, found, {int: flips, float: 1e-9 + 2 * flips / max(second.rows, 1)})
    return faults, flips > 0
