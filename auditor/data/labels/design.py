"""How the audited rows were chosen for labelling, as a weight for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from auditor.core.errors import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.keys import combined, random_shares, shared_rows
from auditor.data.labelled import LabelledFile
from auditor.data.labels.label_file import bad_weight, usable_weights
from auditor.data.labels.rounds import Round, labelled_before, reached_rows, read_rounds, sheet_order
from auditor.data.survey import DataFile

NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Design:
    weights: Array | None = None
    """None if nothing was declared. It is NaN where a row's weight is not known, and 0 for a label that came late."""
    missing: Array | None = None
    """The rows that somebody was to label, and whose class is not known. They may be the hard ones."""
    deleted: int = 0  # more such rows, which were taken out of their sheet
    deleted_weight: float = 0
    blanks: int = 0  # all rows that were sent for labelling and have no label, the harmless ones too
    later_round: bool = False  # rows were drawn for labelling after others had their labels
    sheet_progress: float = 1  # the share of the latest sheet that the labellers have reached
    bare_strata: Sequence[tuple[str, int]] = ()


def read_design(data: LabelledFile) -> Design:
    labelled = data.labels != UNLABELLED
    seen, picked = np.zeros(len(labelled), bool), np.zeros(len(labelled), bool)
    for source in data.sources:
        (picked if source.picked else seen)[source.seen] = True
    picked &= ~seen
    if rounds := read_rounds(data):
        everything = (seen | picked).all()
        design = Design(np.ones(len(seen)), seen | picked) if everything else _of_rounds(rounds, data, picked)
        after_others = any(each.labelled_before for each in rounds)
        design = replace(design, later_round=after_others or len(rounds) > 1)
    elif picked.any() and (seen | picked).all():
        design = Design(None, seen | picked)
    else:
        design = _without_picked(_declared(data, seen), picked & labelled)
    assert design.missing is not None
    missing = design.missing & ~labelled
    blanks = design.blanks + int((missing & (data.rejected == UNLABELLED)).sum())
    return replace(design, missing=missing, blanks=blanks)


def _declared(data: LabelledFile, seen: Array) -> Design:
    survey, sent = data.survey, _sent(data, seen)
    if survey.weights is not None:
        return _of_weights(_checked(data.file, survey.weights, seen & (data.labels != UNLABELLED)), sent, data)
    return _of_strata(data, sent) if "stratum" in survey.columns else Design(None, sent)


def _without_picked(design: Design, picked: Array) -> Design:
    """A picked row gets the weight 0, unless the design had sent it for labelling too."""
    assert design.missing is not None
    if not (late := picked & ~design.missing).any():
        return design
    weights = np.where(design.missing, 1.0, np.nan) if design.weights is None else design.weights
    return replace(design, weights=np.where(late, 0, weights))


def _sent(data: LabelledFile, seen: Array) -> Array:
    """The rows that were sent for labelling. A file that lists all of the data, and labels under half, sent none."""
    sent = seen.copy()
    for file, source in zip(data.file.joined, data.sources[1:], strict=True):
        if not source.picked and (len(file.places) < len(seen) or 2 * len(source.seen) > len(seen)):
            sent[file.places] = True
    return sent


def _checked(file: DataFile, weights: Array, labelled: Array) -> Array:
    usable = usable_weights(weights)
    if (bad := labelled & ~usable).any():
        first = file.row(int(bad.argmax()), embeddings=False).frame.row(0, named=True)
        raise bad_weight(file.name, first["id"], first["weight"], int(bad.sum()))
    return np.where(usable, weights, np.nan)


def _of_weights(weights: Array, sent: Array, data: LabelledFile) -> Design:
    """Either every row of the whole file has the weight that it would have had, or only the drawn rows have one."""
    known = np.isfinite(weights)
    if known.all() and weights[sent].sum() <= 2 * len(weights):
        return Design(weights, sent)
    drawn = np.flatnonzero(known)
    reached = reached_rows(np.argsort(sheet_order(data.keys[drawn])), sent[drawn])
    sent[drawn[reached]] = True
    typical = weights[drawn].mean() if len(drawn) else 1
    return Design(
        np.where(sent & ~known, typical, weights),
        sent,
        blanks=int((~reached).sum()),
        sheet_progress=float(reached.mean()) if reached.any() else 1,
    )


def _of_strata(data: LabelledFile, sent: Array) -> Design:
    column = data.survey.columns["stratum"]
    strata, names = column.codes + 1, ["(empty)", *column.values]
    names = data.file.disclosure.quote(names, ["(withheld)"] * len(names))
    rows, drawn = np.bincount(strata), np.bincount(strata, sent)
    if (drawn >= NEARLY_ALL * rows).all():
        raise InputError(
            f"{data.file.name}: {'every' if sent.all() else 'nearly every'} row has a label, so it does not show how "
            "large each stratum is. Give the whole file, with the rows that were not drawn, or a --weight-column. "
            "If this is the whole file, leave out --stratum-column."
        )
    with_label = np.bincount(strata, sent & ((data.labels != UNLABELLED) | (data.rejected != UNLABELLED)))
    bare = [(names[place], int(rows[place])) for place in np.flatnonzero((rows > 0) & (with_label == 0))]
    return Design((rows / np.where(with_label > 0, drawn, np.nan))[strata], sent, bare_strata=sorted(bare))


def _of_rounds(rounds: list[Round], data: LabelledFile, picked: Array) -> Design:
    """A sample stands for the rows that had no label when it was drawn, and each label of that time for its own row.

    So every sample gives a weighting of the whole file. They are averaged, each by its rows (Des Raj, 1956). A label
    that is part of no weighting came later by another route, and gets the weight 0.
    """
    placed = [(each, known) for each in rounds if (known := labelled_before(each, rounds, data)) is not None]
    if not placed:
        first = rounds[0]
        assert first.mark
        raise InputError(
            f"{first.name} was drawn when {count(first.mark.labelled_before, 'row')} had a label. Other rows have one "
            "now, and which of them came later cannot be told. Give the later labels in a file of their own with "
            "--labels, or draw another sample with all of today's labels."
        )
    labelled, sizes = data.labels != UNLABELLED, np.array([len(each.rows) + each.deleted for each, _ in placed])
    weights, reached, deleted_weight = np.zeros(len(labelled)), np.zeros(len(labelled), bool), 0.0
    for (each, known), share in zip(placed, sizes / max(sizes.sum(), 1), strict=True):
        weights[known] += share
        weights[each.rows] += share * each.weights * ~known[each.rows]
        reached[each.rows] = True
        deleted_weight += share * each.deleted * each.weights.mean() if each.deleted else 0
    if not sizes.any():  # nobody has begun the sheet
        weights[labelled & ~picked] = 1
    begun = [each for each, _ in placed if len(each.rows)]
    return Design(
        np.where(labelled | reached, weights, np.nan),
        reached,
        deleted=sum(each.deleted for each, _ in placed),
        deleted_weight=deleted_weight,
        blanks=sum(each.drawn - len(each.rows) for each, _ in placed),
        sheet_progress=max(begun, key=lambda each: each.labelled_before).progress if begun else 1,
    )


def row_weights(keys: Array, labels: Array, design: Design, *, same_rows: bool) -> dict[str, Array]:
    """Returns columns of the row table, which take no memory where there is neither a design nor a repeat.

    With `same_rows`, equal keys mean a repeated row. Rows of one text and label count as one of their summed weight.
    """
    everywhere = np.broadcast_to(True, len(keys))
    own, uniform, weights = np.broadcast_to(1.0, len(keys)), everywhere, design.weights
    if weights is not None and np.isfinite(weights).any():
        own, uniform = weights, random_shares(keys, "fair") * np.nanmax(weights) < weights
    summed, first = own, everywhere
    if same_rows and len(repeated := np.flatnonzero(shared_rows(keys) & (labels != UNLABELLED) & (own > 0))):
        pairs = combined(keys[repeated], labels[repeated])
        _, firsts, groups = np.unique(pairs, return_index=True, return_inverse=True)
        summed, first = own.copy(), everywhere.copy()
        summed[repeated], first[repeated] = np.bincount(groups, own[repeated])[groups], False
        first[repeated[firsts]] = True
    return {
        "design_weight": own,
        "repeat_weight": summed,
        "first_repeat": first,
        "in_uniform_subsample": uniform,
        "label_missing": np.broadcast_to(False, len(keys)) if design.missing is None else design.missing,
    }
