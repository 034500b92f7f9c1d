"""Relates a run to the earlier runs against its baseline, and makes its history entry."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import numpy as np

from auditor.checks.context import CheckContext
from auditor.checks.sustained import coverage_counts
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.history import AuditedRows, HistoryEntry
from auditor.core.records.result import EarlierVerdict, RunSummary
from auditor.core.records.topics import TopicTrend
from auditor.data.keys import combined_keys, texts_hash
from auditor.data.labelled import LabelledFile
from auditor.stats.rates import coverage_fields, finite_or_none
from auditor.stats.run_rules import measure_rules

SKETCH_KEYS = 256
REQUIREMENTS_KEPT = 1_000
MOST_SHARED, LEAST_DISTINCT, RUNS_COMPARED = 0.25, 0.95, 12
"""Two runs overlap if they share more of their texts than this, although texts seldom repeat within either."""


@dataclass(frozen=True)
class RunIdentity:
    """What decides whether two runs audited the same rows. `HistoryEntry` describes the fields."""

    created: datetime
    series: str
    texts: str
    data: str
    sketch: list[int]
    period: str | None

    @staticmethod
    def of_rows(created: datetime, series: str, data: LabelledFile, period: str | None) -> "RunIdentity":
        """Return the identity of a file's rows, which does not depend on their order."""
        keys = data.keys
        texts, labelled = (f"{texts_hash(hashes)}-{len(keys)}" for hashes in (keys, combined_keys(keys, data.labels)))
        sketch = np.unique(np.sort(keys)[:SKETCH_KEYS] >> np.uint64(16)).tolist()
        return RunIdentity(created, series, texts, labelled, sketch, period)

    @staticmethod
    def of(entry: HistoryEntry) -> "RunIdentity":
        period = entry.look.period if entry.named_period else None
        return RunIdentity(entry.created, entry.series, entry.texts, entry.data, entry.sketch, period)

    def repeats(self, other: "RunIdentity") -> bool:
        """Return whether the runs have the same rows, or the same texts. In one named period, half of them suffice."""
        if self.data == other.data:
            return True
        if not (self.period and other.period):
            return self.texts == other.texts
        return self.period == other.period and self._shared_texts(other) > 0.5

    def overlaps(self, other: "RunIdentity") -> bool:
        """Return whether the runs share many rows, as year-to-date exports and rolling windows do."""
        return self._has_distinct_texts and other._has_distinct_texts and self._shared_texts(other) > MOST_SHARED

    @property
    def _has_distinct_texts(self) -> bool:
        rows = int(self.texts.rpartition("-")[2])
        return len(self.sketch) >= LEAST_DISTINCT * min(rows, SKETCH_KEYS)

    def _shared_texts(self, other: "RunIdentity") -> float:
        """Return the estimated share of the smaller run's texts that the other has too."""
        limit = min(self.sketch[-1], other.sketch[-1])
        first, second = ({key for key in run.sketch if key <= limit} for run in (self, other))
        return len(first & second) / max(min(len(first), len(second)), 1)


class RunsByDataset:
    """The runs of a series, grouped by the rows that they audited. The latest run of each group counts."""

    def __init__(self) -> None:
        self.file_names: list[list[str]] = []
        self._latest: dict[int, RunIdentity] = {}
        self._by_key: dict[str | None, set[int]] = defaultdict(set)

    def find(self, run: RunIdentity) -> int:
        """Return the index of the group that the run repeats, or that of a new group.

        Only groups with the same texts or period are compared, so a long history costs no more for each run.
        """
        similar = self._by_key[run.texts] | (self._by_key[run.period] if run.period else set())
        return next((index for index in sorted(similar) if run.repeats(self._latest[index])), len(self.file_names))

    def add(self, name: str, run: RunIdentity) -> None:
        index = self.find(run)
        if index == len(self.file_names):
            self.file_names.append([])
        self.file_names[index].append(name)
        self._latest[index] = run
        self._by_key[run.texts].add(index)
        self._by_key[run.period].add(index)


@dataclass(frozen=True)
class Series:
    """A run and the earlier runs against its baseline. A run replaces those that audited the same rows."""

    run: RunIdentity
    earlier: dict[str, HistoryEntry]  # by file name
    replaced: list[HistoryEntry]
    other_series: dict[str, RunSummary]  # the last run against each other baseline

    @staticmethod
    def of(run: RunIdentity, entries: dict[str, HistoryEntry]) -> "Series":
        datasets = RunsByDataset()
        for name, entry in entries.items():
            if entry.series == run.series:
                datasets.add(name, RunIdentity.of(entry))
        index, earlier = datasets.find(run), {}
        for *older, latest in datasets.file_names[:index]:
            summary = entries[latest].look.model_copy(update={"replaced": _verdicts(entries[name] for name in older)})
            earlier[latest] = entries[latest].model_copy(update={"look": summary})
        replaced = [entries[name] for names in datasets.file_names[index : index + 1] for name in names]
        others = {entry.series: entry.look for entry in entries.values() if entry.series != run.series}
        return Series(run, earlier, replaced, others)

    def separate_runs(self) -> list[HistoryEntry]:
        """Return the earlier runs whose evidence adds up with this one's. Of runs that overlap, the latest counts."""
        later, kept = [self.run], []
        for entry in reversed(self.earlier.values()):
            run = RunIdentity.of(entry)
            if not any(map(run.overlaps, later[-RUNS_COMPARED:])):
                later.append(run)
                kept.append(entry)
        return kept[::-1]

    def had_fewer_labels(self, labelled: int) -> bool:
        """Return whether these rows were judged before, on other and fewer labels."""
        return any(entry.data != self.run.data and 0 < entry.labelled_rows < labelled for entry in self.replaced)

    def entry(self, context: CheckContext, judgement: Judgement, rows: AuditedRows) -> HistoryEntry:
        counts, now, run = context.counts, context.audited, self.run
        kept = judgement.requirements[:REQUIREMENTS_KEPT]
        sums = measure_rules(counts, context.policy).sums_to_pool(counts.rates)
        summary = RunSummary(
            **coverage_fields(counts.rates.overall("coverage"))[0],
            mean_set_size=now.size_sum[0] / now.total,
            created=run.created,
            period=run.period or str(run.created.date()),
            verdict=judgement.verdict,
            accuracy=finite_or_none(counts.rates.overall("accuracy").estimate),
            unfamiliar_share=now.flagged("unfamiliar") / now.total,
            fair_labels=counts.labelling.effective_sample_size,
            replaced=_verdicts(self.replaced),
        )
        return HistoryEntry(
            created=run.created,
            series=run.series,
            texts=run.texts,
            data=run.data,
            sketch=run.sketch,
            named_period=bool(run.period),
            look=summary,
            findings=judgement.findings,
            every=coverage_counts(counts.all_rows),
            distinct=coverage_counts(counts.distinct_rows),
            labelled=context.task.rows_with_label_lists(counts),
            predicted=now.predicted.tolist(),
            requirements={requirement.name: requirement.estimate for requirement in kept},
            ranges={
                each.name: (each.low, each.high) for each in kept if each.low is not None and each.high is not None
            },
            sums={measure: sides.tolist() for measure, sides in islice(sums.items(), REQUIREMENTS_KEPT)},
            topics=[
                TopicTrend(words=topic.words, shares=[topic.share]) for topic in judgement.topics if topic.kind == "new"
            ],
            rows=rows,
            amendment=counts.amendment,
        )


def _verdicts(entries: Iterable[HistoryEntry]) -> list[EarlierVerdict]:
    return [EarlierVerdict(created=entry.created, verdict=entry.look.verdict) for entry in entries]
