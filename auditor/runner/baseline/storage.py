"""Rebuilds a baseline from the arrays and tables in its folder. Each baseline's `array_groups` says what is saved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from auditor.conformal.conformal import Predictor
from auditor.conformal.multilabel.scorer import LabelScorer, LabelScores
from auditor.conformal.scorer import Scorer
from auditor.core.records.rows import Array
from auditor.core.thresholds import binary_threshold, label_margins, label_thresholds
from auditor.runner.baseline import upgrade
from auditor.runner.baseline.decisions import AutomationRule, DecisionRule
from auditor.runner.baseline.fit import SingleLabelBaseline
from auditor.runner.baseline.multilabel.fit import MultiLabelBaseline

if TYPE_CHECKING:
    from auditor.runner.baseline.folder import BaselineFolder


def load_single_label(folder: BaselineFolder, device: str) -> SingleLabelBaseline:
    info, method = folder.info, folder.method
    has_one_number = len(info.classes) == 2 and not info.has_texts
    baseline = SingleLabelBaseline(
        **_shared_fields(folder),
        decision=DecisionRule(binary_threshold(method.threshold, info.classes), _guards(folder)),
        ties_by_chance=has_one_number and upgrade.ties_by_chance(info.format_version),
        scorer=Scorer(folder.arrays("scorer"), method, device),
        predictors=[
            Predictor(name, kind, method.alpha, gamma=gamma, **folder.arrays(f"predictor-{index}"))
            for index, ((name, kind), gamma) in enumerate(zip(method.pairs, info.gammas, strict=True))
        ],
        label_error=folder.arrays("label_error"),
        measures=upgrade.measures(folder.arrays("measures")),
        answer_head=folder.arrays("answer_head"),
    )
    return upgrade.automation(baseline, info.format_version)


def single_label_correct(folder: BaselineFolder) -> Array:
    return upgrade.measures(folder.arrays("measures")).right


def load_multi_label(folder: BaselineFolder, device: str) -> MultiLabelBaseline:
    shared: dict[str, Any] = _shared_fields(folder) | folder.arrays("labels")
    return MultiLabelBaseline(
        **shared,
        scorer=LabelScorer(folder.arrays("scorer"), folder.method, device),
        scores=LabelScores(shared["calibration_logits"], **folder.arrays("label_scores")),
        guards=_guards(folder),
    )


def multi_label_correct(folder: BaselineFolder) -> Array:
    thresholds = label_thresholds(folder.method.threshold, folder.info.classes)
    predicted = label_margins(_calibration_logits(folder), thresholds) >= 0
    return np.asarray((folder.arrays("labels")["truth"] == predicted).all(axis=1))


def _shared_fields(folder: BaselineFolder) -> dict[str, Any]:
    info, method = folder.info, folder.method
    return {
        "classes": info.classes,
        "method": method,
        "reference": pl.read_parquet(folder.folder / "reference.parquet", glob=False),
        "reference_keys": folder.arrays("rows")["reference_keys"],
        "calibration": pl.read_parquet(folder.folder / "calibration.parquet", glob=False),
        "calibration_logits": _calibration_logits(folder),
        "has_texts": info.has_texts,
        "terms": folder.arrays("terms"),
        "automation": AutomationRule(method.max_error, info.automation_threshold) if method.max_error else None,
    }


def _calibration_logits(folder: BaselineFolder) -> Array:
    return np.asarray(np.load(folder.folder / "calibration_logits.npy", allow_pickle=False))


def _guards(folder: BaselineFolder) -> dict[int, float]:
    return {folder.info.classes.index(name): value for name, value in folder.info.automation_guards.items()}
