"""From a file and the settings to a result: all of `run` that `verify` does again."""

import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from auditor import runtime
from auditor.engine.audited import Outcome
from auditor.engine.evidence import describe
from auditor.engine.folds import in_folds
from auditor.engine.frozen import Frozen
from auditor.engine.history import Run, Series, read_history
from auditor.engine.labelled import File
from auditor.engine.queue import arrange
from auditor.engine.streaming import against_baseline
from auditor.errors import InputError
from auditor.findings.judge import judge
from auditor.records.base import Source
from auditor.records.evidence import Evidence
from auditor.records.history import Entry
from auditor.records.result import AuditRecord, Result
from auditor.settings import Grid, Machine, Planning, Settings
from auditor.store import sha256_of
from auditor.workflow.calibrate import write_baseline

OWN_BASELINE = "audit-baseline"
UNRECORDED = {
    "baseline",
    "reference",
    "calibration",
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
    entry: Entry | None


def recorded(settings: Settings) -> dict[str, Any]:
    """The settings that shape a result, with paths that hold from any folder."""
    values = settings.model_dump(mode="json", by_alias=True, exclude=UNRECORDED)
    for key in ("model", "encoder", "tuned_on", "history"):
        if values[key] and (key == "history" or Path(values[key]).exists()):
            values[key] = str(Path(values[key]).resolve())
    return values


def assess(
    file: File, frozen: Frozen | None, settings: Settings, draft: Path, again: Result | None = None
) -> Assessment:
    """Write rows.parquet into the draft. To make a result `again`, waivers and history are taken as it saw them."""
    if not settings.ray:
        runtime.provider(settings.device)
    if settings.history:
        read_history(Path(settings.history))
    own = frozen is None and settings.calibration is not None
    if own:
        (draft / OWN_BASELINE).mkdir()
        frozen = write_baseline(settings, draft / OWN_BASELINE)[0]
    if frozen is None and settings.ray:
        raise InputError("--ray spreads a run from a baseline. Give --baseline, or leave out --ray.")
    outcome = against_baseline(file, frozen, settings, draft) if frozen else in_folds(file, settings, draft)

    method = dict(outcome.baselines[0].method)
    own_source = (
        {"baseline": Source(name=OWN_BASELINE, path=OWN_BASELINE, sha256=frozen.sha256)} if own and frozen else {}
    )
    record = AuditRecord(
        created=again.record.created if again else datetime.now(UTC),
        data=file.dataset.source,
        **(outcome.sources | own_source),
        precision=outcome.precision,
        columns=file.dataset.columns,
        settings=recorded(settings.model_copy(update=method)),
        versions={"confide-audit": version("confide-audit"), "python": platform.python_version(), **runtime_versions()},
    )
    series = None
    if settings.history:
        entries = read_history(Path(settings.history))
        if again and again.history:
            seen = [look.created for look in again.history.looks[:-1]]
            entries = [entry for created in seen for entry in entries if entry.created == created]
        name = frozen.sha256 if frozen else sha256_of(outcome.case.classes, method, outcome.sources["model"])
        series = Series.of(Run(record.created, name, *outcome.file.content_hashes(), settings.period), entries)
    result, reviews = judge(outcome.case, settings, record, outcome.notes, series.earlier if series else None)
    result, evidence = _with_evidence(result, reviews, outcome, settings)
    if not series:
        return Assessment(result, evidence, None)
    entry = series.entry(outcome.case, result)
    return Assessment(series.with_trends(result, entry), evidence, entry)


def runtime_versions() -> dict[str, str]:
    import onnxruntime

    return {"onnxruntime": onnxruntime.__version__} | {name: version(name) for name in ("numpy", "tokenizers")}


def _with_evidence(
    result: Result, reviews: list[Any], outcome: Outcome, settings: Settings
) -> tuple[Result, list[Evidence]]:
    shown = arrange(outcome.candidates, list(zip(result.stories, reviews, strict=True)), settings.review_budget)
    described = {
        each.row: each
        for fold, baseline in enumerate(outcome.baselines)
        for each in describe(shown.filter(fold=fold), baseline, redact=settings.redact)
    }
    queued = shown.drop_nulls("queue")["story"].to_list()
    stories = [story.model_copy(update={"review_rows": queued.count(at)}) for at, story in enumerate(result.stories)]
    return result.model_copy(update={"stories": stories}), [described[row] for row in shown["row"]]
