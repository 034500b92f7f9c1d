"""Evidence gathered over a baseline's whole life, with a false-alarm rate that holds however often one looks."""

import numpy as np
from scipy.special import betaln, logsumexp

from auditor.findings.rules import Found, Rules
from auditor.findings.words import count, percent, share_of
from auditor.records.history import Entry, Hits
from auditor.records.rows import Array
from auditor.records.tally import View

FALLS = np.array([0.87, 0.84, 0.8, 0.7, 0.6, 0.5, 0.3]) / 0.9


def hits(view: View) -> list[Hits]:
    def totalled(counts: Array) -> list[int]:
        return [*counts.tolist(), int(counts.sum())]

    return [
        Hits(n=ranks.n.tolist(), r=ranks.r.tolist(), rows=totalled(view.audited.rows), covered=totalled(covered))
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


def sustained_drop(rules: Rules, earlier: list[Entry]) -> list[Found]:
    """The tests are those of `coverage_dropped`: each class of a classwise predictor, and a pooled one overall."""
    classes = rules.case.classes
    tested = np.zeros((len(rules.case.predictors), len(classes) + 1), bool)
    tested[rules.places(classwise=True), :-1] = tested[rules.places(classwise=False), -1] = True
    for view in rules.case.views:
        tested &= np.array([ranks.r <= ranks.n for ranks in view.ranks])
    if not tested.any():
        return []
    series = [
        [*(entry.every for entry in earlier), hits(rules.case.every)],
        [*(entry.distinct for entry in earlier), hits(rules.case.distinct)],
    ]
    views = [weigh(*_counts(looks, tested), rules.promise, rules.floor) for looks in series]
    log_e, (_, start, covered, rows) = np.minimum(views[0][0], views[1][0]), views[0]
    p = np.exp(np.minimum(np.log(tested.sum()) - log_e, 0))
    found: dict[int, Found] = {}
    for test in np.argsort(p)[: (p <= rules.policy.false_alarm_rate).sum()]:
        label = int(tested.nonzero()[1][test])
        what = f"rows labelled {classes[label]}" if label < len(classes) else "all labelled rows"
        since = f"Since {earlier[start[test]].look.period}" if start[test] < len(earlier) else "In this run"
        message = (
            f"{since} ({count(len(earlier) + 1 - start[test], 'run')}), coverage of {what} has been "
            f"{share_of(covered[test], rows[test])}, against {percent(rules.promise)} promised."
        )
        found.setdefault(label, Found(message, tuple(classes[label : label + 1]), p[test]))
    return list(found.values())


def _counts(looks: list[list[Hits]], tested: Array) -> tuple[Array, Array, Array, Array]:
    covered, rows, n, r = (
        np.array([[getattr(each, name) for each in look] for look in looks])[:, tested]
        for name in ("covered", "rows", "n", "r")
    )
    return covered, rows, n[-1], r[-1]


def weigh(covered: Array, rows: Array, n: Array, r: Array, promise: float, floor: float) -> tuple[Array, ...]:
    """The log e-values, with none where coverage is not short; and the start, hits and rows of the likeliest fall."""
    log_e, start = evidence(covered, rows, n, r, promise)
    since = np.arange(len(rows))[:, None] >= start
    covered, rows = (covered * since).sum(axis=0), (rows * since).sum(axis=0)
    return np.where(covered < floor * rows, log_e, -np.inf), start, covered, rows
