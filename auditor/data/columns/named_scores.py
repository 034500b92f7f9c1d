"""Scores that carry their classes' names: a pipeline's results, a map from class to score, or the names of columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import polars as pl

from auditor.core.messages import listing
from auditor.data.columns.vectors import is_spark_vector
from auditor.data.files.formats import to_array
from auditor.data.files.names import NameIndex, natural_order, plain
from auditor.data.files.nested import parsed
from auditor.data.files.values import BadValue, UnclearValue, as_text, record_fields

_NAME_HINT, _SCORE_HINT = "label|name|class|categor|intent|answer|token|key", "score|conf|prob|logit|value"
"""Where a record has several texts or several numbers, these words tell which is meant."""
_FINAL_SCORE, _OTHER_SCORE = (
    re.compile("(score|confidence|prob(a|ability|abilitie)?)s?"),
    re.compile("(logprob|logit)s?"),
)
"""A key that is just one of these goes before one that only holds such a word, as raw_score does."""
_POSITION = re.compile(r"(?:label|class)?[_ ]?(0|[1-9]\d{0,3})", re.IGNORECASE)
_NUMBER = r"(?<![\w.])[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?"
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_IN_TURN = re.compile(rf"\s*([^\W\d][^,;|()\[\]]{{0,200}}?)[\s:=]+({_NUMBER})(?:\s*[,;|]|\s+(?![-\d])|\s*$)")


def with_records(column: pl.Series) -> pl.Series:
    """A column whose text spells records, or names beside numbers, as those records."""
    if column.dtype not in (pl.String, pl.Categorical) or not column.count():
        return column
    if _records(max(column.drop_nulls().head(100), key=len)) is None:
        return column
    records = pl.Series(column.name, to_array([cell and _records(cell) for cell in column.to_list()]))
    if not records.dtype.is_nested():
        raise BadValue(column.name, None, "holds records that differ in form", "Log every row in one form.")
    return records


def _records(text: str) -> Any:
    """Names and numbers may stand in pairs, in two lists, or in turn. An empty list has no scores."""
    value = inner = parsed(text)
    while isinstance(inner, list) and inner:
        inner = inner[0]
    if isinstance(inner, dict) or (value == [] and text):
        return {str(key): each for key, each in value.items()} if isinstance(value, dict) else value
    names, numbers = parsed(f"[{','.join(_QUOTED.findall(text))}]"), re.findall(_NUMBER, _QUOTED.sub(" ", text))
    if not _IN_TURN.sub("", text):
        names, numbers = map(list, zip(*_IN_TURN.findall(text), strict=True))
    fits = len(names) == len(numbers) > 0 and "device=" not in text
    return [{"name": name, "score": float(score)} for name, score in zip(names, numbers, strict=True)] if fits else None


def named_scores(column: pl.Series) -> pl.DataFrame | None:
    """The row, name and score of every entry; None if the column has no such form."""
    frame = with_records(column).alias("entry").to_frame().with_row_index("row")
    if not record_fields(frame["entry"]) or is_spark_vector(frame["entry"]):
        return None
    frame = frame.with_columns(entry=_first_position(frame["entry"]))
    while frame["entry"].dtype != pl.Struct:
        frame = frame.explode("entry")
    fields = frame["entry"].struct.unnest().get_columns()
    if not (pair := _name_and_score(fields, column.name)):
        if not all(each.dtype.is_numeric() or each.dtype == pl.Null for each in fields):
            return None
        by_key = (frame.select("row", name=pl.lit(each.name), score=each.cast(pl.Float64)) for each in fields)
        return pl.concat(by_key).drop_nulls()
    frame = frame.select("row", name=pair[0], score=pair[1])
    if frame["name"].dtype == pl.List:
        uneven = frame.filter(pl.col("name").list.len() != pl.col("score").list.len())["row"]
        if len(uneven):
            raise BadValue(column.name, uneven[0], "has more or fewer scores than names", "Log one for each.")
        frame = frame.explode("name", "score")
    return frame.drop_nulls("name").cast({"name": pl.String, "score": pl.Float64}, strict=False)


def _first_position(column: pl.Series) -> pl.Series:
    """Return the likeliest tokens at the start of a language model's answer. Later positions hold its reasons."""
    keys = record_fields(column)
    if not {"token", "logprob"} <= set(keys):
        return column
    lists = column.dtype.inner if isinstance(column.dtype, pl.List) else None
    if isinstance(lists, pl.List):
        return _first_position(column.list.first())
    if "top_logprobs" not in keys:
        return column
    first = column if lists is None else column.list.first()
    others = first.struct.field("top_logprobs")
    return others if record_fields(others) else first.struct.unnest().select("token", "logprob").to_struct()


def _name_and_score(fields: list[pl.Series], column: str) -> tuple[pl.Series, pl.Series] | None:
    """Returns a record's one text and one number, or its two parallel lists of those."""
    for alike in ([each for each in fields if (each.dtype == pl.List) == listed] for listed in (True, False)):
        kinds = {each.name: getattr(each.dtype, "inner", each.dtype) for each in alike}
        hinted = [each for each in alike if re.search(_NAME_HINT, each.name, re.I) and not kinds[each.name].is_float()]
        texts = sorted(
            hinted or [each for each in alike if kinds[each.name] == pl.String],
            key=lambda each: kinds[each.name] != pl.String,
        )
        others = [each for each in alike if texts and each is not texts[0]]
        numbers = [each for each in others if re.search(_SCORE_HINT, each.name, re.I)]
        numbers = _likeliest_scores(numbers)
        if numbers[1:]:
            keys = [each.name for each in numbers]
            raise UnclearValue(
                column,
                f"has several keys that could be the score: {listing(keys)}",
                {f'The key "{key}":': {"--logits-column": f"{column}.{texts[0].name},{column}.{key}"} for key in keys},
            )
        numbers = numbers or [each for each in others if kinds[each.name].is_float()]
        if len(numbers) == 1 and not any(kinds[each.name].is_nested() for each in (texts[0], numbers[0])):
            return texts[0], numbers[0]
    return None


def _likeliest_scores(hinted: list[pl.Series]) -> list[pl.Series]:
    """Return the field that holds the score, or all that could. A logit and its probability rank the classes alike."""
    numbers = [each for each in hinted if getattr(each.dtype, "inner", each.dtype).is_numeric()] or hinted[:1]
    final = [each for each in numbers if _FINAL_SCORE.fullmatch(plain(each.name))]
    exact = final or [each for each in numbers if _OTHER_SCORE.fullmatch(plain(each.name))][:1]
    rivals = exact or numbers
    return rivals[:1] if all(each.equals(rivals[0]) for each in rivals) else rivals


def aliases(entries: pl.DataFrame, known: Sequence[str]) -> list[str]:
    """Return the names that only repeat another's scores in another spelling, as self_harm does for self-harm.

    The spelling that stays is the one in the style of the `known` names, or else the one with punctuation.
    """
    spellings = defaultdict(list)
    for name in entries["name"].unique().sort():
        spellings[plain(name)].append(name)
    twins = [names for names in spellings.values() if names[1:] and _score_alike(entries, names)]
    index = NameIndex(set(known))
    votes = [name.isidentifier() for names in twins for name in names if index.find(name) is not None]
    as_identifiers = 2 * sum(votes) > len(votes)
    ranked = (sorted(names, key=lambda name: name.isidentifier() != as_identifiers) for names in twins)
    return [name for names in ranked for name in names[1:]]


def _score_alike(entries: pl.DataFrame, names: list[str]) -> bool:
    first, *others = (entries.filter(name=name).drop("name") for name in names)
    return all(first.equals(each) for each in others)


def fallbacks(entries: pl.DataFrame) -> pl.Series:
    """Says which entries could be a fallback, which a pipeline puts before the scores when it trusts none of them."""
    return entries.select(pl.col("name").str.contains("(?i)fall.?back") & pl.col("row").is_first_distinct()).to_series()


def best_names(column: pl.Series) -> pl.Series | None:
    """Each row's name with the highest score; None if the column has no names with scores."""
    if not (column.dtype.is_nested() or as_text(column).str.contains(r"^\s*[\[{]").all()):
        return None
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
