"""Finds new topics: terms that are far commoner in the audited texts than in reference texts of the same classes."""

import numpy as np
import polars as pl

from auditor.auditing.topics.terms import TopicTerms, group_terms, shown_words, typical_rows
from auditor.core.records.rows import Array
from auditor.data.terms import TermTable
from auditor.stats.significance import increase_p_value

LEAST_TEXTS = 5
TIMES_AS_COMMON, RARE_SHARE, TIMES_IF_RARE = 20, 0.002, 5
"""A term must have risen so far. Less is asked of one that hardly any reference text contains."""
MOST_TESTED, MOST_TOPICS, MOST_RELATED = 400, 8, 60
RELATED_LIFT, FALSE_MATCHES = 5, 0.04
"""A related term is so many times as common in a topic as elsewhere. Such terms may add this share of wrong rows."""


def new_topics(
    words: pl.Series, audited: Array, classes: Array, calibration_terms: dict[str, Array], level: float
) -> list[TopicTerms]:
    """Return the new topics. `words` has the audited and reference texts, and `classes` their predictions or labels.

    Comparing within classes keeps a changed mix of classes from looking like a topic. The `calibration_terms` keep out
    what was there at approval, though the reference rows lack it.
    """
    table = TermTable.of(words)
    now, before = table.counts(audited), table.counts(~audited)
    tests = _number_of_tests(now + before, audited.mean(), level)
    share_before = np.maximum(before / (~audited).sum(), _calibration_shares(table, calibration_terms))
    factor = np.where(share_before <= RARE_SHARE, TIMES_IF_RARE, TIMES_AS_COMMON)
    risen = np.flatnonzero((now >= LEAST_TEXTS) & (now / audited.sum() >= factor * share_before))

    def by_class(texts: Array) -> Array:
        return np.bincount(classes[texts], minlength=classes.max() + 1)

    audited_sizes, reference_sizes, p_values = by_class(audited), by_class(~audited), {}
    for term in risen[np.argsort(-now[risen], kind="stable")][:MOST_TESTED].tolist():
        with_term = table.texts_with([term])
        in_audited, in_reference = by_class(with_term & audited), by_class(with_term & ~audited)
        sizes = _sizes_without_topic(audited_sizes, reference_sizes, in_audited)
        if now[term] >= factor[term] * (sizes @ (in_reference / np.maximum(reference_sizes, 1))):
            p_values[term] = tests * increase_p_value(in_audited, sizes, in_reference, reference_sizes)
    significant = sorted((term for term, p_value in p_values.items() if p_value <= level), key=p_values.__getitem__)
    topics = []
    for terms in group_terms(table, significant, audited)[:MOST_TOPICS]:
        rows = table.texts_with(terms)
        inside = table.counts(rows & audited)
        # Terms that are too rare to be significant still help to name the topic.
        companions = [term for term in p_values if inside[term] >= max(LEAST_TEXTS, (now[term] + before[term]) / 2)]
        topic = TopicTerms(
            words=shown_words(table, list(dict.fromkeys([*terms, *companions])), audited, words),
            weights=_term_weights(table, terms, audited),
            typical=typical_rows(table, rows & audited, ~audited),
            p_value=p_values[terms[0]],
            reference_rows=int((rows & ~audited).sum()),
        )
        topics.append(topic)
    return topics


def _number_of_tests(totals: Array, audited_share: float, level: float) -> int:
    """Count the terms that could reach the level if all their texts were audited ones (Tarone, 1990)."""
    least_p_values = audited_share ** np.sort(totals)[::-1].astype(float)
    return max(1, int((least_p_values * np.arange(1, len(totals) + 1) <= level).sum()))


def _sizes_without_topic(audited_sizes: Array, reference_sizes: Array, with_term: Array) -> Array:
    """Return the audited classes' sizes, less the growth that a topic with this term may have caused.

    For each text with the term, one without it is taken to belong to the topic too, as far as the class has grown.
    """
    unchanged = reference_sizes * audited_sizes.sum() // reference_sizes.sum()
    return np.asarray(np.maximum(audited_sizes - np.clip(audited_sizes - unchanged, 0, with_term), with_term))


def _calibration_shares(table: TermTable, calibration_terms: dict[str, Array]) -> Array:
    """Return the share of the calibration texts that contain each of the table's terms."""
    if not len(calibration_terms.get("keys", ())):
        return np.zeros(len(table.terms))
    keys = calibration_terms["keys"]
    indices = np.minimum(np.searchsorted(keys, table.keys), len(keys) - 1)
    return np.where(keys[indices] == table.keys, calibration_terms["shares"][indices], 0)


def _term_weights(table: TermTable, significant: list[int], audited: Array) -> dict[str, float]:
    """Return weights by which a text matches the topic, even if it has none of the significant terms.

    The weights are scaled so that hardly any reference text reaches 1. A significant term is enough alone only if
    hardly any has it. A pair counts as two ordinary words, unless it is the most significant term.
    """
    naming = [term for term in significant if term == significant[0] or " " not in table.terms[term]]
    with_term = table.texts_with(naming)
    seeds, scale = with_term & audited, audited.sum() / (~audited).sum()
    old_uses = scale * table.counts(with_term & ~audited)  # in texts that have those terms for another reason
    inside, outside = table.counts(seeds) - old_uses, table.counts(~seeds)
    lift = (inside / seeds.sum()) / ((outside + 1) / (~seeds).sum())
    weights = np.where((inside > 1) & (outside > 0) & (lift >= RELATED_LIFT), np.log(np.maximum(lift, 1)), 0)
    weights[np.argsort(-weights * inside, kind="stable")[MOST_RELATED:]] = 0
    reference_sums = np.sort((table.occurrences @ weights)[~audited])
    allowed = int(FALSE_MATCHES * seeds.sum() / scale)
    weights /= max(reference_sums[-min(allowed + 1, len(reference_sums))], weights.max(), 1) * 1.001
    weights[[term for term in naming if outside[term] <= allowed]] = 1
    return {table.terms[term]: weights[term] for term in np.flatnonzero(weights).tolist()}
