"""From the settings to a baseline folder, for `calibrate` and for a run that is given --calibration."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.messages import texts_of
from auditor.core.phrases import percent, texts_cut
from auditor.core.records.base import Source
from auditor.core.records.rows import UNKNOWN
from auditor.core.settings import Settings
from auditor.data.logged import logged_answers
from auditor.data.terms import term_shares
from auditor.data.texts import joined
from auditor.runner.baseline.fairness import refuse_picked, refuse_selected
from auditor.runner.baseline.fit import Baseline, fit, with_fair_sets_first
from auditor.runner.baseline.folder import BaselineFolder, BaselineInfo, freeze
from auditor.runner.baseline.multilabel.choosing import with_thresholds
from auditor.runner.baseline.multilabel.fit import (
    AnyBaseline,
    MultiLabelBaseline,
    fit_several,
    with_smallest_sets_first,
)
from auditor.runner.baseline.other_thresholds import refuse_other_cut
from auditor.runner.baseline.predict import class_column, name_lists
from auditor.runner.baseline.prepare import prepare
from auditor.runner.baseline.renewal import lineage, superseded
from auditor.runner.baseline.selection import EncodedRows, RowSelection
from auditor.runner.encoder.recognition import head_cautions
from auditor.stats.significance import excess_tail
from auditor.stats.table import LOGGED

FAR_WORSE = 0.15
NO_WORDING = (
    "The baseline is redacted, so its consensus score combines the logits and the neighbours, but not the n-grams "
    "of the text."
)


class MadeBaseline(NamedTuple):
    folder: BaselineFolder
    baseline: AnyBaseline
    reference: EncodedRows
    calibration: EncodedRows
    remarks: list[str]  # for whoever makes it, and not for its audits


def write_baseline(settings: Settings, folder: Path) -> MadeBaseline:
    if settings.calibration is None:
        raise InputError("There is nothing to calibrate on. Give --calibration labelled rows that the model never saw.")
    if settings.source.kind == "none":
        raise InputError(
            "A baseline needs a model. Give --model, --logits-column for logged scores, or --answer-column for "
            "logged answers."
        )
    old = superseded(settings)
    rows = prepare(settings)
    cautions = [*refuse_picked(rows.calibration.data, settings.weight_column), *head_cautions(settings)]
    assert rows.reference is not None
    calibration, reference = rows.encode(rows.calibration), rows.encode_reference()
    if settings.redact:  # the voters that read wording store hashed 5-grams, from which the texts can be guessed
        reference = reference.without_texts()
    method, unserved = with_thresholds(rows.encoding.method, calibration, rows.classes, settings)
    vectors, baseline = (
        calibration.encoded.vectors,
        (fit_several if settings.multi_label else fit)(
            reference,
            calibration,
            rows.classes,
            method,
            settings.device,
            reference_keys=rows.reference.keys,
            rules=settings.rules,
        ),
    )
    if "predictors" not in settings.model_fields_set:
        baseline = (
            with_fair_sets_first(baseline) if isinstance(baseline, Baseline) else with_smallest_sets_first(baseline)
        )
    data, numbers, remarks = rows.calibration.data, calibration.frame["row"].to_numpy(), []
    if isinstance(baseline, Baseline) and (cut := baseline.cut):
        remarks = refuse_other_cut(data, numbers, cut.probabilities(baseline.calibration_logits), cut, settings)
    logged, _ = logged_answers(data, settings)
    if differs := bool(logged and logged.of_rows(numbers).ne_missing(_own_answers(baseline)).any()):
        assert logged
        with_logged = baseline.calibration.with_columns(logged.of_rows(numbers).alias(LOGGED))
        baseline = replace(baseline, calibration=with_logged)
    if (cut_rows := calibration.encoded.truncated) is not None and cut_rows.any():
        remarks = [
            *remarks,
            texts_cut(int(cut_rows.sum()), len(cut_rows), rows.encoding.text_limit, "calibration texts"),
        ]
    head = baseline.answer_head if isinstance(baseline, Baseline) else {}
    refuse_selected(rows.calibration.data, baseline, replace(rows.encoding, head=head))
    texts = joined(Disclosure.of(settings).rows(calibration.frame))
    terms = term_shares(texts) if texts.count() else {}
    baseline = replace(baseline, terms=terms)
    lacks_wording = settings.redact and baseline.has_texts and "consensus" in dict(baseline.method.pairs)
    dataset = rows.calibration.data.dataset
    info = BaselineInfo(
        classes=rows.classes,
        method=baseline.method.model_dump(),
        multi_label=settings.multi_label,
        gammas=[predictor.gamma for predictor in baseline.predictors],
        model=rows.encoding.model_source,
        reference=_without_path(rows.reference),
        calibration=_without_path(rows.calibration),
        **replace(settings.source, single_score=dataset.scores.scale.frozen if dataset.scores else None).logged_columns,
        numbered_answers=rows.encoding.answers.numbered if rows.encoding.answers else [],
        form=dataset.forms[0],
        label_map=settings.label_map,
        pairs="text_pair" in reference.frame,
        width=0 if vectors is None else vectors.shape[1],
        has_texts=baseline.has_texts,
        notes=texts_of([*rows.reference.notes, *rows.calibration.notes]) + ([NO_WORDING] if lacks_wording else []),
        require=[rule.text for rule in settings.rules],
        automation_threshold=baseline.automation.threshold if baseline.automation else None,
        automation_guards={rows.classes[label]: value for label, value in baseline.guards.items()},
        prediction_column=settings.prediction_column if differs else None,
        lineage=lineage(old, settings.model_copy(update={"threshold": method.threshold})),
        cautions=cautions
        + unserved
        + (_if_far_worse(old, baseline) if old and old.info.multi_label == settings.multi_label else []),
        redacted=settings.redact,
        files={},
    )
    return MadeBaseline(freeze(baseline, info, rows.encoding.model, folder), baseline, reference, calibration, remarks)


def _own_answers(baseline: AnyBaseline) -> pl.Series:
    if isinstance(baseline, MultiLabelBaseline):
        return name_lists(baseline.answers(baseline.calibration_logits), baseline.classes)
    return class_column(np.where(baseline.measures.unanswered, UNKNOWN, baseline.measures.predicted), baseline.classes)


def _if_far_worse(old: BaselineFolder, baseline: AnyBaseline) -> list[str]:
    """Rows that were copied out of a review sheet bear no mark, but most of them are wrong."""
    before, now = old.right, baseline.outcomes.right
    chance = excess_tail(*np.array([(~now).sum(), len(now), (~before).sum(), len(before)]))
    if before.mean() - now.mean() < FAR_WORSE or chance > 0.001:
        return []
    return [
        f"Accuracy on the calibration rows is {percent(now.mean())}, against {percent(before.mean())} for the "
        "baseline that was replaced. If these rows were chosen because they were suspect, they are not a "
        "representative sample, and a pass against them means little."
    ]


def _without_path(rows: RowSelection) -> Source:
    return rows.data.dataset.source.model_copy(update={"path": None})
