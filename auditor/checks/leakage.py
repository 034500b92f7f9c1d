"""Says whether near duplicates of training rows inflate a figure, and names conflicts with training labels."""

import numpy as np
import polars as pl

from auditor.checks.check import FindingKind, Findings, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_names, count, part_of, percent, points
from auditor.stats.counts import AuditCounts
from auditor.stats.estimates import TAIL
from auditor.stats.leakage import Leakage
from auditor.stats.table import flagged

LEVEL = 0.01
LEAST_INFLATION, LEAST_CLASS_INFLATION = 0.01, 0.05
NEARLY_ALL = 0.9
LEAKAGE = FindingKind(
    "leakage",
    "Near duplicates of training rows inflate the figures",
    "Go by the accuracy without them. For the other figures and the rules, split the data again so that near "
    "duplicates stay on one side. rows.parquet names each one's training row.",
    "near_training",
    cause="data",
    why="The model has seen these texts, or nearly, so they say little about how it does on new ones.",
)


def _inflation_text(leakage: Leakage, counts: AuditCounts) -> str:
    """Return which figures the near duplicates of training rows inflate, or "" if chance can explain the gap.

    The overall figure counts as inflated only if it would otherwise lie below its own interval.
    """
    overall, figures = leakage.rates.overall("recall"), []
    least = max(LEAST_INFLATION, float(overall.estimate - overall.low(TAIL)))
    if leakage.inflation >= least and counts.adjust_for_design_effect(leakage.p_value()) <= LEVEL:
        figures.append(f"{'micro recall' if counts.multi_label else 'accuracy'} by {points(leakage.inflation)}")
    gaps = leakage.class_inflation
    if len(inflated := np.flatnonzero((gaps >= LEAST_CLASS_INFLATION) & (leakage.class_p_values() <= LEVEL))):
        names = [counts.classes[label] for label in inflated[np.argsort(-gaps[inflated])]]
        size = f"{'up to ' if names[1:] else ''}{points(gaps[inflated].max())}"
        figures.append(f"the recall of {class_names(names, most=3)} by {size}")
    return f"Compared with other rows of the same classes, they raise {', and '.join(figures)}." if figures else ""


def leakage_findings(context: CheckContext) -> Findings:
    """Report near duplicates of training rows in a test set, if they inflate its figures."""
    counts, near = context.counts, context.audited.flagged("near_training")
    if near and (effect := _inflation_text(counts.leakage, counts)):
        rows = part_of(near, context.audited.total, "audited rows")
        yield RawFinding(LEAKAGE, f"{rows} are near duplicates of training rows. {effect}")


def _flagged_calibration_rows(counts: AuditCounts, flag: str) -> tuple[int, int]:
    """Return the number of calibration rows with a flag, and the number of all."""
    return counts.calibration.table.scan().select(flagged(flag).sum(), pl.len()).collect().row(0)


def approval_caution(counts: AuditCounts) -> str:
    """Return the caution on a baseline whose approved figures are inflated by leakage, and otherwise ""."""
    near, rows = _flagged_calibration_rows(counts, "near_training")
    if not near:
        return ""
    effect = _inflation_text(counts.calibration.leakage, counts)
    if not effect and near < NEARLY_ALL * rows:
        return ""
    effect = effect or "Too few others are left to tell how the model does on new texts."
    return (
        f"The figures at approval may be too high: {part_of(near, rows, 'calibration rows')} are near duplicates of "
        f"training rows. {effect} Unless production repeats training texts as often, calibrate on rows without them."
    )


def calibration_remarks(counts: AuditCounts) -> list[str]:
    """Return what `calibrate` says of the calibration rows that resemble training rows."""
    near, rows = _flagged_calibration_rows(counts, "near_training")
    if not near:
        return []
    sentences = [f"Calibration rows with a near duplicate among the training rows: {near:,}."]
    if caution := approval_caution(counts):
        sentences = [f"Warning: {caution}"]
    if accuracy := counts.calibration.leakage.accuracy_without:
        sentences.append(f"On the other {count(rows - near, 'row')}, accuracy is {percent(accuracy.estimate)}.")
    if conflicts := _flagged_calibration_rows(counts, "conflicting_label")[0]:
        sentences.append(f"For {conflicts:,}, the training row has another label: settle that before any retraining.")
    return [" ".join(sentences)]
