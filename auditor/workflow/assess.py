"""From a file and the settings to a result: all of `run` that `verify` does again."""

import hashlib
import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from auditor import runtime
from auditor.auditing.files import ROWS_FILE, ScoredFile, with_row_counts
from auditor.auditing.folds import in_folds
from auditor.auditing.streaming import against_baseline
from auditor.baseline.folder import BaselineFolder
from auditor.baseline.make import write_baseline
from auditor.errors import InputError
from auditor.findings.checks import check_context
from auditor.findings.context import CheckContext
from auditor.findings.judge import judge
from auditor.history.amendments import amendment_in
from auditor.history.series import RunIdentity, Series
from auditor.history.trends import with_trends
from auditor.inputs.amendments import replacement, stated_amendment
from auditor.inputs.keys import texts_hash
from auditor.inputs.survey import SurveyedDataset
from auditor.records.base import Source
from auditor.records.evidence import Evidence
from auditor.records.history import AuditedRows, HistoryEntry
from auditor.records.result import Amendment, AuditRecord, Result
from auditor.review.evidence import gather_evidence
from auditor.review.topic_rows import with_topic_rows
from auditor.settings import Grid, Machine, Planning, Settings
from auditor.store import file_sha256, sha256_of
from auditor.topics.figures import describe_topics
from auditor.topics.search import mark_subjects

OWN_BASELINE = "audit-baseline"
UNRECORDED = {
    "baseline",
    "reference",
    "calibration",
    "labels",
    "out",
    "ray",
    *Machine.model_fields,
    *Grid.model_fields,
    *Planning.model_fields,
}


@dataclass(frozen=True)
class Assessment:
    result: Result
    evidence: list[Evidence]
    entry: HistoryEntry | None


def recorded(settings: Settings) -> dict[str, Any]:
    """The settings that shape a result, with paths that hold from any folder."""
    values = settings.model_dump(mode="json", by_alias=True, exclude=UNRECORDED)
    for key in ("model", "encoder", "tuned_on", "history"):
        if values[key] and (key == "history" or Path(values[key]).exists()):
            values[key] = str(Path(values[key]).resolve())
    return values


def assess(
    file: SurveyedDataset,
    baseline: BaselineFolder | None,
    settings: Settings,
    history: dict[str, HistoryEntry] | None,
    draft: Path,
    checkpoints: Path,
    again: Result | None = None,
) -> Assessment:
    """Write rows.parquet into the draft. To make a result `again`, its time and amendment are taken from it."""
    _refuse_early(settings, baseline)
    scored = _score(file, baseline, settings, draft, checkpoints)
    record = _record(scored, settings, again.record.created if again else datetime.now(UTC))
    series = None if history is None else _series(scored, record, settings, history)
    amendment = again.amendment if again else _amendment(scored, series, draft)
    context = check_context(
        with_row_counts(
            replace(scored.counts, amendment=amendment), draft / ROWS_FILE, answers=bool(settings.answer_column)
        ),
        settings,
        record.created.date(),
        [*series.earlier.values()] if series else None,
    )
    context, typical = _with_topics(context, scored, draft / ROWS_FILE, settings)
    scored = replace(scored, candidates=with_topic_rows(scored, draft / ROWS_FILE, typical, redact=settings.redact))
    result, reviews = judge(context, record, scored.notes)
    result = result.model_copy(update={"lineage": list(scored.lineage), "cautions": list(scored.cautions)})
    result, evidence = gather_evidence(result, reviews, scored, settings)
    if not series:
        return Assessment(result, evidence, None)
    entry = series.entry(context.counts, result, _audited_rows(scored, draft))
    return Assessment(with_trends(result, series, entry), evidence, entry)


def _with_topics(
    context: CheckContext, scored: ScoredFile, rows_file: Path, settings: Settings
) -> tuple[CheckContext, list[int]]:
    """Also gives the numbers of their typical rows."""
    counts = context.counts
    level = context.level("new_topic") if counts.has_words else None
    found = mark_subjects(scored, rows_file, level, with_labels=bool(counts.rates.total("rows")))
    topics = describe_topics(found, rows_file, counts, redact=settings.redact)
    return replace(context, counts=replace(counts, topics=topics)), [
        row for each in found for row in each.typical["row"]
    ]


def _refuse_early(settings: Settings, baseline: BaselineFolder | None) -> None:
    if not settings.ray:
        runtime.provider(settings.device)
    elif baseline is None and settings.calibration is None:
        raise InputError("--ray spreads a run from a baseline. Give --baseline, or leave out --ray.")


def _score(
    file: SurveyedDataset, baseline: BaselineFolder | None, settings: Settings, draft: Path, checkpoints: Path
) -> ScoredFile:
    """Against the given baseline, against one that is made here from --calibration, or else in folds."""
    if baseline:
        return against_baseline(file, baseline, settings, draft, checkpoints)
    if settings.calibration is None:
        return in_folds(file, settings, draft)
    (draft / OWN_BASELINE).mkdir()
    own = write_baseline(settings, draft / OWN_BASELINE).folder
    scored = against_baseline(file, own, settings, draft, checkpoints)
    return replace(scored, baseline=Source(name=OWN_BASELINE, path=OWN_BASELINE, sha256=own.sha256))


def _record(scored: ScoredFile, settings: Settings, created: datetime) -> AuditRecord:
    import onnxruntime

    dataset, has_texts = scored.file.data.file.dataset, scored.file.survey.has_texts
    return AuditRecord(
        created=created,
        data=dataset.source,
        model=scored.model,
        baseline=scored.baseline,
        reference=scored.reference,
        calibration=scored.calibration,
        labels=[each.source for each in scored.file.data.file.label_files],
        precision=scored.precision,
        columns=dataset.columns,
        settings=recorded(settings.model_copy(update=dict(scored.baselines[0].method))),
        texts=texts_hash(scored.file.data.keys) if has_texts else None,
        order=_order(scored) if has_texts else None,
        versions={
            "confide-audit": version("confide-audit"),
            "python": platform.python_version(),
            "onnxruntime": onnxruntime.__version__,
            "numpy": version("numpy"),
            "tokenizers": version("tokenizers"),
        },
    )


def _series(scored: ScoredFile, record: AuditRecord, settings: Settings, history: dict[str, HistoryEntry]) -> Series:
    """Without a baseline, the classes, the method and the model name the series."""
    method = dict(scored.baselines[0].method)
    name = scored.baseline.sha256 if scored.baseline else sha256_of(scored.counts.classes, method, scored.model)
    return Series.of(RunIdentity.of_rows(record.created, name, scored.file.data, settings.period), history)


def _amendment(scored: ScoredFile, series: Series | None, draft: Path) -> Amendment | None:
    """A file that `review` wrote says so itself. Other changes show in a history, or as labels joined over others."""
    data = scored.file.data
    stated = stated_amendment(
        [*data.file.dataset.metadata, *(each for file in data.file.label_files for each in file.metadata)]
    )
    if stated and stated.changed:
        return stated
    remembered = amendment_in(series, _audited_rows(scored, draft), scored) if series else None
    return remembered or replacement(data.replaced, draft / ROWS_FILE) or stated


def _audited_rows(scored: ScoredFile, draft: Path) -> AuditedRows:
    return AuditedRows(path=str(draft / ROWS_FILE), sha256=file_sha256(draft / ROWS_FILE), order=_order(scored))


def _order(scored: ScoredFile) -> str:
    return hashlib.sha256(scored.file.data.keys.data).hexdigest()
