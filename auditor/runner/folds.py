"""Cross-validation, for a file without calibration rows: each fifth is audited by a baseline fitted on the rest."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from auditor.conformal.scorer import check_method
from auditor.core import runtime
from auditor.core.messages import InputError, Message
from auditor.core.progress import progress
from auditor.core.records.rows import UNLABELLED, Array, Encoded, Rows
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import AUTO
from auditor.data.keys import DISTINCT_SHARE, among, first_rows, read_tuning_rows
from auditor.data.limits import require_fits_in_memory
from auditor.data.near_duplicates.clusters import cluster_keys
from auditor.data.near_duplicates.search import search_file
from auditor.data.survey import DataFile
from auditor.data.texts import text_starts
from auditor.data.unnamed_columns import find_groups
from auditor.runner.audited import AuditedFile
from auditor.runner.baseline.base import FitOptions
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.prepare import STREAM_INSTEAD, prepare
from auditor.runner.baseline.selection import EncodedRows, stratified_sample
from auditor.runner.encoder.precision import cross_validation_precision
from auditor.runner.encoder.recognition import head_cautions
from auditor.runner.head import head_logits, quiet_fitting_on_one_core
from auditor.runner.scoring import EncodedPart, ScoredFile, Shard, score_shard
from auditor.runner.table_writer import TableWriter, to_arrow
from auditor.runner.task import task_of
from auditor.stats.probabilities import PROBABILITY_COLUMNS, parts_in_memory
from auditor.stats.table import ROWS_FILE, RowTable

FOLDS, FOLDS_FOLDER = 5, "folds"
MIN_USABLE_FOLDS = 3  # one is audited, one calibrates, and one is the reference
THRESHOLD_CAUTION = (
    "The threshold was chosen on these same rows. The rules hold, but the figures are slightly optimistic."
)
CELLS_AT_ONCE, CELLS_PER_CLASS = 2**25, 8
"""Bounds the folds that are fitted at once. In larger ones the k-NN search takes most of the time, on every core."""
FittedFold = tuple[AnyBaseline, EncodedRows]


@dataclass(frozen=True)
class Folds:
    """A file's encoded rows, and all else that is needed to fit the baseline of any fold."""

    rows: EncodedRows
    reference: EncodedRows | None
    reference_keys: Array | None
    classes: list[str]
    method: Method
    tuned: Array  # rows that may not calibrate: they chose the settings, or are not in the uniform subsample
    groups: Array | None = None  # a key that the rows of one conversation, or of one cluster of near duplicates, share

    @property
    def multi_label(self) -> bool:
        return self.rows.frame.schema["label"] == pl.List

    @cached_property
    def fold(self) -> Array:
        """Return each row's fold. Equal texts share one, as do a group's rows. Coarsely rounded logits take turns."""
        keys = self.rows.keys
        if self.groups is not None:
            return np.asarray(self.groups % FOLDS, np.int64)
        coarse = self.rows.frame["text"].is_null().all() and first_rows(keys).mean() < DISTINCT_SHARE
        return np.asarray((np.arange(len(keys)) if coarse else keys) % FOLDS, np.int64)

    @property
    def usable_folds(self) -> int:
        """Return the number of folds that have a row which can calibrate."""
        return len(np.unique(self.fold[(self.rows.labels >= 0) & ~self.tuned]))

    @property
    def at_once(self) -> int:
        """Return how many folds may be fitted at once. Each makes temporary copies of the vectors and the scores."""
        vectors, rows = self.rows.encoded.vectors, len(self.rows) + len(self.reference or ())
        cells = rows * (CELLS_PER_CLASS * len(self.classes) + (0 if vectors is None else vectors.shape[1]))
        return max(1, min(runtime.usable_cores(), CELLS_AT_ONCE // cells))

    def fit(self, fold: int, device: str) -> FittedFold:
        """Return the baseline for a fold, and the fold's rows.

        Without reference rows, the next fold calibrates, and the remaining ones serve as the reference.
        """
        task, rows, reference = task_of(self), self.rows, self.reference
        others = (rows.labels >= 0) & (self.fold != fold)
        calibration = others & ~self.tuned
        if reference is None:
            distance = (self.fold - fold) % FOLDS
            calibration &= distance == distance[calibration].min(initial=FOLDS)
            strata = task.strata(rows.labels)
            kept = stratified_sample(rows.keys, strata, others & ~calibration, self.method.max_reference, self.method.k)
        if not calibration.any() or (reference is None and not kept.any()):
            raise InputError(
                "too_few_rows_for_folds",
                f"The file has {(rows.labels >= 0).sum():,} labelled rows, too few to audit it by cross-validation. "
                "Give a file with more different texts, or give --baseline.",
            )
        if reference is None:
            has_predictions = rows.encoded.logits.shape[1] or rows.encoded.answers is not None
            if not has_predictions:
                vectors = rows.encoded.vectors
                assert vectors is not None
                rows = rows.with_logits(head_logits(vectors[kept], rows.labels[kept], len(self.classes), vectors))
            reference = rows.take(kept)
        options = FitOptions(device, noisy=True, reference_keys=self.reference_keys)
        baseline = task.fit(reference, rows.take(calibration), self.classes, self.method, options)
        return baseline, rows.take(self.fold == fold).with_answer_head(baseline.answer_head)


def cross_validate(file: DataFile, plan: RunPlan, draft: Path, *, cached: bool = False) -> ScoredFile:
    """Score the file, and write rows.parquet into the draft. Unless redacted, save the encoded rows for `explain`."""
    with_model = plan.source.kind != "none"
    _require_cross_validation_inputs(file, plan, with_model)
    plan = plan.changed(precision=cross_validation_precision(plan, file.dataset.rows))
    prepared = prepare(plan, file, cached=cached)
    reference, encoding = prepared.reference, prepared.encoding
    audited = AuditedFile.of(prepared.calibration.data, None, plan)
    if not reference:
        check_method(plan, file.dataset.rows * (FOLDS - 2) // FOLDS or 1, len(prepared.classes))
    if file.survey.has_texts:
        search = search_file(audited, prepared.reference_texts(), links=plan.cluster_folds)
        audited = replace(audited, near_search=search)
    rows = prepared.encode(prepared.calibration)
    uniform = audited.weights["in_uniform_subsample"][rows.frame["row"].to_numpy()]
    chosen_on = rows.take(uniform & (rows.labels >= 0)) if AUTO in plan.threshold else rows
    method, cautions = prepared.task.choose_thresholds(encoding.method, chosen_on, prepared.classes, plan)
    if AUTO in plan.threshold:
        cautions.insert(0, THRESHOLD_CAUTION)
    groups = find_groups(file) if plan.group_folds else None
    folds = Folds(
        rows=rows,
        reference=prepared.encode_reference() if reference else None,
        reference_keys=reference.keys if reference else None,
        classes=prepared.classes,
        method=method,
        tuned=among(rows.keys, read_tuning_rows(plan.tuned_on)) | ~uniform,
        groups=groups.keys[rows.frame["row"].to_numpy()] if groups else None,
    )
    folds, cluster_notes = _with_clusters(folds, audited)
    if file.disclosure.shows_text:  # a row's hash or vector confirms a guessed text
        _save_folds(folds, draft / FOLDS_FOLDER)
    fitted, scored = _score_folds(folds, audited, plan)
    with TableWriter(draft / ROWS_FILE) as writer:
        for part in scored.drop(PROBABILITY_COLUMNS).sort("row").iter_slices(file.shard_rows):
            writer.write(to_arrow(part))
    baselines = [baseline for baseline, _ in fitted]
    gives_probabilities = with_model and not baselines[0].answer_head
    return ScoredFile(
        data=audited,
        table=RowTable(draft / ROWS_FILE, prepared.classes, list(baselines[0].method.predictors)),
        mode="folds" if with_model else "labels",
        encoding=encoding,
        baselines=baselines,
        encode_again=partial(rows_of_folds, fitted),
        probabilities=parts_in_memory(scored, file.shard_rows) if gives_probabilities else None,
        provider=(encoding.model or baselines[0].scorer).provider,
        precision=encoding.precision,
        text_limit=encoding.text_limit,
        overlap=prepared.overlap,
        notes=[
            *audited.notes,
            *(reference.notes if reference else ()),
            *([groups.note] if groups else ()),
            *cluster_notes,
            *encoding.notes,
        ],
        model=encoding.model_source,
        reference=reference.data.dataset.source if reference else None,
        cautions=cautions + head_cautions(plan),
    )


def _score_folds(folds: Folds, audited: AuditedFile, plan: RunPlan) -> tuple[list[FittedFold], pl.DataFrame]:
    """Return each fold's baseline with its rows, and the row table of all folds."""

    def score(fold: int) -> tuple[FittedFold, pl.DataFrame]:
        baseline, rows = folds.fit(fold, plan.device)
        numbers = rows.frame["row"].to_numpy()
        facts = audited.facts(numbers, rows.frame, audited.repeats(baseline, numbers))
        shard = Shard(Rows(0, rows.frame), rows.labels, facts)
        return (baseline, rows), score_shard(shard, rows.encoded, baseline, plan)

    fitted, parts = [], []
    jobs = runtime.in_threads(score, np.unique(folds.fold).tolist(), folds.at_once)
    with progress("Scoring five folds", len(folds.rows)) as advance, quiet_fitting_on_one_core(), closing(jobs):
        for fold, part in jobs:
            fitted.append(fold)
            parts.append(part)
            advance(part.height)
    return fitted, pl.concat(parts)


def _with_clusters(folds: Folds, audited: AuditedFile) -> tuple[Folds, list[Message]]:
    """Return folds that keep each cluster of near duplicates together, and notes on any that they do not."""
    if not audited.near_search or audited.near_search.links is None:
        return folds, []
    rows, numbers = folds.rows, folds.rows.frame["row"].to_numpy()
    positions = np.argsort(numbers)
    keys = (rows.keys if folds.groups is None else folds.groups)[positions]
    classes = np.where(rows.labels >= 0, task_of(folds).strata(rows.labels), UNLABELLED)[positions]
    keys, notes = cluster_keys(audited.near_search.links, keys, classes)
    clustered = replace(folds, groups=keys[numbers])
    if clustered.usable_folds < min(folds.usable_folds, MIN_USABLE_FOLDS):
        text = "The file has too few different texts to keep near duplicates in one fold."
        return folds, [Message("clusters_ignored", f"{text} They can vouch for each other's labels.")]
    return clustered, notes


def rows_of_folds(fitted: list[FittedFold], numbers: Array) -> Iterator[EncodedPart]:
    """Yield the rows with these numbers, fold by fold, with the baseline that scored them."""
    for baseline, rows in fitted:
        if wanted := rows.take(np.isin(rows.frame["row"].to_numpy(), numbers)):
            yield baseline, wanted.frame, wanted.encoded


def _require_cross_validation_inputs(file: DataFile, plan: RunPlan, with_model: bool) -> None:
    require_fits_in_memory(file, 1, STREAM_INSTEAD)  # before the survey, which reads every row
    if not file.label_values:
        raise InputError(
            "no_labels",
            f"{file.name} has no labels, so nothing can be calibrated on it. "
            "Name its labels with --label-column, or give --baseline, or --model and --calibration.",
        )
    if plan.max_error:
        template = "--max-error needs separate calibration rows. Give --calibration or --baseline, or leave it out."
        raise InputError("max_error_without_calibration", template)
    if not with_model and (plan.reference is not None or plan.layer == "softmax"):
        option = "--layer softmax" if plan.reference is None else "--reference"
        raise InputError("option_needs_model", f"{option} needs a model. Give --model or --logits-column.")


def _save_folds(folds: Folds, folder: Path) -> None:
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
    """Return the folds that `cross_validate` saved in this audit folder."""
    folder = folder / FOLDS_FOLDER

    def load(name: str) -> EncodedRows:
        with np.load(folder / f"{name}.npz", allow_pickle=False) as saved:
            arrays = dict(saved)
        frame = pl.read_parquet(folder / f"{name}.parquet", glob=False)
        return EncodedRows(frame, arrays.pop("keys"), arrays.pop("labels"), Encoded(**arrays, texts=text_starts(frame)))

    reference = load("reference") if (folder / "reference.npz").exists() else None
    groups = np.load(folder / "groups.npy") if (folder / "groups.npy").exists() else None
    return Folds(load("rows"), reference, None, classes, method, np.load(folder / "tuned.npy"), groups)
