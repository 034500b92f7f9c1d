"""What the earlier runs add to a judgement: the charts' figures, and which findings are new, continuing or resolved."""

from dataclasses import replace

import numpy as np

from auditor.auditing.history.series import Series
from auditor.auditing.history.topics import topic_trends
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import Finding, History
from auditor.runner.scored import ScoredFile
from auditor.stats.significance import ratio, shares

CLASSES_CHARTED, SHARES_CHARTED, RUNS_TRENDED = 12, 4, 12
OF_THE_WHOLE_MIX = ("class_mix_changed", "predictions_shifted", "unknown_labels")


def with_trends(
    judgement: Judgement, series: Series, entry: HistoryEntry, scored: ScoredFile
) -> tuple[Judgement, History]:
    classes, disclosure = scored.table.classes, scored.data.file.disclosure
    entries = [*series.earlier.values(), entry]
    before = (
        {_subject(each, list(entries[-2].requirements)): each for each in entries[-2].findings}
        if series.earlier
        else {}
    )
    rules = [each.name for each in judgement.requirements]
    now = {_subject(each, rules) for each in judgement.findings}
    ran = [run.check for run in judgement.checks if run.outcome != "not_run" and judgement.verdict != "inconclusive"]
    subjects, unmet = topic_trends(entries), {each.name for each in judgement.requirements if each.status != "met"}
    resolved = [
        finding for key, finding in before.items() if key not in now and finding.check in ran and key[1] not in unmet
    ]
    history = History(
        looks=[each.look for each in entries],
        class_coverage=_class_coverage(judgement.findings, classes, entries),
        predicted_shares=_predicted_shares(classes, entries),
        topics=disclosure.quotes([each for each in subjects if each.words]),
        entries=list(series.earlier),
        resolved=[disclosure.quote(each, _without_words(each)) for each in resolved],
        repeated=bool(series.replaced),
        earlier_series=len(series.other_series),
        predecessors={each.sha256: look for each in scored.lineage if (look := series.other_series.get(each.sha256))},
    )

    def goes_on(finding: Finding) -> bool:
        if finding.topic is not None and subjects[finding.topic].words and series.earlier:
            return subjects[finding.topic].shares[-2] is not None
        return _subject(finding, rules) in before

    topics = list(judgement.topics)
    for place, trend in enumerate(subjects[: len(entry.topics)]):
        seen = (run.look.period for run, share in zip(entries[:-1], trend.shares, strict=False) if share is not None)
        topics[place] = topics[place].model_copy(update={"since": next(seen, None)})
    findings = [
        finding.model_copy(update={"trend": "continuing" if goes_on(finding) else "new"})
        for finding in judgement.findings
    ]
    trended = entries[-RUNS_TRENDED - 1 : -1]
    requirements = [
        each.model_copy(
            update={
                "trend": [run.requirements.get(each.name) for run in trended],
                "trend_ranges": [run.ranges.get(each.name) for run in trended],
            }
        )
        for each in judgement.requirements
    ]
    return replace(judgement, findings=findings, requirements=requirements, topics=topics), history


def _subject(finding: Finding, requirements: list[str]) -> tuple[object, ...]:
    if finding.requirement is not None and finding.requirement < len(requirements):
        return finding.check, requirements[finding.requirement]
    return finding.check, finding.slice, *(() if finding.check in OF_THE_WHOLE_MIX else finding.classes)


def _class_coverage(
    findings: list[Finding], classes: list[str], entries: list[HistoryEntry]
) -> dict[str, list[float | None]]:
    """Under the first predictor, for the classes that a finding names."""
    places = {name: place for place, name in enumerate(classes)}
    named = (name for each in findings if each.check not in OF_THE_WHOLE_MIX for name in each.classes)
    charted = [name for name in dict.fromkeys(named) if name in places][:CLASSES_CHARTED]
    firsts = [entry.every[0] for entry in entries]
    return {name: [ratio(each.covered[places[name]], each.rows[places[name]]) for each in firsts] for name in charted}


def _predicted_shares(classes: list[str], entries: list[HistoryEntry]) -> dict[str, list[float | None]]:
    """Of the classes whose share has ranged most widely."""
    table = np.array([shares(np.array(entry.predicted)) for entry in entries if entry.predicted])
    widest = np.argsort(-np.ptp(table, axis=0), kind="stable")[:SHARES_CHARTED]
    return {
        classes[label]: [
            ratio(entry.predicted[label], sum(entry.predicted)) if entry.predicted else None for entry in entries
        ]
        for label in widest
    }


def _without_words(finding: Finding) -> Finding:
    """The run before may have shown its words."""
    return finding if finding.topic is None else finding.model_copy(update={"message": "Rows shared new words."})
