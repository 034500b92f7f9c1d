"""Reads the reference and calibration rows: the first step of `calibrate`, `tune` and cross-validation."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from auditor.conformal.scorer import check_method
from auditor.core.messages import InputError, Message, RowText
from auditor.core.records.near_duplicates import ReferenceGap
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.core.thresholds import require_valid_thresholds
from auditor.data.calibration_file import open_calibration
from auditor.data.calibration_weights import weigh_calibration
from auditor.data.keys import RECOGNISABLE_SHARE, among, first_rows, read_tuning_rows
from auditor.data.labelled import LabelledFile, match_labels
from auditor.data.labels.agreement import check_agreement
from auditor.data.limits import refuse_overlap, require_fits_in_memory, require_reference_size
from auditor.data.near_duplicates.search import reference_texts
from auditor.data.opening import open_trusted, with_classes
from auditor.data.survey import DataFile
from auditor.runner.baseline.selection import EncodedRows, RowSelection, every_row, halves, stratified_sample
from auditor.runner.encoder.classes import find_classes, require_named_classes
from auditor.runner.encoder.encoding import Encoding, open_encoding
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.row_cache import VectorCache
from auditor.runner.task import Task, task_of

OpenEncoding = Callable[[RunPlan, list[str], list[DataFile]], Encoding]
SAMPLE_INSTEAD = "A sample of them calibrates as well."
STREAM_INSTEAD = "Make a baseline from a sample with `confide-audit calibrate`: a run from a baseline streams any size."


@dataclass(frozen=True)
class PreparedRows:
    """Rows that are read, checked and matched to the classes. `tune` narrows them before it encodes them."""

    task: Task
    classes: list[str]
    encoding: Encoding
    reference: RowSelection | None  # None in cross-validation without --reference
    calibration: RowSelection  # in cross-validation, every row of the audited file
    blanks: RowSelection  # rows that were drawn as the calibration rows were, and have no label
    overlap: int | None  # calibration rows that are reference rows too; None if that cannot be seen
    vouched: Collection[str] | None  # labels that may look exchanged; None if all may, since they are under audit
    cache: VectorCache | None = None

    def with_model(self, model: OnnxEncoder) -> "PreparedRows":
        encoding = replace(self.encoding, model=model)
        return replace(self, encoding=encoding, cache=VectorCache(encoding) if self.cache else None)

    def encode(self, rows: RowSelection) -> EncodedRows:
        """Return the encoded rows. Refuse labels under which the model does no better than chance."""
        encoded = rows.encode(self.cache or self.encoding)
        file, answers = rows.data.file, encoded.encoded.answers
        if answers is not None:
            _refuse_unmatched_answers(
                encoded.frame["answer"].filter(answers < 0), len(answers), self.classes, file.name
            )
        elif not encoded.encoded.logits.shape[1]:
            return encoded
        check_agreement(
            *self.task.sole_labels(encoded, self.classes),
            encoded.encoded.predicted if answers is None else answers,
            self.classes,
            file=file.name,
            by_position=bool(file.dataset.scores and not file.scored_classes),
            vouched=self.vouched,
        )
        return encoded

    def reference_sample(self, most: int | None) -> RowSelection:
        assert self.reference is not None
        data = self.reference.data
        strata = self.task.strata(data.labels)
        sampled = stratified_sample(data.keys, strata, self.reference.mask, most, self.encoding.method.k)
        return self.reference.only(sampled)

    def reference_texts(self) -> pl.DataFrame | ReferenceGap:
        """Return the training rows to search for near duplicates. Half of the calibration file is no training data."""
        if self.reference is None or self.reference.data is self.calibration.data:
            return "no_reference"
        return reference_texts(self.reference.data, self.reference.order)

    def encode_reference(self) -> EncodedRows:
        rows = self.reference_sample(self.encoding.method.max_reference)
        check_method(self.encoding.method, len(rows), len(self.classes))
        return self.encode(rows)


def prepare(
    plan: RunPlan,
    folded: DataFile | None = None,
    *,
    open_encoding: OpenEncoding = open_encoding,
    held_whole: bool = True,
    cached: bool = False,
) -> PreparedRows:
    """Return the rows, checked. Bad input is refused before the model is opened, or else before any is encoded.

    `folded` is an audited file that calibrates itself. Files that are not `held_whole` may have any size.
    If `cached`, the model's outputs are kept between runs, unless the plan is redacted.
    """
    task = task_of(plan)
    if plan.source.kind not in task.sources:
        raise InputError(
            "multi_label_without_scores",
            "--multi-label needs a score for each label. Give --model or --logits-column. Lists of labels that "
            "production logged go beside those, with --prediction-column.",
        )
    files = [folded or open_calibration(plan)]
    if plan.reference is not None:
        files.insert(0, open_trusted(plan.reference, with_classes(plan, files[0].scored_classes), "reference"))
    too_large = STREAM_INSTEAD if folded else SAMPLE_INSTEAD
    is_sampled = not folded and bool(files[-1].label_files or "weight" in files[-1].dataset.columns)
    labelled = files[-1].label_values.total() if is_sampled else None
    if held_whole:
        require_fits_in_memory(files[-1], 1, too_large, labelled)
        require_reference_size(files[0], plan)
    classes = find_classes(plan, files[-1])
    if held_whole:
        require_fits_in_memory(files[-1], len(classes), too_large, labelled)
    require_named_classes(plan, classes)
    require_valid_thresholds(plan.threshold, classes, plan.source, multi_label=plan.multi_label)
    check_method(plan, files[0].dataset.rows, len(classes))

    encoding = open_encoding(plan, classes, files)
    *reference_data, data = (match_labels(file, classes, plan, encoding) for file in files)
    calibration, blanks = every_row(data), every_row(data).only(data.labels == UNLABELLED)
    if is_sampled and (design := weigh_calibration(data)):
        _require_labels(data, "calibration", (data.labels >= 0) & (design.weights > 0))
        notes = [*data.notes, *task.notes_on_unknown_labels(data, "calibration"), *design.notes]
        notes = [note for note in notes if note.kind != "labels_joined"]  # each audit would repeat a year of those
        calibration = RowSelection(data, design.weights > 0, notes, design.weights)
        blanks = replace(calibration, mask=design.blanks)
    elif not folded:
        calibration = _known_rows(data, "calibration", task)
    reference = _known_rows(reference_data[0], "reference", task) if reference_data else None
    if not folded:
        if reference is None:
            reference, calibration = halves(calibration)
        calibration = _without_tuning_rows(calibration, plan.tuned_on)
    overlap = None if reference is None else _checked_overlap(reference, calibration, folded=bool(folded))
    vouched = None if folded and not plan.logits_column else list(plan.label_map)
    cache = VectorCache(encoding) if cached and encoding.model and not plan.redact else None
    return PreparedRows(task, data.shown_classes, encoding, reference, calibration, blanks, overlap, vouched, cache)


def _known_rows(data: LabelledFile, role: str, task: Task) -> RowSelection:
    """Return the rows that can serve as `role` rows: those whose label is a class."""
    name, known = data.file.name, data.labels >= 0
    _require_labels(data, role, known)
    notes = task.notes_on_unknown_labels(data, role)
    if not known.all():
        unknown = " (the model lacks $labels)" if (data.labels == UNKNOWN).any() else ""
        template = f"{name}: {(~known).sum():,} {role} rows without a usable label were left out{unknown}."
        notes.append(Message("rows_left_out", template, labels=RowText(*data.unknown)))
    return every_row(data).only(known, *notes)


def _require_labels(data: LabelledFile, role: str, usable: Array) -> None:
    if not usable.any():
        template = f"{data.file.name} has no labels, and {role} rows need them. Fill them in, or give --label-column."
        raise InputError("no_labels", template)


def _refuse_unmatched_answers(unmatched: pl.Series, rows: int, classes: list[str], file: str) -> None:
    """Refuse the file if most of its logged predictions match no class."""
    if 2 * len(unmatched) > rows:
        commonest = unmatched.fill_null("").value_counts().sort("count", "answer", descending=[True, False])["answer"]
        raise InputError(
            "answers_match_no_class",
            f"{file}: {len(unmatched):,} of {rows:,} answers match no class, such as $answers. The classes are: "
            "$classes. Map them with --label-map answer=class, or name another column with --answer-column.",
            answers=RowText(*commonest.head(3)),
            classes=RowText(*classes),
        )


def _without_tuning_rows(rows: RowSelection, record: str | None) -> RowSelection:
    name, tuned = rows.data.file.name, rows.mask & among(rows.data.keys, read_tuning_rows(record))
    if tuned.any():
        text = f"{name}: {tuned.sum():,} rows were used for tuning, so they are left out of calibration."
        rows = rows.only(~tuned, Message("tuning_rows_left_out", text))
    if not len(rows.uniform()):
        template = f"{name} has no rows left to calibrate with. Give --calibration more rows."
        raise InputError("no_calibration_rows", template)
    return rows


def _checked_overlap(reference: RowSelection, calibration: RowSelection, *, folded: bool) -> int | None:
    """Count the calibration rows that are reference rows too, and refuse too many. Return None if it cannot tell."""
    file, keys = calibration.data.file, calibration.keys
    if not file.survey.has_texts and (folded or first_rows(keys).mean() < RECOGNISABLE_SHARE):
        return None
    shared = int(among(keys, np.unique(reference.keys)).sum())
    rows, step = (f"rows of {file.name}", "Audit") if folded else ("calibration rows", "Give --calibration")
    refuse_overlap(shared, len(keys), f"{rows} are reference rows too", f"{step} rows that the model never trained on.")
    return shared
