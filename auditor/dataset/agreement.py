"""The mapping of labels to classes that agrees best with a model's predictions."""

import shlex
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from auditor.errors import InputError
from auditor.records.rows import Array

MIN_ROWS = 20
NEAR_CHANCE, CLEARLY_ABOVE, GAIN = 0.2, 0.25, 0.2  # Cohen's kappa now and under the other mapping; accuracy gained


def map_options(pairs: Iterable[tuple[str, str]]) -> str:
    """Options to paste into a shell.

    >>> map_options([("bad", "negative"), ("so so", "neutral")])
    "--label-map bad=negative --label-map 'so so=neutral'"
    """
    return " ".join(f"--label-map {shlex.quote(f'{label}={name}')}" for label, name in pairs)


def confusion(groups: Array, predicted: Array, shape: tuple[int, int]) -> Array:
    return np.bincount(groups.astype(np.int64) * shape[1] + predicted, minlength=shape[0] * shape[1]).reshape(shape)


def best_classes(table: Array) -> Array:
    """For each row of a confusion table a class, all different while there are enough, with the most agreement."""
    from scipy.optimize import linear_sum_assignment

    best: Array = table.argmax(axis=1)
    rows, columns = linear_sum_assignment(table, maximize=True)
    best[rows] = columns
    return best


def check_agreement(raw: pl.Series, labels: Array, predicted: Array, classes: Sequence[str], *, file: str) -> None:
    """Refuse a mapping under which the model is near chance, if another is far better.

    The best of many mappings looks good on any few rows, so each half of the rows is judged by the other half's best.
    """
    known = labels >= 0
    total, size = int(known.sum()), len(classes)
    if total < MIN_ROWS:
        return
    table = confusion(labels[known], predicted[known], (size, size))
    given, chosen = table.sum(axis=1) / total, table.sum(axis=0) / total
    accuracy, chance = np.trace(table) / total, given @ chosen
    if accuracy - chance >= NEAR_CHANCE * (1 - chance):
        return
    from scipy.stats import binom

    half = np.random.default_rng(0).binomial(table, 0.5)  # drawn from the counts, so row order changes nothing
    every, best = np.arange(size), best_classes(table)
    hits = half[every, best_classes(table - half)].sum() + (table - half)[every, best_classes(half)].sum()
    other, other_chance = hits / total, given @ chosen[best]
    if (
        other - accuracy < GAIN
        or other - other_chance < CLEARLY_ABOVE * (1 - other_chance)
        or binom.sf(hits - 1, total, other_chance) > 0.01
        or binom.sf(hits - 1, hits + np.trace(table), 0.5) > 0.001
    ):
        return
    pairs = pl.DataFrame({"raw": raw, "label": labels}).filter(pl.Series(known)).unique().sort("label", "raw").rows()
    raise InputError(
        f"{file}: the labels do not seem to mean the classes that they were matched with. The model agrees with "
        f"{accuracy:.0%} of {total:,} rows, where guessing gives {chance:.0%}, under\n"
        f"  {map_options((text, classes[label]) for text, label in pairs)}\n"
        f"and with {table[every, best].sum() / total:.0%} under\n"
        f"  {map_options((text, classes[best[label]]) for text, label in pairs)}\n"
        "If the second is what the labels mean, use those options. If not, check the model and the order of --classes."
    )
