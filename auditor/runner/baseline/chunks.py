"""Scores rows in chunks, since scoring makes several temporary arrays of rows x classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from auditor.conformal.scorer import Scored, Scorer
from auditor.core.records.rows import Array, Encoded

CELLS = 2**19
ROW_FIELDS = ("knn", "novelty", "predicted", "unanswered", "never_automated")
DISTANCE_FIELDS = ("same_class", "other_class")


def spans(rows: int, classes: int) -> list[slice]:
    """Return slices that cover the rows, each with at most CELLS cells."""
    step = max(1, CELLS // classes)
    return [slice(start, start + step) for start in range(0, rows, step)]


def fill_rows(whole: dict[Any, Array], rows: int, index: Array | slice, part: dict[Any, Array]) -> None:
    """Copy a part's arrays into those of `whole`, which are created with `rows` rows on first use."""
    for key, array in part.items():
        if key not in whole:
            whole[key] = np.empty((rows, *array.shape[1:]), array.dtype)
        whole[key][index] = array


def score_all(scorer: Scorer, rows: Encoded) -> Scored:
    """Return the scores of all the calibration rows, with the k-NN distances in float32 to save memory."""
    fields, scores = dict[str, Any](), dict[Any, Array]()
    for span in spans(*rows.logits.shape):
        part = scorer.score(rows.take(span))
        for name in dict(scorer.method.pairs).keys() - {"knn"}:
            part.of(name)  # computes the score, and keeps it in the part's cache
        fill_rows(scores, len(rows), span, part._cache)
        fill_rows(fields, len(rows), span, {name: getattr(part, name) for name in ROW_FIELDS})
        fill_rows(fields, len(rows), span, {name: getattr(part, name).astype(np.float32) for name in DISTANCE_FIELDS})
    return replace(part, **fields, logits=rows.logits, texts=rows.texts, input_ratio=None, _cache=scores)
