"""Decides the verdict, and words its reason and the next step."""

from auditor.checks.check import Title
from auditor.checks.context import CheckContext
from auditor.checks.mix import FEWER_PREDICTIONS
from auditor.checks.power import detectable_overall, labels_to_conclude
from auditor.checks.registry import JudgedFinding
from auditor.checks.rules import periods_to_confirm, requirements_title
from auditor.checks.verdict.groups import FindingGroup, requirements_of
from auditor.checks.verdict.wording import group_advice, group_title
from auditor.core.phrases import class_names, count, percent
from auditor.core.records.result import Verdict

CONCLUSIVE_DROP = 0.2
"""An audit that could miss a drop in coverage of this size is inconclusive."""
LONGEST_TITLE, MOST_NAMED = 200, 20
CLASS_DROPS = ("recall_dropped", "coverage_dropped", "sustained_drop")


def decide(context: CheckContext, findings: list[JudgedFinding]) -> Verdict:
    verdict = _by_findings(findings)
    return "inconclusive" if verdict != "fail" and _too_few_labels(context) else verdict


def exit_verdict(context: CheckContext, findings: list[JudgedFinding]) -> Verdict | None:
    """Return the verdict of the checks that ran, if the policy lets that set the exit status of an unlabelled file."""
    return _by_findings(findings) if context.policy.labels_optional and not context.counts.labelling.labelled else None


def _by_findings(findings: list[JudgedFinding]) -> Verdict:
    counted = [finding for finding in findings if finding.counts]
    if any(finding.record.severity == "fail" for finding in counted):
        return "fail"
    if any(finding.check.voids_pass for finding in counted):
        return "inconclusive"
    return "warn" if counted else "pass"


def _too_few_labels(context: CheckContext) -> str | None:
    """Return the reason why there are too few labels for a verdict, or None if there are enough."""
    policy, counts, labelled = context.policy, context.counts, context.counts.labelling.labelled
    if not labelled:
        return "The file has no labels, so accuracy and coverage could not be measured."
    if labelled < policy.min_rows:
        return f"The file has {count(labelled, 'labelled row')}, and the policy asks for {policy.min_rows:,}."
    if (detectable_overall(context) or 0) < max(context.target - CONCLUSIVE_DROP, context.target / 2):
        audited, n = counts.distinct_rows.audited, counts.distinct_rows.ranks[counts.overall_predictors[0]].overall_n
        noun = "distinct labelled row" if counts.labelling.effective_sample_size is None else "uniformly sampled label"
        sizes = f"With {count(audited.labelled, noun)} and {count(n, 'calibration row')},"
        if counts.multi_label:
            labels = count(audited.labels, "label")
            sizes = f"The labelled rows hold {labels} that count for the tests, and the calibration rows {n:,}, so"
        return f"{sizes} even a large drop in coverage could have been missed."

    def testable(label: int) -> bool:
        tests, predictors = context.class_tests, range(len(counts.predictors))
        untestable = any(tests.status(predictor, label) == "untestable" for predictor in predictors)
        return not untestable and any(tests.detectable_coverage(predictor, label) for predictor in predictors)

    if critical := [name for name in policy.critical_classes if not testable(counts.classes.index(name))]:
        return f"There are too few rows to test {class_names(critical)}, which the policy calls critical."
    return None


def summarise(
    context: CheckContext, verdict: Verdict, groups: list[FindingGroup], findings: list[JudgedFinding]
) -> str:
    """Return the verdict's reason. It names every class whose figures dropped."""
    if verdict == "pass":
        return _describe_pass(context, findings) + _describe_undecided(context)
    counted, groups = [finding for finding in findings if finding.counts], [group for group in groups if group.counts]
    if verdict == "inconclusive" and (voiding := [finding for finding in counted if finding.check.voids_pass]):
        return f"{voiding[0].kind.title}, so this audit cannot pass."
    titles = [group_title(context, group) for group in _unknown_answers(groups)]
    if broken := [finding for finding in counted if finding.check.name == "requirement_broken"]:
        titles.append(requirements_title(requirements_of(context, broken)))
    titles += [group_title(context, group) for group in groups]
    titles = [Title(title.head) if title.subject and len(str(title)) > LONGEST_TITLE else title for title in titles]
    sentences = _as_sentences(titles)
    named = {name for title in titles for name in title.classes}
    drops = [found for found in counted if found.check.name in CLASS_DROPS or found.kind is FEWER_PREDICTIONS]
    if unnamed := list(dict.fromkeys(name for drop in drops for name in drop.raw.classes if name not in named)):
        sentences.append(f"The figures dropped for {class_names(unnamed, most=MOST_NAMED)}.")
    if verdict != "fail":
        sentences.insert(0, "No check failed." if verdict == "warn" else str(_too_few_labels(context)))
    return " ".join(sentences)


def _unknown_answers(groups: list[FindingGroup]) -> list[FindingGroup]:
    """Return the groups about answers that could not be read, which come before all that is said of the model."""
    return [group for group in groups if group.lead.check.name == "unknown_answers"]


def _as_sentences(titles: list[Title]) -> list[str]:
    """Return one sentence for all titles with the same head.

    >>> _as_sentences([Title("Mixed up", "a and b"), Title("Worse"), Title("Mixed up", "c and d"), Title("Worse")])
    ['Mixed up: a and b; c and d.', 'Worse.']
    """
    subjects: dict[str, list[str]] = {}
    for head, subject in dict.fromkeys((title.head, title.subject) for title in titles):
        subjects.setdefault(head, []).extend([subject] if subject else [])
    return [f"{Title(head, '; '.join(parts))}." for head, parts in subjects.items()]


def _describe_pass(context: CheckContext, findings: list[JudgedFinding]) -> str:
    counts, policy = context.counts, context.policy
    if any(policy.severity.get(finding.check.name) == "info" and finding.counts_by_default for finding in findings):
        return "There are findings, but the policy counts none of them as a warning or a failure."
    waived = any(finding.record.waived and finding.record.severity != "info" for finding in findings)
    no, met = "Apart from what is waived, no" if waived else "No", ""
    if context.requirements and all(requirement.status == "met" for requirement in context.requirements):
        met = "Every requirement of this run is met. " if policy.rules_set_aside else "Every requirement is met. "
    if counts.change_tested:
        text = f"{met}{no} check found a change for the worse."
        if context.rates.overall("coverage").estimate < context.floor and not waived:
            text += " Coverage is below target, but chance, repeated rows or the mix of classes can explain the gap."
        return text
    doubter = "The other rows cast" if counts.mode == "labels" else "Change was not tested; the model casts"
    return (
        f"{met}{doubter} doubt on {count(counts.suspect_labels, 'label') if counts.suspect_labels else 'no label'}. "
        f"{no} class has coverage significantly below the target of {percent(context.target)}."
    )


def _describe_undecided(context: CheckContext) -> str:
    """Say how many requirements neither this run nor the latest runs together confirm, and when they will."""
    undecided = [requirement for requirement in context.requirements if requirement.status == "undecided"]
    unconfirmed = [each for each in undecided if not (each.pooled and each.pooled.status == "met")]
    if not unconfirmed:
        return " Every requirement is met, in this run or over the latest runs together." if undecided else ""
    total, outlook = len(context.requirements), periods_to_confirm(unconfirmed, context.period)
    which = f"{len(unconfirmed):,} of the {total:,} requirements" if total > 1 else "The requirement"
    text = f" {which} {'are' if len(unconfirmed) > 1 else 'is'} still undecided."
    return f"{text} {outlook}" if outlook else text


def next_step(context: CheckContext, verdict: Verdict, groups: list[FindingGroup]) -> str:
    """Return the action of the group that decides the verdict or, if none does, general advice."""
    counted = [group for group in groups if group.counts]
    if verdict == "inconclusive":
        voiding = [group for group in counted if any(member.check.voids_pass for member in group.members)]
        return group_advice(context, voiding[0]).action if voiding else _ask_for_labels(context)
    if counted:
        return group_advice(context, (_unknown_answers(counted) or counted)[0]).action
    if context.counts.change_tested:
        return "Keep the model in use, and audit the next period's rows."
    if context.counts.mode == "labels":
        return "Go through the review sheet, which lists the rows most worth a look."
    return "Go through the review sheet. Then make a baseline, so that later audits can test for change."


def _ask_for_labels(context: CheckContext) -> str:
    needed = max(labels_to_conclude(context), context.policy.min_rows)
    if context.counts.labelling.labelled >= max(needed, 1) and context.audited.labelled >= needed:
        return (
            "Add calibration rows, and labelled rows of any critical class. Then make a new baseline, and audit again."
        )
    if needed > context.audited.total:
        return (
            f"Audit a longer period. It takes about {needed:,} labelled rows, and this file has fewer rows than that."
        )
    step = f"Have at least {needed:,} of this file's rows labelled, drawn at random, and audit with those labels."
    return f"{step} A rule may take more, or several periods." if context.policy.rules else step
