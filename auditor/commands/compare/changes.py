"""Measures the change overall, in each class and in each requirement, from paired rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.checks.rules import is_stability
from auditor.commands.compare.flips import LEVEL, NO_ROWS, Flips
from auditor.commands.compare.pairing import GAINED, LOST, PairedRows
from auditor.commands.compare.requirements import MatchedRule, requirement_changes
from auditor.commands.compare.strata import (
    LABELLED,
    classes_at_stake,
    rows_to_label,
    stratified,
    uncleared_classes,
    with_weights,
)
from auditor.core.records.comparison import ClassChange, ComparisonVerdict, RequirementChange, UnclearedClass
from auditor.core.records.rows import Array
from auditor.stats.rates import finite_or_none
from auditor.stats.significance import holm

MAX_UNREPRESENTED = 0.005
"""A figure is estimated only if the rows that no label stands for are at most this share of the file."""
Columns = dict[str, Array]


class AccuracyChange(NamedTuple):
    p_drop: float
    p_rise: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Changes:
    overall: AccuracyChange | None  # None without labels
    accuracy_change: float | None
    accuracies: tuple[float | None, float | None]
    classes: list[ClassChange]
    regressions: list[ClassChange]  # the classes whose recall dropped significantly
    uncleared: list[UnclearedClass]
    to_label: pl.DataFrame  # in the sheet's order
    skipped: int  # disagreeing rows that were left blank amid a sheet's labels
    requirements: list[RequirementChange]

    def requirements_that_are(self, outcome: str) -> list[RequirementChange]:
        return [change for change in self.requirements if change.outcome == outcome]


def measure_changes(
    paired: PairedRows,
    rules: Sequence[MatchedRule] = (),
    perturbed: Mapping[str, pl.DataFrame] | None = None,
    *,
    maybe_biased: bool = False,
    same_model: bool = False,
) -> Changes:
    """Return every change. `maybe_biased` says that an audit found its labels unrepresentative."""
    at_stake = classes_at_stake(paired)
    unmet = [rule.requirement.label for rule in rules if not rule.is_met]
    strata = sorted({*at_stake, *paired.stratum_classes(unmet)})
    shuffled = stratified(paired.by_stratum_class(strata), strata)
    rows = with_weights(shuffled, maybe_biased=maybe_biased)
    uncleared = uncleared_classes(paired, rows, at_stake)
    requirements = (
        requirement_changes(rules, paired.with_lists(rows), perturbed or {}, same_model=same_model) if rules else []
    )
    at_risk = paired.stratum_classes(change.requirement.label for change in requirements if change.risk)
    to_label = rows_to_label(shuffled, [*(each.label for each in uncleared), *at_risk])
    if not rows["label"].count():
        without_labels = [change for change in requirements if is_stability(change.requirement)]
        return Changes(None, None, (None, None), [], [], uncleared, to_label, 0, without_labels)

    distinct, disagreeing = _distinct_rows(rows), rows.filter("disagree")
    blanks = disagreeing.filter(~LABELLED)
    allowed = MAX_UNREPRESENTED * rows.height
    covers_file, covers_flips = (part["unrepresented"].sum() <= allowed for part in (rows, blanks))
    total = float(rows["weight"].sum()) + float(rows.filter("unrepresented")["base_weight"].sum())
    overall = _overall_change(distinct, disagreeing, total, float(rows["base_weight"].sum()))
    estimate = float(distinct["label_weight"] @ (1.0 * distinct["new_right"] - distinct["old_right"])) / total
    lines, blank_lines = paired.recall_lines(rows, blanks)
    distinct_lines = distinct if lines is rows else _distinct_rows(lines)
    classes = _class_changes(distinct_lines, blank_lines, covers_file=covers_file) if lines.height else []
    regressions = [change for change in classes if change.p_adjusted is not None and change.p_adjusted <= LEVEL]
    regressed = {change.label for change in regressions} - set(paired.removed)
    return Changes(
        overall=overall,
        accuracy_change=float(np.clip(estimate, *overall.interval)) if covers_flips else None,
        accuracies=_shares_right(distinct) if covers_file else (None, None),
        classes=classes,
        regressions=regressions,
        uncleared=[each for each in uncleared if each.label not in regressed],
        to_label=to_label,
        skipped=blanks.filter(pl.col("weight") > 0).height,
        requirements=requirements,
    )


def _distinct_rows(rows: pl.DataFrame) -> Columns:
    """Return the labelled rows, sorted by label. Duplicates become one row with their summed weight."""
    groups = rows.filter(LABELLED).group_by("group", "label", "old_right", "new_right")
    distinct = groups.agg(pl.col("base_weight", "weight", "label_weight").sum(), rows=pl.len()).sort("label", "group")
    return {column.name: column.to_numpy() for column in distinct.drop("group").with_columns(lost=LOST, gained=GAINED)}


def _flips(rows: Columns, weight: str, total: float, largest: float, unknown: Array = NO_ROWS) -> Flips:
    """Return the flips by one column of weights. One more flipped row could weigh as much as any of them."""
    lost, gained = rows[weight][rows["lost"]], rows[weight][rows["gained"]]
    return Flips(lost, gained, total, float(np.concatenate([lost, gained]).max(initial=largest)), unknown)


def _overall_change(rows: Columns, disagreeing: pl.DataFrame, total: float, base_total: float) -> AccuracyChange:
    """Return the strongest conclusion from the labelled rows alone and, if they represent the others, as a sample."""

    def largest(weight: str) -> float:
        return float(disagreeing[weight].to_numpy().max(initial=rows["base_weight"].min()))

    blanks = disagreeing.filter(~LABELLED)
    weightings = [_flips(rows, "base_weight", base_total, largest("base_weight"), blanks["base_weight"].to_numpy())]
    if not blanks["unrepresented"].any():
        skipped = blanks["weight"].to_numpy()
        weightings.append(_flips(rows, "weight", total, largest("merged_max_weight"), skipped[skipped > 0]))
    p_drop, p_rise = min(flips.p_drop for flips in weightings), min(flips.p_rise for flips in weightings)
    low, high = max(flips.interval[0] for flips in weightings), min(flips.interval[1] for flips in weightings)
    return AccuracyChange(p_drop, p_rise, (min(low, high), max(low, high)))


def _shares_right(rows: Columns) -> tuple[float | None, float | None]:
    """Return the weighted share of the rows that each model gets right."""
    weights = rows["label_weight"]
    if not (total := weights.sum()):
        return None, None
    return float(weights[rows["old_right"]].sum() / total), float(weights[rows["new_right"]].sum() / total)


def _class_changes(rows: Columns, blanks: pl.DataFrame, *, covers_file: bool) -> list[ClassChange]:
    """Return the change in each class's recall, the largest drop first.

    A class with too few flips ever to be significant is left out of Holm's correction (Tarone, 1990).
    """
    labels, starts = np.unique(rows["label"], return_index=True)
    spans = [slice(start, end) for start, end in pairwise([*starts, len(rows["label"])])]
    parts = [{name: column[span] for name, column in rows.items()} for span in spans]
    could_lose, could_gain = _weights_by_class(blanks, "old_as_new"), _weights_by_class(blanks, "new")
    p_values = [_p_drop(part, could_lose[label], could_gain[label]) for label, part in zip(labels, parts, strict=True)]
    changes = []
    for label, part, p_value in zip(labels, parts, holm(np.array(p_values)), strict=True):
        total = float(part["label_weight"].sum()) if covers_file else 0
        largest = max(part["base_weight"].min(), _max_weight(could_lose[label]), _max_weight(could_gain[label]))
        low, high = _flips(part, "label_weight", total, largest).interval if total else (None, None)
        before, after = _shares_right(part) if total else (None, None)
        changes.append(
            ClassChange(
                label=label,
                rows=int(part["rows"].sum()),
                before=before,
                after=after,
                low=low,
                high=high,
                lost=int(part["rows"][part["lost"]].sum()),
                gained=int(part["rows"][part["gained"]].sum()),
                p_adjusted=finite_or_none(p_value),
            )
        )
    return sorted(changes, key=lambda change: ((change.after or 0) - (change.before or 0), change.gained - change.lost))


def _weights_by_class(blanks: pl.DataFrame, column: str) -> dict[str, Columns]:
    """Return the weights of the blank rows by their class in `column`. Any other class has none."""
    names = ("base_weight", "weight", "merged_max_weight")
    lists = blanks.group_by(column).agg(*names).to_dicts()
    weights = {row[column]: {name: np.array(row[name]) for name in names} for row in lists}
    return defaultdict(lambda: dict.fromkeys(names, NO_ROWS), weights)


def _max_weight(blanks: Columns) -> float:
    """Return what one more label among these rows could weigh. It cannot stand for more rows than there are."""
    return float(min(blanks["merged_max_weight"].max(initial=0), blanks["base_weight"].sum()))


def _p_drop(part: Columns, could_lose: Columns, could_gain: Columns) -> float:
    """Return the p-value for a drop in one class's recall, or NaN if too few of its rows flipped.

    Only a row that the candidate alone puts in the class could be one more gain, so only those set its weight.
    """
    lost, gained, weight, base_weight = part["lost"], part["gained"], part["weight"], part["base_weight"]
    if 0.5 ** int((lost | gained).sum()) > LEVEL:
        return np.nan
    counted = lost & (weight > 0)
    unseen = could_lose["base_weight"].sum() + base_weight[lost & ~counted].sum()
    losses = np.minimum(weight, base_weight + unseen / max(counted.sum(), 1))[counted]
    repeated = weight[(lost | gained) & (part["rows"] > 1)]
    known_flips = _flips(part, "base_weight", 1, base_weight.min(), could_gain["base_weight"])
    largest = np.concatenate([weight[gained], repeated, [known_flips.largest, _max_weight(could_gain)]]).max()
    sampled = Flips(losses, weight[gained], 1, float(largest), could_gain["weight"])
    return min(known_flips.p_drop, sampled.p_drop)


def paired_verdict(changes: Changes, margin: float) -> ComparisonVerdict:
    """Return the verdict that the paired rows give. The audits' own requirements may still make it worse."""
    if (overall := changes.overall) is None:
        return "worse" if changes.requirements_that_are("worse") else "undecided"
    if overall.p_drop <= LEVEL or changes.regressions or changes.requirements_that_are("worse"):
        return "worse"
    if changes.uncleared or changes.requirements_that_are("at_risk"):
        return "undecided"
    if overall.p_rise <= LEVEL:
        return "better"
    if overall.interval[0] <= -margin:
        return "undecided"
    return "better" if changes.requirements_that_are("better") else "no_worse"
