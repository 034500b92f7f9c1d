"""Labels that are numbers but may be no class: -1, which may mean "unlabelled", and shares of votes."""

from collections.abc import Collection, Sequence

import numpy as np

from auditor.core.errors import AmbiguousInput, InputError, Options
from auditor.core.messages import listing
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED
from auditor.data.files.names import integer_of, natural_order
from auditor.data.labels.agreement import Predictions
from auditor.data.labels.cells import is_no_label
from auditor.data.labels.shares import VoteShares, are_shares, as_share, threshold_readings

MOST_SCALE_POINTS = 11
"""Up to so many different values from 0 to 1 may be the classes of a rating scale."""
ONE_SHARE_FOR_EACH = "Give each of the model's labels a column of its name, or list them with --label-column a,b,c."


def refuse_signed(counts: dict[str, int], classes: Sequence[str], index: dict[str, int], file: str) -> None:
    """Ask about -1 where, with it, the file has one number for each class. `index` has each label's present reading."""
    numbers = {label: n for label in sorted(counts, key=natural_order) if (n := integer_of(label)) is not None}
    minus = [label for label, number in numbers.items() if number == -1 and index[label] == UNLABELLED]
    scale = sorted(set(numbers.values()))
    has_names = any(index[label] >= 0 for label in counts if label not in numbers)
    if not minus or has_names or len(scale) != len(classes):
        return
    if scale == [-1, 1] or scale[-1] - scale[0] + 1 == len(scale):
        as_classes = [f"{label}={classes[scale.index(number)]}" for label, number in numbers.items()]
        raise AmbiguousInput(
            f"{file}: the labels are {listing(scale)} for {len(classes)} classes, so -1 could be a class or mean "
            "unlabelled.",
            {
                "If the numbers are the model's classes, in order:": {"--label-map": as_classes},
                "If -1 means unlabelled:": {"--label-map": ["-1="]},
            },
        )


def ask_about_minus(counts: dict[str, int], mapped: Collection[str], file: str) -> None:
    """Where the labels make the classes and are all numbers, ask about -1, and about -100 beside 100."""
    numbers = {label: integer_of(label) for label in counts}
    others = {number for label, number in numbers.items() if not is_no_label(label)}
    if not others or None in others:
        return
    for minus in [-1, -100] if 100 in others else [-1]:
        if rows := sum(counts[label] for label in counts if numbers[label] == minus and label not in mapped):
            raise AmbiguousInput(
                f"{file}: the labels are numbers, so {minus}, in {count(rows, 'row')}, could be a class or mean "
                "unlabelled.",
                {
                    f"If {minus} is a class:": {"--label-map": [f"{minus}={minus}"]},
                    f"If {minus} means unlabelled:": {"--label-map": [f"{minus}="]},
                },
            )


def ask_about_shares(
    counts: dict[str, int], classes: Sequence[str] | None, file: str, predictions: Predictions | None
) -> None:
    """Ask for a threshold if the labels are shares. Without a model, `classes` is None."""
    if not are_shares(counts):
        return
    labels = sorted((label for label in counts if as_share(label) is not None), key=natural_order)
    fault = f"{file}: the labels are measurements from 0 to 1, as shares of votes are: {listing(labels, 4)}."
    other = "If another column holds the classes, name it with --label-column."
    readings: dict[str, Options] = {}
    if classes is None:
        readings |= threshold_readings(labels, "0", "1", "the class 1")
        if len(labels) <= MOST_SCALE_POINTS:
            readings["If each value is a class:"] = {"--label-map": [f"{label}={label}" for label in labels]}
    elif len(classes) == 2:
        for high in _high_classes(predictions):
            readings |= threshold_readings(labels, classes[1 - high], classes[high], f'the class "{classes[high]}"')
    else:
        raise InputError(f"{fault} {ONE_SHARE_FOR_EACH} {other}")
    raise VoteShares(f"{fault} {other}", readings)


def _high_classes(predictions: Predictions | None) -> list[int]:
    """Return which of two classes a high share may stand for: the one that the model gives such rows, or either."""
    if predictions is not None:
        written, predicted = predictions()
        shares = np.array([as_share(label or "") for label in written], float)
        first, second = (shares[np.isfinite(shares) & (predicted == index)] for index in (0, 1))
        if len(first) and len(second):
            return [int(second.mean() >= first.mean())]
    return [1, 0]
