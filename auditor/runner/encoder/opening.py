"""Opens the model that the plan names, exports it first if need be, and checks that it suits the rows."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic_core import from_json

from auditor.core import runtime
from auditor.core.files import sha256_of
from auditor.core.messages import AmbiguousInput, InputError, Options
from auditor.core.phrases import percent
from auditor.core.progress import say
from auditor.core.records.base import Source
from auditor.core.records.model import TOKENIZER_FILE, HiddenStateSpec
from auditor.core.records.rows import Rows
from auditor.core.settings import RunPlan
from auditor.data.survey import DataFile
from auditor.data.texts import joined_texts
from auditor.exporter.cache import cached, with_model_name
from auditor.exporter.plan import plan_export
from auditor.exporter.source import open_model_files, read_config
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.precision import compare_with_fp32, int8_or_fp32, require_close_to_fp32
from auditor.runner.encoder.refinement import Decisions
from auditor.runner.task import task_of

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
UNKNOWN_TOKENS = 1 / 3
"""A text is illegible if more of its tokens than this are unknown."""
MOST_ROWS, SOME_ROWS = 0.5, 0.1
"""The shares of illegible texts that are refused: for any model, and for the default encoder, which nobody chose."""


def model_name(plan: RunPlan) -> str:
    if not plan.model:
        template = "No model is named. Give --model a hub name, a checkpoint folder or an ONNX folder."
        raise InputError("no_model", template)
    return plan.model


def model_classes(plan: RunPlan) -> list[str]:
    return read_config(model_name(plan)).classes(plan.classes)


def default_pooling(plan: RunPlan) -> Literal["last", "mean"]:
    """Return "last" for a decoder, of which only the last token has read the whole text. Each model is tried once."""
    if not plan.model or plan.layer == "softmax":
        return "mean"
    export_plan = plan_export(plan.model, plan, [HiddenStateSpec(plan.layer, "mean")])

    def write_pooling(folder: Path) -> None:
        from auditor.exporter.exporter import is_causal

        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (folder / "pooling").write_text("last" if is_causal(export_plan, Path(scratch)) else "mean")

    pooling_file = cached(sha256_of("usual pooling", export_plan.source.sha256), write_pooling) / "pooling"
    return "last" if pooling_file.read_text() == "last" else "mean"


def pooling_in_force(plan: RunPlan) -> str:
    return plan.pooling if "pooling" in plan.given else default_pooling(plan)


def model_blocks(plan: RunPlan) -> int:
    return read_config(model_name(plan)).blocks


def model_sha256(plan: RunPlan) -> str | None:
    """Return the hash of the model's files or, without a model or logged logits, of the sentence encoder's."""
    if plan.logits_column:
        return None
    return plan_export(plan.model or plan.encoder, plan, [], not plan.model).source.sha256


def is_model(plan: RunPlan, recorded: Source) -> bool:
    """Return whether the plan names this model: by its content if it is on disk, and else by its name."""
    name = model_name(plan)
    if not Path(name).exists():
        return name == recorded.name
    return open_model_files(name, read_config(name), plan.trust_remote_code).sha256 == recorded.sha256


def open_model(
    plan: RunPlan, probes: Sequence[HiddenStateSpec], *, sentence_encoder: bool = False, sample: Rows | None = None
) -> OnnxEncoder:
    """Return the encoder, exporting it once. `sample` holds the rows that a reduced precision is checked on."""
    runtime.provider(plan.device)  # a missing GPU is refused before the export, not after
    if plan.precision == "int8" and plan.device.startswith("cuda"):
        raise InputError("int8_needs_cpu", "--precision int8 runs on the CPU. Use --device cpu, or --precision fp16.")
    name = plan.encoder if sentence_encoder else model_name(plan)
    export_plan = plan_export(name, plan, probes, sentence_encoder)

    def export(folder: Path) -> None:
        from auditor.exporter.exporter import write_export

        say(f"Exporting {name} to ONNX, once")
        write_export(export_plan, folder)

    def open_encoder(folder: Path) -> OnnxEncoder:
        device = "cpu" if plan.precision == "int8" else plan.device
        return OnnxEncoder(with_model_name(folder, name), device, plan.batch_tokens)

    folder = cached(export_plan.key, export)
    exact = open_encoder(folder)
    if plan.precision in ("fp32", exact.info.precision):
        return exact
    if exact.info.precision != "fp32":
        template = f"{name} is in {exact.info.precision} already. Leave out --precision, or give an fp32 model."
        raise InputError("already_reduced", template)
    if not sample:
        template = f"--precision {plan.precision} has no rows to be checked on. Give --calibration."
        raise InputError("precision_needs_rows", template)

    def reduce(target: Path) -> None:
        from auditor.exporter.reduce import write_reduced

        write_reduced(folder, exact.info, plan.precision, target)

    reduced = open_encoder(cached(sha256_of(export_plan.key, plan.precision), reduce))
    decisions = Decisions(plan.multi_label, plan.threshold, exact.info.classes)
    comparison = compare_with_fp32(exact, reduced, probes, sample, keep=not plan.redact)
    if plan.precision == "int8":
        return int8_or_fp32(exact, reduced, comparison, decisions)
    require_close_to_fp32(name, comparison, decisions)
    return reduced


def require_legible(model: OnnxEncoder, file: DataFile, plan: RunPlan) -> None:
    """Refuse a model or sentence encoder whose tokenizer lacks the texts' script, and so reads unknown tokens."""
    share, is_classifier = _illegible_share(model, file), plan.source.kind == "model"
    is_chosen = is_classifier or "encoder" in plan.given
    if share <= (MOST_ROWS if is_chosen else SOME_ROWS):
        return
    fault = (
        f"{file.name}: the tokenizer of the {'model' if is_classifier else 'encoder'} {model.info.name} reads "
        f"{percent(share)} of the texts largely as unknown tokens, so it lacks their script or language."
    )
    readings: dict[str, Options] = {}
    if is_classifier:
        fault += " Check that the model and its tokenizer are those of production, and that --text-column is right."
        needs_model = plan.calibration is not None or plan.reference is not None or plan.rules
        if not needs_model and "none" in task_of(plan).sources:
            readings["To audit only the labels, without that model:"] = {"--model": "", "--encoder": MULTILINGUAL}
    elif plan.encoder == MULTILINGUAL:
        fault += " Give --encoder a sentence encoder for that language."
    else:
        fault += f" {MULTILINGUAL} reads more languages."
        readings["With a multilingual encoder:"] = {"--encoder": MULTILINGUAL}
        if share <= MOST_ROWS:
            readings["With this encoder anyway:"] = {"--encoder": plan.encoder}
    raise AmbiguousInput("illegible_texts", fault, readings) if readings else InputError("illegible_texts", fault)


def _illegible_share(model: OnnxEncoder, file: DataFile) -> float:
    """Return the share of illegible texts in an even sample of the rows."""
    unknown = _unknown_id(model.folder / TOKENIZER_FILE)
    texts = [] if unknown is None else joined_texts(file.sample().frame).drop_nulls().to_list()
    if not texts:
        return 0
    tokenised = model.tokenise(["", *texts], None)
    tokens, (empty, *rows) = tokenised.tokens, tokenised.source
    cumulative = np.concatenate([[0], np.cumsum(tokens.ids == unknown)])
    unknown_tokens = cumulative[tokens.starts + tokens.lengths] - cumulative[tokens.starts]
    text_tokens = tokens.lengths - tokens.lengths[empty]  # without the special ones
    return float((unknown_tokens > UNKNOWN_TOKENS * text_tokens)[rows].mean())


def _unknown_id(tokenizer: Path) -> int | None:
    """Return the id of the unknown token. A tokenizer of bytes has none."""
    model = from_json(tokenizer.read_bytes())["model"]
    token_id = model.get("unk_id") if isinstance(model["vocab"], list) else model["vocab"].get(model.get("unk_token"))
    return None if token_id is None else int(token_id)
