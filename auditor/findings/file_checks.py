"""Checks that count, and need no statistics."""

from auditor.findings.rules import Found, Rules
from auditor.findings.words import count, names, part_of

OVERLAP_SHARE = 0.05
DIFFERING_SHARE = 0.01
LABELS_LISTED = 100


def unknown_labels(rules: Rules) -> list[Found]:
    unknown, tally = rules.case.unknown_labels, rules.case.every.audited
    if not unknown:
        return []
    labels = sorted(unknown, key=lambda label: (-unknown[label], label))
    listed = names([f'"{label[:40]}" ({count(unknown[label], "row")})' for label in labels], most=6)
    message = f"{part_of(int(tally.unknown), tally.labelled)} have a label that the model lacks: {listed}."
    return [Found(message, tuple(labels[:LABELS_LISTED]), excess=float(tally.unknown))]


def calibration_overlap(rules: Rules) -> list[Found]:
    case = rules.case
    others = "reference or calibration" if rules.change_tested else "reference"
    overlaps = [
        (case.audited_overlap or 0, int(case.every.audited.total), "audited rows", others),
        (case.calibration_overlap, int(case.every.calibration.total), "calibration rows", "reference"),
    ]
    said = [
        f"{part_of(part, rows, what)} are {other} rows too."
        for part, rows, what, other in overlaps
        if part >= OVERLAP_SHARE * rows
    ]
    return [Found(" ".join(said))] if said else []


def predictions_differ(rules: Rules) -> list[Found]:
    same, other = rules.case.every.audited.logged.tolist()
    if not other:
        return []
    message = f"{part_of(other, same + other, 'logged predictions')} differ from the audited model's."
    return [Found(message, severity="info" if other < DIFFERING_SHARE * (same + other) else None)]
