"""What every sheet from `sample` has in common: its checks, its marks and its instructions."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl
from polars.datatypes import DataType

from auditor.core.files import sha256_of
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import RECHECK_FORMAT, SAMPLE_FORMAT, SampleMark
from auditor.core.settings import AuditedColumns
from auditor.data.keys import texts_hash
from auditor.data.labelled import LabelledFile
from auditor.data.labels.design import sheet_order
from auditor.data.labels.label_file import read_label_file
from auditor.data.survey import DataFile
from auditor.report.sheets.label_sheet import ENDINGS, fill_instruction, was_saved_again, write_label_sheet

MAX_ROWS = 100_000
SHEET_COLUMNS = ("id", "text", "text_pair", "label", "weight", "sample")


def write_sample(
    file: DataFile,
    numbers: Array,
    weights: Array,
    labelled_before: Array,
    label_type: DataType,
    classes: list[str],
    out: Path,
    first_labels: Sequence[str] | None = None,
) -> list[str]:
    """Write these rows in random order, and return the instructions. Only a recheck has hashes of `first_labels`."""
    keys, is_recheck = file.survey.keys, first_labels is not None
    mark = SampleMark(
        format=RECHECK_FORMAT if is_recheck else SAMPLE_FORMAT,
        texts=texts_hash(keys),
        draw=sha256_of(texts_hash(keys[numbers]))[:8],
        labelled_before=int(labelled_before.sum()),
        drawn=len(numbers),
        labelled_texts=texts_hash(keys[labelled_before]),
        is_recheck=is_recheck,
    )
    order = sheet_order(keys[numbers])
    marks = [
        mark.of_row(position, int(keys[numbers[index]]), first_labels[index] if first_labels else None)
        for position, index in enumerate(order.tolist())
    ]
    sheet = file.shown_texts(numbers).drop("row")[order]
    sheet = sheet.with_columns(label=pl.lit(None, label_type), weight=weights[order], sample=pl.Series(marks))
    write_label_sheet(sheet, classes, out)
    lines = [
        f"Work from the top down, skip no row, and keep the other columns. {fill_instruction(sheet, classes, out)}"
    ]
    if np.ptp(weights) > 1e-9 * weights.max() and out.suffix.lower() != ".xlsx":
        lines.append('Hide the column "weight" from those who label: it hints at the prediction.')
    return lines


def require_valid_request(rows: int, out: Path) -> None:
    if not 0 < rows <= MAX_ROWS:
        raise InputError("bad_sample_size", f"--rows cannot be {rows:,}: choose from 1 to {MAX_ROWS:,}.")
    if out.suffix.lower() not in ENDINGS:
        template = f"$out: give --out a name that ends in {', '.join(ENDINGS[:-1])} or {ENDINGS[-1]}."
        raise InputError("output_format", template, out=out)
    if out.exists() and not _is_untouched_sample(out):
        template = "$out exists, and is not an unchanged sample from this command. Give --out another name."
        raise InputError("output_exists", template, out=out)


def _is_untouched_sample(path: Path) -> bool:
    with suppress(InputError, BadZipFile):
        sheet = read_label_file(path, AuditedColumns())
        whole = sheet.mark is not None and sheet.mark.drawn == sheet.table.rows
        unfilled = set(sheet.table.names) <= set(SHEET_COLUMNS) and not sheet.rows["label"].count()
        return whole and unfilled and not (path.suffix.lower() == ".xlsx" and was_saved_again(path))
    return False


def require_unique_ids(data: LabelledFile) -> None:
    if repeated := data.survey.repeated_ids:
        raise InputError(
            "repeated_ids",
            f"{data.file.name}: {count(repeated, 'row repeats', 'rows repeat')} an earlier row's id, so labels could "
            "not be joined back. Name a column of unique ids with --id-column, or give --id-column '' to use row "
            "numbers.",
        )
