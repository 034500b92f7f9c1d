"""Have these rows' labels changed since a run in the history?"""

from pathlib import Path

import polars as pl

from auditor.auditing.history.series import Series
from auditor.core.records.history import AuditedRows, HistoryEntry
from auditor.core.records.result import Amendment
from auditor.core.store import find_intact
from auditor.runner.scored import ScoredFile

WORST_FIRST = ("fail", "inconclusive", "warn", "pass")


def amendment_in(series: Series, rows: AuditedRows, scored: ScoredFile) -> Amendment | None:
    """Against the worst earlier audit of these rows. A label that was missing, or no class, cannot be amended.

    Labels that were only withdrawn count as changed. Where others came in their place, this is a new sample.
    """
    if not series.replaced or series.replaced[-1].data == series.run.data:
        return series.replaced[-1].amendment if series.replaced else None
    others = [entry for entry in series.replaced if entry.data != series.run.data and entry.labelled_rows]
    for entry in sorted(others, key=lambda entry: WORST_FIRST.index(entry.look.verdict)):
        earlier = Amendment(created=entry.created, verdict=entry.look.verdict)
        if (changes := _changes(entry.rows, rows, scored)) is not None:
            if changes.height:
                taken = changes.select(
                    (pl.col("now") == pl.col("suggested_label")) | (pl.col("now") == pl.col("predicted"))
                )
                return earlier.model_copy(
                    update={"changed": changes.height, "to_suggestion": int(taken.to_series().sum())}
                )
        elif entry.texts == series.run.texts and _had_every_label(entry, scored):
            return earlier
    return None


def _changes(earlier: AuditedRows | None, now: AuditedRows, scored: ScoredFile) -> pl.DataFrame | None:
    """The earlier audit's rows whose label is now another; None if it is gone, or its rows cannot be matched."""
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
    """Then other labels on the same texts can only be changed ones. Otherwise they may be added, or a new sample."""
    return bool(scored.data.labelled and (entry.labelled or entry.every[0].rows[-1]) == scored.data.dataset.rows)
