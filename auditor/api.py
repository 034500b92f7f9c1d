"""The Python API: a function for each step of the lifecycle.

Data is a path, or a polars, pandas or Arrow table. Keywords are the keys of confide-audit.toml, and a settings file is
read only if `config` names it. Bad input raises ValueError.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import polars as pl
import pyarrow as pa
from pydantic import Field, PrivateAttr

from auditor.auditing.redaction import reading_rows
from auditor.commands import calibrate as calibrate_command
from auditor.commands import export as export_command
from auditor.commands import frames
from auditor.commands.compare import command as compare_command
from auditor.commands.keywords import api_of, python_errors
from auditor.commands.options import as_settings
from auditor.commands.pool import command as pool_command
from auditor.commands.predict import LoadedBaseline, resolve_prediction
from auditor.commands.review import command as review_command
from auditor.commands.run import run
from auditor.commands.sample import command as sample_command
from auditor.commands.verify import command as verify_command
from auditor.commands.verify.differences import Verification
from auditor.commands.verify.recompute import MovedInputs
from auditor.core.configuration import make_settings, open_settings
from auditor.core.messages import InputError
from auditor.core.records.comparison import ModelComparison
from auditor.core.records.result import Result
from auditor.core.records.statement import Statement
from auditor.core.settings import Settings
from auditor.data.files.locations import FORMATS
from auditor.report.render import as_html


class Table(Protocol):
    """A polars, pandas or Arrow table."""

    @property
    def columns(self) -> Any: ...


Data: TypeAlias = str | PathLike[str] | Table | pa.RecordBatchReader


def _one_line_repr(result: Audit | PooledStatement | Comparison) -> str:
    name = type(result).__name__.removeprefix("Pooled")
    return f"<{name} in {result.folder}: {result.verdict}. {result.summary}>"


class Audit(Result):
    """The fields of result.json, and the `folder` that holds the report and rows.parquet."""

    folder: Path = Field(exclude=True)
    __repr__ = __str__ = _one_line_repr
    _inputs: MovedInputs = PrivateAttr(default_factory=MovedInputs)

    def to_frame(self, name: Literal["rows", "classes", "requirements", "findings"] = "rows") -> pl.DataFrame:
        """Return one of the audit's tables as a polars frame.

        The rows come with their texts, which are read from the data again, unless the audit is redacted.
        """
        with python_errors():
            return frames.audit_frame(name, self, self.folder, self._inputs.data)

    def _repr_html_(self) -> str:
        return as_html(self, self.folder)


class PooledStatement(Statement):
    """The fields of statement.json, and the `folder` that holds the report and figures.csv."""

    folder: Path = Field(exclude=True)
    __repr__ = __str__ = _one_line_repr


class Comparison(ModelComparison):
    """The fields of comparison.json, and the `folder` that holds the report and the rows to label next."""

    folder: Path = Field(exclude=True)
    __repr__ = __str__ = _one_line_repr


class Model:
    """A baseline in memory, as `load` returns it."""

    def __init__(self, settings: Settings) -> None:
        self._loaded = LoadedBaseline(*resolve_prediction(settings))

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of each list of p-values."""
        return list(self._loaded.baseline.classes)

    def predict(
        self,
        data: Data | Iterable[str | tuple[str, str] | None],
        alpha: float | None = None,
        p_values: bool | None = None,
    ) -> pl.DataFrame:
        """Return the prediction, each predictor's prediction set, and the credibility of each row.

        `data` is a text, a list of texts or of pairs, a table, or a `pathlib.Path`. `alpha` sets the miscoverage level
        of the sets. With `p_values`, each predictor also gets a list with a p-value for each of `classes`. Several
        threads may call this at once.
        """
        with python_errors(), reading_rows(self._loaded.plan):
            loaded = self._loaded.with_outputs(alpha, p_values)
            return _predict_any_input(loaded, data).cast({pl.List(loaded.sets.classes): pl.List(pl.String)})


def _predict_any_input(loaded: LoadedBaseline, data: Any) -> pl.DataFrame:
    if isinstance(data, str):
        has_data_suffix = any(suffix.lower() in FORMATS for suffix in Path(data).suffixes)
        if has_data_suffix and os.path.exists(data):
            raise InputError(
                "path_as_text",
                "A string is classified as a text, but this one names a data file. Give a pathlib.Path to read the "
                "file, or a list of texts.",
            )
        return loaded.predict_texts([data])
    is_table = hasattr(data, "columns") or hasattr(data, "schema")
    if isinstance(data, Iterable) and not is_table and not isinstance(data, dict | set | bytes):
        return loaded.predict_texts(data.to_pylist() if hasattr(data, "to_pylist") else list(data))
    tables: list[pl.DataFrame] = []
    loaded.stream(loaded.open(data), tables.append)
    return pl.concat(tables)


@api_of("export")
def export(
    model: str | Path,
    *,
    out: str | Path = "onnx",
    layer: int | str | Sequence[int | str] | None = None,
    config: str | Path | None = None,
    **options: Any,
) -> Path:
    """Export a classifier to ONNX, and return the folder, which the other functions take as `model`.

    The graph gets a hidden-state output for each `layer`: a block's number, "last", "all", or a sub-module's name.
    """
    layers = [layer] if isinstance(layer, int | str) else layer or []
    export_command.export(_load_settings(config, options | {"model": model}), Path(out), list(map(str, layers)))
    return Path(out)


@api_of("calibrate")
def calibrate(
    calibration: Data | None = None, *, out: str | Path = "baseline", config: str | Path | None = None, **options: Any
) -> Path:
    """Calibrate the conformal predictors on labelled rows that the model was never trained on.

    Returns the baseline's folder, which `audit`, `load` and `sample` take as `baseline`.
    """
    given = as_settings(options, "calibrate") | {"calibration": calibration}
    calibrate_command.calibrate(_load_settings(config, given), Path(out))
    return Path(out)


@api_of("predict")
def load(baseline: str | Path, *, config: str | Path | None = None, **options: Any) -> Model:
    """Load a baseline once, and return a `Model` to predict with many times."""
    return Model(_load_settings(config, options | {"baseline": baseline}))


@api_of("sample")
def sample(
    data: Data | Audit,
    *,
    rows: int | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    **options: Any,
) -> Path:
    """Choose rows to label, and return the sheet's path. Once it is filled in, `audit` takes it among its `labels`.

    From data, that is 400 rows in to-label.xlsx by default. From an audit or its folder, it is a recheck of its labels:
    by default 100 rows in recheck.xlsx.
    """
    source, moved = (data.folder, data._inputs.data) if isinstance(data, Audit) else (data, None)
    if isinstance(data, Audit) and data._inputs.labels:
        options.setdefault("labels", data._inputs.labels)
    settings = _load_settings(config, options)
    return sample_command.sample(_in_memory(source), settings, rows, Path(out) if out else None, moved)[0]


@api_of("run")
def audit(data: Data, *, config: str | Path | None = None, **options: Any) -> Audit:
    """Audit the data, write the audit folder, and return the result."""
    data, settings = _in_memory(data), _load_settings(config, options)
    assessment, folder = run(data, settings)
    result = assessment.result
    audited = Audit(**dict(result), folder=folder)
    audited._inputs = MovedInputs(
        data=None if result.record.data.path else data,
        labels=() if all(source.path for source in result.record.labels) else settings.labels,
        reference=None if isinstance(settings.reference, str) else settings.reference,
    )
    return audited


@api_of("review")
def review(
    audit: str | Path | Audit,
    sheet: Data,
    *,
    out: str | Path = "corrected.parquet",
    new_class: str | Sequence[str] = (),
    data: Data | None = None,
    labels: Data | Sequence[Data] | None = None,
) -> Path:
    """Import a filled review sheet or recheck, and return the path of a copy of the data with the corrected labels.

    `new_class` names the labels in a recheck that are no class yet. Give `data` and the audit's `labels` if they have
    moved, or if `audit` is the folder of an audit of in-memory tables.
    """
    moved = _moved_inputs(audit, data=_in_memory(data), labels=_label_sources(labels))
    new_classes = [new_class] if isinstance(new_class, str) else new_class
    review_command.review(_folder_of(audit), _in_memory(sheet), Path(out), moved, new_classes)
    return Path(out)


@api_of("pool")
def pool(
    audits: str | Path | Audit | Iterable[str | Path | Audit],
    *,
    out: str | Path = "statement",
    require: str | Iterable[str] = (),
    no_pdf: bool = False,
) -> PooledStatement:
    """Combine audits into one statement, write its folder, and return it. `require` adds rules to the audits' own."""
    given = [audits] if isinstance(audits, str | Path | Audit) else audits
    rules = [require] if isinstance(require, str) else list(require)
    statement = pool_command.pool(list(map(_folder_of, given)), Path(out), rules, pdf=not no_pdf)
    return PooledStatement(**dict(statement), folder=Path(out))


@api_of("compare")
def compare(
    old: str | Path | Audit,
    new: str | Path | Audit,
    *,
    out: str | Path | None = None,
    margin: float = 0.01,
    no_pdf: bool = False,
) -> Comparison:
    """Decide whether a candidate may replace the approved model, from their audits of the same rows.

    `margin` is the drop in accuracy that is allowed. Writes the comparison's folder, and returns the result.
    """
    target = None if out is None else Path(out)
    comparison, folder = compare_command.compare(_folder_of(old), _folder_of(new), target, margin, pdf=not no_pdf)
    return Comparison(**dict(comparison), folder=folder)


@api_of("verify")
def verify(
    folder: str | Path | Audit | Comparison | PooledStatement,
    *,
    expect: str | None = None,
    data: Data | None = None,
    labels: Data | Sequence[Data] | None = None,
    reference: Data | None = None,
    baseline: str | Path | None = None,
    history: str | Path | None = None,
) -> Verification:
    """Check the files of an audit, a comparison or a statement, and recompute its verdict.

    The result is true only if everything was checked and matches. `expect` is the manifest's SHA-256. The other
    keywords give an input that has moved, or that was an in-memory table.
    """
    moved = _moved_inputs(
        folder,
        data=_in_memory(data),
        labels=_label_sources(labels),
        reference=_in_memory(reference),
        baseline=baseline and str(baseline),
        history=history and str(history),
    )
    return verify_command.verify(_folder_of(folder), expect, moved)


def _in_memory(value: Any) -> Any:
    """Return a stream as a table, since a command may read its data several times."""
    return value.read_all() if isinstance(value, pa.RecordBatchReader) else value


def _label_sources(labels: Data | Sequence[Data] | None) -> Sequence[object] | None:
    return None if labels is None else make_settings({"labels": _in_memory(labels)}).labels


def _load_settings(config: str | Path | None, options: dict[str, Any]) -> Settings:
    given = {key: _in_memory(value) for key, value in options.items() if value is not None}
    return open_settings(given, Path(config) if config else None)


def _folder_of(given: str | Path | Audit | Comparison | PooledStatement) -> Path:
    return Path(given) if isinstance(given, str | PathLike) else given.folder


def _moved_inputs(audit: object, **given: Any) -> MovedInputs:
    """Return the inputs that were given, and for the others any tables that an `Audit` remembers."""
    remembered = audit._inputs if isinstance(audit, Audit) else MovedInputs()
    return replace(remembered, **{key: value for key, value in given.items() if value is not None})
