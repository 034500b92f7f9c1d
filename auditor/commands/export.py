"""`export`: write a model as an ONNX folder that this program and optimum both read."""

from dataclasses import replace
from pathlib import Path

from auditor.errors import InputError
from auditor.models.export.plan import plan_export
from auditor.models.opening import model_name, with_usual_pooling
from auditor.records.model import EXPORT_FILE, UNPADDED_FILE, WEIGHTS_FILE, ModelInfo, Probe
from auditor.settings import Settings
from auditor.store import staged


def export(settings: Settings, out: Path) -> ModelInfo:
    if settings.precision != "fp32":
        raise InputError(
            f"--precision {settings.precision} has to be checked on calibration rows, and export reads none. "
            "Export without it, and give it to calibrate or run."
        )
    probes = (
        [] if settings.layer == "softmax" else [Probe(settings.layer, with_usual_pooling(settings, settings).pooling)]
    )
    plan = plan_export(model_name(settings), settings, probes)
    if out.resolve() == plan.source.folder.resolve():
        raise InputError(f"{out} is the model's own folder. Give --out another.")
    with staged(out, EXPORT_FILE, ModelInfo, stale=[WEIGHTS_FILE, UNPADDED_FILE]) as draft:
        from auditor.models.export.exporter import write_export

        return write_export(replace(plan, keep_layers=True), draft)
