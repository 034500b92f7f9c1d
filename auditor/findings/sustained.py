"""Evidence gathered over a baseline's whole life, with a false-alarm rate that holds however often one looks."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, logsumexp

from auditor.findings.check import BASELINE, LABELS, Check, Need, RawFinding, Telling, testable_under
from auditor.findings.context import CheckContext
from auditor.findings.coverage_checks import RELABEL
from auditor.phrases import count, percent, share_of
from auditor.records.history import Hits
from auditor.records.rows import Array
from auditor.records.tally import Comparison

FALLS = np.array([0.87, 0.84, 0.8, 0.7, 0.6, 0.5, 0.3]) / 0.9


class StreamCounts(NamedTuple):
    """Arrays of looks x tests, and each test's n and r."""

    covered: Array
    rows: Array
    n: Array
    r: Array


class LikeliestFall(NamedTuple):
    """For each test: its log e-value, or minus infinity if coverage is not short; and the rows since it started."""

    log_e: Array
    start: Array
    covered: Array
    rows: Array


def hits(view: Comparison) -> list[Hits]:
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


def sustained_drop(context: CheckContext) -> list[RawFinding]:
    """The tests are those of `coverage_dropped`: each class of a classwise predictor, and a pooled one overall."""
    counts, earlier, classes = context.counts, context.earlier or [], context.counts.classes
    every_looks = [*(entry.every for entry in earlier), hits(counts.every)]
    distinct_looks = [*(entry.distinct for entry in earlier), hits(counts.distinct)]
    tested = np.zeros((len(counts.predictors), len(classes) + 1), bool)
    tested[counts.classwise, :-1] = tested[counts.pooled, -1] = True
    for looks in (every_looks, distinct_looks):
        tested &= np.array([np.less_equal(each.r, each.n) for each in looks[-1]])
    if not tested.any():
        return []
    fall, distinct = (
        _likeliest_fall(_stream(looks, tested), context.promise, context.floor)
        for looks in (every_looks, distinct_looks)
    )
    p = np.exp(np.minimum(np.log(tested.sum()) - np.minimum(fall.log_e, distinct.log_e), 0))
    _, labels = tested.nonzero()
    found: dict[int, RawFinding] = {}
    for test in np.argsort(p)[: (p <= context.level("sustained_drop", "history")).sum()]:
        label, start = int(labels[test]), fall.start[test]
        what = f"rows labelled {classes[label]}" if label < len(classes) else "all labelled rows"
        since = f"Since {earlier[start].look.period}" if start < len(earlier) else "In this run"
        message = (
            f"{since} ({count(len(earlier) + 1 - start, 'run')}), coverage of {what} has been "
            f"{share_of(fall.covered[test], fall.rows[test])}, against {percent(context.promise)} promised."
        )
        found.setdefault(label, RawFinding(message, tuple(classes[label : label + 1]), p[test]))
    return list(found.values())


def _stream(looks: list[list[Hits]], tested: Array) -> StreamCounts:
    def table(name: str) -> Array:
        return np.array([[getattr(each, name) for each in look] for look in looks])[:, tested]

    return StreamCounts(table("covered"), table("rows"), table("n")[-1], table("r")[-1])


def _likeliest_fall(stream: StreamCounts, promise: float, floor: float) -> LikeliestFall:
    log_e, start = evidence(*stream, promise)
    since = np.arange(len(stream.rows))[:, None] >= start
    covered, rows = (stream.covered * since).sum(axis=0), (stream.rows * since).sum(axis=0)
    return LikeliestFall(np.where(covered < floor * rows, log_e, -np.inf), start, covered, rows)


HISTORY = Need(lambda context: context.earlier is not None, "No history folder was given.", optional=True)
SUSTAINED_DROP = Check(
    name="sustained_drop",
    question="Has coverage stayed low over several runs?",
    severity="fail",
    needs=(BASELINE, LABELS, HISTORY),
    run=sustained_drop,
    telling=Telling("Coverage has stayed low over time", RELABEL, "missed", symptom=True),
    shares={"history": 1},
    tests_class=testable_under("classwise", "clustered"),
)
