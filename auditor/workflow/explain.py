"""`explain`: one row's p-values, and its neighbours for and against."""

from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.candidates import whole_rows
from auditor.auditing.files import ROWS_FILE
from auditor.auditing.folds import load_folds
from auditor.baseline.fit import FLAG_PREDICTOR, Baseline
from auditor.errors import InputError, listing
from auditor.inputs.rows import shortened
from auditor.inputs.survey import SurveyedDataset
from auditor.records.evidence import Explanation
from auditor.records.result import Result
from auditor.records.rows import UNKNOWN, UNLABELLED, Encoded
from auditor.review.evidence import describe
from auditor.settings import Method, Settings
from auditor.workflow.reopen import load_result, recorded_settings, reopen_baseline, reopen_data


def explain(
    folder: Path, name: str, *, by_row: bool = False, data: str | None = None, baseline: str | None = None
) -> Explanation:
    result = load_result(folder)
    settings = recorded_settings(result)
    table = _find(folder, name, by_row)
    fitted, frame, encoded = _reencode(result, settings, folder, table["row"][0], data, baseline)
    label = table["label"][0]
    index = UNLABELLED if label is None else fitted.classes.index(label) if label in fitted.classes else UNKNOWN
    row = whole_rows(table, frame, np.array([index]), encoded, np.array([0]), redact=settings.redact)
    (evidence,) = describe(row.with_columns(group=pl.lit(""), queue=None), fitted, redact=settings.redact)

    scored, classes = fitted.scorer.score(encoded), np.array(fitted.classes, object)
    predictors = {f"{each.name}/{each.calibration}": each for each in fitted.predictors}
    p_values = predictors[FLAG_PREDICTOR].p_values(scored.knn)[0]
    return Explanation(
        evidence=evidence,
        alpha=result.alpha,
        p_values={classes[at]: p_values[at] for at in np.argsort(scored.knn[0], kind="stable")},
        sets={
            key: classes[each.sets(scored.of(each.name, each.gamma))[0]].tolist() for key, each in predictors.items()
        },
    )


def _find(folder: Path, name: str, by_row: bool) -> pl.DataFrame:
    column = "row" if by_row else "id"
    try:
        found = (
            pl.scan_parquet(folder / ROWS_FILE, glob=False)
            .filter(pl.col(column).cast(pl.String) == name)
            .head(9)
            .collect()
        )
    except (OSError, pl.exceptions.PolarsError):
        raise InputError(f"{folder / ROWS_FILE} is missing or damaged. Restore it, or run the audit again.") from None
    if found.is_empty():
        raise InputError(f'No audited row has the {column} "{name}". See the column {column} of {folder / ROWS_FILE}.')
    if found.height > 1:
        raise InputError(
            f'The id "{name}" is on the rows {listing(found["row"])}. Give one of those numbers, with --row.'
        )
    return found


def _reencode(
    result: Result, settings: Settings, folder: Path, row: int, data: str | None, baseline: str | None
) -> tuple[Baseline, pl.DataFrame, Encoded]:
    if frozen := reopen_baseline(result, folder, baseline):
        rows = SurveyedDataset(reopen_data(result, data)).row(row)
        encoding, fitted = frozen.load(settings)
        return fitted, shortened(rows.frame), encoding(rows)
    folds = load_folds(folder, [each.label for each in result.classes], settings.part(Method))
    fitted, own = folds.fit(int(folds.fold[folds.rows.frame["row"].index_of(row)]), settings.device)
    one = own.take((own.frame["row"] == row).to_numpy())
    return fitted, one.frame, one.encoded
