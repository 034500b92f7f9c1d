"""Stratifies the rows by the two models' predictions, which every row has, and weights each label in its stratum.

The rows on which the models agree are one stratum, and those on which they disagree another. A class at stake has
three more: the predictions that the candidate gives up, keeps and adds. The sheet lists each stratum in one fixed
random order, so its first rows are a random sample of that stratum, whichever strata head it.

A class is at stake if the candidate gives up many of its predictions. It blocks approval until labels show little loss.
"""

from collections.abc import Collection

import numpy as np
import polars as pl
from scipy.special import ndtri

from auditor.commands.compare.flips import LEVEL, sign_test
from auditor.commands.compare.pairing import GAINED, LOST, PairedRows
from auditor.core.records.comparison import UnclearedClass, UnclearedReason

LABELLED, STRATUM = pl.col("label").is_not_null(), pl.col("stratum")
SAMPLED, LATE = LABELLED & (pl.col("weight") > 0), LABELLED & (pl.col("weight") == 0)
OWN_WEIGHT = "own_weight"
"""Rechecked rows have this column if the file is itself a weighted sample. It holds their first weights."""
MIN_FILLED_SHARE = 0.75  # a sheet counts as followed as far as this share of a stratum's rows have a label
BIAS_LEVEL = 0.01  # of the test that labelled rows differ from the others
HEAD_ROWS = 100  # of each stratum that heads the sheet
ORDER_SEED = 7_919
GIVEN_UP = pl.col("old").ne_missing(pl.col("new_as_old"))
MIN_ROWS, MIN_SHARE = 10, 1 / 400
"""Giving up a third of a class's predictions counts from this many rows, or in a small file from this share of it."""
MIN_ROWS_OF_MOST = 3  # the same for two thirds


def stratified(rows: pl.DataFrame, at_stake: list[str]) -> pl.DataFrame:
    """Return the rows with their `stratum`, in the sheet's order, without those that the audits label differently."""
    old, new = (
        pl.col(name).replace_strict(at_stake, range(1, len(at_stake) + 1), default=0, return_dtype=pl.Int64)
        for name in ("old", "new_as_old")
    )
    stratum = pl.when(old > 0).then(4 * old).when(new > 0).then(4 * new + 2).otherwise(0) + pl.col("disagree")
    shuffled = rows[np.random.RandomState(ORDER_SEED).permutation(rows.height)]
    return shuffled.filter(LABELLED | pl.col("unlabelled")).with_columns(stratum=stratum)


def rows_to_label(rows: pl.DataFrame, uncleared: Collection[str]) -> pl.DataFrame:
    """Return the `stratified` rows to label. The strata of uncleared classes come first, and take turns."""
    is_relevant = pl.col("old").is_in(uncleared) | pl.col("new_as_old").is_in(uncleared)
    turn = pl.int_range(pl.len()).over(STRATUM)
    rows = rows.filter("unlabelled").with_columns(
        turn=pl.when(is_relevant.any().over(STRATUM), turn < HEAD_ROWS).then(turn)
    )
    wanted = rows.filter(pl.col("turn").is_not_null() | pl.col("disagree"))
    return wanted.sort("turn", nulls_last=True, maintain_order=True)


def with_weights(rows: pl.DataFrame, *, maybe_biased: bool) -> pl.DataFrame:
    """Return the `stratified` rows with these columns. `maybe_biased` says that an audit found its labels biased.

    base_weight        the row's weight alone
    weight             that, plus its share of its stratum's other rows. A row that a sheet skipped has one too
    label_weight       the same, with the skipped rows' weight passed to the labelled ones
    max_weight         the weight that one more label in its stratum could have
    merged_max_weight  the same, once each stratum without a representative label has joined the common one
    unrepresented      whether no label stands for this row, even then
    """
    if is_weighted_sample(rows):
        weight = pl.col("weight").fill_null(0)
        return rows.with_columns(
            base_weight=pl.col("weight").fill_null(strategy="mean"),
            **dict.fromkeys(("weight", "label_weight"), weight),
            **dict.fromkeys(("max_weight", "merged_max_weight"), weight.max()),
            unrepresented=False,
        )
    rows = rows.with_columns(listed=_followed_rows(), base_weight=OWN_WEIGHT if OWN_WEIGHT in rows else 1.0)
    own, reach, counted = pl.col("base_weight"), pl.col("reach"), SAMPLED | pl.col("listed")
    representative = [
        side for side in (False, True) if not maybe_biased or _is_representative(rows.filter(disagree=side))
    ]
    stands_for_others = SAMPLED & pl.col("disagree").is_in(representative)
    rows = rows.with_columns(
        reach=pl.when("listed").then(own / own.max()).when(stands_for_others).then(_reach(rows)).otherwise(0.0)
    )
    others, reached = (own * ~counted).sum().over(STRATUM), reach.sum().over(STRATUM)
    max_weight = own.max().over(STRATUM) + others / reached.clip(1)
    merged_stratum = pl.when(reached > 0).then(STRATUM).otherwise(STRATUM % 2)
    rows = rows.with_columns(max_weight=max_weight, stratum=merged_stratum)
    rows = rows.with_columns(  # the same expressions now run over the merged strata
        weight=own * counted + (others * reach / reached).fill_nan(0),
        merged_max_weight=max_weight,
        unrepresented=~counted & (reached == 0),
    )
    labelled = pl.col("weight") * LABELLED
    scale = (pl.col("weight").sum() / labelled.sum()).over(STRATUM)
    return rows.with_columns(label_weight=(labelled * scale).fill_nan(0))


def is_weighted_sample(rows: pl.DataFrame) -> bool:
    """Return whether the file is itself a weighted sample, so that its weights count rows that are not in it."""
    weights = rows.filter(LABELLED)["weight"].to_numpy()
    if 2 * len(weights) <= rows.height or weights.min() in (0, weights.max()):
        return False
    return bool(len(weights) == rows.height or weights.min() < 1 or weights.sum() > 1.25 * rows.height)


def _followed_rows() -> pl.Expr:
    """Mark the rows of a sheet as far as it was followed, if most of the late labels lie there.

    Any other late label may have been hand-picked, and stands for no other row.
    """
    position = (~SAMPLED).cum_sum()
    followed = LATE & (LATE.cum_sum() >= MIN_FILLED_SHARE * position)
    listed = ~SAMPLED & (position <= (position * followed).max())
    return (listed & (2 * (listed & LATE).sum() > LATE.sum())).over(STRATUM)


def _reach(rows: pl.DataFrame) -> pl.Expr:
    """Return how much of the other rows each sampled row stands for, as a share of the most that any does."""
    weights, own = rows.filter(SAMPLED).select("weight", "base_weight").to_numpy().T
    if len(np.unique(weights / own)) < 2:
        return pl.col("base_weight") / float(own.max() if len(own) else 1)
    total = float(rows["base_weight"].sum())
    in_rows = (weights >= own).all() and 0.5 < weights.sum() / total < 2
    unit = 1 if in_rows else weights.sum() / total
    return (pl.col("weight") - unit * pl.col("base_weight")).clip(0) / float((weights - unit * own).max())


def _is_representative(rows: pl.DataFrame) -> bool:
    """Return whether each model finds the sampled rows as credible as the others, by a stratified rank-sum test."""
    size, sampled = pl.len().cast(pl.Float64), SAMPLED.sum().cast(pl.Float64)
    for column in ("credibility", "old_credibility"):
        rank = pl.col(column).rank() / (size + 1) - 0.5
        variance = (rank.var() * sampled * (size - sampled) / size).fill_null(0)
        sums = rows.group_by(STRATUM).agg(gap=(rank * SAMPLED).sum(), variance=variance)
        if abs(sums["gap"].sum()) > -ndtri(BIAS_LEVEL) * np.sqrt(sums["variance"].to_numpy().sum()) + 1e-9:
            return False
    return True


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
    credit = _total_weight(kept) + 3 * _total_weight(gained)
    if maybe_lost.is_empty() or credit > 2 * _total_weight(maybe_lost):
        return None
    maybe_credit = _total_weight(predicted.filter(~GIVEN_UP, ~LABELLED)) + 3 * _total_weight(added.filter(~LABELLED))
    if lost.height and credit + maybe_credit <= 2 * _total_weight(lost):
        return "lost"
    credits = np.concatenate([kept["weight"].to_numpy(), 3 * gained["weight"].to_numpy()])
    max_weight = given_up["max_weight"].to_numpy().max()
    is_significant = sign_test(credits, 2 * maybe_lost["weight"].to_numpy(), 2 * max_weight) <= LEVEL
    return None if is_significant else "few_labels"


def _total_weight(rows: pl.DataFrame) -> float:
    return float(rows["base_weight"].sum())
