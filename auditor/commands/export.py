"""`export`: write a model as an ONNX folder that this program and optimum both read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from auditor.core.messages import InputError
from auditor.core.records.model import EXPORT_FILE, UNPADDED_FILE, WEIGHTS_FILE, HiddenStateSpec, ModelInfo
from auditor.core.settings import RunPlan, Settings
from auditor.core.store import staged_folder
from auditor.exporter.plan import plan_export
from auditor.runner.encoder.opening import model_blocks, model_name, pooling_in_force


def export(settings: Settings, out: Path, layers: Sequence[str] = ()) -> tuple[ModelInfo, list[str]]:
    """Write the export, and return its description and the names of its hidden-state outputs.

    The graph gets an output for each of the `layers`, which by default are the setting `layer` alone.
    """
    plan = RunPlan.of(settings)
    if plan.precision != "fp32":
        raise InputError(
            "precision_needs_calibration",
            f"--precision {plan.precision} has to be checked on calibration rows, and export reads none. "
            "Export without it, and give it to calibrate or run.",
        )
    states = _hidden_states(plan, layers or [plan.layer])
    export_plan = plan_export(model_name(plan), plan, states)
    if out.resolve() == export_plan.source.folder.resolve():
        raise InputError("output_overlaps_input", "$out is the model's own folder. Give --out another.", out=out)
    with staged_folder(out, EXPORT_FILE, ModelInfo, stale=[WEIGHTS_FILE, UNPADDED_FILE]) as draft:
        from auditor.exporter.exporter import write_export

        return write_export(replace(export_plan, keep_layers=True), draft), [state.output for state in states]


def _hidden_states(plan: RunPlan, layers: Sequence[str]) -> list[HiddenStateSpec]:
    """Return a hidden state for each layer. `all` stands for every block, and the softmax needs no output."""
    names: list[str] = []
    for name in (part.strip() for layer in layers for part in layer.split(",")):
        names += map(str, range(model_blocks(plan) + 1)) if name.lower() == "all" else [name]
    names = [name for name in dict.fromkeys(names) if name != "softmax"]
    if not names:
        return []
    pooling = pooling_in_force(plan.changed(layer=names[-1]))
    return [HiddenStateSpec(name, pooling) for name in names]
