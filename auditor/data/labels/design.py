"""The sampling design: how the audited rows were chosen for labelling, as a weight for each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from auditor.core.messages import InputError, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import SampleMark
from auditor.data.keys import combined_keys, shared_rows, texts_hash, uniform_draws
from auditor.data.labels.earlier_votes import ContestedRows
from auditor.data.labels.records import MatchedSource

if TYPE_CHECKING:
    from auditor.data.survey import DataFile

NEARLY_ALL = 0.9
MIN_WEIGHT, MAX_WEIGHT = 1e-12, 1e12  # past these, sums of squares overflow or vanish
MAX_UNIONS, MAX_GROUPS = 2**12, 64


@dataclass(frozen=True)
class Design:
    weights: Array | None = None
    """None if no design was declared. It is NaN where a row's weight is not known, and 0 for a label that came late."""
    missing: Array = field(default_factory=lambda: np.zeros(1, bool))
    """The rows that were sent for labelling. `weigh` keeps those that got no label, which may be the hard ones."""
    deleted: int = 0  # more such rows, which were taken out of their sheet
    deleted_weight: float = 0
    blanks: int = 0  # all rows that were sent for labelling and have no label, the harmless ones too
    later_round: bool = False  # rows were drawn for labelling after others had their labels
    sheet_progress: float = 1  # the share of the latest sheet that the labellers have reached
    unlabelled_strata: Sequence[tuple[str, int]] = ()  # the name and size of each stratum without a label


def checked_weights(weights: Array, labelled: Array, file: str, read_row: Callable[[int], pl.DataFrame]) -> Array:
    """Return the weights with NaN for each unusable one, which is refused in a labelled row."""
    usable = (weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)
    if not (bad := np.flatnonzero(labelled & ~usable)).size:
        return np.where(usable, weights, np.nan)
    row = read_row(int(bad[0])).row(0, named=True)
    has = "no weight" if row["weight"] is None else "the weight $weight"
    others = f", and {len(bad) - 1:,} more have no usable weight" if len(bad) > 1 else ""
    raise InputError(
        "unusable_weight",
        f"{file}: the labelled row $id has {has}{others}. Give each labelled row a number from 1e-12 to 1e12, "
        "such as 12.5: the inverse of its probability of being sampled.",
        id=RowText(row["id"]),
        weight=RowText((row["weight"] or "")[:40]),
    )


def declared_design(
    sources: list[MatchedSource], file: "DataFile", labelled: Array, has_rejection: Array, attempted: Array
) -> Design:
    """Return the design that the data's column of weights or of strata declares, if it has one."""
    survey, sent = file.survey, attempted.copy()
    for source in sources[1:]:  # a file that lists all of the data, and labels under half, has sent no other row
        lists_subset = len(source.records.row) < len(sent)
        mostly_attempted = len(source.attempted_rows) > len(sent) / 2
        if source.records.source.role != "comparison" and (lists_subset or mostly_attempted):
            sent[source.records.row] = True
    if survey.weights is not None:
        used = attempted & labelled
        weights = checked_weights(survey.weights, used, file.name, lambda row: file.row(row, embeddings=False).frame)
        return _design_of_weights(weights, sent, survey.keys)
    if "stratum" in survey.columns:
        return _design_of_strata(file, sent, labelled | has_rejection)
    return Design(None, sent)


def _design_of_weights(weights: Array, sent: Array, keys: Array) -> Design:
    """Return the design of a column that has a weight either for every row, or only for the rows that were drawn."""
    known = np.isfinite(weights)
    if known.all() and weights[sent].sum() <= 2 * len(weights):
        return Design(weights, sent)
    drawn = np.flatnonzero(known)
    reached = reached_mask(np.argsort(sheet_order(keys[drawn])), sent[drawn])
    sent[drawn[reached]] = True
    typical = weights[drawn].mean() if len(drawn) else 1
    progress = float(reached.mean()) if reached.any() else 1
    return Design(
        np.where(sent & ~known, typical, weights), sent, blanks=int((~reached).sum()), sheet_progress=progress
    )


def _design_of_strata(file: "DataFile", sent: Array, judged: Array) -> Design:
    """Return the design in which a row weighs its stratum's size over the number of rows drawn from that."""
    column = file.survey.columns["stratum"]
    strata, names = column.codes + 1, ["(empty)", *column.values]
    names = file.disclosure.quote(names, ["(withheld)"] * len(names))
    sizes, drawn = np.bincount(strata), np.bincount(strata, sent)
    if (drawn >= NEARLY_ALL * sizes).all():
        raise InputError(
            "strata_without_sizes",
            f"{file.name}: {'every' if sent.all() else 'nearly every'} row has a label, so it does not show how "
            "large each stratum is. Give the whole file, with the rows that were not drawn, or a --weight-column. "
            "If this is the whole file, leave out --stratum-column.",
        )
    has_label = np.bincount(strata, sent & judged) > 0
    bare = [(names[index], int(sizes[index])) for index in np.flatnonzero((sizes > 0) & ~has_label)]
    return Design((sizes / np.where(has_label, drawn, np.nan))[strata], sent, unlabelled_strata=sorted(bare))


def design_of_rounds(
    sources: list[MatchedSource], keys: Array, labelled: Array, attempted: Array, picked: Array, own: Array | float = 1
) -> Design:
    """Return the design of the weighted sheets from one or more rounds of sampling.

    A sample stands for the rows that had no label when it was drawn, and each label of that time for its own row.
    So every sample gives a weighting of the whole file. They are averaged, each by its rows (Des Raj, 1956). A label
    that is part of no weighting came later by another route, and gets the weight 0.

    `own` is what a row weighs if it is certain to be drawn. In a recheck that is its first weight, which is 0 for the
    rows that could not be drawn.
    """
    sheets = defaultdict[SampleMark | None, list[MatchedSource]](list)
    for source in sources:
        if source.records.weight is not None:
            sheets[source.records.source.mark].append(source)
    rounds = [Round(files, keys) for files in sheets.values()]
    later_round = len(rounds) > 1 or rounds[0].n_labelled_before > 0
    own = np.broadcast_to(own, len(keys))
    if (attempted | picked)[own > 0].all():
        return Design(np.where(labelled | (own > 0), own, np.nan), own > 0, later_round=later_round)
    masks = [labelled_before(sample, rounds, sources, keys) for sample in rounds]
    samples = [sample for sample, mask in zip(rounds, masks, strict=True) if mask is not None]
    if not samples:
        raise InputError(
            "later_labels_unclear",
            f"{rounds[0].name} was drawn when {count(rounds[0].n_labelled_before, 'row')} had a label. Other rows have "
            "one now, and which of them came later cannot be told. Give the later labels in a file of their own with "
            "--labels, or draw another sample with all of today's labels.",
        )
    earlier_labels = [mask for mask in masks if mask is not None]
    sizes = np.array([sample.n_reached for sample in samples])
    weights, reached, deleted_weight = np.zeros(len(keys)), np.zeros(len(keys), bool), 0.0
    for sample, had_label, share in zip(samples, earlier_labels, sizes / max(sizes.sum(), 1), strict=True):
        weights[had_label] += share * own[had_label]
        weights[sample.rows] += share * sample.weights * ~had_label[sample.rows]
        reached[sample.rows] = True
        reached |= had_label & ~labelled  # a later vote has tied these
        if sample.deleted:
            deleted_weight += share * sample.deleted * sample.weights.mean()
    if not sizes.any():  # nobody has begun the sheet
        weights[labelled & ~picked] = 1
    latest = max((each for each in samples if len(each.rows)), key=lambda each: each.n_labelled_before, default=None)
    return Design(
        np.where(labelled | reached, weights, np.nan),
        reached,
        deleted=sum(sample.deleted for sample in samples),
        deleted_weight=deleted_weight,
        blanks=sum(sample.drawn - len(sample.rows) for sample in samples),
        later_round=later_round,
        sheet_progress=latest.n_reached / latest.drawn if latest else 1,
    )


def row_weights(keys: Array, labels: Array, design: Design, *, same_rows: bool) -> dict[str, Array]:
    """Return the row table's columns of weights, which take no memory where there is neither a design nor a repeat.

    With `same_rows`, equal keys mean a repeated row. Rows of one text and label count as one of their summed weight.
    """
    everywhere = np.broadcast_to(True, len(keys))
    weights, in_subsample = np.broadcast_to(1.0, len(keys)), everywhere
    if design.weights is not None and np.isfinite(design.weights).any():
        weights = design.weights
        in_subsample = uniform_draws(keys, "fair") * np.nanmax(weights) < weights
    summed, is_first = weights, everywhere
    if same_rows and len(repeated := np.flatnonzero(shared_rows(keys) & (labels != UNLABELLED) & (weights > 0))):
        pairs = combined_keys(keys[repeated], labels[repeated])
        _, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
        summed, is_first = weights.copy(), everywhere.copy()
        summed[repeated], is_first[repeated] = np.bincount(groups, weights[repeated])[groups], False
        is_first[repeated[firsts]] = True
    return {
        "design_weight": weights,
        "repeat_weight": summed,
        "first_repeat": is_first,
        "in_uniform_subsample": in_subsample,
        "label_missing": np.broadcast_to(design.missing, len(keys)),
    }


class Round:
    """One sample, which may have come back in several files, and the rows of it that the labellers reached."""

    def __init__(self, sheets: list[MatchedSource], keys: Array) -> None:
        self.sheets = sheets
        source = sheets[0].records.source
        self.name, self.mark = source.name, source.mark  # weights of the user's own have no mark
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
    contested = ContestedRows(sources)
    groups = [[source] for source in sources if source.records.weight is None]
    for sheets in (each.sheets for each in rounds if each.n_labelled_before < sample.n_labelled_before):
        groups += [[sheet] for sheet in sheets] if len(contested.rows) else [sheets]  # a copy may have come later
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
    if sample.n_labelled_before > len(np.union1d(candidates, contested.rows)):
        label = "a trusted label" if sample.mark.is_recheck else "a label"
        raise InputError(
            "earlier_labels_missing",
            f"{sample.name} was drawn when {count(sample.n_labelled_before, 'row')} had {label}, and only "
            f"{len(candidates):,} of them have one now. Give their files with --labels too.",
        )
    candidates = np.setdiff1d(candidates, contested.rows, assume_unique=True)  # another vote may take their label away
    patterns, pattern_of_row, sizes = np.unique(labelled_by[candidates], return_inverse=True, return_counts=True)
    hashes = np.zeros(len(patterns), np.uint64)
    np.add.at(hashes, pattern_of_row, keys[candidates])
    unions = chain.from_iterable(combinations(range(len(bits)), size) for size in range(len(bits), 0, -1))
    for union in islice(unions, MAX_UNIONS):
        inside = patterns & np.uint64(sum(bits[index] for index in union)) > 0
        if not 0 <= (n_contested := sample.n_labelled_before - sizes[inside].sum()) <= len(contested.rows):
            continue
        for rows in contested.labelled([source for index in union for source in groups[index]]):
            has_same_hash = sample.mark.labelled_texts in (None, texts_hash(np.append(hashes[inside], keys[rows])))
            if len(rows) == n_contested and has_same_hash:
                had_label[candidates[inside[pattern_of_row]]] = had_label[rows] = True
                return had_label
    return None
