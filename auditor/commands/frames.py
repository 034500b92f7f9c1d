"""An audit's rows, classes, requirements and findings as polars frames."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from polars import selectors

from auditor.auditing.audit_files import require_intact
from auditor.auditing.redaction import reading_again
from auditor.auditing.reopen import reopen_data
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, suggest_nearest
from auditor.core.records.result import Result
from auditor.core.records.rows import OPEN_LABELS, P_VALUES, PREDICTION_SET, SLICE, TRUSTED
from auditor.report.words import predictor_name
from auditor.stats.table import LOGGED, ROWS_FILE

ROW_COLUMNS = (
    *("row", "id", "label", OPEN_LABELS, "predicted", LOGGED, "probability", "prediction_set", "credibility"),
    *("confidence", "label_p_value", "flags", "label_error_score", "ambiguity_score", "novelty_score"),
    *("suggested_label", "topic", "automate", "weight"),
    *("twin_row", "twin_similarity", "reference_twin_id", "reference_twin_label", "reference_similarity"),
    "near_searched",
    *(TRUSTED + name for name in ("label", OPEN_LABELS, "weight")),
)
"""The documented columns of rows.parquet, apart from those of each predictor and slice."""
TEXT, NUMBER, COUNT = pl.String(), pl.Float64(), pl.Int64()
CLASS_COLUMNS = {"label": TEXT, "precision": NUMBER, "recall": NUMBER, "f1": NUMBER, "confused_with": TEXT}
INTERVAL_COLUMNS = {"low": NUMBER, "high": NUMBER, "rows": COUNT}
REQUIREMENT_COLUMNS = {
    **dict.fromkeys(("rule", "metric", "label", "slice"), TEXT),
    **dict.fromkeys(("target", "estimate", "low", "high", "confidence", "at_approval"), NUMBER),
    "rows": COUNT,
    "status": TEXT,
}
FINDING_COLUMNS = {
    **dict.fromkeys(("check", "severity"), TEXT),
    "classes": pl.List(TEXT),
    **dict.fromkeys(("slice", "message"), TEXT),
    "p_value": NUMBER,
    "waived": pl.Boolean(),
    "trend": TEXT,
}


def audit_frame(name: str, result: Result, folder: Path, data: object) -> pl.DataFrame:
    tables: dict[str, Callable[[], pl.DataFrame]] = {
        "rows": lambda: _rows_frame(result, folder, data),
        "classes": lambda: _classes_frame(result),
        "requirements": lambda: _records_frame(result.requirements, REQUIREMENT_COLUMNS),
        "findings": lambda: _records_frame(result.findings, FINDING_COLUMNS),
    }
    if name not in tables:
        raise InputError("unknown_table", f'An audit has no table "$name". {suggest_nearest(name, tables)}', name=name)
    return tables[name]()


def _rows_frame(result: Result, folder: Path, data: object) -> pl.DataFrame:
    """Return the documented columns of every row. The texts come from the data, unless the audit is redacted."""
    require_intact(folder, [ROWS_FILE])
    table = pl.scan_parquet(folder / ROWS_FILE, glob=False)
    documented = [name for name in ROW_COLUMNS if name in table.collect_schema()]
    rows = table.select(*documented, selectors.starts_with(PREDICTION_SET, P_VALUES, SLICE)).collect()
    if "text" not in result.record.columns or not Disclosure.of(result.record.settings).shows_text:
        return rows
    with reading_again(result):
        texts = pl.concat(shard.frame.select("^(text|text_pair)$") for shard in reopen_data(result, data).texts())
    return rows.select("row", "id", *texts, selectors.exclude("row", "id"))


def _classes_frame(result: Result) -> pl.DataFrame:
    """Return a row for each class, with its intervals, and with its coverage and status under each predictor."""
    row_counts = pl.Series("rows", [coverage.rows for coverage in result.predictors[0].classes])
    frame = _records_frame(result.classes, CLASS_COLUMNS).insert_column(1, row_counts)
    for metric in ("precision", "recall"):
        estimates = [summary.estimates.get(metric) for summary in result.classes]
        frame = frame.with_columns(
            _records_frame(estimates, INTERVAL_COLUMNS).select(pl.all().name.prefix(f"{metric}_"))
        )
    for predictor in result.predictors:
        figures = _records_frame(predictor.classes, {"coverage": NUMBER, "low": NUMBER, "high": NUMBER, "status": TEXT})
        frame = frame.with_columns(figures.select(pl.all().name.suffix(f":{predictor_name(predictor)}")))
    return frame


def _records_frame(records: list[Any], schema: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame({name: [record and getattr(record, name) for record in records] for name in schema}, schema)
