"""Checks of what the file holds: labels and answers that are no class, shared rows, and logged predictions."""

from dataclasses import replace

from auditor.checks.check import LABELS, RARE, Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import class_name, count, names, part_of, percent
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.core.thresholds import threshold_option
from auditor.stats.counts import LoggedAnswers
from auditor.stats.rise import Rise, rise
from auditor.stats.tally import TallyPair

OVERLAP_SHARE = 0.05
DIFFERING_SHARE = 0.01
CLASS_DIFFERING_ROWS, CLASS_DIFFERING_SHARE = 5, 0.1
MANY_ANSWERS = 0.05
LABELS_LISTED = 100


def unknown_labels(context: CheckContext) -> list[RawFinding]:
    unknown = context.counts.unknown_labels
    if not unknown:
        return []
    labels = sorted(unknown, key=lambda label: (-unknown[label], label))
    listed = names([f'"{label[:40]}" ({count(unknown[label], "row")})' for label in labels], most=6)
    rows = part_of(context.counts.unknown_rows, context.counts.labelling.labelled, "labelled rows")
    lacking = "is not in --classes" if context.counts.mode == "labels" else "the model lacks"
    message = f"{rows} have a label that {lacking}: {listed}."
    expected = labels == [NO_CLASS_FITS]  # the sheet offers this choice, and such rows count as errors
    text = NOT_IN_CLASSES if context.counts.mode == "labels" else None
    return [RawFinding(message, tuple(labels[:LABELS_LISTED]), severity="info" if expected else None, text=text)]


def unknown_answers(context: CheckContext) -> list[RawFinding]:
    """A note, unless there are more than at approval or, without a baseline, many."""
    counts, now, before = context.counts, context.counts.every.audited, context.counts.every.calibration
    if not (rows := now.unanswered):
        return []
    listed = names(
        [f'"{answer[:60]}" ({count(rows, "row")})' for answer, rows in (counts.unknown_answers or {}).items()]
    )
    message = f"{part_of(rows, now.total, 'answers')} match no class, and count as wrong. Among them: {listed}."
    if not counts.change_tested:
        return [RawFinding(message, severity=None if rows >= MANY_ANSWERS * now.total else "info")]
    message += f" At approval it was {percent(before.unanswered / before.total)}."
    rises = [unanswered_rise(view) for view in counts.comparisons]
    p = max(each.p_value for each in rises)
    risen = p <= context.level("unknown_answers") and all(each.points >= DIFFERING_SHARE for each in rises)
    if not risen:
        return [RawFinding(message, severity="info")]
    return [RawFinding(message, p_value=p, spoiled={None: rises[0].points})]


def unanswered_rise(view: TallyPair) -> Rise:
    return rise(view, lambda tally: tally.unanswered, lambda tally: tally.total)


def calibration_overlap(context: CheckContext) -> list[RawFinding]:
    counts, before = context.counts, context.counts.every.calibration
    others = "reference or calibration" if context.counts.change_tested else "reference"
    overlaps = [
        (counts.audited_overlap or 0, counts.every.audited.total, "audited rows", others),
        (before.flagged("seen_in_training") * counts.change_tested, before.total, "calibration rows", "reference"),
    ]
    said = [
        f"{part_of(part, rows, what)} are {other} rows too."
        for part, rows, what, other in overlaps
        if part >= OVERLAP_SHARE * rows
    ]
    return [RawFinding(" ".join(said))] if said else []


def predictions_differ(context: CheckContext) -> list[RawFinding]:
    """A rare class can differ in most of its rows while the file hardly does, so each class is measured too."""
    counts, logged = context.counts, context.counts.logged
    if not logged or not logged.differing:
        return []
    total, parted = counts.every.audited.total, classes_that_differ(logged)
    said = [f"{part_of(logged.differing, total, 'logged predictions')} differ from the audited model's."]
    for name in parted[:2]:
        differing, either = logged.by_class[name]
        said.append(
            f"Of the {count(either, 'row')} that either one predicts as {class_name(name)}, {differing:,} differ."
        )
    if logged.no_class:
        listed = names([f'"{answer[:60]}" ({count(rows, "row")})' for answer, rows in logged.no_class.items()], 3)
        said.append(
            "These logged predictions match no class, and "
            f"{'are left out' if counts.multi_label else 'count as wrong'}: {listed}."
        )
    text = None
    if cut := logged.explained_by:
        said.append(f"Production predicts {class_name(counts.classes[cut.label])} at a threshold of {cut.value:g}.")
        text = replace(
            PREDICTIONS_DIFFER.text,
            action=f"If the threshold of {cut.value:g} is intended, make a baseline with it. If not, fix it in "
            "production.",
            why="Production uses a different threshold. Accuracy and the rules are measured on production's "
            "predictions.",
            hint=threshold_option(cut, counts.classes),
        )
    few = logged.differing < DIFFERING_SHARE * total and not parted
    spoiled: dict[str | None, float] = {name: logged.by_class.get(name, (0, 0))[0] / total for name in counts.classes}
    spoiled[None] = logged.differing / total
    return [RawFinding(" ".join(said), severity="info" if few else None, text=text, spoiled=spoiled)]


def classes_that_differ(logged: LoggedAnswers) -> list[str]:
    """Returns the classes in which production and the model part ways, the worst first."""
    shares = {name: part / rows for name, (part, rows) in logged.by_class.items() if part >= CLASS_DIFFERING_ROWS}
    return sorted((name for name in shares if shares[name] >= CLASS_DIFFERING_SHARE), key=lambda name: -shares[name])


OVERLAP = Need(
    lambda context: context.counts.audited_overlap is not None, "There is no second file whose rows can be recognised."
)
LOGGED = Need(lambda context: context.counts.logged, "No logged predictions were given.")
NOT_IN_CLASSES = FindingText(
    "Some labels are not among the classes",
    "If these are other names for known classes, map them to those. If they are new classes, add them to --classes.",
    "unknown",
    hint="--label-map file_label=class",
)
UNKNOWN_LABELS = Check(
    name="unknown_labels",
    question="Are there labels that the model lacks?",
    severity="warn",
    needs=(LABELS,),
    run=unknown_labels,
    text=FindingText(
        "Some labels are not among the model's classes",
        "If these are other names for known classes, map them to those. If they are new classes, retrain the model.",
        "unknown",
        why="Either the labels are spelt in a new way, or there are classes that the model was never trained on.",
        hint="--label-map file_label=model_label",
    ),
)
UNKNOWN_ANSWERS = Check(
    name="unknown_answers",
    question="Did the classifier give answers that match no class?",
    severity="warn",
    needs=(
        Need(
            lambda context: context.counts.unknown_answers is not None, "No logged answers were audited.", optional=True
        ),
    ),
    run=unknown_answers,
    text=FindingText(
        "Some answers match no class",
        "If these are other names for classes, map them to those. If not, restrict the classifier to the list of "
        "classes.",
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
    text=FindingText(
        "The files share rows",
        "Shared rows make coverage look better or steadier than it is. Make the baseline from rows of a different "
        "period than the audited ones.",
        cause="data",
    ),
)
PREDICTIONS_DIFFER = Check(
    name="predictions_differ",
    question="Did production predict something else?",
    severity="warn",
    needs=(LOGGED,),
    run=predictions_differ,
    text=FindingText(
        "Production's predictions differ from the audited model's",
        "Confirm that this is the model, and the text preprocessing, that production uses.",
        cause="data",
        why="Production applies steps that this model does not. Accuracy and the rules are measured on production's "
        "predictions.",
    ),
)
