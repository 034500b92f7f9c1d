"""Can the labelled rows stand for the whole file?"""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from auditor.checks.check import MODEL, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.checks.power import rows_to_settle
from auditor.core.phrases import class_name, count, names, part_of, percent
from auditor.core.records.rows import NO_LABEL, Outcome
from auditor.stats.significance import binned_rank_test, excess_tail, moved_shares, shares
from auditor.stats.sums import BAND, WHOLE_FILE, WHOLE_ROW
from auditor.stats.tally import Stratum, Tally

CONFIDENCE_GAP = 0.04
"""Of the AUC between the labelled rows and the whole file, from a half."""
CLASS_GAP = 0.05


def _confidence_gap(tally: Tally) -> tuple[float, float]:
    """The p-value that labelled rows have other margins than the rest, and their AUC against all rows, less 0.5."""
    rest = tally.margins[Outcome.UNLABELLED]
    labelled = tally.margins.sum(axis=0) - rest
    p, auc = binned_rank_test(labelled, rest)
    return float(2 * min(p, 1 - p)), float((auc - 0.5) * rest.sum() / tally.total)


def _bare_slice(context: CheckContext, level: float) -> tuple[str, float] | None:
    """A large group of a slice column in which no row has a label, and the p-value of that."""
    counts, tally = context.as_labelled, context.as_labelled.every.audited
    total, fair = tally.total, int(tally.with_label.sum())
    groups = counts.sums.cells.filter(pl.col("class") == WHOLE_ROW, ~pl.col("column").is_in([WHOLE_FILE, BAND]))
    rows, labelled = Counter[tuple[str, str]](), set()
    for column, value, size, answer in groups.select("column", "value", "rows", "outcome").iter_rows():
        group = column, counts.rates.group_name(column, value)
        rows[group] += size
        if answer != Outcome.UNLABELLED:
            labelled.add(group)
    bare = [(size, group) for group, size in rows.items() if group not in labelled and size >= CLASS_GAP * total]
    if not bare:
        return None
    size, (column, name) = max(bare)
    p = len(rows) * excess_tail(*np.array([fair, total - size, 0, size]))
    return (f"None of the {size:,} rows where {column} is {names([name])} has one.", p) if p <= level else None


def _silent_rows_unlabelled(tally: Tally, level: float) -> tuple[str, float] | None:
    """The labelled rows have more answers where "none" was left blank, or where only flagged rows were read."""
    labelled, blank = int(tally.with_label.sum()), tally.silent[Outcome.UNLABELLED]
    p = excess_tail(*np.array([blank, tally.total - labelled, tally.silent.sum() - blank, labelled]))
    among, overall = (tally.silent.sum() - blank) / labelled, tally.silent.sum() / tally.total
    told = f"The model predicts no label for {percent(among)} of them, and for {percent(overall)} of all rows."
    return (told, p) if p <= level and overall - among >= CLASS_GAP else None


def labels_not_representative(context: CheckContext) -> list[RawFinding]:
    """Under a declared design this tests the fair subsample, which looks like the rest only if the design is true."""
    counts, labelling = context.as_labelled, context.counts.labelling
    tally, level = (
        counts.distinct.audited,
        context.level("labels_not_representative") / (tests := 3 + counts.multi_label),
    )
    if labelling.bare_strata:
        strata = names([f"{name} ({count(rows, 'row')})" for name, rows in labelling.bare_strata])
        text = replace(TEXT, action="Have some rows of each stratum labelled, drawn at random within it.")
        return [RawFinding(f"No row has a label in the stratum {strata}.", text=text)]
    if not 0 < tally.with_label.sum() < tally.total:
        return []
    p, gap = _confidence_gap(tally)
    by_class = moved_shares(tally.with_label, tally.strata[Stratum.ALL] - tally.with_label)
    gaps = (shares(tally.with_label) - shares(tally.strata[Stratum.ALL])) * (by_class <= level)
    action = (
        f"Have about {rows_to_settle(context):,} rows labelled that are drawn at random, and audit with those labels."
    )
    if counts.multi_label and (silent := _silent_rows_unlabelled(tally, level)):
        how, p = silent
        action = f'If a blank means that no label applies, write "{NO_LABEL}" there. If not: {action}'
    elif p <= level and abs(gap) >= CONFIDENCE_GAP:
        how = f"The model is {'less' if gap < 0 else 'more'} confident on them than on the rest."
    elif max(gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()) >= CLASS_GAP:
        label, p = int(np.abs(gaps).argmax()), by_class.min()
        among, overall = (percent(shares(each)[label]) for each in (tally.with_label, tally.strata[Stratum.ALL]))
        how = f"The model puts {among} of them in {class_name(counts.classes[label])}, and {overall} of all rows."
    elif bare := _bare_slice(context, level):
        how, p = bare
    else:
        return []
    weighted = "" if labelling.effective_sample_size is None else " The weights do not make up for that."
    labelled = part_of(labelling.labelled, counts.every.audited.total)
    blanks = f" Of those sent for labelling, {labelling.blanks:,} came back blank." if labelling.blanks else ""
    return [
        RawFinding(
            f"{labelled} have a label.{blanks} {how}{weighted}",
            (),
            min(tests * p, 1),
            text=replace(TEXT, action=action),
        )
    ]


TEXT = FindingText(
    "The labelled rows are not representative of the whole file",
    "",
    cause="data",
    why="The way in which rows were chosen for labelling. So no figure that needs labels is given.",
    hint="`confide-audit sample` draws the rows. --weight-column or --stratum-column describes your own design",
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
    text=TEXT,
    shares={"warn": 1},
    voids_pass=True,
)
