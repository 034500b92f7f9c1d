"""Reads scores that carry their classes' names: a pipeline's results, a map of classes, or the names of columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import polars as pl

from auditor.core.messages import Message, RowText, quoted
from auditor.data.columns.vectors import is_spark_vector
from auditor.data.files.formats import to_array
from auditor.data.files.names import NameIndex, column_key
from auditor.data.files.nested import parse_nested
from auditor.data.files.values import BadValue, all_null, as_text, record_fields

_NAME_HINT = re.compile("label|name|class|categor|intent|answer|token|key", re.IGNORECASE)
_SCORE_HINT = re.compile("score|conf|prob|logit|value", re.IGNORECASE)
"""Where a record has several texts or several numbers, these words tell which is meant."""
_FINAL_SCORE = re.compile("(score|confidence|prob(a|ability|abilitie)?)s?")
_OTHER_SCORE = re.compile("(logprob|logit)s?")
"""A key that is just one of these goes before one that only holds such a word, as raw_score does."""
_NUMBER = r"(?<![\w.])[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_NAME_THEN_NUMBER = re.compile(rf"\s*([^\W\d][^,;|()\[\]]{{0,200}}?)[\s:=]+({_NUMBER})(?:\s*[,;|]|\s+(?![-\d])|\s*$)")


def parse_records(column: pl.Series) -> pl.Series:
    """Parse a column whose text spells records, or names beside numbers. Any other column is returned as it is."""
    if column.dtype not in (pl.String, pl.Categorical) or not column.count():
        return column
    if _records_in_text(max(column.drop_nulls().head(100), key=len)) is None:
        return column
    records = pl.Series(column.name, to_array([cell and _records_in_text(cell) for cell in column.to_list()]))
    if not records.dtype.is_nested():
        fact = "holds records that differ in form"
        raise BadValue(column.name, None, fact, "Log every row in one form.", "mixed_forms")
    return records


def _records_in_text(text: str) -> Any:
    """Return the records in a text, or None. Its names and numbers may stand in pairs, in two lists, or in turn."""
    value = inner = parse_nested(text)
    while isinstance(inner, list) and inner:
        inner = inner[0]
    if isinstance(inner, dict) or (value == [] and text):
        return {str(key): item for key, item in value.items()} if isinstance(value, dict) else value
    names, numbers = parse_nested(f"[{','.join(_QUOTED.findall(text))}]"), re.findall(_NUMBER, _QUOTED.sub(" ", text))
    if not _NAME_THEN_NUMBER.sub("", text):
        names, numbers = map(list, zip(*_NAME_THEN_NUMBER.findall(text), strict=True))
    fits = len(names) == len(numbers) > 0 and "device=" not in text
    return [{"name": name, "score": float(score)} for name, score in zip(names, numbers, strict=True)] if fits else None


def named_scores(column: pl.Series) -> pl.DataFrame | None:
    """Return the `row`, `name` and `score` of every entry, or None if the column has no such form."""
    frame = parse_records(column).alias("entry").to_frame().with_row_index("row")
    if not record_fields(frame["entry"]) or is_spark_vector(frame["entry"]):
        return None
    frame = frame.with_columns(entry=_first_token_candidates(frame["entry"]))
    while frame["entry"].dtype != pl.Struct:
        frame = frame.explode("entry")
    fields = frame["entry"].struct.unnest().get_columns()
    if not (pair := _name_and_score(fields, column.name)):
        if not all(field.dtype.is_numeric() or field.dtype == pl.Null for field in fields):
            return None
        by_key = (frame.select("row", name=pl.lit(field.name), score=field.cast(pl.Float64)) for field in fields)
        return pl.concat(by_key).drop_nulls()
    frame = frame.select("row", name=pair[0], score=pair[1])
    if frame["name"].dtype == pl.List:
        uneven = frame.filter(pl.col("name").list.len() != pl.col("score").list.len())["row"]
        if len(uneven):
            fact = "has more or fewer scores than names"
            raise BadValue(column.name, uneven[0], fact, "Log one for each.", "uneven_scores")
        frame = frame.explode("name", "score")
    return frame.drop_nulls("name").cast({"name": pl.String, "score": pl.Float64}, strict=False)


def _first_token_candidates(column: pl.Series) -> pl.Series:
    """Return the likeliest tokens at the start of a language model's answer. Later positions hold its reasons."""
    keys = record_fields(column)
    if not {"token", "logprob"} <= set(keys):
        return column
    item_type = column.dtype.inner if isinstance(column.dtype, pl.List) else None
    if isinstance(item_type, pl.List):
        return _first_token_candidates(column.list.first())
    if "top_logprobs" not in keys:
        return column
    first = column if item_type is None else column.list.first()
    others = first.struct.field("top_logprobs")
    return others if record_fields(others) else first.struct.unnest().select("token", "logprob").to_struct()


def _name_and_score(fields: list[pl.Series], column: str) -> tuple[pl.Series, pl.Series] | None:
    """Return a record's two parallel lists of names and scores or, failing those, its one name and one score."""
    for are_lists in (True, False):
        alike = [field for field in fields if (field.dtype == pl.List) == are_lists]
        texts = [field for field in alike if _item_type(field) == pl.String]
        hinted = [field for field in alike if _NAME_HINT.search(field.name) and not _item_type(field).is_float()]
        name = min(hinted or texts, key=lambda field: _item_type(field) != pl.String, default=None)
        if name is None:
            continue
        others = [field for field in alike if field is not name]
        scores = _likeliest_scores([field for field in others if _SCORE_HINT.search(field.name)])
        if len(scores) > 1:
            raise _tied_keys_error(column, name.name, [field.name for field in scores])
        scores = scores or [field for field in others if _item_type(field).is_float()]
        if len(scores) == 1 and not (_item_type(name).is_nested() or _item_type(scores[0]).is_nested()):
            return name, scores[0]
    return None


def _item_type(field: pl.Series) -> pl.DataType:
    return getattr(field.dtype, "inner", field.dtype)


def _tied_keys_error(column: str, name_key: str, keys: list[str]) -> BadValue:
    readings = {
        Message("one_key", "The key $key:", key=quoted(key)): {"--logits-column": f"{column}.{name_key},{column}.{key}"}
        for key in keys
    }
    fact = "has several keys that could be the score: $keys"
    return BadValue(column, None, fact, readings, "tied_score_keys", keys=RowText(*keys))


def _likeliest_scores(hinted: list[pl.Series]) -> list[pl.Series]:
    """Return the field that holds the score, or all that could. A logit and its probability rank the classes alike."""
    numbers = [field for field in hinted if _item_type(field).is_numeric()] or hinted[:1]
    final = [field for field in numbers if _FINAL_SCORE.fullmatch(column_key(field.name))]
    rivals = final or [field for field in numbers if _OTHER_SCORE.fullmatch(column_key(field.name))][:1] or numbers
    return rivals[:1] if all(field.equals(rivals[0]) for field in rivals) else rivals


def aliases(entries: pl.DataFrame, known: Sequence[str]) -> list[str]:
    """Return the names that only repeat another's scores in another spelling, as self_harm does for self-harm.

    The spelling that stays is the one in the style of the `known` names, or else the one with punctuation.
    """
    spellings = defaultdict(list)
    for name in entries["name"].unique().sort():
        spellings[column_key(name)].append(name)
    twins = [names for names in spellings.values() if len(names) > 1 and _have_equal_scores(entries, names)]
    index = NameIndex(set(known))
    votes = [name.isidentifier() for names in twins for name in names if index.find(name) is not None]
    as_identifiers = 2 * sum(votes) > len(votes)
    ranked = (sorted(names, key=lambda name: name.isidentifier() != as_identifiers) for names in twins)
    return [name for names in ranked for name in names[1:]]


def _have_equal_scores(entries: pl.DataFrame, names: list[str]) -> bool:
    first, *others = (entries.filter(name=name).drop("name") for name in names)
    return all(map(first.equals, others))


def fallback_mask(entries: pl.DataFrame) -> pl.Series:
    """Mark the entries that could be a fallback, which a pipeline lists first when it trusts none of its scores."""
    return entries.select(pl.col("name").str.contains("(?i)fall.?back") & pl.col("row").is_first_distinct()).to_series()


def best_names(column: pl.Series) -> pl.Series | None:
    """Return each row's name with the highest score, or None if the column has no names with scores."""
    if not (column.dtype.is_nested() or as_text(column).str.contains(r"^\s*[\[{]").all()):
        return None
    if (entries := named_scores(column)) is None:
        return None
    best = entries.sort("score", descending=True, nulls_last=True, maintain_order=True).unique("row", keep="first")
    return all_null(column).scatter(best["row"], best["name"])


def column_classes(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Strip from the columns' names as much of their shared prefix and suffix as leaves the most `known` names.

    >>> column_classes(["p_card_lost", "p_card_late"], ["card_late"]), column_classes(["logit0", "logit1"], [])
    (['card_lost', 'card_late'], ['0', '1'])
    """
    prefix, suffix = _shared_prefix_length(columns), _shared_prefix_length([name[::-1] for name in columns])
    candidates = (
        [name[start : len(name) - end] for name in columns]
        for start in range(prefix, -1, -1)
        for end in range(suffix, -1, -1)
    )
    index = NameIndex(known)
    return max(candidates, key=lambda names: sum(index.find(name) is not None for name in names))


def _shared_prefix_length(names: Sequence[str]) -> int:
    return sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False)))
