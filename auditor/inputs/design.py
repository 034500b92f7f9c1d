"""How the audited rows were chosen for labelling, as a weight for each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.dataset.label_file import bad_weight, usable_weights
from auditor.errors import InputError
from auditor.inputs.joined import JoinedLabels
from auditor.inputs.keys import combined, random_shares, shared_rows
from auditor.inputs.labelled import LabelledDataset
from auditor.inputs.survey import SurveyedDataset
from auditor.phrases import count
from auditor.records.rates import RowWeights
from auditor.records.rows import UNLABELLED, Array
from auditor.records.sample import SampleMark


@dataclass(frozen=True)
class Design:
    weights: Array | None = None  # None if nothing was declared; NaN where a row without a label has no known weight
    blanks: int = 0
    bare_strata: Sequence[tuple[str, int]] = ()


def read_design(data: LabelledDataset, *, redact: bool) -> Design:
    survey, labelled = data.file.survey, data.labels != UNLABELLED
    blanks = sum(int((~labelled[each.places]).sum()) for each in data.file.joined)
    if rounds := [each for each in data.file.joined if "weight" in each.file.rows]:
        return _of_samples(rounds, labelled)
    if survey.weights is not None:
        return Design(_checked(data.file, survey.weights, labelled), blanks)
    if "stratum" not in survey.columns:
        return Design(None, blanks)
    strata, names = survey.columns["stratum"].codes + 1, ["(empty)", *survey.columns["stratum"].values]
    names = ["(withheld)"] * len(names) if redact else names
    rows, with_label = np.bincount(strata), np.bincount(strata, labelled)
    bare = [(names[place], int(rows[place])) for place in np.flatnonzero((rows > 0) & (with_label == 0))]
    return Design((rows / np.where(with_label > 0, with_label, np.nan))[strata], blanks, sorted(bare))


def _checked(file: SurveyedDataset, weights: Array, labelled: Array) -> Array:
    usable = usable_weights(weights)
    if (bad := labelled & ~usable).any():
        first = file.row(int(bad.argmax()), embeddings=False).frame.row(0, named=True)
        raise bad_weight(file.name, first["id"], first["weight"], int(bad.sum()))
    return np.where(usable, weights, np.nan)


def _of_samples(files: list[JoinedLabels], labelled: Array) -> Design:
    """A sample stands for the rows that had no label when it was drawn, and each other label for its own row alone.

    So every sample gives a weighting of the whole file. They are averaged, each by its labels (Des Raj, 1956).
    """
    samples: dict[SampleMark | None, list[JoinedLabels]] = defaultdict(list)
    known = labelled.copy()  # the rows that had a label before a sample was drawn
    for each in files:
        samples[each.file.mark].append(each)
        known[each.places] = False
    total, shares, blanks = np.zeros(len(labelled)), 0, 0
    before, taken = -1, known.copy()
    for mark, parts in sorted(samples.items(), key=lambda sample: sample[0].labelled_before if sample[0] else 0):
        if mark and mark.labelled_before > before:
            before, known = mark.labelled_before, taken.copy()
            if before > known.sum():
                raise InputError(
                    f"{parts[0].name} was drawn when {count(before, 'row')} had a label, and only {known.sum():,} of "
                    "them have one now. Give their files with --labels too."
                )
        weights = np.full(len(labelled), np.nan)
        for each in parts:
            weights[each.places] = each.file.rows["weight"].to_numpy()
        answered = labelled & np.isfinite(weights)
        drawn = mark.drawn if mark else len(np.unique(np.concatenate([each.places for each in parts])))
        if size := int(answered.sum()):  # the rows that were left blank pass their weight to the others
            total += size * np.where(known, 1, np.where(answered, weights * drawn / size, 0))
        shares, blanks, taken = shares + size, blanks + drawn - size, taken | answered
    weights = total / shares if shares else np.ones(len(labelled))
    return Design(np.where(labelled, np.where(weights > 0, weights, 1), np.nan), blanks)


def row_weights(keys: Array, labels: Array, weights: Array | None, *, same_rows: bool) -> RowWeights:
    """With `same_rows`, equal keys mean a repeated row. Without a design or repeats, this takes no memory."""
    everywhere = np.broadcast_to(True, len(keys))
    own, fair = np.broadcast_to(1.0, len(keys)), everywhere
    if weights is not None and np.isfinite(weights).any():
        own, fair = weights, random_shares(keys, "fair") * np.nanmax(weights) < weights
    repeated = np.flatnonzero(shared_rows(keys) & (labels != UNLABELLED)) if same_rows else np.empty(0, np.int64)
    if not len(repeated):
        return RowWeights(own, own, everywhere, fair)
    _, firsts, groups = np.unique(combined(keys[repeated], labels[repeated]), return_index=True, return_inverse=True)
    summed, first = own.copy(), everywhere.copy()
    summed[repeated], first[repeated] = np.bincount(groups, own[repeated])[groups], False
    first[repeated[firsts]] = True
    return RowWeights(own, summed, first, fair)
