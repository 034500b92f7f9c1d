"""The encoder never pads a batch, so it runs a second graph without what serves only to hide padding.

On a GPU the flash kernel takes no mask and no bias, and the memory-efficient one takes a bias only at some lengths.
"""

from pathlib import Path

import numpy as np
import onnx

from auditor.core.records.model import GRAPH_FILE, UNPADDED_FILE
from auditor.exporter.fusion import BIAS, KEY_MASK, attention_nodes
from auditor.exporter.graph import Feed, look_at, prune

_FEW_TOKENS = 5


def unpadded_feed(rows: int, length: int, pad_id: int) -> Feed:
    ones = np.ones((rows, length), np.int64)
    return {"input_ids": ones * (pad_id == 0), "attention_mask": ones, "token_type_ids": 0 * ones}


def zero_biases(bare: onnx.ModelProto, length: int, pad_id: int, scratch: Path) -> set[str]:
    """Returns the biases that are 0 without padding, up to `length` tokens. `bare` is loaded without weights."""
    biases = {node.input[BIAS] for node in attention_nodes(bare, BIAS)}
    for tokens in (min(_FEW_TOKENS, length), length):  # a causal bias shows at once, and is large at full length
        if biases:
            (found,) = look_at(bare, sorted(biases), [unpadded_feed(1, tokens, pad_id)], scratch)
            biases = {name for name in biases if not found[name].any()}
    return biases


def save_unpadded(folder: Path, length: int, pad_id: int) -> None:
    model, path = onnx.load(folder / GRAPH_FILE, load_external_data=False), folder / UNPADDED_FILE
    idle = zero_biases(model, length, pad_id, path)
    path.unlink(missing_ok=True)
    masked = attention_nodes(model, KEY_MASK) + [
        node for node in attention_nodes(model, BIAS) if node.input[BIAS] in idle
    ]
    for node in masked:
        del node.input[3:]
    if masked:
        prune(model, [each.name for each in model.graph.output])
        path.write_bytes(model.SerializeToString())
