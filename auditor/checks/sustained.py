"""Evidence gathered over a baseline's whole life, with a false-alarm rate that holds however often one looks."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from auditor.checks.check import BASELINE, HISTORY, LABELS, RELABEL, Check, FindingText, Need, RawFinding, tested_under
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name, percent, share_of
from auditor.core.records.history import Hits
from auditor.core.records.rows import Array
from auditor.stats.significance import binomial_tail, excess_tail
from auditor.stats.tally import TallyPair

FALLS = np.array([0.87, 0.84, 0.8, 0.7, 0.6, 0.5, 0.3]) / 0.9
DRIFTS = np.array([0.25, 0.5, 1, 2, 4, 8])
"""What a fall may add to a look's z-score."""
BETTER, STILL_SHORT = 0.05, 0.001
"""A run has recovered if it is better than the fall before it, and not short on its own, at these levels."""


class RunEvidence(NamedTuple):
    log_e: Array  # for each test; minus infinity if coverage is not short
    start: Array  # the look at which its likeliest fall starts
    covered: Array  # looks x tests
    rows: Array


def hits(view: TallyPair) -> list[Hits]:
    def totalled(counts: Array) -> list[int]:
        return [*counts.tolist(), int(counts.sum())]

    return [
        Hits(
            n=[*ranks.n.tolist(), ranks.overall_n],
            r=[*ranks.r.tolist(), ranks.overall_r],
            rows=totalled(view.audited.rows),
            covered=totalled(covered),
        )
        for ranks, covered in zip(view.ranks, view.audited.covered, strict=True)
    ]


def evidence(covered: Array, rows: Array, n: Array, r: Array, promise: float) -> tuple[Array, Array]:
    """The log e-value of each test, from counts of looks x tests, and the look at which its largest term starts.

    With h hits and u misses in all, h_s and u_s of them from look s on, l = n + 1 - r and B the beta function,

        E = sum_s 1 / (s (s + 1)) * mean_c[c^h_s (1 - c)^u_s] * B(r + h - h_s, l + u - u_s) / B(r + h, l + u)

    Term s is the likelihood ratio of "coverage fell to c at look s" against the Polya urn that an unchanged stream
    follows. Their weighted sum is a martingale, so by Ville's inequality it ever reaches 1 / a with probability <= a.
    """
    h_s, u_s = (counts[::-1].cumsum(axis=0)[::-1] for counts in (covered, rows - covered))
    h, u = r + h_s[0], n + 1 - r + u_s[0]
    c = promise * FALLS[:, None, None]
    fallen = logsumexp(h_s * np.log(c) + u_s * np.log1p(-c), axis=0) - np.log(len(FALLS))
    s = np.arange(1, len(rows) + 1)[:, None]
    terms = fallen + betaln(h - h_s, u - u_s) - betaln(h, u) - np.log(s * (s + 1))
    return logsumexp(terms, axis=0), terms.argmax(axis=0)


def stratified_evidence(covered: Array, rows: Array) -> Array:
    """The log e-value of more misses class by class, from counts of looks x classes, the calibration first.

    Each look gets the Cochran-Mantel-Haenszel z against all rows before it. With nothing changed within the classes,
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


def sustained_drop(context: CheckContext) -> list[RawFinding]:
    """The tests are those of `coverage_dropped`: each class of a classwise predictor, and a pooled one overall."""
    counts, earlier, classes = context.counts, context.earlier or [], context.counts.classes
    views = [
        (counts.every, [*(entry.every for entry in earlier), hits(counts.every)]),
        (counts.distinct, [*(entry.distinct for entry in earlier), hits(counts.distinct)]),
    ]
    tested = np.zeros((len(counts.predictors), len(classes) + 1), bool)
    tested[counts.classwise, :-1] = tested[counts.overall, -1] = True
    for _, looks in views:
        tested &= np.array([np.less_equal(each.r, each.n) for each in looks[-1]])
    if not tested.any():
        return []
    every, distinct = (_weigh(context, view, looks, tested) for view, looks in views)
    p = np.exp(np.minimum(np.log(tested.sum()) - np.minimum(every.log_e, distinct.log_e), 0))
    places, labels = tested.nonzero()
    found: dict[int, RawFinding] = {}
    for test in np.flatnonzero(p <= context.level("sustained_drop", "fail")):
        start, label, facts = int(every.start[test]), int(labels[test]), counts.predictors[places[test]]
        if label in found or not _lasts(every.covered[start:, test], every.rows[start:, test], context.floor):
            continue
        where = f"for {class_name(classes[label])}" if label < len(classes) else "over all the model's classes"
        sets = f" under the {facts.name}/{facts.calibration} sets" if places[test] else ""
        seen = share_of(every.covered[start:, test].sum(), every.rows[start:, test].sum())
        message = (
            f"Over the {len(earlier) + 1 - start} runs since {earlier[start].look.period}, coverage {where} has been "
            f"{seen}{sets}, against a target of {percent(context.promise)}."
        )
        found[label] = RawFinding(message, tuple(classes[label : label + 1]), p[test])
    return list(found.values())


def _weigh(context: CheckContext, view: TallyPair, looks: list[list[Hits]], tested: Array) -> RunEvidence:
    covered, rows = (
        np.array([[getattr(each, name) for each in look] for look in looks]) for name in ("covered", "rows")
    )
    n, r = (np.array([getattr(each, name) for each in looks[-1]])[tested] for name in ("n", "r"))
    log_e, start = evidence(covered[:, tested], rows[:, tested], n, r, context.promise)
    ceiling, effects = np.full(tested.shape, np.inf), np.ones(tested.shape)
    effects[:, -1] = context.counts.calibration.sums.design_effect
    for place in context.counts.overall:  # a new mix of classes moves overall coverage, and is no fall
        ceiling[place, -1] = stratified_evidence(
            np.vstack([view.calibration.covered[place], covered[:, place, :-1]]),
            np.vstack([view.calibration.rows, rows[:, place, :-1]]),
        )
    covered, rows, since = covered[:, tested], rows[:, tested], np.arange(len(looks))[:, None] >= start
    short = (covered * since).sum(axis=0) < context.floor * (rows * since).sum(axis=0)
    return RunEvidence(
        np.where(short, np.minimum(log_e, ceiling[tested]) / effects[tested], -np.inf), start, covered, rows
    )


def _lasts(covered: Array, rows: Array, floor: float) -> bool:
    """One run alone is never a sustained drop, and nor is a fall from which the latest run has recovered."""
    better = excess_tail(*np.array([covered[-1], rows[-1], covered[:-1].sum(), rows[:-1].sum()])) <= BETTER
    recovered = better and binomial_tail(covered[-1], rows[-1], floor) > STILL_SHORT
    return (covered < floor * rows).sum() >= 2 and not recovered


EARLIER_LABELS = Need(
    lambda context: any(entry.look.rows for entry in context.earlier or []), "No earlier run had labels of other rows."
)
SUSTAINED_DROP = Check(
    name="sustained_drop",
    question="Has coverage dropped since approval, and stayed down over several runs?",
    severity="fail",
    needs=(BASELINE, LABELS, HISTORY, EARLIER_LABELS),
    run=sustained_drop,
    text=FindingText("Coverage has stayed low over several runs", RELABEL, "missed", "fall"),
    shares={"fail": 5},
    tests_class=tested_under("classwise"),
)
