"""Sheets of weighted rows: which of their rows the labellers reached, and which rows of the file each stands for."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np

from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import SampleMark, sheet_position
from auditor.data.keys import random_shares
from auditor.data.labelled import LabelledFile
from auditor.data.labels.joined import JoinedLabels

MOST_UNIONS = 2**12


@dataclass(frozen=True)
class Round:
    """One sample, which may have come back in several files."""

    name: str
    mark: SampleMark | None  # None for weights of the user's own
    sources: list[int]  # its files' places in the data's `sources`
    rows: Array  # those that the labellers reached
    weights: Array  # theirs, with the share of the rows that were not reached
    drawn: int
    deleted: int  # rows that were reached, and are in none of its files

    @property
    def labelled_before(self) -> int:
        """The number of rows that had a label when this sample was drawn."""
        return self.mark.labelled_before if self.mark else 0

    @property
    def progress(self) -> float:
        """The share of the drawn rows that the labellers have reached."""
        return (len(self.rows) + self.deleted) / self.drawn


def sheet_order(keys: Array) -> Array:
    """The random order in which a sheet lists these rows."""
    return np.argsort(random_shares(keys, "order"))


def reached_rows(positions: Array, seen: Array) -> Array:
    """The rows up to the last one that somebody saw. Those after it were left for their place alone, by chance."""
    return np.asarray(positions <= positions[seen].max(initial=-1))


def read_rounds(data: LabelledFile) -> list[Round]:
    files: dict[SampleMark | None, dict[int, JoinedLabels]] = defaultdict(dict)
    for source, each in enumerate(data.file.joined, 1):
        if "weight" in each.file.rows:
            files[each.file.mark][source] = each
    return [_round(data, mark, parts) for mark, parts in files.items()]


def _round(data: LabelledFile, mark: SampleMark | None, parts: dict[int, JoinedLabels]) -> Round:
    files = list(parts.values())
    places, weights = (
        np.concatenate(arrays)
        for arrays in zip(*((each.places, each.file.rows["weight"].to_numpy()) for each in files), strict=True)
    )
    rows, first = np.unique(places, return_index=True)
    drawn = max(mark.drawn if mark else 0, len(rows))
    seen = np.isin(rows, np.concatenate([data.sources[source].seen for source in parts]))
    if mark and mark.labelled_texts:
        positions = np.array([sheet_position(text) for each in files for text in each.file.rows["sample"]])[first]
    elif drawn == len(rows):
        positions = np.argsort(sheet_order(data.keys[rows]))
    else:  # the order cannot be told, so no row is known to lie past the last answer
        positions = np.full(len(rows), drawn - 1)
    reached = reached_rows(positions, seen)
    size = max(int(positions[reached].max(initial=-1)) + 1, int(reached.sum()))
    weights = weights[first][reached]
    if size:  # a blank row may have lost its weight
        weights = np.nan_to_num(weights, nan=np.nanmean(weights) if np.isfinite(weights).any() else 1) * drawn / size
    return Round(files[0].name, mark, list(parts), rows[reached], weights, drawn, size - int(reached.sum()))


def labelled_before(sample: Round, rounds: list[Round], data: LabelledFile) -> Array | None:
    """The rows that had a label when the sample was drawn. None if no choice of the files gives just those."""
    own = np.zeros(len(data.labels), bool)
    if sample.mark and not sample.mark.labelled_before:
        return own
    earlier = [each.sources for each in rounds if each.labelled_before < sample.labelled_before]
    in_rounds = {source for each in rounds for source in each.sources}
    groups = [[source] for source in range(len(data.sources)) if source not in in_rounds] + earlier
    givers = np.zeros(len(own), np.uint64)  # a bit for each group that labels the row
    for bit, group in enumerate(groups[:64]):
        for source in group:
            givers[data.sources[source].labelled] |= np.uint64(1 << bit)
    others = np.flatnonzero(givers)
    if sample.mark is None:
        return givers > 0 if _stands_for_the_rest(sample, len(own), len(others)) else own
    if sample.mark.labelled_before > len(others):
        raise InputError(
            f"{sample.name} was drawn when {count(sample.mark.labelled_before, 'row')} had a label, and only "
            f"{len(others):,} of them have one now. Give their files with --labels too."
        )
    kinds, kind_of, sizes = np.unique(givers[others], return_inverse=True, return_counts=True)
    hashes = np.zeros(len(kinds), np.uint64)
    np.add.at(hashes, kind_of, data.keys[others])
    bits = [1 << bit for bit in range(len(groups[:64]))]
    unions = chain.from_iterable(combinations(bits, size) for size in range(len(bits), 0, -1))
    for union in islice(unions, MOST_UNIONS):
        inside = kinds & np.uint64(sum(union)) > 0
        texts = f"{hashes[inside].sum():016x}"
        if sizes[inside].sum() == sample.mark.labelled_before and sample.mark.labelled_texts in (None, texts):
            own[others[inside[kind_of]]] = True
            return own
    return None


def _stands_for_the_rest(sample: Round, rows: int, labelled_elsewhere: int) -> bool:
    """Weights of the user's own do not say what they were drawn from, but their sum does."""
    total, rest = sample.weights.sum(), rows - labelled_elsewhere
    return bool(abs(total - rest) <= min(abs(total - rows), rest / 4))
