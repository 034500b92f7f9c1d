"""`calibrate`: fit the conformal predictors, and save them as the baseline that later audits compare with."""

from pathlib import Path

from auditor.auditing.opening import about_kept_baselines, inheriting, reading_inputs, reading_rows
from auditor.checks.honesty import why_no_pass
from auditor.checks.verdict.planning import decisions_at_approval, plan, rules_at_approval
from auditor.core.phrases import missed_by_automation, percent
from auditor.core.settings import Settings
from auditor.core.store import staged
from auditor.core.thresholds import AUTO
from auditor.runner.baseline.advice import automation_advice, consensus_advice
from auditor.runner.baseline.fairness import refuse_enriched
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.folder import BASELINE_FILE, ENTRIES, BaselineInfo
from auditor.runner.baseline.make import write_baseline
from auditor.runner.baseline.renewal import (
    carried_controls,
    changed_controls,
    naming_origin,
    replaced,
    with_controls_of,
)
from auditor.runner.counts import count_calibration
from auditor.runner.encoder.recognition import with_label_kind
from auditor.stats.counts import most_missed


def calibrate(given: Settings, out: Path) -> str:
    """Write the baseline, and return what to tell the user about it."""
    old = replaced(given, out)
    settings = inheriting(with_controls_of(old.info, given) if old else given, old).with_rule_columns()
    with reading_rows(settings):
        settings = with_label_kind(settings, settings.calibration)
    kept: list[Path] = []
    with (
        naming_origin(old, given),
        reading_inputs(settings) as safe,
        staged(out, BASELINE_FILE, BaselineInfo, ["model"], ENTRIES, kept.append) as draft,
    ):
        saved, baseline, reference, calibration, remarks = write_baseline(safe, draft)
        if old and settings.weight_column != "":
            refuse_enriched(old.without_model(), baseline, saved.info.calibration.name)
    counts = count_calibration(baseline)
    class_sizes = counts.every.calibration.rows
    lines = [
        f"Baseline: {out} (SHA-256 {saved.sha256})",
        f"{len(class_sizes):,} {'labels (multi-label)' if settings.multi_label else 'classes'}, "
        f"{baseline.reference.height:,} reference rows, {baseline.calibration.height:,} calibration rows, on which "
        f"the model's accuracy is {percent(counts.approved_accuracy)}.",
        *saved.info.notes,
        *saved.info.cautions,
        *remarks,
        *decisions_at_approval(counts, baseline.named_thresholds, chosen=AUTO in settings.threshold),
        *(f"It replaces the baseline {last.sha256[:12]}: {last.reason}" for last in saved.info.lineage[:1]),
    ]
    if old:
        lines += changed_controls(old.info, settings.model_copy(update={"threshold": baseline.method.threshold}))
        if carried := carried_controls(given, settings):
            lines.append(f"Carried over from the baseline that it replaces: {' '.join(carried)}")
    lines += [f"The baseline that was here is kept in {path}, where `verify` finds it." for path in kept]
    lines += about_kept_baselines(settings, out)
    if (finding := why_no_pass(counts)) and finding.text:
        lines.append(f"No audit against this baseline can pass. {finding.message} {finding.text.action}")
    lines += rules_at_approval(counts, settings) + automation_advice(baseline)
    if counts.automation and counts.automation.accepted_bands:
        lines.append(missed_by_automation(most_missed(counts)))
    if isinstance(baseline, Baseline):
        if baseline.method.pairs[0] != settings.pairs[0]:
            lines.append(
                "The sets are classwise, since marginal (pooled) calibration would cover less than half of some "
                "class's rows."
            )
        lines += consensus_advice(baseline, reference, calibration, settings.device)
    lines += plan(dict(zip(baseline.classes, class_sizes.tolist(), strict=True)), baseline.method, settings)
    return "\n".join(map(str, lines))
