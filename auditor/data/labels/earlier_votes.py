"""Works out which labels the votes gave at an earlier time: with fewer files, or before the majority decided.

Until then, any disagreement within a file left its row without a label. Sheets and audits of that time still exist.
"""

from collections.abc import Sequence

import numpy as np

from auditor.core.records.rows import UNLABELLED, Array
from auditor.data.labels.records import DISPUTED, MatchedRecords, MatchedSource, Meaning
from auditor.data.labels.unanimity import unanimous
from auditor.data.labels.votes import one_vote_each, pooled, vote


class ContestedRows:
    """The rows with different answers in the data, or among the joined files. No rule makes a difference to others."""

    def __init__(self, sources: Sequence[MatchedSource]) -> None:
        self._majority = sources[-1].majority
        answers = [source.answers for source in sources]
        contested = (_contested(pooled(group)) for group in (answers[:1], answers[1:]) if group)
        self.rows = np.unique(np.concatenate(list(contested)))
        self._answers = {id(each): self._of_contested(each.answers) for each in sources if len(self.rows)}

    def _of_contested(self, answers: MatchedRecords) -> MatchedRecords:
        return MatchedRecords(answers.records.take(np.isin(answers.records.row, self.rows)), answers.meanings)

    def by_majority(self, sources: Sequence[MatchedSource]) -> Array:
        """Return the labels that these of the sources give to the rows."""
        labels = np.full(len(self.rows), UNLABELLED)
        chosen = self._chosen(sources)
        own = [each for each in chosen if each.records.source.role == "inline"]
        for group in filter(None, (own, chosen[len(own) :])):
            outcome = vote(one_vote_each(pooled(group)), self._majority)
            is_tied = np.array([value == DISPUTED for value in outcome.records.values])[outcome.records.value]
            counts = is_tied | (outcome.labels != UNLABELLED)
            labels[np.searchsorted(self.rows, outcome.records.row[counts])] = outcome.labels[counts]
        return labels

    def by_unanimity(self, sources: Sequence[MatchedSource]) -> tuple[Array, Array]:
        """Return the labels that those sources gave under the earlier rule, and the classes that they rejected."""
        labels, rejected = np.full((2, len(self.rows)), UNLABELLED)
        for answers in self._chosen(sources):
            records, meanings = unanimous(answers.records), [*answers.meanings, Meaning()]
            rows = np.searchsorted(self.rows, records.row)
            label, rejection = np.array([(each.label, each.rejected) for each in meanings])[records.value].T
            labels[rows] = np.where(label == UNLABELLED, labels[rows], label)
            rejected[rows] = np.maximum(rejected[rows], rejection)
        return labels, np.where(labels == UNLABELLED, rejected, UNLABELLED)

    def labelled(self, sources: Sequence[MatchedSource]) -> list[Array]:
        """Return the rows to which those sources give a label, under today's rule and under the earlier one."""
        return [self.rows[each != UNLABELLED] for each in (self.by_majority(sources), self.by_unanimity(sources)[0])]

    def _chosen(self, sources: Sequence[MatchedSource]) -> list[MatchedRecords]:
        wanted = set(map(id, sources))
        return [each for key, each in self._answers.items() if key in wanted and len(each.records.row)]


def _contested(answers: MatchedRecords) -> Array:
    if not answers.records.has_votes:
        return np.zeros(0, np.uint32)
    records = answers.records.take(answers.records.value > 0)
    differs = ~records.is_first_of_row[1:] & (records.value[1:] != records.value[:-1])
    return np.asarray(records.row[1:][differs])


def differs_from_unanimity(sources: Sequence[MatchedSource], labels: Array, rejected: Array) -> bool:
    """Return whether the earlier rule gave some row another label than these, or another rejected class."""
    contested = ContestedRows(sources)
    return not np.array_equal(contested.by_unanimity(sources), (labels[contested.rows], rejected[contested.rows]))
