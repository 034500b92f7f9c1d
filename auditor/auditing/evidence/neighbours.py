"""Finds the neighbours of shown rows, among the classes that each row's reason names."""

from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.evidence.reasons import RowReason
from auditor.core.disclosure import Disclosure
from auditor.core.records.evidence import Neighbour
from auditor.core.records.rows import Array, Encoded
from auditor.data.withheld import ids_hold_text
from auditor.runner.baseline.multi_label import AnyBaseline

NEIGHBOURS = 3


class Sides(NamedTuple):
    neighbours_for: list[Neighbour]
    neighbours_against: list[Neighbour]

    def note(self, reason: RowReason) -> str:
        """Say what the neighbours are about and, for a suspect row, whether the nearest one supports the doubt."""
        if reason.doubt_is_for is None:
            return reason.neighbours_are
        nearest_for, nearest_against = (side[0].distance if side else np.inf for side in self)
        support = "supports the doubt"
        if reason.doubt_is_for != (nearest_for <= nearest_against):
            support = "does not support the doubt, which rests on other evidence"
        return f"{reason.neighbours_are} The nearest neighbour shown {support}.".lstrip()


class ReferenceRows(NamedTuple):
    """A baseline's reference rows, as they may be shown."""

    baseline: AnyBaseline
    labels: pl.Series  # as text
    suspect: Array  # a mask
    disclosure: Disclosure

    def sides(self, encoded: Encoded, reasons: list[RowReason], copied_texts: pl.Series) -> list[Sides]:
        """Return each row's neighbours. `copied_texts` has the text of each row that is also a reference row."""
        searches = [(row, label) for row, reason in enumerate(reasons) for label in (reason.about, *reason.rivals)]
        rows, labels = np.array(searches).T
        nearest = self.baseline.scorer.nearest(encoded.take(rows), labels, NEIGHBOURS)
        reference, quote = self.baseline.reference, self.disclosure.quote
        used = np.setdiff1d(np.append(nearest.same_label_rows, nearest.other_label_rows), [-1])
        with_text_in_id = set(used[ids_hold_text(reference[used]).to_numpy()].tolist())

        def neighbour(row: int, index: int, distance: float) -> Neighbour:
            name, text = reference["id"][index], reference["text"][index]
            return Neighbour(
                id=quote(name, "(withheld)") if index in with_text_in_id else name,
                text=quote(text, None),
                label=self.labels[index],
                distance=distance,
                exact_copy=text is not None and text == copied_texts[row],
                suspect=self.suspect[index],
            )

        def neighbours(search: tuple[int, int], indices: Array, distances: Array) -> list[Neighbour]:
            found = zip(indices[positions[search]].tolist(), distances[positions[search]], strict=True)
            return [neighbour(search[0], index, distance) for index, distance in found if index >= 0]

        positions, sides = {search: position for position, search in enumerate(searches)}, []
        with_label = nearest.same_label_rows, nearest.same_label_distances
        without_label = nearest.other_label_rows, nearest.other_label_distances
        for row, reason in enumerate(reasons):
            of_rivals = _in_turns([neighbours((row, rival), *with_label) for rival in reason.rivals])
            against = of_rivals[:NEIGHBOURS] or neighbours((row, reason.about), *without_label)
            sides.append(Sides(neighbours((row, reason.about), *with_label), against))
        return sides


def _in_turns(by_class: list[list[Neighbour]]) -> list[Neighbour]:
    """Return each class's first neighbour, nearest first, then each one's second, and so on."""
    turns = (sorted(filter(None, turn), key=lambda neighbour: neighbour.distance) for turn in zip_longest(*by_class))
    return list(chain.from_iterable(turns))
