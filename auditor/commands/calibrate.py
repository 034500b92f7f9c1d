"""`calibrate`: fit the conformal predictors, and save them as the baseline that later audits compare with."""

from pathlib import Path

from auditor.auditing.redaction import kept_baseline_warnings, reading_rows
from auditor.auditing.resolve import resolve
from auditor.auditing.robustness import stability_figures, stored_terms, with_perturbation
from auditor.checks.leakage import calibration_remarks
from auditor.checks.validity import uninformative_finding
from auditor.checks.verdict.planning import rules_at_approval, sample_size_advice, thresholds_at_approval
from auditor.core.phrases import missed_by_automation, percent
from auditor.core.settings import Settings
from auditor.core.store import staged_folder
from auditor.core.thresholds import AUTO
from auditor.report.robustness import stability_text
from auditor.runner.baseline.advice import automation_advice, consensus_advice
from auditor.runner.baseline.folder import BASELINE_FILE, ENTRIES, OF_PERTURBATION, BaselineInfo
from auditor.runner.baseline.make import write_baseline
from auditor.runner.baseline.renewal import (
    carried_controls,
    changed_controls,
    explaining_carried_rules,
    replaced_baseline,
)
from auditor.runner.baseline.representative import is_stated_uniform, refuse_enriched
from auditor.runner.baseline.single_label import SingleLabelBaseline
from auditor.runner.counts import count_calibration
from auditor.stats.counts import most_missed_class


def calibrate(given: Settings, out: Path) -> str:
    """Write the baseline, and return what to tell the user about it."""
    old = replaced_baseline(given, out)
    plan = resolve(given, old=old)
    if "identity_terms" not in plan.given:
        plan = plan.changed(identity_terms=stored_terms(old))
    with explaining_carried_rules(old, given), reading_rows(plan):
        plan = with_perturbation(plan)
    kept: list[Path] = []
    names = [*ENTRIES, *(OF_PERTURBATION if plan.perturb else ())]
    with (
        explaining_carried_rules(old, given),
        reading_rows(plan),
        staged_folder(out, BASELINE_FILE, BaselineInfo, ["model", *OF_PERTURBATION], names, kept.append) as draft,
    ):
        saved, baseline, reference, calibration, remarks = write_baseline(plan, draft, cached=True)
        if old and not baseline.is_weighted and not is_stated_uniform(plan):
            refuse_enriched(old.without_model(), baseline, saved.info.calibration.name)
    counts = count_calibration(baseline)
    class_sizes = counts.all_rows.calibration.rows
    lines = [
        f"Baseline: {out} (SHA-256 {saved.sha256})",
        f"{len(class_sizes):,} {'labels (multi-label)' if plan.multi_label else 'classes'}, "
        f"{baseline.reference.height:,} reference rows, {baseline.calibration.height:,} calibration rows, on which "
        f"the model's accuracy is {percent(counts.calibration_accuracy)}.",
        *saved.info.notes,
        *saved.info.cautions,
        *remarks,
        *calibration_remarks(counts),
        *thresholds_at_approval(counts, baseline.named_thresholds, chosen=AUTO in plan.threshold),
        *(f"It replaces the baseline {last.sha256[:12]}: {last.reason}" for last in saved.info.lineage[:1]),
    ]
    if old:
        lines += changed_controls(old.info, plan.changed(threshold=baseline.method.threshold))
        if carried := carried_controls(given, plan):
            lines.append(f"Carried over from the baseline that it replaces: {' '.join(carried)}")
    lines += [f"The baseline that was here is kept in {path}, where `verify` finds it." for path in kept]
    lines += kept_baseline_warnings(plan, out)
    if finding := uninformative_finding(counts):
        lines.append(f"No audit against this baseline can pass. {finding.message} {finding.kind.action}")
    if plan.perturb:
        lines.append(stability_text(stability_figures(counts)))
    lines += rules_at_approval(counts, plan) + automation_advice(baseline)
    if counts.automation and counts.automation.accepted_bands:
        lines.append(missed_by_automation(most_missed_class(counts)))
    if isinstance(baseline, SingleLabelBaseline):
        if baseline.method.pairs[0] != plan.pairs[0]:
            lines.append(
                "The sets are classwise, since marginal (pooled) calibration would cover less than half of some "
                "class's rows."
            )
        lines += consensus_advice(baseline, reference, calibration, plan.device)
    if not baseline.kept.all():
        lines.append("The calibration rows that are counted below are the kept ones.")
    lines += sample_size_advice(dict(zip(baseline.classes, class_sizes.tolist(), strict=True)), baseline.method, plan)
    return "\n".join(map(str, lines))
