"""Relates a run to the earlier runs against its baseline, finds amended labels, and makes its history entry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from auditor.checks.context import CheckContext
from auditor.checks.sustained import coverage_counts
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.figures import TopicTrend
from auditor.core.records.history import AuditedRows, HistoryEntry, has_overall_drop
from auditor.core.records.result import Amendment, EarlierVerdict, RunSummary
from auditor.core.store import find_intact
from auditor.data.keys import combined_keys, texts_hash
from auditor.data.labelled import LabelledFile
from auditor.runner.scoring import ScoredFile
from auditor.stats.audit_requirements import measure_rules
from auditor.stats.rates import coverage_fields, finite_or_none

SKETCH_KEYS = 256
REQUIREMENTS_KEPT = 1_000
MOST_SHARED, LEAST_DISTINCT, RUNS_COMPARED = 0.25, 0.95, 12
"""Two runs overlap if they share more of their texts than this, although texts seldom repeat within either."""
WORST_FIRST = ("fail", "inconclusive", "warn", "pass")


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
        return self.period == other.period and self._text_overlap(other) > 0.5

    def overlaps(self, other: "RunIdentity") -> bool:
        """Return whether the runs share many rows, as year-to-date exports and rolling windows do."""
        return self._has_distinct_texts and other._has_distinct_texts and self._text_overlap(other) > MOST_SHARED

    @property
    def _has_distinct_texts(self) -> bool:
        rows = int(self.texts.rpartition("-")[2])
        return len(self.sketch) >= LEAST_DISTINCT * min(rows, SKETCH_KEYS)

    def _text_overlap(self, other: "RunIdentity") -> float:
        """Return the estimated share of the smaller run's texts that the other has too."""
        limit = min(self.sketch[-1], other.sketch[-1])
        first, second = ({key for key in run.sketch if key <= limit} for run in (self, other))
        return len(first & second) / max(min(len(first), len(second)), 1)


def _dataset_numbers(runs: list[RunIdentity]) -> Iterator[int]:
    """Yield a number for each run: that of the first dataset whose latest run it repeats, or else a new one.

    Only datasets with the same texts or period are compared, so a long history costs no more for each run.
    """
    latest: dict[int, RunIdentity] = {}
    by_key: dict[str | None, set[int]] = defaultdict(set)
    for run in runs:
        similar = by_key[run.texts] | (by_key[run.period] if run.period else set())
        dataset = next((number for number in sorted(similar) if run.repeats(latest[number])), len(latest))
        latest[dataset] = run
        by_key[run.texts].add(dataset)
        by_key[run.period].add(dataset)
        yield dataset


@dataclass(frozen=True)
class Series:
    """A run and the earlier runs against its baseline. A run replaces those that audited the same rows."""

    run: RunIdentity
    earlier: dict[str, HistoryEntry]  # by file name
    replaced: list[HistoryEntry]
    other_series: dict[str, RunSummary]  # the last run against each other baseline

    @staticmethod
    def of(run: RunIdentity, entries: dict[str, HistoryEntry]) -> "Series":
        runs = {name: RunIdentity.of(entry) for name, entry in entries.items() if entry.series == run.series}
        *datasets, index = _dataset_numbers([*runs.values(), run])
        file_names, earlier = defaultdict(list), {}
        for name, dataset in zip(runs, datasets, strict=True):
            file_names[dataset].append(name)
        for *older, latest in islice(file_names.values(), index):
            summary = entries[latest].look.model_copy(update={"replaced": _verdicts(entries[name] for name in older)})
            earlier[latest] = entries[latest].model_copy(update={"look": summary})
        replaced = [entries[name] for name in file_names[index]]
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
        """Return this run's entry for the history folder."""
        counts, stated, now, run = context.counts, context.counts.stated, context.audited, self.run
        kept = judgement.requirements[:REQUIREMENTS_KEPT]
        bounds = [(requirement.name, requirement.low, requirement.high) for requirement in kept]
        new_topics = [topic for topic in judgement.topics if topic.kind == "new"]
        sums = measure_rules(stated, context.policy).sums_to_pool(stated.rates)
        summary = RunSummary(
            **coverage_fields(stated.rates.overall("coverage"))[0],
            mean_set_size=now.size_sum[0] / now.total,
            created=run.created,
            period=run.period or str(run.created.date()),
            verdict=judgement.verdict,
            accuracy=finite_or_none(stated.rates.overall("accuracy").estimate),
            unfamiliar_share=now.flagged("unfamiliar") / now.total,
            fair_labels=stated.labelling.effective_sample_size,
            labelled=counts.labelling.labelled,
            rechecked=stated.labelling.labelled if counts.trusted else None,
            coverage_failed=has_overall_drop(judgement.findings),
            replaced=_verdicts(self.replaced),
        )
        by_class = list(map(finite_or_none, stated.rates.by_class("coverage").estimate))
        return HistoryEntry(
            **vars(run),
            named_period=bool(run.period),
            look=summary,
            findings=judgement.findings,
            every=coverage_counts(counts.all_rows),
            distinct=coverage_counts(counts.distinct_rows),
            labelled=context.task.rows_with_label_lists(counts),
            predicted=now.predicted.tolist(),
            class_coverage=[] if summary.fair_labels is None else by_class,
            requirements={requirement.name: requirement.estimate for requirement in kept},
            ranges={name: (low, high) for name, low, high in bounds if low is not None and high is not None},
            sums={measure: sides.tolist() for measure, sides in islice(sums.items(), REQUIREMENTS_KEPT)},
            topics=[TopicTrend(words=topic.words, shares=[topic.share]) for topic in new_topics],
            rows=rows,
            amendment=counts.amendment,
        )


def _verdicts(entries: Iterable[HistoryEntry]) -> list[EarlierVerdict]:
    return [EarlierVerdict(created=entry.created, verdict=entry.look.verdict) for entry in entries]


def amendment_in(series: Series, rows: AuditedRows, scored: ScoredFile) -> Amendment | None:
    """Return how the labels changed since the worst earlier audit of these rows, or None if they did not.

    Labels that were only withdrawn count as changed. Where others were added too, this is a new sample.
    Earlier runs are only compared, and never vote.
    """
    if not series.replaced or series.replaced[-1].data == series.run.data:
        return series.replaced[-1].amendment if series.replaced else None
    others = [entry for entry in series.replaced if entry.data != series.run.data and entry.labelled_rows]
    for entry in sorted(others, key=lambda entry: WORST_FIRST.index(entry.look.verdict)):
        created, verdict, changes = entry.created, entry.look.verdict, _relabelled(entry.rows, rows, scored)
        if changes is None and entry.texts == series.run.texts and _had_every_label(entry, scored):
            return Amendment(created=created, verdict=verdict)
        if changes is not None and changes.height:
            now = pl.col("now")
            suggested = changes.filter((now == pl.col("suggested_label")) | (now == pl.col("predicted")))
            return Amendment(created=created, verdict=verdict, changed=changes.height, to_suggestion=suggested.height)
    return None


def _relabelled(earlier: AuditedRows | None, now: AuditedRows, scored: ScoredFile) -> pl.DataFrame | None:
    """Return the earlier audit's rows whose label is now another, or None if it is gone or cannot be matched.

    A label that was missing, or was no class, cannot be amended.
    """
    if earlier is None or not (path := find_intact([Path(earlier.path)], earlier.sha256)):
        return None
    by_id = "id" in scored.data.dataset.columns and not scored.data.survey.repeated_ids
    if earlier.order != now.order and not by_id:
        return None
    key = "row" if earlier.order == now.order else "id"
    before = pl.scan_parquet(path, glob=False).select(key, "label", "predicted", "suggested_label")
    later = pl.scan_parquet(now.path, glob=False).select(key, now="label")
    differing = before.join(later, on=key).filter(pl.col("label").ne_missing(pl.col("now"))).collect(engine="streaming")
    if differing["label"].null_count() or not scored.data.labelled:
        differing = differing.drop_nulls("now")
    if scored.table.multi_label:
        return differing.drop_nulls("label")
    return differing.filter(pl.col("label").is_in(scored.table.classes))


def _had_every_label(entry: HistoryEntry, scored: ScoredFile) -> bool:
    """Return whether every row had a label, so that other labels can only be changed ones, and not added ones."""
    return bool(scored.data.labelled and (entry.labelled or entry.every[0].rows[-1]) == scored.data.dataset.rows)
