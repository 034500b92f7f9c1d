"""Groups the findings by likely cause, since page 1 reports causes and not checks.

A swap, a new topic or out-of-distribution rows explain the drops in their own classes. They also explain a drop of the
whole file, if together they account for half of its excess rows. A class or a slice that is short only as the rest of
the file is joins the group of the whole file's drop. All other findings are grouped by kind.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from auditor.checks.check import FindingKind
from auditor.checks.context import CheckContext
from auditor.checks.coverage import MARGINAL_SETS
from auditor.checks.inputs import LOWER_CREDIBILITY, OUT_OF_DISTRIBUTION
from auditor.checks.mix import FEWER_PREDICTIONS
from auditor.checks.recheck import WRONG_LABELS
from auditor.checks.registry import SEVERITIES, JudgedFinding
from auditor.checks.rules import is_stability, outlook, step_to_decide
from auditor.checks.verdict.attribution import (
    HARDER_ROWS,
    SETS_OUTDATED,
    UNDETERMINED,
    Attribution,
    attribute_broken_rules,
    attribute_drop,
    evident_cause,
    recall_has_held,
)
from auditor.checks.verdict.recheck_advice import awaits_recheck, recheck_action
from auditor.checks.verdict.stability_advice import stability_cause, undecided_kind
from auditor.core.metrics import METRICS
from auditor.core.records.figures import Requirement
from auditor.core.records.result import Severity
from auditor.stats.row_counts import Stratum
from auditor.stats.row_selector import RowSelector

UNLIKE_TRAINING = Attribution(
    "unlike_training",
    "unknown",
    "The rows: they are unlike any that the model was trained on.",
    OUT_OF_DISTRIBUTION.action,
)


@dataclass(eq=False)
class FindingGroup:
    """Findings with one likely cause. The result stores it as a `Story`."""

    kind: FindingKind
    members: list[JudgedFinding] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    attribution: Attribution | None = None  # None where there is no drop to account for
    recheck_action: str = ""  # what to do if only a recheck can settle it

    def add(self, finding: JudgedFinding, classes: Iterable[str] = ()) -> None:
        self.members.append(finding)
        self.classes += [name for name in classes if name not in self.classes]

    @property
    def lead(self) -> JudgedFinding:
        return self.members[0]

    @property
    def most_telling_first(self) -> list[JudgedFinding]:
        """Return the worst finding, then the lead, which may explain it, and then the others by severity."""
        ranked = sorted(self.members, key=lambda found: (found.record.waived, SEVERITIES.index(found.record.severity)))
        return list(dict.fromkeys([ranked[0], self.lead, *ranked]))

    @property
    def waived(self) -> bool:
        return all(member.record.waived for member in self.members)

    @property
    def severity(self) -> Severity:
        """Return the worst severity, leaving out waived findings unless all are waived."""
        unwaived = [member for member in self.members if not member.record.waived]
        return min((member.record.severity for member in unwaived or self.members), key=SEVERITIES.index)

    @property
    def counts(self) -> bool:
        """Return whether any of its findings bears on the verdict."""
        return any(member.counts for member in self.members)

    @property
    def rows(self) -> RowSelector:
        selectors = [member.raw.rows for member in self.members]
        topics = tuple(topic for selector in selectors for topic in selector.topics)
        slices = tuple(name for selector in selectors for name in selector.slices)
        return RowSelector(self.kind.rows, tuple(self.classes), topics, slices)


def requirements_of(context: CheckContext, findings: Iterable[JudgedFinding]) -> list[Requirement]:
    return [context.requirements[found.raw.requirement] for found in findings if found.raw.requirement is not None]


def group_findings(context: CheckContext, findings: list[JudgedFinding], recheck_rows: int) -> list[FindingGroup]:
    """Return the groups, worst first. `recheck_rows` is the size of the recheck to advise."""
    fault, overturned = _fault_group(findings), _overturned_group(findings)
    grouped = [member for group in (fault, overturned) if group for member in group.members]
    by_role: dict[str, list[JudgedFinding]] = defaultdict(list)
    for finding in findings:
        if finding not in grouped:
            by_role[finding.kind.role].append(finding)
    harmful_topics = [topic for topic in by_role["topic"] if topic.counts_by_default]
    explaining = _explaining_groups(context, by_role["explains"], harmful_topics)
    drops = by_role["drop"]
    partial_drops = [drop for drop in drops if (drop.check.tests_class and drop.raw.classes) or drop.raw.slice]
    overall = _overall_drop_group(context, [drop for drop in drops if drop not in partial_drops], explaining)
    groups = [group for group in dict.fromkeys([fault, *explaining, overall]) if group]
    if fault and any(None in drop.raw.lost_shares for drop in fault.members[1:]):
        overall = fault
    for drop in partial_drops:
        _add_partial_drop(context, drop, groups, overall)
    for symptom in by_role["symptom"]:
        _add_symptom(symptom, groups, overall)
    for finding in by_role["alone"]:
        _group_of_kind(finding, groups).add(finding, finding.raw.classes)
    if harmless_topics := [topic for topic in by_role["topic"] if not topic.counts_by_default]:
        groups.append(FindingGroup(harmless_topics[0].kind, harmless_topics))
    groups += _rule_groups(context, by_role["rule"], groups, overall, recheck_rows)
    groups += [overturned] if overturned else []
    for group in groups:
        group.recheck_action = recheck_action(context, recheck_rows)
    return sorted(groups, key=_worst_first_key)


def _worst_first_key(group: FindingGroup) -> tuple[bool, int, bool]:
    decisive = any(
        member.check.voids_pass or member.check.name in ("requirement_broken", "labels_wrong") or member.is_held_back
        for member in group.members
    )
    return group.waived, SEVERITIES.index(group.severity), not decisive


def _overturned_group(findings: list[JudgedFinding]) -> FindingGroup | None:
    """Return the findings that a recheck puts down to wrong labels.

    If one is about the whole file, an unsettled class or slice that is short only as the rest of the file is joins it.
    """
    members = [finding for finding in findings if finding.kind is WRONG_LABELS]
    if any(not member.raw.classes and not member.raw.slice for member in members):
        members += [finding for finding in findings if finding.raw.recheck == "open" and finding.raw.widespread]
    return FindingGroup(WRONG_LABELS, members) if members else None


def _fault_group(findings: list[JudgedFinding]) -> FindingGroup | None:
    """Return the first fault in the predictions, such as a time-out, with the changes that it half accounts for."""
    drops = [finding for finding in findings if finding.kind.role in ("drop", "symptom")]
    for fault in findings:
        if fault.kind.role != "alone" or not fault.counts or not (spoiled := fault.raw.lost_shares):
            continue
        group = FindingGroup(fault.kind, [fault], attribution=Attribution.of(fault.kind))
        for drop in drops:
            if any(spoiled.get(name, spoiled[None]) >= lost / 2 > 0 for name, lost in drop.raw.lost_shares.items()):
                group.add(drop, drop.raw.classes)
        if len(group.members) > 1:
            return group
    return None


def _explaining_groups(
    context: CheckContext, leads: list[JudgedFinding], topics: list[JudgedFinding]
) -> list[FindingGroup]:
    """Return a group for each lead, and one for the new topics, or two if only some of them count.

    Out-of-distribution rows that mostly belong to the topics join the topics' group.
    """
    topic_groups = []
    for counted in (True, False):
        if not (members := [topic for topic in topics if topic.counts == counted]):
            continue
        found = [context.topics[member.raw.topic or 0] for member in members]
        unfamiliar = sum(topic.unfamiliar for topic in found)
        members += [lead for lead in leads if lead.kind is OUT_OF_DISTRIBUTION and unfamiliar >= lead.raw.excess / 2]
        leads = [lead for lead in leads if lead not in members]
        classes = list(dict.fromkeys(name for topic in found for name in topic.classes))
        topic_groups.append(FindingGroup(members[0].kind, members, classes, Attribution.of(members[0].kind)))
    return [*(_explaining_group(context, lead) for lead in leads), *topic_groups]


def _explaining_group(context: CheckContext, lead: JudgedFinding) -> FindingGroup:
    """Return the group of a swapped pair, or of out-of-distribution rows and the classes in which they gather."""
    if classes := list(lead.raw.classes):
        return FindingGroup(lead.kind, [lead], classes, attribute_drop(context.counts, classes, swapped=True))
    now, before = context.audited, context.calibration
    expected = now.rows * before.out_of_distribution[Stratum.LABEL] / np.maximum(before.rows, 1)
    excess = now.out_of_distribution[Stratum.LABEL] - expected
    affected = np.flatnonzero(excess >= np.maximum(5, 0.2 * now.rows))
    worst_first = affected[np.argsort(-excess[affected], kind="stable")]
    return FindingGroup(lead.kind, [lead], [context.counts.classes[label] for label in worst_first])


def _overall_drop_group(
    context: CheckContext, drops: list[JudgedFinding], explaining: list[FindingGroup]
) -> FindingGroup | None:
    """Add the whole file's drops to the group that explains them, or else to a new one, and return that group."""
    if not drops:
        return None
    drops = sorted(drops, key=lambda drop: drop.check.name != "accuracy_dropped")  # the figure that readers know
    excesses = [
        sum(member.raw.excess for member in group.members if member.check is group.lead.check) for group in explaining
    ]
    if not (explaining and sum(excesses) >= max(drop.raw.excess for drop in drops) / 2):
        return FindingGroup(drops[0].kind, drops, attribution=attribute_drop(context.counts))
    group = explaining[int(np.argmax(excesses))]
    group.members += drops
    group.attribution = group.attribution or attribute_drop(context.counts)
    if group.attribution == UNDETERMINED and group.kind is OUT_OF_DISTRIBUTION:
        group.attribution = UNLIKE_TRAINING
    return group


def _add_partial_drop(
    context: CheckContext, drop: JudgedFinding, groups: list[FindingGroup], overall: FindingGroup | None
) -> None:
    """Add the drop of a class or a slice."""
    classes, attribution = drop.raw.classes, _attribute_partial_drop(context, drop)
    group = next((group for group in groups if classes and classes[0] in group.classes), None)
    if group is None and overall and overall.attribution:
        causes = ("unknown", overall.attribution.cause)
        compatible = attribution and attribution != SETS_OUTDATED and attribution.cause in causes
        if drop.raw.widespread or (compatible and overall.kind.role == "drop"):
            group = overall
    group = group or _group_of_kind(drop, groups, attribution)
    group.add(drop, classes if group.kind.role == "drop" else ())
    group.attribution = group.attribution or attribution


def _attribute_partial_drop(context: CheckContext, drop: JudgedFinding) -> Attribution | None:
    """Only a class's significant change has a cause to look for, and only if its kind does not name one."""
    has_changed = context.counts.change_tested and drop.raw.severity != "info"
    if not (drop.raw.classes and has_changed) or drop.kind is MARGINAL_SETS:
        return None
    if recall_has_held(context.counts, drop.raw.classes[0]):
        return SETS_OUTDATED
    return attribute_drop(context.counts, drop.raw.classes)


def _add_symptom(symptom: JudgedFinding, groups: list[FindingGroup], overall: FindingGroup | None) -> None:
    """Add a symptom to the first group whose change it shows, or else to those of its kind."""
    classes, shown = symptom.raw.classes if symptom.kind is FEWER_PREDICTIONS else (), []
    if symptom.kind is LOWER_CREDIBILITY:
        shown += [group for group in groups if group.kind.rows in ("unfamiliar", "topic")]
    if classes:
        shown += [group for group in groups if group.attribution and classes[0] in group.classes]
    elif overall and (source := overall.attribution) and (source.cause == "model" or source == HARDER_ROWS):
        shown.append(overall)
    (shown[0] if shown else _group_of_kind(symptom, groups)).add(symptom, classes)


def _group_of_kind(
    finding: JudgedFinding, groups: list[FindingGroup], attribution: Attribution | None = None
) -> FindingGroup:
    """Return the group of similar findings. If there is none yet, an empty one is appended to `groups`."""
    for group in groups:
        alike = group.lead.counts == finding.counts and group.attribution == attribution
        if group.kind.name == finding.kind.name and (alike or finding.kind.role == "alone"):
            return group
    groups.append(FindingGroup(finding.kind, attribution=attribution))
    return groups[-1]


def _rule_groups(
    context: CheckContext,
    findings: list[JudgedFinding],
    others: list[FindingGroup],
    overall: FindingGroup | None,
    recheck_rows: int,
) -> list[FindingGroup]:
    """Add each requirement that a drop has broken to that drop's group, and return the groups of all others."""
    groups: list[FindingGroup] = []
    attributed = [group for group in others if group.attribution]
    for finding, requirement in zip(findings, requirements_of(context, findings), strict=True):
        classes = finding.raw.classes
        drops = [group for group in attributed if (classes[0] in group.classes if classes else group is overall)]
        is_about_labels = requirement.metric == "label_error"
        newly_broken = requirement.fails and not requirement.misses(requirement.at_approval) and not is_about_labels
        if is_stability(requirement):
            _group_of_kind(finding, groups, stability_cause(requirement)).add(finding)
        elif drops and newly_broken and not requirement.slice:
            drops[0].add(finding)
        else:
            cause = evident_cause(requirement) if requirement.fails or is_about_labels else None
            _group_of_kind(finding, groups, cause).add(finding, classes)
    for group in groups:
        requirements = requirements_of(context, group.members)
        about_automation = all(METRICS[requirement.metric].needs == "automation" for requirement in requirements)
        if about_automation and not context.counts.automation:
            action = "Make a baseline with an error limit for automated rows, or drop this rule."
            group.kind = replace(group.kind, action=action, hint="`confide-audit calibrate --max-error`")
        elif is_stability(requirements[0]) and requirements[0].fails:
            group.kind = replace(group.kind, rows="all")  # the wrong predictions are not the rows behind it
        elif is_stability(requirements[0]):
            group.kind, group.attribution = undecided_kind(group.kind, requirements, context), None
        elif requirements[0].fails:
            group.attribution = attribute_broken_rules(context.counts, requirements, group.classes)
            if all(requirement.metric == "automation_error" for requirement in requirements):
                group.kind = replace(group.kind, rows="wrongly_automated")
            elif requirements[0].metric == "label_error":
                group.kind = replace(group.kind, rows="suspect_label")
        else:
            unlabelled = context.audited.total - context.counts.labelling.labelled
            action, hint = step_to_decide(requirements, unlabelled), group.kind.hint
            if any(awaits_recheck(context, requirement) for requirement in requirements):
                action, hint = recheck_action(context, recheck_rows), ""
            group.kind = replace(group.kind, why=outlook(requirements, context.period), action=action, hint=hint)
            group.attribution = None
    return groups
