"""A file without calibration rows: each fifth is audited against a baseline fitted on the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.files import ROWS_FILE, AuditedFile, ScoredFile
from auditor.auditing.shard import audit_shard
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.fit import Baseline, fit
from auditor.baseline.prepare import STREAM_INSTEAD, prepare
from auditor.conformal import rank
from auditor.encoder.head import head_logits
from auditor.errors import InputError
from auditor.inputs.keys import DISTINCT_SHARE, among, first_rows
from auditor.inputs.limits import require_room
from auditor.inputs.rows import EncodedRows, text_starts
from auditor.inputs.split import sampled
from auditor.inputs.survey import SurveyedDataset
from auditor.inputs.tuning_rows import read_tuning_rows
from auditor.progress import progress
from auditor.records.result import Mode
from auditor.records.rows import Array, Encoded, Rows
from auditor.records.tally import AuditCounts, Comparison, Ranks, Tallies
from auditor.scores.scorer import check_method
from auditor.settings import Method, Settings

FOLDS, FOLDS_FOLDER = 5, "folds"


@dataclass(frozen=True)
class Folds:
    rows: EncodedRows
    reference: EncodedRows | None
    reference_keys: Array | None
    classes: list[str]
    method: Method
    tuned: Array  # rows that may not calibrate: they chose the settings, or are not in the fair subsample

    @cached_property
    def fold(self) -> Array:
        """Equal texts share a fold. Rounded logits without texts are equal by chance, and are dealt round instead."""
        keys = self.rows.keys
        coarse = self.rows.frame["text"].is_null().all() and first_rows(keys).mean() < DISTINCT_SHARE
        return np.asarray((np.arange(len(keys)) if coarse else keys) % FOLDS, np.int64)

    def fit(self, fold: int, device: str) -> tuple[Baseline, EncodedRows]:
        """The baseline for a fold, and the fold's rows."""
        rows, others = self.rows, (self.rows.labels >= 0) & (self.fold != fold)
        calibration, reference = others & ~self.tuned, self.reference
        if reference is None:
            after = (self.fold - fold) % FOLDS
            calibration &= after == after[calibration].min(initial=FOLDS)
            kept = sampled(rows.keys, rows.labels, others & ~calibration, self.method.max_reference, self.method.k)
        if not calibration.any() or (reference is None and not kept.any()):
            raise InputError(
                f"The file has {(rows.labels >= 0).sum():,} labelled rows, too few to audit it against itself. "
                "Give a file with more different texts, or give --baseline."
            )
        if reference is None:
            if not rows.encoded.logits.shape[1] and rows.encoded.answers is None:
                vectors = rows.encoded.vectors
                assert vectors is not None
                rows = rows.with_logits(head_logits(vectors[kept], rows.labels[kept], len(self.classes), vectors))
            reference = rows.take(kept)
        trusted = rows.take(calibration)
        baseline = fit(
            reference, trusted, self.classes, self.method, device, noisy=True, reference_keys=self.reference_keys
        )
        own = rows.take(self.fold == fold)
        return baseline, own.with_answer_head(baseline.answer_head) if baseline.answer_head else own


def in_folds(file: SurveyedDataset, settings: Settings, draft: Path) -> ScoredFile:
    """Write rows.parquet into the draft, and the encoded rows, which `explain` needs."""
    with_model = settings.has_classifier
    _require_foldable(file, settings, with_model)
    prepared = prepare(settings, file)
    neighbours, encoding = prepared.reference, prepared.encoding
    audited = AuditedFile.of(prepared.calibration.data, None, settings)
    if not neighbours:
        check_method(settings, file.dataset.rows * (FOLDS - 2) // FOLDS or 1, len(prepared.classes))
    rows = prepared.encode(prepared.calibration)
    folds = Folds(
        rows=rows,
        reference=prepared.encode_reference() if neighbours else None,
        reference_keys=neighbours.keys if neighbours else None,
        classes=prepared.classes,
        method=encoding.method,
        tuned=among(rows.keys, read_tuning_rows(settings.tuned_on))
        | ~audited.weights.fair[rows.frame["row"].to_numpy()],
    )
    _save(folds, draft / FOLDS_FOLDER, settings.redact)

    yardsticks, results = [], []
    with progress("Scoring five folds", len(rows)) as advance:
        for fold in np.unique(folds.fold):
            baseline, own = folds.fit(fold, settings.device)
            numbers = own.frame["row"].to_numpy()
            shard = audited.shard(numbers, Rows(0, own.frame), audited.repeats(baseline, numbers))
            yardsticks.append(Yardstick(baseline))
            results.append(audit_shard(shard, own.encoded, yardsticks[-1], settings))
            advance(len(own))
    pl.concat(each.table for each in results).sort("row").write_parquet(draft / ROWS_FILE)

    total = sum((each.tallies for each in results[1:]), results[0].tallies)
    counts = _counts(total, yardsticks, "folds" if with_model else "labels", bool(neighbours))
    return ScoredFile(
        counts=audited.complete(
            counts, encoding.model.provider if encoding.model else counts.provider, prepared.overlap
        ),
        file=audited,
        baselines=[each.baseline for each in yardsticks],
        candidates=pl.concat(each.candidates.with_columns(fold=fold) for fold, each in enumerate(results)),
        notes=[*audited.notes, *(neighbours.notes if neighbours else ())],
        precision=encoding.precision,
        model=encoding.model_source,
        reference=neighbours.data.file.dataset.source if neighbours else None,
    )


def _require_foldable(file: SurveyedDataset, settings: Settings, with_model: bool) -> None:
    require_room(file, 1, STREAM_INSTEAD)  # before the survey, which reads every row
    if not file.label_counts:
        raise InputError(
            f"{file.name} has no labels, so nothing can be calibrated on it. "
            "Name its labels with --label-column, or give --baseline, or --model and --calibration."
        )
    if settings.max_error:
        raise InputError(
            "--max-error is frozen on calibration rows. Give --calibration or --baseline, or leave it out."
        )
    if not with_model and (settings.reference is not None or settings.layer == "softmax"):
        option = "--layer softmax" if settings.reference is None else "--reference"
        raise InputError(f"{option} needs a model. Give --model or --logits-column.")


def _counts(total: Tallies, yardsticks: list[Yardstick], mode: Mode, with_reference: bool) -> AuditCounts:
    one = yardsticks[0].compare(total)
    unfiltered = sorted({label for each in yardsticks for label in each.baseline.scorer.unfiltered_classes.tolist()})
    return replace(
        one,
        mode=mode,
        predictors=[replace(facts, threshold=None) for facts in one.predictors],
        every=Comparison(total.every, total.every, _average_ranks(yardsticks, distinct=False)),
        distinct=Comparison(total.distinct, total.distinct, _average_ranks(yardsticks, distinct=True)),
        reference_rows=one.reference_rows if with_reference else total.every.rows,
        unfiltered_classes=[one.classes[label] for label in unfiltered],
        calibration_overlap=0,
    )


def _average_ranks(yardsticks: list[Yardstick], *, distinct: bool) -> list[Ranks]:
    """For each predictor, with the calibration rows of an average fold."""
    alpha, averages = yardsticks[0].baseline.method.alpha, []
    for by_fold in zip(*(each.ranks(distinct=distinct) for each in yardsticks), strict=True):
        n = np.mean([ranks.n for ranks in by_fold], axis=0).astype(int)
        overall_n = int(np.mean([ranks.overall_n for ranks in by_fold]))
        averages.append(
            Ranks(n, np.array([rank(each, alpha) for each in n.tolist()]), overall_n, rank(overall_n, alpha))
        )
    return averages


def _save(folds: Folds, folder: Path, redact: bool) -> None:
    folder.mkdir()
    for name, rows in {"rows": folds.rows, "reference": folds.reference}.items():
        if rows:
            texts = pl.col("^(text|text_pair|answer)$")
            rows.frame.with_columns(texts.str.head(0) if redact else texts).write_parquet(folder / f"{name}.parquet")
            arrays = {key: array for key, array in vars(rows.encoded).items() if array is not None and key != "texts"}
            np.savez(folder / f"{name}.npz", allow_pickle=False, keys=rows.keys, labels=rows.labels, **arrays)
    np.save(folder / "tuned.npy", folds.tuned)


def load_folds(folder: Path, classes: list[str], method: Method) -> Folds:
    def load(name: str) -> EncodedRows:
        with np.load(folder / FOLDS_FOLDER / f"{name}.npz", allow_pickle=False) as saved:
            arrays = dict(saved)
        frame = pl.read_parquet(folder / FOLDS_FOLDER / f"{name}.parquet", glob=False)
        return EncodedRows(frame, arrays.pop("keys"), arrays.pop("labels"), Encoded(**arrays, texts=text_starts(frame)))

    reference = load("reference") if (folder / FOLDS_FOLDER / "reference.npz").exists() else None
    return Folds(load("rows"), reference, None, classes, method, np.load(folder / FOLDS_FOLDER / "tuned.npy"))
