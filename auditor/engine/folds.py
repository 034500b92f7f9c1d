"""A file without calibration rows: each fifth is audited against a baseline fitted on the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from auditor.conformal import rank
from auditor.encoder.head import head_logits
from auditor.engine.audited import ROWS_FILE, AuditedFile, Outcome
from auditor.engine.baseline import Baseline, fit
from auditor.engine.candidates import candidates
from auditor.engine.keys import among, read_tuning_rows, repeats
from auditor.engine.labelled import File, Labelled, sampled, with_logits
from auditor.engine.shard import Shard, audit_shard
from auditor.engine.trusted import (
    Chosen,
    find_classes,
    model_source,
    open_encoding,
    open_trusted,
    refuse_overlap,
    require_reference_room,
    require_room,
)
from auditor.errors import InputError
from auditor.findings.rules import require_critical_classes
from auditor.progress import progress
from auditor.records.result import Mode
from auditor.records.rows import Array, Encoded
from auditor.records.tally import Case, Ranks, Tallies, Tally, View
from auditor.scores.scorer import check_method
from auditor.settings import Method, Settings

FOLDS = 5
TOO_LARGE = "Make a baseline from a sample with `confide-audit calibrate`: a run from a baseline streams any size."


@dataclass(frozen=True)
class Folds:
    rows: Labelled
    reference: Labelled | None
    reference_keys: Array | None
    classes: list[str]
    method: Method
    tuned: Array  # rows that chose the settings

    @cached_property
    def fold(self) -> Array:
        """Equal texts share a fold. Rounded logits without texts are equal by chance, and are dealt round instead."""
        keys = self.rows.keys
        coarse = self.rows.frame["text"].is_null().all() and repeats(keys)[0].mean() < 0.5
        return np.asarray((np.arange(len(keys)) if coarse else keys) % FOLDS, np.int64)

    def fit(self, fold: int, device: str) -> tuple[Baseline, Labelled]:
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
            if not rows.encoded.logits.shape[1]:
                vectors = rows.encoded.vectors
                assert vectors is not None
                rows = with_logits(rows, head_logits(vectors[kept], rows.labels[kept], len(self.classes), vectors))
            reference = rows.take(kept)
        baseline = fit(
            reference, rows.take(calibration), self.classes, self.method, device,
            noisy=True, reference_keys=self.reference_keys,
        )  # fmt: skip
        return baseline, rows.take(self.fold == fold)


def in_folds(file: File, settings: Settings, draft: Path) -> Outcome:
    """Write rows.parquet into the draft, and the encoded rows, which `explain` needs."""
    require_room(file, 1, TOO_LARGE)
    if not file.survey.columns["label"].values:
        raise InputError(
            f"{file.name} has no labels, so nothing can be calibrated on it. "
            "Name its labels with --label-column, or give --baseline, or --model and --calibration."
        )
    with_model = bool(settings.model or settings.logits_column)
    if not with_model and (settings.reference is not None or settings.layer == "softmax"):
        option = "--layer softmax" if settings.reference is None else "--reference"
        raise InputError(f"{option} needs a model. Give --model or --logits-column.")
    files = [file] if settings.reference is None else [open_trusted(settings.reference, settings), file]
    classes = find_classes(settings, file)
    require_room(file, len(classes), TOO_LARGE)
    require_reference_room(files[0], settings)
    require_critical_classes(settings, classes)
    check_method(settings, files[0].dataset.rows * (FOLDS if files[1:] else FOLDS - 2) // FOLDS or 1, len(classes))
    encoding, _ = open_encoding(settings, classes, files)
    *given, matched = (each.resolve(classes, settings.label_map, encoding) for each in files)
    audited = AuditedFile(matched, classes, settings.label_map)
    neighbours = Chosen(given[0], *given[0].known("reference")) if given else None
    overlap = (
        int(among(matched.keys, np.unique(neighbours.keys)).sum()) if neighbours and file.survey.has_texts else None
    )
    refuse_overlap(
        overlap or 0, file.dataset.rows, f"rows of {file.name} are reference rows too",
        "Audit rows that the model never trained on.",
    )  # fmt: skip

    rows = matched.encode(np.ones(file.dataset.rows, bool), encoding)
    if with_model:
        matched.check_agreement(rows, classes)
    reference = neighbours.as_reference(encoding, len(classes)) if neighbours else None
    if neighbours and reference:
        neighbours.matched.check_agreement(reference, classes)
    tuned = among(rows.keys, read_tuning_rows(settings.tuned_on))
    folds = Folds(rows, reference, neighbours.keys if neighbours else None, classes, encoding.method, tuned)
    _save(folds, draft / "folds", settings.redact)

    baselines: list[Baseline] = []
    tables, tallies, picked = [], [], []
    with progress("Scoring five folds", len(rows)) as advance:
        for fold in np.unique(folds.fold):
            baseline, own = folds.fit(fold, settings.device)
            numbers = own.frame["row"].to_numpy()
            shard = Shard(numbers, own.frame, own.labels, audited.marks(baseline, numbers))
            table, tally = audit_shard(shard, own.encoded, baseline)
            chosen = candidates(table, shard, own.encoded, settings.review_budget, redact=settings.redact)
            picked.append(chosen.with_columns(fold=len(baselines)))
            baselines.append(baseline)
            tables.append(table)
            tallies.append(tally)
            advance(len(own))
    pl.concat(tables).sort("row").write_parquet(draft / ROWS_FILE)

    case = _case(sum(tallies[1:], tallies[0]), baselines, "folds" if with_model else "labels", bool(reference))
    case = audited.complete(case, (encoding.model or baselines[0].scorer).provider, overlap)
    source = files[0].dataset.source if neighbours else None
    sources = {"model": model_source(encoding), "baseline": None, "reference": source, "calibration": None}
    notes = [*audited.notes, *(neighbours.notes if neighbours else ())]
    return Outcome(case, audited, baselines, pl.concat(picked), notes, encoding.precision, sources)


def _case(total: Tallies, baselines: list[Baseline], mode: Mode, with_reference: bool) -> Case:
    one = baselines[0].case(total)
    unfiltered = sorted({label for each in baselines for label in each.scorer.unfiltered_classes.tolist()})
    return replace(
        one,
        mode=mode,
        predictors=[replace(facts, threshold=None) for facts in one.predictors],
        every=_view(total.every, baselines, distinct=False),
        distinct=_view(total.distinct, baselines, distinct=True),
        reference_rows=one.reference_rows if with_reference else total.every.rows,
        unfiltered_classes=[one.classes[label] for label in unfiltered],
        calibration_overlap=0,
    )


def _view(tally: Tally, baselines: list[Baseline], *, distinct: bool) -> View:
    """With the calibration rows of an average fold."""
    sizes = np.mean([[ranks.n for ranks in each.ranks(distinct=distinct)] for each in baselines], axis=0).astype(int)
    alpha = baselines[0].method.alpha
    return View(tally, tally, [Ranks(n, np.array([rank(each, alpha) for each in n.tolist()])) for n in sizes])


def _save(folds: Folds, folder: Path, redact: bool) -> None:
    folder.mkdir()
    for name, rows in {"rows": folds.rows, "reference": folds.reference}.items():
        if rows:
            texts = pl.col("^text(_pair)?$")
            rows.frame.with_columns(texts.str.head(0) if redact else texts).write_parquet(folder / f"{name}.parquet")
            arrays = {key: array for key, array in vars(rows.encoded).items() if array is not None}
            np.savez(folder / f"{name}.npz", allow_pickle=False, keys=rows.keys, labels=rows.labels, **arrays)
    np.save(folder / "tuned.npy", folds.tuned)


def load_folds(folder: Path, classes: list[str], method: Method) -> Folds:
    def load(name: str) -> Labelled:
        with np.load(folder / "folds" / f"{name}.npz", allow_pickle=False) as saved:
            arrays = dict(saved)
        frame = pl.read_parquet(folder / "folds" / f"{name}.parquet", glob=False)
        return Labelled(frame, arrays.pop("keys"), arrays.pop("labels"), Encoded(**arrays))

    reference = load("reference") if (folder / "folds" / "reference.npz").exists() else None
    return Folds(load("rows"), reference, None, classes, method, np.load(folder / "folds" / "tuned.npy"))
