"""Finds weak topics: terms under which the model's errors gather. They are reported, and raise no finding."""

import numpy as np
import polars as pl

from auditor.auditing.topics.terms import TopicTerms, shown_words, typical_rows
from auditor.core.records.rows import Array
from auditor.data.terms import TermTable
from auditor.stats.significance import increase_p_value

LEVEL, LEAST_TEXTS, LEAST_GAP, LEAST_RATIO = 0.05, 10, 0.1, 1.5
MOST_TOPICS, MOST_TESTED, MOSTLY_INSIDE = 5, 100, 0.7


def weak_topics(words: pl.Series, wrong: Array) -> list[TopicTerms]:
    """Return the weak topics. Each is found among the rows that earlier ones leave, so that no error counts twice."""
    table = TermTable.of(words, LEAST_TEXTS)
    left, topics = np.ones(len(words), bool), list[TopicTerms]()
    while len(topics) < MOST_TOPICS and (significant := _significant_terms(table, left, wrong)):
        with_best, anywhere = table.counts(table.texts_with(significant[:1]) & left), table.counts(left)
        terms = [term for term in significant if with_best[term] >= MOSTLY_INSIDE * anywhere[term]]
        rows, weights = table.texts_with(terms) & left, {table.terms[term]: 1.0 for term in terms}
        typical = typical_rows(table, rows & wrong, ~rows)
        topics.append(TopicTerms(shown_words(table, terms, left, words), weights, typical))
        left &= ~rows
    return topics


def _significant_terms(table: TermTable, among: Array, wrong: Array) -> list[int]:
    """Return the terms with more errors than other texts, best first, by Fisher's test with Bonferroni's correction."""
    rows, errors = table.counts(among), table.counts(among & wrong)
    other_rows, other_errors = among.sum() - rows, (among & wrong).sum() - errors
    inside, outside = errors / np.maximum(rows, 1), other_errors / np.maximum(other_rows, 1)
    high = (rows >= LEAST_TEXTS) & (inside >= np.maximum(outside + LEAST_GAP, LEAST_RATIO * outside))
    strength = np.where(high, (inside - outside) * np.sqrt(rows), 0)
    p_values = {
        term: len(table.terms) * increase_p_value(errors[term], rows[term], other_errors[term], other_rows[term])
        for term in np.argsort(-strength, kind="stable")[: min(MOST_TESTED, high.sum())].tolist()
    }
    return sorted((term for term, p_value in p_values.items() if p_value <= LEVEL), key=p_values.__getitem__)
