"""The files of an output folder: their manifest, the check that they are intact, and those that may change.

People fill in sheets and sign reports where they lie, and `report` renders again. No figure rests on those files.
"""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import polars as pl

from auditor.auditing.evidence.rows import EVIDENCE_FILE
from auditor.core.files import file_sha256, folder_hashes, has_hash, sha256_of
from auditor.core.messages import InputError
from auditor.core.progress import say
from auditor.core.records.base import MANIFEST_FILE, RENDERINGS_FILE, Manifest, Renderings, Source
from auditor.core.records.result import RESULT_FILE
from auditor.core.store import read_record, write_record, written_names
from auditor.report import words
from auditor.report.comparison import FLIPPED_FILE, TO_LABEL_FILE
from auditor.report.render import HTML_FILE, PDF_FILE

SHEET_FILE = "review.xlsx"
SHEET_SOURCES = {SHEET_FILE: EVIDENCE_FILE, TO_LABEL_FILE: FLIPPED_FILE}
"""Each sheet, and the table that its rows were taken from."""
ZIP_END, ZIP_END_BYTES = b"PK\x05\x06", 22
RESTORE = "Restore it, or run the audit again"


def original_name(name: str) -> str:
    """Return what a report is called once another rendering has taken its name."""
    return name.replace("report", "report-original")


RENDERED = (RENDERINGS_FILE, original_name(HTML_FILE), original_name(PDF_FILE))


def write_manifest(folder: Path, inputs: dict[str, Source], settings: object) -> None:
    manifest = Manifest(inputs=inputs, settings=sha256_of(settings), outputs=folder_hashes(folder))
    write_record(folder / MANIFEST_FILE, manifest)


def require_intact(
    folder: Path, names: Collection[str], remedy: str = f"{RESTORE}: a filled review sheet will still fit."
) -> None:
    """Refuse an audit folder unless these files, and the files in these subfolders, match its manifest."""
    outputs = read_record(folder / MANIFEST_FILE, Manifest, remedy).outputs
    for name in names:
        for file in [output for output in outputs if output.startswith(f"{name}/")] or [name]:
            if not has_hash(folder / file, outputs.get(file)):
                template = f"$path is missing, or has changed since the audit. {remedy}"
                raise InputError("audit_file_changed", template, path=folder / file)


def recorded_hashes(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Return the hashes of the files that the run wrote, and of those that `report` wrote later, if recorded."""
    written, rendered = {}, {}
    with suppress(InputError):
        written = read_record(folder / MANIFEST_FILE, Manifest, "").outputs
    with suppress(InputError):
        rendered = read_record(folder / RENDERINGS_FILE, Renderings, "").files
    return written, rendered


def keep_edited(out: Path, draft: Path, names: list[str]) -> None:
    """Copy into the draft each file that is about to be replaced, unless a record shows that it is untouched."""
    written, rendered = recorded_hashes(out)
    replaced = written_names(out, RESULT_FILE, names)
    for path in (out / name for name in names if name in replaced and (out / name).is_file()):
        sha256 = file_sha256(path)
        if sha256 not in (written.get(path.name), rendered.get(path.name)):
            kept = path.with_stem(f"{path.stem}-edited-{sha256[:8]}")
            shutil.copyfile(path, draft / kept.name)
            say(f"{path} may have been edited, and is kept as {kept.name}")


def is_rendering(folder: Path, name: str) -> bool:
    """Return whether this file is as `report` wrote it."""
    _, rendered = recorded_hashes(folder)
    return name in rendered and has_hash(folder / name, rendered[name])


def is_issued_sheet(folder: Path, name: str) -> bool:
    """Return whether this file is still a whole workbook of the folder's rows, whatever was filled in or sorted."""
    import fastexcel

    if name not in SHEET_SOURCES:
        return False
    try:
        content = (folder / name).read_bytes()
        issued_ids = set(map(words.one_line, pl.read_parquet(folder / SHEET_SOURCES[name], glob=False)["id"]))
        book = fastexcel.read_excel(content)
        tabs = [book.load_sheet(tab, header_row=None, dtypes="string").to_polars() for tab in book.sheet_names]
    except (OSError, fastexcel.FastExcelError, pl.exceptions.PolarsError):
        return False
    id_columns = [ids for tab in tabs for column in tab if (ids := _cells_under_id(column)) is not None]
    return content[-ZIP_END_BYTES:].startswith(ZIP_END) and any(ids <= issued_ids for ids in id_columns)


def _cells_under_id(column: pl.Series) -> set[str] | None:
    """Return the cells below the heading "id", or None if the column has no such heading."""
    cells = [words.one_line(cell) for cell in column.drop_nulls()]
    heading = next((index for index, cell in enumerate(cells) if cell.casefold() == "id"), None)
    return None if heading is None else set(cells[heading + 1 :]) - {""}
