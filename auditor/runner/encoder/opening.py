"""Opens the model that the settings name, and exports it first if need be."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from auditor.core import runtime
from auditor.core.errors import InputError
from auditor.core.files import sha256_of
from auditor.core.progress import say
from auditor.core.records.base import Source
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import Method, Settings
from auditor.exporter.cache import cached, with_model_name
from auditor.exporter.plan import plan_export
from auditor.exporter.source import open_model_files, read_config
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.precision import check_precision
from auditor.runner.task import task_of


def model_name(settings: Settings) -> str:
    if not settings.model:
        raise InputError(
            "no_model", "No model is named. Give --model a hub name, a checkpoint folder or an ONNX folder."
        )
    return settings.model


def model_classes(settings: Settings) -> list[str]:
    return read_config(model_name(settings)).classes(settings.classes)


def default_pooling(settings: Settings) -> Literal["last", "mean"]:
    """Return "last" for a decoder, of which only the last token has read the whole text. Each model is tried once."""
    if not settings.model or settings.layer == "softmax":
        return "mean"
    plan = plan_export(settings.model, settings, [HiddenStateSpec(settings.layer, "mean")])

    def try_model(folder: Path) -> None:
        from auditor.exporter.exporter import is_causal

        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (folder / "pooling").write_text("last" if is_causal(plan, Path(scratch)) else "mean")

    pooling_file = cached(sha256_of("usual pooling", plan.source.sha256), try_model) / "pooling"
    return "last" if pooling_file.read_text() == "last" else "mean"


def with_default_pooling(method: Method, settings: Settings) -> Method:
    given = "pooling" in settings.model_fields_set
    return method if given else method.model_copy(update={"pooling": default_pooling(settings)})


def model_blocks(settings: Settings) -> int:
    return read_config(model_name(settings)).blocks


def model_sha256(settings: Settings) -> str | None:
    """Return the hash of the model's files or, without a model or logged logits, of the sentence encoder's."""
    if settings.logits_column:
        return None
    return plan_export(settings.model or settings.encoder, settings, [], not settings.model).source.sha256


def is_model(settings: Settings, recorded: Source) -> bool:
    """Return whether the settings name this model: by its content if it is on disk, and else by its name."""
    name = model_name(settings)
    if not Path(name).exists():
        return name == recorded.name
    return open_model_files(name, read_config(name), settings.trust_remote_code).sha256 == recorded.sha256


def open_model(
    settings: Settings, probes: Sequence[HiddenStateSpec], *, sentence_encoder: bool = False, sample: Rows | None = None
) -> OnnxEncoder:
    """Return the encoder, exporting it once. `sample` holds the rows that a reduced precision is checked on."""
    runtime.provider(settings.device)  # a missing GPU is refused before the export, not after
    if settings.precision == "int8" and settings.device.startswith("cuda"):
        raise InputError("int8_needs_cpu", "--precision int8 runs on the CPU. Use --device cpu, or --precision fp16.")
    name = settings.encoder if sentence_encoder else model_name(settings)
    plan = plan_export(name, settings, probes, sentence_encoder)

    def export(folder: Path) -> None:
        from auditor.exporter.exporter import write_export

        say(f"Exporting {name} to ONNX, once")
        write_export(plan, folder)

    def opened(folder: Path) -> OnnxEncoder:
        return OnnxEncoder(with_model_name(folder, name), settings.device, settings.batch_tokens)

    folder = cached(plan.key, export)
    exact = opened(folder)
    if settings.precision in ("fp32", exact.info.precision):
        return exact
    if exact.info.precision != "fp32":
        raise InputError(
            "already_reduced",
            f"{name} is in {exact.info.precision} already. Leave out --precision, or give an fp32 model.",
        )
    if not sample:
        raise InputError(
            "precision_needs_rows",
            f"--precision {settings.precision} has no rows to be checked on. Give --calibration.",
        )

    def reduce(target: Path) -> None:
        from auditor.exporter.reduce import write_reduced

        write_reduced(folder, exact.info, settings.precision, target)

    reduced = opened(cached(sha256_of(plan.key, settings.precision), reduce))
    decide = partial(
        task_of(settings).decisions, thresholds=settings.threshold, classes=settings.classes or plan.classes
    )
    check_precision(exact, reduced, list(probes), sample, decide)
    return reduced
