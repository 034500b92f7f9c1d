"""The record of the rows that chose the settings, and so may never calibrate."""

from pathlib import Path

import numpy as np

from auditor.core.records.base import Stored
from auditor.core.records.rows import Array
from auditor.core.store import read_record, write_record


class TuningRows(Stored):
    """The rows that chose the settings, and so may never calibrate."""

    keys: list[str]


def write_tuning_rows(path: Path, keys: Array) -> None:
    write_record(path, TuningRows(keys=[f"{key:016x}" for key in np.unique(keys).tolist()]))


def read_tuning_rows(path: str | None) -> Array:
    """Return the sorted keys, of which there are none without a path."""
    keys = read_record(Path(path), TuningRows, "Run `tune` again.").keys if path else []
    return np.sort(np.array([int(key, 16) for key in keys], np.uint64))
