"""Scores that carry their classes' names: a pipeline's results, a map from class to score, or the names of columns."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import polars as pl

from auditor.data.columns.vectors import is_spark_vector
from auditor.data.files.formats import to_array
from auditor.data.files.names import NameIndex, natural_order
from auditor.data.files.nested import parsed
from auditor.data.files.values import BadValue, refuse

NAME_KEYS = ("label", "labels", "name", "class", "class_name", "category", "intent", "key")
SCORE_KEYS = ("score", "scores", "confidence", "probability", "prob", "proba", "logit", "value")
_POSITION = re.compile(r"(?:label|class)?[_ ]?(0|[1-9]\d{0,3})", re.IGNORECASE)


def with_records(column: pl.Series) -> pl.Series:
    """A column whose text spells records, or pairs of a name and a score, as those records."""
    if column.dtype not in (pl.String, pl.Categorical) or not column.count():
        return column
    if not _has_record(_paired(parsed(column.drop_nulls()[0]))):
        return column
    cells = [_paired(parsed(cell)) for cell in column.to_list()]
    records = pl.Series(column.name, to_array(cells))
    if not records.dtype.is_nested():
        first = type(next(each for each in cells if each is not None))
        odd = pl.Series([each is not None and not (isinstance(each, first) and _has_record(each)) for each in cells])
        refuse(column, odd.to_numpy(), "unlike the rows before it", "Log every row in one form.")
        raise BadValue(column.name, None, "holds records that differ in form", "Log every row in one form.")
    return records


def _has_record(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and bool(value) and _has_record(value[0]))


def _paired(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): each for key, each in value.items()}
    if isinstance(value, list) and value and all(isinstance(each, list | tuple) and len(each) == 2 for each in value):
        return [{"label": name, "score": score} for name, score in value] if isinstance(value[0][0], str) else value
    return value


def named_scores(column: pl.Series) -> pl.DataFrame | None:
    """The row, name and score of every entry; None if the column has no such form."""
    frame = with_records(column).alias("entry").to_frame().with_row_index("row")
    if is_spark_vector(frame["entry"]):
        return None
    kind = frame["entry"].dtype
    while isinstance(kind, pl.List | pl.Array):
        kind = kind.inner  # type: ignore[assignment]
    if not isinstance(kind, pl.Struct):
        return None
    while frame["entry"].dtype != pl.Struct:
        frame = frame.explode("entry")
    fields = {field.name: field.dtype for field in kind.fields}
    name, score = (next((key for key in keys if key in fields), None) for keys in (NAME_KEYS, SCORE_KEYS))
    entry = pl.col("entry").struct
    if name and score and not fields[name].is_float():
        frame = frame.select("row", name=entry.field(name), score=entry.field(score))
        if frame["name"].dtype == frame["score"].dtype.base_type() == pl.List:  # a zero-shot pipeline's two lists
            uneven = frame.filter(pl.col("name").list.len() != pl.col("score").list.len())["row"]
            if len(uneven):
                raise BadValue(column.name, uneven[0], "has more or fewer scores than names", "Log one for each.")
            frame = frame.explode("name", "score")
    elif fields and all(each.is_numeric() or each == pl.Null for each in fields.values()):
        frame = pl.concat(
            frame.select("row", name=pl.lit(key), score=frame["entry"].struct[at].cast(pl.Float64))
            for at, key in enumerate(fields)
        ).drop_nulls()
    else:
        return None
    if frame["name"].dtype.is_nested() or frame["score"].dtype.is_nested():
        return None
    return frame.drop_nulls("name").cast({"name": pl.String, "score": pl.Float64}, strict=False)


def fallbacks(entries: pl.DataFrame) -> pl.Series:
    """Says which entries could be a fallback, which a pipeline puts before the scores when it trusts none of them."""
    return entries.select(pl.col("name").str.contains("(?i)fall.?back") & pl.col("row").is_first_distinct()).to_series()


def best_names(column: pl.Series) -> pl.Series | None:
    """Each row's name with the highest score; None if the column has no names with scores."""
    if (entries := named_scores(column)) is None:
        return None
    best = entries.sort("score", descending=True, nulls_last=True, maintain_order=True).unique("row", keep="first")
    return pl.Series(column.name, dtype=pl.String).clear(len(column)).scatter(best["row"], best["name"])


def position_of(name: str) -> int | None:
    """Of LABEL_3 or 3, which is how a model without class names calls its fourth."""
    found = _POSITION.fullmatch(name.strip())
    return int(found[1]) if found else None


def in_own_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (position_of(name) is None, position_of(name), natural_order(name)))


def column_classes(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns' names without as much of their shared start and end as makes the most of them `known` names.

    >>> column_classes(["p_card_lost", "p_card_late"], ["card_late"]), column_classes(["logit0", "logit1"], [])
    (['card_lost', 'card_late'], ['0', '1'])
    """
    start, end = (_shared_start(each) for each in (columns, [name[::-1] for name in columns]))
    cuts = [[name[a : len(name) - b] for name in columns] for a in range(start, -1, -1) for b in range(end, -1, -1)]
    index = NameIndex(known)
    return max(cuts, key=lambda names: sum(index.find(name) is not None for name in names))


def _shared_start(names: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False)))
