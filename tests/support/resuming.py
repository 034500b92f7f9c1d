"""For tests of runs that are stopped and resumed, locally or on Ray."""

from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from auditor.core.records.result import Result

SMALL_SHARDS = "from auditor.data import survey; survey.SHARD_CELLS = 1 << 11"


def same_audits(one, other):
    results = [Result.model_validate_json(Path(each, "result.json").read_text()) for each in (one, other)]
    assert results[0].model_dump(exclude={"record": {"created"}}) == results[1].model_dump(
        exclude={"record": {"created"}}
    )
    for name in ("rows.parquet", "evidence.parquet"):
        assert_frame_equal(*(pl.read_parquet(Path(each, name)) for each in (one, other)))
    return True
