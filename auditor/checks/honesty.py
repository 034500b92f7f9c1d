"""Would a pass mean anything? These checks look for a file, labels or a model that leave nothing to test."""

from dataclasses import replace

import numpy as np

from auditor.checks.check import LABELS, MODEL, RARE, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.conformal.multilabel.scorer import MODEL_SCORES
from auditor.core.phrases import count, names, part_of, percent
from auditor.core.records.rows import Outcome
from auditor.stats.counts import AuditCounts, Burst
from auditor.stats.rates import known
from auditor.stats.rise import rise
from auditor.stats.significance import excess_tail, kappa, shares
from auditor.stats.tally import Tally

REPEATS_RISE = 0.2
LEAST_FALL = 0.02
KAPPA, KAPPA_ROWS, FULL_SETS = 0.1, 100, 0.9
BETTER_THAN_CHANCE = 0.03
TOO_FEW_ERRORS, FLAWLESS_ROWS = 0.25, 200


def repeated_rows(context: CheckContext) -> list[RawFinding]:
    counts, repetition, total = context.counts, context.counts.repetition, context.counts.every.audited.total
    said = [_burst(burst, counts) for burst in repetition.bursts[:3]]
    if not said and repetition.comparable - repetition.before >= REPEATS_RISE:
        said = [f"{part_of(repetition.repeats, total)} repeat an earlier row."]
        said += [f"At approval {percent(repetition.before)} did."] * counts.change_tested
    if not said:
        return []
    harm = _harm(context)
    spoiled = max(repetition.repeats, sum(burst.rows for burst in repetition.bursts)) / total if harm else 0
    return [RawFinding(" ".join([*said, *harm]), severity="fail" if harm else None, spoiled={None: spoiled})]


def _burst(burst: Burst, counts: AuditCounts) -> str:
    quoted = f': "{names([" ".join(burst.text.split())])}"' if burst.text else ""
    what = {"text": f"the same text{quoted}", "blank": "a blank text", "logits": "the same logits"}
    before = f" At approval {count(burst.calibration_rows, 'row')} did." * counts.change_tested
    return f"{part_of(burst.rows, counts.every.audited.total)} have {what[burst.kind]}.{before}"


def _harm(context: CheckContext) -> list[str]:
    """The figures that are short over all rows, and would be clearly better without the repeats."""
    distinct = context.counts.distinct.audited
    if not distinct.labelled:
        return []
    margin = max(context.policy.tolerance, LEAST_FALL)
    whole = {metric: known(context.rates.overall(metric).estimate) for metric in ("accuracy", "coverage")}
    figures = {"coverage": (whole["coverage"], distinct.coverage, context.floor)}
    if context.counts.change_tested:
        approved = context.counts.approved_accuracy or 0
        figures = {"accuracy": (whole["accuracy"], distinct.accuracy, approved - margin), **figures}
    pulled = [
        f"{name} down to {percent(seen)} (without them, {percent(without)})"
        for name, (seen, without, floor) in figures.items()
        if seen is not None and seen < floor and (distinct.labelled < 2 or seen <= (without or 0) - margin)
    ]
    return [f"They pull {names(pulled)}."] if pulled else []


def _why_uninformative(tally: Tally, classes: int, rows: str) -> str | None:
    """Of the calibration rows, or of all that a fold mode has."""
    if tally.rows.sum() >= KAPPA_ROWS and kappa(tally.confusion) < KAPPA:
        guessed = float(shares(tally.rows) @ shares(tally.confusion.sum(axis=0)))
        right = percent(tally.confusion.diagonal().sum() / tally.rows.sum())
        told = f"On {rows} the model's accuracy is {right}, where guessing gives {percent(guessed)}."
        only_first = tally.predicted[0] == tally.total
        return told + " It always predicts the first class, as it would if each row's scores had been sorted." * bool(
            only_first
        )
    return _full_sets(tally, classes, rows)


def _full_sets(tally: Tally, classes: int, rows: str) -> str | None:
    size = tally.size_sum[0] / tally.total
    if size <= FULL_SETS * classes:
        return None
    return f"On {rows} the sets hold {size:.2f} of {classes:,} labels per row, so they can hardly miss."


def _labels_at_random(counts: AuditCounts) -> RawFinding | None:
    """Scores that say nothing put a label in nine sets of ten. One with too few rows is in all, whatever the model.

    So the answers must be no better than chance too.
    """
    place = next((at for at, each in enumerate(counts.predictors) if each.name in MODEL_SCORES), 0)
    before, ranks = counts.every.calibration, counts.every.ranks[place]
    tested = int((ranks.r <= ranks.n).sum())
    size = before.size_sum[place] / before.total
    if tested and size - (len(counts.classes) - tested) <= (1 - counts.alpha - BETTER_THAN_CHANCE) * tested:
        return None
    chance = before.rows @ before.answered / max(before.labelled, 1)
    if before.confusion.diagonal().sum() - chance > KAPPA * ((before.rows + before.answered).sum() / 2 - chance):
        return None
    rows = "the calibration rows" if counts.change_tested else "these rows"
    told = (
        f"On {rows} the model's sets hold {size:.2f} of {len(counts.classes):,} labels per row, so they can "
        "hardly miss."
    )
    return RawFinding(told, text=UNINFORMATIVE.text)


def why_no_pass(counts: AuditCounts) -> RawFinding | None:
    """Also for `calibrate`, whose audited rows are its calibration rows."""
    if counts.multi_label:
        return _labels_at_random(counts)
    classes, before = len(counts.classes), counts.distinct.calibration
    if counts.mode == "labels":
        if _why_uninformative(before, classes, "") or _full_sets(counts.every.audited, classes, ""):
            return RawFinding("The cross-validated classifier could not learn these labels.", text=UNLEARNABLE)
        return None
    message = _why_uninformative(before, classes, "the calibration rows" if counts.change_tested else "these rows")
    if not (message := message or _full_sets(counts.every.audited, classes, "these rows")):
        return None
    bare = before.rows[counts.reference_rows == 0].sum()
    if counts.change_tested and bare > counts.alpha * before.rows.sum() and kappa(before.confusion) >= KAPPA:
        lacking = f"{part_of(bare, before.rows.sum(), 'calibration rows')} are of a class that has no reference row."
        return RawFinding(f"{message} {lacking}", text=TOO_FEW_REFERENCE_ROWS)
    return RawFinding(message, text=UNINFORMATIVE.text)


def uninformative(context: CheckContext) -> list[RawFinding]:
    return [found] if (found := why_no_pass(context.counts)) else []


def too_good(context: CheckContext) -> list[RawFinding]:
    counts = context.as_labelled
    right = counts.rates.overall("accuracy") if counts.multi_label else counts.rates.by_class("precision")
    agreed, labelled = right.successes.rows, counts.labelling.labelled
    message = f"The label equals the model's prediction in {part_of(agreed.sum(), labelled)}."
    flawless = agreed.sum() == labelled
    earlier = counts.distinct.calibration
    if not counts.change_tested or earlier.correct == earlier.labelled:
        labelled_apart = (
            counts.change_tested and counts.labelling.effective_sample_size is not None
        )  # so no column was mistaken
        suspect = flawless and not labelled_apart and counts.sums.total("distinct_rows") >= FLAWLESS_ROWS
        return [RawFinding(message)] if suspect else []
    p = _fewer_errors(counts)
    if flawless:  # all labels can show this, whatever their weights
        before = (
            (earlier.correct, earlier.labelled)
            if counts.multi_label
            else (earlier.confusion.diagonal(), earlier.answered)
        )
        distinct = np.rint(agreed * counts.sums.total("distinct_rows") / labelled)
        p = min(p, excess_tail(distinct, distinct, *map(np.asarray, before)))
    if p > context.level("too_good"):
        return []
    return [RawFinding(f"{message} At approval it was {percent(counts.approved_accuracy)}.", (), p)]


def _fewer_errors(counts: AuditCounts) -> float:
    """The p-value of so few errors, class by class. It is 1 unless they are far fewer than at approval."""
    rises = [
        rise(view, lambda tally: tally.outcomes[Outcome.RIGHT], lambda tally: tally.with_label)
        if counts.multi_label
        else rise(view, lambda tally: tally.rows - tally.errors)
        for view in counts.comparisons
    ]
    few = all(each.rows - each.events <= TOO_FEW_ERRORS * (each.rows - each.expected) for each in rises)
    return max(each.p_value for each in rises) if few and not counts.labelling.refuted else 1


def labels_amended(context: CheckContext) -> list[RawFinding]:
    amendment = context.counts.amendment
    if amendment is None or amendment.changed == 0:
        return []
    if not amendment.audit and not amendment.created:
        replaced = f"Joined labels replace {count(amendment.changed or 0, 'label')} of the data's own"
        return [RawFinding(f"{replaced}, {amendment.to_suggestion:,} of them with the model's prediction.")]
    message = "These rows were audited before, and labels were changed since"
    if amendment.changed is None:
        message += "; how many is no longer known."
    else:
        message += f": {amendment.changed:,} of them, {amendment.to_suggestion:,} to what that audit suggested."
    if amendment.verdict and amendment.created:
        message += f" The verdict of {amendment.created.date()} was {amendment.verdict}."
    return [RawFinding(message)]


REPEATED_ROWS = Check(
    name="repeated_rows",
    question="Does one value fill the file, or do its rows repeat?",
    severity="warn",
    needs=(),
    run=repeated_rows,
    text=FindingText(
        "Many rows are the same",
        "Find the step that wrote these rows, such as a time-out, a default value or a repeated join. Fix it, and "
        "audit again.",
        cause="data",
        why="The file or its pipeline. The other checks count such rows once.",
    ),
)
UNINFORMATIVE = Check(
    name="uninformative",
    question="Are the model and its prediction sets informative?",
    severity="warn",
    needs=(),
    run=uninformative,
    text=FindingText(
        "The prediction sets are not informative",
        "Check that the labels, and any logged outputs, belong to their rows, and that there are enough "
        "calibration rows. If so, the model needs retraining.",
        why="The model, its logged outputs or the labels may be at fault. Large enough sets reach the coverage target "
        "with any model.",
    ),
    voids_pass=True,
)
TOO_FEW_REFERENCE_ROWS = replace(
    UNINFORMATIVE.text,
    action="Add reference rows of the rare classes, such as the training set, and make a new baseline.",
    cause="data",
    why="The baseline. It can cover a class without reference rows only by putting every class in every set.",
    hint="--reference, or --predictors entmax, whose sets need no reference rows",
)
UNLEARNABLE = replace(
    UNINFORMATIVE.text,
    action="Check that the labels belong to their rows, that each class has enough rows, and that the encoder knows "
    "the texts' language.",
    why="The labels or the encoder. No model was audited.",
    hint="--encoder",
)
TOO_GOOD = Check(
    name="too_good",
    question="Do the labels agree with the model too often to be independent?",
    severity="warn",
    needs=(MODEL, Need(lambda context: context.set_aside_by == "too_good" or LABELS.met(context), LABELS.otherwise)),
    run=too_good,
    text=FindingText(
        "The labels may be the model's own predictions",
        "Check where the label column comes from. Audit labels that people gave without seeing the model's prediction.",
        why="The column may hold the model's output, or have been filled in from it. So no figure that needs labels "
        "is given. If the labels do come from people, and these rows were just easy, waive this finding.",
        hint="--label-column",
    ),
    shares={"warn": RARE},
    voids_pass=True,
)
EARLIER_AUDIT = Need(
    lambda context: context.counts.amendment or context.earlier is not None,
    "There is no review or history that knows of an earlier audit.",
)
LABELS_AMENDED = Check(
    name="labels_amended",
    question="Were these rows' labels changed after they were first given?",
    severity="warn",
    needs=(EARLIER_AUDIT,),
    run=labels_amended,
    text=FindingText(
        "Labels were changed after they were first given",
        "Read this report together with the audit of the original labels. For an independent verdict, audit newly "
        "labelled rows.",
        cause="labels",
        why="The labels. If only the suspect ones were reviewed, these figures make the model look better than it is.",
    ),
)
