"""Chooses the rows of a recheck. Every labelled row can be drawn, and those that tell most are drawn more often."""

from collections.abc import Collection
from enum import IntEnum

import numpy as np
import polars as pl
from scipy.special import expit

from auditor.core.records.result import Result
from auditor.core.records.rows import Array, Outcome
from auditor.core.rules import EACH, Rule
from auditor.stats.sums import RATE_COLUMNS
from auditor.stats.table import LABEL_ERROR_SCORE, RowTable

RARE_SHARE = 0.25
"""A class that is the label or the prediction of more rows than this gets enough of them without favour."""
FOCUS_SHARE, SINGLE_FOCUS_SHARE = 0.25, 0.35
DISAGREEING_FACTOR, DOUBT_SHARE = 2.5, 0.25
"""More favour for doubtful rows would widen the bounds, since the other rows then weigh more and hide errors too."""
ALL_UNLABELLED_SHARE = 0.75
"""Ties and blanks are all drawn if they fill at most this share of the sheet. Otherwise they get half of it."""


class Stratum(IntEnum):
    UNLABELLED = 0  # a tie, or a blank
    NAMED = 1  # labelled or predicted as a rare class that a rule names, or that is critical
    FAILING = 2  # the same for one that a finding names
    DISAGREEING = 3  # the label and the prediction differ
    OTHER = 4


def focus_classes(result: Result, rules: list[Rule]) -> tuple[set[str], set[str]]:
    """Return the classes that the owner names, and those of the failures or else the warnings that are not settled."""
    classes = [summary.label for summary in result.classes]
    named = {name for rule in rules if rule.label not in (None, EACH) for name in rule.class_names(classes) if name}
    named |= {summary.label for summary in result.classes if summary.critical}
    unsettled = [finding for finding in result.findings if finding.counts and finding.recheck in (None, "open")]
    failing = [finding for finding in unsettled if finding.severity == "fail"]
    return named, {name for finding in failing or unsettled for name in finding.classes if name in classes}


def stratify(table: RowTable, weights: Array, named: Collection[str], failing: Collection[str]) -> tuple[Array, Array]:
    """Return each row's `Stratum`, and the audit's probability that its label is wrong."""
    involved = pl.concat_list(pl.col("truth").fill_null([]), "answer").list.unique()
    columns = RATE_COLUMNS | pl.selectors.by_name("row", "label_error_score")
    shares = np.zeros(len(table.classes))
    for part in table.parts(columns) if named or failing else ():
        lines = part.select("row", involved.alias("class")).explode("class").filter(pl.col("class") >= 0)
        shares += np.bincount(lines["class"], weights[lines["row"].to_numpy()], len(shares)) / weights.sum()

    def has_rare(names: Collection[str]) -> pl.Expr:
        rare = [index for index, name in enumerate(table.classes) if name in names and shares[index] <= RARE_SHARE]
        return involved.list.eval(pl.element().is_in(rare)).list.any()

    stratum = (
        pl.when(pl.col("truth").is_null())
        .then(Stratum.UNLABELLED)
        .when(has_rare(named))
        .then(Stratum.NAMED)
        .when(has_rare(failing))
        .then(Stratum.FAILING)
        .when(pl.col("outcome") != Outcome.RIGHT)
        .then(Stratum.DISAGREEING)
        .otherwise(Stratum.OTHER)
    )
    score = LABEL_ERROR_SCORE.cast(pl.Float32).fill_null(0)
    rows = pl.concat(part.select(stratum.cast(pl.Int8).alias("stratum"), score) for part in table.parts(columns))
    return rows["stratum"].to_numpy(), expit(rows["label_error_score"].to_numpy())


def recheck_probabilities(strata: Array, doubts: Array, weights: Array, rows: int) -> Array:
    """Return each row's probability of being rechecked. They add up to `rows`, or else all are 1.

    Within a stratum they follow the first `weights`, so that the rechecked rows come to weigh the same. Among the
    other rows, a part follows the square root of the doubt in the label too.
    """
    if rows >= len(weights):
        return np.ones(len(weights))
    sizes, is_other = weights.astype(float), strata == Stratum.OTHER
    if is_other.any():
        roots = np.sqrt(doubts[is_other].astype(float) + 1e-12)
        sizes[is_other] *= 1 - DOUBT_SHARE + DOUBT_SHARE * roots / np.average(roots, weights=weights[is_other])
    totals, unlabelled = np.bincount(strata, sizes, len(Stratum)), strata == Stratum.UNLABELLED
    sizes *= (_stratum_shares(totals) / np.maximum(totals, 1e-300))[strata]
    return _capped_at_one(sizes, rows, certain=unlabelled & (unlabelled.sum() <= ALL_UNLABELLED_SHARE * rows))


def _stratum_shares(totals: Array) -> Array:
    """Return each stratum's share of the sheet. None gets less of what is left than its weight would give it."""
    has_both = totals[Stratum.NAMED] and totals[Stratum.FAILING]
    focus = (FOCUS_SHARE, FOCUS_SHARE / (1 - FOCUS_SHARE)) if has_both else (SINGLE_FOCUS_SHARE,) * 2
    favoured = DISAGREEING_FACTOR * totals[Stratum.DISAGREEING]
    disagreeing = min(favoured / (favoured + totals[Stratum.OTHER]), 0.5) if favoured else 0
    shares, left = np.zeros(len(Stratum)), 1.0
    for stratum, least in zip(Stratum, (0.5, *focus, disagreeing, 1), strict=True):
        if totals[stratum]:
            shares[stratum] = left * max(least, totals[stratum] / totals[stratum:].sum())
            left -= shares[stratum]
    return shares


def _capped_at_one(sizes: Array, rows: int, certain: Array) -> Array:
    """Return probabilities that add up to `rows`, and follow the sizes as far as they stay below 1."""
    while True:
        probabilities = np.where(certain, 1, sizes * (rows - certain.sum()) / sizes[~certain].sum())
        if not (probabilities > 1).any():
            return probabilities
        certain = certain | (probabilities > 1)


def systematic_sample(probabilities: Array, strata: Array, uniform_draws: Array, start: float) -> Array:
    """Return the sorted indices of rows that are drawn with just these probabilities (Madow, 1949).

    The rows are lined up by stratum, by probability and then at random, so each kind gets its expected share.
    """
    uncertain = np.flatnonzero(probabilities < 1)
    order = uncertain[np.lexsort((uniform_draws[uncertain], probabilities[uncertain], strata[uncertain]))]
    steps = start + np.arange(round(probabilities[uncertain].sum()))
    positions = np.searchsorted(probabilities[order].cumsum(), steps, "right").clip(max=len(order) - 1)
    return np.union1d(np.flatnonzero(probabilities >= 1), order[positions])
