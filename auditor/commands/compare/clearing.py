"""Classes whose answers the candidate gives up. Each stands in the way until labels show that little was lost."""

import numpy as np
import polars as pl

from auditor.commands.compare.label_lists import answer_changes, one_label_view
from auditor.commands.compare.paired import RISK, more_than
from auditor.commands.compare.pairing import GAINED, LOST, PairedRows
from auditor.commands.compare.strata import LABELLED
from auditor.core.records.comparison import UnclearedClass, UnclearedReason

GIVEN_UP = pl.col("old").ne_missing(pl.col("new_as_old"))
LEAST_ROWS, LEAST_SHARE = 10, 1 / 400
"""A third of a class's answers counts from so many rows, or in a small file from this share of it."""
LEAST_ROWS_OF_MOST = 3
"""Two thirds of them count from so many."""


def classes_at_stake(paired: PairedRows) -> list[str]:
    """They follow from the answers alone, so labels do not change the strata."""
    answers, given_up = pl.col("answers"), pl.col("given_up")
    least = np.clip(int(LEAST_SHARE * paired.rows.height), 1, LEAST_ROWS)
    lines = answer_changes(paired.rows) if paired.multi_label else paired.rows
    counts = lines.group_by("old").agg(answers=pl.len(), given_up=GIVEN_UP.sum())
    many = (3 * given_up >= answers) & (given_up >= least)
    most = (3 * given_up >= 2 * answers) & (given_up >= LEAST_ROWS_OF_MOST)
    return sorted(set(counts.filter(many | most)["old"]) & paired.old_classes | set(paired.gone))


def uncleared_classes(rows: pl.DataFrame, at_stake: list[str], gone: dict[str, str | None]) -> list[UnclearedClass]:
    """`rows` are `weighed`. A class that the candidate lacks comes first, then the largest share given up."""
    uncleared = []
    for name in at_stake:
        own = one_label_view(rows, name) if "labels" in rows else rows
        answered, added = own.filter(old=name), own.filter(GIVEN_UP, new_as_old=name)
        reason = ("merged" if gone[name] else "dropped") if name in gone else _doubt(answered, added)
        if reason:
            given_up = answered.filter(GIVEN_UP)
            uncleared.append(
                UnclearedClass(
                    label=name,
                    reason=reason,
                    merged_into=gone.get(name),
                    answers=answered.height,
                    given_up=given_up.height,
                    labelled=given_up["label"].count(),
                    lost=given_up.filter(LOST).height,
                )
            )
    return sorted(
        uncleared, key=lambda each: (each.label not in gone, -each.given_up / max(each.answers, 1), -each.given_up)
    )


def _doubt(answered: pl.DataFrame, added: pl.DataFrame) -> UnclearedReason | None:
    """Recall falls by less than a third if kept + gained > 2/3 (kept + lost), or kept + 3 gained > 2 lost."""
    given_up = answered.filter(GIVEN_UP)
    kept, gained = answered.filter("old_right", "new_right"), added.filter(GAINED)
    lost = answered.filter(LOST)
    maybe_lost = pl.concat([lost, given_up.filter(~LABELLED)])
    credit = _size(kept) + 3 * _size(gained)
    if maybe_lost.is_empty() or credit > 2 * _size(maybe_lost):
        return None
    maybe_credit = _size(answered.filter(~GIVEN_UP, ~LABELLED)) + 3 * _size(added.filter(~LABELLED))
    if lost.height and credit + maybe_credit <= 2 * _size(lost):
        return "lost"
    credits = np.concatenate([kept["weight"].to_numpy(), 3 * gained["weight"].to_numpy()])
    heaviest = given_up["heaviest"].to_numpy().max()
    shown = more_than(credits, 2 * maybe_lost["weight"].to_numpy(), 2 * heaviest) <= RISK
    return None if shown else "few_labels"


def _size(rows: pl.DataFrame) -> float:
    return float(rows["own"].sum())
