"""Reads labels that are numbers: indices of classes, -1, which may mean "unlabelled", and shares of votes."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from auditor.core.messages import AmbiguousInput, InputError, Message, Options, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import UNKNOWN, UNLABELLED
from auditor.data.files.names import casefold_label, integer_of, natural_order
from auditor.data.labels.agreement import Predictions, map_options
from auditor.data.labels.cells import is_no_label

MAX_SCALE_POINTS = 11
"""Up to so many different values from 0 to 1 may be the classes of a rating scale."""
ONE_SHARE_FOR_EACH = "Give each of the model's labels a column of its name, or list them with --label-column a,b,c."
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_RANGE = re.compile(r"([<>]=?)\s*(\d*\.?\d+)")
_NUMBER = re.compile(r"\d*[.,]?\d+(e[+-]?\d+)?")
MAX_STRAY_SHARE = 0.05


def read_numbers(
    by_name: dict[str, int], classes: Sequence[str], file: str, has_mapping: bool, reordered: bool
) -> dict[str, int]:
    """Return the labels that are numbers and mean another class than `by_name` gives. Most often they are indices."""

    def options(index: dict[str, int]) -> Message:
        return map_options((label, classes[position] if position >= 0 else "") for label, position in index.items())

    numbers = {label: n for label in by_name if by_name[label] != UNLABELLED and (n := integer_of(label)) is not None}
    words = [label for label in by_name if label not in numbers or casefold_label(label).isalpha()]
    if not numbers or any(by_name[label] >= 0 for label in words):
        return {}  # among class names, a stray 7 is no index
    values = [
        int(casefold_label(name)) if re.fullmatch(r"-?[0-9]{1,18}", casefold_label(name)) else None for name in classes
    ]
    frequency = Counter(values)
    by_value = {value: position for position, value in enumerate(values) if frequency[value] == 1}
    as_names = {
        label: by_name[label] if by_name[label] >= 0 else by_value.get(n, UNKNOWN) for label, n in numbers.items()
    }
    as_indices = {label: n if 0 <= n < len(classes) else UNKNOWN for label, n in numbers.items()}
    if max(as_names.values()) < 0:
        if min(numbers.values()) == 1 and max(numbers.values()) == len(classes) and not has_mapping:
            raise InputError(
                "numbers_from_one",
                f"{file}: the numbers run from 1 to {len(classes)}, and the model counts its {len(classes)} classes "
                "from 0. If 1 is the first class, add:\n  $options",
                options=options({label: n - 1 for label, n in numbers.items()}),
            )
        return {label: position for label, position in as_indices.items() if position >= 0}
    is_permutation = reordered and set(values) == set(range(len(values)))
    are_surely_names = min(as_names.values()) >= 0 and (has_mapping or None in values or is_permutation)
    if as_names != as_indices and min(as_indices.values()) >= 0 and not are_surely_names:
        raise InputError(
            "names_or_positions",
            f"{file}: the model's class names are numbers too ($classes), so $labels could be names or positions. "
            "For names, add:\n  $as_names\nFor positions, counted from 0, add:\n  $as_indices",
            classes=RowText(*classes),
            labels=RowText(*numbers),
            as_names=options(as_names),
            as_indices=options(as_indices),
        )
    return {label: position for label, position in as_names.items() if position != by_name[label]}


def ask_about_signed_scale(counts: dict[str, int], classes: Sequence[str], index: dict[str, int], file: str) -> None:
    """Ask about -1 where, with it, the file has one number for each class. `index` has each label's present reading."""
    numbers = {label: n for label in sorted(counts, key=natural_order) if (n := integer_of(label)) is not None}
    has_minus = any(number == -1 and index[label] == UNLABELLED for label, number in numbers.items())
    scale = sorted(set(numbers.values()))
    has_names = any(index[label] >= 0 for label in counts if label not in numbers)
    if not has_minus or has_names or len(scale) != len(classes):
        return
    if scale == [-1, 1] or scale[-1] - scale[0] + 1 == len(scale):
        as_classes = [f"{label}={classes[scale.index(number)]}" for label, number in numbers.items()]
        raise AmbiguousInput(
            "minus_unclear",
            f"{file}: the labels are $labels for {len(classes)} classes, so -1 could be a class or mean unlabelled.",
            {
                "If the numbers are the model's classes, in order:": {"--label-map": as_classes},
                "If -1 means unlabelled:": {"--label-map": ["-1="]},
            },
            labels=RowText(*scale),
        )


def ask_about_minus_one(counts: dict[str, int], mapped: Collection[str], file: str) -> None:
    """Ask about -1, and about -100 beside 100, where the labels make the classes and are all numbers."""
    numbers = {label: integer_of(label) for label in counts}
    others = {number for label, number in numbers.items() if not is_no_label(label)}
    if not others or None in others:
        return
    for minus in [-1, -100] if 100 in others else [-1]:
        if rows := sum(counts[label] for label in counts if numbers[label] == minus and label not in mapped):
            raise AmbiguousInput(
                "minus_unclear",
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
    fault = f"{file}: the labels are measurements from 0 to 1, as shares of votes are: $labels."
    advice, shown = "If another column holds the classes, name it with --label-column.", RowText(*labels, most=4)
    readings: dict[Message | str, Options] = {}
    if classes is None:
        readings |= threshold_readings(labels, "0", "1", "the class 1")
        if len(labels) <= MAX_SCALE_POINTS:
            readings["If each value is a class:"] = {"--label-map": [f"{label}={label}" for label in labels]}
    elif len(classes) == 2:
        for high in _high_classes(predictions):
            readings |= threshold_readings(labels, classes[1 - high], classes[high], "the class $high")
    else:
        raise InputError("shares_without_names", f"{fault} {ONE_SHARE_FOR_EACH} {advice}", labels=shown)
    raise VoteShares("vote_shares", f"{fault} {advice}", readings, labels=shown)


def _high_classes(predictions: Predictions | None) -> list[int]:
    """Return which of two classes a high share may stand for: the one that the model gives such rows, or either."""
    if predictions is not None:
        written, predicted = predictions()
        shares = np.array([as_share(label or "") for label in written], float)
        first, second = (shares[np.isfinite(shares) & (predicted == index)] for index in (0, 1))
        if len(first) and len(second):
            return [int(second.mean() >= first.mean())]
    return [1, 0]


class VoteShares(AmbiguousInput):
    """The labels are shares of votes, and no threshold was given."""


def as_share(label: str) -> float | None:
    """Return the number from 0 to 1 that a label is, if it is one."""
    if not _NUMBER.fullmatch(text := casefold_label(label)):
        return None
    number = float(text.replace(",", "."))
    return number if number <= 1 else None


def is_fraction(label: str) -> bool:
    return as_share(label) not in (None, 0, 1)


def are_shares(counts: dict[str, int]) -> bool:
    """Return whether the labels of nearly all rows lie from 0 to 1, and some between."""
    others = sum(rows for label, rows in counts.items() if as_share(label) is None)
    return any(map(is_fraction, counts)) and others <= MAX_STRAY_SHARE * sum(counts.values())


def is_range(key: str) -> bool:
    return _RANGE.fullmatch(key) is not None


def target_of_range(label: str, label_map: dict[str, str]) -> str | None:
    """Return what the first range that holds this share is mapped to.

    >>> [target_of_range(each, {">=0.5": "toxic", "<0.2": "ok"}) for each in ("0.5", "0", "0.3", "7")]
    ['toxic', 'ok', None, None]
    """
    if (share := as_share(label)) is None:
        return None
    for key, target in label_map.items():
        if (bound := _RANGE.fullmatch(key)) and _COMPARISONS[bound[1]](share, float(bound[2])):
            return target
    return None


def threshold_readings(labels: Collection[str], low: str, high: str, outcome: str) -> dict[Message | str, Options]:
    """Return the options for a threshold of one half and, if some votes are tied, for a strict majority too.

    `outcome` says in words what a high share gives, and may name it as $high.
    """
    pairs = {f"If half of the votes are enough for {outcome}:": [f">=0.5={high}", f"<0.5={low}"]}
    if 0.5 in map(as_share, labels):
        pairs[f"If {outcome} needs more than half:"] = [f">0.5={high}", f"<=0.5={low}"]
    return {Message("vote_threshold", text, high=RowText(high)): {"--label-map": pairs[text]} for text in pairs}
