"""From the model that the settings name to an encoder that is ready to run."""

from collections.abc import Sequence
from pathlib import Path

from auditor import runtime
from auditor.encoder.model import OnnxEncoder
from auditor.errors import InputError
from auditor.export.cache import cached, named
from auditor.export.plan import plan_export
from auditor.export.source import read_config
from auditor.progress import say
from auditor.records.model import Probe
from auditor.records.rows import Rows
from auditor.settings import Settings


def model_name(settings: Settings) -> str:
    if not settings.model:
        raise InputError("No model is named. Give --model a hub name, a checkpoint folder or an ONNX folder.")
    return settings.model


def model_classes(settings: Settings) -> list[str]:
    return read_config(model_name(settings)).classes()


def model_blocks(settings: Settings) -> int:
    return read_config(model_name(settings)).blocks


def open_model(
    settings: Settings, probes: Sequence[Probe], *, sentence_encoder: bool = False, sample: Rows | None = None
) -> OnnxEncoder:
    """Export the model unless that has been done. `sample` holds the rows that a reduced precision is checked on."""
    runtime.provider(settings.device)  # a missing GPU is refused before the export, not after
    name = settings.encoder if sentence_encoder else model_name(settings)
    plan = plan_export(name, settings, probes, sentence_encoder)

    def export(folder: Path) -> None:
        from auditor.export.exporter import write_export

        say(f"Exporting {name} to ONNX, once")
        write_export(plan, folder)

    return OnnxEncoder(named(cached(plan.key, export), name), settings.device, settings.batch_tokens)
