"""The rows in strata by the two models' answers, which are known of every row, and each label's weight in its stratum.

The rows on which the models agree are one stratum, and those on which they disagree another. A class at stake has
three more: the answers that the candidate gives up, keeps and adds. The sheet lists each stratum in one fixed random
order, so its first rows are a fair sample of that stratum, whichever strata head it.
"""

from collections.abc import Collection

import numpy as np
import polars as pl
from scipy.special import ndtri

LABELLED, STRATUM = pl.col("label").is_not_null(), pl.col("stratum")
SAMPLED, LATE = LABELLED & (pl.col("weight") > 0), LABELLED & (pl.col("weight") == 0)
LEAST_FILLED = 0.75
"""A sheet was followed as far as this share of a stratum's rows have a label."""
UNEVEN = 0.01
"""The level at which labelled rows count as unlike the others."""
HEAD_ROWS = 100
"""Of each stratum that heads the sheet."""
ORDER_SEED = 7_919


def stratified(rows: pl.DataFrame, at_stake: list[str]) -> pl.DataFrame:
    """In the sheet's random order, and without the rows that the audits label differently."""
    old, new = (
        pl.col(name).replace_strict(at_stake, range(1, len(at_stake) + 1), default=0, return_dtype=pl.Int64)
        for name in ("old", "new_as_old")
    )
    stratum = pl.when(old > 0).then(4 * old).when(new > 0).then(4 * new + 2).otherwise(0) + pl.col("disagree")
    shuffled = rows[np.random.RandomState(ORDER_SEED).permutation(rows.height)]
    return shuffled.filter(LABELLED | pl.col("unlabelled")).with_columns(stratum=stratum)


def sheet_rows(rows: pl.DataFrame, uncleared: Collection[str]) -> pl.DataFrame:
    """The `stratified` rows to label. The strata that bear on an uncleared class come first, and take turns."""
    bears = pl.col("old").is_in(uncleared) | pl.col("new_as_old").is_in(uncleared)
    turn = pl.int_range(pl.len()).over(STRATUM)
    rows = rows.filter("unlabelled").with_columns(turn=pl.when(bears.any().over(STRATUM), turn < HEAD_ROWS).then(turn))
    return rows.filter(pl.col("turn").is_not_null() | pl.col("disagree")).sort(
        "turn", nulls_last=True, maintain_order=True
    )


def weighed(rows: pl.DataFrame, *, doubted: bool) -> pl.DataFrame:
    """The `stratified` rows with these columns. `doubted` says that an audit found its labels no fair sample.

    own       what the row counts for alone
    weight    that, and its share of its stratum's other rows. A row that a sheet skipped has one too
    filled    the same, with the skipped rows' weight passed to the labelled ones
    heaviest  the weight that one more label in its stratum could have
    pooled    the same, once each stratum in which no label stands for others has joined the common one
    bare      no label stands for this row, even then
    """
    if _stand_for_other_rows(rows):
        weight = pl.col("weight").fill_null(0)
        own = pl.col("weight").fill_null(strategy="mean")
        return rows.with_columns(
            own=own, weight=weight, filled=weight, heaviest=weight.max(), pooled=weight.max(), bare=False
        )
    rows = rows.with_columns(listed=_listed())
    reach, counted = pl.col("reach"), SAMPLED | pl.col("listed")
    fair = [side for side in (False, True) if not doubted or _look_alike(rows.filter(disagree=side))]
    in_fair_sample = SAMPLED & pl.col("disagree").is_in(fair)
    rows = rows.with_columns(reach=pl.when("listed").then(1.0).when(in_fair_sample).then(_reach(rows)).otherwise(0.0))
    others, reached = (~counted).sum().over(STRATUM), reach.sum().over(STRATUM)
    heaviest = 1 + others / reached.clip(1)
    rows = rows.with_columns(heaviest=heaviest, stratum=pl.when(reached > 0).then(STRATUM).otherwise(STRATUM % 2))
    rows = rows.with_columns(
        own=1.0,
        weight=counted + (others * reach / reached).fill_nan(0),
        pooled=heaviest,
        bare=~counted & (reached == 0),
    )
    of_labels = pl.col("weight") * LABELLED
    return rows.with_columns(filled=(of_labels * (pl.col("weight").sum() / of_labels.sum()).over(STRATUM)).fill_nan(0))


def _stand_for_other_rows(rows: pl.DataFrame) -> bool:
    """Whether the file is itself a weighted sample, so that its weights count rows that are not in it."""
    weights = rows.filter(LABELLED)["weight"].to_numpy()
    if 2 * len(weights) <= rows.height or weights.min() in (0, weights.max()):
        return False
    return bool(len(weights) == rows.height or weights.min() < 1 or weights.sum() > 1.25 * rows.height)


def _listed() -> pl.Expr:
    """The rows of a sheet as far as it was followed, if most of the late labels lie there.

    Any other late label may have been picked, and stands for no other row.
    """
    place = (~SAMPLED).cum_sum()
    followed = LATE & (LATE.cum_sum() >= LEAST_FILLED * place)
    listed = ~SAMPLED & (place <= (place * followed).max())
    return (listed & (2 * (listed & LATE).sum() > LATE.sum())).over(STRATUM)


def _reach(rows: pl.DataFrame) -> pl.Expr:
    """How many other rows a sampled row stands for, as a share of the most that any does."""
    weights = rows.filter(SAMPLED)["weight"].to_numpy()
    if len(np.unique(weights)) < 2:
        return pl.lit(1.0)
    in_rows = weights.min() >= 1 and 0.5 < weights.sum() / rows.height < 2
    unit = 1 if in_rows else weights.sum() / rows.height
    return (pl.col("weight") - unit).clip(0) / float(weights.max() - unit)


def _look_alike(rows: pl.DataFrame) -> bool:
    """Whether each model finds a stratum's sampled rows as credible as its others, by a stratified rank-sum test."""
    size, sampled = pl.len().cast(pl.Float64), SAMPLED.sum().cast(pl.Float64)
    for column in ("credibility", "old_credibility"):
        rank = pl.col(column).rank() / (size + 1) - 0.5
        variance = (rank.var() * sampled * (size - sampled) / size).fill_null(0)
        sums = rows.group_by(STRATUM).agg(gap=(rank * SAMPLED).sum(), variance=variance)
        if abs(sums["gap"].sum()) > -ndtri(UNEVEN) * np.sqrt(sums["variance"].to_numpy().sum()) + 1e-9:
            return False
    return True
