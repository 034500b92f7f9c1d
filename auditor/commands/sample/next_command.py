"""Words the `run` command that takes a sheet back."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from auditor.core.messages import flag
from auditor.core.records.base import Source
from auditor.core.records.result import Result
from auditor.core.settings import Columns, RunPlan, Settings
from auditor.data.survey import DataFile


def next_command(data: str, settings: Settings, plan: RunPlan, out: Path) -> str:
    """Return the command for a sample, with every option that says how the file is read, so that the labels fit."""
    if plan.id_column != settings.id_column:  # redaction numbered the rows
        settings = settings.changed(id_column=plan.id_column)
    values = {key: getattr(settings, key) for key in ("baseline", "require", *Columns.model_fields, "split", "labels")}
    # Rules that were left out for a uniform draw still hold for the audit.
    values["require"] = [rule.text for rule in settings.rules]
    # The baseline has frozen the switches.
    given = {key: value for key, value in values.items() if key in settings.given and not isinstance(value, bool)}
    return _run_command(data, given, "--labels", str(out))


def repeated_command(result: Result, folder: Path, file: DataFile, out: Path) -> str:
    """Return how to repeat an audit with a recheck's sheet. `file` has its data and labels where they are now."""
    labels, sheet = [joined.source for joined in file.label_files], shlex.join(["--labels", str(out)])
    command = command_to_repeat(result, folder, file.dataset.source, labels)
    return f"Then: {command} {sheet}" if command else f"Then repeat the audit as it was, and add {sheet}"


def command_to_repeat(result: Result, folder: Path, data: Source, labels: list[Source]) -> str | None:
    """Return the command that runs an audit again on this data and these labels, or None if it cannot be told."""
    record = result.record
    sources = {"baseline": record.baseline, "reference": record.reference, "calibration": record.calibration}
    sources = {key: source for key, source in sources.items() if key in (record.given or ())}
    has_paths = all(source and source.path for source in (data, *labels, *sources.values()))
    if record.given is None or "waivers" in record.given or not has_paths:
        return None
    given = {key: value for key, value in record.settings.items() if key in record.given}
    given |= {key: _short_path(source) for key, source in sources.items() if source}
    given |= {"labels": list(map(_short_path, labels)), "out": folder if "out" in record.given else None}
    if record.settings.get("id_column") == "":  # redaction may have numbered the rows
        given["id_column"] = ""
    return _run_command(_short_path(data), given)


def _short_path(source: Source) -> str:
    path = Path(str(source.path))
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(source.path)


def _run_command(data: str, options: dict[str, object], *further: str) -> str:
    words = [word for key, value in options.items() for word in _option_words(key, value)]
    return shlex.join(["confide-audit", "run", data, *words, *further])


def _option_words(key: str, value: object) -> Iterator[str]:
    if isinstance(value, bool):
        if value or not key.startswith("no_"):
            yield flag(key if value else f"no_{key}")
        return
    if isinstance(value, dict):
        value = [f"{label}={name}" for label, name in value.items()]
    elif key == "classes" and isinstance(value, tuple | list):
        value = ",".join(value)
    for item in value if isinstance(value, tuple | list) else [] if value is None else [value]:
        yield from (flag(key), str(item))
