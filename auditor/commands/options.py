"""Which settings each command takes. The command line and the Python API both build their options from this."""

from typing import Any

from auditor.core import settings as declared
from auditor.core.settings import Settings

SECTIONS = {
    "run": "RunOptions Robustness RowOutputs Privacy AuditedColumns Policy Sources CalibrationDesign Method Machine",
    "calibrate": "Sources Columns weight_column labels Policy Robustness Planning encoder Privacy Method Machine",
    "sample": "baseline require labels split Privacy Columns Machine",
    "predict": "baseline alpha RowOutputs split Privacy Columns Machine",
    "export": "classes Graph Machine",
    "tune": "Grid Privacy Columns weight_column labels Sources Method Machine",
    "init": "Sources Columns Policy",
}
"""Each name is a section of the settings, or a single setting."""
EVERYDAY = {
    "run": "baseline model reference calibration logits_column classes require labels text_column label_column "
    "prediction_column slice_column perturb p_values history period redact device no_pdf out",
    "calibrate": "model reference calibration logits_column classes alpha predictors layer threshold max_error require "
    "text_column label_column weight_column labels slice_column supersedes reason redact device",
    "sample": "baseline require labels text_column id_column split redact device",
    "predict": "baseline alpha p_values text_column id_column split redact device",
    "export": "classes pooling max_length trust_remote_code",
    "tune": "model reference calibration objective grid_layers grid_poolings text_column label_column redact device",
    "init": "model reference calibration text_column label_column require",
}
"""--help shows these, in this order, and --help-all shows the others too."""
OF_CALIBRATION = {
    "weight_column": "The calibration rows' sampling weights. Sheets from `sample` need no option. Give '' to state "
    "that other rows are a uniform sample, whatever they look like.",
    "labels": "Labels to join to the calibration rows, such as a glob or a folder of filled sheets from `sample`.",
}
"""In `calibrate` and `tune`, these options describe the calibration rows. The settings file's keys never do."""


def as_settings(given: dict[str, Any], command: str) -> dict[str, Any]:
    """Return the options that a command was given, under the names of the settings that they set."""
    if command not in ("calibrate", "tune"):
        return given
    return {f"calibration_{key}" if key in OF_CALIBRATION else key: value for key, value in given.items()}


def settings_of(command: str) -> dict[str, str]:
    """Return the command's settings, the everyday ones first, each with the title of its section."""
    titles = {}
    for name in SECTIONS[command].split():
        section = getattr(declared, name, None)
        if section is None:
            titles[name] = "Other options"
        else:
            titles |= dict.fromkeys(section.model_fields, section.title)
    keys = dict.fromkeys([*EVERYDAY[command].split(), *titles])
    return {key: titles[key] for key in keys if Settings.model_fields[key].description}


def help_text(key: str, command: str) -> str:
    """Return the setting's description for one command, with its default."""
    if (command, key) == ("predict", "alpha"):
        return "The miscoverage level of the prediction sets, such as 0.05. Default: the baseline's."
    if command in ("calibrate", "tune") and key in OF_CALIBRATION:
        return OF_CALIBRATION[key]
    field = Settings.model_fields[key]
    if not field.default:
        return str(field.description)
    default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    return f"{field.description} Default: {default}."
