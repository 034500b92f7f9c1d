"""Repetition that a pipeline makes and users do not: a fallback value in many rows, or a file joined to itself."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from auditor.core.records.rows import Array
from auditor.data.keys import first_rows, logit_keys, shared_rows
from auditor.data.survey import DataFile
from auditor.data.texts import joined
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.trusted import TrustedRows
from auditor.stats.counts import Burst, Repetition
from auditor.stats.significance import excess_tail

BURST_SHARE, BURST_RISE, BURST_ROWS = 0.05, 5, 5
BURST_LEVEL = 0.001
"""So that a common text which a few calibration rows happen to lack is no burst."""
FINE_SHARE = 0.9
"""Without a baseline, a vector of logits is a burst only if the other rows' logits are this distinct."""
ANSWERS_A_CLASS = 10
"""With no more distinct logits than this, the log holds only answers. A frequent one is no fallback value."""


class FoundBursts(NamedTuple):
    repetition: Repetition
    inside: Array  # the rows of all bursts


def find_bursts(file: DataFile, baseline: TrustedRows | None) -> FoundBursts:
    """Without a baseline the file stands alone, as if the calibration rows had had no repeats."""
    keys, logits = file.survey.keys, file.survey.logit_keys
    bursts, inside = [], np.zeros(len(keys), bool)
    if file.survey.has_texts or logits is None:
        for rows, before in risen(keys, baseline.keys if baseline else None):
            text = joined(file.row(int(rows.argmax()), embeddings=False).frame)[0] or ""
            if text or logits is None:  # a row without a text goes by its logits
                kind: Literal["text", "blank"] = "text" if text.strip() else "blank"
                bursts.append(Burst(kind, int(rows.sum()), before, file.disclosure.quote(text, None)))
                inside |= rows
    if logits is not None:
        earlier = _logit_keys(baseline) if baseline else None
        for rows, before in risen(logits, earlier):
            if (rows & ~inside).sum() >= BURST_SHARE * len(keys) and _is_fallback(file, rows, logits, earlier):
                bursts.append(Burst("logits", int(rows.sum()), before))
                inside |= rows
    return FoundBursts(repetition(keys, baseline, file.survey.has_texts, bursts), inside)


def _logit_keys(baseline: TrustedRows) -> Array:
    logits = baseline.calibration_logits
    return np.concatenate([logit_keys(logits[span]) for span in spans(*logits.shape)])


def risen(keys: Array, earlier: Array | None) -> Iterator[tuple[Array, int]]:
    """The rows of each key that has risen so far, largest first, and its count among the `earlier` keys."""
    values, counts = np.unique(keys[shared_rows(keys)], return_counts=True)
    large = np.flatnonzero(counts >= max(BURST_ROWS, BURST_SHARE * len(keys)))
    for at in large[np.argsort(-counts[large], kind="stable")]:
        if earlier is None:
            yield keys == values[at], 0
            continue
        before = int((earlier == values[at]).sum())
        chance = excess_tail(*np.array([counts[at], len(keys), before, len(earlier)]))
        if counts[at] / len(keys) >= BURST_RISE * before / len(earlier) and chance <= BURST_LEVEL:
            yield keys == values[at], before


def _is_fallback(file: DataFile, rows: Array, keys: Array, earlier: Array | None) -> bool:
    """Rounded logits are equal by chance. Logits that favour no class are no answer, however they are rounded."""
    logits = file.row(int(rows.argmax()), embeddings=False).logits
    assert logits is not None
    if earlier is None and rows.all():
        return True
    if earlier is None and file.dataset.multi_label and logits.max() < 0:  # many rows have no label at all
        return False
    if np.ptp(logits) == 0:
        return True
    if earlier is None:
        return bool(first_rows(keys[~rows]).mean() >= FINE_SHARE)
    return bool(len(np.unique(earlier)) > ANSWERS_A_CLASS * logits.shape[1])


def repetition(keys: Array, baseline: TrustedRows | None, has_texts: bool, bursts: Sequence[Burst] = ()) -> Repetition:
    """The larger a file, the more of its rows repeat by nature, but most of its distinct texts still stand once."""
    _, counts = np.unique(keys[shared_rows(keys)], return_counts=True)
    repeats = int((counts - 1).sum())
    singles = len(keys) - int(counts.sum())
    if not (baseline.sees_repeats if baseline else has_texts):
        return Repetition(bursts)
    comparable = repeats / len(keys)
    if singles > len(counts):
        kept = min(1, len(baseline.keys) / len(keys)) if baseline else 0
        comparable = _repeats_in_sample(counts, kept) / len(keys)
    return Repetition(bursts, repeats, 1 - first_rows(baseline.keys).mean() if baseline else 0, comparable)


def _repeats_in_sample(counts: Array, kept: float) -> float:
    """The repeats to expect if each row is kept with this probability, scaled back to the whole file.

    >>> _repeats_in_sample(np.array([2]), 1), _repeats_in_sample(np.array([2]), 0.5)
    (1.0, 0.5)
    """
    return float((counts * kept - 1 + (1 - kept) ** counts).sum() / kept) if kept else 0.0
