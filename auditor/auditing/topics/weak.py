"""Weak subjects: terms under which the model's errors gather. They describe, and raise no finding."""

import numpy as np
import polars as pl

from auditor.auditing.topics.terms import Subject, shown_words, typical_rows
from auditor.core.records.rows import Array
from auditor.data.terms import TermTable
from auditor.stats.significance import excess_tail

LEVEL, LEAST_TEXTS, LEAST_GAP, LEAST_RATIO = 0.05, 10, 0.1, 1.5
MOST_SUBJECTS, MOST_TESTED, MOSTLY_INSIDE = 5, 100, 0.7


def weak_subjects(words: pl.Series, wrong: Array) -> list[Subject]:
    """Each is looked for among the rows that those before it leave, so that no errors count twice."""
    table = TermTable.of(words, LEAST_TEXTS)
    left, subjects = np.ones(len(words), bool), list[Subject]()
    while len(subjects) < MOST_SUBJECTS and (proven := _proven(table, left, wrong)):
        inside, anywhere = table.counts(table.holding(proven[:1]) & left), table.counts(left)
        terms = [term for term in proven if inside[term] >= MOSTLY_INSIDE * anywhere[term]]
        rows = table.holding(terms) & left
        clues = {table.terms[term]: 1.0 for term in terms}
        subjects.append(
            Subject(shown_words(table, terms, left, words), clues, typical_rows(table, rows & wrong, ~rows))
        )
        left &= ~rows
    return subjects


def _proven(table: TermTable, among: Array, wrong: Array) -> list[int]:
    """By Fisher's test of the errors with a term against those without, with Bonferroni's correction. Best first."""
    rows, errors = table.counts(among), table.counts(among & wrong)
    other_rows, other_errors = among.sum() - rows, (among & wrong).sum() - errors
    inside, outside = errors / np.maximum(rows, 1), other_errors / np.maximum(other_rows, 1)
    high = (rows >= LEAST_TEXTS) & (inside >= np.maximum(outside + LEAST_GAP, LEAST_RATIO * outside))
    likeliest = np.argsort(-(inside - outside) * np.sqrt(rows) * high, kind="stable")[: min(MOST_TESTED, high.sum())]
    p_values = {
        term: len(table.terms) * excess_tail(errors[term], rows[term], other_errors[term], other_rows[term])
        for term in likeliest.tolist()
    }
    return sorted((term for term, p in p_values.items() if p <= LEVEL), key=p_values.__getitem__)
