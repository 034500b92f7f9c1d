"""From the settings to reference and calibration rows: the start of `calibrate`, `tune` and the fold modes alike."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.conformal.scorer import check_method
from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.records.rows import UNKNOWN
from auditor.core.settings import Settings
from auditor.core.thresholds import require_cuttable
from auditor.data.keys import RECOGNISABLE_SHARE, among, first_rows
from auditor.data.labelled import match_labels
from auditor.data.labels.agreement import check_agreement
from auditor.data.limits import refuse_overlap, require_reference_room, require_room
from auditor.data.survey import DataFile, open_trusted, with_classes
from auditor.data.tuning_rows import read_tuning_rows
from auditor.runner.baseline.multilabel.fit import for_several_labels
from auditor.runner.baseline.selection import EncodedRows, RowSelection, every_row, known_rows
from auditor.runner.baseline.split import halves, sampled
from auditor.runner.encoder.classes import find_classes, require_named_classes
from auditor.runner.encoder.encoding import Encoding, open_encoding

OpenEncoding = Callable[[Settings, list[str], list[DataFile]], Encoding]
SAMPLE_INSTEAD = "A sample of them calibrates as well."
STREAM_INSTEAD = "Make a baseline from a sample with `confide-audit calibrate`: a run from a baseline streams any size."


@dataclass(frozen=True)
class PreparedRows:
    """Rows that are read, checked and matched to the classes. `tune` narrows them before it encodes them."""

    classes: list[str]
    encoding: Encoding
    reference: RowSelection | None  # None in a fold mode without --reference
    calibration: RowSelection  # in the fold modes, every row of the audited file
    overlap: int | None  # calibration rows that are reference rows too; None if that cannot be seen
    vouched: Collection[str] | None  # labels that may look exchanged; None if all may, since they are under audit

    def encode(self, rows: RowSelection) -> EncodedRows:
        """Labels under which a model does no better than chance are refused here, once its predictions are known."""
        encoded = rows.encode(self.encoding)
        file, answers = rows.data.file, encoded.encoded.answers
        if answers is not None:
            _require_answers(encoded.frame["answer"].filter(answers < 0), len(answers), self.classes, file.name)
        elif not encoded.encoded.logits.shape[1]:
            return encoded
        written, labels = encoded.frame["label"], encoded.labels
        if file.dataset.multi_label:  # the rows with just one label tell
            places = written.list.first().replace_strict(self.classes, range(len(self.classes)), default=UNKNOWN)
            written, labels = written.list.first(), np.where(written.list.len().fill_null(0) == 1, places, UNKNOWN)
        check_agreement(
            written,
            labels,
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
        strata = np.zeros_like(data.labels) if data.dataset.multi_label else data.labels
        return self.reference.only(sampled(data.keys, strata, self.reference.mask, most, self.encoding.method.k))

    def encode_reference(self) -> EncodedRows:
        rows = self.reference_sample(self.encoding.method.max_reference)
        check_method(self.encoding.method, len(rows), len(self.classes))
        return self.encode(rows)


def prepare(
    settings: Settings,
    folded: DataFile | None = None,
    *,
    open_encoding: OpenEncoding = open_encoding,
    held_whole: bool = True,
) -> PreparedRows:
    """All that can be refused is refused before the model is opened, or else before any row is encoded.

    `folded` is an audited file that calibrates itself. Files that are not `held_whole` may have any size.
    """
    if settings.multi_label:
        settings = _for_several_labels(settings)
    files = [folded or open_trusted(settings.calibration, settings)]
    if settings.reference is not None:
        files.insert(0, open_trusted(settings.reference, with_classes(settings, files[0].scored_classes), "reference"))
    too_large = STREAM_INSTEAD if folded else SAMPLE_INSTEAD
    if held_whole:
        require_room(files[-1], 1, too_large)
        require_reference_room(files[0], settings)
    classes = find_classes(settings, files[-1])
    if held_whole:
        require_room(files[-1], len(classes), too_large)
    require_named_classes(settings, classes)
    require_cuttable(settings.threshold, classes, settings.source, multi_label=settings.multi_label)
    check_method(settings, files[0].dataset.rows, len(classes))

    encoding = open_encoding(settings, classes, files)
    *given, data = (match_labels(file, classes, settings, encoding) for file in files)
    calibration = every_row(data) if folded else known_rows(data, "calibration")
    neighbours = known_rows(given[0], "reference") if given else None
    if not folded:
        if neighbours is None:
            neighbours, calibration = halves(calibration)
        calibration = _without_tuning_rows(calibration, settings.tuned_on)
    overlap = None if neighbours is None else _overlap(neighbours, calibration, folded=bool(folded))
    vouched = None if folded and not settings.logits_column else list(settings.label_map)
    return PreparedRows(data.shown_classes, encoding, neighbours, calibration, overlap, vouched)


def _for_several_labels(settings: Settings) -> Settings:
    if settings.source.kind not in ("model", "logged_scores"):
        raise InputError(
            "--multi-label needs a score for each label. Give --model or --logits-column. Lists of labels that "
            "production logged go beside those, with --prediction-column."
        )
    method = for_several_labels(settings, chosen="predictors" in settings.model_fields_set)
    return settings.model_copy(update={"predictors": method.predictors})


def _require_answers(strays: pl.Series, rows: int, classes: list[str], file: str) -> None:
    if 2 * len(strays) > rows:
        commonest = strays.fill_null("").value_counts().sort("count", "answer", descending=[True, False])["answer"]
        raise InputError(
            f"{file}: {len(strays):,} of {rows:,} answers match no class, such as {listing(commonest.head(3))}. The "
            f"classes are: {listing(classes)}. Map them with --label-map answer=class, or name another column with "
            "--answer-column."
        )


def _without_tuning_rows(rows: RowSelection, record: str | None) -> RowSelection:
    name, tuned = rows.data.file.name, rows.mask & among(rows.data.keys, read_tuning_rows(record))
    if tuned.any():
        rows = rows.only(
            ~tuned, f"{name}: {tuned.sum():,} rows were used for tuning, so they are left out of calibration."
        )
    if not len(rows):
        raise InputError(f"{name} has no rows left to calibrate with. Give --calibration more rows.")
    return rows


def _overlap(reference: RowSelection, calibration: RowSelection, *, folded: bool) -> int | None:
    file, keys = calibration.data.file, calibration.keys
    if not file.survey.has_texts and (folded or first_rows(keys).mean() < RECOGNISABLE_SHARE):
        return None
    shared = int(among(keys, np.unique(reference.keys)).sum())
    rows, step = (f"rows of {file.name}", "Audit") if folded else ("calibration rows", "Give --calibration")
    refuse_overlap(shared, len(keys), f"{rows} are reference rows too", f"{step} rows that the model never trained on.")
    return shared
