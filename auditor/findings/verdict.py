"""The verdict, and its reason in a sentence."""

from auditor.findings.checks import WeighedFinding
from auditor.findings.context import CheckContext
from auditor.findings.power import detectable_overall
from auditor.phrases import class_names, count, percent
from auditor.records.result import Story, Verdict

CONCLUSIVE_FALL = 0.2


def decide(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict:
    found = _by_findings(weighed)
    return "inconclusive" if found != "fail" and _too_few_labels(context) else found


def exit_verdict(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict | None:
    """Without labels the verdict is never a pass, but the policy may let a scheduled job go by the checks that ran."""
    unlabelled = not context.counts.every.audited.with_label.any()
    return _by_findings(weighed) if unlabelled and context.policy.labels_optional else None


def _by_findings(weighed: list[WeighedFinding]) -> Verdict:
    counted = [each for each in weighed if each.counts]
    if any(each.finding.severity == "fail" for each in counted):
        return "fail"
    if any(each.check.voids_pass for each in counted):
        return "inconclusive"
    return "warn" if counted else "pass"


def _too_few_labels(context: CheckContext) -> str | None:
    policy, counts, labelled = context.policy, context.counts, context.counts.every.audited.labelled
    if not labelled:
        return "The file has no labels, so accuracy and coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.promise - CONCLUSIVE_FALL, context.promise / 2):
        rows, n = counts.distinct.audited.labelled, counts.distinct.ranks[counts.pooled[0]].overall_n
        return (
            f"With {count(rows, 'distinct labelled row')} and {count(n, 'calibration row')}, "
            "even a large fall in coverage could have been missed."
        )

    def testable(label: int) -> bool:
        tests, places = context.class_tests, range(len(counts.predictors))
        untestable = any(tests.status(place, label) == "untestable" for place in places)
        return not untestable and any(tests.detectable(place, label) for place in places)

    if critical := [name for name in policy.critical_classes if not testable(counts.classes.index(name))]:
        return f"There are too few rows to test {class_names(critical)}, which the policy calls critical."
    return None


def summarise(context: CheckContext, verdict: Verdict, stories: list[Story], weighed: list[WeighedFinding]) -> str:
    titles = [story.title.partition(":")[0] for story in stories if story.severity != "info" and not story.waived]
    titles = [title[0].lower() + title[1:] for title in dict.fromkeys(titles)]
    told = ", and ".join(titles[:2]) + (", among other findings" if len(titles) > 2 else "")
    if verdict == "inconclusive":
        if voiding := next((each for each in weighed if each.counts and each.check.voids_pass), None):
            return f"{voiding.telling.title}, so this audit can be no pass."
        return f"{_too_few_labels(context)}{f' This needs a look: {told}.' if told else ''}"
    if verdict == "fail":
        return f"{told[0].upper()}{told[1:]}."
    if verdict == "warn":
        return f"No check failed, but this needs a look: {told}."
    return _pass(context, weighed)


def _pass(context: CheckContext, weighed: list[WeighedFinding]) -> str:
    if any((each.check.name, "info") in context.policy.severity.items() for each in weighed):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    counts, waived = context.counts, any(each.finding.waived and each.finding.severity != "info" for each in weighed)
    no = "Apart from what is waived, no" if waived else "No"
    if counts.change_tested:
        short = (counts.every.audited.coverage or 0) < context.floor and not waived
        excuse = " Coverage is under its target, by no more than chance, repeats or the mix of classes explains."
        return f"{no} check found a change for the worse.{excuse * short}"
    suspect = count(counts.every.audited.flagged("suspect_label"), "label is", "labels are")
    checked = (
        f"Checked against the others, {suspect}" if counts.mode == "labels" else f"Change was not tested; {suspect}"
    )
    return f"{checked} suspect. {no} class was shown to be covered less than the promised {percent(context.promise)}."
