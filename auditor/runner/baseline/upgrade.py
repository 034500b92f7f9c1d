"""This is all that the program knows of earlier formats of a baseline. They are upgraded as they are read."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.measures import Measures


def measures(stored: dict[str, Array]) -> Measures:
    """Format 1 knows neither logged answers nor automation."""
    rows = len(stored["labels"])
    return Measures(**{"unanswered": np.zeros(rows, bool), "doubt": np.full(rows, np.inf)} | stored)


def withholds_texts(folder: Path, version: int) -> bool:
    """Before format 3, only its lack of reference texts showed this."""
    if version >= 3:
        return False
    return not pl.scan_parquet(folder / "reference.parquet", glob=False).select(pl.col("text").count()).collect().item()


def automation(baseline: Baseline, version: int) -> Baseline:
    """Before format 3 the promise was proven on distinct rows alone. It is learnt again if all rows break it."""
    if version >= 3 or not (rule := baseline.automation):
        return baseline
    accepted = rule.accepts(baseline.outcomes.doubt, baseline.outcomes.unfamiliar)
    broken = (accepted & ~baseline.measures.right).sum() > rule.max_error * accepted.sum()
    return replace(baseline, automation=baseline.rule_for(rule.max_error)) if broken else baseline


def ties_by_chance(version: int) -> bool:
    """Before format 3, two rows with one equal score counted as a repeat, and such a baseline keeps its results."""
    return version >= 3
