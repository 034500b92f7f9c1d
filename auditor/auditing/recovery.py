"""A command's settings, with the folders of `tune` and `export` whole again if one of those was killed."""

from pathlib import Path
from typing import Any

from auditor.core.configuration import load_settings
from auditor.core.settings import Settings
from auditor.core.store import recover


def open_settings(given: dict[str, Any], config: Path | None, *, calibrating: bool = False) -> Settings:
    if config:
        recover(config.parent)
    settings = load_settings(given, config, calibrating=calibrating)
    for model in filter(None, (settings.model, settings.encoder)):
        recover(Path(model))
    if settings.tuned_on:
        recover(Path(settings.tuned_on).parent)
    return settings
