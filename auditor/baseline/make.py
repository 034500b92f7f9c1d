"""From the settings to a baseline folder, for `calibrate` and for a run that is given --calibration."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.baseline.fairness import refuse_picked, refuse_selected
from auditor.baseline.fit import Baseline, fit
from auditor.baseline.folder import BaselineFolder, BaselineInfo, freeze, open_baseline
from auditor.baseline.prepare import prepare
from auditor.errors import InputError
from auditor.findings.statistics import excess_tail
from auditor.inputs.rows import EncodedRows, joined
from auditor.inputs.selection import RowSelection
from auditor.inputs.terms import term_shares
from auditor.phrases import percent
from auditor.records.base import Source
from auditor.records.result import Predecessor
from auditor.settings import Settings

FAR_WORSE = 0.15


class MadeBaseline(NamedTuple):
    folder: BaselineFolder
    baseline: Baseline
    reference: EncodedRows
    calibration: EncodedRows


def write_baseline(settings: Settings, folder: Path) -> MadeBaseline:
    if settings.calibration is None:
        raise InputError("There is nothing to calibrate on. Give --calibration labelled rows that the model never saw.")
    if not settings.has_classifier:
        raise InputError(
            "A baseline needs a model. Give --model, --logits-column for logged scores, or --answer-column for "
            "logged answers."
        )
    lineage = _lineage(settings)
    rows = prepare(settings)
    cautions = refuse_picked(rows.calibration.data)
    assert rows.reference is not None
    calibration, reference = rows.encode(rows.calibration), rows.encode_reference()
    method, vectors = rows.encoding.method, calibration.encoded.vectors
    baseline = fit(reference, calibration, rows.classes, method, settings.device, reference_keys=rows.reference.keys)
    refuse_selected(
        rows.calibration.data, baseline.calibration_logits, replace(rows.encoding, head=baseline.answer_head)
    )
    if settings.redact:
        baseline = replace(baseline, reference=baseline.reference.with_columns(text=pl.lit(None, pl.String)))
    elif baseline.has_texts:
        baseline = replace(baseline, terms=term_shares(joined(calibration.frame)))
    dataset = rows.calibration.data.file.dataset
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
        single_score=dataset.scores.single_score if dataset.scores else None,
        numbered_answers=rows.encoding.answers.numbered if rows.encoding.answers else [],
        form=dataset.forms[0],
        label_map=settings.label_map,
        pairs="text_pair" in reference.frame,
        width=0 if vectors is None else vectors.shape[1],
        has_texts=baseline.has_texts,
        notes=list(dict.fromkeys([*rows.reference.notes, *rows.calibration.notes])),
        require=list(settings.require),
        automation_threshold=baseline.automation.threshold if baseline.automation else None,
        lineage=lineage,
        cautions=cautions + _if_far_worse(settings, baseline),
        files={},
    )
    return MadeBaseline(freeze(baseline, info, rows.encoding.model, folder), baseline, reference, calibration)


def _lineage(settings: Settings) -> list[Predecessor]:
    if bool(settings.supersedes) != bool(settings.reason and settings.reason.strip()):
        raise InputError("--supersedes and --reason go together: the baseline that is replaced, and why. Give both.")
    if not (settings.supersedes and settings.reason):
        return []
    old = open_baseline(Path(settings.supersedes), option="--supersedes")
    model = old.info.model.name if old.info.model and not old.info.answer_column else None
    return [Predecessor(sha256=old.sha256, model=model, reason=settings.reason.strip()), *old.info.lineage]


def _if_far_worse(settings: Settings, baseline: Baseline) -> list[str]:
    """Rows that were copied out of a review sheet bear no mark, but most of them are wrong."""
    if not settings.supersedes:
        return []
    before, now = open_baseline(Path(settings.supersedes)).measures.right, baseline.measures.right
    chance = excess_tail(*np.array([(~now).sum(), len(now), (~before).sum(), len(before)]))
    if before.mean() - now.mean() < FAR_WORSE or chance > 0.001:
        return []
    return [
        f"Accuracy on the calibration rows is {percent(now.mean())}, against {percent(before.mean())} for the "
        "baseline that was replaced. "
        "If these rows were chosen for being suspect, they are no fair sample, and a pass against them means little."
    ]


def _without_path(rows: RowSelection) -> Source:
    return rows.data.file.dataset.source.model_copy(update={"path": None})
