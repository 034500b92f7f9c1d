"""Finds the mapping of labels to classes that agrees best with a model, and refuses one that is far worse."""

import shlex
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import polars as pl
from scipy.special import bdtrc

from auditor.core.messages import InputError, Message, MissingOptions, RowText
from auditor.core.records.rows import Array

MIN_ROWS, MOSTLY_WRONG = 20, 0.25
NEAR_CHANCE, CLEARLY_ABOVE = 0.2, 0.25  # Cohen's kappa under the present mapping, and under a better one
MIN_ACCURACY_GAIN = 0.2
Predictions = Callable[[], tuple[list[str | None], Array]]
"""Runs the model on some rows, and returns their labels as written and their predicted classes."""


def map_options(pairs: Iterable[tuple[str, str]]) -> Message:
    """Return options to paste into a shell.

    >>> str(map_options([("bad", "negative"), ("so so", "neutral")]))
    "--label-map bad=negative --label-map 'so so=neutral'"
    """
    pairs = list(pairs)
    shown = " ".join(f"--label-map {shlex.quote(f'{label}={name}')}" for label, name in pairs)
    options = RowText(*(text for pair in pairs for text in pair), shown=shown)
    return Message("label_map_options", "$pairs", pairs=options)


def confusion(groups: Array, predicted: Array, shape: tuple[int, int]) -> Array:
    return np.bincount(groups.astype(np.int64) * shape[1] + predicted, minlength=shape[0] * shape[1]).reshape(shape)


def best_classes(table: Array) -> Array:
    """Return a class for each row of a confusion table, all different if there are enough, with the most agreement."""
    from scipy.optimize import linear_sum_assignment

    best: Array = table.argmax(axis=1)
    rows, columns = linear_sum_assignment(table, maximize=True)
    best[rows] = columns
    return best


def beats_chance(table: Array, best: Array | None = None) -> bool:
    """Return whether the best mapping of a confusion table's rows to its columns is clearly better than chance."""
    total, best = table.sum(), best_classes(table) if best is None else best
    expected = (table.sum(axis=1) / total) @ (table.sum(axis=0) / total)[best]
    hits = table[np.arange(len(table)), best].sum() if total < MIN_ROWS else _held_out_hits(table)
    is_significant = total < MIN_ROWS or bdtrc(hits - 1, total, expected) <= 0.01
    return bool(is_significant and hits / total - expected >= CLEARLY_ABOVE * (1 - expected))


def _held_out_hits(table: Array) -> int:
    """Count the rows that agree under the other half's best mapping. The best of many looks good on its own rows."""
    rows = np.arange(len(table))
    half = np.random.default_rng(0).binomial(table, 0.5)  # drawn from the counts, so row order changes nothing
    return int(half[rows, best_classes(table - half)].sum() + (table - half)[rows, best_classes(half)].sum())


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
    table, identity = confusion(labels[known], predicted[known], (size, size)), np.arange(size)
    pairs = pl.DataFrame({"raw": raw, "label": labels}).filter(pl.Series(known)).unique().sort("label", "raw").rows()
    best = best_classes(table + np.eye(size) / (2 * size))  # a tie leaves a class where it is
    kind, fault = "labels_mismatched", "the labels do not seem to mean the classes that they were matched with"
    if not _is_near_chance(table, best):
        excused = identity if vouched is None else [label for text, label in pairs if text in vouched]
        best = _clear_exchanges(table, best, excused)
        if (best == identity).all():
            return
        pairs = [(text, label) for text, label in pairs if best[label] != label]
        kind = "classes_exchanged"
        fault = "the classes $exchanged look exchanged: their rows are mostly predicted as each other"
    values = {
        "exchanged": RowText(*(classes[label] for label in np.flatnonzero(best != identity).tolist())),
        "present": map_options((text, classes[label]) for text, label in pairs),
        "better": map_options((text, classes[best[label]]) for text, label in pairs),
    }
    fault = f"{file}: {fault}. The model agrees with {np.trace(table) / total:.0%} of {total:,} rows"
    best_accuracy, may_be_right = table[identity, best].sum() / total, not _is_near_chance(table, best)
    if by_position and not any("," in name for name in classes):
        vouch = "If the labels are matched as they should be, say so with $present. " if may_be_right else ""
        text = f"{fault}, and with {best_accuracy:.0%} if the scores are in a different order. {vouch}"
        order = ",".join(classes[label] for label in np.argsort(best))
        raise MissingOptions(kind, f"{text}For that order, run:", {"--classes": order}, **values)
    otherwise = "use the first" if may_be_right else "check the model and the order of --classes"
    raise InputError(
        kind,
        f"{fault} under\n  $present\nand with {best_accuracy:.0%} under\n  $better\n"
        f"If the second is what the labels mean, use those options. If not, {otherwise}.",
        **values,
    )


def _is_near_chance(table: Array, best: Array) -> bool:
    """Return whether the present mapping is near chance, while the best one is far better."""
    total, hits = table.sum(), np.trace(table)
    expected = (table.sum(axis=1) / total) @ (table.sum(axis=0) / total)
    if hits / total - expected >= NEAR_CHANCE * (1 - expected) or not beats_chance(table, best):
        return False
    best_hits = _held_out_hits(table)
    is_significant = bdtrc(best_hits - 1, best_hits + hits, 0.5) <= 0.001
    return bool(is_significant and best_hits / total - hits / total >= MIN_ACCURACY_GAIN)


def _clear_exchanges(table: Array, best: Array, excused: Collection[int]) -> Array:
    """Return the best mapping with only the cycles that take all their classes from mostly wrong to mostly right."""
    kept, seen = np.arange(len(best)), set[int]()
    for label in np.flatnonzero(best != kept).tolist():
        cycle = []
        while label not in seen:
            seen.add(label)
            cycle.append(label)
            label = int(best[label])
        hits, best_hits, rows = table[cycle, cycle], table[cycle, best[cycle]], table[cycle].sum(axis=1)
        is_large = (hits <= MOSTLY_WRONG * rows).all() and (best_hits >= rows / 2).all() and np.count_nonzero(rows) > 1
        p_value = bdtrc(best_hits.sum() - 1, best_hits.sum() + hits.sum(), 0.5)
        if is_large and p_value <= 0.001 / len(best) and set(cycle).isdisjoint(excused):
            kept[cycle] = best[cycle]
    return kept
