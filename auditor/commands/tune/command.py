"""`tune`: choose the predictor's settings on some calibration rows, and write a settings file that omits those rows."""

import shlex
from pathlib import Path
from typing import Any

from auditor.auditing.redaction import reading_rows
from auditor.auditing.resolve import resolve
from auditor.commands.tune.grid import AXES
from auditor.commands.tune.search import search
from auditor.core.configuration import as_toml, load_settings
from auditor.core.errors import InputError
from auditor.core.progress import say
from auditor.core.records.tuning import TUNING_FILE, Tuning
from auditor.core.settings import CONFIG_FILE, Grid, Settings, Sources
from auditor.core.store import recover, staged_folder, write_record
from auditor.data.tuning_rows import write_tuning_rows
from auditor.report.tune_page import PAGE_FILE, summary, write_page

TUNING_ROWS_FILE = "tuning-rows.json"
PATHS = ("model", "encoder", "reference", "calibration", "baseline", "labels", "out", "history")


def tune(settings: Settings, out: Path) -> str:
    """Write the settings file and the page, and return what to tell the user."""
    settings, names = _with_earlier_settings(settings, out), (CONFIG_FILE, TUNING_ROWS_FILE, PAGE_FILE)
    plan = resolve(settings)
    if plan.multi_label:
        raise InputError(
            "tune_multi_label",
            "`tune` supports only single-label data. For multi-label data, `calibrate` picks the smallest sets itself.",
        )
    with reading_rows(plan), staged_folder(out, TUNING_FILE, Tuning, names=names) as draft:
        tuning, keys = search(plan)
        write_tuning_rows(draft / TUNING_ROWS_FILE, keys)
        (draft / CONFIG_FILE).write_bytes(_config_text(settings, tuning, out.resolve() / TUNING_ROWS_FILE).encode())
        write_record(draft / TUNING_FILE, tuning)
        write_page(tuning, draft)
    next_command = f"confide-audit calibrate --config {shlex.quote(str(out / CONFIG_FILE))}"
    next_command += "" if settings.baseline else " --out baseline"
    return "\n".join([*summary(tuning), f"Page: {out / PAGE_FILE}", f"Next: {next_command}"])


def _with_earlier_settings(settings: Settings, out: Path) -> Settings:
    """Return the settings on top of those in the file that `tune` is about to replace. Rules and waivers add up.

    The earlier inputs and choices are left out, since this command gives its own.
    """
    recover(out)
    if not (out / TUNING_FILE).exists() or not (out / CONFIG_FILE).exists():
        return settings
    earlier = load_settings({}, out / CONFIG_FILE)
    replaced = {*Sources.model_fields, *earlier.source.logged_columns, *AXES, "predictors"}
    kept = {name: getattr(earlier, name) for name in sorted(earlier.given - replaced)}
    for name in kept.keys() & settings.given:
        given = getattr(settings, name)
        if name in ("require", "waivers", "critical_classes"):
            kept[name] = (*(item for item in kept[name] if item not in given), *given)
        else:
            kept[name] = kept[name] | given if isinstance(given, dict) else given
    if carried := [name for name, value in kept.items() if value != getattr(settings, name)]:
        say(f"Carried over from {out / CONFIG_FILE}: {', '.join(carried)}")
    return settings.changed(**kept)


def _config_text(settings: Settings, tuning: Tuning, rows_file: Path) -> str:
    """Return the given settings and the chosen ones as TOML. Paths are absolute, so that the file can be copied."""
    in_memory = {name for name in Sources.model_fields if not isinstance(getattr(settings, name), str)}
    given = settings.given - {*Grid.model_fields, "tuned_on"} - in_memory
    values = settings.model_dump(mode="json", by_alias=True, include=set(given), exclude_none=True) | tuning.settings
    values |= {name: _absolute(name, values[name]) for name in PATHS if name in values}
    lines = [
        f"# Chosen by `confide-audit tune` for {tuning.objective}.",
        *(f"{name} = {as_toml(value)}" for name, value in values.items()),
        "\n# Keep this setting. The coverage guarantee holds only if the tuning rows are left out of calibration.",
        f"tuned_on = {as_toml(str(rows_file))}\n",
    ]
    return "\n".join(lines)


def _absolute(name: str, source: Any) -> Any:
    """Return a setting's paths as absolute ones. URLs and the names of hub models stay as they are."""
    if isinstance(source, list):
        return [_absolute(name, item) for item in source]
    path = Path(source).expanduser()
    on_disk = path.exists() or (name not in ("model", "encoder") and "://" not in source)
    return str(path.absolute()) if on_disk else source
