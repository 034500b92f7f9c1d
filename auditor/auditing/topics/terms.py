"""Groups terms that occur in the same texts into a topic, names it, and matches other texts to it."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import Array
from auditor.data.terms import UNSPACED, TermTable, plain_text, singular, terms_of, words_of

SHARED = 1 / 3
MOST_WORDS, MOSTLY, LONGEST_RUN = 6, 0.7, 8


@dataclass(frozen=True)
class TopicTerms:
    """A topic as it is found in a sample of texts."""

    words: list[str]  # as they are shown
    weights: dict[str, float]  # a text belongs to the topic if the weights of its terms add up to 1
    typical: list[int]  # indices in the sample, the most typical text first
    p_value: float | None = None  # of a new topic
    reference_rows: int | None = None  # of a new topic: those that contain one of its significant terms


def group_terms(table: TermTable, ranked: list[int], among: Array) -> list[list[int]]:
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


def typical_rows(table: TermTable, rows: Array, others: Array) -> list[int]:
    """Rank the rows by their terms that are commoner here than in the others, over the root of the text's length."""
    lift = np.maximum(table.counts(rows) / rows.sum() - table.counts(others) / max(others.sum(), 1), 0)
    terms = table.occurrences.tocsr()[np.flatnonzero(rows)]
    order = np.argsort(-(terms @ lift) / np.sqrt(terms.sum(axis=1)), kind="stable")
    return [int(row) for row in np.flatnonzero(rows)[order]]


def shown_words(table: TermTable, terms: list[int], among: Array, words: pl.Series) -> list[str]:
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
                shown.append(_lengthened(term, texts))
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


def _lengthened(run: str, texts: list[str]) -> str:
    """Extend a run of characters on both sides, for as long as most texts that contain it go on in the same way.

    >>> _lengthened("苗接", ["去疫苗接种点", "疫苗接种了吗", "问疫苗接种"])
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
