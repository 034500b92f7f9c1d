"""Scores a file of any size against a baseline, shard by shard."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from auditor.core import runtime
from auditor.core.files import sha256_of
from auditor.core.messages import Message, RowText
from auditor.core.progress import progress, say
from auditor.core.records.base import Source
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.core.settings import AuditedColumns, RunPlan
from auditor.data.keys import among
from auditor.data.labelled import match_labels
from auditor.data.limits import refuse_overlap
from auditor.data.near_duplicates.search import search_file
from auditor.data.survey import DataFile
from auditor.data.texts import unshared, with_truncated_texts
from auditor.runner.audited import AuditedFile
from auditor.runner.baseline.folder import BaselineFolder
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.cluster import run_on_ray
from auditor.runner.encoder.classes import require_named_classes
from auditor.runner.row_cache import Pending, RowCache
from auditor.runner.scoring import EncodedPart, ScoredFile, Shard, score_shard
from auditor.runner.table_writer import FinishedParts
from auditor.stats.probabilities import PROBABILITY_COLUMNS
from auditor.stats.table import FLAGS, ROWS_FILE, RowTable

T = TypeVar("T")
R = TypeVar("R")
CORES_PER_SCORER, MOST_SCORERS = 4, 4


def score_against_baseline(
    file: DataFile,
    folder: BaselineFolder,
    plan: RunPlan,
    draft: Path,
    checkpoints: Path,
    source: Source | None = None,
    *,
    cached: bool,
) -> ScoredFile:
    """Score the file, and write rows.parquet into the draft. Finished shards are kept under `checkpoints`.

    `source` names a baseline that is not recorded by its folder's path.
    """
    info = folder.info
    require_named_classes(plan, info.classes)
    folder.shape.require(file, like="the baseline")
    encoding, baseline = folder.load(plan.changed(device="cpu") if plan.ray else plan)
    audited = AuditedFile.of(match_labels(file, info.classes, plan, encoding), baseline, plan)
    repeats = audited.repeats(baseline)
    overlap = _checked_overlap(file, repeats["seen_in_training"], baseline)
    if file.survey.has_texts:
        audited = replace(audited, near_search=search_file(audited, folder.reference_texts(baseline)))
    parts = FinishedParts(checkpoints, _fingerprint(file, folder, baseline, plan), file.shard_rows, draft / ROWS_FILE)
    finished = min(parts.done * file.shard_rows, file.dataset.rows)
    if finished:
        say(f"Resuming after {finished:,} rows")
    shards = _shards_with_facts(audited, repeats, skip=parts.done)
    provider = (encoding.model or baseline.scorer).provider
    cache = RowCache(encoding, baseline, folder.sha256 if cached and not plan.redact else None, plan.label_map)
    score = partial(score_shard, baseline=baseline, plan=plan)
    with progress(f"Auditing {file.name}", file.dataset.rows) as advance, runtime.blas_on_one_core(), parts:
        advance(finished)
        if plan.ray:
            provider = run_on_ray(shards, folder, plan, parts.add, advance) or provider
        else:
            score_while_encoding(cache.stream(shards, lambda shard: shard.rows, advance), score, parts.add)
    notes = [*audited.notes, *(Message("baseline_note", "$text", text=RowText.verbatim(text)) for text in info.notes)]
    if info.model and not encoding.model:
        text = "Logged logits were audited in place of the baseline's model, which was not run."
        notes.append(Message("model_not_run", text))
    return ScoredFile(
        data=audited,
        table=RowTable(draft / ROWS_FILE, baseline.classes, list(baseline.method.predictors)),
        mode="baseline",
        encoding=encoding,
        baselines=[baseline],
        encode_again=partial(encode_rows, file, cache.with_vectors, baseline),
        probabilities=None if baseline.answer_head else parts.read,
        provider=provider,
        precision=encoding.precision,
        text_limit=encoding.text_limit,
        overlap=overlap,
        notes=[*notes, *encoding.notes],
        model=info.model,
        reference=info.reference,
        baseline=source or folder.source,
        calibration=info.calibration,
        lineage=info.lineage,
        cautions=info.cautions,
    )


def encode_rows(
    file: DataFile, encode: Callable[[Array, Rows], Encoded], baseline: AnyBaseline, numbers: Array
) -> Iterator[EncodedPart]:
    """Yield the rows with these numbers, read and encoded again."""
    parts = [
        (unshared(with_truncated_texts(rows.frame)).with_columns(row=part_numbers), encode(part_numbers, rows))
        for part_numbers, rows in file.rows_at(numbers)
    ]
    if parts:
        yield baseline, pl.concat(frame for frame, _ in parts), Encoded.join([encoded for _, encoded in parts])


def _checked_overlap(file: DataFile, in_reference: Array, baseline: AnyBaseline) -> int | None:
    """Count the audited rows that the baseline was made from, and refuse too many. Return None if it cannot tell."""
    if not baseline.sees_overlap:
        return None
    shared = int((in_reference | among(file.survey.keys, baseline.keys)).sum())
    what = f"rows of {file.name} are the baseline's own reference or calibration rows"
    refuse_overlap(shared, file.dataset.rows, what, "Audit rows that the baseline has not seen.")
    return shared


def _fingerprint(file: DataFile, folder: BaselineFolder, baseline: AnyBaseline, plan: RunPlan) -> str:
    """Return a hash of all that shapes a shard's result."""
    label_files = [label_file.source.sha256 for label_file in file.label_files]
    inputs = file.dataset.source.sha256, folder.sha256, version("confide-audit"), label_files
    columns = plan.part(AuditedColumns).model_dump(exclude={"labels"})
    options = columns, file.disclosure, plan.device, plan.p_values, PROBABILITY_COLUMNS, FLAGS
    return sha256_of(inputs, options, file.shard_rows, baseline.scorer.provider)


def _shards_with_facts(audited: AuditedFile, repeats: dict[str, Array], skip: int) -> Iterator[Shard]:
    for rows in islice(audited.file.shards(), skip, None):
        numbers = rows.start + np.arange(len(rows))
        marks = {name: column[numbers] for name, column in repeats.items()}
        yield Shard(rows, audited.labels[numbers], audited.facts(numbers, rows.frame, marks))


def score_while_encoding(
    shards: Generator[tuple[T, Pending]], score: Callable[[T, Encoded], R], keep: Callable[[R], object]
) -> None:
    """Score each shard in a thread, and hand the results to `keep` in order. None is kept after a failure."""

    def score_encoded(shard: T, encoded: Pending) -> R:
        return score(shard, encoded())

    def keep_in_turn(scoring: Future[R], before: list[Future[None]]) -> None:
        for future in before:
            future.result()
        keep(scoring.result())

    count = min(max(runtime.usable_cores() // CORES_PER_SCORER, min(runtime.usable_cores(), 2)), MOST_SCORERS)
    with closing(shards), ThreadPoolExecutor(count) as scorers, ThreadPoolExecutor(1) as keeper:
        in_progress: deque[Future[None]] = deque()
        for shard, encoded in shards:
            if len(in_progress) == count:
                in_progress.popleft().result()
            scoring = scorers.submit(score_encoded, shard, encoded)
            in_progress.append(keeper.submit(keep_in_turn, scoring, list(in_progress)))
        for future in in_progress:
            future.result()
