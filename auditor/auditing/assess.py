"""From a file and the settings to a result: all of `run` that `verify` does again."""

import hashlib
import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from auditor.auditing.evidence.rows import gather_evidence
from auditor.auditing.history.amendments import amendment_in
from auditor.auditing.history.series import RunIdentity, Series
from auditor.auditing.history.trends import with_trends
from auditor.auditing.result import build_result
from auditor.auditing.topics.figures import describe_topics
from auditor.auditing.topics.search import mark_subjects
from auditor.checks.context import CheckContext
from auditor.checks.registry import check_context
from auditor.checks.verdict.judgement import judge
from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.messages import Note
from auditor.core.records.base import Source
from auditor.core.records.evidence import Evidence
from auditor.core.records.history import AuditedRows, HistoryEntry
from auditor.core.records.result import Amendment, AuditRecord, Result
from auditor.core.records.topics import FoundTopic
from auditor.core.settings import Grid, Machine, Planning, Settings
from auditor.core.store import file_sha256, sha256_of
from auditor.data.keys import texts_hash
from auditor.data.labels.amendments import replacement, stated_amendment
from auditor.data.survey import DataFile
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.folder import BaselineFolder
from auditor.runner.baseline.make import write_baseline
from auditor.runner.baseline.other_thresholds import refuse_other_cut
from auditor.runner.counts import count_audit
from auditor.runner.folds import in_folds
from auditor.runner.scored import ScoredFile
from auditor.runner.streaming import against_baseline
from auditor.stats.table import ROWS_FILE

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
    notes: list[Note]
    """The result's notes, with their kinds."""


def recorded(settings: Settings) -> dict[str, Any]:
    """The settings that shape a result, with paths that hold from any folder."""
    values = settings.model_dump(mode="json", by_alias=True, exclude=UNRECORDED)
    for key in ("model", "encoder", "tuned_on", "history"):
        if values[key] and (key == "history" or Path(values[key]).exists()):
            values[key] = str(Path(values[key]).resolve())
    return values


def assess(
    file: DataFile,
    baseline: BaselineFolder | None,
    settings: Settings,
    history: dict[str, HistoryEntry] | None,
    draft: Path,
    checkpoints: Path,
    again: Result | None = None,
) -> Assessment:
    """Write rows.parquet into the draft. To make a result `again`, its history is taken from it, and no cache."""
    _refuse_early(settings, baseline)
    scored = _score(file, baseline, settings, draft, checkpoints, cached=again is None)
    first = scored.baselines[0]
    if not again and scored.mode != "labels" and isinstance(first, Baseline) and (cut := first.cut):
        chances = scored.table.scan().select("probability").collect().to_series().to_numpy()
        cautions = refuse_other_cut(scored.data, np.arange(len(chances)), chances, cut, settings)
        scored = replace(scored, cautions=[*scored.cautions, *cautions])
    record = _record(scored, settings, again.record.created if again else datetime.now(UTC))
    series = None if history is None else _series(scored, record, settings, history)
    amendment = again.amendment if again else _amendment(scored, series, draft)
    later_round = again.counts.later_round if again else bool(series and series.had_fewer_labels(scored.data.labelled))
    counts = count_audit(scored, amendment, later_round=later_round)
    earlier = series.separate_runs() if series else None
    context = check_context(
        counts, settings, record.created.date(), earlier, partial(_find_topics, scored), settings.period
    )
    typical = [row for each in context.topics for row in each.typical_rows]
    evidence, judgement = gather_evidence(judge(context), scored, context.rates, typical, settings.review_budget)
    entry, trends = None, None
    if series:
        entry = series.entry(context, judgement, _audited_rows(scored, draft))
        judgement, trends = with_trends(judgement, series, entry, scored)
    return Assessment(build_result(context, judgement, scored, record, trends), evidence, entry, scored.notes)


def _find_topics(scored: ScoredFile, context: CheckContext) -> list[FoundTopic]:
    counts = context.counts
    level = context.level("new_topic") if counts.has_words else None
    found = mark_subjects(scored, level, with_labels=bool(counts.sums.total("rows")))
    return describe_topics(found, counts, scored.data.file.disclosure)


def _refuse_early(settings: Settings, baseline: BaselineFolder | None) -> None:
    if not settings.ray:
        runtime.provider(settings.device)
    elif baseline is None and settings.calibration is None:
        raise InputError("--ray can only distribute a run that uses a baseline. Give --baseline, or leave out --ray.")


def _score(
    file: DataFile, baseline: BaselineFolder | None, settings: Settings, draft: Path, checkpoints: Path, *, cached: bool
) -> ScoredFile:
    """Against the given baseline, against one that is made here from --calibration, or else in folds."""
    if baseline:
        return against_baseline(file, baseline, settings, draft, checkpoints, cached=cached)
    if settings.calibration is None:
        return in_folds(file, settings, draft)
    (draft / OWN_BASELINE).mkdir()
    own = write_baseline(settings, draft / OWN_BASELINE).folder
    source = Source(name=OWN_BASELINE, path=OWN_BASELINE, sha256=own.sha256)
    return against_baseline(file, own, settings, draft, checkpoints, source, cached=cached)


def _record(scored: ScoredFile, settings: Settings, created: datetime) -> AuditRecord:
    import onnxruntime

    dataset, has_texts = scored.data.dataset, scored.data.survey.has_texts
    return AuditRecord(
        created=created,
        data=dataset.source,
        model=scored.model,
        baseline=scored.baseline,
        reference=scored.reference,
        calibration=scored.calibration,
        labels=[each.source for each in scored.data.file.label_files],
        precision=scored.precision,
        columns=dataset.columns,
        settings=recorded(settings.model_copy(update=dict(scored.baselines[0].method))),
        texts=texts_hash(scored.data.keys) if has_texts else None,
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
    method = {key: value for key, value in scored.baselines[0].method if value != ()}
    name = scored.baseline.sha256 if scored.baseline else sha256_of(scored.table.classes, method, scored.model)
    return Series.of(RunIdentity.of_rows(record.created, name, scored.data, settings.period), history)


def _amendment(scored: ScoredFile, series: Series | None, draft: Path) -> Amendment | None:
    """A file that `review` wrote says so itself. Other changes show in a history, or as labels joined over others."""
    data = scored.data
    stated = stated_amendment(
        [*data.dataset.metadata, *(each for file in data.file.label_files for each in file.metadata)]
    )
    if stated and stated.changed:
        return stated
    remembered = amendment_in(series, _audited_rows(scored, draft), scored) if series else None
    return remembered or replacement(data.replaced, draft / ROWS_FILE) or stated


def _audited_rows(scored: ScoredFile, draft: Path) -> AuditedRows:
    return AuditedRows(path=str(draft / ROWS_FILE), sha256=file_sha256(draft / ROWS_FILE), order=_order(scored))


def _order(scored: ScoredFile) -> str:
    return hashlib.sha256(scored.data.keys.data).hexdigest()
