"""Loads an existing ONNX graph, ours or that of another exporter such as optimum, and finds its layers."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import onnx
from onnx import TensorProto
from tokenizers import Tokenizer

from auditor.core.messages import InputError, listing
from auditor.core.records.model import GRAPH_FILE, LOGITS, TOKENIZER_FILE
from auditor.core.records.rows import Array
from auditor.exporter.graph import TAP, Feed, ReferenceGraph, evaluate_tensors, load, prune, rename, save
from auditor.exporter.source import ModelFiles

_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_TOKENIZER_AND_CONFIG = ("config.json", TOKENIZER_FILE, "tokenizer_config.json", "special_tokens_map.json")
_NORMS = {"LayerNormalization", "SkipLayerNormalization", "EmbedLayerNormalization"}
_NORM_ENDS_EACH_BLOCK = {
    *("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "deberta-v2", "electra", "albert", "mpnet"),
}
_SCALED_BY_BATCH = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QAttention"}


class OnnxFile:
    """A graph as its owner deploys it."""

    def __init__(self, source: ModelFiles, classifier: bool) -> None:
        assert source.graph
        self.source, self.classifier = source, classifier
        if not (source.folder / TOKENIZER_FILE).is_file():
            message = f"{source.name} has no {TOKENIZER_FILE}. Save it there, with tokenizer.save_pretrained."
            raise InputError("no_tokenizer", message)
        try:
            self.model = load(source.graph)
            tokenizer = Tokenizer.from_file(str(source.folder / TOKENIZER_FILE))
        except Exception as error:  # neither library's errors have a narrower base
            message = f"{source.name} is damaged: {str(error)[:300]}. Copy or export it again."
            raise InputError("model_damaged", message) from None
        graph = self.model.graph
        weights = {value.name for value in graph.initializer}  # older exporters list them as inputs too
        for value in [value for value in graph.input if value.name in weights]:
            graph.input.remove(value)
        inputs = {value.name for value in graph.input}
        if not {"input_ids", "attention_mask"} <= inputs <= _INPUTS:
            raise InputError(
                "graph_inputs_unknown",
                f"{source.graph} takes {listing(sorted(inputs))}. It must take input_ids, attention_mask and "
                "perhaps token_type_ids. Export it with --task text-classification, or give the checkpoint.",
            )
        if classifier and LOGITS not in {value.name for value in graph.output}:
            raise InputError(
                "graph_has_no_logits",
                f'{source.graph} has no output "{LOGITS}", only {listing(value.name for value in graph.output)}. '
                "Export it with --task text-classification, or give the checkpoint.",
            )
        options = source.json_or_empty("tokenizer_config.json")
        pad = options.get("pad_token") or ""
        pad_id = tokenizer.token_to_id(pad["content"] if isinstance(pad, dict) else pad)
        self.pad_id: int = pad_id or 0
        direction = (json.loads(tokenizer.to_str())["truncation"] or {}).get("direction", "right").lower()
        self.truncation_side: str = options.get("truncation_side", direction)
        self.split_special_tokens = bool(options.get("split_special_tokens"))
        self.rows_interact = any(node.op_type in _SCALED_BY_BATCH for node in graph.node)
        types = {tensor.data_type for tensor in graph.initializer}
        is_quantised = types & {TensorProto.INT8, TensorProto.UINT8}
        self.precision = "int8" if is_quantised else "fp16" if TensorProto.FLOAT16 in types else "fp32"

    def save_tokenizer_and_config(self, folder: Path) -> None:
        for name in _TOKENIZER_AND_CONFIG:
            if (self.source.folder / name).is_file():
                shutil.copyfile(self.source.folder / name, folder / name)

    def reference_graphs(self, layers: list[str], feeds: list[Feed], folder: Path) -> list[ReferenceGraph]:
        """Return the graph, with its weights saved in `folder`. `layers` are block numbers and sub-module names."""
        ends = [LOGITS] if self.classifier else [self.model.graph.output[0].name]
        if not self.source.exported:
            blocks = self._block_outputs(ends, feeds[0], folder)
            rename(self.model, {name: TAP + block for block, name in blocks.items()})
        tensors = (name for node in self.model.graph.node for name in node.output)
        named = {name.removeprefix(TAP): name for name in tensors if name.startswith(TAP)}
        for layer in layers:
            if layer not in named:
                raise InputError(
                    "layer_not_in_graph",
                    f'The graph in {self.source.name} does not show layer "$layer". Choose softmax or one of '
                    f"{listing(named, 30)}; or give --model the checkpoint that the graph was made from.",
                    layer=layer,
                )
        taps = {layer: named[layer] for layer in layers}
        logits = [LOGITS] if self.classifier else []
        outputs = self._save_and_evaluate([*logits, *taps.values()], feeds, folder)
        return [ReferenceGraph(self.model, taps, feeds, outputs)]

    def last_states(self, feed: Feed, folder: Path) -> Array | None:
        """Return each token's vector after the last block, or None if the graph does not show it."""
        last = str(self.source.config.blocks)
        with suppress(InputError):
            (original,) = self.reference_graphs([last], [feed], folder)
            return original.outputs[0][original.taps[last]]
        return None

    def _block_outputs(self, ends: list[str], feed: Feed, folder: Path) -> dict[str, str]:
        """Return each block's output tensor. Names vary with the exporter, so this counts the normalisations."""
        prune(self.model, ends)
        producers = {name: node for node in self.model.graph.node for name in node.output}

        def comes_from(node: onnx.NodeProto, *kinds: str) -> bool:
            parents = [producers[name] for name in node.input if name in producers]
            return not kinds or any(parent.op_type == kinds[0] and comes_from(parent, *kinds[1:]) for parent in parents)

        norms = [
            node.output[0]
            for node in self.model.graph.node
            if node.op_type in _NORMS or (node.op_type == "Add" and comes_from(node, "Mul", "Div", "Sqrt", "Add"))
        ]
        (values,) = self._save_and_evaluate([*ends, *norms], [feed], folder)
        norms = [name for name in norms if values[name].shape[:-1] == feed["input_ids"].shape]
        blocks = self.source.config.blocks
        if self.source.config.family in _NORM_ENDS_EACH_BLOCK and len(norms) == 2 * blocks + 1:
            return {str(block): name for block, name in enumerate(norms[::2])}
        return {"0": norms[0], str(blocks): norms[-1]} if len(norms) > blocks else {}

    def _save_and_evaluate(self, tensors: list[str], feeds: list[Feed], folder: Path) -> list[dict[str, Array]]:
        prune(self.model, tensors)
        self.model = save(self.model, folder / GRAPH_FILE)
        try:
            return evaluate_tensors(self.model, tensors, feeds, folder / GRAPH_FILE)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(
                "graph_does_not_run",
                f"{self.source.graph} does not run on batches of any size and length: {str(error).strip()[:300]}. "
                "Export it with dynamic axes, or give the checkpoint.",
            ) from None
