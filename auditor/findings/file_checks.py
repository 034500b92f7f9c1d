"""Checks of what the file holds: labels and answers that are no class, shared rows, and logged predictions."""

from auditor.findings.check import LABELS, RARE, Check, Need, RawFinding, Telling
from auditor.findings.context import CheckContext
from auditor.findings.rise import Rise, rise
from auditor.phrases import count, names, part_of, percent
from auditor.records.tally import Comparison

OVERLAP_SHARE = 0.05
DIFFERING_SHARE = 0.01
MANY_ANSWERS = 0.05
LABELS_LISTED = 100


def unknown_labels(context: CheckContext) -> list[RawFinding]:
    unknown = context.counts.unknown_labels
    if not unknown:
        return []
    labels = sorted(unknown, key=lambda label: (-unknown[label], label))
    listed = names([f'"{label[:40]}" ({count(unknown[label], "row")})' for label in labels], most=6)
    rows = part_of(sum(unknown.values()), context.counts.labelling.labelled, "labelled rows")
    message = f"{rows} have a label that the model lacks: {listed}."
    return [RawFinding(message, tuple(labels[:LABELS_LISTED]))]


def unknown_answers(context: CheckContext) -> list[RawFinding]:
    """A note, unless there are more than at approval or, without a baseline, many."""
    counts, now, before = context.counts, context.counts.every.audited, context.counts.every.calibration
    if not (rows := int(now.unanswered.sum())):
        return []
    listed = names(
        [f'"{answer[:60]}" ({count(rows, "row")})' for answer, rows in (counts.unknown_answers or {}).items()]
    )
    message = f"{part_of(rows, int(now.total), 'answers')} are no class, and count as wrong. Among them: {listed}."
    if not counts.change_tested:
        return [RawFinding(message, severity=None if rows >= MANY_ANSWERS * now.total else "info")]
    message += f" At approval it was {percent(before.unanswered.sum() / before.total)}."
    rises = [unanswered_rise(view) for view in counts.comparisons]
    p = max(each.p_value for each in rises)
    risen = p <= context.level("unknown_answers") and all(each.points >= DIFFERING_SHARE for each in rises)
    return [RawFinding(message, p_value=p) if risen else RawFinding(message, severity="info")]


def unanswered_rise(view: Comparison) -> Rise:
    return rise(view, lambda tally: tally.unanswered.sum(), lambda tally: tally.total)


def calibration_overlap(context: CheckContext) -> list[RawFinding]:
    counts = context.counts
    others = "reference or calibration" if context.counts.change_tested else "reference"
    overlaps = [
        (counts.audited_overlap or 0, int(counts.every.audited.total), "audited rows", others),
        (counts.calibration_overlap, int(counts.every.calibration.total), "calibration rows", "reference"),
    ]
    said = [
        f"{part_of(part, rows, what)} are {other} rows too."
        for part, rows, what, other in overlaps
        if part >= OVERLAP_SHARE * rows
    ]
    return [RawFinding(" ".join(said))] if said else []


def predictions_differ(context: CheckContext) -> list[RawFinding]:
    tally = context.counts.every.audited
    logged, differ = int(tally.logged), int(tally.logged_differ)
    if not differ:
        return []
    message = f"{part_of(differ, logged, 'logged predictions')} differ from the audited model's."
    return [RawFinding(message, severity="info" if differ < DIFFERING_SHARE * logged else None)]


OVERLAP = Need(
    lambda context: context.counts.audited_overlap is not None, "There is no second file whose rows can be recognised."
)
LOGGED = Need(lambda context: context.counts.every.audited.logged, "No logged predictions were given.")
UNKNOWN_LABELS = Check(
    name="unknown_labels",
    question="Are there labels that the model lacks?",
    severity="warn",
    needs=(LABELS,),
    run=unknown_labels,
    telling=Telling(
        "Some labels are not among the model's classes",
        "If these are other names for known classes, map them to those. If they are new classes, retrain the model.",
        "unknown",
        why="Either the labels are spelt in a new way, or there are classes that the model was never taught.",
        hint="--label-map file_label=model_label",
    ),
)
UNKNOWN_ANSWERS = Check(
    name="unknown_answers",
    question="Did the classifier give answers that are no class?",
    severity="warn",
    needs=(
        Need(
            lambda context: context.counts.unknown_answers is not None, "No logged answers were audited.", optional=True
        ),
    ),
    run=unknown_answers,
    telling=Telling(
        "Some answers are no class",
        "If these are other names for classes, map them to those. If not, hold the classifier to the list of classes.",
        "unanswered",
        cause="model",
        why="The classifier, or the step that reads its answer.",
        hint="--label-map answer=class",
    ),
    shares={"warn": RARE},
)
CALIBRATION_OVERLAP = Check(
    name="calibration_overlap",
    question="Do the files share rows?",
    severity="warn",
    needs=(OVERLAP,),
    run=calibration_overlap,
    telling=Telling(
        "The files share rows",
        "Shared rows make coverage look better or steadier than it is. Remove them, and audit again.",
        cause="data",
    ),
)
PREDICTIONS_DIFFER = Check(
    name="predictions_differ",
    question="Did production predict something else?",
    severity="warn",
    needs=(LOGGED,),
    run=predictions_differ,
    telling=Telling(
        "Production's predictions differ from the audited model's",
        "Confirm that this is the model, and the preparation of text, that production uses.",
        cause="data",
    ),
)
