"""Writes a second graph without the nodes that only hide padding, for the encoder, which never pads a batch.

On a GPU the flash kernel takes no mask and no bias, and the memory-efficient one takes a bias only at some lengths.
"""

from pathlib import Path

import numpy as np
import onnx

from auditor.core.records.model import GRAPH_FILE, UNPADDED_FILE
from auditor.exporter.fusion import BIAS, KEY_MASK, attention_nodes
from auditor.exporter.graph import Feed, evaluate_tensors, prune

_FEW_TOKENS = 5


def unpadded_feed(rows: int, length: int, pad_id: int) -> Feed:
    ones = np.ones((rows, length), np.int64)
    other_id = 1 if pad_id == 0 else 0
    return {"input_ids": other_id * ones, "attention_mask": ones, "token_type_ids": 0 * ones}


def zero_biases(weightless: onnx.ModelProto, length: int, pad_id: int, scratch: Path) -> set[str]:
    """Return the attention biases that are 0 without padding, for texts of up to `length` tokens."""
    biases = {node.input[BIAS] for node in attention_nodes(weightless, BIAS)}
    for tokens in (min(_FEW_TOKENS, length), length):  # a causal bias shows at once, and is large at full length
        if biases:
            (values,) = evaluate_tensors(weightless, sorted(biases), [unpadded_feed(1, tokens, pad_id)], scratch)
            biases = {name for name in biases if not values[name].any()}
    return biases


def save_unpadded(folder: Path, length: int, pad_id: int) -> None:
    model, path = onnx.load(folder / GRAPH_FILE, load_external_data=False), folder / UNPADDED_FILE
    padding_only = zero_biases(model, length, pad_id, path)
    path.unlink(missing_ok=True)
    masked = attention_nodes(model, KEY_MASK)
    masked += [node for node in attention_nodes(model, BIAS) if node.input[BIAS] in padding_only]
    for node in masked:
        del node.input[3:]
    if masked:
        prune(model)
        path.write_bytes(model.SerializeToString())
