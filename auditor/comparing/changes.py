"""From paired rows to the change overall and in each class."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtri

from auditor.comparing.paired import RISK, Flips
from auditor.findings.rates import known
from auditor.findings.statistics import binned_rank_test, holm
from auditor.records.comparison import ClassChange, ComparisonVerdict

UNEVEN = 0.01
"""The level at which labelled rows count as unlike the others."""


@dataclass(frozen=True)
class Changes:
    overall: Flips | None  # None if no labelled row bears on it
    accuracies: tuple[float | None, float | None]
    classes: list[ClassChange]
    reweighed: bool  # the labels gather on the rows where the models disagree, and were weighed down for it

    @property
    def regressions(self) -> list[ClassChange]:
        return [each for each in self.classes if each.p_adjusted is not None and each.p_adjusted <= RISK]


def measure_changes(rows: pl.DataFrame) -> Changes:
    """`rows` are those of `PairedRows`."""
    rows = rows.filter(pl.col("label").is_not_null() | pl.col("unlabelled"))
    labelled, disagreeing = rows.drop_nulls("label"), int(rows["disagree"].sum())
    seen = int(labelled["disagree"].sum())
    if labelled.is_empty():
        return Changes(None, (None, None), [], False)
    reweighed = labelled.height < rows.height and (seen == disagreeing or (seen > 0 and _is_uneven(labelled, rows)))
    total = float(labelled["weight"].sum())
    if reweighed:  # whether the models disagree is known of every row, so each kind can stand for its own
        size = pl.when("disagree").then(disagreeing).otherwise(rows.height - disagreeing)
        weight = pl.when(pl.col("disagree") & (seen == disagreeing)).then(1.0).otherwise("weight")
        labelled, total = labelled.with_columns(weight=weight * size / weight.sum().over("disagree")), rows.height
    largest = float(labelled.filter(pl.col("disagree") | (not reweighed))["weight"].to_numpy().max(initial=0)) or 1.0
    once = (
        labelled.group_by("group", "label", "old_right", "new_right")
        .agg(pl.col("weight").sum(), rows=pl.len())
        .sort("group")
    )
    whole = not reweighed or seen < labelled.height
    before, after = (_recall(once, side) if whole else None for side in ("old_right", "new_right"))
    return Changes(_flips(once, total, largest), (before, after), _class_changes(once, largest), reweighed)


def _is_uneven(labelled: pl.DataFrame, rows: pl.DataFrame) -> bool:
    """Whether the labelled rows, by their weights, disagree more or less often than all rows are known to."""
    weights, share = labelled["weight"].to_numpy(), rows["disagree"].to_numpy().mean()
    gaps = weights * (labelled["disagree"].to_numpy() - share)
    return bool(abs(gaps.sum()) > -ndtri(UNEVEN / 2) * np.sqrt(gaps @ gaps))


def stands_for_disagreements(rows: pl.DataFrame) -> bool:
    """Whether each model finds the disagreeing rows with a label as credible as those without."""
    disagreeing = rows.filter("disagree")
    sides = disagreeing.drop_nulls("label"), disagreeing.filter("unlabelled")
    if sides[1].is_empty() or sides[0].is_empty():
        return sides[1].is_empty()
    tails = [
        binned_rank_test(*(np.histogram(side[column].to_numpy(), 200, (0, 1))[0] for side in sides))[0]
        for column in ("credibility", "old_credibility")
    ]
    return all(UNEVEN < tail < 1 - UNEVEN for tail in tails)


def _flips(once: pl.DataFrame, total: float, largest: float) -> Flips:
    """Equal rows are one row of their summed weight, and another as heavy could have flipped the other way."""
    lost, gained = (once.filter(old_right=was, new_right=not was)["weight"].to_numpy() for was in (True, False))
    return Flips(lost, gained, total, float(np.concatenate([lost, gained]).max(initial=largest)))


def _recall(once: pl.DataFrame, side: str) -> float:
    return float(once.filter(side)["weight"].sum()) / float(once["weight"].sum())


def _class_changes(once: pl.DataFrame, largest: float) -> list[ClassChange]:
    """A class with too few flips to reach the level spends none of it (Tarone, 1990)."""
    parts = once.sort("label", maintain_order=True).partition_by("label")
    flips = [_flips(part, float(part["weight"].sum()), largest) for part in parts]
    able = np.array([0.5 ** (len(each.lost) + len(each.gained)) <= RISK for each in flips])
    adjusted = holm(np.where(able, [each.p_fall for each in flips], np.nan))
    changes = [
        ClassChange(
            label=part["label"][0],
            rows=int(part["rows"].sum()),
            before=_recall(part, "old_right"),
            after=_recall(part, "new_right"),
            low=low,
            high=high,
            lost=int(part.filter(old_right=True, new_right=False)["rows"].sum()),
            gained=int(part.filter(old_right=False, new_right=True)["rows"].sum()),
            p_adjusted=known(p),
        )
        for part, (low, high), p in zip(parts, (each.interval for each in flips), adjusted, strict=True)
    ]
    return sorted(changes, key=lambda each: each.after - each.before)


def by_the_rows(changes: Changes, margin: float) -> ComparisonVerdict:
    """The verdict, apart from the rules."""
    if (overall := changes.overall) is None:
        return "undecided"
    if overall.p_fall <= RISK or changes.regressions:
        return "worse"
    if overall.p_rise <= RISK:
        return "better"
    return "no_worse" if overall.interval[0] > -margin else "undecided"
