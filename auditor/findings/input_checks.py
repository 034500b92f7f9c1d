"""Are the texts like those that the model knows? These checks need no labels.

Rows are compared with calibration rows of the same label or, where they have no known label, of the same predicted
class. A file with both kinds makes two tests, which share the level.
"""

from auditor.findings.rules import Found, Rise, Rules, rise
from auditor.findings.statistics import rank_test
from auditor.findings.words import part_of
from auditor.records.tally import View

UNFAMILIAR_SHARE = 0.03
CREDIBILITY_AUC = 0.53


def _halves(rules: Rules) -> dict[int, str]:
    """The kinds of rows that the file has, and what to call them."""
    present = [half for half in (0, 1) if rules.case.every.audited.strata[half].any()]
    return (
        dict.fromkeys(present, "rows") if len(present) == 1 else {0: "labelled rows", 1: "rows without a known label"}
    )


def unfamiliar_inputs(rules: Rules) -> list[Found]:
    def unfamiliar(view: View, half: int) -> Rise:
        return rise(view, lambda tally: tally.unfamiliar[half], lambda tally: tally.strata[half])

    found, halves = [], _halves(rules)
    for half, rows in halves.items():
        rises = [unfamiliar(view, half) for view in rules.case.views]
        p, seen = len(halves) * max(each.p_value for each in rises), rises[0]
        if p <= rules.warn_level and all(each.events >= UNFAMILIAR_SHARE * each.rows for each in rises):
            message = (
                f"{part_of(seen.events, seen.rows, rows)} are unlike any of the reference rows. "
                f"About {seen.expected:,.0f} would be normal."
            )
            found.append(Found(message, (), p, seen.excess))
    return sorted(found, key=lambda each: -each.excess)[:1]


def credibility_shift(rules: Rules) -> list[Found]:
    found, halves = [], _halves(rules)
    for half, rows in halves.items():
        tests = [
            rank_test(view.audited.least_rank[half], view.audited.strata[half], view.calibration.strata[half])
            for view in rules.case.views
        ]
        p = len(halves) * max(float(tail) for tail, _ in tests)
        if p <= rules.warn_level and all(auc >= CREDIBILITY_AUC for _, auc in tests):
            message = (
                f"The {rows} fit the model's classes less clearly than the baseline's did "
                f"({100 * tests[0][1]:.0f} on a scale where 50 is no change and 100 is total change)."
            )
            found.append(Found(message, (), p))
    return found[:1]
