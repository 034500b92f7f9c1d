"""`calibrate`: freeze all that later audits compare with."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from auditor.engine.baseline import Baseline, fit
from auditor.engine.frozen import BASELINE_FILE, BaselineInfo, Frozen, freeze
from auditor.engine.keys import among
from auditor.engine.trusted import (
    choose,
    find_classes,
    model_source,
    open_encoding,
    open_trusted,
    refuse_overlap,
    require_reference_room,
    require_room,
)
from auditor.errors import InputError
from auditor.findings.planning import plan
from auditor.findings.rules import require_critical_classes
from auditor.scores.scorer import check_method
from auditor.settings import Settings
from auditor.store import staged


def calibrate(settings: Settings, out: Path) -> str:
    """Write the baseline, and return what to tell the user about it."""
    with staged(out, BASELINE_FILE, BaselineInfo, stale=["model"]) as draft:
        frozen, baseline = write_baseline(settings, draft)
    counts = np.bincount(baseline.measures.labels, minlength=len(baseline.classes))
    accuracy = np.mean(baseline.measures.predicted == baseline.measures.labels)
    lines = [
        f"Baseline: {out} (SHA-256 {frozen.sha256})",
        f"{len(counts):,} classes, {baseline.reference.height:,} reference rows, {counts.sum():,} calibration rows, "
        f"on which the model's accuracy is {accuracy:.1%}.",
        *frozen.info.notes,
        *plan(dict(zip(baseline.classes, counts.tolist(), strict=True)), baseline.method, settings),
    ]
    return "\n".join(lines)


def write_baseline(settings: Settings, folder: Path) -> tuple[Frozen, Baseline]:
    if settings.calibration is None:
        raise InputError("There is nothing to calibrate on. Give --calibration labelled rows that the model never saw.")
    if not settings.model and not settings.logits_column:
        raise InputError("A baseline needs a model. Give --model, or --logits-column for logged logits.")
    files = [open_trusted(each, settings) for each in (settings.reference, settings.calibration) if each is not None]
    require_room(files[-1], 1, "A sample of them calibrates as well.")
    require_reference_room(files[0], settings)
    classes = find_classes(settings, files[-1])
    require_room(files[-1], len(classes), "A sample of them calibrates as well.")
    require_critical_classes(settings, classes)
    check_method(settings, files[0].dataset.rows, len(classes))
    encoding, shape = open_encoding(settings, classes, files)
    matched = [file.resolve(classes, settings.label_map, encoding) for file in files]
    neighbours, trusted = choose(matched[0] if len(files) > 1 else None, matched[-1], settings)
    if files[-1].survey.has_texts or len(np.unique(trusted.keys)) >= 0.99 * len(trusted.keys):
        refuse_overlap(
            int(among(trusted.keys, np.unique(neighbours.keys)).sum()), len(trusted.keys),
            "calibration rows are reference rows too", "Give --calibration rows that the model never trained on.",
        )  # fmt: skip

    calibration = trusted.matched.encode(trusted.mask, encoding)
    trusted.matched.check_agreement(calibration, classes)
    reference = neighbours.as_reference(encoding, len(classes))
    neighbours.matched.check_agreement(reference, classes)
    baseline = fit(reference, calibration, classes, encoding.method, settings.device, reference_keys=neighbours.keys)
    if settings.redact:
        baseline = replace(baseline, reference=baseline.reference.with_columns(text=pl.lit(None, pl.String)))

    sources = [file.dataset.source.model_copy(update={"path": None}) for file in files]
    info = BaselineInfo(
        classes=classes,
        method=baseline.method.model_dump(),
        gammas=[predictor.gamma for predictor in baseline.predictors],
        model=model_source(encoding),
        reference=sources[0],
        calibration=sources[-1],
        logits_column=settings.logits_column,
        embedding_column=settings.embedding_column,
        label_map=settings.label_map,
        pairs=shape.pairs,
        width=0 if calibration.encoded.vectors is None else calibration.encoded.vectors.shape[1],
        has_texts=baseline.has_texts,
        notes=list(dict.fromkeys([*neighbours.notes, *trusted.notes])),
        files={},
    )
    return freeze(baseline, info, encoding.model, folder), baseline
