"""Terms that share their rows, as one subject: how they are joined, named, and found again in other texts."""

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
class Subject:
    words: list[str]  # as they are shown
    clues: dict[str, float]  # a text belongs to it if the weights of its terms add up to 1
    typical: list[int]  # texts of the sample, the most typical first


def joined_terms(table: TermTable, ranked: list[int], among: Array) -> list[list[int]]:
    """Each term joins the first group with which it shares a third of its rows, or of the group's. Best first."""
    groups: list[list[int]] = []
    held: list[Array] = []
    for term in ranked:
        rows = table.holding([term]) & among
        shared = (at for at, own in enumerate(held) if (own & rows).sum() >= SHARED * min(own.sum(), rows.sum()))
        if (place := next(shared, None)) is None:
            groups.append([term])
            held.append(rows)
        else:
            groups[place].append(term)
            held[place] |= rows
    return groups


def typical_rows(table: TermTable, rows: Array, others: Array) -> list[int]:
    """By the terms that are commoner in these rows than in the others, over the root of a text's length."""
    lift = np.maximum(table.counts(rows) / rows.sum() - table.counts(others) / max(others.sum(), 1), 0)
    own = table.holds.tocsr()[np.flatnonzero(rows)]
    order = np.argsort(-(own @ lift) / np.sqrt(own.sum(axis=1)), kind="stable")
    return [int(row) for row in np.flatnonzero(rows)[order]]


def shown_words(table: TermTable, terms: list[int], among: Array, words: pl.Series) -> list[str]:
    """A word stands as its pair where it seldom occurs without it, and a term that repeats a shown word is left out."""
    counts = table.counts(among)
    spelt = {
        table.terms[term]: int(counts[term])
        for term in sorted(terms, key=lambda term: (-counts[term], len(table.terms[term])))
    }
    own = words.filter(table.holding(terms) & among).head(500)
    texts, shown = own.list.join("").to_list(), list[str]()
    for term, rows in spelt.items():
        if pl.Series([term]).str.contains(f"^[{UNSPACED}]")[0]:
            name = None if any(term in each for each in shown) else _lengthened(term, texts)
        else:
            name = next(
                (pair for pair in spelt if term in pair.split() and " " in pair and spelt[pair] >= 0.9 * rows), term
            )
            name = None if set(name.split()) & set(" ".join(shown).split()) else name
        shown += [name] if name else []
        if len(shown) == MOST_WORDS:
            break
    rarest_first = own.explode().alias("word").value_counts().sort("count", "word")
    spellings = dict(rarest_first.select(singular(pl.col("word")), spelt="word").rows())
    return [" ".join(spellings.get(word, word) for word in name.split()) for name in shown]


def _lengthened(run: str, texts: list[str]) -> str:
    """Characters are added while most texts with the run have them.

    >>> _lengthened("苗接", ["去疫苗接种点", "疫苗接种了吗", "问疫苗接种"])
    '疫苗接种'
    """
    for side in ("(.{})", "({}.)"):
        while len(run) < LONGEST_RUN:
            holders = [text for text in texts if run in text]
            longer = Counter(found[1] for text in holders if (found := re.search(side.format(re.escape(run)), text)))
            if not longer or longer.most_common(1)[0][1] < MOSTLY * len(holders):
                break
            run = longer.most_common(1)[0][0]
    return run


class Marker:
    """Gives each text its first subject, or -1. Only texts that hold a word of some clue are cut into terms."""

    def __init__(self, subjects: list[Subject]) -> None:
        lines = [(term, place, weight) for place, each in enumerate(subjects) for term, weight in each.clues.items()]
        self._clues = pl.DataFrame(lines, {"term": pl.String, "subject": pl.Int32, "weight": pl.Float64}, orient="row")
        self._signs = list({max(term.split(), key=len) for term in self._clues["term"]})

    def __call__(self, texts: pl.Series) -> Array:
        marks = np.full(len(texts), -1, np.int32)
        possible = np.flatnonzero(plain_text(texts).str.contains_any(self._signs))
        found = terms_of(words_of(texts.gather(possible))).join(self._clues, on="term").unique()
        sums = found.group_by("row", "subject").agg(pl.col("weight").sum()).filter(pl.col("weight") >= 1 - 1e-9)
        first = sums.group_by("row").agg(pl.col("subject").min())
        marks[possible[first["row"].to_numpy()]] = first["subject"].to_numpy()
        return marks
