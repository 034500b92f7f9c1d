"""Checks what the file holds: labels and answers that are no class, shared rows, and logged predictions."""

from collections.abc import Mapping
from dataclasses import replace

from auditor.checks import measurements
from auditor.checks.check import SMALL_SHARE, FindingKind, Findings, RawFinding, TrainingAction, check, significant_rise
from auditor.checks.context import LABELS, CheckContext, Need
from auditor.checks.leakage import leakage_findings
from auditor.core.phrases import class_name, class_names, count, names, part_of, percent
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.core.thresholds import threshold_option
from auditor.stats.counts import AuditCounts, LoggedPredictions
from auditor.stats.row_counts import CountsPair, Increase, increase_test

OVERLAP_SHARE = 0.05
DIFFERING_SHARE = 0.01
CLASS_DIFFERING_ROWS, CLASS_DIFFERING_SHARE = 5, 0.1
MANY_ANSWERS = 0.05
LABELS_LISTED, CLASSES_QUOTED = 100, 2

ANSWERS = Need(
    lambda context: context.counts.unknown_predictions is not None, "No logged answers were audited.", optional=True
)
OVERLAP = Need(
    lambda context: context.counts.audited_overlap is not None, "There is no second file whose rows can be recognised."
)
LOGGED = Need(lambda context: context.counts.logged, "No logged predictions were given.")

UNKNOWN_LABELS = FindingKind(
    "unknown_labels",
    "Some labels are not among the model's classes",
    TrainingAction(
        "If these are other names for known classes, map them to those. If they are new classes, retrain the model."
    ),
    "unknown_label",
    why="Either the labels are spelt in a new way, or there are classes that the model was never trained on.",
    hint="--label-map file_label=model_label",
)
NOT_IN_CLASSES = FindingKind(
    "not_in_classes",
    "Some labels are not among the classes",
    "If these are other names for known classes, map them to those. If they are new classes, add them to --classes.",
    "unknown_label",
    hint="--label-map file_label=class",
)
OUT_OF_SCOPE = FindingKind("no_class", "Some rows belong to no class", "", "unknown_label")
UNKNOWN_ANSWERS = FindingKind(
    "unknown_answers",
    "Some answers match no class",
    "If these are other names for classes, map them to those. If not, restrict the classifier to the list of classes.",
    "unanswered",
    cause="model",
    why="The classifier, or the step that reads its answer.",
    hint="--label-map answer=class",
)
SHARED_ROWS = FindingKind(
    "shared_rows",
    "The files share rows",
    "Make the baseline from rows of a different period than the audited ones.",
    why="Shared rows make the figures look better or steadier than they are.",
    cause="data",
)
UNKNOWN_TRUSTED_LABELS = FindingKind(
    "unknown_trusted_labels",
    "The recheck has labels that are not among the classes",
    "Correct any typing error in the recheck's sheet, and audit again.",
    why="Each of these rows counts as a wrong first label, and as a wrong prediction.",
)
PREDICTIONS_DIFFER = FindingKind(
    "predictions_differ",
    "Production's predictions differ from the audited model's",
    "Confirm that this is the model, and the text preprocessing, that production uses.",
    "logged_differs",
    cause="data",
    why="Production applies steps that this model does not. Accuracy and the rules are measured on production's "
    "predictions.",
)


def _values_with_counts_text(rows: Mapping[str, int], *, characters: int = 60, most: int = 4) -> str:
    return names([f'"{value[:characters]}" ({count(number, "row")})' for value, number in rows.items()], most)


@check("Are there labels that are not among the classes?", "warn", LABELS)
def unknown_labels(context: CheckContext) -> Findings:
    return [*_unknown_first_labels(context.counts), *_unknown_trusted_labels(context.counts)]


def _unknown_trusted_labels(counts: AuditCounts) -> Findings:
    """Report those that no first label has, since a typing error in the sheet would count against every figure."""
    known = {*counts.unknown_labels, NO_CLASS_FITS}
    if unknown := {name: rows for name, rows in counts.stated.unknown_labels.items() if name not in known}:
        message = (
            f"The recheck has labels that are no class: {_values_with_counts_text(unknown, characters=40, most=6)}."
        )
        yield RawFinding(UNKNOWN_TRUSTED_LABELS, message, classes=tuple(unknown)[:LABELS_LISTED])


def _unknown_first_labels(counts: AuditCounts) -> Findings:
    unknown = dict(sorted(counts.unknown_labels.items(), key=lambda item: (-item[1], item[0])))
    if not unknown:
        return []
    kind = NOT_IN_CLASSES if counts.mode == "labels" else UNKNOWN_LABELS
    fault = "is not in --classes" if kind is NOT_IN_CLASSES else "the model lacks"
    rows = part_of(counts.unknown_rows, counts.labelling.labelled, "labelled rows")
    message = f"{rows} have a label that {fault}: {_values_with_counts_text(unknown, characters=40, most=6)}."
    labels = tuple(unknown)[:LABELS_LISTED]
    if labels == (NO_CLASS_FITS,):  # the sheet offers this choice, and such rows count as errors
        return [RawFinding(OUT_OF_SCOPE, message, classes=labels, severity="info")]
    return [RawFinding(kind, message, classes=labels)]


@check("Did the classifier give answers that match no class?", "warn", ANSWERS, shares={"warn": SMALL_SHARE})
def unknown_answers(context: CheckContext) -> Findings:
    """Report answers that match no class: as a note, unless they have risen or, without a baseline, are many."""
    counts, now, before = context.counts, context.audited, context.calibration
    if not now.unknown_predictions:
        return []
    answers = part_of(now.unknown_predictions, now.total, "answers")
    commonest = counts.unknown_predictions or {}
    examples = _values_with_counts_text(commonest, most=len(commonest))
    if other_rows := now.unknown_predictions - sum(commonest.values()):
        examples += f"; {count(other_rows, 'more row has', 'more rows have')} other answers"
    message = f"{answers} match no class, and count as wrong: {examples}."
    if not counts.change_tested:
        many = now.unknown_predictions >= MANY_ANSWERS * now.total
        return [RawFinding(UNKNOWN_ANSWERS, message, severity=None if many else "info")]
    approved, rises = before.unknown_predictions / before.total, [unanswered_rise(pair) for pair in counts.comparisons]
    message += f" At approval it was {percent(approved)}."
    if (p_value := significant_rise(rises, context.level("unknown_answers"), DIFFERING_SHARE)) is None:
        return [RawFinding(UNKNOWN_ANSWERS, message, severity="info")]
    kind = replace(UNKNOWN_ANSWERS, why=f"{UNKNOWN_ANSWERS.why} The answers are {examples}.")
    name = "Answers that match no class"
    figure = measurements.of_counts(name, now.unknown_predictions, now.total, approved, p_value=p_value)
    return [RawFinding(kind, message, [figure], p_value=p_value, lost_shares={None: rises[0].excess_share})]


def unanswered_rise(pair: CountsPair) -> Increase:
    return increase_test(pair, lambda tally: tally.unknown_predictions, lambda tally: tally.total)


@check("Do the files share rows?", "warn", OVERLAP)
def calibration_overlap(context: CheckContext) -> Findings:
    counts, now, before, sentences = context.counts, context.audited, context.calibration, []
    audited = counts.audited_overlap or 0
    calibration = before.flagged("seen_in_training") if counts.change_tested else 0
    if audited >= OVERLAP_SHARE * now.total:
        others = "reference or calibration" if counts.change_tested else "reference"
        sentences.append(f"{part_of(audited, now.total, 'audited rows')} are {others} rows too.")
    if calibration >= OVERLAP_SHARE * before.total:
        sentences.append(f"{part_of(calibration, before.total, 'calibration rows')} are reference rows too.")
    if sentences:
        yield RawFinding(SHARED_ROWS, " ".join(sentences))
    elif not counts.change_tested:  # in production, near duplicates of training rows are normal
        yield from leakage_findings(context)


@check("Did production predict something else?", "warn", LOGGED)
def predictions_differ(context: CheckContext) -> Findings:
    """Report differing logged predictions, overall and by class, since a rare class hardly moves the total."""
    counts, logged, total = context.counts, context.counts.logged, context.audited.total
    if not logged or not logged.differing:
        return []
    kind, differing_classes = PREDICTIONS_DIFFER, _differing_classes(logged)
    message = f"{part_of(logged.differing, total, 'logged predictions')} differ from the audited model's."
    for name in differing_classes[:CLASSES_QUOTED]:
        differing, either = logged.by_class[name]
        rows = count(either, "row")
        message += f" Of the {rows} that either one predicts as {class_name(name)}, {differing:,} differ."
    if others := differing_classes[CLASSES_QUOTED:]:
        message += f" They also often differ on {class_names(others)}."
    if logged.unknown_values:
        effect = "are left out" if counts.multi_label else "count as wrong"
        examples = _values_with_counts_text(logged.unknown_values, most=3)
        message += f" These logged predictions match no class, and {effect}: {examples}."
    if threshold := logged.explained_by:
        name, value = class_name(counts.classes[threshold.label]), f"{threshold.value:g}"
        message += f" Production predicts {name} at a threshold of {value}."
        kind = replace(
            PREDICTIONS_DIFFER,
            name="threshold_differs",
            action=f"If the threshold of {value} is intended, make a baseline with it. If not, fix it in production.",
            why="Production uses a different threshold. Accuracy and the rules are measured on production's "
            "predictions.",
            hint=threshold_option(threshold, counts.classes),
        )
    few = logged.differing < DIFFERING_SHARE * total and not differing_classes
    lost: dict[str | None, float] = {name: logged.by_class.get(name, (0, 0))[0] / total for name in counts.classes}
    lost[None] = logged.differing / total
    return [RawFinding(kind, message, severity="info" if few else None, lost_shares=lost)]


def _differing_classes(logged: LoggedPredictions) -> list[str]:
    """Return the classes on which production and the model often disagree, the worst first."""
    shares = {name: part / rows for name, (part, rows) in logged.by_class.items() if part >= CLASS_DIFFERING_ROWS}
    return sorted((name for name in shares if shares[name] >= CLASS_DIFFERING_SHARE), key=lambda name: -shares[name])
