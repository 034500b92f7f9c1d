"""Logged scores of any form as logits, with a column for each class."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from auditor.core.messages import listing
from auditor.core.records.rows import Array
from auditor.core.settings import Columns
from auditor.data.columns.named_scores import (
    aliases,
    column_classes,
    fallbacks,
    in_own_order,
    named_scores,
    position_of,
    with_records,
)
from auditor.data.columns.score_scale import ENOUGH, UNLISTED, ScoreScale
from auditor.data.columns.tokens import BY_ANSWER, require_whole_classes
from auditor.data.columns.vectors import FULL_LIST, NOT_FINITE, as_matrix, finite
from auditor.data.files.names import MAX_CLASSES, NameIndex, folded, plain, tidy
from auditor.data.files.nested import parsed
from auditor.data.files.values import BadValue, as_name, as_numbers, record_fields, refuse
from auditor.data.labels.cells import is_no_label

_ONE_NUMBER = r"^\s*([a-z][\w.]*\()?[-+]?[\d.]+(e[-+]?\d+)?(\)|\s*%)?\s*$"
SEVERAL_POSITIONS = 1.1
"""The probabilities of tokens at one position cannot add up to this."""


class ScoreReader:
    """The first rows settle what the scores are. Later rows must agree, so no shard decides for itself."""

    def __init__(
        self, first: list[pl.Series], whole: Iterable[list[pl.Series]], options: Columns, labels: Sequence[str]
    ) -> None:
        """`whole` has the same columns, piece by piece, and `labels` are some of the file's."""
        self.name = first[0].name if len(first) == 1 else f"{first[0].name}, ..."
        self.classes: list[str] = []  # in the order of the logits, where the scores carry names
        self.notes: list[str] = []
        self._label_map, self._order, self._width = options.label_map, list(range(len(first))), None
        self._by_position = self.are_tokens = False
        self.has_token_key = "token" in record_fields(with_records(first[0]))
        self.aliases: list[str] = []
        self._mapped = NameIndex(options.label_map)
        self._plain = _holds_one_number(first[0]) or len(first) > 2
        if not self._plain and (entries := self._entries(first)) is not None:
            self.aliases = aliases(entries, options.classes or labels)
            entries = entries.filter(~pl.col("name").is_in(self.aliases))
            self._name_classes(entries, whole, options, labels)
        elif first[1:]:
            self._plain = True
            self._order_columns([each.name for each in first], options.classes, labels)
        sample = self._matrix(first)
        self._width = sample.shape[1]
        self.scale = ScoreScale(sample, self.name, options, named=bool(self.classes))
        self.notes += self.scale.notes

    def read(self, columns: list[pl.Series]) -> Array:
        return self.scale.logits(self._matrix(columns), columns[0])

    def fallback_answers(self, columns: list[pl.Series]) -> pl.Series | None:
        """Returns each row's answer where that is no class: a fallback, or another token."""
        if self._plain or not self.classes or self.scale.multi_label or (entries := self._entries(columns)) is None:
            return None
        found = entries.filter(self._strays(entries), pl.col("row").is_first_distinct())
        return pl.Series(dtype=pl.String).clear(len(columns[0])).scatter(found["row"], found["name"])

    def _entries(self, columns: list[pl.Series]) -> pl.DataFrame | None:
        if columns[1:] and columns[0].dtype == pl.List:  # two fields of a list of records
            return named_scores(pl.DataFrame({"name": columns[0], "score": columns[1]}).to_struct(columns[1].name))
        if columns[1:]:  # an answer and its confidence
            return (
                pl.DataFrame({"name": as_name(columns[0]), "score": as_numbers(columns[1])})
                .with_row_index("row")
                .drop_nulls()
            )
        entries = named_scores(columns[0])
        return None if entries is None else entries.filter(~pl.col("name").is_in(self.aliases))

    def _matrix(self, columns: list[pl.Series]) -> Array:
        if self._plain:
            numbers = [finite(each, as_numbers(each).astype(np.float32)[:, None]) for each in columns]
            return np.hstack([numbers[place] for place in self._order])
        return self._scattered(columns) if self.classes else as_matrix(with_records(columns[0]), self._width)

    def _order_columns(self, columns: list[str], classes: Sequence[str], labels: Sequence[str]) -> None:
        """Columns whose names say nothing of the classes are taken in the order given."""
        names = column_classes(columns, classes or labels)
        self.classes = list(classes) or (names if _among(names, labels) else [])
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

    def _name_classes(
        self, entries: pl.DataFrame, whole: Iterable[list[pl.Series]], options: Columns, labels: Sequence[str]
    ) -> None:
        """A language model's likeliest tokens differ from row to row, and only some of them are classes."""
        classes = options.classes
        extra, rows = fallbacks(entries), entries["row"].n_unique()
        names = set(entries.filter(~extra | (extra.sum() == rows >= ENOUGH))["name"])  # or a class is listed first
        are_logarithms = bool((entries["score"] <= 0).all())
        self.are_tokens = are_logarithms and (len(names) * rows > entries.height or self.has_token_key)
        for more in map(self._entries, () if classes else whole):
            names |= set() if more is None else set(more.filter(~fallbacks(more))["name"])
            if len(names) > MAX_CLASSES:
                raise BadValue(self.name, None, f"names more than {MAX_CLASSES:,} classes", "Name them with --classes.")
        if self.are_tokens and not options.multi_label:
            self._check_tokens(entries, names, classes or [each for each in labels if not is_no_label(each)])
        spelt = [*names, *self._label_map.values()]
        own = {tidy(name) for name in (_among(labels, spelt) if self.are_tokens else ()) or names}
        self.classes = list(classes) or in_own_order(own)
        self._index = NameIndex(self.classes)
        if len(self.classes) < 2:
            raise BadValue(self.name, None, f"names only {listing(self.classes)}", "Name all classes with --classes.")
        self._by_position = any(self._named(name) is None for name in names) and None not in map(position_of, names)
        how = "number" if self._by_position else "name"
        self.notes.append(f'The scores in "{self.name}" were matched to the classes by {how}.')

    def _check_tokens(self, entries: pl.DataFrame, names: set[str], classes: Sequence[str]) -> None:
        totals = entries.group_by("row").agg(pl.col("score").exp().sum())["score"]
        if (totals > SEVERAL_POSITIONS).sum() > len(totals) / 2:
            fact = (
                "holds log-probabilities whose probabilities add up to more than 1, as an answer's successive tokens do"
            )
            raise BadValue(self.name, None, fact, f"Give only the likeliest first tokens. Or: {BY_ANSWER}")
        if classes:
            best = entries.sort("score", descending=True).unique("row", keep="first")["name"]
            require_whole_classes(self.name, best, names, classes, self._label_map)

    def _named(self, name: str) -> int | None:
        place = position_of(name) if self._by_position else self._index.find(name)
        if place is None and (mapped := self._mapped.find(name)) is not None:
            return self._index.find(list(self._label_map.values())[mapped])
        return place

    def _strays(self, entries: pl.DataFrame) -> pl.Series:
        unknown = entries["name"].is_in([name for name in entries["name"].unique() if self._named(name) is None])
        return unknown & (fallbacks(entries) | self.are_tokens)

    def _scattered(self, columns: list[pl.Series]) -> Array:
        column, entries, classes = columns[0], self._entries(columns), len(self.classes)
        entries = (
            pl.DataFrame(schema={"row": pl.UInt32, "name": pl.String, "score": pl.Float64})
            if entries is None
            else entries
        )
        unread = np.bincount(entries["row"], minlength=len(column)) == 0
        unread[unread] = [not _lists_nothing(parsed(cell)) for cell in column.filter(unread).to_list()]
        refuse(column, unread, "not scores with their classes' names", "Log every row in one form.")
        entries, places = entries.filter(~self._strays(entries)), {}
        for name in entries["name"].unique():
            if (place := self._named(name)) is None or place >= classes:
                remedy = f"The classes are {listing(self.classes)}. Check --classes, or give --label-map."
                raise BadValue(
                    column.name,
                    entries.filter(name=name)["row"][0],
                    f'names "{name[:80]}", which is not a class',
                    remedy,
                )
            places[name] = place
        cells = entries["row"].to_numpy(), entries["name"].replace_strict(places, return_dtype=pl.Int64).to_numpy()
        scores, matrix = (
            entries["score"].cast(pl.Float32).to_numpy(),
            np.full((len(column), classes), UNLISTED, np.float32),
        )
        refuse(column, np.bincount(cells[0], ~np.isfinite(scores), len(column)) > 0, NOT_FINITE, FULL_LIST)
        if self.are_tokens:  # a class may stand as several tokens
            np.logaddexp.at(matrix, cells, scores)
        else:
            matrix[cells] = scores
            twice = (matrix > UNLISTED).sum(axis=1) < np.bincount(cells[0], minlength=len(column))
            refuse(column, twice, "which scores a class twice", "Log one result in each row.")
        return matrix


def _lists_nothing(cell: Any) -> bool:
    return cell == [] or (isinstance(cell, dict) and all(each in (None, []) for each in cell.values()))


def _among(names: Iterable[str], others: Iterable[str]) -> list[str]:
    index = NameIndex({folded(each) for each in others})
    return [name for name in names if index.find(name) is not None]


def _resembled(name: str, classes: list[str]) -> int | None:
    """The one class whose name holds this one, or is held by it."""
    pairs = (sorted((plain(name), plain(each)), key=len) for each in classes)
    places = [place for place, (shorter, longer) in enumerate(pairs) if len(shorter) > 2 and shorter in longer]
    return places[0] if len(places) == 1 else None


def _holds_one_number(column: pl.Series) -> bool:
    """0,25 is one number with a decimal comma."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column.dtype.is_numeric()
    text = column.cast(pl.String).drop_nulls().str.to_lowercase()
    if text.str.contains(r"^\s*-?\d+,\d\d+\s*$").any():
        text = text.str.replace(r"^(\s*-?\d+),(\d)", "$1.$2")
    return bool(len(text)) and text.str.contains(_ONE_NUMBER).all()
