"""A file of any size against a baseline, shard by shard."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import numpy as np

from auditor import runtime
from auditor.auditing.checkpoint import Checkpoint
from auditor.auditing.cluster import run_on_ray
from auditor.auditing.files import ROWS_FILE, AuditedFile, ScoredFile
from auditor.auditing.pipeline import overlapped
from auditor.auditing.repeats import Repeats
from auditor.auditing.shard import Shard, ShardResult, audit_shard
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.fit import Baseline
from auditor.baseline.folder import BaselineFolder
from auditor.inputs.classes import require_named_classes
from auditor.inputs.keys import among
from auditor.inputs.labelled import match_labels
from auditor.inputs.limits import refuse_overlap
from auditor.inputs.survey import SurveyedDataset
from auditor.progress import progress, say
from auditor.records.rows import Encoded
from auditor.settings import AuditedColumns, Settings
from auditor.store import sha256_of


def against_baseline(
    file: SurveyedDataset, folder: BaselineFolder, settings: Settings, draft: Path, checkpoints: Path
) -> ScoredFile:
    """Write rows.parquet into the draft. Finished shards are kept under `checkpoints`."""
    info = folder.info
    require_named_classes(settings, info.classes)
    folder.shape.require(file, like="the baseline")
    here = settings.model_copy(update={"device": "cpu"}) if settings.ray else settings
    encoding, baseline = folder.load(here)
    audited = AuditedFile.of(match_labels(file, info.classes, settings, encoding), baseline, settings)
    repeats, yardstick = audited.repeats(baseline), Yardstick(baseline)
    overlap = _overlap(file, repeats, baseline)

    checkpoint = Checkpoint(checkpoints, _fingerprint(file, folder, baseline, settings), settings.review_budget)
    finished = min(checkpoint.done * file.shard_rows, file.dataset.rows)
    if finished:
        say(f"Resuming after {finished:,} rows")
    shards = _shards(audited, repeats, skip=checkpoint.done)
    provider = (encoding.model or baseline.scorer).provider

    def score(shard: Shard, encoded: Encoded) -> ShardResult:
        return audit_shard(shard, encoded, yardstick, settings)

    with progress(f"Auditing {file.name}", file.dataset.rows) as advance, runtime.blas_on_one_core():
        advance(finished)
        if settings.ray:
            provider = run_on_ray(shards, folder, settings, checkpoint.add, advance) or provider
        else:
            overlapped(encoding.stream(shards, lambda shard: shard.rows, advance), score, checkpoint.add)
    checkpoint.write_rows(draft / ROWS_FILE)

    notes = [*audited.notes, *info.notes]
    counts = replace(
        yardstick.compare(checkpoint.tallies),
        unchecked_rules=folder.dropped_rules(settings),
        has_words=file.survey.has_texts and baseline.reference["text"].count() > 0,
    )
    if info.model and not encoding.model:
        notes.append("Logged logits were audited in place of the baseline's model, which was not run.")
    return ScoredFile(
        counts=audited.complete(counts, provider, overlap),
        file=audited,
        baselines=[baseline],
        candidates=checkpoint.candidates.with_columns(fold=0),
        notes=notes,
        precision=encoding.precision,
        model=info.model,
        reference=info.reference,
        baseline=folder.source,
        calibration=info.calibration,
        encoding=encoding,
        lineage=info.lineage,
        cautions=info.cautions,
    )


def _overlap(file: SurveyedDataset, repeats: Repeats, baseline: Baseline) -> int | None:
    if not baseline.sees_overlap:
        return None
    shared = int((repeats.seen_in_training | among(file.survey.keys, baseline.keys)).sum())
    what = f"rows of {file.name} are the baseline's own reference or calibration rows"
    refuse_overlap(shared, file.dataset.rows, what, "Audit rows that the baseline has not seen.")
    return shared


def _fingerprint(file: SurveyedDataset, folder: BaselineFolder, baseline: Baseline, settings: Settings) -> str:
    """Of all that shapes a shard's result."""
    inputs = (
        file.dataset.source.sha256,
        folder.sha256,
        version("confide-audit"),
        [each.source.sha256 for each in file.label_files],
    )
    options = (
        settings.part(AuditedColumns).model_dump(exclude={"labels"}),
        settings.review_budget,
        settings.redact,
        settings.device,
    )
    return sha256_of(inputs, options, file.shard_rows, baseline.scorer.provider)


def _shards(audited: AuditedFile, repeats: Repeats, skip: int) -> Iterator[Shard]:
    for rows in islice(audited.data.file.shards(), skip, None):
        numbers = rows.start + np.arange(len(rows))
        yield audited.shard(numbers, rows, repeats.take(numbers))
