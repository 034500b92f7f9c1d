"""Columns that hold the model's own decisions. Taken for the truth, they would make any model look perfect."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import polars as pl

from auditor.core.settings import Columns
from auditor.data.columns.answers import as_answers
from auditor.data.columns.score_scale import ENOUGH
from auditor.data.columns.scores import ScoreReader
from auditor.data.files.nested import Header
from auditor.data.files.values import BadValue

_PREDICTED = re.compile(r"\b(y?preds?|pred(ict|label|class)\w*|y ?hat|suggest\w*|argmax)\b")
_BY_A_MODEL = re.compile(
    r"\b(model\w*|classifier|clf|llm|gpt\w*|ai|ml|bot|auto|automat(ed|ic)|infer(red|ence)|guess\w*|answers?|decisions?|"
    r"outputs?|response|completion)\b"
)
_BY_PEOPLE = re.compile(
    r"\b(true|truth|gold|actual|correct|expected|human|manual|annot|verified|review|moderator|expert|responses)"
)
MECHANICAL_TURK = "Answer."
"""What its workers' columns start with."""


def is_named_for_decisions(name: str) -> bool:
    """
    >>> [is_named_for_decisions(each) for each in ("predictedLabel", "llm.label", "gold_answer", "fulfillment_type")]
    [True, True, False, False]
    """
    return bool(_PREDICTED.search(_words(name)) or (_BY_A_MODEL.search(_words(name)) and not is_named_for_people(name)))


def is_named_for_people(name: str) -> bool:
    return bool(_BY_PEOPLE.search(_words(name)))


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name.removeprefix(MECHANICAL_TURK)).casefold()


class ModelColumns:
    """Tells them by their names, and by whether their first rows follow the scores or the logged answers."""

    def __init__(self, header: Header, chosen: dict[str, str], options: Columns) -> None:
        self._header, self._chosen, self._options = header, chosen, options

    def __contains__(self, name: str) -> bool:
        return is_named_for_decisions(name) or self._header.is_scored(name) or self._follows_the_model(name)

    def without(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self]

    @cached_property
    def _decisions(self) -> list[pl.Series]:
        """Of two classes, the margin stands for the decisions at every threshold."""
        header, found = self._header, list[pl.Series]()
        with suppress(BadValue):  # it is told when the rows are read
            logged = [self._chosen[role] for role in ("answer", "prediction") if role in self._chosen]
            found += map(as_answers, header.samples(logged))
            if "logits" in self._chosen:
                scores = header.samples(header.split(self._chosen["logits"]))
                logits = ScoreReader(scores, (), self._options, ()).read(scores)
                found.append(pl.Series(logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits.argmax(axis=1)))
        return found

    def _follows_the_model(self, name: str) -> bool:
        with suppress(BadValue):
            return any(_follows(as_answers(self._header.samples([name])[0]), each) for each in self._decisions)
        return False


def _follows(values: pl.Series, decisions: pl.Series) -> bool:
    """Whether the values are the decisions under any names, or lie on the two sides of one cut of a margin."""
    shared = min(len(values), len(decisions))
    rows = pl.DataFrame({"value": values.head(shared), "decision": decisions.head(shared)}).drop_nulls()
    if rows.height < ENOUGH or (kinds := rows["value"].n_unique()) < 2:
        return False
    if decisions.dtype.is_float():
        return len(rows.sort("decision")["value"].rle()) == 2
    return kinds == rows["decision"].n_unique() == rows.n_unique()
