"""What a baseline says of rows. It needs no labels, and nothing of the rest of their file."""

from dataclasses import dataclass

import numpy as np

from auditor.baseline.fit import Baseline
from auditor.baseline.flags import TextFlags
from auditor.baseline.measures import best_two
from auditor.records.rows import Array, Encoded
from auditor.scores.scorer import Scored


@dataclass(frozen=True)
class Prediction:
    scored: Scored
    predicted: Array  # the model's class
    sets: Array  # rows x classes, of the first predictor
    flags: TextFlags


def predict(encoded: Encoded, baseline: Baseline) -> Prediction:
    scored, first = baseline.scorer.score(encoded), baseline.predictors[0]
    _, least, second = best_two(scored.knn)
    return Prediction(
        scored=scored,
        predicted=encoded.logits.argmax(axis=1),
        sets=first.sets(scored.of(first.name, first.gamma)),
        flags=baseline.flagger.flag_texts(least, second, scored.novelty.astype(np.float64)),
    )
