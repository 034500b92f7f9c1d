"""The Python API. Options are the keys of confide-audit.toml; bad input raises ValueError."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pydantic import Field

from auditor.auditing.opening import reading_rows
from auditor.auditing.recovery import open_settings
from auditor.commands import calibrate as calibrating
from auditor.commands import pool as pooling
from auditor.commands.predict import LoadedBaseline, baseline_of
from auditor.commands.run import run
from auditor.records.result import Result
from auditor.records.statement import Statement
from auditor.settings import Settings


class Audit(Result):
    """The fields of result.json, and the folder that holds the report and rows.parquet."""

    folder: Path = Field(exclude=True)

    def __repr__(self) -> str:
        return f"<Audit in {self.folder}: {self.verdict}. {self.summary}>"

    __str__ = __repr__


def _held(value: Any) -> Any:
    """A stream can be read only once, and a command may open its data again."""
    return value.read_all() if isinstance(value, pa.RecordBatchReader) else value


def _settings(config: str | Path | None, options: dict[str, Any]) -> Settings:
    return open_settings(
        {key: _held(value) for key, value in options.items() if value is not None}, Path(config) if config else None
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
    result, folder = run(_held(data), _settings(config, options))
    return Audit(**dict(result), folder=folder)


class PooledStatement(Statement):
    """The fields of statement.json, and the folder that holds the report and figures.csv."""

    folder: Path = Field(exclude=True)


def pool(
    audits: Iterable[str | Path | Audit],
    *,
    out: str | Path = "statement",
    require: str | Iterable[str] = (),
    no_pdf: bool = False,
) -> PooledStatement:
    """Add up audits, each given as its folder or as `audit` returned it, and write the statement's folder."""
    given = [audits] if isinstance(audits, str | Path | Audit) else audits
    folders = [each.folder if isinstance(each, Audit) else Path(each) for each in given]
    rules = [require] if isinstance(require, str) else list(require)
    return PooledStatement(**dict(pooling.pool(folders, Path(out), rules, pdf=not no_pdf)), folder=Path(out))


class Model:
    """An approved model, as `load` returns it."""

    def __init__(self, settings: Settings) -> None:
        self._loaded = LoadedBaseline(baseline_of(settings), settings)

    def predict(self, data: Any) -> pl.DataFrame:
        """A row for each of a text, a list of texts or of pairs, or a polars, pandas or Arrow table.

        Several threads may call it at once.
        """
        with reading_rows(self._loaded.settings):
            return self._predict(data)

    def _predict(self, data: Any) -> pl.DataFrame:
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
