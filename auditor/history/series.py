"""A run's place among the earlier runs against its baseline, and the trends that follow from it."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from auditor.findings.sustained import hits
from auditor.inputs.keys import combined
from auditor.inputs.labelled import LabelledDataset
from auditor.records.history import HistoryEntry
from auditor.records.result import Finding, History, Look, Result
from auditor.records.tally import AuditCounts

SKETCH_KEYS = 256
CLASSES_CHARTED = 12


@dataclass(frozen=True)
class RunIdentity:
    """What places a run in a history."""

    created: datetime
    series: str
    texts: str
    data: str
    sketch: list[int]
    period: str | None

    @staticmethod
    def of_rows(created: datetime, series: str, data: LabelledDataset, period: str | None) -> "RunIdentity":
        """The rows' hashes are sums, which ignore their order."""
        keys = data.keys
        texts, labelled = (f"{np.sum(each):016x}-{len(keys)}" for each in (keys, combined(keys, data.labels)))
        sketch = np.unique(np.sort(keys)[:SKETCH_KEYS] >> np.uint64(16)).tolist()
        return RunIdentity(created, series, texts, labelled, sketch, period)

    @staticmethod
    def of(entry: HistoryEntry) -> "RunIdentity":
        period = entry.look.period if entry.named_period else None
        return RunIdentity(entry.created, entry.series, entry.texts, entry.data, entry.sketch, period)

    def repeats(self, other: "RunIdentity") -> bool:
        """The same rows; the same texts, unless of another period; or mostly the same texts, of the same period."""
        if self.data == other.data:
            return True
        if not (self.period and other.period):
            return self.texts == other.texts
        limit = min(self.sketch[-1], other.sketch[-1])
        ours, theirs = ({key for key in run.sketch if key <= limit} for run in (self, other))
        return self.period == other.period and len(ours & theirs) > min(len(ours), len(theirs)) / 2


@dataclass(frozen=True)
class Series:
    """A run and its baseline's runs before it. A repeat takes the place of the run that it repeats."""

    run: RunIdentity
    earlier: list[HistoryEntry]
    repeated: bool
    other_series: int

    @staticmethod
    def of(run: RunIdentity, entries: list[HistoryEntry]) -> "Series":
        def place(new: RunIdentity) -> int:
            return next((at for at, look in enumerate(looks) if new.repeats(RunIdentity.of(look))), len(looks))

        looks: list[HistoryEntry] = []
        for entry in entries:
            if entry.series == run.series:
                at = place(RunIdentity.of(entry))
                looks[at : at + 1] = [entry]
        others = {entry.series for entry in entries} - {run.series}
        return Series(run, looks[: place(run)], place(run) < len(looks), len(others))

    def entry(self, counts: AuditCounts, result: Result) -> HistoryEntry:
        first, run = result.predictors[0], self.run
        look = Look(
            **first.model_dump(include={"rows", "covered", "coverage", "low", "high", "mean_set_size"}),
            created=run.created,
            period=run.period or str(run.created.date()),
            verdict=result.verdict,
            accuracy=result.accuracy,
            unfamiliar_share=result.flags[0].rows / result.rows,
        )
        return HistoryEntry(
            created=run.created,
            series=run.series,
            texts=run.texts,
            data=run.data,
            sketch=run.sketch,
            named_period=bool(run.period),
            look=look,
            findings=result.findings,
            every=hits(counts.every),
            distinct=hits(counts.distinct),
        )

    def with_trends(self, result: Result, entry: HistoryEntry) -> Result:
        def subject(finding: Finding) -> tuple[object, ...]:
            return finding.check, finding.slice, *(() if finding.check == "class_mix_changed" else finding.classes)

        before = {subject(each): each for each in self.earlier[-1].findings} if self.earlier else {}
        now = {subject(each): each for each in result.findings}
        entries = [*self.earlier, entry]
        ran = [run.check for run in result.checks if run.outcome != "not_run" and result.verdict != "inconclusive"]
        named = dict.fromkeys(
            name for each in result.findings if each.check != "class_mix_changed" for name in each.classes
        )
        places = {each.label: (label, each.predictor) for label, each in enumerate(result.classes)}

        def coverages(label: int, predictor: int) -> list[float | None]:
            counts = [(each.every[predictor].covered[label], each.every[predictor].rows[label]) for each in entries]
            return [covered / rows if rows else None for covered, rows in counts]

        history = History(
            looks=[each.look for each in entries],
            class_coverage={name: coverages(*places[name]) for name in list(named)[:CLASSES_CHARTED] if name in places},
            resolved=[finding for key, finding in before.items() if key not in now and finding.check in ran],
            repeated=self.repeated,
            earlier_series=self.other_series,
        )
        findings = [
            f.model_copy(update={"trend": "continuing" if subject(f) in before else "new"}) for f in result.findings
        ]
        return result.model_copy(update={"history": history, "findings": findings})
