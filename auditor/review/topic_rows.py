"""The typical rows of each topic join the candidates for the review sheet."""

from pathlib import Path

import numpy as np
import polars as pl

from auditor.auditing.candidates import whole_rows
from auditor.auditing.files import ScoredFile
from auditor.inputs.rows import shortened, unshared
from auditor.records.rows import Encoded


def with_topic_rows(scored: ScoredFile, rows_file: Path, typical: list[int], *, redact: bool) -> pl.DataFrame:
    """The candidates with their `topic` and, for the `typical` ones, their place among those."""
    candidates = scored.candidates
    if not typical:
        return candidates.with_columns(typical=pl.lit(None, pl.Int64))
    wanted = pl.Series([*typical, *candidates["row"]]).implode()
    table = (
        pl.scan_parquet(rows_file, glob=False)
        .filter(pl.col("row").is_in(wanted))
        .collect(engine="streaming")
        .sort("row")
    )
    lacking = np.setdiff1d(typical, candidates["row"].to_numpy())
    if scored.encoding and len(lacking):
        parts = []
        for shard in scored.file.data.file.shards():
            if len(inside := lacking[(shard.start <= lacking) & (lacking < shard.start + len(shard))] - shard.start):
                rows = shard.take(inside)
                parts.append((unshared(shortened(rows.frame)), scored.encoding(rows)))
        frame, encoded = pl.concat(frame for frame, _ in parts), Encoded.join([encoded for _, encoded in parts])
        own, labels = table.filter(pl.col("row").is_in(lacking.tolist())), scored.file.data.labels[lacking]
        added = whole_rows(own, frame, labels, encoded, np.arange(len(lacking)), redact=redact)
        candidates = pl.concat([candidates, added.with_columns(fold=0)], how="vertical_relaxed")
    return candidates.with_columns(
        topic=pl.col("row").replace_strict(table["row"], table["topic"]),
        typical=pl.col("row").replace_strict(typical, range(len(typical)), default=None, return_dtype=pl.Int64),
    )
