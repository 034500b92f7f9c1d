"""int8 with refinement: a row that is close to a decision is encoded again in fp32, and so keeps fp32's prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from auditor.core.progress import Advance, ignore_progress
from auditor.core.records.model import HiddenStateSpec, ModelOutputs
from auditor.core.records.rows import Array
from auditor.core.thresholds import AUTO
from auditor.runner.encoder.model import OnnxEncoder, TokenisedTexts
from auditor.runner.task import task_of


@dataclass(frozen=True)
class Decisions:
    """How a model's logits become predictions. A threshold that has yet to be chosen counts as the default."""

    multi_label: bool
    thresholds: Sequence[str]
    classes: Sequence[str]

    def predictions(self, logits: Array) -> Array:
        return task_of(self).decisions(logits, self._known_thresholds, self.classes)

    def margins(self, logits: Array) -> Array:
        return task_of(self).margins(logits, self._known_thresholds, self.classes)

    def are_close(self, logits: Array, band: float) -> Array:
        """Mark the rows whose prediction could change if their margins were off by up to `band`."""
        return np.asarray((np.abs(self.margins(logits)) <= band).any(axis=1))

    @property
    def _known_thresholds(self) -> list[str]:
        return [text for text in self.thresholds if text != AUTO]


class RefinedEncoder(OnnxEncoder):
    """An int8 model that takes the outputs of its `exact` fp32 model for the rows within `band` of a decision.

    A row's outputs depend on that row alone. Calibration rows and audited rows therefore stay exchangeable.
    """

    def __init__(
        self, folder: Path, exact: OnnxEncoder, band: float, decisions: Decisions, batch_tokens: int | None = None
    ) -> None:
        super().__init__(folder, "cpu", batch_tokens)
        self.exact, self.band, self.decisions = exact, band, decisions

    def at_thresholds(self, thresholds: Sequence[str]) -> "RefinedEncoder":
        """Return the encoder for other thresholds. The band stays, since a margin's error does not depend on them."""
        decisions = replace(self.decisions, thresholds=thresholds)
        return RefinedEncoder(self.folder, self.exact, self.band, decisions, self.batch_tokens)

    def run(
        self, texts: TokenisedTexts, probes: Sequence[HiddenStateSpec], advance: Advance = ignore_progress
    ) -> ModelOutputs:
        outputs = super().run(texts, probes, advance)
        close = np.flatnonzero(self.decisions.are_close(outputs.logits, self.band))
        if len(close):
            first, *second = zip(*(texts.distinct[index] for index in texts.source[close]), strict=True)
            again = self.exact.encode(first, second[0] if second else None, probes)
            outputs.logits[close] = again.logits
            for probe, vectors in outputs.vectors.items():
                vectors[close] = again.vectors[probe]
        return outputs
