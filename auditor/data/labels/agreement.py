"""The mapping of labels to classes that agrees best with a model's predictions."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import polars as pl
from scipy.special import bdtrc

from auditor.core.errors import InputError, MissingOptions
from auditor.core.messages import listing
from auditor.core.records.rows import Array

MIN_ROWS, MOSTLY_WRONG = 20, 0.25
NEAR_CHANCE, CLEARLY_ABOVE, GAIN = 0.2, 0.25, 0.2  # Cohen's kappa now and under the other mapping; accuracy gained
Predictions = Callable[[], tuple[list[str | None], Array]]
"""Runs the model on some rows, and returns their labels as written and their predicted classes."""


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


def beats_chance(table: Array) -> bool:
    """Return whether the best mapping of a confusion table's rows to its columns is clearly better than chance."""
    total, best = table.sum(), best_classes(table)
    chance = (table.sum(axis=1) / total) @ (table.sum(axis=0) / total)[best]
    if total < MIN_ROWS:
        hits = table[np.arange(len(table)), best].sum()
        return bool(hits / total - chance >= CLEARLY_ABOVE * (1 - chance))
    hits = _held_out_hits(table)
    return bool(hits / total - chance >= CLEARLY_ABOVE * (1 - chance) and bdtrc(hits - 1, total, chance) <= 0.01)


def _held_out_hits(table: Array) -> int:
    """Count the rows that agree under the other half's best mapping. The best of many looks good on its own rows."""
    every = np.arange(len(table))
    half = np.random.default_rng(0).binomial(table, 0.5)  # drawn from the counts, so row order changes nothing
    return int(half[every, best_classes(table - half)].sum() + (table - half)[every, best_classes(half)].sum())


def check_agreement(
    raw: pl.Series,
    labels: Array,
    predicted: Array,
    classes: Sequence[str],
    *,
    file: str,
    by_position: bool = False,
    vouched: Collection[str] | None = (),
) -> None:
    """Refuse a mapping under which the model is near chance, or misses a few classes wholly, if another is far better.

    `by_position` says that only the order of the classes tells which logit is whose.
    """
    known = (labels >= 0) & (predicted >= 0)
    total, size = int(known.sum()), len(classes)
    if total < MIN_ROWS:
        return
    table, every = confusion(labels[known], predicted[known], (size, size)), np.arange(size)
    pairs = pl.DataFrame({"raw": raw, "label": labels}).filter(pl.Series(known)).unique().sort("label", "raw").rows()
    best = best_classes(table + np.eye(size) / (2 * size))  # a tie leaves a class where it is
    fault = "the labels do not seem to mean the classes that they were matched with"
    if not _near_chance(table, best):
        excused = every if vouched is None else [label for text, label in pairs if text in vouched]
        best = _exchanges(table, best, excused)
        if not len(moved := np.flatnonzero(best != every)):
            return
        pairs = [(text, label) for text, label in pairs if label in moved]
        exchanged = listing(classes[label] for label in moved.tolist())
        fault = f"the classes {exchanged} look exchanged: their rows are mostly predicted as each other"
    now, other = np.trace(table) / total, table[every, best].sum() / total
    told = f"{file}: {fault}. The model agrees with {now:.0%} of {total:,} rows"
    as_given = map_options((text, classes[label]) for text, label in pairs)
    otherwise = f"If the labels are matched as they should be, say so with {as_given}. " * (
        not _near_chance(table, best)
    )
    if by_position and not any("," in name for name in classes):
        order = ",".join(classes[label] for label in np.argsort(best))
        raise MissingOptions(
            f"{told}, and with {other:.0%} if the scores are in a different order. {otherwise}For that order, run:",
            {"--classes": order},
        )
    raise InputError(
        f"{told} under\n  {as_given}\nand with {other:.0%} under\n"
        f"  {map_options((text, classes[best[label]]) for text, label in pairs)}\n"
        "If the second is what the labels mean, use those options. If not, "
        + ("use the first." if otherwise else "check the model and the order of --classes.")
    )


def _near_chance(table: Array, best: Array) -> bool:
    """Return whether the present mapping is near chance, while the best one is far better."""
    total = table.sum()
    given, chosen = table.sum(axis=1) / total, table.sum(axis=0) / total
    accuracy, chance = np.trace(table) / total, given @ chosen
    if accuracy - chance >= NEAR_CHANCE * (1 - chance):
        return False
    hits = _held_out_hits(table)
    other, other_chance = hits / total, given @ chosen[best]
    return bool(
        other - accuracy >= GAIN
        and other - other_chance >= CLEARLY_ABOVE * (1 - other_chance)
        and bdtrc(hits - 1, total, other_chance) <= 0.01
        and bdtrc(hits - 1, hits + np.trace(table), 0.5) <= 0.001
    )


def _exchanges(table: Array, best: Array, excused: Collection[int]) -> Array:
    """Of the best mapping, only the cycles that take each of their classes from mostly wrong to mostly right."""
    kept, seen = np.arange(len(best)), set[int]()
    for start in np.flatnonzero(best != kept).tolist():
        cycle = []
        while start not in seen:
            seen.add(start)
            cycle.append(start)
            start = int(best[start])
        now, other, rows = table[cycle, cycle], table[cycle, best[cycle]], table[cycle].sum(axis=1)
        clear = (now <= MOSTLY_WRONG * rows).all() and (other >= rows / 2).all() and np.count_nonzero(rows) > 1
        if (
            clear
            and not set(cycle) & set(excused)
            and bdtrc(other.sum() - 1, other.sum() + now.sum(), 0.5) <= 0.001 / len(best)
        ):
            kept[cycle] = best[cycle]
    return kept
