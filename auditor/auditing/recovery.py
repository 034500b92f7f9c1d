"""Loads a command's settings."""

from pathlib import Path
from typing import Any

from auditor.core.configuration import load_settings
from auditor.core.settings import Settings
from auditor.core.store import recover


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
