"""Makes a baseline folder from a plan, for `calibrate` and for a run that is given --calibration."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, Message, texts_of
from auditor.core.phrases import percent, truncation_text
from auditor.core.records.base import Source
from auditor.core.records.rows import Array
from auditor.core.settings import Method, RunPlan
from auditor.core.thresholds import AUTO
from auditor.data.identity_terms import TERMS_FILE, read_identity_terms
from auditor.data.labelled import LabelledFile, logged_predictions
from auditor.data.near_duplicates.search import reference_flags
from auditor.data.texts import joined_texts, term_shares
from auditor.runner.baseline.base import FitOptions
from auditor.runner.baseline.folder import REFERENCE_TEXTS, BaselineFolder, BaselineInfo, freeze
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.other_thresholds import refuse_other_threshold
from auditor.runner.baseline.prepare import PreparedRows, prepare
from auditor.runner.baseline.renewal import lineage, superseded
from auditor.runner.baseline.representative import describe_weights, refuse_picked, unlabelled_sample
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.encoder.recognition import head_cautions
from auditor.runner.encoder.refinement import RefinedEncoder
from auditor.runner.perturbation import PerturbedPredictor
from auditor.stats.significance import increase_p_value
from auditor.stats.table import LOGGED

FAR_WORSE, FAR_WORSE_LEVEL = 0.15, 0.001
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


def write_baseline(
    plan: RunPlan, folder: Path, weight_option: str = "--weight-column", *, cached: bool = False
) -> MadeBaseline:
    """Read and encode the reference and calibration rows, fit a baseline, and write it into the folder.

    `weight_option` is the flag that a refusal offers for the calibration rows' weights.
    """
    if plan.calibration is None:
        template = "There is nothing to calibrate on. Give --calibration labelled rows that the model never saw."
        raise InputError("no_calibration", template)
    if plan.source.kind == "none":
        raise InputError(
            "baseline_needs_model",
            "A baseline needs a model. Give --model, --logits-column for logged scores, or --answer-column for "
            "logged answers.",
        )
    old, rows = superseded(plan), prepare(plan, cached=cached)
    task, data = rows.task, rows.calibration.data
    cautions = [*refuse_picked(rows.calibration, plan, weight_option), *head_cautions(plan)]
    rows, calibration, method, unmet_rules = _with_thresholds(rows, plan)
    assert rows.reference is not None
    encoding, reference = rows.encoding, rows.encode_reference()
    if plan.redact:  # the voters that read wording store hashed 5-grams, from which the texts can be guessed
        reference = reference.without_texts()

    options = FitOptions(plan.device, reference_keys=rows.reference.keys, rules=plan.rules)
    baseline = task.fit(reference, calibration, rows.classes, method, options)
    if "predictors" not in plan.given:
        baseline = baseline.with_best_predictor_first()

    numbers, remarks = calibration.frame["row"].to_numpy(), []
    if threshold := baseline.threshold:
        probabilities = threshold.probabilities(baseline.calibration_logits)
        remarks += refuse_other_threshold(data, numbers, probabilities, threshold, plan)
    baseline = _with_logged_predictions(baseline, data, numbers, plan)
    if (truncated := calibration.encoded.truncated) is not None and truncated.any():
        remarks.append(truncation_text(int(truncated.sum()), len(truncated), encoding.text_limit, "calibration texts"))
    if unlabelled := unlabelled_sample(rows.blanks):
        logits = unlabelled.encode(replace(encoding, head=baseline.answer_head)).encoded.logits
        task.refuse_selected(rows.blanks, baseline, logits)
    texts = joined_texts(Disclosure.of(plan).rows(calibration.frame.filter(calibration.kept)))
    baseline = replace(baseline, terms=term_shares(texts) if texts.count() else {})
    if isinstance(training := rows.reference_texts(), pl.DataFrame):
        baseline = _with_reference_flags(baseline, data, numbers, training)
        if not plan.redact:
            training.write_parquet(folder / REFERENCE_TEXTS)
    if plan.perturb:
        predictor = PerturbedPredictor(encoding, read_identity_terms(plan.identity_terms))
        (folder / TERMS_FILE).write_bytes(predictor.terms.content)
        perturbed = predictor.of_calibration(data.file, calibration, baseline, plan.perturb_rows)
        baseline = replace(baseline, perturbed=perturbed)

    notes = [*rows.reference.notes, *rows.calibration.notes]
    if baseline.is_weighted:
        weight_notes, weight_cautions = describe_weights(calibration, data)
        notes, cautions = notes + weight_notes, cautions + weight_cautions
    if plan.redact and baseline.has_texts and "consensus" in dict(baseline.method.pairs):
        notes.append(Message("consensus_without_wording", NO_WORDING))
    vectors, scores = calibration.encoded.vectors, data.dataset.scores
    info = BaselineInfo(
        classes=rows.classes,
        method=baseline.method.model_dump(),
        multi_label=plan.multi_label,
        gammas=[predictor.gamma for predictor in baseline.predictors],
        model=encoding.model_source,
        reference=_without_path(rows.reference.data.dataset.source),
        calibration=_without_path(data.dataset.source),
        calibration_labels=[_without_path(file.source) for file in data.file.label_files],
        **replace(plan.source, single_score=scores.scale.kind_for_baseline if scores else None).logged_columns,
        numbered_answers=encoding.answers.numbered if encoding.answers else [],
        form=data.dataset.forms[0],
        label_map=plan.label_map,
        pairs="text_pair" in reference.frame,
        width=0 if vectors is None else vectors.shape[1],
        has_texts=baseline.has_texts,
        notes=texts_of(notes),
        require=[rule.text for rule in plan.rules],
        automation_threshold=baseline.automation.threshold if baseline.automation else None,
        automation_guards={rows.classes[label]: value for label, value in baseline.guards.items()},
        prediction_column=plan.prediction_column if LOGGED in baseline.calibration else None,
        lineage=lineage(old, plan.changed(threshold=method.threshold)),
        cautions=[*cautions, *unmet_rules, *_caution_if_far_worse(old, baseline)],
        redacted=plan.redact,
        files={},
    )
    return MadeBaseline(freeze(baseline, info, encoding.model, folder), baseline, reference, calibration, remarks)


def _with_thresholds(rows: PreparedRows, plan: RunPlan) -> tuple[PreparedRows, EncodedRows, Method, list[str]]:
    """Return the rows, the encoded calibration rows, the method with its thresholds, and cautions on unmet rules.

    Refined int8 needs the thresholds before it can encode a row, so automatic ones are chosen in fp32.
    """
    encoding, model = rows.encoding, rows.encoding.model
    if not isinstance(model, RefinedEncoder) or AUTO not in plan.threshold:
        calibration = rows.encode(rows.calibration)
        return rows, calibration, *rows.task.choose_thresholds(encoding.method, calibration, rows.classes, plan)
    in_fp32 = rows.with_model(model.exact).encode(rows.calibration)
    method, unmet_rules = rows.task.choose_thresholds(encoding.method, in_fp32, rows.classes, plan)
    rows = rows.with_model(model.at_thresholds(method.threshold))
    return rows, rows.encode(rows.calibration), method, unmet_rules


def _with_logged_predictions(baseline: AnyBaseline, data: LabelledFile, numbers: Array, plan: RunPlan) -> AnyBaseline:
    """Return the baseline with production's predictions for its calibration rows, if any differs from the model's."""
    column, _ = logged_predictions(data, plan)
    if not column:
        return baseline
    logged = column.of_rows(numbers).alias(LOGGED)
    if logged.eq_missing(baseline.calibration_columns()["predicted"]).all():
        return baseline
    return replace(baseline, calibration=baseline.calibration.with_columns(logged))


def _with_reference_flags(
    baseline: AnyBaseline, data: LabelledFile, numbers: Array, training: pl.DataFrame
) -> AnyBaseline:
    """Return the baseline with flags on the calibration rows that are near a training row."""
    flags = reference_flags(data, numbers, training) if baseline.has_texts else None
    return baseline if flags is None else replace(baseline, calibration=baseline.calibration.hstack(flags))


def _caution_if_far_worse(old: BaselineFolder | None, baseline: AnyBaseline) -> list[str]:
    """Return a caution if accuracy is far below the old baseline's, as on rows copied out of a review sheet."""
    if old is None or old.info.multi_label != baseline.multi_label:
        return []
    earlier = old.without_model()
    before, now = earlier.outcomes.correct[earlier.kept], baseline.outcomes.correct[baseline.kept]
    p_value = increase_p_value(*np.array([(~now).sum(), len(now), (~before).sum(), len(before)]))
    if before.mean() - now.mean() < FAR_WORSE or p_value > FAR_WORSE_LEVEL:
        return []
    return [
        f"Accuracy on the calibration rows is {percent(baseline.accuracy)}, against {percent(earlier.accuracy)} for "
        "the baseline that was replaced. If these rows were chosen because they were suspect, they are not a "
        "representative sample, and a pass against them means little."
    ]


def _without_path(source: Source) -> Source:
    return source.model_copy(update={"path": None})
