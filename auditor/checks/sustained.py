"""Checks coverage over all runs against a baseline, with a false-alarm rate that holds however many runs there are."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from auditor.checks import measurements
from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, check, tested_under
from auditor.checks.context import BASELINE, HISTORY, LABELS, CheckContext, Need
from auditor.core.phrases import class_name, percent, share_of
from auditor.core.records.history import CoverageCounts
from auditor.core.records.rows import Array
from auditor.stats.row_counts import CountsPair
from auditor.stats.significance import binomial_p_value, increase_p_value

DROP_RATIOS = np.array([0.87, 0.84, 0.8, 0.7, 0.6, 0.5, 0.3]) / 0.9
"""The coverages to which a drop may lead, as shares of the target."""
DRIFTS = np.array([0.25, 0.5, 1, 2, 4, 8])
"""The amounts that a drop may add to a run's z-score."""
BETTER_LEVEL, STILL_SHORT_LEVEL = 0.05, 0.001
"""A run has recovered if it is better than the runs before it, and not short on its own, at these levels."""

EARLIER_LABELS = Need(
    lambda context: any(entry.look.rows for entry in context.earlier_runs or []),
    "No earlier run had labels of other rows.",
)
SUSTAINED_DROP = FindingKind(
    "sustained_drop", "Coverage has stayed low over several runs", RECHECK, "uncovered", "drop"
)


class SequentialTests(NamedTuple):
    log_e: Array  # for each test; minus infinity if coverage is not short
    start: Array  # the run at which its most likely drop starts
    covered: Array  # runs x tests
    rows: Array


def coverage_counts(pair: CountsPair) -> list[CoverageCounts]:
    """Return each predictor's counts as the history stores them."""
    return [
        CoverageCounts(
            n=[*ranks.n.tolist(), ranks.overall_n],
            r=[*ranks.r.tolist(), ranks.overall_r],
            rows=[*pair.audited.rows.tolist(), int(pair.audited.rows.sum())],
            covered=[*covered.tolist(), int(covered.sum())],
        )
        for ranks, covered in zip(pair.ranks, pair.audited.covered, strict=True)
    ]


def log_e_values(covered: Array, rows: Array, n: Array, r: Array, target: float) -> tuple[Array, Array]:
    """Return the log e-value of each test, from counts of runs x tests, and the run at which its largest term starts.

    With h hits and u misses in all, h_s and u_s of them from run s on, l = n + 1 - r and B the beta function,

        E = sum_s 1 / (s (s + 1)) * mean_c[c^h_s (1 - c)^u_s] * B(r + h - h_s, l + u - u_s) / B(r + h, l + u)

    Term s is the likelihood ratio of "coverage dropped to c at run s" against the Polya urn that an unchanged stream
    follows. Their weighted sum is a martingale, so by Ville's inequality it ever reaches 1 / a with probability <= a.
    """
    h_s, u_s = (counts[::-1].cumsum(axis=0)[::-1] for counts in (covered, rows - covered))
    h, u = r + h_s[0], n + 1 - r + u_s[0]
    c = target * DROP_RATIOS[:, None, None]
    log_likelihood = logsumexp(h_s * np.log(c) + u_s * np.log1p(-c), axis=0) - np.log(len(DROP_RATIOS))
    s = np.arange(1, len(rows) + 1)[:, None]
    terms = log_likelihood + betaln(h - h_s, u - u_s) - betaln(h, u) - np.log(s * (s + 1))
    return logsumexp(terms, axis=0), terms.argmax(axis=0)


def _stratified_log_e(covered: Array, rows: Array) -> Array:
    """Return the log e-value of more misses within classes, from counts of runs x classes, the calibration first.

    Each run gets the Cochran-Mantel-Haenszel z against all rows before it. With nothing changed within the classes,
    these are independent whatever their mix (a conformal test martingale; Vovk, Gammerman and Shafer, 2005), so

        E = sum_s 1 / (s (s + 1)) * mean_d prod_{t >= s} exp(d z_t - d^2 / 2)
    """
    misses = (rows - covered).astype(float)
    m, n = rows[1:].astype(float), rows.cumsum(axis=0)[:-1]
    share = misses.cumsum(axis=0)[1:] / np.maximum(m + n, 1)
    variance = (m * n * share * (1 - share) / np.maximum(m + n - 1, 1)).sum(axis=1)
    z = ((misses[1:] - m * share).sum(axis=1) - 0.5) / np.sqrt(np.maximum(variance, 1e-12))
    steps = np.where(variance > 0, DRIFTS[:, None] * z - DRIFTS[:, None] ** 2 / 2, 0)
    s = np.arange(1, len(z) + 1)
    return np.asarray(logsumexp(steps[:, ::-1].cumsum(axis=1)[:, ::-1] - np.log(s * (s + 1) * len(DRIFTS))))


@check(
    "Has coverage dropped since approval, and stayed down over several runs?",
    "fail",
    BASELINE,
    LABELS,
    HISTORY,
    EARLIER_LABELS,
    shares={"fail": 5},
    tests_class=tested_under("classwise"),
)
def sustained_drop(context: CheckContext) -> Findings:
    """Test coverage over the runs, as `coverage_dropped` does for one: by class if classwise, and overall."""
    counts, earlier, classes = context.counts, context.earlier_runs or [], context.counts.classes
    all_runs = [*(entry.every for entry in earlier), coverage_counts(counts.all_rows)]
    distinct_runs = [*(entry.distinct for entry in earlier), coverage_counts(counts.distinct_rows)]
    tested = np.zeros((len(counts.predictors), len(classes) + 1), bool)  # the last column is for all classes together
    tested[counts.classwise, :-1] = tested[counts.overall_predictors, -1] = True
    for latest in (all_runs[-1], distinct_runs[-1]):
        tested &= np.array([np.less_equal(predictor.r, predictor.n) for predictor in latest])
    if not tested.any():
        return []
    tests = _sequential_tests(context, counts.all_rows, all_runs, tested)
    log_e = np.minimum(tests.log_e, _sequential_tests(context, counts.distinct_rows, distinct_runs, tested).log_e)
    p_values = np.exp(np.minimum(np.log(tested.sum()) - log_e, 0))
    predictors, labels = tested.nonzero()
    findings: dict[int, RawFinding] = {}
    for test in np.flatnonzero(p_values <= context.level("sustained_drop", "fail")):
        start, label, sets = int(tests.start[test]), int(labels[test]), counts.table.predictors[predictors[test]]
        covered, rows = tests.covered[start:, test], tests.rows[start:, test]
        if label in findings or not _drop_persists(covered, rows, context.floor):
            continue
        name = f"Coverage of {class_name(classes[label])}" if label < len(classes) else "Coverage"
        message = (
            f"{name} has been {share_of(covered.sum(), rows.sum())} under the {sets} sets over the {len(rows)} runs "
            f"since {earlier[start].look.period}, against a target of {percent(context.target)}."
        )
        named, fields = tuple(classes[label : label + 1]), {"predictor": sets, "target": context.target}
        approved = counts.calibration_rates.rate("coverage", [label] if named else None, predictor=predictors[test])
        figure = measurements.of_labels(
            context,
            f"{name} over {len(rows)} runs",
            covered.sum(),
            rows.sum(),
            approved.estimate[0, 0],
            p_value=p_values[test],
            **fields,
        )
        findings[label] = RawFinding(SUSTAINED_DROP, message, [figure], named, p_values[test])
    return list(findings.values())


def _sequential_tests(
    context: CheckContext, pair: CountsPair, runs: list[list[CoverageCounts]], tested: Array
) -> SequentialTests:
    covered = np.array([[predictor.covered for predictor in run] for run in runs])
    rows = np.array([[predictor.rows for predictor in run] for run in runs])
    n, r = np.array([predictor.n for predictor in runs[-1]]), np.array([predictor.r for predictor in runs[-1]])
    log_e, start = log_e_values(covered[:, tested], rows[:, tested], n[tested], r[tested], context.target)
    ceiling, design_effects = np.full(tested.shape, np.inf), np.ones(tested.shape)
    design_effects[:, -1] = context.counts.calibration.sums.design_effect
    for predictor in context.counts.overall_predictors:  # a new mix of classes moves overall coverage, and is no drop
        ceiling[predictor, -1] = _stratified_log_e(
            np.vstack([pair.calibration.covered[predictor], covered[:, predictor, :-1]]),
            np.vstack([pair.calibration.rows, rows[:, predictor, :-1]]),
        )
    log_e = np.minimum(log_e, ceiling[tested]) / design_effects[tested]
    covered, rows, since_start = covered[:, tested], rows[:, tested], np.arange(len(runs))[:, None] >= start
    short = covered.sum(axis=0, where=since_start) < context.floor * rows.sum(axis=0, where=since_start)
    return SequentialTests(np.where(short, log_e, -np.inf), start, covered, rows)


def _drop_persists(covered: Array, rows: Array, floor: float) -> bool:
    """Return whether at least two runs are short, and the latest has not recovered."""
    better = increase_p_value(*np.array([covered[-1], rows[-1], covered[:-1].sum(), rows[:-1].sum()])) <= BETTER_LEVEL
    recovered = better and binomial_p_value(covered[-1], rows[-1], floor) > STILL_SHORT_LEVEL
    return (covered < floor * rows).sum() >= 2 and not recovered
