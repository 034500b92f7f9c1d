"""Upgrades baselines of earlier formats as they are read. No other module knows those formats."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.runner.baseline.measures import Measures
from auditor.runner.baseline.single_label import SingleLabelBaseline


def measures(stored: dict[str, Array]) -> Measures:
    """Return the stored measures, with defaults for logged answers and automation, which format 1 lacks."""
    rows = len(stored["labels"])
    return Measures(**{"unanswered": np.zeros(rows, bool), "doubt": np.full(rows, np.inf)} | stored)


def withholds_texts(folder: Path, version: int) -> bool:
    """Return whether a baseline before format 3 is redacted, which only its lack of reference texts shows."""
    if version >= 3:
        return False
    return not pl.scan_parquet(folder / "reference.parquet", glob=False).select(pl.col("text").count()).collect().item()


def single_label(baseline: SingleLabelBaseline, version: int) -> SingleLabelBaseline:
    """Return a baseline from before format 3 as it is used now.

    Its equal scores counted as repeats, and still do. Its automation rule was fitted on distinct rows alone, and is
    refitted if all the rows break it.
    """
    if version >= 3:
        return baseline
    baseline = replace(baseline, ties_by_chance=False)
    if not (rule := baseline.automation):
        return baseline
    accepted = rule.accepts(baseline.outcomes.doubt, baseline.outcomes.unfamiliar)
    broken = (accepted & ~baseline.measures.right).sum() > rule.max_error * accepted.sum()
    return replace(baseline, automation=baseline.rule_for(rule.max_error)) if broken else baseline
