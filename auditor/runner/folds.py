"""A file without calibration rows: each fifth is audited against a baseline fitted on the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from auditor.conformal.scorer import check_method
from auditor.core.errors import InputError
from auditor.core.progress import progress
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.core.settings import Method, Settings
from auditor.core.thresholds import AUTO
from auditor.data.groups import find_groups
from auditor.data.keys import DISTINCT_SHARE, among, first_rows
from auditor.data.limits import require_room
from auditor.data.survey import DataFile
from auditor.data.texts import text_starts
from auditor.data.tuning_rows import read_tuning_rows
from auditor.runner.audited import AuditedFile
from auditor.runner.baseline.fit import Baseline, fit
from auditor.runner.baseline.multilabel.choosing import with_thresholds
from auditor.runner.baseline.multilabel.fit import AnyBaseline, fit_several
from auditor.runner.baseline.prepare import STREAM_INSTEAD, prepare
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.split import sampled
from auditor.runner.encoder.head import head_logits
from auditor.runner.encoder.recognition import head_cautions
from auditor.runner.scored import EncodedPart, ScoredFile
from auditor.runner.shard import Shard, score_shard
from auditor.runner.table_writer import TableWriter, to_arrow
from auditor.stats.table import ROWS_FILE, RowTable

FOLDS, FOLDS_FOLDER = 5, "folds"
CHOSEN_HERE = "The threshold was chosen on these same rows. The rules hold, but the figures are slightly optimistic."


@dataclass(frozen=True)
class Folds:
    rows: EncodedRows
    reference: EncodedRows | None
    reference_keys: Array | None
    classes: list[str]
    method: Method
    tuned: Array  # rows that may not calibrate: they chose the settings, or are not in the fair subsample
    groups: Array | None = None  # a key that the rows of one conversation share

    @property
    def multi_label(self) -> bool:
        return self.rows.frame.schema["label"] == pl.List

    @cached_property
    def fold(self) -> Array:
        """Equal texts share a fold, as do a group's rows. Rounded logits without texts are dealt round instead."""
        keys = self.rows.keys
        if self.groups is not None:
            return np.asarray(self.groups % FOLDS, np.int64)
        coarse = self.rows.frame["text"].is_null().all() and first_rows(keys).mean() < DISTINCT_SHARE
        return np.asarray((np.arange(len(keys)) if coarse else keys) % FOLDS, np.int64)

    def fit(self, fold: int, device: str) -> tuple[AnyBaseline, EncodedRows]:
        """The baseline for a fold, and the fold's rows."""
        rows, others = self.rows, (self.rows.labels >= 0) & (self.fold != fold)
        calibration, reference = others & ~self.tuned, self.reference
        if reference is None:
            after = (self.fold - fold) % FOLDS
            calibration &= after == after[calibration].min(initial=FOLDS)
            strata = np.zeros_like(rows.labels) if self.multi_label else rows.labels
            kept = sampled(rows.keys, strata, others & ~calibration, self.method.max_reference, self.method.k)
        if not calibration.any() or (reference is None and not kept.any()):
            raise InputError(
                f"The file has {(rows.labels >= 0).sum():,} labelled rows, too few to audit it by cross-validation. "
                "Give a file with more different texts, or give --baseline."
            )
        if reference is None:
            if not rows.encoded.logits.shape[1] and rows.encoded.answers is None:
                vectors = rows.encoded.vectors
                assert vectors is not None
                rows = rows.with_logits(head_logits(vectors[kept], rows.labels[kept], len(self.classes), vectors))
            reference = rows.take(kept)
        trusted = rows.take(calibration)
        baseline = (fit_several if self.multi_label else fit)(
            reference, trusted, self.classes, self.method, device, noisy=True, reference_keys=self.reference_keys
        )
        own = rows.take(self.fold == fold)
        head = baseline.answer_head if isinstance(baseline, Baseline) else {}
        return baseline, own.with_answer_head(head) if head else own


def in_folds(file: DataFile, settings: Settings, draft: Path) -> ScoredFile:
    """Write rows.parquet into the draft, and, unless they are redacted, the encoded rows for `explain`."""
    with_model = settings.source.kind != "none"
    _require_foldable(file, settings, with_model)
    prepared = prepare(settings, file)
    neighbours, encoding = prepared.reference, prepared.encoding
    audited = AuditedFile.of(prepared.calibration.data, None, settings)
    if not neighbours:
        check_method(settings, file.dataset.rows * (FOLDS - 2) // FOLDS or 1, len(prepared.classes))
    rows = prepared.encode(prepared.calibration)
    uniform = audited.weights["in_uniform_subsample"][rows.frame["row"].to_numpy()]
    chosen_on = rows.take(uniform & (rows.labels >= 0)) if AUTO in settings.threshold else rows
    method, unserved = with_thresholds(encoding.method, chosen_on, prepared.classes, settings)
    groups = find_groups(file) if settings.group_folds else None
    folds = Folds(
        rows=rows,
        reference=prepared.encode_reference() if neighbours else None,
        reference_keys=neighbours.keys if neighbours else None,
        classes=prepared.classes,
        method=method,
        tuned=among(rows.keys, read_tuning_rows(settings.tuned_on)) | ~uniform,
        groups=groups.keys[rows.frame["row"].to_numpy()] if groups else None,
    )
    if file.disclosure.shows_text:  # a row's hash or vector confirms a guessed text
        _save(folds, draft / FOLDS_FOLDER)
    fitted, parts = [], []
    with progress("Scoring five folds", len(rows)) as advance:
        for fold in np.unique(folds.fold):
            baseline, own = folds.fit(fold, settings.device)
            numbers = own.frame["row"].to_numpy()
            facts = audited.facts(numbers, own.frame, audited.repeats(baseline, numbers))
            parts.append(score_shard(Shard(Rows(0, own.frame), own.labels, facts), own.encoded, baseline, settings))
            fitted.append((baseline, own))
            advance(len(own))
    with TableWriter(draft / ROWS_FILE) as writer:
        for part in pl.concat(parts).sort("row").iter_slices(file.shard_rows):
            writer.write(to_arrow(part))
    baselines = [baseline for baseline, _ in fitted]
    return ScoredFile(
        data=audited,
        table=RowTable(draft / ROWS_FILE, prepared.classes, list(baselines[0].method.predictors)),
        mode="folds" if with_model else "labels",
        baselines=baselines,
        encode_again=partial(rows_of_folds, fitted),
        provider=(encoding.model or baselines[0].scorer).provider,
        precision=encoding.precision,
        text_limit=encoding.text_limit,
        overlap=prepared.overlap,
        notes=[*audited.notes, *(neighbours.notes if neighbours else ()), *([groups.note] if groups else ())],
        model=encoding.model_source,
        reference=neighbours.data.dataset.source if neighbours else None,
        cautions=[CHOSEN_HERE] * (AUTO in settings.threshold) + unserved + head_cautions(settings),
    )


def rows_of_folds(fitted: list[tuple[AnyBaseline, EncodedRows]], numbers: Array) -> Iterator[EncodedPart]:
    for baseline, rows in fitted:
        if len(own := rows.take(np.isin(rows.frame["row"].to_numpy(), numbers))):
            yield baseline, own.frame, own.encoded


def _require_foldable(file: DataFile, settings: Settings, with_model: bool) -> None:
    require_room(file, 1, STREAM_INSTEAD)  # before the survey, which reads every row
    if not file.label_counts:
        raise InputError(
            f"{file.name} has no labels, so nothing can be calibrated on it. "
            "Name its labels with --label-column, or give --baseline, or --model and --calibration."
        )
    if settings.max_error:
        raise InputError(
            "--max-error needs separate calibration rows. Give --calibration or --baseline, or leave it out."
        )
    if not with_model and (settings.reference is not None or settings.layer == "softmax"):
        option = "--layer softmax" if settings.reference is None else "--reference"
        raise InputError(f"{option} needs a model. Give --model or --logits-column.")


def _save(folds: Folds, folder: Path) -> None:
    folder.mkdir()
    for name, rows in {"rows": folds.rows, "reference": folds.reference}.items():
        if rows:
            rows.frame.write_parquet(folder / f"{name}.parquet")
            arrays = {key: array for key, array in vars(rows.encoded).items() if array is not None and key != "texts"}
            np.savez(folder / f"{name}.npz", allow_pickle=False, keys=rows.keys, labels=rows.labels, **arrays)
    np.save(folder / "tuned.npy", folds.tuned)
    if folds.groups is not None:
        np.save(folder / "groups.npy", folds.groups)


def load_folds(folder: Path, classes: list[str], method: Method) -> Folds:
    def load(name: str) -> EncodedRows:
        with np.load(folder / FOLDS_FOLDER / f"{name}.npz", allow_pickle=False) as saved:
            arrays = dict(saved)
        frame = pl.read_parquet(folder / FOLDS_FOLDER / f"{name}.parquet", glob=False)
        return EncodedRows(frame, arrays.pop("keys"), arrays.pop("labels"), Encoded(**arrays, texts=text_starts(frame)))

    reference = load("reference") if (folder / FOLDS_FOLDER / "reference.npz").exists() else None
    groups = np.load(path) if (path := folder / FOLDS_FOLDER / "groups.npy").exists() else None
    return Folds(load("rows"), reference, None, classes, method, np.load(folder / FOLDS_FOLDER / "tuned.npy"), groups)
