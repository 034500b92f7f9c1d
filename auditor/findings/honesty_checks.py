"""Would a pass mean anything? These checks look for a file, labels or a model that leave nothing to test."""

from dataclasses import replace

from auditor.findings.check import LABELS, MODEL, RARE, Check, Need, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.rates import known
from auditor.findings.rise import rise
from auditor.findings.statistics import kappa, shares
from auditor.phrases import count, names, part_of, percent
from auditor.records.tally import AuditCounts, Burst, Tally

REPEATS_RISE = 0.2
LEAST_FALL = 0.02
KAPPA, KAPPA_ROWS, FULL_SETS = 0.1, 100, 0.9
TOO_FEW_ERRORS, FLAWLESS_ROWS = 0.25, 200


def repeated_rows(context: CheckContext) -> list[RawFinding]:
    counts, repetition, total = context.counts, context.counts.repetition, int(context.counts.every.audited.total)
    said = [_burst(burst, counts) for burst in repetition.bursts[:3]]
    if not said and repetition.comparable - repetition.before >= REPEATS_RISE:
        said = [f"{part_of(repetition.repeats, total)} repeat an earlier row."]
        said += [f"At approval {percent(repetition.before)} did."] * counts.change_tested
    if not said:
        return []
    harm = _harm(context)
    return [RawFinding(" ".join([*said, *harm]), severity="fail" if harm else None)]


def _burst(burst: Burst, counts: AuditCounts) -> str:
    quoted = f': "{names([" ".join(burst.text.split())])}"' if burst.text else ""
    what = {"text": f"one and the same text{quoted}", "blank": "a blank text", "logits": "one and the same logits"}
    before = f" At approval {count(burst.calibration_rows, 'row')} did." * counts.change_tested
    return f"{part_of(burst.rows, int(counts.every.audited.total))} have {what[burst.kind]}.{before}"


def _harm(context: CheckContext) -> list[str]:
    """The figures that are short over all rows, and would be clearly better without the repeats."""
    distinct = context.counts.distinct.audited
    if not distinct.labelled:
        return []
    margin = max(context.policy.tolerance, LEAST_FALL)
    whole = {metric: known(context.rates.overall(metric).estimate) for metric in ("accuracy", "coverage")}
    figures = {"coverage": (whole["coverage"], distinct.coverage, context.floor)}
    if context.counts.change_tested:
        approved = context.counts.every.calibration.accuracy or 0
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
        return told + " It always answers the first class, as it would if each row's scores had been sorted." * bool(
            only_first
        )
    return _full_sets(tally, classes, rows)


def _full_sets(tally: Tally, classes: int, rows: str) -> str | None:
    size = tally.size_sum[0] / tally.total
    if size <= FULL_SETS * classes:
        return None
    return f"On {rows} the sets hold {size:.2f} of {classes:,} labels a row, so they can hardly miss."


def why_no_pass(counts: AuditCounts) -> RawFinding | None:
    """Also for `calibrate`, whose audited rows are its calibration rows."""
    classes, before = len(counts.classes), counts.distinct.calibration
    message = _why_uninformative(before, classes, "the calibration rows" if counts.change_tested else "these rows")
    if not (message := message or _full_sets(counts.every.audited, classes, "these rows")):
        return None
    bare = before.rows[counts.reference_rows == 0].sum()
    if counts.change_tested and bare > counts.alpha * before.rows.sum() and kappa(before.confusion) >= KAPPA:
        lacking = f"{part_of(bare, before.rows.sum(), 'calibration rows')} are of a class that has no reference row."
        return RawFinding(f"{message} {lacking}", telling=TOO_FEW_REFERENCE_ROWS)
    return RawFinding(message, telling=UNINFORMATIVE.telling)


def uninformative(context: CheckContext) -> list[RawFinding]:
    return [found] if (found := why_no_pass(context.counts)) else []


def too_good(context: CheckContext) -> list[RawFinding]:
    counts, now = context.counts, context.counts.distinct.audited
    agreed = part_of(counts.every.audited.confusion.diagonal().sum(), counts.every.audited.labelled)
    message = f"The label equals the model's answer in {agreed}."
    unerring = not counts.change_tested or not counts.distinct.calibration.errors.any()
    if unerring and not now.errors.any() and not now.unknown and now.labelled >= FLAWLESS_ROWS:
        return [RawFinding(message)]
    if not counts.change_tested:
        return []
    rises = [rise(view, lambda tally: tally.rows - tally.errors) for view in counts.comparisons]
    p = max(each.p_value for each in rises)
    if p > context.level("too_good") or any(
        each.rows - each.events > TOO_FEW_ERRORS * (each.rows - each.expected) for each in rises
    ):
        return []
    return [RawFinding(f"{message} At approval it was {percent(counts.every.calibration.accuracy)}.", (), p)]


def labels_amended(context: CheckContext) -> list[RawFinding]:
    amendment = context.counts.amendment
    if amendment is None or amendment.changed == 0:
        return []
    if not amendment.audit and not amendment.created:
        replaced = f"Joined labels replace {count(amendment.changed or 0, 'label')} of the data's own"
        return [RawFinding(f"{replaced}, {amendment.to_suggestion:,} of them by the model's answer.")]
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
    telling=Telling(
        "Many rows are the same",
        "Find the step that wrote these rows, such as a time-out, a default value or a repeated join. "
        "Mend it, and audit again.",
        cause="data",
        why="The file or its pipeline. The other checks count such rows once.",
    ),
)
UNINFORMATIVE = Check(
    name="uninformative",
    question="Do the model and its sets say anything?",
    severity="warn",
    needs=(),
    run=uninformative,
    telling=Telling(
        "The promise is kept without saying anything",
        "Check that the labels, and any logged outputs, belong to their rows, and that there are enough "
        "calibration rows. If so, the model needs retraining.",
        why="The model, its logged outputs or the labels may be at fault. Wide enough sets cover any model.",
    ),
    voids_pass=True,
)
TOO_FEW_REFERENCE_ROWS = replace(
    UNINFORMATIVE.telling,
    action="Add reference rows of the rare classes, such as the training set, and make a new baseline.",
    cause="data",
    why="The baseline. It can cover a class without reference rows only by putting every class in every set.",
    hint="--reference, or --predictors entmax, whose sets need no reference rows",
)
TOO_GOOD = Check(
    name="too_good",
    question="Do the labels agree with the model too often to be independent?",
    severity="warn",
    needs=(MODEL, LABELS),
    run=too_good,
    telling=Telling(
        "The labels may be the model's own answers",
        "Check where the label column comes from. Audit labels that people gave without seeing the model's answer.",
        why="The column may hold the model's output or have been filled in from it, or these rows are unusually easy.",
        hint="--label-column",
    ),
    quotes_counts=True,
    shares={"warn": RARE},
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
    telling=Telling(
        "Labels were changed after they were first given",
        "Read this report with one on the first labels. For a verdict that stands alone, audit newly labelled rows.",
        cause="labels",
        why="The labels. If only the doubted ones were looked at again, the figures here flatter the model.",
    ),
)
