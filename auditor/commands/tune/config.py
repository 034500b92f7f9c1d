"""The settings file that `tune` writes."""

from pathlib import Path
from typing import Any

from auditor.commands.tune.grid import AXES
from auditor.core.configuration import as_toml, load_settings
from auditor.core.progress import say
from auditor.core.records.tuning import TUNING_FILE, Tuning
from auditor.core.settings import CONFIG_FILE, Grid, Settings, Sources
from auditor.core.store import recover

PATHS = ("model", "encoder", "reference", "calibration", "baseline", "labels", "out", "history")


def with_earlier_settings(settings: Settings, out: Path) -> Settings:
    """Return the settings on top of those in the file that `tune` is about to replace. Rules and waivers add up.

    The earlier inputs and choices are left out, since this command gives its own.
    """
    recover(out)
    if not (out / TUNING_FILE).exists() or not (out / CONFIG_FILE).exists():
        return settings
    earlier = load_settings({}, out / CONFIG_FILE)
    replaced = {*Sources.model_fields, *earlier.source.logged_columns, *AXES, "predictors"}
    kept = {name: getattr(earlier, name) for name in sorted(earlier.model_fields_set - replaced)}
    for name in kept.keys() & settings.model_fields_set:
        given = getattr(settings, name)
        if name in ("require", "waivers", "critical_classes"):
            kept[name] = (*(each for each in kept[name] if each not in given), *given)
        else:
            kept[name] = kept[name] | given if isinstance(given, dict) else given
    if carried := [name for name, value in kept.items() if value != getattr(settings, name)]:
        say(f"Carried over from {out / CONFIG_FILE}: {', '.join(carried)}")
    return settings.model_copy(update=kept)


def config_text(settings: Settings, tuning: Tuning, rows_file: Path) -> str:
    """Return the given settings and the chosen ones as TOML. Paths are absolute, so that the file can be copied."""
    in_memory = {name for name in Sources.model_fields if not isinstance(getattr(settings, name), str)}
    given = settings.model_fields_set - {*Grid.model_fields, "tuned_on"} - in_memory
    values = settings.model_dump(mode="json", by_alias=True, include=given, exclude_none=True) | tuning.settings
    values |= {name: _absolute(name, values[name]) for name in PATHS if name in values}
    lines = [f"{name} = {as_toml(value)}" for name, value in values.items()]
    warning = "# Keep this setting. The coverage guarantee holds only if the tuning rows are left out of calibration."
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


def _absolute(name: str, source: Any) -> Any:
    if isinstance(source, list):
        return [_absolute(name, each) for each in source]
    path = Path(source).expanduser()
    on_disk = path.exists() or (name not in ("model", "encoder") and "://" not in source)
    return str(path.absolute()) if on_disk else source
