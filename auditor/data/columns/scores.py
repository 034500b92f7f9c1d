"""Logged scores of any form as logits, with a column for each class."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import logit

from auditor.data.columns.named_scores import (
    column_classes,
    fallbacks,
    in_own_order,
    named_scores,
    position_of,
    with_records,
)
from auditor.data.columns.vectors import FULL_LIST, as_matrix, finite
from auditor.data.files.names import MAX_CLASSES, NameIndex, plain
from auditor.data.files.nested import parsed
from auditor.data.files.values import BadValue, as_numbers, refuse
from auditor.errors import listing
from auditor.records.rows import Array
from auditor.settings import Columns

ENOUGH = 20
"""Rows that do not all look alike by chance."""
AS_ANSWERS = "For an answer and its confidence, give --answer-column and --confidence-column."
UNLISTED, SUREST_LOGIT, ROUNDED_UP = -np.inf, 40, 1e-3


_ONE_NUMBER = r"^\s*([a-z][\w.]*\()?[-+]?[\d.]+(e[-+]?\d+)?(\)|\s*%)?\s*$"


class ScoreReader:
    """The first rows settle what the scores are. Later rows must agree, so no shard decides for itself."""

    def __init__(
        self, first: list[pl.Series], whole: Iterable[pl.Series], options: Columns, labels: Sequence[str]
    ) -> None:
        """`whole` is the first column, piece by piece, and `labels` are some of the file's."""
        self.name = first[0].name if len(first) == 1 else f"{first[0].name}, ..."
        self.classes: list[str] = []  # in the order of the logits, where the scores carry names
        self.listed = 0  # scores in a row, where a row has only its best ones
        self.notes: list[str] = []
        self._label_map, self._places, self._by_position = options.label_map, dict[str, int](), False
        self._single, self._width, self._order = False, None, list(range(len(first)))
        self._listed_by_name, self._independent = False, options.multi_label
        if first[1:]:
            self._order_columns([each.name for each in first], options.classes, labels)
        elif (entries := named_scores(first[0])) is not None:
            self._listed_by_name = True
            self._name_classes(entries, whole, options.classes)
        else:
            self._single = _holds_one_number(first[0])
        sample = self._matrix(first)
        self._width = sample.shape[1]

        if self._independent:
            self.single_score: str | None = self._independent_kind(sample, options.single_score)
        else:
            self.single_score = self._single_kind(sample, options.single_score) if self.single else None
        self._probabilities = (
            self.single_score == "probability" if self.single_score else self._all_probabilities(sample)
        )
        self.are_independent = _are_independent(sample) if self._independent and self._probabilities else None

    @property
    def single(self) -> bool:
        return self._width == 1

    def read(self, columns: list[pl.Series]) -> Array:
        matrix, shown = self._matrix(columns), columns[0]
        if self._independent:
            return self._independent_logits(matrix, shown)
        if self.single:
            matrix = np.hstack([1 - matrix if self._probabilities else np.zeros_like(matrix), matrix])
        fits, remedy = _sum_to_one(matrix), "Give logits in every row, or probabilities in every row."
        if self._probabilities:
            refuse(shown, ~fits, "in a row that is no set of probabilities, as the first rows are", remedy)
            return np.log(np.maximum(matrix, np.finfo(np.float32).tiny))
        if fits.sum() >= ENOUGH:
            total = np.concatenate([[0], np.cumsum(fits)])
            runs = total[ENOUGH:] - total[:-ENOUGH] == ENOUGH
            refuse(shown, runs, "the first of many rows of probabilities among logits", remedy)
        return matrix

    def fallback_answers(self, column: pl.Series) -> pl.Series | None:
        """Returns each row's fallback, which is its answer and no class, where the scores carry names."""
        if not self._listed_by_name or self._independent or (entries := named_scores(column)) is None:
            return None
        found = entries.filter(self._fallbacks(entries))
        return pl.Series(dtype=pl.String).clear(len(column)).scatter(found["row"], found["name"])

    def _matrix(self, columns: list[pl.Series]) -> Array:
        if columns[1:] or self._single:
            numbers = [finite(each, as_numbers(each).astype(np.float32)[:, None]) for each in columns]
            return np.hstack([numbers[place] for place in self._order])
        return self._scattered(columns[0]) if self.classes else as_matrix(with_records(columns[0]), self._width)

    def _order_columns(self, columns: list[str], classes: Sequence[str], labels: Sequence[str]) -> None:
        """Columns whose names say nothing of the classes are taken in the order given."""
        names = column_classes(columns, classes or labels)
        self.classes = list(classes) or (names if _names_some(names, labels) else [])
        self._index = NameIndex(self.classes)
        places = [self._named(name) for name in names]
        if None in places:
            numbers, every = [position_of(name) for name in column_classes(columns, [])], set(range(len(names)))
            likely = [
                _resembled(name, self.classes) if at is None else at for name, at in zip(names, places, strict=True)
            ]
            if any(place not in (None, at) for at, place in enumerate(likely)) and set(numbers) != every:
                unnamed = listing(column for column, place in zip(columns, places, strict=True) if place is None)
                fact = f"and those after it seem named for classes in another order, but no class is {unnamed}"
                raise BadValue(columns[0], None, fact, f"Name them all for the classes: {listing(self.classes)}.")
            self.classes, places = [], numbers if set(numbers) == every else list(range(len(names)))
        elif not classes and all(position_of(name) is not None for name in names):
            self.classes = in_own_order(names)
            places = [self.classes.index(name) for name in names]
        self._order = np.argsort(np.array(places)).tolist()
        how = "matched to the classes by name" if self.classes else "taken in this order"
        self.notes.append(f"The columns of scores were {how}: {listing((columns[at] for at in self._order), 4)}.")

    def _name_classes(self, entries: pl.DataFrame, whole: Iterable[pl.Series], classes: Sequence[str]) -> None:
        extra = fallbacks(entries)
        always = extra.sum() == entries["row"].n_unique() >= ENOUGH  # then it is a class that is listed first
        names = set(entries.filter(~extra | always)["name"])
        for piece in () if classes else whole:
            names |= set() if (more := named_scores(piece)) is None else set(more.filter(~fallbacks(more))["name"])
            if len(names) > MAX_CLASSES:
                raise BadValue(self.name, None, f"names more than {MAX_CLASSES:,} classes", "Name another column.")
        self.classes = list(classes) or in_own_order(names)
        self._index = NameIndex(self.classes)
        self._each = entries.filter(~self._fallbacks(entries), row=0).height
        if len(self.classes) < 2:
            raise BadValue(self.name, None, f"names only {listing(self.classes)}", "Name all classes with --classes.")
        self._by_position = any(self._named(name) is None for name in names) and None not in map(position_of, names)
        self.notes.append(
            f'The scores in "{self.name}" were matched to the classes by {"number" if self._by_position else "name"}.'
        )
        if self._each < len(self.classes) - 1 and not self._independent:
            self.listed = self._each
            self.notes.append(
                f"A row scores {self._each} of {len(self.classes):,} classes. The others share what is left."
            )

    def _named(self, name: str) -> int | None:
        place = self._index.find(name)
        return self._index.find(self._label_map.get(name, "")) if place is None else place

    def _fallbacks(self, entries: pl.DataFrame) -> pl.Series:
        extra = fallbacks(entries)
        return extra & entries["name"].is_in(
            [name for name in set(entries["name"].filter(extra)) if self._named(name) is None]
        )

    def _scattered(self, column: pl.Series) -> Array:
        entries, classes = named_scores(column), len(self.classes)
        entries = entries if entries is None else entries.filter(~self._fallbacks(entries))
        rows = np.empty(0, np.int64) if entries is None else entries["row"].to_numpy()
        counts = np.bincount(rows, minlength=len(column))
        unread = _lists_nothing(column, counts == 0) if self._independent else counts == 0
        refuse(column, unread, "not scores with their classes' names", "Log every row in one form.")
        if not self._independent:
            refuse(column, counts != self._each, f"where the first row has {self._each} scores", FULL_LIST)
        if entries is None:
            return np.full((len(column), classes), UNLISTED, np.float32)
        for name in set(entries["name"].unique()) - self._places.keys():
            place = position_of(name) if self._by_position else self._named(name)
            if place is None or place >= classes:
                remedy = f"The classes are {listing(self.classes)}. Check --classes, or give --label-map."
                raise BadValue(
                    column.name, entries.filter(name=name)["row"][0], f'names "{name[:80]}", which is no class', remedy
                )
            self._places[name] = place
        places = entries["name"].replace_strict(self._places, return_dtype=pl.Int64).to_numpy()
        matrix, given = np.zeros((len(column), classes), np.float32), np.zeros((len(column), classes), bool)
        matrix[rows, places], given[rows, places] = entries["score"].fill_null(np.nan).to_numpy(), True
        refuse(column, given.sum(axis=1) < counts, "which scores a class twice", "Log one result in each row.")
        if self._independent:
            return np.where(given, finite(column, matrix), np.float32(UNLISTED))
        if self._each == classes:
            return finite(column, matrix)
        rest = np.maximum(1 - finite(column, matrix).sum(axis=1, keepdims=True), 0) / (classes - self._each)
        least = np.where(given, matrix, np.inf).min(axis=1, keepdims=True)
        matrix = np.where(given, matrix, np.minimum(rest, least * np.float32(0.999)))
        fact = "which leaves out classes, and is not the largest of probabilities that add up to 1"
        refuse(column, ~_sum_to_one(matrix), fact, f"Log the scores of all classes. {AS_ANSWERS}")
        return matrix

    def _single_kind(self, sample: Array, known: str | None) -> str:
        """One number is the second class's probability, or its logit against the first. A few rows cannot tell."""
        many, seen = len(sample) >= ENOUGH, "probability" if 0 <= sample.min() <= sample.max() <= 1 else "logit"
        if many and not known and (fact := _not_a_score(sample)):
            raise BadValue(self.name, None, fact, f"Give the score of the second class, from 0 to 1. {AS_ANSWERS}")
        if (known, seen) == ("probability", "logit") or (many and (known, seen) == ("logit", "probability")):
            fact = (
                f"should hold a {known}, but {'all its' if known == 'logit' else 'not all its'} values lie from 0 to 1"
            )
            raise BadValue(self.name, None, fact, "Log it as the baseline's rows were, or check --single-score.")
        kind = known or seen
        self.notes.append(f'Column "{self.name}" holds one number a row, read as the {kind} of the second class.')
        return kind

    def _independent_kind(self, sample: Array, known: str | None) -> str:
        """Each label has a probability of its own, or a logit."""
        listed = sample[sample != UNLISTED]
        in_range = bool(((listed >= 0) & (listed <= 1 + ROUNDED_UP)).all())
        if self.single:
            raise BadValue(
                self.name, None, "holds one number a row", "Give a score for each label, or no --multi-label."
            )
        if not in_range and not known and len(sample) >= ENOUGH and listed.min() >= 0:
            fact = "holds scores that are never negative, and some over 1"
            raise BadValue(self.name, None, fact, "Give each label's logit, or its probability from 0 to 1.")
        if known == "logit" and in_range and len(sample) >= ENOUGH:
            fact = "should hold logits, but all its values lie from 0 to 1"
            raise BadValue(self.name, None, fact, "Log it as the baseline's rows were, or check --single-score.")
        kind = known or ("probability" if in_range else "logit")
        unlisted = " A label that a row does not list has the probability 0." * (listed.size < sample.size)
        self.notes.append(f'Column "{self.name}" was read as each label\'s own {kind}.{unlisted}')
        return kind

    def _independent_logits(self, matrix: Array, column: pl.Series) -> Array:
        if self._probabilities:
            outside = (matrix != UNLISTED) & ((matrix < 0) | (matrix > 1 + ROUNDED_UP))
            refuse(column, outside.any(axis=1), "with a score that is no probability", "Give each one from 0 to 1.")
            matrix = logit(matrix.astype(float).clip(0, 1))
        return np.asarray(matrix.clip(-SUREST_LOGIT, SUREST_LOGIT), np.float32)

    def _all_probabilities(self, sample: Array) -> bool:
        if _sum_to_one(sample).mean() > 0.5:
            self.notes.append(f'Column "{self.name}" holds probabilities. Their logarithms serve as logits.')
            return True
        if len(sample) >= ENOUGH and sample.min() >= 0 and (sample.max() <= 1 or _sum_to_one(sample / 100).all()):
            fact = "looks like probabilities, but its rows do not add up to 1"
            remedy = (
                "Give the logits, or the probabilities of all classes, from 0 to 1. If each is a label's own, give "
            )
            raise BadValue(self.name, None, fact, remedy + "--multi-label.")
        return False


def _resembled(name: str, classes: list[str]) -> int | None:
    """The one class whose name holds this one, or is held by it."""
    pairs = (sorted((plain(name), plain(each)), key=len) for each in classes)
    places = [place for place, (shorter, longer) in enumerate(pairs) if len(shorter) > 2 and shorter in longer]
    return places[0] if len(places) == 1 else None


def _names_some(names: list[str], labels: Sequence[str]) -> bool:
    index = NameIndex(labels)
    return any(index.find(name) is not None for name in names)


def _not_a_score(sample: Array) -> str | None:
    if (sample == sample.round()).all():
        return "holds one whole number a row, as answers are"
    if sample.min() >= 0.5 and sample.max() <= 1:
        return "holds one number a row, never under 0.5, as an answer's confidence is"
    return "holds one number a row, never negative and some over 1" if sample.min() >= 0 and sample.max() > 1 else None


def _holds_one_number(column: pl.Series) -> bool:
    """0,25 is one number with a decimal comma."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column.dtype.is_numeric()
    text = column.cast(pl.String).drop_nulls().str.to_lowercase()
    if text.str.contains(r"^\s*-?\d+,\d\d+\s*$").any():
        text = text.str.replace(r"^(\s*-?\d+),(\d)", "$1.$2")
    return bool(len(text)) and text.str.contains(_ONE_NUMBER).all()


def _lists_nothing(column: pl.Series, unscored: Array) -> Array:
    """Returns which of these rows hold anything but an empty list or record."""
    unread = unscored.copy()
    unread[unscored] = [not _is_empty(parsed(cell)) for cell in column.filter(unscored).to_list()]
    return unread


def _is_empty(cell: Any) -> bool:
    return cell == [] or (isinstance(cell, dict) and all(each in (None, []) for each in cell.values()))


def _are_independent(probabilities: Array) -> bool | None:
    """The best few of a softmax add up to less than 1, as independent probabilities may."""
    listed = probabilities.clip(0)
    if _sum_to_one(listed).mean() > 0.98:
        return False
    return True if np.isfinite(probabilities).all() or (listed.sum(axis=1) > 1.1).any() else None


def _sum_to_one(matrix: Array) -> Array:
    """Which rows are probabilities. Logs often round them, to as few as two places."""
    slack = min(0.005 * (matrix.shape[1] + 1), 0.1)
    rows: Array = np.abs(np.einsum("ij->i", matrix) - 1) <= slack
    rows[rows] = (matrix[rows] >= 0).all(axis=1)
    return rows
