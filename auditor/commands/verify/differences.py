"""Where a recorded result differs from the one that its inputs give now."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from auditor.checks.registry import CHECKS
from auditor.core.phrases import count
from auditor.core.records.result import Result
from auditor.core.records.upgrades import FIGURES_CHANGED, JUDGES_LOGGED

MOVED_ROWS = 0.02
"""Another processor's rounding moves rows that lie on a threshold. More than this share is no rounding."""
COMPARED = ("label", "predicted", "prediction_set", "flags")
OVERALL = {
    "rows": True,
    "accuracy": True,
    "baseline_accuracy": True,
    "counts": {"labelled", "unlabelled", "unknown", "reference_rows", "calibration_rows"},
    "predictors": {"__all__": {"rows", "covered", "coverage"}},
    "flags": {"__all__": {"rows"}},
}
IN_DETAIL = OVERALL | {
    "predictors": {
        "__all__": {
            "rows": True,
            "covered": True,
            "coverage": True,
            "mean_set_size": True,
            "classes": {"__all__": {"rows", "covered", "coverage"}},
        }
    },
    "classes": {"__all__": {"label", "precision", "recall"}},
    "micro": True,
    "topics": {"__all__": {"kind", "words", "rows", "accuracy"}},
    "automation": {"max_error", "share", "error", "low", "high"},
    "requirements": {"__all__": {"rule", "label", "slice", "estimate", "low", "high", "at_approval", "status"}},
    "slices": {"__all__": {"groups": {"__all__": {"value", "rows", "covered", "coverage"}}}},
}


def moved_rows(recorded: Path, again: Path) -> int:
    """Rows of two rows.parquet files that differ in a label, a set or a flag."""
    hashes = (
        pl.scan_parquet(path, glob=False).select(pl.struct(COMPARED).hash()).collect(engine="streaming").to_series()
        for path in (recorded, again)
    )
    first, second = hashes
    return int((first != second).sum()) if len(first) == len(second) else len(second)


def figure_differences(recorded: Result, again: Result, moved: int) -> list[str]:
    """Where no row moved, every count must be equal. Otherwise the whole file's may differ by as many rows."""
    if moved > MOVED_ROWS * again.rows + 1:
        return [f"{count(moved, 'row')} of rows.parquet differ from what the inputs give."]
    fields: Any = OVERALL if moved else IN_DETAIL
    before, now = (dict(_leaves(each.model_dump(include=fields))) for each in (recorded, again))
    changed = [
        ending for version, own in FIGURES_CHANGED.items() if version > recorded.checks_version for ending in own
    ]
    before = {name: value for name, value in before.items() if not name.endswith(tuple(changed))}
    if not judged_alike(recorded, again):  # subjects are found by other words, and logged answers judged otherwise
        logged = "prediction" in recorded.record.columns and recorded.checks_version < JUDGES_LOGGED
        gone = ("topics", *(("accuracy", "classes", "requirements", "automation") if logged else ()))
        before = {name: value for name, value in before.items() if not name.startswith(gone)}
    if not judged_alike(recorded, again) and again.predictors[0].coverage is None:  # today its labels are set aside
        before = {name: value for name, value in before.items() if name.startswith(("rows", "counts", "flags"))}
    return value_differences(before, now, {int: moved, float: 1e-9 + moved / max(again.counts.labelled, 1)})


def value_differences(recorded: Any, again: Any, slack: dict[type, float] | None = None) -> list[str]:
    """Names the first values that differ by more than the slack for their type."""
    before, now, allowed = dict(_leaves(recorded)), dict(_leaves(again)), slack or {float: 1e-9}

    def differs(value: Any, other: Any) -> bool:
        if type(value) in allowed and type(other) is type(value):
            return bool(abs(value - other) > allowed[type(value)])
        return bool(value != other)

    names = [name for name, value in before.items() if differs(value, now.get(name))]
    names += [] if slack else [name for name in now if name not in before]
    return [f"The recorded {name} is {before.get(name)}, but the inputs give {now.get(name)}." for name in names[:5]]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for place, each in enumerate(value):
            yield from _leaves(each, f"{path}[{place}]")
    else:
        yield path, value


def judged_alike(recorded: Result, again: Result) -> bool:
    return recorded.checks_version == again.checks_version


def verdict_differences(recorded: Result, again: Result, skipped: Collection[str] = ()) -> list[str]:
    """Whatever a check fails today it must have failed then, unless it has become stricter since."""
    ran = {check.name for check in CHECKS if check.strict_since <= recorded.checks_version} - set(skipped)
    before, now = ([each for each in result.findings if each.check in ran] for result in (recorded, again))
    if judged_alike(recorded, again) and not skipped:
        if again.verdict != recorded.verdict:
            return [f"The recorded verdict is {recorded.verdict}, but the inputs give {again.verdict}."]
        told = [{(each.check, each.severity, each.slice, *each.classes) for each in some} for some in (before, now)]
        return (
            []
            if told[0] == told[1]
            else ["The verdict holds, but the inputs give findings that differ from those recorded."]
        )
    counted = {each.severity for each in recorded.findings if not each.waived}
    if ("fail" in counted) != (recorded.verdict == "fail") or ("warn" in counted and recorded.verdict == "pass"):
        return [f"The recorded verdict, {recorded.verdict}, does not follow from the recorded findings."]
    if "prediction" in recorded.record.columns and recorded.checks_version < JUDGES_LOGGED:
        return []
    lacking = {each.check for each in now if each.severity == "fail"} - {each.check for each in before}
    return [f"The inputs fail {check}, which the record does not show." for check in sorted(lacking)]
