"""Reads flags, keywords and confide-audit.toml into validated settings, and writes values as TOML."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from auditor.core.messages import REMOVED_SETTINGS, InputError, flag, suggest_nearest
from auditor.core.setting_types import as_list
from auditor.core.settings import Settings, Sources
from auditor.core.store import recover

OWN_TO_BASELINE = {"reference", "calibration", "calibration_weight_column", "encoder"}


def load_settings(given: dict[str, Any], config: Path | None = None, *, calibrating: bool = False) -> Settings:
    """Return the given settings, completed from the settings file. The rules of both add up.

    When `calibrating`, the key `baseline` says where to write.
    """
    if "baseline" in given and (both := sorted(given.keys() & OWN_TO_BASELINE)):
        raise InputError(
            "conflicting_options",
            f"A baseline has its own rows and encoder. Give either --baseline or {flag(both[0])}.",
        )
    saved = _read_config(config) if config else {}
    if given.keys() & {"model", "encoder", "calibration", "reference"} and not calibrating:
        saved.pop("baseline", None)
    if "baseline" in given or ("encoder" in given and not (saved | given).get("answer_column")):
        saved = {key: value for key, value in saved.items() if key not in Sources.model_fields}
    origins = dict.fromkeys(saved, f"{config}: ")
    settings = make_settings(saved | given, {key: origins[key] for key in saved.keys() - given.keys()})
    layers = [make_settings({"require": saved["require"]}, origins)] if "require" in saved else []
    layers += [settings] if "require" in given else []
    rules = tuple(text for layer in layers for text in sorted(layer.require, key=bool))  # a RESET heads its own layer
    return settings.changed(require=rules) if layers else settings


def make_settings(values: dict[str, Any], origins: dict[str, str] | None = None) -> Settings:
    """Return validated settings. `origins` names the file of each key that did not come from a flag."""
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise _as_input_error(error, origins or {}) from None
    settings.source.require_consistent(has_baseline=bool(settings.baseline))
    if settings.weight_column and settings.stratum_column:
        raise InputError(
            "conflicting_options",
            "--weight-column and --stratum-column each describe the whole sampling design. Give one of them.",
        )
    return settings


def _as_input_error(error: ValidationError, origins: dict[str, str]) -> InputError:
    """Return pydantic's first complaint as an error that names the flag, or the file and its key."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key, *inner = (str(part) for part in problem["loc"] if isinstance(part, str) and part != "[key]")
    origin = origins.get(key)
    name = origin + ".".join([key, *inner]) if origin else " ".join([flag(key), *inner])
    if problem["type"] == "extra_forbidden":
        known = ["check", "class", "reason", "owner", "expires"] if inner else list(Settings.model_fields)
        advice = REMOVED_SETTINGS.get(key) or suggest_nearest([key, *inner][-1], known)
        return InputError("unknown_setting", f"{name if origin or inner else key} is not a setting. {advice}")
    if problem["type"] == "missing":
        return InputError("incomplete_waiver", f"{name} is missing. A waiver needs check, reason, owner and expires.")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if key == "require" and problem["type"] == "value_error":
        return InputError("invalid_rule", f"{name}: {reason}{'' if reason.endswith('?') else '.'}")
    return InputError("invalid_setting", f"{name} cannot be {problem['input']!r}: {reason}.")


def _read_config(path: Path) -> dict[str, Any]:
    """Return the file's values, with relative paths read from the file's own folder."""
    try:
        saved = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            "unreadable_config",
            f"{path}: cannot be read as a UTF-8 TOML file: {error}. Fix the file, or check --config.",
        ) from None
    for key in ("baseline", "out", "history", "encoder", "identity_terms", *Sources.model_fields):
        value = saved.get(key)
        if isinstance(value, str) and "://" not in value:
            beside = path.parent / Path(value).expanduser()
            if key not in ("model", "encoder") or beside.exists():  # else it is a name on the hub
                saved[key] = str(beside)
    for key in ("labels", "calibration_labels"):
        if isinstance(labels := as_list(saved.get(key)), list):
            saved[key] = [
                each if "://" in str(each) else str(path.parent / Path(str(each)).expanduser()) for each in labels
            ]
    return saved


def as_toml(value: object) -> str:
    """Return a value as one line of TOML, which spells values as JSON does, except for the DEL character."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def open_settings(given: dict[str, Any], config: Path | None, *, calibrating: bool = False) -> Settings:
    """Return the settings, after restoring any folder of theirs that a killed `tune` or `export` left half written."""
    if config:
        recover(config.parent)
    settings = load_settings(given, config, calibrating=calibrating)
    for model in filter(None, (settings.model, settings.encoder)):
        recover(Path(model))
    if settings.tuned_on:
        recover(Path(settings.tuned_on).parent)
    return settings
