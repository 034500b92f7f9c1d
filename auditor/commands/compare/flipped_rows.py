"""The rows on which the two models disagree: their texts, the examples in the report, and flipped.parquet."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.reopen import reopen_data
from auditor.commands.compare.pairing import GAINED, LOST, OpenedAudit, PairedRows
from auditor.core.messages import InputError
from auditor.core.records.comparison import FlippedRow, ModelComparison
from auditor.data.survey import DataFile
from auditor.data.texts import joined_texts, with_truncated_texts

MAX_TEXTS, MAX_EXAMPLES, EXAMPLE_LENGTH = 100_000, 300, 300
TEXTS = {"row": pl.Int64, "text": pl.String}
TEXT = pl.col("text")


def listed_rows(
    paired: PairedRows, sheet_rows: pl.Series, old: OpenedAudit, new: OpenedAudit
) -> tuple[pl.DataFrame, str | None]:
    """Return the disagreeing rows and the sheet's rows with their texts, and why any texts are missing."""
    rows = paired.rows.filter(pl.col("disagree") | pl.col("row").is_in(sheet_rows.implode()))
    # The flipped rows are shown in the report, so they come before the other disagreements.
    first = rows.sort(LOST, GAINED, descending=True, nulls_last=True, maintain_order=True)["row"].head(MAX_TEXTS)
    texts, why_missing = _read_texts(np.unique(pl.concat([first, sheet_rows]).to_numpy()), old, new)
    if not why_missing and texts.height < rows.height:
        why_missing = f"Only the first {MAX_TEXTS:,} rows of flipped.parquet and those of the sheet have their texts."
    return rows.join(texts, on="row", how="left", maintain_order="left"), why_missing


def _read_texts(numbers: np.ndarray, old: OpenedAudit, new: OpenedAudit) -> tuple[pl.DataFrame, str | None]:
    """Return the texts of these rows, from the data if it is still there or else the evidence, with any caveat."""
    no_texts = pl.DataFrame(schema=TEXTS)
    if not len(numbers):
        return no_texts, None
    if not (old.shows_text and new.shows_text):
        return no_texts, "The rows have no texts here, since an audit is redacted."
    same_file = [audit for audit in (new, old) if audit.result.record.data.sha256 == new.result.record.data.sha256]
    if not (with_texts := [audit for audit in same_file if "text" in audit.result.record.columns]):
        return no_texts, "The rows have no texts here, since the candidate's audit read none."
    for audit in with_texts:
        with suppress(InputError):
            read = DataFile(reopen_data(audit.result)).shown_texts(numbers)
            return read.select("row", text=joined_texts(with_truncated_texts(read))), None
    kept = {row: text for audit in with_texts for row, text in audit.texts.items()}
    texts = pl.DataFrame(list(kept.items()), TEXTS, orient="row").filter(pl.col("row").is_in(numbers))
    caveat = f"The data could not be read again, so only the {texts.height:,} rows that the audits quote have texts."
    return texts, caveat if texts.height < len(numbers) else None


def examples(comparison: ModelComparison, rows: pl.DataFrame, paired: PairedRows) -> dict[str, list[FlippedRow]]:
    """Return the comparison's `examples` and `gained_examples`, from the `listed_rows`.

    Lost rows of regressed and uncleared classes come first. Classes take turns, each with its most typical row.
    """
    named = [change.label for change in comparison.regressions] + [blocked.label for blocked in comparison.uncleared]
    missed = pl.col("labels").list.set_difference("new_predictions")
    misses_named = missed.list.eval(pl.element().is_in(named)).list.any()

    def first(flipped: pl.Expr, credibility: str, total: int) -> list[FlippedRow]:
        distinct = paired.with_lists(rows.filter(flipped).unique("group", keep="first", maintain_order=True))
        ranked = distinct.sort(TEXT.is_not_null(), credibility, descending=True, maintain_order=True)
        in_turns = ranked.sort(~misses_named, pl.int_range(pl.len()).over("label"), maintain_order=True)
        is_long = TEXT.str.len_chars() > EXAMPLE_LENGTH
        text = pl.when(is_long).then(TEXT.str.head(EXAMPLE_LENGTH - 1) + "…").otherwise(TEXT)
        shown = in_turns.head(min(MAX_EXAMPLES, total)).select("id", text, "label", before="old", after="new")
        return [FlippedRow(**row) for row in shown.iter_rows(named=True)]

    return {
        "examples": first(LOST, "old_credibility", comparison.lost),
        "gained_examples": first(GAINED, "credibility", comparison.gained),
    }


def write_flipped(rows: pl.DataFrame, path: Path) -> None:
    changes = {"agreed": ~pl.col("disagree"), "lost": LOST, "gained": GAINED, "unlabelled": pl.col("unlabelled")}
    change = pl.coalesce(pl.when(applies).then(pl.lit(name)) for name, applies in changes.items())
    rows.select("row", "id", "label", "old", "new", change=change, text=TEXT).write_parquet(path)
