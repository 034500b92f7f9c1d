"""Scores rows in chunks, since scoring makes several temporary arrays of rows x classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from auditor.conformal.scorer import Scored, Scorer
from auditor.core.records.rows import Array, Encoded

CELLS = 2**19


def spans(rows: int, classes: int) -> list[slice]:
    """Return slices that cover the rows, each with at most CELLS cells."""
    step = max(1, CELLS // classes)
    return [slice(start, start + step) for start in range(0, rows, step)]


def score_all(scorer: Scorer, rows: Encoded) -> Scored:
    """Return the scores of all the calibration rows, with the k-NN distances in float32 to save memory."""
    method, whole = scorer.method, dict[Any, Array]()
    for span in spans(*rows.logits.shape):
        part = scorer.score(rows.take(span))
        for name, _ in method.pairs:
            if name != "knn":
                part.of(name)
        distances = {
            "same_class": part.same_class.astype(np.float32),
            "other_class": part.other_class.astype(np.float32),
        }
        arrays: dict[Any, Array] = {"knn": part.knn, "novelty": part.novelty, **distances}
        for key, array in (arrays | part._cache).items():
            if key not in whole:
                whole[key] = np.empty((len(rows), *array.shape[1:]), array.dtype)
            whole[key][span] = array
    knn, own, other, novelty = (whole.pop(name) for name in ("knn", "same_class", "other_class", "novelty"))
    by_row: dict[str, Any] = {
        "logits": rows.logits,
        "predicted": rows.predicted,
        "unanswered": rows.unanswered,
        "never_automated": rows.unreadable,
    }
    return replace(
        part,
        knn=knn,
        same_class=own,
        other_class=other,
        novelty=novelty,
        **by_row,
        input_ratio=None,
        texts=rows.texts,
        _cache=whole,
    )
