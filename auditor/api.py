"""The Python API. Options are the keys of confide-audit.toml; bad input raises ValueError."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field

from auditor.configuration import load_settings
from auditor.records.result import Result
from auditor.settings import Settings
from auditor.workflow import calibrate as calibrating
from auditor.workflow.predict import LoadedBaseline
from auditor.workflow.run import run


class Audit(Result):
    """The fields of result.json, and the folder that holds the report and rows.parquet."""

    folder: Path = Field(exclude=True)

    def __repr__(self) -> str:
        return f"<Audit in {self.folder}: {self.verdict}. {self.summary}>"

    __str__ = __repr__


def _settings(config: str | Path | None, options: dict[str, Any]) -> Settings:
    return load_settings(
        {key: value for key, value in options.items() if value is not None}, Path(config) if config else None
    )


def calibrate(
    calibration: Any = None, *, out: str | Path = "baseline", config: str | Path | None = None, **options: Any
) -> Path:
    """Write a baseline and return its folder, which `audit` takes as `baseline`.

    `calibration` and `reference` are each a path or a polars, pandas or Arrow table.
    """
    calibrating.calibrate(_settings(config, options | {"calibration": calibration}), Path(out))
    return Path(out)


def audit(data: Any, *, config: str | Path | None = None, **options: Any) -> Audit:
    """Audit a path or a polars, pandas or Arrow table, write the audit folder, and return the result."""
    result, folder = run(data, _settings(config, options))
    return Audit(**dict(result), folder=folder)


class Model:
    """An approved model, as `load` returns it."""

    def __init__(self, settings: Settings) -> None:
        self._loaded = LoadedBaseline(settings)

    def predict(self, data: Any) -> pl.DataFrame:
        """A row for each of a text, a list of texts or of pairs, or a polars, pandas or Arrow table.

        Several threads may call it at once.
        """
        if isinstance(data, str):
            return self._loaded.of_texts([data])
        is_table = hasattr(data, "columns") or hasattr(data, "schema")
        if isinstance(data, Iterable) and not is_table and not isinstance(data, dict | set | bytes):
            return self._loaded.of_texts(data.to_pylist() if hasattr(data, "to_pylist") else list(data))
        tables: list[pl.DataFrame] = []
        self._loaded.stream(self._loaded.open(data), tables.append)
        return pl.concat(tables)


def load(baseline: str | Path, *, config: str | Path | None = None, **options: Any) -> Model:
    """Load a baseline once, to predict with it many times."""
    return Model(_settings(config, options | {"baseline": baseline}))
