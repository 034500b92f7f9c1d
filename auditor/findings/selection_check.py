"""Can the labelled rows stand for the whole file?"""

from dataclasses import replace

import numpy as np

from auditor.findings.check import MODEL, Check, Need, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.power import rows_to_settle
from auditor.findings.statistics import binned_rank_test, moved_shares, shares
from auditor.phrases import class_name, count, names, part_of, percent
from auditor.records.tally import Answer, Tally

CONFIDENCE_GAP = 0.04
"""Of the AUC between the labelled rows and the whole file, from a half."""
CLASS_GAP = 0.05


def _confidence_gap(tally: Tally) -> tuple[float, float]:
    """The p-value that labelled rows have other leads than the rest, and their AUC against all rows, less 0.5."""
    rest = tally.leads[Answer.UNLABELLED]
    labelled = tally.leads.sum(axis=0) - rest
    p, auc = binned_rank_test(labelled, rest)
    return float(2 * min(p, 1 - p)), float((auc - 0.5) * rest.sum() / tally.total)


def labels_not_representative(context: CheckContext) -> list[RawFinding]:
    """A declared design is trusted, unless drawn rows came back blank. Then its fair subsample is tested."""
    counts, labelling = context.counts, context.counts.labelling
    if labelling.bare_strata:
        strata = names([f"{name} ({count(rows, 'row')})" for name, rows in labelling.bare_strata])
        telling = replace(TELLING, action="Have some rows of each stratum labelled, drawn at random within it.")
        return [RawFinding(f"No row has a label in the stratum {strata}.", telling=telling)]
    tally, level = counts.distinct.audited, context.level("labels_not_representative") / 2
    if (labelling.worth is not None and not labelling.blanks) or not 0 < tally.with_label.sum() < tally.total:
        return []
    p, gap = _confidence_gap(tally)
    by_class = moved_shares(tally.with_label, tally.predicted - tally.with_label)
    gaps = (shares(tally.with_label) - shares(tally.predicted)) * (by_class <= level)
    if p <= level and abs(gap) >= CONFIDENCE_GAP:
        how = f"The model is {'less' if gap < 0 else 'more'} sure of them than of the rest."
    elif max(gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()) >= CLASS_GAP:
        label, p = int(np.abs(gaps).argmax()), by_class.min()
        among, overall = (percent(shares(each)[label]) for each in (tally.with_label, tally.predicted))
        how = f"The model puts {among} of them in {class_name(counts.classes[label])}, and {overall} of all rows."
    else:
        return []
    labelled = part_of(labelling.labelled, int(counts.every.audited.total))
    blanks = f" Of those sent for labelling, {labelling.blanks:,} came back blank." if labelling.blanks else ""
    action = (
        f"Have about {rows_to_settle(context):,} rows labelled that are drawn at random, and audit with those labels."
    )
    return [
        RawFinding(
            f"{labelled} have a label.{blanks} {how}", (), min(2 * p, 1), telling=replace(TELLING, action=action)
        )
    ]


TELLING = Telling(
    "The labelled rows cannot stand for the whole file",
    "",
    cause="data",
    why="The way in which rows were chosen for labelling. So no figure that needs labels is given.",
    hint="`confide-audit sample` draws the rows. --weight-column or --stratum-column states a design of your own",
)
PARTLY_LABELLED = Need(
    lambda context: 0 < context.counts.labelling.labelled < context.counts.every.audited.total,
    "Either every row has a label, or none has.",
    optional=True,
)
LABELS_NOT_REPRESENTATIVE = Check(
    name="labels_not_representative",
    question="Do the labelled rows differ from the rest?",
    severity="warn",
    needs=(MODEL, PARTLY_LABELLED),
    run=labels_not_representative,
    telling=TELLING,
    shares={"warn": 1},
    voids_pass=True,
)
