"""The verdict, and its reason in a sentence."""

from auditor.findings.checks import WeighedFinding
from auditor.findings.context import CheckContext
from auditor.findings.power import detectable_overall, rows_to_settle
from auditor.findings.requirement_checks import rules_title
from auditor.phrases import class_names, count, percent
from auditor.records.result import Story, Verdict

CONCLUSIVE_FALL = 0.2
LONGEST_TITLE = 100


def decide(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict:
    found = _by_findings(weighed)
    return "inconclusive" if found != "fail" and _too_few_labels(context) else found


def exit_verdict(context: CheckContext, weighed: list[WeighedFinding]) -> Verdict | None:
    """Without labels the verdict is never a pass, but the policy may let a scheduled job go by the checks that ran."""
    unlabelled = not context.counts.labelling.labelled
    return _by_findings(weighed) if unlabelled and context.policy.labels_optional else None


def _by_findings(weighed: list[WeighedFinding]) -> Verdict:
    counted = [each for each in weighed if each.counts]
    if any(each.finding.severity == "fail" for each in counted):
        return "fail"
    if any(each.check.voids_pass for each in counted):
        return "inconclusive"
    return "warn" if counted else "pass"


def _too_few_labels(context: CheckContext) -> str | None:
    policy, counts, labelled = context.policy, context.counts, context.counts.labelling.labelled
    if not labelled:
        return "The file has no labels, so accuracy and coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.promise - CONCLUSIVE_FALL, context.promise / 2):
        rows, n = counts.distinct.audited.labelled, counts.distinct.ranks[counts.pooled[0]].overall_n
        kind = "distinct labelled row" if counts.labelling.worth is None else "evenly drawn label"
        return (
            f"With {count(rows, kind)} and {count(n, 'calibration row')}, "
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
    counted = [story for story in stories if story.severity != "info" and not story.waived]
    broken = [each.raw.requirement for each in weighed if each.counts and each.check.name == "requirement_broken"]
    titles = [story.title for story in counted]
    if broken:
        titles = [rules_title([context.requirements[place or 0] for place in broken]), *titles]
    titles = list(dict.fromkeys(title.partition(": ")[0] if len(title) > LONGEST_TITLE else title for title in titles))
    told = [f"{title}." for title in titles[:2]] + ["There are more findings."] * bool(titles[2:])
    if verdict == "inconclusive":
        if voiding := next((each for each in weighed if each.counts and each.check.voids_pass), None):
            return f"{voiding.telling.title}, so this audit can be no pass."
        return " ".join([str(_too_few_labels(context)), *told])
    if verdict == "pass":
        return _pass(context, weighed)
    return " ".join(told if verdict == "fail" else ["No check failed.", *told])


def next_step(context: CheckContext, verdict: Verdict, stories: list[Story], weighed: list[WeighedFinding]) -> str:
    """That of the story which decides the verdict, where one does."""
    counted = [story for story in stories if story.severity != "info" and not story.waived]
    if verdict == "inconclusive":
        voiding = [story for story in counted if any(weighed[place].check.voids_pass for place in story.findings)]
        return voiding[0].action if voiding else _more_labels(context)
    if counted:
        return counted[0].action
    if context.counts.change_tested:
        return "Keep the model in use, and audit the next period's rows."
    if context.counts.mode == "labels":
        return "Go through the review sheet, which lists the rows most worth a look."
    return "Go through the review sheet. Then make a baseline, so that later audits can test for change."


def _more_labels(context: CheckContext) -> str:
    counts, policy = context.counts, context.policy
    wanted = max(rows_to_settle(context), policy.min_rows)
    if counts.labelling.labelled >= max(wanted, 1) and counts.every.audited.labelled >= wanted:
        return (
            "Add calibration rows, and labelled rows of any critical class. Then make a new baseline, and audit again."
        )
    return f"Have about {wanted:,} rows labelled that are drawn at random, and audit with those labels."


def _pass(context: CheckContext, weighed: list[WeighedFinding]) -> str:
    if any((each.check.name, "info") in context.policy.severity.items() for each in weighed):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    counts, waived = context.counts, any(each.finding.waived and each.finding.severity != "info" for each in weighed)
    no = "Apart from what is waived, no" if waived else "No"
    all_met = context.requirements and all(each.status == "met" for each in context.requirements)
    met = f"Every requirement{' of this run' * bool(counts.unchecked_rules)} is met. " if all_met else ""
    if counts.change_tested:
        short = context.rates.overall("coverage").estimate < context.floor and not waived
        excuse = " Coverage is under its target, by no more than chance, repeats or the mix of classes explains."
        return f"{met}{no} check found a change for the worse.{excuse if short else ''}"
    doubted = count(counts.doubted, "label")
    checked = (
        f"The other rows cast doubt on {doubted}."
        if counts.mode == "labels"
        else f"Change was not tested; the model doubts {doubted}."
    )
    return f"{met}{checked} {no} class was shown to be covered less than the promised {percent(context.promise)}."
