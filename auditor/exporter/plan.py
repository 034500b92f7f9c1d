"""Decides what an export will hold, and refuses what cannot work, before anything heavy is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.files import sha256_of
from auditor.core.messages import InputError
from auditor.core.records.model import HiddenStateSpec, LengthSetter
from auditor.core.settings import RunPlan
from auditor.exporter.source import ModelConfig, ModelFiles, open_model_files, read_config

VERSION = 5
"""Raise it when exports change, so that cached ones are made again."""
POOLINGS = ("last", "mean", "first", "flatten")


@dataclass(frozen=True)
class ExportPlan:
    source: ModelFiles
    classes: list[str]  # empty for a sentence encoder
    vectors: dict[str, HiddenStateSpec]  # by the graph's output; a block is given by its number
    max_length: int
    length_set_by: LengthSetter | None
    trust_remote_code: bool
    keep_layers: bool = False  # compute every token of every block, so that other vectors can be added later

    @property
    def key(self) -> str:
        return sha256_of(VERSION, self.source.sha256, self.classes, self.vectors, self.max_length, self.length_set_by)


def plan_export(
    model: str, plan: RunPlan, specs: Sequence[HiddenStateSpec], sentence_encoder: bool = False
) -> ExportPlan:
    config = read_config(model)
    classes = [] if sentence_encoder else config.classes(plan.classes)
    vectors = {spec.output: _with_block_number(spec, config) for spec in sorted(specs)}
    source = open_model_files(model, config, plan.trust_remote_code)
    embedding = HiddenStateSpec("last", "mean")
    if sentence_encoder and (embedding in specs or not specs):
        vectors[embedding.output] = HiddenStateSpec(str(config.blocks), source.embedding_pooling)
    max_length, set_by = source.max_length(plan.max_length, sentence_encoder)
    return ExportPlan(source, classes, vectors, max_length, set_by, plan.trust_remote_code)


def _with_block_number(spec: HiddenStateSpec, config: ModelConfig) -> HiddenStateSpec:
    if spec.pooling not in POOLINGS:
        message = f'"{spec.pooling}" is not a pooling method. Choose from {", ".join(POOLINGS)}.'
        raise InputError("unknown_pooling", message)
    layer = spec.layer.strip()
    if layer.lower() == "last":
        return HiddenStateSpec(str(config.blocks), spec.pooling)
    is_number = layer.removeprefix("-").isdecimal()
    if not layer or (is_number and not 0 <= int(layer) <= config.blocks):
        raise InputError(
            "unknown_layer",
            f'{config.name} has no layer "{layer}". Choose a block from 0 (the embeddings) to $blocks, '
            "last, softmax, or a sub-module's name.",
            blocks=config.blocks,
        )
    return HiddenStateSpec(str(int(layer)) if is_number else layer, spec.pooling)
