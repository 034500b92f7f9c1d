"""Sheets of weighted rows: which of their rows the labellers reached, and which rows of the file each stands for."""

from itertools import chain, combinations, islice

import numpy as np

from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.keys import uniform_draws
from auditor.data.labels.records import MatchedSource

MAX_UNIONS, MAX_GROUPS = 2**12, 64


class Round:
    """One sample, which may have come back in several files, and the rows of it that the labellers reached."""

    def __init__(self, sheets: list[MatchedSource], keys: Array) -> None:
        self.sheets = sheets
        self.name, _, self.mark = sheets[0].records.source  # weights of the user's own have no mark
        self.n_labelled_before = self.mark.labelled_before if self.mark else 0  # when the sample was drawn
        rows, firsts = np.unique(np.concatenate([sheet.records.row for sheet in sheets]), return_index=True)
        self.drawn = max(self.mark.drawn if self.mark else 0, len(rows))
        if sheets[0].records.position is not None:
            positions = np.concatenate([np.asarray(sheet.records.position) for sheet in sheets])[firsts]
        elif self.drawn == len(rows):
            positions = np.argsort(sheet_order(keys[rows]))
        else:  # the order cannot be told, so no row is known to lie past the last attempted one
            positions = np.full(len(rows), self.drawn - 1)
        reached = reached_mask(positions, np.isin(rows, np.concatenate([sheet.attempted_rows for sheet in sheets])))
        self.rows = rows[reached]
        self.n_reached = max(int(positions[reached].max(initial=-1)) + 1, len(self.rows))
        self.deleted = self.n_reached - len(self.rows)  # rows that were reached, and are in none of its files
        self.weights = np.concatenate([np.asarray(sheet.records.weight) for sheet in sheets])[firsts][reached]
        if self.n_reached:  # scale up for the rows that were not reached. A blank row may have lost its weight.
            typical = np.nanmean(self.weights) if np.isfinite(self.weights).any() else 1
            self.weights = np.nan_to_num(self.weights, nan=typical) * self.drawn / self.n_reached


def sheet_order(keys: Array) -> Array:
    """Return the random order in which a sheet lists these rows."""
    return np.argsort(uniform_draws(keys, "order"))


def reached_mask(positions: Array, attempted: Array) -> Array:
    """Mark the rows up to the last attempted one. Sheets are shuffled, so later rows are missing at random."""
    return np.asarray(positions <= positions[attempted].max(initial=-1))


def labelled_before(sample: Round, rounds: list[Round], sources: list[MatchedSource], keys: Array) -> Array | None:
    """Mark the rows that had a label when the sample was drawn, or return None if that cannot be told.

    A sheet stores only the number and a hash of those rows, so unions of the other sources are tried, largest first.
    """
    had_label = np.zeros(len(keys), bool)
    if sample.mark and not sample.n_labelled_before:
        return had_label
    groups = [[source] for source in sources if source.records.weight is None]
    groups += [each.sheets for each in rounds if each.n_labelled_before < sample.n_labelled_before]
    bits = [1 << index for index in range(min(len(groups), MAX_GROUPS))]
    labelled_by = np.zeros(len(keys), np.uint64)  # a bit for each group that labels the row
    for bit, group in zip(bits, groups, strict=False):
        for source in group:
            labelled_by[source.records.row[source.labels != UNLABELLED]] |= np.uint64(bit)
    candidates = np.flatnonzero(labelled_by)
    if sample.mark is None:  # the sum of the user's own weights shows from which rows they were drawn
        total, unlabelled = sample.weights.sum(), len(keys) - len(candidates)
        stands_for_unlabelled = abs(total - unlabelled) <= min(abs(total - len(keys)), unlabelled / 4)
        return labelled_by > 0 if stands_for_unlabelled else had_label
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
