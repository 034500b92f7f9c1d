"""Checks a language model's likeliest first tokens, which score the classes only if each class is one token."""

from collections.abc import Mapping, Sequence

import polars as pl

from auditor.core.messages import RowText
from auditor.data.columns.score_scale import ENOUGH_ROWS
from auditor.data.files.names import NameIndex, casefold_label, tidy_label
from auditor.data.files.values import BadValue, UnclearValue

_USE_ANSWERS = "Log the text of the answer, and name it with --answer-column in place of --logits-column."
MAX_UNMATCHED_SHARE = 0.9
MAX_TOTAL_PROBABILITY = 1.1
"""The probabilities of the tokens at one position cannot add up to more."""


def require_one_position(column: str, entries: pl.DataFrame) -> None:
    """Refuse log-probabilities that belong to an answer's successive tokens, and not to rivals for its first."""
    totals = entries.group_by("row").agg(pl.col("score").exp().sum())["score"]
    if (totals > MAX_TOTAL_PROBABILITY).sum() > len(totals) / 2:
        fact = "holds log-probabilities whose probabilities add up to more than 1, as an answer's successive tokens do"
        remedy = f"Give only the likeliest first tokens. Or: {_USE_ANSWERS}"
        raise BadValue(column, None, fact, remedy, "successive_tokens")


def require_whole_classes(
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
        raise UnclearValue(column, fact, readings, "tokens_start_classes", **values)
    unmatched = [token for token in best.unique().sort() if known.find(token) is None and mapped.find(token) is None]
    if len(best) >= ENOUGH_ROWS and best.is_in(unmatched).sum() > MAX_UNMATCHED_SHARE * len(best):
        fact = "has first tokens that match no class, such as $tokens"
        raise BadValue(column, None, fact, _USE_ANSWERS, "unmatched_tokens", tokens=RowText(*unmatched, most=3))
