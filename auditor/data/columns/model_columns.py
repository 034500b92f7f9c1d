"""Recognizes columns of the model's own predictions. Taken for the truth, they would make any model look perfect."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import polars as pl

from auditor.core.settings import Columns
from auditor.data.columns.answers import as_answers
from auditor.data.columns.score_scale import ENOUGH_ROWS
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
"""What the columns of Mechanical Turk's workers start with."""


def is_named_for_predictions(name: str) -> bool:
    """Return whether a column's name suggests that a model wrote it.

    >>> [is_named_for_predictions(name) for name in ("predictedLabel", "llm.label", "gold_answer", "fulfillment_type")]
    [True, True, False, False]
    """
    words = _spaced_words(name)
    return bool(_PREDICTED.search(words) or (_BY_A_MODEL.search(words) and not is_named_for_people(name)))


def looks_predicted(name: str, header: Header) -> bool:
    """Return whether a column's name, or a score beside it, shows that a model wrote it. No value is compared."""
    return is_named_for_predictions(name) or header.is_scored(name)


def is_named_for_people(name: str) -> bool:
    return bool(_BY_PEOPLE.search(_spaced_words(name)))


def _spaced_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name.removeprefix(MECHANICAL_TURK)).casefold()


class ModelColumns:
    """The columns that are named for predictions, or whose first rows follow the scores or the logged predictions."""

    def __init__(self, header: Header, chosen: dict[str, str], options: Columns) -> None:
        self._header, self._chosen, self._options = header, chosen, options

    def __contains__(self, name: str) -> bool:
        return looks_predicted(name, self._header) or self._follows_the_model(name)

    def without(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self]

    @cached_property
    def _predictions(self) -> list[pl.Series]:
        """The model's predictions for the first rows. For two classes, the margin stands for those at any threshold."""
        header, predictions = self._header, list[pl.Series]()
        with suppress(BadValue):  # it is reported when the rows are read
            logged = [self._chosen[role] for role in ("answer", "prediction") if role in self._chosen]
            predictions += map(as_answers, header.first_values(logged))
            if "logits" in self._chosen:
                scores = header.first_values(header.split(self._chosen["logits"]))
                logits = ScoreReader(scores, (), self._options, ()).read(scores)
                predicted = logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits.argmax(axis=1)
                predictions.append(pl.Series(predicted))
        return predictions

    def _follows_the_model(self, name: str) -> bool:
        with suppress(BadValue):
            return any(
                _mirrors_predictions(as_answers(self._header.first_values([name])[0]), logged)
                for logged in self._predictions
            )
        return False


def _mirrors_predictions(values: pl.Series, predictions: pl.Series) -> bool:
    """Return whether the values are the predictions under any names, or the two sides of a threshold on a margin."""
    length = min(len(values), len(predictions))
    rows = pl.DataFrame({"value": values.head(length), "prediction": predictions.head(length)}).drop_nulls()
    if rows.height < ENOUGH_ROWS or (n_values := rows["value"].n_unique()) < 2:
        return False
    if predictions.dtype.is_float():
        return len(rows.sort("prediction")["value"].rle()) == 2
    return n_values == rows["prediction"].n_unique() == rows.n_unique()
