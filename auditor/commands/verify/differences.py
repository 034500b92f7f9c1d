"""What `verify` finds: where a recorded result differs from the one that its inputs give now."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from auditor.checks.registry import CHECKS
from auditor.core.phrases import count
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.result import Finding, Result
from auditor.core.records.upgrades import FIGURES_CHANGED, FINDS_NEAR_DUPLICATES, JUDGES_LOGGED, TAKES_MAJORITY
from auditor.stats.table import FLAGS, NEAR_FLAGS

MAX_CHANGED_SHARE = 0.02
"""Another processor's rounding changes rows that lie on a threshold, but not more than this share of all rows."""
INT8_CHANGED_SHARE = 0.1
"""int8 amplifies that rounding: a change in the last bit of one constant has changed 2.4% of a label audit's rows."""
HAS_ESTIMATES = 5
"""From this version of the checks, a result has the `ESTIMATES`, and `suspect_label` has today's meaning."""
COVERAGE = {"rows", "covered", "coverage"}
OVERALL = {
    "rows": True,
    "accuracy": True,
    "baseline_accuracy": True,
    "counts": {"labelled", "unlabelled", "unknown", "reference_rows", "calibration_rows"},
    "predictors": {"__all__": COVERAGE},
    "flags": {"__all__": {"rows"}},
}
IN_DETAIL = OVERALL | {
    "predictors": {"__all__": dict.fromkeys([*COVERAGE, "mean_set_size"], True) | {"classes": {"__all__": COVERAGE}}},
    "classes": {"__all__": {"label", "precision", "recall"}},
    "micro": True,
    "topics": {"__all__": {"kind", "words", "rows", "accuracy"}},
    "automation": {"max_error", "share", "error", "low", "high"},
    "requirements": {"__all__": {"rule", "label", "slice", "estimate", "low", "high", "at_approval", "status"}},
    "slices": {"__all__": {"groups": {"__all__": {"value", *COVERAGE}}}},
}
FROM_COUNTS = ("accuracy", "micro_f1", "macro_f1", "majority_accuracy", "unfamiliar")
ESTIMATES = {
    **dict.fromkeys(("macro_f1", "majority_class", "confusion", "suspects"), True),
    "estimates": set(FROM_COUNTS),
    "predictors": {"__all__": {"mean_set_size_range"}},
    "classes": {"__all__": {"f1", "estimates", "confused_with", "confused_rows"}},
    "slices": {"__all__": {"groups": {"__all__": {"estimates"}}}},
    "history": {"looks": {-1: {"labelled"}}},
}
LABEL_QUALITY = {"trusted_counts": True, "label_quality": set(LabelQuality.model_fields) - {"recheck_command"}}
PROBABILITY_FIGURES = {"auc", "calibration_error"}
FROM_SCORES = dict.fromkeys(PROBABILITY_FIGURES, True) | {"estimates": PROBABILITY_FIGURES}
"""Figures that another processor's rounding can move, although no row's prediction, set or flag changes."""
SCORE_DIAGRAMS = {"reliability", "distances", "credibility_test"}
SCORE_ROUNDING, OTHER_PROCESSOR = 1e-4, 2e-3


@dataclass
class Verification:
    """What `verify` found. It is true only if everything was checked and matches."""

    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what could not be checked, and why
    remarks: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return "NOT VERIFIED" if self.faults else "INCOMPLETE" if self.unchecked else "VERIFIED"

    def __bool__(self) -> bool:
        return not self.faults and not self.unchecked


def count_changed_rows(recorded: Path, again: Path, checks_version: int) -> int:
    """Return how many rows of two rows.parquet files differ in a label, a prediction, a set or a flag."""
    flags = pl.col("flags")
    if checks_version < HAS_ESTIMATES:
        flags = flags.list.filter(pl.element() != "suspect_label")
    if checks_version < FINDS_NEAR_DUPLICATES:
        flags = flags.list.filter(~pl.element().is_in(NEAR_FLAGS))
    compared = pl.struct("label", "^trusted_(label|weight)$", "predicted", "prediction_set", flags).hash()
    first, second = (
        pl.scan_parquet(path, glob=False).select(compared).collect(engine="streaming").to_series()
        for path in (recorded, again)
    )
    return int((first != second).sum()) if len(first) == len(second) else len(second)


def could_be_int8_rounding(recorded: Result, changed_rows: int) -> bool:
    """Return whether another processor's rounding could explain this many changed rows, so that they prove no fault."""
    return recorded.record.precision == "int8" and changed_rows <= INT8_CHANGED_SHARE * recorded.rows


def figure_differences(recorded: Result, again: Result, changed_rows: int) -> list[str]:
    """Return a fault for each figure that differs. If rows changed, only totals are compared, within that many rows."""
    if changed_rows > MAX_CHANGED_SHARE * again.rows + 1:
        return [f"{count(changed_rows, 'row')} of rows.parquet differ from what the inputs give."]
    fields: Any = OVERALL if changed_rows else IN_DETAIL
    before, now = (dict(_leaves(result.model_dump(include=fields))) for result in (recorded, again))
    comparable = {path: value for path, value in before.items() if _is_comparable(path, recorded, again)}
    tolerances = {int: changed_rows, float: 1e-9 + changed_rows / max(again.stated_counts.labelled, 1)}
    return value_differences(comparable, now, tolerances, both_ways=False)


def estimate_differences(recorded: Result, again: Result, changed_rows: int, *, same_scores: bool) -> list[str]:
    """Return a fault for each estimate that differs. Diagrams are compared only if every row has the same scores."""
    if recorded.checks_version < HAS_ESTIMATES:
        return []

    def differences(fields: Any, tolerance: float) -> list[str]:
        before, now = (result.model_dump(include=fields) for result in (recorded, again))
        return value_differences(before, now, {float: tolerance})

    faults = [] if changed_rows else differences(ESTIMATES, 1e-9)
    if recorded.checks_version >= TAKES_MAJORITY:
        faults += differences(LABEL_QUALITY, 1e-9)
    if recorded.near_duplicates and not changed_rows:
        faults += differences({"near_duplicates"}, 1e-9)
    if same_scores:
        return faults + differences(FROM_SCORES | dict.fromkeys(SCORE_DIAGRAMS, True), SCORE_ROUNDING)
    effective_rows = max(again.stated_counts.fair_labels or again.counts.labelled, 1)
    without_rows = FROM_SCORES | {"estimates": {name: {"estimate", "at_approval"} for name in PROBABILITY_FIGURES}}
    return faults + differences(without_rows, OTHER_PROCESSOR + 2 * (1 + changed_rows) / effective_rows)


def _is_comparable(path: str, recorded: Result, again: Result) -> bool:
    """Return whether the release that made the audit computed the field at this path as today's does."""
    if any(path.endswith(fields) for version, fields in FIGURES_CHANGED.items() if version > recorded.checks_version):
        return False
    if recorded.checks_version == again.checks_version:
        return True
    if recorded.checks_version < HAS_ESTIMATES and path == f"flags[{FLAGS.index('suspect_label')}].rows":
        return False
    if again.predictors[0].coverage is None:  # today its labels are ignored
        return path.startswith(("rows", "counts", "flags"))
    if _ignored_logged_predictions(recorded) and path.startswith(("accuracy", "classes", "requirements", "automation")):
        return False
    return not path.startswith("topics")  # earlier releases chose their words differently


def _ignored_logged_predictions(recorded: Result) -> bool:
    return "prediction" in recorded.record.columns and recorded.checks_version < JUDGES_LOGGED


def value_differences(
    recorded: Any, again: Any, tolerances: dict[type, float] | None = None, *, both_ways: bool = True
) -> list[str]:
    """Return a fault for each of the first values that differ by more than the tolerance for their type."""
    before, now, allowed = dict(_leaves(recorded)), dict(_leaves(again)), tolerances or {float: 1e-9}

    def differs(value: Any, other: Any) -> bool:
        if type(value) in allowed and type(other) is type(value):
            return bool(abs(value - other) > allowed[type(value)])
        return bool(value != other)

    names = [name for name, value in before.items() if differs(value, now.get(name))]
    names += [name for name in now if name not in before] if both_ways else []
    return [f"The recorded {name} is {before.get(name)}, but the inputs give {now.get(name)}." for name in names[:5]]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar of nested dictionaries and lists, with a path such as `classes[0].recall`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def verdict_differences(recorded: Result, again: Result, skipped: Collection[str] = ()) -> list[str]:
    """Return any fault in the verdict. A check that fails today must have failed then, unless it became stricter."""
    checks = {check.name for check in CHECKS if check.strict_since <= recorded.checks_version} - set(skipped)
    before, now = ([each for each in result.findings if each.check in checks] for result in (recorded, again))
    if recorded.checks_version == again.checks_version and not skipped:
        if again.verdict != recorded.verdict:
            return [f"The recorded verdict is {recorded.verdict}, but the inputs give {again.verdict}."]
        if set(map(_finding_key, before)) != set(map(_finding_key, now)):
            return ["The verdict holds, but the inputs give findings that differ from those recorded."]
        return []
    severities = {finding.severity for finding in recorded.findings if not finding.waived}
    hides_warning = "warn" in severities and recorded.verdict == "pass"
    if hides_warning or ("fail" in severities) != (recorded.verdict == "fail"):
        return [f"The recorded verdict, {recorded.verdict}, does not follow from the recorded findings."]
    if _ignored_logged_predictions(recorded):
        return []
    lacking = {finding.check for finding in now if finding.severity == "fail"} - {finding.check for finding in before}
    return [f"The inputs fail {check}, which the record does not show." for check in sorted(lacking)]


def _finding_key(finding: Finding) -> tuple[object, ...]:
    return finding.check, finding.severity, finding.slice, *finding.classes
