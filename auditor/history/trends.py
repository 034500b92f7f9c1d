"""What the earlier runs add to a result: the charts' figures, and which findings are new, continuing or resolved."""

import numpy as np

from auditor.findings.statistics import ratio, shares
from auditor.history.series import Series
from auditor.history.topics import topic_trends
from auditor.records.history import HistoryEntry
from auditor.records.result import Finding, History, Result

CLASSES_CHARTED, SHARES_CHARTED, RUNS_TRENDED = 12, 4, 12
OF_THE_WHOLE_MIX = ("class_mix_changed", "predictions_shifted", "unknown_labels")


def with_trends(result: Result, series: Series, entry: HistoryEntry) -> Result:
    entries = [*series.earlier.values(), entry]
    before = (
        {_subject(each, list(entries[-2].requirements)): each for each in entries[-2].findings}
        if series.earlier
        else {}
    )
    rules = [each.name for each in result.requirements]
    now = {_subject(each, rules) for each in result.findings}
    ran = [run.check for run in result.checks if run.outcome != "not_run" and result.verdict != "inconclusive"]
    subjects, redact = topic_trends(entries), result.record.settings.get("redact")
    resolved = [finding for key, finding in before.items() if key not in now and finding.check in ran]
    history = History(
        looks=[each.look for each in entries],
        class_coverage=_class_coverage(result, entries),
        predicted_shares=_predicted_shares(result, entries),
        topics=[each for each in subjects if each.words and not redact],
        entries=list(series.earlier),
        resolved=[_without_words(each) if redact else each for each in resolved],
        repeated=bool(series.replaced),
        earlier_series=len(series.other_series),
        predecessors={each.sha256: look for each in result.lineage if (look := series.other_series.get(each.sha256))},
    )

    def goes_on(finding: Finding) -> bool:
        if finding.topic is not None and subjects[finding.topic].words and series.earlier:
            return subjects[finding.topic].shares[-2] is not None
        return _subject(finding, rules) in before

    topics = list(result.topics)
    for place, trend in enumerate(subjects[: len(entry.topics)]):
        seen = (run.look.period for run, share in zip(entries[:-1], trend.shares, strict=False) if share is not None)
        topics[place] = topics[place].model_copy(update={"since": next(seen, None)})
    findings = [
        finding.model_copy(update={"trend": "continuing" if goes_on(finding) else "new"}) for finding in result.findings
    ]
    requirements = [
        each.model_copy(update={"trend": [run.requirements.get(each.name) for run in entries[-RUNS_TRENDED - 1 : -1]]})
        for each in result.requirements
    ]
    return result.model_copy(
        update={"history": history, "findings": findings, "requirements": requirements, "topics": topics}
    )


def _subject(finding: Finding, requirements: list[str]) -> tuple[object, ...]:
    if finding.requirement is not None and finding.requirement < len(requirements):
        return finding.check, requirements[finding.requirement]
    return finding.check, finding.slice, *(() if finding.check in OF_THE_WHOLE_MIX else finding.classes)


def _class_coverage(result: Result, entries: list[HistoryEntry]) -> dict[str, list[float | None]]:
    """Under the first predictor, for the classes that a finding names."""
    places = {each.label: place for place, each in enumerate(result.classes)}
    named = (name for each in result.findings if each.check not in OF_THE_WHOLE_MIX for name in each.classes)
    charted = [name for name in dict.fromkeys(named) if name in places][:CLASSES_CHARTED]
    firsts = [entry.every[0] for entry in entries]
    return {name: [ratio(each.covered[places[name]], each.rows[places[name]]) for each in firsts] for name in charted}


def _predicted_shares(result: Result, entries: list[HistoryEntry]) -> dict[str, list[float | None]]:
    """Of the classes whose share has ranged most widely. Entries of format 1 have none."""
    table = np.array([shares(np.array(entry.predicted)) for entry in entries if entry.predicted])
    widest = np.argsort(-np.ptp(table, axis=0), kind="stable")[:SHARES_CHARTED]
    return {
        result.classes[label].label: [
            ratio(entry.predicted[label], sum(entry.predicted)) if entry.predicted else None for entry in entries
        ]
        for label in widest
    }


def _without_words(finding: Finding) -> Finding:
    """The run before may not have been redacted."""
    return finding if finding.topic is None else finding.model_copy(update={"message": "Rows shared new words."})
