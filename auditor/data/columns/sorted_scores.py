"""Scores that were sorted by size within each row, as a pipeline returns them, and then lost their names."""

import numpy as np

from auditor.core.errors import InputError
from auditor.core.records.rows import Rows
from auditor.data.columns.score_scale import ENOUGH
from auditor.data.files.dataset import Dataset


class ScoreOrder:
    """A model that always answers one class still puts the others in any order, so this takes three classes."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, unnamed = dataset, dataset.scores and not dataset.scores.classes
        self._ways = {"fall": np.less_equal, "rise": np.greater_equal} if unnamed else {}
        self._telling: set[bytes] = set()  # some different rows, each with three different scores

    def add(self, rows: Rows) -> None:
        if self._ways and rows.logits is not None:
            steps = np.diff(rows.logits, axis=1)
            self._ways = {way: holds for way, holds in self._ways.items() if holds(steps, 0).all()}
            if self._ways and len(self._telling) < ENOUGH:
                self._telling |= {row.tobytes() for row in rows.logits[(steps != 0).sum(axis=1) > 1]}

    def refuse_sorted(self) -> None:
        if self._ways and len(self._telling) >= ENOUGH:
            file, column = self._dataset.name, self._dataset.columns["logits"]
            raise InputError(
                f'{file}: the scores in "{column}" {next(iter(self._ways))} from first to last in every row, so they '
                "seem to have "
                "been sorted, and to have lost their classes' names. Log them with their names, as a pipeline returns "
                "them, or in the order of the classes."
            )
