"""Finds topics among the terms of a sample of texts, names them, and matches other texts to them.

A new topic's terms are far commoner in the audited texts than in reference texts of the same classes. A weak topic's
are those under which the model's errors gather; it is reported, and raises no finding.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.data.texts import UNSPACED, TermTable, plain_text, singular, terms_of, words_of
from auditor.stats.significance import increase_p_value

SHARED = 1 / 3
MOST_WORDS, MOSTLY, LONGEST_RUN = 6, 0.7, 8
LEAST_TEXTS = 5
TIMES_AS_COMMON, RARE_SHARE, TIMES_IF_RARE = 20, 0.002, 5
"""A term must have risen so far. Less is asked of one that hardly any reference text contains."""
MOST_TESTED, MOST_TOPICS, MOST_RELATED = 400, 8, 60
RELATED_LIFT, FALSE_MATCHES = 5, 0.04
"""A related term is so many times as common in a topic as elsewhere. Such terms may add this share of wrong rows."""
WEAK_LEVEL, LEAST_WEAK_TEXTS, LEAST_GAP, LEAST_RATIO = 0.05, 10, 0.1, 1.5
MOST_WEAK_TOPICS, MOST_WEAK_TESTED, MOSTLY_INSIDE = 5, 100, 0.7


@dataclass(frozen=True)
class TopicTerms:
    """A topic as it is found in a sample of texts."""

    words: list[str]  # as they are shown
    weights: dict[str, float]  # a text belongs to the topic if the weights of its terms add up to 1
    typical: list[int]  # indices in the sample, the most typical text first
    p_value: float | None = None  # of a new topic
    reference_rows: int | None = None  # of a new topic: those that contain one of its significant terms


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
    for terms in _group_terms(table, significant, audited)[:MOST_TOPICS]:
        rows = table.texts_with(terms)
        inside = table.counts(rows & audited)
        # Terms that are too rare to be significant still help to name the topic.
        companions = [term for term in p_values if inside[term] >= max(LEAST_TEXTS, (now[term] + before[term]) / 2)]
        topic = TopicTerms(
            words=_shown_words(table, list(dict.fromkeys([*terms, *companions])), audited, words),
            weights=_term_weights(table, terms, audited),
            typical=_typical_rows(table, rows & audited, ~audited),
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


def weak_topics(words: pl.Series, wrong: Array, strata: Array) -> list[TopicTerms]:
    """Return the weak topics. Each is found among the rows that earlier ones leave, so that no error counts twice.

    Rows are compared within their `strata`, so that a word which only marks a hard stratum, such as a class, is none.
    """
    table = TermTable.of(words, LEAST_WEAK_TEXTS)
    left, topics = np.ones(len(words), bool), list[TopicTerms]()
    while len(topics) < MOST_WEAK_TOPICS and (significant := _terms_with_more_errors(table, left, wrong, strata)):
        with_best, anywhere = table.counts(table.texts_with(significant[:1]) & left), table.counts(left)
        terms = [term for term in significant if with_best[term] >= MOSTLY_INSIDE * anywhere[term]]
        rows, weights = table.texts_with(terms) & left, {table.terms[term]: 1.0 for term in terms}
        typical = _typical_rows(table, rows & wrong, ~rows)
        topics.append(TopicTerms(_shown_words(table, terms, left, words), weights, typical))
        left &= ~rows
    return topics


def _terms_with_more_errors(table: TermTable, among: Array, wrong: Array, strata: Array) -> list[int]:
    """Return the terms with more errors than other texts of their strata, best first, by CMH with Bonferroni."""

    def by_stratum(texts: Array) -> Array:
        return np.bincount(strata[texts], minlength=strata.max() + 1)

    sizes, errors, rows = by_stratum(among), by_stratum(among & wrong), table.counts(among)
    residuals = among * (wrong - (errors / np.maximum(sizes, 1))[strata])
    strength = np.where(rows >= LEAST_WEAK_TEXTS, (residuals @ table.occurrences) / np.sqrt(np.maximum(rows, 1)), 0)
    p_values = {}
    for term in np.argsort(-strength, kind="stable")[: min(MOST_WEAK_TESTED, (strength > 0).sum())].tolist():
        with_term = table.texts_with([term]) & among
        inside, inside_errors = by_stratum(with_term), by_stratum(with_term & wrong)
        outside, outside_errors = sizes - inside, errors - inside_errors
        # A stratum without other rows is expected to have the errors that it has.
        expected = np.where(outside > 0, inside * outside_errors / np.maximum(outside, 1), inside_errors).sum()
        if inside_errors.sum() >= max(expected + LEAST_GAP * rows[term], LEAST_RATIO * expected):
            p_values[term] = len(table.terms) * increase_p_value(inside_errors, inside, outside_errors, outside)
    return sorted((term for term, p_value in p_values.items() if p_value <= WEAK_LEVEL), key=p_values.__getitem__)


def _group_terms(table: TermTable, ranked: list[int], among: Array) -> list[list[int]]:
    """Add each term, best first, to the first group with which it shares a third of its texts or of the group's."""
    groups: list[tuple[list[int], Array]] = []
    for term in ranked:
        texts = table.texts_with([term]) & among
        for terms, group_texts in groups:
            if (group_texts & texts).sum() >= SHARED * min(group_texts.sum(), texts.sum()):
                terms.append(term)
                group_texts |= texts
                break
        else:
            groups.append(([term], texts))
    return [terms for terms, _ in groups]


def _typical_rows(table: TermTable, rows: Array, others: Array) -> list[int]:
    """Rank the rows by their terms that are commoner here than in the others, over the root of the text's length."""
    lift = np.maximum(table.counts(rows) / rows.sum() - table.counts(others) / max(others.sum(), 1), 0)
    terms = table.occurrences.tocsr()[np.flatnonzero(rows)]
    order = np.argsort(-(terms @ lift) / np.sqrt(terms.sum(axis=1)), kind="stable")
    return [int(row) for row in np.flatnonzero(rows)[order]]


def _shown_words(table: TermTable, terms: list[int], among: Array, words: pl.Series) -> list[str]:
    """Return the words that name a topic, in their commonest spelling.

    A word that seldom occurs outside a pair is shown as that pair. A term that repeats a shown word is left out.
    """
    counts = table.counts(among)
    commonest_first = sorted(terms, key=lambda term: (-counts[term], len(table.terms[term])))
    sizes = {table.terms[term]: int(counts[term]) for term in commonest_first}
    sample = words.filter(table.texts_with(terms) & among).head(500)
    texts, shown = sample.list.join("").to_list(), list[str]()
    for term, size in sizes.items():
        if pl.Series([term]).str.contains(f"^[{UNSPACED}]")[0]:
            if not any(term in name for name in shown):
                shown.append(_extended_run(term, texts))
        else:
            pairs = (pair for pair in sizes if " " in pair and term in pair.split() and sizes[pair] >= 0.9 * size)
            name = next(pairs, term)
            if set(name.split()).isdisjoint(" ".join(shown).split()):
                shown.append(name)
        if len(shown) == MOST_WORDS:
            break
    rarest_first = sample.explode().alias("word").value_counts().sort("count", "word")
    spellings = dict(rarest_first.select(singular(pl.col("word")), spelt="word").rows())
    return [" ".join(spellings.get(word, word) for word in name.split()) for name in shown]


def _extended_run(run: str, texts: list[str]) -> str:
    """Extend a run of characters on both sides, for as long as most texts that contain it go on in the same way.

    >>> _extended_run("苗接", ["去疫苗接种点", "疫苗接种了吗", "问疫苗接种"])
    '疫苗接种'
    """
    for side in ("(.{})", "({}.)"):
        while len(run) < LONGEST_RUN:
            containing = [text for text in texts if run in text]
            longer = Counter(match[1] for text in containing if (match := re.search(side.format(re.escape(run)), text)))
            if not longer or longer.most_common(1)[0][1] < MOSTLY * len(containing):
                break
            run = longer.most_common(1)[0][0]
    return run


def match_topics(topics: list[TopicTerms], texts: pl.Series) -> Array:
    """Return the index of each text's first topic, or -1. Only texts with a word of some topic are split into terms."""
    lines = [(term, index, weight) for index, topic in enumerate(topics) for term, weight in topic.weights.items()]
    weights = pl.DataFrame(lines, {"term": pl.String, "topic": pl.Int32, "weight": pl.Float64}, orient="row")
    longest_words = list({max(term.split(), key=len) for term in weights["term"]})
    possible = np.flatnonzero(plain_text(texts).str.contains_any(longest_words))
    terms = terms_of(words_of(texts.gather(possible))).join(weights, on="term").unique()
    matches = terms.group_by("row", "topic").agg(pl.col("weight").sum()).filter(pl.col("weight") >= 1 - 1e-9)
    first = matches.group_by("row").agg(pl.col("topic").min())
    indices = np.full(len(texts), -1, np.int8)
    indices[possible[first["row"].to_numpy()]] = first["topic"].to_numpy()
    return indices
