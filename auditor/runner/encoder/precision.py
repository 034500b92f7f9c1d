"""Accepts a reduced precision only if the model still predicts what it does in fp32."""

import math
from collections.abc import Callable

import numpy as np

from auditor.core.errors import InputError
from auditor.core.progress import progress, say
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Array, Rows
from auditor.runner.encoder.model import OnnxEncoder

CHECKED_ROWS = 2_000
MOST_CHANGED = 0.01
"""The share of predictions that may change: half of the drop in coverage that an audit tolerates by default."""
LEAST_COSINE = 0.99


def check_precision(
    exact: OnnxEncoder,
    reduced: OnnxEncoder,
    probes: list[HiddenStateSpec],
    sample: Rows,
    decide: Callable[[Array], Array],
) -> None:
    """Refuse a model whose predictions or vectors move too far. `decide` turns logits into a table of decisions."""
    name, precision = reduced.info.name, reduced.info.precision
    frame = sample.frame.select(key for key in ("text", "text_pair") if key in sample.frame)
    # Sorted, so that the verdict does not depend on the order of the file.
    frame = frame.sort(frame.columns).gather_every(math.ceil(len(sample) / CHECKED_ROWS))
    texts, pairs = frame["text"].to_list(), frame["text_pair"].to_list() if "text_pair" in frame else None
    with progress(f"Checking {precision} against fp32", 2 * len(texts)) as advance:
        before, after = (encoder.encode(texts, pairs, probes, advance) for encoder in (exact, reduced))
    if exact.info.classes:
        changed = int((decide(before.logits) != decide(after.logits)).any(axis=1).sum())
        fact = f"{precision} changes {changed:,} of {len(texts):,} predictions of {name}"
        if changed > MOST_CHANGED * len(texts):
            template = f"--precision {fact}, and at most {MOST_CHANGED:.0%} may change. Use --precision fp32."
            raise InputError("precision_changes_predictions", template, rows=len(texts))
        say(fact)
    for probe in probes:
        cosine = _mean_cosine(before.vectors[probe], after.vectors[probe])
        if cosine < LEAST_COSINE:
            raise InputError(
                "precision_moves_vectors",
                f"--precision {precision} moves the vectors of layer $layer of {name}: their mean cosine with "
                f"fp32 is {cosine:.3f}, and must reach {LEAST_COSINE}. Use --precision fp32.",
                layer=probe.layer,
            )


def _mean_cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / np.maximum(lengths, 1e-30)))
