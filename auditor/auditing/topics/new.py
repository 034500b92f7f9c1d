"""New subjects: terms that far more of the audited texts hold than of the reference texts of the same classes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.auditing.topics.terms import Subject, joined_terms, shown_words, typical_rows
from auditor.core.records.rows import Array
from auditor.data.terms import TermTable
from auditor.stats.significance import excess_tail

LEAST_TEXTS = 5
TIMES_AS_COMMON, RARE_SHARE, TIMES_IF_RARE = 20, 0.002, 5
"""A term must have risen so far. Less is asked of one that hardly any reference text holds."""
MOST_TESTED, MOST_SUBJECTS, MOST_CLUES = 400, 8, 60
CLUE_LIFT, STRAYS = 5, 0.04
"""A clue is so many times as common in a subject's texts as in all others. Clues may add this share of wrong rows."""


@dataclass(frozen=True)
class NewSubject(Subject):
    p_value: float
    reference_rows: int  # those that hold one of its significant terms


def new_subjects(
    words: pl.Series, audited: Array, classes: Array, calibrated: dict[str, Array], level: float
) -> list[NewSubject]:
    """`words` has the audited texts and then the reference's, and `classes` their predictions and their labels.

    Comparing class by class keeps a changed mix of classes from looking like a subject. The `calibrated` terms keep out
    what was there at approval, though the reference rows lack it.
    """
    table = TermTable.of(words)
    now, before = table.counts(audited), table.counts(~audited)
    tests = _tests(now + before, audited.mean(), level)
    earlier = np.maximum(before / (~audited).sum(), _calibration_shares(table, calibrated))
    times = np.where(earlier <= RARE_SHARE, TIMES_IF_RARE, TIMES_AS_COMMON)
    risen = np.flatnonzero((now >= LEAST_TEXTS) & (now / audited.sum() >= times * earlier))
    sizes = [np.bincount(classes[side], minlength=classes.max() + 1) for side in (audited, ~audited)]
    p_values = {}
    for term in risen[np.argsort(-now[risen], kind="stable")][:MOST_TESTED].tolist():
        rows = table.holding([term])
        own, theirs = (np.bincount(classes[rows & side], minlength=len(sizes[0])) for side in (audited, ~audited))
        others = _without_subject(sizes, own)
        if now[term] >= times[term] * (others @ (theirs / np.maximum(sizes[1], 1))):
            p_values[term] = tests * excess_tail(own, others, theirs, sizes[1])
    proven = sorted((term for term, p in p_values.items() if p <= level), key=p_values.__getitem__)
    subjects = []
    for terms in joined_terms(table, proven, audited)[:MOST_SUBJECTS]:
        rows = table.holding(terms)
        seeds = rows & audited
        companions = _companions(table, seeds, list(p_values))
        subjects.append(
            NewSubject(
                words=shown_words(table, list(dict.fromkeys([*terms, *companions])), audited, words),
                clues=_clues(table, terms, audited),
                typical=typical_rows(table, seeds, ~audited),
                p_value=p_values[terms[0]],
                reference_rows=int((rows & ~audited).sum()),
            )
        )
    return subjects


def _tests(totals: Array, audited_share: float, level: float) -> int:
    """A term of too few texts to reach the level, were they all audited ones, spends none of it (Tarone, 1990)."""
    least_p = audited_share ** np.sort(totals)[::-1].astype(float)
    return max(1, int((least_p * np.arange(1, len(totals) + 1) <= level).sum()))


def _without_subject(sizes: list[Array], holders: Array) -> Array:
    """A subject swells the class that it lands in. For each text with the term, one without is taken to be its own too,
    as far as the class has grown."""
    unchanged = sizes[1] * sizes[0].sum() // sizes[1].sum()
    return np.asarray(np.maximum(sizes[0] - np.clip(sizes[0] - unchanged, 0, holders), holders))


def _calibration_shares(table: TermTable, calibrated: dict[str, Array]) -> Array:
    if not len(keys := calibrated.get("keys", ())):
        return np.zeros(len(table.terms))
    places = np.minimum(np.searchsorted(keys, table.keys), len(keys) - 1)
    return np.where(calibrated["keys"][places] == table.keys, calibrated["shares"][places], 0)


def _companions(table: TermTable, seeds: Array, risen: list[int]) -> list[int]:
    """Terms too rare to prove a subject, which help to name one."""
    inside, anywhere = table.counts(seeds), table.counts(np.ones_like(seeds))
    return [term for term in risen if inside[term] >= max(LEAST_TEXTS, anywhere[term] / 2)]


def _clues(table: TermTable, proven: list[int], audited: Array) -> dict[str, float]:
    """Weights by which a text is a neighbour of those with the proven terms, though it may have none of them.

    The reference texts are weighed as the other audited ones are, so their sums show where chance ends. A proven term
    is enough alone only if they hardly have it. A pair is two ordinary words, unless it is the best proven.
    """
    naming = [term for term in proven if term == proven[0] or " " not in table.terms[term]]
    holders = table.holding(naming)
    seeds, scale = holders & audited, audited.sum() / (~audited).sum()
    strays = scale * table.counts(holders & ~audited)  # in texts that have those terms for an old reason
    inside, outside = table.counts(seeds) - strays, table.counts(~seeds)
    lift = (inside / seeds.sum()) / ((outside + 1) / (~seeds).sum())
    weights = np.where((inside > 1) & (outside > 0) & (lift >= CLUE_LIFT), np.log(np.maximum(lift, 1)), 0)
    weights[np.argsort(-weights * inside, kind="stable")[MOST_CLUES:]] = 0
    by_chance = np.sort((table.holds @ weights)[~audited])
    allowed = int(STRAYS * seeds.sum() / scale)
    weights /= max(by_chance[-min(allowed + 1, len(by_chance))], weights.max(), 1) * 1.001
    weights[[term for term in naming if outside[term] <= allowed]] = 1
    return {table.terms[term]: weights[term] for term in np.flatnonzero(weights).tolist()}
