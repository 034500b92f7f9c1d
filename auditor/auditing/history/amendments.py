"""Finds labels that have changed since a run in the history. Earlier runs are only compared, and never vote."""

from pathlib import Path

import polars as pl

from auditor.auditing.history.series import Series
from auditor.core.records.history import AuditedRows, HistoryEntry
from auditor.core.records.result import Amendment
from auditor.core.store import find_intact
from auditor.runner.scored import ScoredFile

WORST_FIRST = ("fail", "inconclusive", "warn", "pass")


def amendment_in(series: Series, rows: AuditedRows, scored: ScoredFile) -> Amendment | None:
    """Return how the labels changed since the worst earlier audit of these rows, or None if they did not.

    Labels that were only withdrawn count as changed. Where others were added too, this is a new sample.
    """
    if not series.replaced or series.replaced[-1].data == series.run.data:
        return series.replaced[-1].amendment if series.replaced else None
    others = [entry for entry in series.replaced if entry.data != series.run.data and entry.labelled_rows]
    for entry in sorted(others, key=lambda entry: WORST_FIRST.index(entry.look.verdict)):
        created, verdict, changes = entry.created, entry.look.verdict, _changes(entry.rows, rows, scored)
        if changes is None and entry.texts == series.run.texts and _had_every_label(entry, scored):
            return Amendment(created=created, verdict=verdict)
        if changes is not None and changes.height:
            now = pl.col("now")
            suggested = changes.filter((now == pl.col("suggested_label")) | (now == pl.col("predicted")))
            return Amendment(created=created, verdict=verdict, changed=changes.height, to_suggestion=suggested.height)
    return None


def _changes(earlier: AuditedRows | None, now: AuditedRows, scored: ScoredFile) -> pl.DataFrame | None:
    """Return the earlier audit's rows whose label is now another, or None if it is gone or cannot be matched.

    A label that was missing, or was no class, cannot be amended.
    """
    if earlier is None or not (path := find_intact([Path(earlier.path)], earlier.sha256)):
        return None
    by_id = "id" in scored.data.dataset.columns and not scored.data.survey.repeated_ids
    if earlier.order != now.order and not by_id:
        return None
    key = "row" if earlier.order == now.order else "id"
    before = pl.scan_parquet(path, glob=False).select(key, "label", "predicted", "suggested_label")
    later = pl.scan_parquet(now.path, glob=False).select(key, now="label")
    differing = before.join(later, on=key).filter(pl.col("label").ne_missing(pl.col("now"))).collect(engine="streaming")
    if differing["label"].null_count() or not scored.data.labelled:
        differing = differing.drop_nulls("now")
    if scored.table.multi_label:
        return differing.drop_nulls("label")
    return differing.filter(pl.col("label").is_in(scored.table.classes))


def _had_every_label(entry: HistoryEntry, scored: ScoredFile) -> bool:
    """Return whether every row had a label, so that other labels can only be changed ones, and not added ones."""
    return bool(scored.data.labelled and (entry.labelled or entry.every[0].rows[-1]) == scored.data.dataset.rows)
