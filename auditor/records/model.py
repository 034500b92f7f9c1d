"""An exported model, and what comes out of it."""

from dataclasses import dataclass
from typing import NamedTuple

from auditor.records.base import Stored
from auditor.records.rows import Array

EXPORT_FILE = "confide-export.json"


class Probe(NamedTuple):
    """A vector to take from the model: the `layer` and `pooling` settings, as the user wrote them."""

    layer: str
    pooling: str


INPUT_PROBE = Probe("0", "mean")


class ModelInfo(Stored):
    """The content of EXPORT_FILE."""

    name: str
    sha256: str
    """Of the checkpoint or graph that the export was made from."""
    classes: list[str]
    """Empty for a sentence encoder."""
    blocks: int
    max_length: int
    precision: str


@dataclass(frozen=True)
class Outputs:
    logits: Array  # rows x classes, float32; rows x 0 from a sentence encoder
    vectors: dict[Probe, Array]  # each rows x width, float32
    truncated: Array  # which rows were longer than the model reads
