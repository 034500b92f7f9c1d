"""Opens the calibration rows: a plain file, filled sheets from `sample`, or data files with their sheets joined."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, quoted, suggest_nearest_in_file
from auditor.core.records.rows import Array
from auditor.core.records.sample import SampleMark, sheet_position
from auditor.core.settings import AuditedColumns, Columns, RunPlan
from auditor.data.columns.tool_columns import imported_columns
from auditor.data.files.dataset import open_dataset, open_table
from auditor.data.files.locations import find_files
from auditor.data.files.nested import Header
from auditor.data.files.splits import SplitRequest
from auditor.data.files.values import as_name
from auditor.data.keys import texts_hash
from auditor.data.labels.joined import join_labels
from auditor.data.labels.label_file import LabelFile, read_label_file, require_known_format
from auditor.data.labels.records import LabelRecords
from auditor.data.labels.unanimity import unanimous
from auditor.data.survey import DataFile

WITH_THEIR_DATA = (
    "Run `confide-audit calibrate` with the files that the sheets were drawn from as --calibration, and the sheets as "
    "--labels. Each may be a glob or a folder."
)


@dataclass(frozen=True, kw_only=True)
class FilledSheets(DataFile):
    """Rows that are sheets from `sample` themselves, in any number of files. Copies of one sheet vote."""

    mark_column: str

    @cached_property
    def mark_texts(self) -> list[str]:
        column = pl.concat(map(as_name, self.dataset.column_pieces(self.mark_column))).fill_null("")
        return list(self.dataset.without_merged_rows(column.str.strip_chars().str.to_lowercase().to_numpy()))

    @cached_property
    def marks(self) -> list[SampleMark | None]:
        return list(map(SampleMark.parse, self.mark_texts))

    @cached_property
    def first_copies(self) -> Array:
        """For each row, the first that is the same row of the same sheet. Ids may repeat between sheets."""
        first: dict[object, int] = {}
        rows = []
        for row, (mark, text, row_id) in enumerate(
            zip(self.marks, self.mark_texts, pl.concat(self.dataset.ids()), strict=True)
        ):
            identity = (text, row_id) if sheet_position(text) is None else text
            rows.append(first.setdefault(identity, row) if mark else row)
        return np.array(rows, np.uint32)

    @property
    def label_table(self) -> list[LabelRecords]:
        """The sheets' records. Those of all copies of a row belong to the first, and the other copies are blank."""
        records, first = self.survey.labels, self.first_copies
        if not records.annotators:  # each copy is another person's
            copy = pl.Series("row", first).to_frame().select(pl.int_range(pl.len()).over("row")).to_numpy()[:, 0]
            records = replace(records, annotator=records.annotator + copy[records.row] * len(records.all_annotators))
        n_records, later = len(records.row), np.flatnonzero(first[records.row] != records.row)
        table = records.take(np.append(np.arange(n_records), later))
        table.row[later] = first[records.row[later]]
        table.value[n_records:] = 0
        return [table.take(np.argsort(table.row, kind="stable"))]


@dataclass(frozen=True, kw_only=True)
class SampledPeriods(DataFile):
    """Data files with labels joined to them. A sheet from `sample` is joined to the file that it was drawn from."""

    options: AuditedColumns
    split: SplitRequest
    has_rechecks: bool

    @cached_property
    def periods(self) -> dict[str, tuple[str, slice]]:
        """The name and the rows of each file, and of all together, by the hash that a sample of them carries."""
        sizes, keys = self.dataset.rows_by_file, self.survey.keys
        ends = np.cumsum([0, *sizes.values()]).tolist()
        spans = [*zip(sizes, map(slice, ends, ends[1:]), strict=True), (self.dataset.name, slice(0, len(keys)))]
        return {texts_hash(keys[rows]): (name, rows) for name, rows in spans}

    @cached_property
    def joined_rows(self) -> list[Array]:
        keys, labelled = self.survey.keys, unanimous(self.survey.labels).value > 0
        by_period: dict[str, list[int]] = {}
        for index, file in enumerate(self.label_files):
            if file.mark and file.mark.texts not in self.periods:
                raise InputError(
                    "sample_of_other_rows",
                    f"{file.source.name} is a sample of none of the files of {self.name}. Give --calibration each "
                    "file that a sheet was drawn from, with the same text columns and no rows added or removed. Rows "
                    "without texts are known by their scores, so for another model's, add those to the sheets by id, "
                    "and give the sheets as --calibration.",
                )
            by_period.setdefault(file.mark.texts if file.mark else texts_hash(keys), []).append(index)
        joined: dict[int, Array] = {}
        for period, indices in by_period.items():
            name, rows = self.periods[period]
            data = self.dataset
            if name != data.name:
                data = open_dataset(name, self.options, self.split, slices_optional=True, label_optional=True)
            found = join_labels([self.label_files[index] for index in indices], data, keys[rows], labelled[rows])
            joined |= {index: rows.start + numbers for index, numbers in zip(indices, found, strict=True)}
        return [joined[index] for index in range(len(self.label_files))]


def open_calibration(plan: RunPlan) -> DataFile:
    """Return the calibration rows, with any weights and joined labels that the plan or their own marks declare."""
    split, named = _split(plan), plan.calibration_weight_column
    options = plan.part(AuditedColumns).changed(labels=plan.calibration_labels, weight_column=named, stratum_column="")
    files = [read_label_file(each, options) for source in options.labels for each in _each_file(source)]
    header = _header(plan)
    mark_column = None if files else _mark_column(header)
    if any("weight" in file.rows for file in files):
        named = None
    elif named and not header.find(named):
        template = "$file has no column $column to weight the calibration rows by. $advice"
        advice = suggest_nearest_in_file(named, header.columns)
        raise InputError("no_such_column", template, file=header.file, column=quoted(named), advice=advice)
    elif mark_column and not (named := named or next(iter(imported_columns(header, "weight")), None)):
        template = '$file is a sample without its column "weight", which its labels need. Put that back.'
        raise InputError("sample_without_weights", template, file=header.file)

    has_rechecks = _are_rechecks([file.mark for file in files], ", ".join(map(_name_of, options.labels)))
    options = options.changed(weight_column=named or "", label_column="" if has_rechecks else options.label_column)
    is_joined = bool(files and options.label_column)
    dataset = open_dataset(plan.calibration, options, split, slices_optional=True, label_optional=is_joined)
    disclosure = Disclosure.of(plan)
    if files:
        files = list(map(_as_first_labels, files))
        return SampledPeriods(dataset, files, disclosure, options=options, split=split, has_rechecks=has_rechecks)
    if not mark_column:
        return DataFile(dataset, (), disclosure)
    sheets = FilledSheets(dataset, (), disclosure, mark_column=mark_column)
    for mark in filter(None, set(sheets.marks)):
        require_known_format(mark, sheets.name)
    _are_rechecks(sheets.marks, sheets.name)
    return sheets


def require_model_inputs(plan: RunPlan) -> None:
    """Refuse sheets from `sample` that lack what the model needs: its logged outputs, or the texts to run it on."""
    try:
        if plan.calibration is None or plan.calibration_labels or not _mark_column(header := _header(plan)):
            return
    except InputError:  # it is refused later, when it is read in full
        return
    logged = [name for name in (plan.logits_column, plan.answer_column) if name]
    if any(not header.find_list(name) for name in logged):
        fault = "hold no logged outputs of the model"
    elif not plan.logits_column and "text" in header.columns and not header.first_values(["text"])[0].count():
        fault = "are redacted, and hold no texts"
    else:
        return
    template = f"The sheets in $file {fault}. {WITH_THEIR_DATA}"
    raise InputError("sheets_lack_model_inputs", template, file=header.file)


def _split(plan: RunPlan) -> SplitRequest:
    return SplitRequest("calibration", plan.split, redact=plan.redact)


def _header(plan: RunPlan) -> Header:
    return open_table(plan.calibration, plan.part(Columns), lambda _: {}, _split(plan)).header


def _mark_column(header: Header) -> str | None:
    """Return the column `sample`, if it holds the marks of a sheet. It may also hold something else."""
    for name in imported_columns(header, "sample"):
        texts = (piece for (piece,) in header.pieces([name]) if piece.dtype in (pl.String, pl.Categorical, pl.Enum))
        if any(SampleMark.parse(text) for piece in texts for text in piece.unique()):
            return name
    return None


def _each_file(source: object) -> list[object]:
    """Return each file of a glob or a folder, since each may be a sheet of its own."""
    return [file.name for file in find_files(source).files] if isinstance(source, str) else [source]


def _name_of(source: object) -> str:
    return source if isinstance(source, str) else "the table"


def _are_rechecks(marks: list[SampleMark | None], name: str) -> bool:
    """Return whether the sheets are rechecks, and refuse a set of them that cannot be weighted."""
    rechecks = [mark for mark in marks if mark and mark.is_recheck]
    if rechecks and len(rechecks) < len(marks):
        raise InputError(
            "rechecks_beside_first_labels",
            f"{name}: there are both rechecks and first labels. Either kind stands for the whole of its file, so "
            "together they would count rows twice. Give only the first labels, or only the rechecks.",
        )
    if any(mark.labelled_before for mark in rechecks):
        raise InputError(
            "further_recheck",
            f"{name}: a recheck was drawn after another of the same audit, and only that audit can combine the two. "
            "Give only each audit's first recheck, which stands for the whole of its file.",
        )
    return bool(rechecks)


def _as_first_labels(file: LabelFile) -> LabelFile:
    """Return a recheck as an ordinary sample. Its weights are those of both phases, so it needs no first labels."""
    return replace(file, mark=file.mark._replace(is_recheck=False)) if file.mark else file
