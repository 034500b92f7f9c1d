"""The audited file, with what only the whole of it shows: each row's weight, and which rows repeat others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.records.rows import SLICE, TRUSTED, UNLABELLED, Array
from auditor.core.settings import RunPlan
from auditor.data.keys import among, combined_keys, first_rows, logit_keys, shared_rows
from auditor.data.labelled import LabelledFile, logged_predictions
from auditor.data.labels.design import Design, row_weights
from auditor.data.labels.recheck import weigh_recheck
from auditor.data.labels.resolve import weigh
from auditor.data.limits import require_requirement_count
from auditor.data.near_duplicates.search import NearSearch
from auditor.data.survey import CodedColumn, DataFile
from auditor.data.texts import joined_texts
from auditor.runner.baseline.base import BaseBaseline
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.predict import class_column
from auditor.runner.task import task_of
from auditor.stats.counts import Burst, Repetition
from auditor.stats.significance import increase_p_value
from auditor.stats.table import DISTINCT_IN

BURST_SHARE, BURST_RISE, BURST_ROWS = 0.05, 5, 5
BURST_LEVEL = 0.001
"""The significance level of a rise, so that a common text which the calibration rows happen to lack is no burst."""
DISTINCT_LOGITS_SHARE = 0.9
"""Without a baseline, a vector of logits is a burst only if the other rows' logits are this distinct."""
LOGIT_VECTORS_PER_CLASS = 10
"""With no more distinct logits than this, the log holds only predictions, and a frequent one is no fallback."""
FIRST_LABELS_ONLY = ("rejected_label", "in_uniform_subsample")


def find_repeats(
    baseline: BaseBaseline, keys: Array, labels: Array, slices: dict[str, Array], bursts: Array | None = None
) -> dict[str, Array]:
    """Return the row table's columns on repeats. `slices` has an integer code for each row's value.

    The rows of `bursts` count as one row with a label and one without: they say nothing of the model or the labels.
    """
    pairs = combined_keys(keys if baseline.sees_repeats else np.arange(len(keys), dtype=np.uint64), labels)
    if bursts is not None:
        pairs[bursts] = labels[bursts] >= 0
    return {
        "key": keys,
        "distinct": first_rows(pairs),
        "duplicate": shared_rows(keys) & baseline.sees_repeats,
        "seen_in_training": among(keys, baseline.reference_keys) & baseline.sees_overlap,
    } | {
        DISTINCT_IN + name.removeprefix(SLICE): first_rows(combined_keys(pairs, codes))
        for name, codes in slices.items()
    }


def calibration_repeats(baseline: BaseBaseline, slices: dict[str, Array]) -> dict[str, Array]:
    """Return the columns of `find_repeats` for the calibration rows. A kept row repeats only another kept one."""
    return find_repeats(baseline, baseline.keys, np.where(baseline.kept, baseline.outcomes.labels, UNLABELLED), slices)


class FoundBursts(NamedTuple):
    repetition: Repetition
    inside: Array  # the rows of all bursts


def find_bursts(file: DataFile, baseline: BaseBaseline | None) -> FoundBursts:
    """Return the texts and logit vectors that fill far more of the file than of the calibration rows.

    Without a baseline, the calibration rows are taken to have had no repeats.
    """
    keys, logits = file.survey.keys, file.survey.logit_keys
    bursts, inside = [], np.zeros(len(keys), bool)
    if file.survey.has_texts or logits is None:
        for rows, before in _frequent_keys(keys, baseline.keys[baseline.kept] if baseline else None):
            text = joined_texts(file.row(int(rows.argmax()), embeddings=False).frame)[0] or ""
            if text or logits is None:  # a row without a text is identified by its logits
                kind: Literal["text", "blank"] = "text" if text.strip() else "blank"
                bursts.append(Burst(kind, int(rows.sum()), before, file.disclosure.quote(text, None)))
                inside |= rows
    if logits is not None:
        earlier = _calibration_logit_keys(baseline) if baseline else None
        for rows, before in _frequent_keys(logits, earlier):
            if (rows & ~inside).sum() >= BURST_SHARE * len(keys) and _is_fallback(file, rows, logits, earlier):
                bursts.append(Burst("logits", int(rows.sum()), before))
                inside |= rows
    return FoundBursts(_repetition(keys, baseline, file.survey.has_texts, bursts), inside)


def _calibration_logit_keys(baseline: BaseBaseline) -> Array:
    logits = baseline.calibration_logits
    return np.concatenate([logit_keys(logits[span]) for span in spans(*logits.shape)])[baseline.kept]


def _frequent_keys(keys: Array, earlier: Array | None) -> Iterator[tuple[Array, int]]:
    """Yield a mask of the rows of each unusually frequent key, largest first, and its count among `earlier`."""
    values, counts = np.unique(keys[shared_rows(keys)], return_counts=True)
    large = np.flatnonzero(counts >= max(BURST_ROWS, BURST_SHARE * len(keys)))
    for index in large[np.argsort(-counts[large], kind="stable")]:
        if earlier is None:
            yield keys == values[index], 0
            continue
        before = int((earlier == values[index]).sum())
        p_value = increase_p_value(*np.array([counts[index], len(keys), before, len(earlier)]))
        if counts[index] / len(keys) >= BURST_RISE * before / len(earlier) and p_value <= BURST_LEVEL:
            yield keys == values[index], before


def _is_fallback(file: DataFile, rows: Array, keys: Array, earlier: Array | None) -> bool:
    """Return whether these rows' equal logits are a fallback value, and not a coincidence of rounding."""
    logits = file.row(int(rows.argmax()), embeddings=False).logits
    assert logits is not None
    if earlier is None and rows.all():
        return True
    if earlier is None and task_of(file.dataset).predicts_no_label(logits):  # which is right for many rows
        return False
    if np.ptp(logits) == 0:  # logits that favour no class are no prediction, however they are rounded
        return True
    if earlier is None:
        return bool(first_rows(keys[~rows]).mean() >= DISTINCT_LOGITS_SHARE)
    return bool(len(np.unique(earlier)) > LOGIT_VECTORS_PER_CLASS * logits.shape[1])


def _repetition(keys: Array, baseline: BaseBaseline | None, has_texts: bool, bursts: Sequence[Burst]) -> Repetition:
    """Return how much the file repeats itself, beside the same share among the calibration rows.

    A larger file has more natural repeats. So if most texts occur once, the share is scaled to the calibration size.
    """
    _, counts = np.unique(keys[shared_rows(keys)], return_counts=True)
    repeats = int((counts - 1).sum())
    singles = len(keys) - int(counts.sum())
    if not (baseline.sees_repeats if baseline else has_texts):
        return Repetition(bursts)
    comparable = repeats / len(keys)
    if singles > len(counts):
        kept = min(1, int(baseline.kept.sum()) / len(keys)) if baseline else 0
        comparable = _repeats_in_sample(counts, kept) / len(keys)
    at_approval = 1 - first_rows(baseline.keys[baseline.kept]).mean() if baseline else 0
    return Repetition(bursts, repeats, at_approval, comparable)


def _repeats_in_sample(counts: Array, kept: float) -> float:
    """Return the repeats to expect if each row is kept with this probability, scaled back to the whole file.

    >>> _repeats_in_sample(np.array([2]), 1), _repeats_in_sample(np.array([2]), 0.5)
    (1.0, 0.5)
    """
    return float((counts * kept - 1 + (1 - kept) ** counts).sum() / kept) if kept else 0.0


@dataclass(frozen=True)
class AuditedFile(LabelledFile):
    bursts: FoundBursts
    design: Design
    weights: dict[str, Array]  # columns of the row table
    logged: CodedColumn | None  # production's predictions
    recheck: "AuditedFile | None" = None  # the same file with the trusted labels, and their design and weights
    near_search: NearSearch | None = None

    @staticmethod
    def of(data: LabelledFile, baseline: BaseBaseline | None, plan: RunPlan) -> "AuditedFile":
        design = weigh(data.resolved, data.file)
        logged, notes = logged_predictions(data, plan)
        require_requirement_count(plan, data.file, len(data.classes))
        same_rows = baseline.sees_overlap and baseline.sees_repeats if baseline else data.survey.has_texts
        weights = row_weights(data.keys, data.labels, design, same_rows=same_rows)
        inherited = data.file, data.classes, data.shown_classes, data.resolved, [*data.notes, *notes]
        audited = AuditedFile(*inherited, find_bursts(data.file, baseline), design, weights, logged)
        if data.trusted is None:
            return audited
        design = weigh_recheck(data, design)
        weights = row_weights(data.keys, data.trusted.labels, design, same_rows=same_rows)
        return replace(
            audited, recheck=replace(audited, resolved=data.trusted.resolved, design=design, weights=weights)
        )

    @property
    def labelled(self) -> int:
        """The number of rows with a label that has a weight."""
        return int(((self.labels != UNLABELLED) & (self.weights["design_weight"] > 0)).sum())

    def repeats(self, baseline: BaseBaseline, numbers: Array | slice = slice(None)) -> dict[str, Array]:
        """Return the columns of `find_repeats` for the rows with these numbers."""
        slices = {name: coded.codes[numbers] for name, coded in self.survey.columns.items() if name.startswith(SLICE)}
        labels = np.where(self.weights["in_uniform_subsample"][numbers], self.labels[numbers], UNLABELLED)
        return find_repeats(baseline, self.keys[numbers], labels, slices, self.bursts.inside[numbers])

    def facts(self, numbers: Array, frame: pl.DataFrame, repeats: dict[str, Array]) -> pl.DataFrame:
        """Return the columns of the row table that scoring does not give. `frame` and `repeats` are of these rows."""
        columns = {"row": numbers.astype(np.int64), "id": frame["id"], **self._label_facts(numbers)}
        if self.recheck:
            trusted = self.recheck._label_facts(numbers)
            columns |= {TRUSTED + name: column for name, column in trusted.items() if name not in FIRST_LABELS_ONLY}
        if self.logged is not None:
            columns["logged_prediction"] = self.logged.of_rows(numbers)
        facts = pl.DataFrame(columns | repeats, nan_to_null=True)
        if self.near_search:
            facts = facts.hstack(self.near_search.columns(numbers))
        return facts.hstack(frame.select(selectors.starts_with(SLICE)).get_columns())

    def _label_facts(self, numbers: Array) -> dict[str, Array | pl.Series]:
        weights = {name: column[numbers] for name, column in self.weights.items()}
        columns: dict[str, Array | pl.Series] = {
            **self.label_columns(numbers).to_dict(),
            "rejected_label": class_column(self.resolved.rejected[numbers], self.shown_classes),
        }
        if self.design.weights is not None:
            columns["weight"] = np.where(self.labels[numbers] == UNLABELLED, np.nan, weights["design_weight"])
        return columns | weights
