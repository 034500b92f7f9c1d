"""From paired rows to the change overall and in each class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.commands.compare.clearing import classes_at_stake, uncleared_classes
from auditor.commands.compare.label_lists import by_label_at_stake, recall_lines
from auditor.commands.compare.paired import RISK, Change, Flips
from auditor.commands.compare.pairing import PairedRows
from auditor.commands.compare.requirements import requirement_changes
from auditor.commands.compare.rules import FollowedRule
from auditor.commands.compare.strata import LABELLED, sheet_rows, stratified, weighed
from auditor.core.records.comparison import ClassChange, ComparisonVerdict, RequirementChange, UnclearedClass
from auditor.core.records.decisions import Requirement
from auditor.core.records.rows import Array
from auditor.stats.rates import known
from auditor.stats.significance import holm

MOST_BARE = 0.005
"""No figure is estimated if no label stands for more than this share of the file."""
Columns = dict[str, Array]


@dataclass(frozen=True)
class Changes:
    overall: Change | None  # None without labels
    accuracy_change: float | None
    accuracies: tuple[float | None, float | None]
    classes: list[ClassChange]
    uncleared: list[UnclearedClass]
    to_label: pl.DataFrame  # in the sheet's order
    skipped: int  # disagreeing rows that were left blank amid a sheet's labels
    requirements: list[RequirementChange]

    def requirements_that_are(self, outcome: str) -> list[RequirementChange]:
        return [each for each in self.requirements if each.outcome == outcome]

    @property
    def regressions(self) -> list[ClassChange]:
        return [each for each in self.classes if _has_fallen(each)]


def measure_changes(
    paired: PairedRows, rules: Sequence[FollowedRule] = (), *, doubted: bool = False, same_model: bool = False
) -> Changes:
    """`doubted` says that an audit found its labels no fair sample."""
    at_stake = classes_at_stake(paired)
    strata = sorted({*at_stake, *_classes_of([each.requirement for each in rules if not each.is_met], paired)})
    listed = stratified(by_label_at_stake(paired.rows, strata) if paired.multi_label else paired.rows, strata)
    rows = weighed(listed, doubted=doubted)
    uncleared = uncleared_classes(rows, at_stake, paired.gone)
    requirements = requirement_changes(rules, rows, same_model=same_model) if rules else []
    at_risk = _classes_of([each.requirement for each in requirements if each.risk], paired)
    to_label = sheet_rows(listed, [*(each.label for each in uncleared), *at_risk])
    if not rows["label"].count():
        return Changes(None, None, (None, None), [], uncleared, to_label, 0, [])
    disagreeing, most_bare = rows.filter("disagree"), MOST_BARE * rows.height
    once, blanks, whole = _once(rows), disagreeing.filter(~LABELLED), rows["bare"].sum() <= most_bare
    total = float(rows["weight"].sum()) + float(rows["bare"].sum())
    overall = _overall_change(once, disagreeing, total, float(rows["own"].sum()))
    estimate = float(once["filled"] @ (1.0 * once["new_right"] - once["old_right"])) / total
    lines, blank_lines = recall_lines(rows, blanks) if paired.multi_label else (rows, blanks)
    classes = _class_changes(_once(lines), blank_lines, whole=whole) if lines.height else []
    fallen = {each.label for each in classes if _has_fallen(each)} - set(paired.gone)
    return Changes(
        overall=overall,
        accuracy_change=float(np.clip(estimate, *overall.interval)) if blanks["bare"].sum() <= most_bare else None,
        accuracies=(_recall(once, "old_right"), _recall(once, "new_right")) if whole else (None, None),
        classes=classes,
        uncleared=[each for each in uncleared if each.label not in fallen],
        to_label=to_label,
        skipped=blanks.filter(pl.col("weight") > 0).height,
        requirements=requirements,
    )


def _classes_of(requirements: list[Requirement], paired: PairedRows) -> set[str]:
    """Return the requirements' classes under the names that the strata use."""
    old_names = {} if paired.multi_label else {new: old for old, new in paired.new_names.items()}
    return {old_names.get(each.label, each.label) for each in requirements if each.label is not None}


def _has_fallen(change: ClassChange) -> bool:
    return change.p_adjusted is not None and change.p_adjusted <= RISK


def _once(rows: pl.DataFrame) -> Columns:
    """The labelled rows. Equal ones are one row of their summed weight."""
    groups = rows.filter(LABELLED).group_by("group", "label", "old_right", "new_right")
    once = groups.agg(pl.col("own", "weight", "filled").sum(), rows=pl.len()).sort("label", "group").drop("group")
    lost, gained = pl.col("old_right") > pl.col("new_right"), pl.col("new_right") > pl.col("old_right")
    return {each.name: each.to_numpy() for each in once.with_columns(lost=lost, gained=gained)}


def _flips(once: Columns, weight: str, total: float, largest: float) -> Flips:
    """Another row as heavy as any that flipped could have flipped the other way."""
    lost, gained = once[weight][once["lost"]], once[weight][once["gained"]]
    return Flips(lost, gained, total, float(np.concatenate([lost, gained]).max(initial=largest)))


def _overall_change(once: Columns, disagreeing: pl.DataFrame, total: float, own_total: float) -> Change:
    blanks = disagreeing.filter(~LABELLED)
    unknown, skipped = blanks["own"].to_numpy(), blanks["weight"].to_numpy()
    heaviest, own = (disagreeing[name].to_numpy().max(initial=once["own"].min()) for name in ("pooled", "own"))
    readings = [(_flips(once, "own", own_total, own), unknown)]
    if not blanks["bare"].any():
        readings.append((_flips(once, "weight", total, heaviest), skipped[skipped > 0]))
    return Change(readings)


def _recall(once: Columns, side: str) -> float | None:
    total = once["filled"].sum()
    return float(once["filled"][once[side]].sum() / total) if total else None


def _class_changes(once: Columns, blanks: pl.DataFrame, *, whole: bool) -> list[ClassChange]:
    """A class with too few flips to reach the level spends none of it (Tarone, 1990)."""
    labels, starts = np.unique(once["label"], return_index=True)
    ends = [*starts[1:], len(once["label"])]
    parts = [{name: each[start:end] for name, each in once.items()} for start, end in zip(starts, ends, strict=True)]
    could_lose, could_gain = (_by_answer(blanks, answer) for answer in ("old_as_new", "new"))
    none = {name: np.empty(0) for name in ("own", "weight", "pooled")}
    sides = [(could_lose.get(label, none), could_gain.get(label, none)) for label in labels]
    able = np.array([0.5 ** int((part["lost"] | part["gained"]).sum()) <= RISK for part in parts])
    p_values = [_p_fall(part, *side) if can else np.nan for part, side, can in zip(parts, sides, able, strict=True)]
    changes = []
    for label, part, side, p in zip(labels, parts, sides, holm(np.array(p_values)), strict=True):
        total = float(part["filled"].sum()) if whole else 0
        heaviest = max(part["own"].min(), *(_heaviest(each) for each in side))
        low, high = _flips(part, "filled", total, heaviest).interval if total else (None, None)
        changes.append(
            ClassChange(
                label=label,
                rows=int(part["rows"].sum()),
                before=_recall(part, "old_right") if total else None,
                after=_recall(part, "new_right") if total else None,
                low=low,
                high=high,
                lost=int(part["rows"][part["lost"]].sum()),
                gained=int(part["rows"][part["gained"]].sum()),
                p_adjusted=known(p),
            )
        )
    return sorted(changes, key=lambda each: ((each.after or 0) - (each.before or 0), each.gained - each.lost))


def _by_answer(blanks: pl.DataFrame, answer: str) -> dict[str, Columns]:
    lists = blanks.group_by(answer).agg("own", "weight", "pooled")
    return {row.pop(answer): {name: np.array(each) for name, each in row.items()} for row in lists.to_dicts()}


def _heaviest(blanks: Columns) -> float:
    """What one more label among these rows could weigh. It cannot stand for more rows than there are."""
    return float(min(blanks["pooled"].max(initial=0), blanks["own"].sum()))


def _p_fall(part: Columns, could_lose: Columns, could_gain: Columns) -> float:
    """Only a row that the candidate alone puts in the class could be one more gain, so only those set its weight."""
    lost, gained = part["lost"], part["gained"]
    counted = lost & (part["weight"] > 0)
    unseen = could_lose["own"].sum() + part["own"][lost & ~counted].sum()
    losses = np.minimum(part["weight"], part["own"] + unseen / max(counted.sum(), 1))[counted]
    repeated = part["weight"][(lost | gained) & (part["rows"] > 1)]
    known_flips = _flips(part, "own", 1, part["own"].min())
    largest = np.concatenate([part["weight"][gained], repeated, [known_flips.largest, _heaviest(could_gain)]]).max()
    sampled = Flips(losses, part["weight"][gained], 1, float(largest))
    return Change([(known_flips, could_gain["own"]), (sampled, could_gain["weight"])]).p_fall


def by_the_rows(changes: Changes, margin: float) -> ComparisonVerdict:
    """Return the verdict that the paired rows give. The audits' own requirements may still make it worse."""
    if (overall := changes.overall) is None:
        return "undecided"
    if overall.p_fall <= RISK or changes.regressions or changes.requirements_that_are("worse"):
        return "worse"
    if changes.uncleared or changes.requirements_that_are("at_risk"):
        return "undecided"
    if overall.p_rise <= RISK:
        return "better"
    if overall.interval[0] <= -margin:
        return "undecided"
    return "better" if changes.requirements_that_are("better") else "no_worse"
