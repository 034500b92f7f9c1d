"""A language model's likeliest first tokens, which score the classes only if each class is one token."""

from collections.abc import Mapping, Sequence

import polars as pl

from auditor.core.errors import Options
from auditor.core.messages import listing
from auditor.data.columns.score_scale import ENOUGH
from auditor.data.files.names import NameIndex, folded, tidy
from auditor.data.files.values import BadValue, UnclearValue

BY_ANSWER = "Log the text of the answer, and name it with --answer-column in place of --logits-column."
MOST_STRAYS = 0.9


def require_whole_classes(
    column: str, best: pl.Series, listed: set[str], classes: Sequence[str], label_map: Mapping[str, str]
) -> None:
    """Refuse tokens that are only the starts of classes. `best` has each row's first token, and `listed` has all."""
    mapped, known = NameIndex(label_map), NameIndex(classes)
    answered = {known.find(token) for token in best.unique()}
    never_whole = [name for index, name in enumerate(classes) if index not in answered]

    def started_by(token: str, names: Sequence[str]) -> list[str]:
        is_open = len(folded(token)) > 1 and mapped.find(token) is None
        return [name for name in names if is_open and folded(name).startswith(folded(token))]

    starts = sorted({tidy(token) for token in best.unique() if started_by(token, never_whole)})
    if starts:
        cut = sorted({name for token in starts for name in started_by(token, never_whole)})
        fact = f"has first tokens that are only the start of a class: {listing(starts)} for {listing(cut)}"
        if any(started_by(token, classes)[1:] for token in starts):
            raise BadValue(column, None, f"{fact}. So one token does not tell these classes apart", BY_ANSWER)
        fitting = {tidy(token): started_by(token, classes) for token in sorted(listed)}
        pairs = [f"{token}={names[0]}" for token, names in fitting.items() if len(names) == 1 and names[0] in cut]
        readings: dict[str, Options] = {
            "If each stands for that class:": {"--label-map": pairs},
            "If they start other words, and are wrong answers:": {"--label-map": [f"{token}=" for token in starts]},
        }
        raise UnclearValue(column, fact, readings)
    strays = [token for token in best.unique().sort() if known.find(token) is None and mapped.find(token) is None]
    if len(best) >= ENOUGH and best.is_in(strays).sum() > MOST_STRAYS * len(best):
        raise BadValue(column, None, f"has first tokens that match no class, such as {listing(strays, 3)}", BY_ANSWER)
