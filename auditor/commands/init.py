"""`init`: a commented settings file that fits a data file and a model."""

import os
import shlex
from pathlib import Path

from auditor.core import settings as declared
from auditor.core.configuration import as_toml
from auditor.core.files import atomic_write
from auditor.core.messages import InputError, listing
from auditor.core.settings import CONFIG_FILE, Columns, RunPlan, Settings, Sources
from auditor.data.columns.roles import ROLES
from auditor.data.files.dataset import open_dataset
from auditor.data.survey import DataFile
from auditor.runner.encoder.classes import find_classes, require_named_classes
from auditor.runner.encoder.recognition import with_task

SECTIONS = ("Sources", "RunOptions", "RowOutputs", "Privacy", "AuditedColumns", "Method", "Machine", "Policy")
EXAMPLES: dict[str, object] = {
    "model": "my-model",
    "reference": "train.parquet",
    "calibration": "held-out.parquet",
    "baseline": "baseline",
    "labels": ["labelled.xlsx"],
    "tuned_on": "tuning/tuning-rows.json",
    "out": "audit",
    "history": "history",
    "period": "2026-W14",
    "ray": "local",
    "single_score": "probability",
    "max_length": 256,
    "max_error": 0.05,
    "threshold": 0.2,
    "max_reference": 100_000,
    "batch_tokens": 4_096,
    "severity": {"label_swap": "fail"},
}
WAIVER = """\
# A known finding, accepted until a date. It stays in the report, and counts again once it expires.
# [[waivers]]
# check = "class_underserved"
# class = {label}
# reason = "Retraining is planned"
# owner = "A. Person"
# expires = 2030-01-31
"""


def init(data: str, settings: Settings, path: Path) -> str:
    """Write the settings file, and return what to tell the user."""
    if path.exists():
        raise InputError("output_exists", "$out already exists. Move it away, or give --out another name.", out=path)
    plan = with_task(RunPlan.of(settings), data)
    file = DataFile(open_dataset(data, plan.part(Columns)))
    classes = find_classes(plan, file)
    require_named_classes(plan, classes)
    recognised = [key for key in ("multi_label", "classes") if getattr(plan, key)]
    values = {key: getattr(plan, key) for key in (*plan.given, *recognised, "alpha", "tolerance", "false_alarm_rate")}
    for key in Sources.model_fields:
        if values.get(key) and Path(values[key]).exists():
            values[key] = Path(os.path.relpath(values[key], path.parent)).as_posix()
    values |= {f"{role}_column": name for role, name in file.dataset.columns.items() if role in ROLES}
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        draft.write_text(_commented_settings(values, classes), encoding="utf-8")
    config = [] if path.resolve() == Path(CONFIG_FILE).resolve() else ["--config", str(path)]
    return f"Wrote {path}. Next: {shlex.join(['confide-audit', 'run', data, *config])}"


def _commented_settings(values: dict[str, object], classes: list[str]) -> str:
    """Return TOML that sets the `values`, and has a commented-out example of every other setting."""
    examples = EXAMPLES | {"require": ["accuracy>=85%", f"recall[{classes[0]}]>=70%", "precision[*]>=50%"]}
    escaped_classes = as_toml(listing(classes, 30).replace('"', ""))[1:-1]
    lines = [
        "# Settings of confide-audit. Paths are relative to this file.",
        "# A command-line option overrides a setting here, except that rules from both are combined.",
        f"# Classes: {escaped_classes}",
    ]
    for section in (getattr(declared, name) for name in SECTIONS):
        lines += ["", f"## {section.title}"]
        for key, field in section.model_fields.items():
            if field.description:
                example = examples.get(key, "" if field.default is None else field.default)
                line = f"{key} = {as_toml(values[key])}" if key in values else f"# {key} = {as_toml(example)}"
                lines += ["", f"# {field.description}", line]
    return "\n".join([*lines, "", WAIVER.format(label=as_toml(classes[0]))])
