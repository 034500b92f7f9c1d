"""From the settings to a baseline folder, for `calibrate` and for a run that is given --calibration."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from auditor.baseline.fit import Baseline, fit
from auditor.baseline.folder import BaselineFolder, BaselineInfo, freeze
from auditor.baseline.prepare import prepare
from auditor.errors import InputError
from auditor.inputs.selection import RowSelection
from auditor.records.base import Source
from auditor.settings import Settings


def write_baseline(settings: Settings, folder: Path) -> tuple[BaselineFolder, Baseline]:
    if settings.calibration is None:
        raise InputError("There is nothing to calibrate on. Give --calibration labelled rows that the model never saw.")
    if not settings.has_classifier:
        raise InputError(
            "A baseline needs a model. Give --model, --logits-column for logged scores, or --answer-column for "
            "logged answers."
        )
    rows = prepare(settings)
    assert rows.reference is not None
    calibration, reference = rows.encode(rows.calibration), rows.encode_reference()
    method, vectors = rows.encoding.method, calibration.encoded.vectors
    baseline = fit(reference, calibration, rows.classes, method, settings.device, reference_keys=rows.reference.keys)
    if settings.redact:
        baseline = replace(baseline, reference=baseline.reference.with_columns(text=pl.lit(None, pl.String)))
    info = BaselineInfo(
        classes=rows.classes,
        method=baseline.method.model_dump(),
        gammas=[predictor.gamma for predictor in baseline.predictors],
        model=rows.encoding.model_source,
        reference=_without_path(rows.reference),
        calibration=_without_path(rows.calibration),
        logits_column=settings.logits_column,
        embedding_column=settings.embedding_column,
        answer_column=settings.answer_column,
        confidence_column=settings.confidence_column,
        numbered_answers=rows.encoding.answers.numbered if rows.encoding.answers else [],
        form=rows.calibration.data.file.dataset.form,
        label_map=settings.label_map,
        pairs="text_pair" in reference.frame,
        width=0 if vectors is None else vectors.shape[1],
        has_texts=baseline.has_texts,
        notes=list(dict.fromkeys([*rows.reference.notes, *rows.calibration.notes])),
        require=list(settings.require),
        files={},
    )
    return freeze(baseline, info, rows.encoding.model, folder), baseline


def _without_path(rows: RowSelection) -> Source:
    return rows.data.file.dataset.source.model_copy(update={"path": None})
