"""Sheets of weighted rows: which of their rows the labellers reached, and which rows of the file each stands for."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, combinations, islice

import numpy as np

from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import Array
from auditor.core.records.sample import SampleMark
from auditor.data.keys import uniform_draws
from auditor.data.labels.records import MatchedSource

MAX_UNIONS, MAX_GROUPS = 2**12, 64


@dataclass(frozen=True)
class Round:
    """One sample, which may have come back in several files."""

    name: str
    mark: SampleMark | None  # None for weights of the user's own
    sources: list[int]  # the indices of its files in the table
    rows: Array  # those that the labellers reached
    weights: Array  # of those rows, scaled up for the rows that were not reached
    drawn: int
    deleted: int  # rows that were reached, and are in none of its files

    @property
    def n_labelled_before(self) -> int:
        """The number of rows that had a label when this sample was drawn."""
        return self.mark.labelled_before if self.mark else 0

    @property
    def progress(self) -> float:
        """The share of the drawn rows that the labellers have reached."""
        return (len(self.rows) + self.deleted) / self.drawn


def sheet_order(keys: Array) -> Array:
    """Return the random order in which a sheet lists these rows."""
    return np.argsort(uniform_draws(keys, "order"))


def reached_mask(positions: Array, attempted: Array) -> Array:
    """Mark the rows up to the last attempted one. Sheets are shuffled, so later rows are missing at random."""
    return np.asarray(positions <= positions[attempted].max(initial=-1))


def read_rounds(sources: list[MatchedSource], keys: Array) -> list[Round]:
    """Return the weighted sources, grouped by the sample that they belong to."""
    indices = defaultdict[SampleMark | None, list[int]](list)
    for index, source in enumerate(sources):
        if source.records.weight is not None:
            indices[source.records.source.mark].append(index)
    return [_read_round(each, [sources[index] for index in each], keys) for each in indices.values()]


def _read_round(indices: list[int], sheets: list[MatchedSource], keys: Array) -> Round:
    name, _, mark = sheets[0].records.source
    rows, firsts = np.unique(np.concatenate([sheet.records.row for sheet in sheets]), return_index=True)
    drawn = max(mark.drawn if mark else 0, len(rows))
    if sheets[0].records.position is not None:
        positions = np.concatenate([np.asarray(sheet.records.position) for sheet in sheets])[firsts]
    elif drawn == len(rows):
        positions = np.argsort(sheet_order(keys[rows]))
    else:  # the order cannot be told, so no row is known to lie past the last attempted one
        positions = np.full(len(rows), drawn - 1)
    reached = reached_mask(positions, np.isin(rows, np.concatenate([sheet.attempted_rows for sheet in sheets])))
    size = max(int(positions[reached].max(initial=-1)) + 1, int(reached.sum()))
    weights = np.concatenate([np.asarray(sheet.records.weight) for sheet in sheets])[firsts][reached]
    if size:
        typical = np.nanmean(weights) if np.isfinite(weights).any() else 1  # a blank row may have lost its weight
        weights = np.nan_to_num(weights, nan=typical) * drawn / size
    return Round(name, mark, indices, rows[reached], weights, drawn, deleted=size - int(reached.sum()))


def labelled_before(sample: Round, rounds: list[Round], sources: list[MatchedSource], keys: Array) -> Array | None:
    """Mark the rows that had a label when the sample was drawn, or return None if that cannot be told.

    A sheet stores only the number and a hash of those rows, so unions of the other sources are tried, largest first.
    """
    had_label = np.zeros(len(keys), bool)
    if sample.mark and not sample.n_labelled_before:
        return had_label
    in_rounds = {source for each in rounds for source in each.sources}
    groups = [[source] for source in range(len(sources)) if source not in in_rounds]
    groups += [each.sources for each in rounds if each.n_labelled_before < sample.n_labelled_before]
    bits = [1 << index for index in range(min(len(groups), MAX_GROUPS))]
    labelled_by = np.zeros(len(keys), np.uint64)  # a bit for each group that labels the row
    for bit, group in zip(bits, groups, strict=False):
        for source in group:
            labelled_by[sources[source].labelled_rows] |= np.uint64(bit)
    candidates = np.flatnonzero(labelled_by)
    if sample.mark is None:
        return labelled_by > 0 if _stands_for_the_rest(sample, len(keys), len(candidates)) else had_label
    if sample.n_labelled_before > len(candidates):
        raise InputError(
            "earlier_labels_missing",
            f"{sample.name} was drawn when {count(sample.n_labelled_before, 'row')} had a label, and only "
            f"{len(candidates):,} of them have one now. Give their files with --labels too.",
        )
    patterns, pattern_of_row, sizes = np.unique(labelled_by[candidates], return_inverse=True, return_counts=True)
    hashes = np.zeros(len(patterns), np.uint64)
    np.add.at(hashes, pattern_of_row, keys[candidates])
    unions = chain.from_iterable(combinations(bits, size) for size in range(len(bits), 0, -1))
    for union in islice(unions, MAX_UNIONS):
        inside = patterns & np.uint64(sum(union)) > 0
        has_same_hash = sample.mark.labelled_texts in (None, f"{hashes[inside].sum():016x}")
        if sizes[inside].sum() == sample.n_labelled_before and has_same_hash:
            had_label[candidates[inside[pattern_of_row]]] = True
            return had_label
    return None


def _stands_for_the_rest(sample: Round, rows: int, labelled_elsewhere: int) -> bool:
    """Return whether the sum of the user's own weights shows that they were drawn from the unlabelled rows."""
    total, rest = sample.weights.sum(), rows - labelled_elsewhere
    return bool(abs(total - rest) <= min(abs(total - rows), rest / 4))
