"""A history folder: one file a run, never changed once it is there, so that concurrent or killed runs lose nothing."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from auditor.errors import InputError
from auditor.findings.sustained import hits
from auditor.records.history import Entry
from auditor.records.result import Finding, History, Look, Result
from auditor.records.tally import Case
from auditor.store import file_sha256, read_record, replacing

REMEDY = "Restore it from a copy, or move it out of the folder to go on without that run."
CLASSES_CHARTED = 12


def read_history(folder: Path) -> list[Entry]:
    """Oldest first. A file's name ends with the start of its hash."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --history a folder.")
    entries = []
    for path in sorted(folder.glob("run-*.json")):
        entries.append(read_record(path, Entry, REMEDY))
        if not file_sha256(path).startswith(path.stem.rpartition("-")[2]):
            raise InputError(f"{path} is damaged: it has changed since it was written. {REMEDY}")
    return entries


def append(folder: Path, entry: Entry) -> None:
    content = entry.model_dump_json().encode()
    folder.mkdir(parents=True, exist_ok=True)
    name = f"run-{entry.created:%Y%m%dT%H%M%S.%f}Z-{hashlib.sha256(content).hexdigest()[:16]}.json"
    with replacing(folder / name) as draft:
        draft.write_bytes(content)


@dataclass(frozen=True)
class Run:
    """What places a run in a history."""

    created: datetime
    series: str
    texts: str
    data: str
    sketch: list[int]
    period: str | None

    @staticmethod
    def of(entry: Entry) -> "Run":
        period = entry.look.period if entry.named_period else None
        return Run(entry.created, entry.series, entry.texts, entry.data, entry.sketch, period)

    def repeats(self, other: "Run") -> bool:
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

    run: Run
    earlier: list[Entry]
    repeated: bool
    other_series: int

    @staticmethod
    def of(run: Run, entries: list[Entry]) -> "Series":
        def place(new: Run) -> int:
            return next((at for at, look in enumerate(looks) if new.repeats(Run.of(look))), len(looks))

        looks: list[Entry] = []
        for entry in entries:
            if entry.series == run.series:
                at = place(Run.of(entry))
                looks[at : at + 1] = [entry]
        others = {entry.series for entry in entries} - {run.series}
        return Series(run, looks[: place(run)], place(run) < len(looks), len(others))

    def entry(self, case: Case, result: Result) -> Entry:
        first, run = result.predictors[0], self.run
        look = Look(
            **first.model_dump(include={"rows", "covered", "coverage", "low", "high", "mean_set_size"}),
            created=run.created,
            period=run.period or str(run.created.date()),
            verdict=result.verdict,
            accuracy=result.accuracy,
            unfamiliar_share=result.flags[0].rows / result.rows,
        )
        return Entry(
            created=run.created,
            series=run.series,
            texts=run.texts,
            data=run.data,
            sketch=run.sketch,
            named_period=bool(run.period),
            look=look,
            findings=result.findings,
            every=hits(case.every),
            distinct=hits(case.distinct),
        )

    def with_trends(self, result: Result, entry: Entry) -> Result:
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
