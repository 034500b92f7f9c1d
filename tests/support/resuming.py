"""For tests of runs that are stopped and resumed, locally or on Ray."""

import json
import re
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

SMALL_SHARDS = "from auditor.data import survey; survey.SHARD_CELLS = 1 << 11"


def comparable_result(folder):
    """Return result.json without its time, the list of options given, and the folder in a recheck's command."""
    text = Path(folder, "result.json").read_text(encoding="utf-8")
    result = json.loads(re.sub(r"(?<=confide-audit sample )\S+|[\w-]+(?=-recheck\.xlsx)", "AUDIT", text))
    del result["record"]["created"], result["record"]["given"]
    return result


def same_audits(one, other):
    assert comparable_result(one) == comparable_result(other)
    for name in ("rows.parquet", "evidence.parquet"):
        assert_frame_equal(*(pl.read_parquet(Path(each, name)) for each in (one, other)))
    return True
