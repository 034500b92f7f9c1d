"""Upgrades baselines of earlier formats as they are read. No other module knows those formats."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.records.evidence import TEXT_SHOWN
from auditor.core.records.near_duplicates import ReferenceGap
from auditor.core.records.rows import Array
from auditor.data.near_duplicates.search import MAX_BYTES, MAX_ROWS
from auditor.data.near_duplicates.twins import TEXTS
from auditor.runner.baseline.base import BaseBaseline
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


def reference_texts(baseline: BaseBaseline, *, pairs: bool) -> pl.DataFrame | ReferenceGap:
    """Return the training rows of a baseline before format 6, from the texts that it kept to show as neighbours.

    Those are shortened, and a pair is joined. Rows whose whole texts cannot be told from that are left out.
    """
    rows = baseline.reference.select("id", "text").hstack(baseline.reference_labels)
    if not rows["text"].count():
        return "no_texts"
    if pairs:
        parts = pl.col("text").str.split(" | ")
        rows = rows.filter(parts.list.len() == 2).with_columns(text=parts.list.first(), text_pair=parts.list.last())
    rows = rows.filter(pl.all_horizontal(TEXTS.str.len_chars() < TEXT_SHOWN)).head(MAX_ROWS)  # in a random order
    rows = rows.filter(pl.sum_horizontal(TEXTS.str.len_bytes().cast(pl.Int64)).cum_sum() <= MAX_BYTES)
    return rows if rows.height else "older"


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
