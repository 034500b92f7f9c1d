"""Measures how well annotators agree: Krippendorff's alpha, and each annotator's agreement with the others."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

from auditor.core.disclosure import Disclosure
from auditor.core.records.label_quality import AnnotatorAgreement, LabelQuality, Votes
from auditor.core.records.rows import Array
from auditor.data.labels.records import Annotator, MatchedRecords
from auditor.data.labels.resolve import ResolvedLabels
from auditor.data.labels.votes import Choice, choice_codes

MAX_ANNOTATORS, MAX_NAME_LENGTH = 50, 80


def vote_quality(resolved: ResolvedLabels, n_classes: int, disclosure: Disclosure) -> LabelQuality:
    """Return the fields that come from votes. They are null if no row has votes from two annotators."""
    if not resolved.polls:
        return LabelQuality()
    annotators: dict[Annotator, int] = {}
    votes = pl.concat(_vote_tables(resolved.polls, n_classes, annotators))
    disputed = int(resolved.is_tied.sum())
    if votes.is_empty():
        return LabelQuality(disputed=disputed or None)
    votes = votes.with_columns(
        others=pl.len().over("poll", "row").cast(pl.Int64) - 1,
        agreeing=pl.len().over("poll", "row", "choice").cast(pl.Int64) - 1,
    )
    by_annotator = votes.group_by("annotator").agg(pl.sum("others", "agreeing"), rows=pl.n_unique("row"))
    names = pl.Series([each.name[:MAX_NAME_LENGTH] for each in annotators])
    by_annotator = by_annotator.with_columns(name=names.gather(by_annotator["annotator"]))
    named = by_annotator.filter(pl.col("name") != "")
    summary = Votes(
        rows=votes["row"].n_unique(),
        split=votes.filter(pl.col("agreeing") < pl.col("others"))["row"].n_unique(),
        annotator_count=named.height if named.height == by_annotator.height else None,
        annotators=_least_agreeing(named, disclosure),
    )
    alpha = krippendorff_alpha(*(votes[name].to_numpy() for name in ("choice", "others", "agreeing")))
    return LabelQuality(agreement=alpha, disputed=disputed, votes=summary)


def krippendorff_alpha(choice: Array, others: Array, agreeing: Array) -> float | None:
    """Return alpha for nominal data, or None if all votes are alike (Krippendorff, 2011).

    For each of the n votes, `others` counts the other votes on its unit, and `agreeing` those for the same choice.
    Alpha is 1 - D_o / D_e. D_o is the mean of 1 - agreeing / others, and D_e = (n^2 - sum of n_c^2) / (n (n - 1)),
    where n_c counts the votes for choice c.
    """
    n, sizes = len(choice), np.bincount(choice).astype(float)
    expected = (n**2 - sizes @ sizes) / (n * (n - 1))
    return float(1 - np.mean(1 - agreeing / others) / expected) if expected else None


def _vote_tables(
    polls: Sequence[MatchedRecords], n_classes: int, annotators: dict[Annotator, int]
) -> Iterator[pl.DataFrame]:
    """Yield each poll's votes on the rows that have at least two. Their annotators are added to `annotators`."""
    choices: dict[Choice, int] = {}
    for index, poll in enumerate(polls):
        codes = np.array([annotators.setdefault(each, len(annotators)) for each in poll.records.all_annotators])
        columns = {"row": poll.records.row, "annotator": codes[poll.records.annotator]}
        votes = pl.DataFrame(columns | {"choice": choice_codes(poll, choices)}).with_columns(poll=index)
        votes = votes.filter(pl.col("choice") >= 0).filter(pl.col("row").is_duplicated())
        yield _on_answered_labels(votes, n_classes, choices)


def _on_answered_labels(votes: pl.DataFrame, n_classes: int, codes: dict[Choice, int]) -> pl.DataFrame:
    """Return the votes without the labels that somebody left open on their row, since that is no disagreement.

    A row is left out if no label remains.
    """
    choices = list(codes)
    leaves_open = pl.col("choice").is_in([code for code, choice in enumerate(choices) if choice.unanswered])
    rows = votes.with_row_index().filter(leaves_open.any().over("row")).group_by("row", maintain_order=True)
    comparable = votes["choice"].to_numpy(writable=True)
    for _, indices, given in rows.agg("index", "choice").iter_rows():
        left_open = set(chain.from_iterable(choices[code].unanswered for code in given))
        for index, code in zip(indices, given, strict=True):
            answered = tuple(name for name in choices[code].classes if name not in left_open)
            comparable[index] = codes.setdefault(Choice(answered, choices[code].unknown), len(codes))
        if len(left_open) == n_classes:
            comparable[indices] = -1
    return votes.with_columns(choice=comparable).filter(pl.col("choice") >= 0)


def _least_agreeing(annotators: pl.DataFrame, disclosure: Disclosure) -> list[AnnotatorAgreement]:
    """Return the annotators, those who agree least first.

    Of a crowd, those are listed who have the most disagreements beyond the average, which takes more than a few rows.
    """
    agreement = pl.col("agreeing") / pl.col("others")
    shortfall = (pl.sum("agreeing") / pl.sum("others") - agreement) * pl.col("rows")
    listed = annotators.sort(-shortfall, "name", "annotator").head(MAX_ANNOTATORS)
    listed = listed.select("name", "rows", agreement=agreement).sort("agreement", "name", maintain_order=True)
    return [
        AnnotatorAgreement(name=disclosure.quote(name, f"annotator {number}"), rows=rows, agreement=share)
        for number, (name, rows, share) in enumerate(listed.iter_rows(), 1)
    ]
