"""The settings file that `tune` writes."""

from pathlib import Path
from typing import Any

from auditor.configuration import as_toml
from auditor.records.tuning import Tuning
from auditor.settings import Columns, Method, Settings


def config_text(settings: Settings, tuning: Tuning, rows_file: Path) -> str:
    """Paths are absolute, so that the file can be copied to another folder."""
    values: dict[str, Any] = {}
    for name in ("model", "reference", "calibration"):
        if isinstance(source := getattr(settings, name), str):
            on_disk = Path(source).expanduser().exists() or (name != "model" and "://" not in source)
            values[name] = str(Path(source).expanduser().absolute()) if on_disk else source
    given = settings.model_fields_set & {*Columns.model_fields, *Method.model_fields}
    values |= settings.model_dump(include=given, exclude_none=True) | tuning.settings
    lines = [f"{name} = {as_toml(value)}" for name, value in values.items()]
    warning = "# These rows chose the settings. The coverage promise holds only while they do not calibrate: keep this."
    return "\n".join(
        [
            f"# Chosen by `confide-audit tune` for {tuning.objective}.",
            *lines,
            "",
            warning,
            f"tuned_on = {as_toml(str(rows_file))}",
            "",
        ]
    )
