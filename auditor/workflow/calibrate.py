"""`calibrate`: freeze all that later audits compare with."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from auditor.auditing.yardstick import Yardstick
from auditor.baseline.advice import automation_advice, consensus_advice
from auditor.baseline.folder import BASELINE_FILE, ENTRIES, BaselineInfo, keep_earlier
from auditor.baseline.make import write_baseline
from auditor.findings.honesty_checks import why_no_pass
from auditor.findings.planning import plan, rules_at_approval
from auditor.phrases import percent
from auditor.records.rows import SLICE
from auditor.settings import Settings
from auditor.store import staged


def calibrate(settings: Settings, out: Path) -> str:
    """Write the baseline, and return what to tell the user about it."""
    settings = settings.with_rule_columns()
    with staged(out, BASELINE_FILE, BaselineInfo, stale=["model"], names=ENTRIES) as draft:
        frozen, baseline, reference, calibration = write_baseline(settings, draft)
        kept = keep_earlier(out, frozen.sha256)
    yardstick = Yardstick(baseline)
    dates = [each.name.removeprefix(SLICE) for each in baseline.calibration if each.dtype == pl.Date]
    own = replace(yardstick.compare(yardstick.own_tallies), date_columns=dates)
    counts = own.every.calibration.rows
    lines = [
        f"Baseline: {out} (SHA-256 {frozen.sha256})",
        f"{len(counts):,} classes, {baseline.reference.height:,} reference rows, {counts.sum():,} calibration rows, "
        f"on which the model's accuracy is {percent(own.every.calibration.accuracy)}.",
        *frozen.info.notes,
        *frozen.info.cautions,
        *(f"It replaces the baseline {each.sha256[:12]}: {each.reason}" for each in frozen.info.lineage[:1]),
    ]
    if kept:
        lines.append(f"The baseline that was here is kept, whole, in {kept}, where `verify` finds it.")
    if (found := why_no_pass(own)) and found.telling:
        lines.append(f"No audit against this baseline can pass. {found.message} {found.telling.action}")
    lines += rules_at_approval(own, settings) + automation_advice(baseline)
    lines += consensus_advice(baseline, reference, calibration, settings.device)
    lines += plan(dict(zip(baseline.classes, counts.tolist(), strict=True)), baseline.method, settings)
    return "\n".join(lines)
