"""Are the texts like those that the model knows? These checks need no labels.

Rows are compared with calibration rows of the same label or, where they have no known label, of the same predicted
class. A file with both kinds makes two tests, which share the level.
"""

from auditor.findings.check import BASELINE, Check, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.rise import Rise, rise
from auditor.findings.statistics import rank_test
from auditor.phrases import part_of
from auditor.records.tally import Comparison, Stratum

UNFAMILIAR_SHARE = 0.03
CREDIBILITY_AUC = 0.53


def _halves(context: CheckContext) -> dict[Stratum, str]:
    """The kinds of rows that the file has, and what to call them."""
    present = [half for half in Stratum if context.counts.every.audited.strata[half].any()]
    return (
        dict.fromkeys(present, "rows")
        if len(present) == 1
        else {Stratum.LABEL: "labelled rows", Stratum.PREDICTION: "rows without a known label"}
    )


def unfamiliar_inputs(context: CheckContext) -> list[RawFinding]:
    def unfamiliar(view: Comparison, half: Stratum) -> Rise:
        return rise(view, lambda tally: tally.unfamiliar[half], lambda tally: tally.strata[half])

    found, halves = [], _halves(context)
    for half, rows in halves.items():
        rises = [unfamiliar(view, half) for view in context.counts.comparisons]
        p, seen = len(halves) * max(each.p_value for each in rises), rises[0]
        if p <= context.level("unfamiliar_inputs") and all(
            each.events >= UNFAMILIAR_SHARE * each.rows for each in rises
        ):
            message = (
                f"{part_of(seen.events, seen.rows, rows)} are unlike any of the reference rows. "
                f"About {seen.expected:,.0f} would be normal."
            )
            found.append(RawFinding(message, (), p, seen.excess))
    return sorted(found, key=lambda each: -each.excess)[:1]


def credibility_shift(context: CheckContext) -> list[RawFinding]:
    found, halves = [], _halves(context)
    for half, rows in halves.items():
        tests = [
            rank_test(view.audited.least_rank[half], view.audited.strata[half], view.calibration.strata[half])
            for view in context.counts.comparisons
        ]
        p = len(halves) * max(float(tail) for tail, _ in tests)
        if p <= context.level("credibility_shift") and all(auc >= CREDIBILITY_AUC for _, auc in tests):
            message = (
                f"The {rows} fit the model's classes less clearly than the baseline's did "
                f"({100 * tests[0][1]:.0f} on a scale where 50 is no change and 100 is total change)."
            )
            found.append(RawFinding(message, (), p))
    return found[:1]


UNFAMILIAR_INPUTS = Check(
    name="unfamiliar_inputs",
    question="Are more texts unlike the training rows?",
    severity="warn",
    needs=(BASELINE,),
    run=unfamiliar_inputs,
    telling=Telling(
        "Texts of a new kind have arrived",
        "Read the unfamiliar rows and find their source. Filter them out, or give the model a class for them.",
        "unfamiliar",
        explains=True,
    ),
    shares={"warn": 1},
)
CREDIBILITY_SHIFT = Check(
    name="credibility_shift",
    question="Do the texts fit the classes less clearly?",
    severity="warn",
    needs=(BASELINE,),
    run=credibility_shift,
    telling=Telling(
        "The texts fit the model less well",
        "Look for a new source, language or format. If it is here to stay, retrain and make a new baseline.",
    ),
    shares={"warn": 1},
)
