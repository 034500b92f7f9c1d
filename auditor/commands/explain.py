"""`explain`: one row's p-values, and its neighbours for and against."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.audit_files import require_intact
from auditor.auditing.evidence.reasons import PValues
from auditor.auditing.evidence.rechecked import with_recheck
from auditor.auditing.evidence.rows import EvidenceContext, describe_rows
from auditor.auditing.evidence.twins import twins_of
from auditor.auditing.redaction import reading_again
from auditor.auditing.reopen import (
    class_labels,
    load_result,
    recorded_plan,
    reopen_baseline,
    reopen_data,
    reopen_labels,
)
from auditor.conformal.label_error import is_suspect
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, RowText, listing
from auditor.core.records.evidence import Explanation
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import Array
from auditor.core.settings import Method, RunPlan
from auditor.data.survey import DataFile
from auditor.runner.baseline.predict import scores_of
from auditor.runner.folds import FOLDS_FOLDER, cross_validate, load_folds, rows_of_folds
from auditor.runner.scoring import EncodedPart
from auditor.runner.streaming import encode_rows
from auditor.stats.table import ROWS_FILE


def explain(
    folder: Path, name: str, *, by_row: bool = False, data: str | None = None, baseline: str | None = None
) -> Explanation:
    """Score again the row whose id, or with `by_row` whose number, is `name`, and return its explanation."""
    result = load_result(folder)
    require_intact(folder, [RESULT_FILE, ROWS_FILE])
    plan = recorded_plan(result)
    table = _find_row(folder, name, by_row)
    with reading_again(result):
        (part,) = _encoded_again(result, plan, folder, table["row"].to_numpy(), data, baseline)
    fitted, _, encoded = part
    row = with_recheck(table.lazy()).collect().with_columns(group=pl.lit(""), queue=None, unanswered=encoded.unanswered)
    rows = pl.scan_parquet(folder / ROWS_FILE, glob=False)
    context = EvidenceContext.of(rows, result.mode, result.record.reference, Disclosure.of(plan), twins_of(table, rows))
    (evidence,) = describe_rows(_without_outdated_doubt(row, fitted.suspect_score), [part], context)
    scored, classes = fitted.scorer.score(encoded), np.array(fitted.classes, object)
    shown, (p_values,), (ranking,) = PValues.of(fitted, scored)
    return Explanation(
        evidence=evidence.model_copy(update={"flags": table["flags"][0].to_list()}),
        alpha=result.alpha,
        p_values={classes[index]: p_values[index] for index in ranking},
        predictor=shown.name,
        sets={each.key: classes[each.sets(scores_of(each, scored))[0]].tolist() for each in fitted.predictors},
        multi_label=result.multi_label,
    )


def _without_outdated_doubt(row: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Drop a `suspect_label` that an earlier release set by its own rule, since no score of the row explains it."""
    if is_suspect(
        row["label_error_score"].to_numpy(), row["suggested_label"].is_not_null().to_numpy(), threshold
    ).all():
        return row
    return row.with_columns(pl.col("flags").list.filter(pl.element() != "suspect_label"))


def _find_row(folder: Path, name: str, by_row: bool) -> pl.DataFrame:
    column, path = "row" if by_row else "id", folder / ROWS_FILE
    matches = pl.scan_parquet(path, glob=False).filter(pl.col(column).cast(pl.String) == name).head(9).collect()
    if matches.is_empty():
        template = f'No audited row has the {column} "$name". See the column {column} of {path}.'
        raise InputError("unknown_row", template, name=RowText.verbatim(name))
    if matches.height > 1:
        template = 'The id "$name" is on the rows $rows. Give one of those numbers, with --row.'
        raise InputError("ambiguous_row_id", template, name=RowText.verbatim(name), rows=listing(matches["row"]))
    return matches


def _encoded_again(
    result: Result, plan: RunPlan, folder: Path, numbers: Array, data: str | None, baseline: str | None
) -> list[EncodedPart]:
    """Return the numbered rows, encoded again, with the baseline or fold that scored them."""
    if saved := reopen_baseline(result, folder, baseline):
        file = DataFile(reopen_data(result, data))
        encoding, loaded = saved.load(plan)
        return list(encode_rows(file, lambda _, rows: encoding(rows), loaded, numbers))
    if plan.redact and not (folder / FOLDS_FOLDER).exists():
        return _refit_folds(result, numbers, data)
    require_intact(folder, [FOLDS_FOLDER])
    folds = load_folds(folder, class_labels(result), plan.part(Method))
    fold = int(folds.fold[folds.rows.frame["row"].index_of(int(numbers[0]))])
    return list(rows_of_folds([folds.fit(fold, plan.device)], numbers))


def _refit_folds(result: Result, numbers: Array, data: str | None) -> list[EncodedPart]:
    """Return the rows' folds, fitted anew from the data, since a redacted audit stores none."""
    record = result.record
    plan = recorded_plan(result, reference=record.reference and record.reference.path)
    file = DataFile(reopen_data(result, data), reopen_labels(result), Disclosure.of(plan))
    with tempfile.TemporaryDirectory() as work:
        scored = cross_validate(file, plan, Path(work))
    for before, now in ((record.model, scored.model), (record.reference, scored.reference)):
        if before and (now is None or now.sha256 != before.sha256):
            template = "$name is gone or has changed since the audit. Restore it, or run the audit again."
            raise InputError("input_changed", template, name=before.name)
    return list(scored.encode_again(numbers))
