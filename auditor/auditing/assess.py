"""The stages from a file to a result: score, count, find topics, judge, and gather evidence. `verify` repeats them."""

import hashlib
import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from auditor.auditing.evidence.rows import gather_evidence
from auditor.auditing.history.series import RunIdentity, Series, amendment_in
from auditor.auditing.history.trends import with_trends
from auditor.auditing.result import build_result
from auditor.auditing.robustness import perturb_audited
from auditor.auditing.topics.search import mark_topics
from auditor.checks.context import RecheckCommand
from auditor.checks.registry import check_context
from auditor.checks.verdict.judgement import judge
from auditor.core import runtime
from auditor.core.files import file_sha256, sha256_of
from auditor.core.messages import InputError, Message
from auditor.core.records.base import Source
from auditor.core.records.evidence import Evidence
from auditor.core.records.history import AuditedRows, HistoryEntry
from auditor.core.records.result import Amendment, AuditRecord, Result
from auditor.core.settings import CalibrationDesign, Grid, Machine, Planning, RunPlan
from auditor.data.keys import texts_hash
from auditor.data.labels.amendments import replacement, stated_amendment
from auditor.data.labels.resolve import ResolvedLabels
from auditor.data.survey import DataFile
from auditor.runner.baseline.folder import BaselineFolder
from auditor.runner.baseline.make import write_baseline
from auditor.runner.baseline.other_thresholds import refuse_other_threshold
from auditor.runner.counts import count_audit
from auditor.runner.folds import cross_validate
from auditor.runner.scoring import ScoredFile
from auditor.runner.streaming import score_against_baseline
from auditor.stats.table import ROWS_FILE

AUDIT_BASELINE = "audit-baseline"
LOCATIONS = ("baseline", "reference", "calibration", "labels", "out", "ray")
UNRECORDED = {
    *LOCATIONS,
    *CalibrationDesign.model_fields,
    *Machine.model_fields,
    *Grid.model_fields,
    *Planning.model_fields,
}


@dataclass(frozen=True)
class Assessment:
    result: Result
    evidence: list[Evidence]
    entry: HistoryEntry | None
    notes: list[Message]
    """The result's notes, with their kinds."""
    labels: ResolvedLabels


def settings_to_record(plan: RunPlan) -> dict[str, Any]:
    """Return the settings that shape a result, with absolute paths."""
    values = plan.model_dump(mode="json", by_alias=True, exclude=UNRECORDED)
    for key in ("model", "encoder", "tuned_on", "identity_terms", "history"):
        if values[key] and (key == "history" or Path(values[key]).exists()):
            values[key] = str(Path(values[key]).resolve())
    return values


def assess(
    file: DataFile,
    baseline: BaselineFolder | None,
    plan: RunPlan,
    history: dict[str, HistoryEntry] | None,
    draft: Path,
    checkpoints: Path,
    again: Result | None = None,
    folder: Path = Path("AUDIT"),
) -> Assessment:
    """Audit the file, and write rows.parquet into the draft, which is to become the audit's `folder`.

    To reproduce a result, pass it as `again`. Its date and its amendment are kept, and no cache is used.
    """
    scored = _score_file(file, baseline, plan, draft, checkpoints, cached=again is None)
    record = _audit_record(scored, plan, again.record.created if again else datetime.now(UTC))
    perturbed = None
    if plan.perturb:
        scored, perturbed = perturb_audited(scored, baseline, plan, draft)
        record = record.model_copy(update={"identity_terms": perturbed.terms})
    series = None if history is None else _series_of_run(scored, record, plan, history)
    if again:
        counts = count_audit(scored, again.amendment, later_round=again.counts.later_round)
    else:
        later_round = bool(series and series.had_fewer_labels(scored.data.labelled))
        counts = count_audit(scored, _find_amendment(scored, series, draft), later_round=later_round)
    if counts.threshold and not again:
        probabilities = scored.table.scan().select("probability").collect().to_series().to_numpy()
        all_rows = np.arange(len(probabilities))
        cautions = refuse_other_threshold(scored.data, all_rows, probabilities, counts.threshold, plan)
        scored = replace(scored, cautions=[*scored.cautions, *cautions])
    earlier_runs = series.separate_runs() if series else None
    context = check_context(counts, plan, record.created.date(), earlier_runs, plan.period)
    topics = mark_topics(scored, context, draft / ROWS_FILE)
    context = replace(context, topics=topics, recheck_command=_recheck_command(file, folder))
    evidence, judgement = gather_evidence(judge(context), scored, context, plan.review_budget)
    entry, trends = None, None
    if series:
        entry = series.entry(context, judgement, _audited_rows(scored, draft))
        judgement, trends = with_trends(judgement, series, entry, scored, context.slice_tests)
    result = build_result(context, judgement, scored, record, trends)
    if perturbed:
        result = result.model_copy(update={"stability": perturbed.figures(context.counts)})
    return Assessment(result, evidence, entry, scored.notes, scored.data.resolved)


def _recheck_command(file: DataFile, folder: Path) -> RecheckCommand:
    """Return the command for this audit. Its sheet's name differs from those of other audits and of earlier rounds."""
    rounds = {joined.mark for joined in file.label_files if joined.mark and joined.mark.is_recheck}
    sheet = f"{folder.resolve().name}-recheck{f'-{len(rounds) + 1}' if rounds else ''}.xlsx"
    sources = [file.dataset.source, *(joined.source for joined in file.label_files)]
    return RecheckCommand(str(folder), sheet, is_in_memory=not all(source.path for source in sources))


def _score_file(
    file: DataFile, baseline: BaselineFolder | None, plan: RunPlan, draft: Path, checkpoints: Path, *, cached: bool
) -> ScoredFile:
    """Score against the given baseline, against one made here from --calibration, or else by cross-validation."""
    if not plan.ray:
        runtime.provider(plan.device)  # refuses a missing device before any work
    if baseline:
        return score_against_baseline(file, baseline, plan, draft, checkpoints, cached=cached)
    if plan.calibration is None:
        if plan.ray:
            template = "--ray can only distribute a run that uses a baseline. Give --baseline, or leave out --ray."
            raise InputError("ray_without_baseline", template)
        return cross_validate(file, plan, draft, cached=cached)
    (draft / AUDIT_BASELINE).mkdir()
    made = write_baseline(plan, draft / AUDIT_BASELINE, "--calibration-weight-column", cached=cached).folder
    source = Source(name=AUDIT_BASELINE, path=AUDIT_BASELINE, sha256=made.sha256)
    return score_against_baseline(file, made, plan, draft, checkpoints, source, cached=cached)


def _audit_record(scored: ScoredFile, plan: RunPlan, created: datetime) -> AuditRecord:
    import onnxruntime

    dataset, has_texts = scored.data.dataset, scored.data.survey.has_texts
    return AuditRecord(
        created=created,
        data=dataset.source,
        model=scored.model,
        baseline=scored.baseline,
        reference=scored.reference,
        calibration=scored.calibration,
        labels=[label_file.source for label_file in scored.data.file.label_files],
        rechecks=[file.source.sha256 for file in scored.data.file.label_files if file.is_trusted],
        precision=scored.precision,
        columns=dataset.columns,
        settings=settings_to_record(plan) | scored.baselines[0].method.model_dump(mode="json"),
        given=sorted(plan.given),
        texts=texts_hash(scored.data.keys) if has_texts else None,
        order=_order_hash(scored) if has_texts else None,
        versions={
            "confide-audit": version("confide-audit"),
            "python": platform.python_version(),
            "onnxruntime": onnxruntime.__version__,
            "numpy": version("numpy"),
            "tokenizers": version("tokenizers"),
        },
    )


def _series_of_run(scored: ScoredFile, record: AuditRecord, plan: RunPlan, history: dict[str, HistoryEntry]) -> Series:
    """Return the run's series, which is named by its baseline or else by the classes, the method and the model."""
    method = {key: value for key, value in scored.baselines[0].method if value != ()}
    model = scored.model
    if model and plan.model and Path(plan.model).is_dir():  # stored series know a model by its folder's name
        model = model.model_copy(update={"name": Path(plan.model).resolve().name})
    name = scored.baseline.sha256 if scored.baseline else sha256_of(scored.table.classes, method, model)
    return Series.of(RunIdentity.of_rows(record.created, name, scored.data, plan.period), history)


def _find_amendment(scored: ScoredFile, series: Series | None, draft: Path) -> Amendment | None:
    """Return how labels were changed: as a reviewed file states, as the history shows, or by joined labels."""
    data = scored.data
    label_metadata = [metadata for file in data.file.label_files for metadata in file.metadata]
    stated = stated_amendment([*data.dataset.metadata, *label_metadata])
    if stated and stated.changed:
        return stated
    remembered = amendment_in(series, _audited_rows(scored, draft), scored) if series else None
    return remembered or replacement(data.replaced, draft / ROWS_FILE) or stated


def _audited_rows(scored: ScoredFile, draft: Path) -> AuditedRows:
    return AuditedRows(path=str(draft / ROWS_FILE), sha256=file_sha256(draft / ROWS_FILE), order=_order_hash(scored))


def _order_hash(scored: ScoredFile) -> str:
    return hashlib.sha256(scored.data.keys.data).hexdigest()
