"""Checks for a file, labels or a model that leave nothing to test, so that a pass would mean nothing."""

from dataclasses import replace

import numpy as np

from auditor.checks import measurements
from auditor.checks.check import SMALL_SHARE, FindingKind, Findings, RawFinding, TrainingAction, check
from auditor.checks.context import LABELS, MODEL, CheckContext, Need
from auditor.conformal.multilabel.scorer import MODEL_SCORES
from auditor.core.phrases import count, names, part_of, percent
from auditor.core.records.rows import Outcome
from auditor.stats.counts import AuditCounts, Burst
from auditor.stats.rates import finite_or_none
from auditor.stats.row_counts import RowCounts
from auditor.stats.significance import increase_p_value, kappa, shares

REPEATS_RISE = 0.2
BURSTS_NAMED = 3
LEAST_DROP = 0.02
KAPPA, KAPPA_ROWS, FULL_SETS = 0.1, 100, 0.9
BETTER_THAN_CHANCE = 0.03
TOO_FEW_ERRORS, FLAWLESS_ROWS = 0.25, 200

LABELS_AS_GIVEN = Need(lambda context: context.set_aside_by == "too_good" or LABELS.met(context), LABELS.otherwise)
EARLIER_AUDIT = Need(
    lambda context: context.counts.amendment or context.earlier_runs is not None,
    "There is no review or history that knows of an earlier audit.",
)

REPEATED_ROWS = FindingKind(
    "repeated_rows",
    "Many rows are the same",
    "Find the step that wrote these rows, such as a time-out, a default value or a repeated join. Fix it, and "
    "audit again.",
    cause="data",
    why="The file or its pipeline. The other checks count such rows once.",
)
UNINFORMATIVE = FindingKind(
    "uninformative",
    "The prediction sets are not informative",
    TrainingAction(
        "Check that the labels and any logged outputs belong to their rows, and that there are enough calibration "
        "rows. If so, retrain the model."
    ),
    why="The model, its logged outputs or the labels may be at fault. Large enough sets reach the coverage target "
    "with any model.",
)
TOO_FEW_REFERENCE_ROWS = FindingKind(
    "too_few_reference_rows",
    UNINFORMATIVE.title,
    TrainingAction("Add reference rows of the rare classes, such as the training set, and make a new baseline."),
    cause="data",
    why="The baseline. It can cover a class without reference rows only by putting every class in every set.",
    hint="--reference, or --predictors entmax, whose sets need no reference rows",
)
UNLEARNABLE = FindingKind(
    "unlearnable",
    "The labels could not be learnt from the rows",
    "Check that the labels belong to their rows, that each class has enough rows, and that the encoder knows "
    "the texts' language.",
    why="The labels or the encoder.",
    hint="--encoder",
)
TOO_GOOD = FindingKind(
    "too_good",
    "The labels may be the model's own predictions",
    "Check where the label column comes from. Audit labels that people gave without seeing the model's prediction.",
    why="The column may hold the model's output, or have been filled in from it. So no figure that needs labels "
    "is given. If the labels do come from people, and these rows were just easy, waive this finding.",
    hint="--label-column",
)
LABELS_AMENDED = FindingKind(
    "labels_amended",
    "Labels were changed after they were first given",
    "Read this report together with the audit of the original labels. For an independent verdict, audit newly "
    "labelled rows.",
    cause="labels",
    why="The labels. If mostly the suspect ones were reviewed or rechecked, these figures look better than they are.",
)
AMENDED_AND_RECHECKED = replace(
    LABELS_AMENDED,
    action="Read this report together with the audit of the original labels.",
    why="The labels. The trusted labels of this audit's recheck measure them as they are now. But the changes may hide "
    "a shortfall from the tests that read the first labels.",
)


@check("Does one value fill the file, or do its rows repeat?", "warn")
def repeated_rows(context: CheckContext) -> Findings:
    counts, repetition, total = context.counts, context.counts.repetition, context.audited.total
    if repetition.bursts:
        message = " ".join(_describe_burst(burst, counts) for burst in repetition.bursts[:BURSTS_NAMED])
        if others := repetition.bursts[BURSTS_NAMED:]:
            message += f" The file has {count(len(others), 'more repeated value')}."
    elif repetition.size_adjusted_share - repetition.calibration_share >= REPEATS_RISE:
        message = f"{part_of(repetition.repeats, total)} repeat an earlier row."
        if counts.change_tested:
            message += f" At approval {percent(repetition.calibration_share)} did."
    else:
        return []
    harmed = _harmed_figures(context)
    if not harmed:
        return [RawFinding(REPEATED_ROWS, message)]
    drops = [f"{name} down to {percent(now)} (without them, {percent(without)})" for name, now, without in harmed]
    message += f" They pull {names(drops)}."
    rows = max(repetition.repeats, sum(burst.rows for burst in repetition.bursts))
    return [RawFinding(REPEATED_ROWS, message, severity="fail", lost_shares={None: rows / total})]


def _describe_burst(burst: Burst, counts: AuditCounts) -> str:
    quoted = f': "{names([" ".join(burst.text.split())])}"' if burst.text else ""
    what = {"text": f"the same text{quoted}", "blank": "a blank text", "logits": "the same logits"}
    before = f" At approval {count(burst.calibration_rows, 'row')} did." if counts.change_tested else ""
    return f"{part_of(burst.rows, counts.all_rows.audited.total)} have {what[burst.kind]}.{before}"


def _harmed_figures(context: CheckContext) -> list[tuple[str, float, float | None]]:
    """Return the figures that are too low and would be clearly better without the repeats, with both values."""
    distinct, harmed = context.counts.distinct_rows.audited, []
    if not distinct.labelled or context.counts.mode == "labels":
        return []
    margin = max(context.policy.tolerance, LEAST_DROP)
    figures = [("coverage", distinct.coverage, context.floor)]
    if context.counts.change_tested:
        figures.insert(0, ("accuracy", distinct.accuracy, context.counts.calibration_accuracy - margin))
    for metric, without_repeats, floor in figures:
        now = finite_or_none(context.rates.overall(metric).estimate)
        if now is not None and now < floor and (distinct.labelled < 2 or now <= (without_repeats or 0) - margin):
            harmed.append((metric, now, without_repeats))
    return harmed


@check("Are the predictions and their sets informative?", "warn", voids_pass=True)
def uninformative(context: CheckContext) -> Findings:
    finding = uninformative_finding(context.counts)
    if finding and context.counts.mode == "labels":
        finding = RawFinding(UNLEARNABLE, "The cross-validated classifier could not learn these labels.")
    return [finding] if finding else []


def uninformative_finding(counts: AuditCounts) -> RawFinding | None:
    """Return the finding that the model or its sets are uninformative, if they are. `calibrate` asks this too."""
    rows = "the calibration rows" if counts.change_tested else "these rows"
    if counts.multi_label:
        return _random_label_sets(counts, rows)
    now, before = counts.all_rows.audited, counts.distinct_rows.calibration
    finding = _no_better_than_chance(before, rows) or _full_sets(before, rows) or _full_sets(now, "these rows")
    if finding is None:
        return None
    unreferenced, total = before.rows[counts.reference_rows == 0].sum(), before.rows.sum()
    if counts.change_tested and unreferenced > counts.alpha * total and kappa(before.confusion) >= KAPPA:
        lacking = f"{part_of(unreferenced, total, 'calibration rows')} are of a class that has no reference row."
        return RawFinding(TOO_FEW_REFERENCE_ROWS, f"{finding.message} {lacking}")
    return finding


def _no_better_than_chance(tally: RowCounts, rows: str) -> RawFinding | None:
    """Return a finding if Cohen's kappa is below `KAPPA`. `rows` names the rows in its message."""
    if not (tally.rows.sum() >= KAPPA_ROWS and kappa(tally.confusion) < KAPPA):
        return None
    accuracy = tally.confusion.diagonal().sum() / tally.rows.sum()
    expected = float(shares(tally.rows) @ shares(tally.confusion.sum(axis=0)))
    message = f"On {rows} the model's accuracy is {percent(accuracy)}, where guessing gives {percent(expected)}."
    if tally.predicted[0] == tally.total:
        message += " It always predicts the first class, as it would if each row's scores had been sorted."
    return RawFinding(UNINFORMATIVE, message)


def _full_sets(tally: RowCounts, rows: str) -> RawFinding | None:
    """Return a finding if the sets hold nearly every class. `rows` names the rows in its message."""
    size, classes = tally.size_sum[0] / tally.total, len(tally.rows)
    message = f"On {rows} the sets hold {size:.2f} of {classes:,} labels per row, so they can hardly miss."
    return RawFinding(UNINFORMATIVE, message) if size > FULL_SETS * classes else None


def _random_label_sets(counts: AuditCounts, rows: str) -> RawFinding | None:
    """Return a finding if both the multi-label sets and the predictions are no better than chance.

    Random scores put each label in nine sets of ten. A label with too few rows is in every set, whatever the model.
    """
    predictor = next((index for index, facts in enumerate(counts.predictors) if facts.name in MODEL_SCORES), 0)
    before, ranks, classes = counts.all_rows.calibration, counts.all_rows.ranks[predictor], len(counts.classes)
    calibrated, size = int((ranks.r <= ranks.n).sum()), before.size_sum[predictor] / before.total
    if calibrated and size - (classes - calibrated) <= (1 - counts.alpha - BETTER_THAN_CHANCE) * calibrated:
        return None
    by_chance = before.rows @ before.predicted_among_known / max(before.labelled, 1)
    most = (before.rows + before.predicted_among_known).sum() / 2
    if before.confusion.diagonal().sum() - by_chance > KAPPA * (most - by_chance):
        return None
    message = f"On {rows} the model's sets hold {size:.2f} of {classes:,} labels per row, so they can hardly miss."
    return RawFinding(UNINFORMATIVE, message)


@check(
    "Do the labels agree with the predictions too often to be independent?",
    "warn",
    MODEL,
    LABELS_AS_GIVEN,
    shares={"warn": SMALL_SHARE},
    voids_pass=True,
)
def too_good(context: CheckContext) -> Findings:
    counts, before = context.as_labelled, context.as_labelled.distinct_rows.calibration
    agreeing, labelled = context.task.agreeing_rows(counts.rates), counts.labelling.labelled
    message = f"The label equals the model's prediction in {part_of(agreeing.sum(), labelled)}."
    approved = counts.calibration_accuracy if counts.change_tested else None
    figure = measurements.of_counts("Labels that equal the prediction", agreeing.sum(), labelled, approved)
    flawless, distinct_rows = agreeing.sum() == labelled, counts.sums.total("distinct_rows")
    if not counts.change_tested or before.correct == before.labelled:
        # Labels from a drawn sample cannot be a mistaken column.
        from_sample = counts.change_tested and counts.labelling.effective_sample_size is not None
        suspect = flawless and not from_sample and distinct_rows >= FLAWLESS_ROWS
        return [RawFinding(TOO_GOOD, message, [figure])] if suspect else []
    rises = [context.task.outcome_rise(pair, Outcome.RIGHT) for pair in counts.comparisons]
    far_fewer_errors = all(r.rows - r.events <= TOO_FEW_ERRORS * (r.rows - r.expected) for r in rises)
    p_value = max(rise.p_value for rise in rises) if far_fewer_errors and not counts.labelling.refuted else 1
    if flawless:  # all labels can show this, whatever their weights
        distinct = np.rint(agreeing * distinct_rows / labelled)
        p_value = min(p_value, increase_p_value(distinct, distinct, *context.task.agreement(before)))
    if p_value > context.level("too_good"):
        return []
    message += f" At approval it was {percent(approved)}."
    tested = (labelled, labelled) if flawless else (rises[0].events, rises[0].rows)
    figures = measurements.with_test(replace(context, counts=counts), figure, *tested, p_value)
    return [RawFinding(TOO_GOOD, message, figures, p_value=p_value)]


@check("Were these rows' labels changed after they were first given?", "warn", EARLIER_AUDIT)
def labels_amended(context: CheckContext) -> Findings:
    amendment = context.counts.amendment
    if amendment is None or amendment.changed == 0:
        return []
    if not amendment.audit and not amendment.created:
        message = (
            f"Joined labels overrule {count(amendment.changed or 0, 'label')} of the data's own, "
            f"{amendment.to_suggestion:,} of them with the predicted class."
        )
    else:
        message = "These rows were audited before, and labels were changed since"
        if amendment.changed is None:
            message += "; how many is no longer known."
        else:
            message += f": {amendment.changed:,} of them, {amendment.to_suggestion:,} to what that audit suggested."
        if amendment.by_recheck:
            message += f" A recheck made {amendment.by_recheck:,} of the changes."
        if amendment.verdict and amendment.created:
            message += f" The verdict of {amendment.created.date()} was {amendment.verdict}."
    return [RawFinding(AMENDED_AND_RECHECKED if context.counts.trusted else LABELS_AMENDED, message)]
