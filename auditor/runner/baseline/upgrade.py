"""Upgrades baselines of earlier formats as they are read. No other module knows those formats."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.runner.baseline.fit import SingleLabelBaseline
from auditor.runner.baseline.measures import Measures


def measures(stored: dict[str, Array]) -> Measures:
    """Return the stored measures, with defaults for logged answers and automation, which format 1 lacks."""
    rows = len(stored["labels"])
    return Measures(**{"unanswered": np.zeros(rows, bool), "doubt": np.full(rows, np.inf)} | stored)


def withholds_texts(folder: Path, version: int) -> bool:
    """Return whether a baseline before format 3 is redacted, which only its lack of reference texts shows."""
    if version >= 3:
        return False
    return not pl.scan_parquet(folder / "reference.parquet", glob=False).select(pl.col("text").count()).collect().item()


def automation(baseline: SingleLabelBaseline, version: int) -> SingleLabelBaseline:
    """Refit an automation rule from before format 3, which was fitted on distinct rows alone, if all rows break it."""
    if version >= 3 or not (rule := baseline.automation):
        return baseline
    accepted = rule.accepts(baseline.outcomes.doubt, baseline.outcomes.unfamiliar)
    broken = (accepted & ~baseline.measures.right).sum() > rule.max_error * accepted.sum()
    return replace(baseline, automation=baseline.rule_for(rule.max_error)) if broken else baseline


def ties_by_chance(version: int) -> bool:
    """Return whether equal scores may be a coincidence. Before format 3 they counted as repeats, and still do."""
    return version >= 3
