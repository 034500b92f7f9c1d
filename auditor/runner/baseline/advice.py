"""The advice that `calibrate` prints: the share automated at each error limit, and whether `consensus` would help."""

import numpy as np

from auditor.conformal.automation import min_error_free_rows
from auditor.conformal.predictors import calibrate
from auditor.conformal.scorer import fit_scorer
from auditor.core.phrases import class_name, exact_percent, names, percent
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.single_label import SingleLabelBaseline

OTHER_ERRORS = (0.01, 0.02, 0.05, 0.1)
CLEARLY_SMALLER, LEAST_SAVED = 0.85, 0.1
MOST_CELLS, MOST_REFERENCE_CELLS = 2**22, 2**25
"""The comparison searches the neighbours a second time, so it is made only where that is quick."""


def automation_advice(baseline: AnyBaseline) -> list[str]:
    """Return sentences on the share of rows that is automated, at the chosen error limit and at others."""
    if (rule := baseline.automation) is None:
        return []
    rows = baseline.outcomes

    def automated_share(max_error: float) -> str:
        accepted = baseline.rule_for(max_error).accepts(rows.doubt, rows.unfamiliar)
        return percent(np.average(accepted, weights=baseline.weights), 0) if accepted.any() else "none"

    summary = (
        f"Automation: {automated_share(rule.max_error)} of the rows are automated, with an error rate of at most "
        f"{exact_percent(rule.max_error)}, at 95% confidence."
    )
    if rule.threshold is None:
        summary = (
            "Automation: none. No set of rows can be shown to have an error rate of at most "
            f"{exact_percent(rule.max_error)}. That takes at least {min_error_free_rows(rule.max_error):,} "
            "calibration rows with a confident, correct prediction."
        )
    guarded = [
        f"{class_name(baseline.classes[label])} "
        f"({f'probability at least {value:.2g}' if value else 'at any probability, as it has too few rows'})"
        for label, value in baseline.guards.items()
    ]
    if guarded and rule.threshold is not None:
        summary += (
            f" To meet the rules, a row predicted as another class goes to a person if it may be {names(guarded)}."
        )
    return [
        summary,
        "Share automated at other error limits: "
        f"{'; '.join(f'{automated_share(limit)} at {exact_percent(limit)}' for limit in OTHER_ERRORS)}.",
    ]


def consensus_advice(
    baseline: SingleLabelBaseline, reference: EncodedRows, calibration: EncodedRows, device: str
) -> list[str]:
    """Recommend `consensus` if its sets are clearly smaller. Both scores are measured on the calibration rows."""
    calibration = calibration.take(calibration.kept)
    method, classes, labels = baseline.method, len(baseline.classes), calibration.labels
    first = method.pairs[0][0]
    too_large = len(calibration) * classes > MOST_CELLS or baseline.scorer.arrays["vectors"].size > MOST_REFERENCE_CELLS
    if "consensus" in dict(method.pairs) or too_large:
        return []
    reference, calibration = (rows.with_answer_head(baseline.answer_head) for rows in (reference, calibration))
    scorer = baseline.scorer
    if not baseline.automation:
        scorer = fit_scorer(reference.encoded, reference.labels, method.changed(predictors="consensus"), device)
    scores = np.concatenate(
        [scorer.score(calibration.encoded.take(span)).of("consensus") for span in spans(len(labels), classes)]
    )
    gains = []
    for (score, kind), sizes in zip(method.pairs, baseline.kept_measures.size, strict=True):
        if score == first:
            size = calibrate("consensus", kind, scores, labels, method.alpha).sets(scores).sum(axis=1).mean()
            if size <= CLEARLY_SMALLER * sizes.mean() and sizes.mean() - max(size, 1) >= LEAST_SAVED:
                gains.append(f"{size:.2f} labels per row against {sizes.mean():.2f} ({kind})")
    return [f"--predictors consensus would give smaller sets than {first}: {names(gains)}."] if gains else []
