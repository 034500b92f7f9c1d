"""Scores that were sorted by size within each row, as a pipeline returns them, and then lost their names."""

import numpy as np

from auditor.dataset.scores import ENOUGH
from auditor.errors import InputError
from auditor.records.rows import Array


class ScoreOrder:
    """A model that always answers one class still puts the others in any order, so this takes three classes."""

    def __init__(self) -> None:
        self._ways = {"fall": np.less_equal, "rise": np.greater_equal}
        self._telling = 0  # rows with three different scores

    def add(self, logits: Array) -> None:
        if self._ways:
            steps = np.diff(logits, axis=1)
            self._ways = {way: holds for way, holds in self._ways.items() if holds(steps, 0).all()}
            self._telling += int(((steps != 0).sum(axis=1) > 1).sum())

    def refuse_sorted(self, keys: Array, file: str, column: str) -> None:
        """`keys` tell equal rows of scores apart."""
        if self._ways and self._telling >= ENOUGH and len(np.unique(keys)) >= ENOUGH:
            raise InputError(
                f'{file}: the scores in "{column}" {next(iter(self._ways))} from first to last in every row, so they '
                "seem to have "
                "been sorted, and to have lost their classes' names. Log them with their names, as a pipeline returns "
                "them, or in the order of the classes."
            )
