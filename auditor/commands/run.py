"""`run`: audit one file."""

import shutil
from functools import partial
from pathlib import Path

from auditor.auditing.assess import AUDIT_BASELINE, Assessment, assess, settings_to_record
from auditor.auditing.audit_files import RENDERED, SHEET_FILE, write_manifest
from auditor.auditing.evidence.rows import EVIDENCE_FILE, write_evidence
from auditor.auditing.history.folder import append_entry, read_history, require_writable
from auditor.auditing.redaction import announce_kept_audit, reading_rows
from auditor.auditing.resolve import resolve
from auditor.auditing.robustness import identity_terms, with_perturbation
from auditor.auditing.without_model import refuse_rules_without_model
from auditor.checks.registry import check_cases
from auditor.core.files import sha256_of
from auditor.core.progress import say
from auditor.core.records.base import MANIFEST_FILE
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.settings import RunPlan, Settings
from auditor.core.store import staged_folder, work_folder, write_record, written_names
from auditor.data.keys import read_tuning_rows
from auditor.data.opening import open_audited, open_trusted
from auditor.data.survey import DataFile
from auditor.data.unnamed_columns import refuse_unused_weights
from auditor.report.junit import write_junit
from auditor.report.markdown import write_markdown
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports
from auditor.report.sheets.review_sheet import write_sheet
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.encoder.opening import model_sha256
from auditor.runner.folds import FOLDS_FOLDER
from auditor.stats.stability import PERTURBED_FILE
from auditor.stats.table import ROWS_FILE

JUNIT_FILE, SUMMARY_FILE = "junit.xml", "summary.md"
ALWAYS_WRITTEN = (ROWS_FILE, EVIDENCE_FILE, SHEET_FILE, JUNIT_FILE, SUMMARY_FILE, HTML_FILE, MANIFEST_FILE)
SOMETIMES_WRITTEN = (PDF_FILE, PERTURBED_FILE, FOLDS_FOLDER, AUDIT_BASELINE)


def run(data: object, settings: Settings) -> tuple[Assessment, Path]:
    """Audit the data, and return the assessment and the audit folder."""
    baseline = open_baseline(Path(settings.baseline)) if settings.baseline else None
    plan = resolve(settings, data, baseline)
    with reading_rows(plan):
        plan = with_perturbation(plan, baseline)
        file = open_audited(data, plan, baseline.info.classes if baseline else _calibrated_classes(plan))
        if not baseline and plan.calibration is None and plan.source.kind == "none":
            refuse_rules_without_model(plan, file)
        refuse_unused_weights(file, plan)
        if not plan.no_pdf:
            require_pdf()
        history = read_history(Path(plan.history)) if plan.history else None
        if plan.history:
            require_writable(Path(plan.history))
            if not history:
                say(f"{plan.history} holds no earlier run, so this one starts a new history.")
        out = Path(plan.out) if plan.out else _default_folder(file, baseline, plan, settings)

        names, stale = _output_names(plan, baseline), [*SOMETIMES_WRITTEN, *RENDERED]
        baseline_is_inside = baseline is not None and baseline.folder.resolve() == (out / AUDIT_BASELINE).resolve()
        with staged_folder(out, RESULT_FILE, Result, stale, names, partial(announce_kept_audit, plan)) as draft:
            assessment = assess(file, baseline, plan, history, draft, work_folder(out), folder=out)
            _write_outputs(assessment.result, assessment.evidence, draft, pdf=not plan.no_pdf)
            if baseline_is_inside and AUDIT_BASELINE in written_names(out, RESULT_FILE, stale):
                # The original moves away with the old audit.
                shutil.copytree(out / AUDIT_BASELINE, draft / AUDIT_BASELINE)
    if plan.history and (entry := assessment.entry) and entry.rows:  # last, so that no entry lacks its report
        rows = entry.rows.model_copy(update={"path": str(out.resolve() / ROWS_FILE)})
        append_entry(Path(plan.history), entry.model_copy(update={"rows": rows}))
    return assessment, out


def _calibrated_classes(plan: RunPlan) -> list[str]:
    """Return the classes that the calibration rows' logged scores name, if the plan names none."""
    if plan.classes or not plan.logits_column or plan.calibration is None:
        return []
    return open_trusted(plan.calibration, plan).scored_classes


def _default_folder(file: DataFile, baseline: BaselineFolder | None, plan: RunPlan, given: Settings) -> Path:
    """Return a folder named by the hash of every input, so that only the same audit replaces an earlier one."""
    inputs: list[object] = [file.dataset.source.sha256, Result.model_fields["format_version"].default]
    inputs += [labels.source.sha256 for labels in file.label_files]
    recorded = settings_to_record(plan)
    if plan.perturb:
        inputs.append(identity_terms(plan, baseline).source.sha256)
    if baseline:
        inputs.append(baseline.sha256)
    else:
        recorded["predictors"] = list(given.predictors)  # as earlier releases named the folder
        trusted = [source for source in (plan.reference, plan.calibration) if source is not None]
        inputs += [open_trusted(source, plan).dataset.source.sha256 for source in trusted]
        inputs += [model_sha256(plan), read_tuning_rows(plan.tuned_on).tolist()]
    return Path("audits") / f"{file.dataset.stem}-{sha256_of(inputs, recorded)[:8]}"


def _output_names(plan: RunPlan, baseline: BaselineFolder | None) -> list[str]:
    fitted = [] if baseline else [FOLDS_FOLDER if plan.calibration is None else AUDIT_BASELINE]
    return [*ALWAYS_WRITTEN, *fitted, *([PERTURBED_FILE] if plan.perturb else []), *([] if plan.no_pdf else [PDF_FILE])]


def _write_outputs(result: Result, evidence: list[Evidence], draft: Path, *, pdf: bool) -> None:
    write_record(draft / RESULT_FILE, result)
    write_evidence(evidence, draft)
    write_sheet(result, evidence, draft / SHEET_FILE)
    write_junit(result, check_cases(result), draft / JUNIT_FILE)
    write_markdown(result, draft / SUMMARY_FILE)
    write_reports(result, evidence, draft, pdf=pdf)
    write_manifest(draft, result.record.inputs, result.record.settings)
