"""The table of checks, and the policy's say on what they find."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from auditor.findings import coverage, file_checks, input_checks, label_checks
from auditor.findings.coverage import ClassTests
from auditor.findings.rules import Found
from auditor.findings.slices import judge_slices
from auditor.findings.sustained import sustained_drop
from auditor.records.history import Entry
from auditor.records.result import CheckRun, Finding, Severity, WaiverUse
from auditor.settings import Policy

SEVERITIES: tuple[Severity, ...] = ("fail", "warn", "info")


@dataclass(frozen=True)
class Hearing(ClassTests):
    earlier: list[Entry] | None = None  # this baseline's runs before this one; None without a history


@dataclass(frozen=True)
class Need:
    met: Callable[[Hearing], object]
    otherwise: str


BASELINE = Need(lambda h: h.change_tested, "There is no baseline to compare with.")
LABELS = Need(lambda h: h.case.every.audited.rows.any(), "The file has no labels.")
HISTORY = Need(lambda h: h.earlier is not None, "No history folder was given.")
SLICES = Need(lambda h: h.case.every.audited.slices, "No slice column was given.")
LOGGED = Need(lambda h: h.case.every.audited.logged.any(), "No logged predictions were given.")
OVERLAP = Need(lambda h: h.case.audited_overlap is not None, "There is no second file whose rows can be recognised.")
CHANGE = (BASELINE, LABELS)


@dataclass(frozen=True)
class Check:
    severity: Severity
    question: str
    needs: tuple[Need, ...]
    run: Callable[[Hearing], list[Found]]


CHECKS = {
    "coverage_dropped": Check(
        "fail", "Has coverage fallen, overall or for a class?", CHANGE, coverage.coverage_dropped
    ),
    "sustained_drop": Check(
        "fail",
        "Has coverage stayed low over several runs?",
        (*CHANGE, HISTORY),
        lambda h: sustained_drop(h, h.earlier or []),
    ),
    "class_underserved": Check("warn", "Is a class covered less than promised?", (LABELS,), coverage.class_underserved),
    "slice_underserved": Check(
        "warn", "Is a slice covered less than promised?", (LABELS, SLICES), lambda h: judge_slices(h)[1]
    ),
    "label_swap": Check("warn", "Are two classes being mixed up?", CHANGE, label_checks.label_swap),
    "class_shifted": Check("warn", "Do a class's rows read differently?", CHANGE, label_checks.class_shifted),
    "label_noise": Check("warn", "Do more labels look wrong?", CHANGE, label_checks.label_noise),
    "accuracy_dropped": Check("warn", "Is the model wrong more often?", CHANGE, label_checks.accuracy_dropped),
    "unfamiliar_inputs": Check(
        "warn", "Are more texts unlike the training rows?", (BASELINE,), input_checks.unfamiliar_inputs
    ),
    "credibility_shift": Check(
        "warn", "Do the texts fit the classes less clearly?", (BASELINE,), input_checks.credibility_shift
    ),
    "unknown_labels": Check("warn", "Are there labels that the model lacks?", (LABELS,), file_checks.unknown_labels),
    "calibration_overlap": Check("warn", "Do the files share rows?", (OVERLAP,), file_checks.calibration_overlap),
    "predictions_differ": Check(
        "warn", "Did production predict something else?", (LOGGED,), file_checks.predictions_differ
    ),
    "class_mix_changed": Check("info", "Have the classes' shares moved?", CHANGE, label_checks.class_mix_changed),
}


def run_checks(hearing: Hearing, today: date) -> tuple[list[CheckRun], list[tuple[Finding, Found]]]:
    """What each check did; and the findings, worst first, each with what it was made from."""
    runs, findings = [], []
    for name, check in CHECKS.items():
        severity = hearing.policy.severity.get(name, check.severity)  # type: ignore[call-overload]
        reason = next((need.otherwise for need in check.needs if not need.met(hearing)), None)
        found = [] if reason else sorted(check.run(hearing), key=lambda each: (bool(each.classes), each.p_value or 0))
        outcome = "not_run" if reason else "found" if found else "clear"
        runs.append(CheckRun(check=name, question=check.question, severity=severity, outcome=outcome, reason=reason))  # type: ignore[arg-type]
        for each in found:
            finding = Finding(
                check=name, severity=each.severity or severity, classes=list(each.classes), message=each.message,
                p_value=each.p_value, slice=each.slice, waiver=_waiver(name, each, hearing.policy, today),
            )  # fmt: skip
            findings.append((finding, each))
    return runs, sorted(findings, key=lambda each: SEVERITIES.index(each[0].severity))


def _waiver(check: str, found: Found, policy: Policy, today: date) -> WaiverUse | None:
    """A finding is waived only if all that it names is. A waiver without a class is for findings that name none."""
    subjects = found.classes or (found.slice,)
    fitting = [[w for w in policy.waivers if w.check == check and w.label in (name, "*")] for name in subjects]
    if not all(fitting):
        return None
    first_to_end = min((max(each, key=lambda w: w.expires) for each in fitting), key=lambda w: w.expires)
    reason, owner, expires = first_to_end.reason, first_to_end.owner, first_to_end.expires
    return WaiverUse(reason=reason, owner=owner, expires=expires, expired=expires < today)
