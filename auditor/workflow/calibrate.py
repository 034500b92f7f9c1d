"""`calibrate`: freeze all that later audits compare with."""

from pathlib import Path

import numpy as np

from auditor.baseline.folder import BASELINE_FILE, BaselineInfo
from auditor.baseline.make import write_baseline
from auditor.findings.planning import plan
from auditor.settings import Settings
from auditor.store import staged


def calibrate(settings: Settings, out: Path) -> str:
    """Write the baseline, and return what to tell the user about it."""
    with staged(out, BASELINE_FILE, BaselineInfo, stale=["model"]) as draft:
        frozen, baseline = write_baseline(settings, draft)
    counts = np.bincount(baseline.measures.labels, minlength=len(baseline.classes))
    accuracy = np.mean(baseline.measures.predicted == baseline.measures.labels)
    lines = [
        f"Baseline: {out} (SHA-256 {frozen.sha256})",
        f"{len(counts):,} classes, {baseline.reference.height:,} reference rows, {counts.sum():,} calibration rows, "
        f"on which the model's accuracy is {accuracy:.1%}.",
        *frozen.info.notes,
        *plan(dict(zip(baseline.classes, counts.tolist(), strict=True)), baseline.method, settings),
    ]
    return "\n".join(lines)
