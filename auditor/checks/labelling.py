"""Checks how rows came by their labels: whether they can represent the file, and whether any came back without one."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from auditor.checks.check import RECHECK, FindingKind, Findings, RawFinding, check
from auditor.checks.context import MODEL, CheckContext, Need
from auditor.checks.limits import labels_to_conclude
from auditor.checks.tasks import SHARE_GAP, Bias
from auditor.core.phrases import class_name, count, measure_name, names, part_of, percent
from auditor.core.records.rows import NO_LABEL, Outcome
from auditor.stats.audit_requirements import judge_rules
from auditor.stats.counts import AuditCounts
from auditor.stats.row_counts import RowCounts, Stratum
from auditor.stats.significance import binned_rank_test, increase_p_value, share_change_p_values, shares
from auditor.stats.sums import BAND, WHOLE_FILE, WHOLE_ROW

CONFIDENCE_GAP = 0.04
"""The least distance from 0.5 of the AUC between the labelled rows and the whole file."""

PARTLY_LABELLED = Need(
    lambda context: 0 < context.counts.labelling.labelled < context.audited.total,
    "Either every row has a label, or none has.",
    optional=True,
)
NOT_REPRESENTATIVE = FindingKind(
    "not_representative",
    "The labelled rows are not representative of the whole file",
    "Have some rows of each stratum labelled, drawn at random within it.",
    cause="data",
    why="The way in which rows were chosen for labelling. So no figure that needs labels is given.",
    hint="`confide-audit sample` draws the rows. --weight-column or --stratum-column describes your own design",
)

FEW_MISSING = 0.02
"""Missing rows that represent no more of the file than this are a note, unless they keep a rule undecided."""

SKIPPED_ROWS = FindingKind(
    "skipped_rows",
    "Some rows came back without a label",
    "Have these rows labelled too, and audit again. For a row that belongs to no class, write (no class fits) in the "
    "sheet's label column.",
    cause="labels",
    why="Skipped rows are often the hard ones, so each interval allows for the worst case on all of them.",
)
TIED_VOTES = FindingKind(
    "tied_votes",
    "Some rows have tied votes",
    RECHECK,
    cause="labels",
    why="Tied rows are often the hard ones, so each interval allows for the worst case on all of them. A recheck draws "
    "them first.",
)
UNANSWERED_LABELS = FindingKind(
    "unanswered_labels",
    "Some labels were left unanswered",
    "Have each of these marked as applying or not, and audit again.",
    cause="labels",
    why="Unanswered labels are often the hard ones, so each interval allows for the worst case on all of them.",
)
REJECTED_PREDICTIONS = FindingKind(
    "rejected_predictions",
    "Rejected predictions have no label",
    "Have the right class given wherever the model's prediction is rejected, and audit again.",
    cause="labels",
    why="Accuracy and precision count these rows. Recall and coverage cannot, so their intervals allow for the worst "
    "case.",
)


@check(
    "Do the labelled rows differ from the rest?", "warn", MODEL, PARTLY_LABELLED, shares={"warn": 1}, voids_pass=True
)
def labels_not_representative(context: CheckContext) -> Findings:
    """Test the labelled rows against the rest. Under a declared design, only the uniform subsample is tested."""
    counts, labelling = context.as_labelled, context.counts.labelling
    if labelling.unlabelled_strata:
        strata = names([f"{name} ({count(rows, 'row')})" for name, rows in labelling.unlabelled_strata])
        return [RawFinding(NOT_REPRESENTATIVE, f"No row has a label in the stratum {strata}.")]
    tally = counts.distinct_rows.audited
    if not 0 < tally.labelled_by_prediction.sum() < tally.total:
        return []
    task_tests = context.task.bias_tests(tally)
    tests = 3 + len(task_tests)
    level = context.level("labels_not_representative") / tests
    biases = [bias for bias in task_tests if bias.p_value <= level] or _confidence_bias(tally, level)
    biases = biases or _class_bias(tally, counts.classes, level) or _slice_bias(counts, level)
    if not biases:
        return []
    bias, needed = biases[0], labels_to_conclude(context)
    action = f"Have about {needed:,} rows labelled that are drawn at random, and audit with those labels."
    if bias.kind == "empty":
        action = f'If a blank means that no label applies, write "{NO_LABEL}" there. If not: {action}'
    message = f"{part_of(labelling.labelled, counts.all_rows.audited.total)} have a label."
    if labelling.blanks:
        message += f" Of those sent for labelling, {labelling.blanks:,} came back blank."
    message += f" {bias.sentence}"
    if labelling.effective_sample_size is not None:
        message += " The weights do not make up for that."
    return [RawFinding(replace(NOT_REPRESENTATIVE, action=action), message, p_value=min(tests * bias.p_value, 1))]


def _confidence_bias(tally: RowCounts, level: float) -> list[Bias]:
    """Test whether the labelled rows have other logit margins than the rest."""
    unlabelled = tally.margins[Outcome.UNLABELLED]
    one_sided, auc = binned_rank_test(tally.margins.sum(axis=0) - unlabelled, unlabelled)
    p_value, gap = float(2 * min(one_sided, 1 - one_sided)), (auc - 0.5) * unlabelled.sum() / tally.total
    sentence = f"The model is {'less' if gap < 0 else 'more'} confident on them than on the rest."
    return [Bias("confidence", p_value, sentence)] if p_value <= level and abs(gap) >= CONFIDENCE_GAP else []


def _class_bias(tally: RowCounts, classes: list[str], level: float) -> list[Bias]:
    """Test whether the labelled rows have another mix of predicted classes than the rest."""
    labelled, all_rows = tally.labelled_by_prediction, tally.strata[Stratum.ALL]
    p_values = share_change_p_values(labelled, all_rows - labelled)
    gaps = np.where(p_values <= level, shares(labelled) - shares(all_rows), 0)
    if max(gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()) < SHARE_GAP:
        return []
    label = int(np.abs(gaps).argmax())
    share, overall = percent(shares(labelled)[label]), percent(shares(all_rows)[label])
    sentence = f"The model puts {share} of them in {class_name(classes[label])}, and {overall} of all rows."
    return [Bias("class", p_values.min(), sentence)]


def _slice_bias(counts: AuditCounts, level: float) -> list[Bias]:
    """Test the largest slice in which no row has a label."""
    total, labelled = counts.all_rows.audited.total, int(counts.all_rows.audited.labelled_by_prediction.sum())
    cells = counts.sums.cells.filter(pl.col("class") == WHOLE_ROW, ~pl.col("column").is_in([WHOLE_FILE, BAND]))
    sizes, with_label = Counter[tuple[str, str]](), set()
    for column, value, rows, outcome in cells.select("column", "value", "rows", "outcome").iter_rows():
        group = column, counts.rates.group_name(column, value)
        sizes[group] += rows
        if outcome != Outcome.UNLABELLED:
            with_label.add(group)
    unlabelled = [(size, group) for group, size in sizes.items() if group not in with_label]
    if not unlabelled or max(unlabelled)[0] < SHARE_GAP * total:
        return []
    size, (column, name) = max(unlabelled)
    p_value = len(sizes) * increase_p_value(*np.array([labelled, total - size, 0, size]))
    sentence = f"None of the {size:,} rows where {column} is {names([name])} has one."
    return [Bias("slice", p_value, sentence)] if p_value <= level else []


def _has_skipped_labels(context: CheckContext) -> bool:
    labelling = context.counts.stated.labelling
    return bool(labelling.missing or labelling.refuted or labelling.open_cells)


SOME_SKIPPED = Need(_has_skipped_labels, "No row was skipped in labelling.")


@check("Were rows that were sent for labelling left without a label?", "warn", SOME_SKIPPED)
def labels_missing(context: CheckContext) -> Findings:
    labelling, sentences = context.counts.stated.labelling, []
    if labelling.missing:
        have = count(labelling.missing, "has", "have")
        purpose = "the recheck" if context.counts.trusted else "labelling"
        sentences.append(f"Of the rows that were sent for {purpose}, {have} no label.")
    if labelling.refuted:
        sentences.append(
            f"For {count(labelling.refuted, 'row')} the model's prediction was rejected, and no other label was "
            "given. They count as errors, of no known class."
        )
    if sentences:
        sentences.append(f"They represent {percent(labelling.missing_share)} of the file.")
    if labelling.open_cells:
        cells = count(labelling.open_cells, "individual label was", "individual labels were")
        sentences.append(f"On labelled rows, {cells} left blank, unsure or tied.")
    if undecided := _kept_undecided(context):
        sentences.append(f"They keep {names(undecided, most=2)} undecided.")
    if labelling.disputed:
        sentences.append(
            f"The annotators' votes are tied on {count(labelling.disputed, 'row')}, and a tie gives no label."
        )
    few = labelling.missing_share + labelling.open_cells / max(labelling.labelled, 1) <= FEW_MISSING
    kind = SKIPPED_ROWS if labelling.missing else UNANSWERED_LABELS if labelling.open_cells else REJECTED_PREDICTIONS
    if labelling.disputed and 2 * labelling.disputed >= labelling.missing and not context.counts.trusted:
        kind = TIED_VOTES
    return [RawFinding(kind, " ".join(sentences), severity="info" if few and not undecided else None)]


def _kept_undecided(context: CheckContext) -> list[str]:
    """Return the names of the undecided requirements that the other labels alone would decide."""
    counts = replace(context.counts.stated, sums=context.counts.stated.sums.without_missing())
    without_missing = judge_rules(counts, context.policy, context.runs_to_pool, context.runs_a_year)
    pairs = zip(context.requirements, without_missing, strict=True)
    return [measure_name(now) for now, otherwise in pairs if now.status == "undecided" != otherwise.status]
