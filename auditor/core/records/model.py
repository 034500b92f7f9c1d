"""The description of an exported model, and the types of its outputs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from auditor.core.records.base import Record, Stored
from auditor.core.records.rows import Array

EXPORT_FILE = "confide-export.json"
GRAPH_FILE, WEIGHTS_FILE, TOKENIZER_FILE = "model.onnx", "model.onnx_data", "tokenizer.json"
UNPADDED_FILE = "model.onnx_unpadded"
"""The same graph for batches without padding, where that is faster. It shares the weights."""
LOGITS = "logits"


class HiddenStateSpec(NamedTuple):
    """A hidden state to take from the model: the `layer` and `pooling` settings, as the user wrote them."""

    layer: str
    pooling: str

    @property
    def output(self) -> str:
        """Return the name of the graph's output that holds this vector."""
        return f"hidden_state/{self.layer}/{self.pooling}"


INPUT_EMBEDDING_SPEC = HiddenStateSpec("0", "mean")

LengthSetter = Literal["model", "tokenizer", "option", "memory"]


class TextLimit(Record):
    """The number of tokens to which longer texts are truncated."""

    tokens: int
    kept: Literal["start", "end"]
    set_by: LengthSetter | None
    """Null for an export that did not record it."""


class ModelInfo(Stored):
    """The content of EXPORT_FILE."""

    name: str
    sha256: str
    """The hash of the checkpoint or graph that the export was made from."""
    classes: list[str]
    """Empty for a sentence encoder."""
    blocks: int
    max_length: int
    precision: str
    """What the graph computes in. An ONNX file that came already reduced says so here, whatever was asked for."""
    length_set_by: LengthSetter | None = None
    heads: int = 12
    width: int = 768
    """The width of a token's vector between blocks."""
    pad_id: int = 0
    truncation_side: Literal["left", "right"] = "right"
    split_special_tokens: bool = False
    """Whether "[SEP]" in a text is read as ordinary characters."""
    rows_interact: bool = False
    """The graph scales a whole batch at once, so each row has to run alone."""


@dataclass(frozen=True)
class ModelOutputs:
    logits: Array  # rows x classes, float32; rows x 0 from a sentence encoder
    vectors: dict[HiddenStateSpec, Array]  # each rows x width, float32
    truncated: Array  # which rows were longer than the model reads
