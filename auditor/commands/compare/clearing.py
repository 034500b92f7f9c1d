"""Finds the classes whose predictions the candidate gives up. Each blocks approval until labels show little loss."""

import numpy as np
import polars as pl

from auditor.commands.compare.paired import LEVEL, sign_test
from auditor.commands.compare.pairing import GAINED, LOST, PairedRows
from auditor.commands.compare.strata import LABELLED
from auditor.core.records.comparison import UnclearedClass, UnclearedReason

GIVEN_UP = pl.col("old").ne_missing(pl.col("new_as_old"))
MIN_ROWS, MIN_SHARE = 10, 1 / 400
"""Giving up a third of a class's predictions counts from this many rows, or in a small file from this share of it."""
MIN_ROWS_OF_MOST = 3  # the same for two thirds


def classes_at_stake(paired: PairedRows) -> list[str]:
    """Return the classes that the candidate lacks or largely gives up. No label is read, so the strata stay fixed."""
    predicted, given_up = pl.col("predicted"), pl.col("given_up")
    min_rows = np.clip(int(MIN_SHARE * paired.rows.height), 1, MIN_ROWS)
    counts = paired.old_predictions().group_by("old").agg(predicted=pl.len(), given_up=GIVEN_UP.sum())
    many = (3 * given_up >= predicted) & (given_up >= min_rows)
    most = (3 * given_up >= 2 * predicted) & (given_up >= MIN_ROWS_OF_MOST)
    return sorted(set(counts.filter(many | most)["old"]) & paired.old_classes | set(paired.removed))


def uncleared_classes(paired: PairedRows, weighted: pl.DataFrame, at_stake: list[str]) -> list[UnclearedClass]:
    """Return the classes that block approval: those that the candidate lacks, then by the share given up."""
    uncleared, removed = [], paired.removed
    for name in at_stake:
        rows = paired.class_view(weighted, name)
        predicted, added = rows.filter(old=name), rows.filter(GIVEN_UP, new_as_old=name)
        reason = ("merged" if removed[name] else "dropped") if name in removed else _why_uncleared(predicted, added)
        if reason:
            given_up = predicted.filter(GIVEN_UP)
            uncleared.append(
                UnclearedClass(
                    label=name,
                    reason=reason,
                    merged_into=removed.get(name),
                    answers=predicted.height,
                    given_up=given_up.height,
                    labelled=given_up["label"].count(),
                    lost=given_up.filter(LOST).height,
                )
            )
    return sorted(
        uncleared, key=lambda each: (each.label not in removed, -each.given_up / max(each.answers, 1), -each.given_up)
    )


def _why_uncleared(predicted: pl.DataFrame, added: pl.DataFrame) -> UnclearedReason | None:
    """Return why the labels do not show that recall drops by less than a third, or None if they show it.

    It does if kept + gained > 2/3 (kept + lost), that is, if kept + 3 gained > 2 lost.
    """
    given_up = predicted.filter(GIVEN_UP)
    kept, gained = predicted.filter("old_right", "new_right"), added.filter(GAINED)
    lost = predicted.filter(LOST)
    maybe_lost = pl.concat([lost, given_up.filter(~LABELLED)])
    credit = _size(kept) + 3 * _size(gained)
    if maybe_lost.is_empty() or credit > 2 * _size(maybe_lost):
        return None
    maybe_credit = _size(predicted.filter(~GIVEN_UP, ~LABELLED)) + 3 * _size(added.filter(~LABELLED))
    if lost.height and credit + maybe_credit <= 2 * _size(lost):
        return "lost"
    credits = np.concatenate([kept["weight"].to_numpy(), 3 * gained["weight"].to_numpy()])
    max_weight = given_up["max_weight"].to_numpy().max()
    is_significant = sign_test(credits, 2 * maybe_lost["weight"].to_numpy(), 2 * max_weight) <= LEVEL
    return None if is_significant else "few_labels"


def _size(rows: pl.DataFrame) -> float:
    return float(rows["base_weight"].sum())
