"""A file of any size against a baseline, shard by shard."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from itertools import islice
from pathlib import Path

from auditor.engine.audited import ROWS_FILE, AuditedFile, Outcome
from auditor.engine.encoding import Encoding, shard_rows
from auditor.engine.frozen import Frozen
from auditor.engine.job import Job
from auditor.engine.keys import among
from auditor.engine.labelled import File
from auditor.engine.ledger import Ledger
from auditor.engine.trusted import refuse_overlap
from auditor.findings.rules import require_critical_classes
from auditor.progress import Advance, progress, say
from auditor.records.base import Source
from auditor.records.rows import Encoded
from auditor.settings import Columns, Settings
from auditor.store import sha256_of


def against_baseline(file: File, frozen: Frozen, settings: Settings, draft: Path) -> Outcome:
    """Write rows.parquet into the draft. Finished shards are kept beside it."""
    require_critical_classes(settings, frozen.info.classes)
    frozen.shape.require(file.dataset, like="the baseline")
    here = settings.model_copy(update={"device": "cpu"}) if settings.ray else settings
    encoding, baseline = frozen.encoding(here), frozen.load(here.device)
    matched = file.resolve(baseline.classes, settings.label_map, encoding)
    audited = AuditedFile(matched, baseline.classes, settings.label_map)
    marks, size = audited.marks(baseline), shard_rows(file.dataset)
    overlap = (
        int((marks.seen_in_training | among(matched.keys, baseline.keys)).sum()) if baseline.sees_overlap else None
    )
    refuse_overlap(
        overlap or 0, file.dataset.rows, f"rows of {file.name} are the baseline's own reference or calibration rows",
        "Audit rows that the baseline has not seen.",
    )  # fmt: skip

    shaping = (
        dict(settings.part(Columns)),
        settings.review_budget,
        settings.redact,
        size,
        baseline.scorer.provider,
        settings.device,
    )
    fingerprint = sha256_of(file.dataset.source.sha256, frozen.sha256, version("confide-audit"), shaping)
    ledger = Ledger(draft.parent, fingerprint, settings.review_budget)
    finished = min(ledger.done * size, file.dataset.rows)
    if finished:
        say(f"Resuming after {finished:,} rows")
    spans = (
        (rows, slice(rows.start, rows.start + size)) for rows in islice(file.dataset.shards(size), ledger.done, None)
    )
    jobs = (Job(rows, matched.labels[span], marks.take(span)) for rows, span in spans)
    with progress(f"Auditing {file.name}", file.dataset.rows) as advance:
        advance(finished)
        provider = (encoding.model or baseline.scorer).provider
        if settings.ray:
            from auditor.engine.cluster import run_on_ray

            provider = run_on_ray(jobs, frozen, settings, ledger.add, advance) or provider
        else:
            _run_here(jobs, encoding, lambda job, encoded: ledger.add(job.audit(encoded, baseline, settings)), advance)
    ledger.write_rows(draft / ROWS_FILE)

    case = audited.complete(baseline.case(ledger.tallies), provider, overlap)
    info, own = frozen.info, Source(name=str(frozen.folder), path=str(frozen.folder.resolve()), sha256=frozen.sha256)
    sources = {"model": info.model, "baseline": own, "reference": info.reference, "calibration": info.calibration}
    notes = [*audited.notes, *info.notes]
    if info.model and not encoding.model:
        notes.append("Logged logits were audited in place of the baseline's model, which was not run.")
    return Outcome(
        case, audited, [baseline], ledger.candidates.with_columns(fold=0), notes, encoding.precision, sources
    )


def _run_here(
    jobs: Iterator[Job], encoding: Encoding, finish: Callable[[Job, Encoded], None], advance: Advance
) -> None:
    """While one shard is encoded, the next is read and the last is scored."""
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as scorer:
        scoring: Future[None] | None = None
        reading = reader.submit(next, jobs, None)
        while job := reading.result():
            reading = reader.submit(next, jobs, None)
            encoded = encoding(job.rows, advance)
            if scoring:
                scoring.result()
            scoring = scorer.submit(finish, job, encoded)
        if scoring:
            scoring.result()
