"""Reads logged scores of any form as logits, with a column for each class, and refuses those that it would misread."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from auditor.core.messages import Message, RowText, quoted
from auditor.core.records.rows import Array
from auditor.core.settings import Columns
from auditor.data.columns.named_scores import aliases, column_classes, fallback_mask, named_scores, parse_records
from auditor.data.columns.score_scale import ENOUGH_ROWS, UNLISTED, ScoreScale, SingleLabelScale
from auditor.data.columns.vectors import FULL_LIST, NOT_FINITE, as_matrix, checked_finite
from auditor.data.files.names import MAX_CLASSES, NameIndex, casefold_label, column_key, natural_order, tidy_label
from auditor.data.files.nested import parse_nested
from auditor.data.files.values import BadValue, all_null, as_name, as_numbers, record_fields, refuse_rows
from auditor.data.labels.cells import is_no_label

_ONE_NUMBER = r"^\s*([a-z][\w.]*\()?[-+]?[\d.]+(e[-+]?\d+)?(\)|\s*%)?\s*$"
_POSITION = re.compile(r"(?:label|class)?[_ ]?(0|[1-9]\d{0,3})", re.IGNORECASE)
_NO_ENTRIES = pl.DataFrame(schema={"row": pl.UInt32, "name": pl.String, "score": pl.Float64})
_USE_ANSWERS = "Log the text of the answer, and name it with --answer-column in place of --logits-column."
MAX_UNMATCHED_SHARE = 0.9
MAX_TOTAL_PROBABILITY = 1.1
"""The probabilities of the tokens at one position cannot add up to more."""


class ScoreReader:
    """Reads logged scores as logits. The first rows settle their form, so no shard decides for itself.

    The scores are a column of numbers for each class, entries of a name and a score, or a list of numbers in each row.
    """

    def __init__(
        self, first: list[pl.Series], whole: Iterable[list[pl.Series]], options: Columns, labels: Sequence[str]
    ) -> None:
        """`whole` has the same columns as `first`, piece by piece, and `labels` are some of the file's."""
        self.name = first[0].name if len(first) == 1 else f"{first[0].name}, ..."
        self.classes: list[str] = []  # in the order of the logits, where the scores carry names
        self.aliases: list[str] = []
        self.notes: list[Message] = []
        self.has_token_key = "token" in record_fields(parse_records(first[0]))
        self.are_tokens = self._by_position = False
        self._options, self._mapped = options, NameIndex(options.label_map)
        self._order, self._width = list(range(len(first))), None
        self._are_number_columns = _holds_one_number(first[0]) or len(first) > 2
        if not self._are_number_columns and (entries := self._entries(first)) is not None:
            self.aliases = aliases(entries, options.classes or labels)
            self._match_entries(entries.filter(~pl.col("name").is_in(self.aliases)), whole, labels)
        elif len(first) > 1:
            self._are_number_columns = True
            self._match_columns([column.name for column in first], labels)
        sample = self._score_matrix(first)
        self._width = sample.shape[1]
        scale = ScoreScale if options.multi_label else SingleLabelScale
        self.scale = scale(sample, self.name, options.single_score, named=bool(self.classes))
        self.notes += self.scale.notes

    def read(self, columns: list[pl.Series]) -> Array:
        """Return the columns' scores as logits, rows x classes."""
        return self.scale.logits(self._score_matrix(columns), columns[0])

    def fallback_answers(self, columns: list[pl.Series]) -> pl.Series | None:
        """Return each row's answer where that is no class: a fallback, or another token."""
        if self._are_number_columns or not self.classes or self._options.multi_label:
            return None
        if (entries := self._entries(columns)) is None:
            return None
        answers = entries.filter(self._is_other_answer(entries), pl.col("row").is_first_distinct())
        return all_null(columns[0]).scatter(answers["row"], answers["name"])

    def _entries(self, columns: list[pl.Series]) -> pl.DataFrame | None:
        """Return the `row`, `name` and `score` of every entry, or None if the scores carry no names."""
        if len(columns) == 1:
            entries = named_scores(columns[0])
            return None if entries is None else entries.filter(~pl.col("name").is_in(self.aliases))
        names, scores = columns
        if names.dtype == pl.List:  # two fields of a list of records
            return named_scores(pl.DataFrame({"name": names, "score": scores}).to_struct(scores.name))
        return pl.DataFrame({"name": as_name(names), "score": as_numbers(scores)}).with_row_index("row").drop_nulls()

    def _score_matrix(self, columns: list[pl.Series]) -> Array:
        if self._are_number_columns:
            numbers = [checked_finite(column, as_numbers(column).astype(np.float32)[:, None]) for column in columns]
            return np.hstack([numbers[index] for index in self._order])
        return self._matrix_of_entries(columns) if self.classes else as_matrix(parse_records(columns[0]), self._width)

    def _match_columns(self, columns: list[str], labels: Sequence[str]) -> None:
        """Order the columns by the classes or numbers in their names, or else leave them in the order given."""
        classes = self._options.classes
        names = column_classes(columns, classes or labels)
        self.classes = list(classes) or (names if _names_among(names, labels) else [])
        self._index = NameIndex(self.classes)
        indices = [self._class_index(name) for name in names]
        if None in indices:
            numbers = [_class_number(name) for name in column_classes(columns, [])]
            are_numbered = set(numbers) == set(range(len(names)))
            if not are_numbered:
                self._refuse_other_order(columns, names, indices)
            self.classes, indices = [], numbers if are_numbered else list(range(len(names)))
        elif not classes and all(_class_number(name) is not None for name in names):
            self.classes = _sorted_classes(names)
            indices = [self.classes.index(name) for name in names]
        self._order = np.argsort(np.array(indices)).tolist()
        how = "matched to the classes by name" if self.classes else "taken in this order"
        ordered = RowText(*(columns[index] for index in self._order), most=4)
        self.notes.append(Message("score_columns", f"The columns of scores were {how}: $columns.", columns=ordered))

    def _refuse_other_order(self, columns: list[str], names: list[str], indices: list[int | None]) -> None:
        """Refuse columns that cannot all be matched to classes, if some name suggests another order than theirs."""
        for position, (name, index) in enumerate(zip(names, indices, strict=True)):
            if (_similar_class(name, self.classes) if index is None else index) not in (None, position):
                unmatched = RowText(*(column for column, match in zip(columns, indices, strict=True) if match is None))
                fact = "and those after it seem named for classes in another order, but no class is $columns"
                remedy = Message("classes", "Name them all for the classes: $classes.", classes=RowText(*self.classes))
                raise BadValue(columns[0], None, fact, remedy, "score_columns_out_of_order", columns=unmatched)

    def _match_entries(self, entries: pl.DataFrame, whole: Iterable[list[pl.Series]], labels: Sequence[str]) -> None:
        """Settle the classes. A language model's likeliest tokens differ from row to row, and only some are classes."""
        classes, label_map = self._options.classes, self._options.label_map
        is_fallback, n_rows = fallback_mask(entries), entries["row"].n_unique()
        fallback_is_a_class = is_fallback.sum() == n_rows >= ENOUGH_ROWS  # every row lists it first
        names = set(entries.filter(~is_fallback | fallback_is_a_class)["name"])
        names_vary = len(names) * n_rows > entries.height
        self.are_tokens = bool((entries["score"] <= 0).all()) and (names_vary or self.has_token_key)
        for piece in map(self._entries, () if classes else whole):
            if piece is not None:
                names.update(piece.filter(~fallback_mask(piece))["name"])
            if len(names) > MAX_CLASSES:
                fact = f"names more than {MAX_CLASSES:,} classes"
                raise BadValue(self.name, None, fact, "Name them with --classes.", "too_many_scored_classes")
        if self.are_tokens and not self._options.multi_label:
            _require_one_position(self.name, entries)
            if expected := classes or [label for label in labels if not is_no_label(label)]:
                best = entries.sort("score", descending=True).unique("row", keep="first")["name"]
                _require_whole_classes(self.name, best, names, expected, label_map)
        labels_among_tokens = _names_among(labels, [*names, *label_map.values()]) if self.are_tokens else []
        self.classes = list(classes) or _sorted_classes(map(tidy_label, labels_among_tokens or names))
        self._index = NameIndex(self.classes)
        if len(self.classes) < 2:
            remedy, scored = "Name all classes with --classes.", RowText(*self.classes)
            raise BadValue(self.name, None, "names only $classes", remedy, "one_scored_class", classes=scored)
        are_numbered = None not in map(_class_number, names)
        self._by_position = are_numbered and any(self._class_index(name) is None for name in names)
        template = f"The scores in $column were matched to the classes by {'number' if self._by_position else 'name'}."
        self.notes.append(Message("scores_matched", template, column=quoted(self.name)))

    def _class_index(self, name: str) -> int | None:
        index = _class_number(name) if self._by_position else self._index.find(name)
        if index is None and (mapped := self._mapped.find(name)) is not None:
            return self._index.find(list(self._options.label_map.values())[mapped])
        return index

    def _is_other_answer(self, entries: pl.DataFrame) -> pl.Series:
        """Mark the fallbacks and tokens that are no class."""
        unknown = [name for name in entries["name"].unique() if self._class_index(name) is None]
        return entries["name"].is_in(unknown) & (fallback_mask(entries) | self.are_tokens)

    def _matrix_of_entries(self, columns: list[pl.Series]) -> Array:
        column, entries = columns[0], self._entries(columns)
        entries = _NO_ENTRIES if entries is None else entries
        unread = np.bincount(entries["row"], minlength=len(column)) == 0
        unread[unread] = [not _lists_nothing(parse_nested(cell)) for cell in column.filter(unread).to_list()]
        refuse_rows(column, unread, "not scores with their classes' names", "Log every row in one form.", "mixed_forms")
        entries = entries.filter(~self._is_other_answer(entries))
        index_of = {name: self._class_index(name) for name in entries["name"].unique()}
        for name, index in index_of.items():
            if index is None or index >= len(self.classes):
                row, fact = entries.filter(name=name)["row"][0], "names $name, which is not a class"
                advice = "The classes are $classes. Check --classes, or give --label-map."
                remedy = Message("classes", advice, classes=RowText(*self.classes))
                raise BadValue(column.name, row, fact, remedy, "unknown_scored_class", name=RowText(name))
        rows, scores = entries["row"].to_numpy(), entries["score"].cast(pl.Float32).to_numpy()
        indices = entries["name"].replace_strict(index_of, return_dtype=pl.Int64).to_numpy()
        not_finite = np.bincount(rows, ~np.isfinite(scores), len(column)) > 0
        refuse_rows(column, not_finite, NOT_FINITE, FULL_LIST, "bad_vector")
        matrix = np.full((len(column), len(self.classes)), UNLISTED, np.float32)
        if self.are_tokens:  # a class may stand as several tokens
            np.logaddexp.at(matrix, (rows, indices), scores)
        else:
            matrix[rows, indices] = scores
            repeats = (matrix > UNLISTED).sum(axis=1) < np.bincount(rows, minlength=len(column))
            fact = "which scores a class twice"
            refuse_rows(column, repeats, fact, "Log one result in each row.", "class_scored_twice")
        return matrix


def _lists_nothing(cell: Any) -> bool:
    return cell == [] or (isinstance(cell, dict) and all(value in (None, []) for value in cell.values()))


def _names_among(names: Iterable[str], others: Iterable[str]) -> list[str]:
    index = NameIndex(set(map(casefold_label, others)))
    return [name for name in names if index.find(name) is not None]


def _similar_class(name: str, classes: list[str]) -> int | None:
    """Return the index of the only class whose name contains this one, or is contained in it."""
    pairs = (sorted((column_key(name), column_key(other)), key=len) for other in classes)
    indices = [index for index, (shorter, longer) in enumerate(pairs) if len(shorter) > 2 and shorter in longer]
    return indices[0] if len(indices) == 1 else None


def _holds_one_number(column: pl.Series) -> bool:
    """Return whether every cell is one number, and not a list. 0,25 is a number with a decimal comma."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column.dtype.is_numeric()
    text = column.cast(pl.String).drop_nulls().str.to_lowercase()
    if text.str.contains(r"^\s*-?\d+,\d\d+\s*$").any():
        text = text.str.replace(r"^(\s*-?\d+),(\d)", "$1.$2")
    return bool(len(text)) and text.str.contains(_ONE_NUMBER).all()


def _class_number(name: str) -> int | None:
    """Return 3 for LABEL_3 or "3", as a model without class names calls its fourth class, or else None."""
    match = _POSITION.fullmatch(name.strip())
    return int(match[1]) if match else None


def _sorted_classes(names: Iterable[str]) -> list[str]:
    """Return the distinct names: numbered ones by their numbers, and then the rest in natural order."""
    return sorted(set(names), key=lambda name: (_class_number(name) is None, _class_number(name), natural_order(name)))


def _require_one_position(column: str, entries: pl.DataFrame) -> None:
    """Refuse log-probabilities that belong to an answer's successive tokens, and not to rivals for its first."""
    totals = entries.group_by("row").agg(pl.col("score").exp().sum())["score"]
    if (totals > MAX_TOTAL_PROBABILITY).sum() > len(totals) / 2:
        fact = "holds log-probabilities whose probabilities add up to more than 1, as an answer's successive tokens do"
        remedy = f"Give only the likeliest first tokens. Or: {_USE_ANSWERS}"
        raise BadValue(column, None, fact, remedy, "successive_tokens")


def _require_whole_classes(
    column: str, best: pl.Series, tokens: set[str], classes: Sequence[str], label_map: Mapping[str, str]
) -> None:
    """Refuse tokens that are only the starts of classes. `best` has each row's likeliest, and `tokens` has all."""
    mapped, known = NameIndex(label_map), NameIndex(classes)
    predicted = {known.find(token) for token in best.unique()}
    never_whole = [name for index, name in enumerate(classes) if index not in predicted]

    def started_by(token: str, names: Sequence[str]) -> list[str]:
        may_be_prefix = len(casefold_label(token)) > 1 and mapped.find(token) is None
        return [name for name in names if may_be_prefix and casefold_label(name).startswith(casefold_label(token))]

    if prefixes := sorted({tidy_label(token) for token in best.unique() if started_by(token, never_whole)}):
        truncated = sorted({name for token in prefixes for name in started_by(token, never_whole)})
        fact = "has first tokens that are only the start of a class: $tokens for $classes"
        values = {"tokens": RowText(*prefixes), "classes": RowText(*truncated)}
        if any(len(started_by(token, classes)) > 1 for token in prefixes):
            fact += ". So one token does not tell these classes apart"
            raise BadValue(column, None, fact, _USE_ANSWERS, "shared_first_token", **values)
        fitting = {tidy_label(token): started_by(token, classes) for token in sorted(tokens)}
        pairs = [f"{token}={names[0]}" for token, names in fitting.items() if len(names) == 1 and names[0] in truncated]
        readings = {
            "If each stands for that class:": {"--label-map": pairs},
            "If they start other words, and are wrong answers:": {"--label-map": [f"{token}=" for token in prefixes]},
        }
        raise BadValue(column, None, fact, readings, "tokens_start_classes", **values)
    unmatched = [token for token in best.unique().sort() if known.find(token) is None and mapped.find(token) is None]
    if len(best) >= ENOUGH_ROWS and best.is_in(unmatched).sum() > MAX_UNMATCHED_SHARE * len(best):
        fact = "has first tokens that match no class, such as $tokens"
        raise BadValue(column, None, fact, _USE_ANSWERS, "unmatched_tokens", tokens=RowText(*unmatched, most=3))
