"""How every output spells numbers, names and users' text."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

from auditor.phrases import NONE, count, demand, exact, labelled_rows, measure_name, names, percent, with_range
from auditor.progress import printable
from auditor.records.coverage import Coverage, PredictorResult
from auditor.records.result import Automation, Finding, Predecessor, Requirement, Result, Story, WaiverUse
from auditor.records.topics import Topic
from auditor.store import sha256_of

UNMEASURED = "not measured"
SEVERITIES = {"fail": "Fail", "warn": "Warning", "info": "Note"}
VERDICTS = {"fail": "Fail", "inconclusive": "Inconclusive", "warn": "Warning", "pass": "Pass"}
KINDS = {
    "suspect_label": "Suspect label",
    "unfamiliar": "Unfamiliar",
    "ambiguous": "Ambiguous",
    "duplicate": "Duplicate",
    "seen_in_training": "Seen in training",
    "plain": "No flag",
}
FLAG_MEANINGS = {
    "suspect_label": "The row fits another class well, and its own label hardly at all.",
    "unfamiliar": "The row is unlike any reference row. It may be off topic.",
    "ambiguous": "The row lies between two classes.",
    "duplicate": "The same row stands in the file more than once.",
    "seen_in_training": "The same row is among the reference rows.",
}
STATUSES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No shortfall proven",
    "untestable": "Could not be tested",
}
RULE_TAGS = {"broken": "fail", "undecided": "warn", "met": "pass"}
"""By a requirement's status, worst first."""
NO_CHANGE_TEST = "This audit has no earlier rows to compare with, so it cannot say whether anything has changed."
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def visible(text: str) -> str:
    """Spell out what a terminal would obey, and what XML cannot hold."""
    if text.isprintable():
        return text
    return _NOT_XML.sub(lambda match: code_point(match[0]), printable(text.replace("\r\n", "\n")))


def line(text: str, most: int | None = None) -> str:
    r"""Text on one line, cut to `most` characters.

    >>> line("two\nlines\x1b"), line("abcdefgh", 5)
    ('two lines[U+001B]', 'abcd…')
    >>> line("cut at a space where one is near the end", 36)
    'cut at a space where one is near…'
    """
    text = visible(" ".join(text.split()))
    if most is None or len(text) <= most:
        return text
    space = text.rfind(" ", most * 4 // 5, most)
    return text[: space if space > 0 else most - 1] + "…"


def shortened_name(name: str, others: Iterable[str], most: int) -> str:
    """A name cut to about `most` characters, with the part in which it differs from the others.

    >>> names = ["support/payments/cards/physical/lost", "support/payments/cards/physical/late"]
    >>> shortened_name(names[0], names, 24)
    'support/…physical/lost'
    """
    name = line(name)
    if len(name) <= most:
        return name
    shared = max((_shared_start(name, line(other)) for other in others if line(other) != name), default=0)
    if shared < most - 6:
        return name[: most - 1] + "…"
    start = most // 3
    return f"{name[:start]}…{line(name[max(shared - 10, start) :], max(most - start, 20))}"


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def data_name(result: Result) -> str:
    """The data without the folders that lead to it; the record has those."""
    parts = PurePath(result.record.data.name).parts
    pattern = next((place for place, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    return line("/".join(parts[max(pattern - 1, 0) :]) or result.record.data.name, 110)


def right_to_left(text: str) -> bool:
    """Whether the first letter with a direction is Arabic, Hebrew or the like."""
    return next((kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), "L") != "L"


def number(value: float | None, digits: int = 0) -> str:
    return NONE if value is None else f"{value:,.{digits}f}"


def p_value(value: float | None) -> str:
    """
    >>> p_value(0.01234), p_value(1e-30)
    ('0.0123', '<0.0001')
    """
    return "<0.0001" if value is not None and value < 0.0001 else number(value, 4)


def letter(place: int) -> str:
    """What a predictor is called where there is no room for its name."""
    return chr(ord("A") + place) if place < 26 else str(place + 1)


def interval(measured: Coverage) -> str:
    return f"{percent(measured.low)} to {percent(measured.high)}"


def label_set(labels: list[str], most: int = 5) -> str:
    """
    >>> label_set([]), label_set(["a", "b", "c"], 2)
    ('empty', 'a, b and 1 more')
    """
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(shortened_name(label, labels[:most], 60) for label in labels[:most]) + more if labels else "empty"


def predictor_name(predictor: PredictorResult) -> str:
    return f"{predictor.name}, {predictor.calibration}"


def standing(told: Story | Finding) -> str:
    return SEVERITIES[told.severity] + (", waived" if told.waived else "")


def waiver_text(waiver: WaiverUse) -> str:
    if waiver.expired:
        return f"The waiver by {waiver.owner} expired on {waiver.expires}, so this counts again: {waiver.reason}"
    return f"Waived by {waiver.owner} until {waiver.expires}: {waiver.reason}"


def story_waivers(result: Result, story: Story) -> list[str]:
    waivers = (result.findings[place].waiver for place in story.findings)
    return list(dict.fromkeys(waiver_text(waiver) for waiver in waivers if waiver))


def story_trend(result: Result, story: Story) -> str | None:
    """A story goes on if any of its findings does. In a first run there is nothing to be new against."""
    if not result.history or len(result.history.looks) < 2:
        return None
    trends = {result.findings[place].trend for place in story.findings}
    return next((trend for trend in ("continuing", "new") if trend in trends), None)


def accuracy_name(result: Result) -> str:
    return "Agreement with labels" if result.mode == "labels" else "Accuracy"


def set_size(result: Result, size: float) -> str:
    return f"{number(size, 2)} of {len(result.classes):,} labels a row"


def rows_line(result: Result) -> str:
    return f"{count(result.rows, 'row')}, {labelled_rows(result.counts.labelled, result.counts.fair_labels)}"


def key_figures(result: Result) -> list[tuple[str, str, str]]:
    """Each headline figure's name and value, and what to hold it against."""
    first = result.predictors[0]
    accuracy = f"{percent(result.baseline_accuracy)} at approval" if result.baseline_accuracy is not None else ""
    coverage = f"promised {exact(1 - result.alpha)}"
    if first.coverage is not None and not any(
        each.name.startswith("coverage>") and not each.slice for each in result.requirements
    ):
        coverage += f"; 95% interval {interval(first)}"  # a rule's own line gives its bounds
    size = "" if first.baseline_mean_set_size is None else f"{number(first.baseline_mean_set_size, 2)} at approval"
    return [
        (accuracy_name(result), UNMEASURED if result.accuracy is None else percent(result.accuracy), accuracy),
        ("Coverage", UNMEASURED if first.coverage is None else percent(first.coverage), coverage),
        ("Set size", set_size(result, first.mean_set_size), size),
    ]


def worst_first(requirements: list[Requirement]) -> list[Requirement]:
    """By status, and within one by how far the estimate is on the wrong side."""
    return sorted(requirements, key=lambda each: (list(RULE_TAGS).index(each.status), each.margin))


def required(requirement: Requirement) -> str:
    name = measure_name(requirement)
    return f"{name[0].upper()}{name[1:]} {demand(requirement)}"


def measured(requirement: Requirement) -> str:
    return UNMEASURED if requirement.estimate is None else with_range(requirement)


def requirement_remarks(requirement: Requirement) -> list[str]:
    """What would decide it, and how it stood in the run before."""
    remarks = []
    if requirement.status == "undecided" and requirement.low is not None and requirement.high is not None:
        if not requirement.low <= requirement.target <= requirement.high:
            remarks.append("among so many rules, chance could do this")
        needed = requirement.labels_needed
        remarks.append(
            f"about {count(needed, 'more label')} would decide it" if needed else "too near its target to decide"
        )
    if requirement.trend and requirement.trend[-1] is not None:
        remarks.append(f"{percent(requirement.trend[-1])} in the run before")
    return remarks


def caveats(result: Result) -> list[str]:
    """What a reader must know beside the verdict, though it is no finding."""
    told = list(result.cautions)
    if result.unchecked_rules:
        told.append(
            f"This run had rules of its own, so the baseline's were not checked: {names(result.unchecked_rules)}."
        )
    if result.counts.blanks and result.accuracy is not None:
        blanks = count(result.counts.blanks, "row")
        told.append(
            f"Of those sent for labelling, {blanks} got no label. If they were skipped as hard, the figures flatter "
            "the model."
        )
    if result.counts.disputed:
        told.append(
            f"The annotators disagree on {count(result.counts.disputed, 'row')}, which count as unlabelled. "
            "If those are the hard ones, the figures flatter the model."
        )
    if "answer" in result.record.columns:
        told.append(
            "The classifier logs only its answers. Accuracy, precision and recall are theirs. The sets, and so "
            "coverage, are "
            "this audit's own, made from each answer and its text."
        )
    return told


def automation_line(automation: Automation) -> str:
    promised = f"At most {exact(automation.max_error)} was promised"
    if not automation.share:
        return f"The model automates no rows: none can be trusted to be at most {exact(automation.max_error)} wrong."
    automates = f"The model automates {percent(automation.share)} of rows"
    if automation.error is None:
        return f"{automates}. {promised} to be wrong, which takes labels to check."
    span = f"{percent(automation.low).removesuffix('%')} to {percent(automation.high)}"
    return f"{automates} at {percent(automation.error)} error ({span}). {promised}."


def topic_figures(result: Result, topic: Topic) -> str:
    answers = names([f"{line(label, 60)} ({rows:,})" for label, rows in topic.classes.items()])
    told = f"{count(topic.rows, 'row')} ({percent(topic.share)}), for which the commonest answers are {answers}."
    if topic.accuracy is None:
        return told
    elsewhere = (
        "" if topic.accuracy_elsewhere is None else f", against {percent(topic.accuracy_elsewhere)} on the other rows"
    )
    measured = f"{percent(topic.accuracy)} on the {topic.labelled:,} with a label"
    return f"{told} {accuracy_name(result)} is {measured}{elsewhere}."


def replaced_baseline(predecessor: Predecessor) -> str:
    of = f", of the model {line(predecessor.model, 60)}" if predecessor.model else ""
    return f"{predecessor.sha256[:12]}{of}"


def lineage_line(result: Result) -> list[str]:
    return [
        f"The baseline replaced an earlier one ({replaced_baseline(each)}): {line(each.reason, 300)}"
        for each in result.lineage[:1]
    ]


def model_name(result: Result) -> str | None:
    """A sentence encoder is not the model under audit."""
    record = result.record
    if "answer" in record.columns:
        return f'the answers logged in "{record.columns["answer"]}"'
    return record.model.name if record.model and result.mode != "labels" else None


def columns_read(columns: dict[str, str]) -> str:
    """The texts and labels first."""
    roles = sorted(columns.items(), key=lambda each: each[0] not in ("text", "text_pair", "label"))
    return ", ".join(f'{role.partition(":")[0].replace("_", " ")} "{line(name, 60)}"' for role, name in roles)


def earlier_verdicts(result: Result) -> list[str]:
    """What else was said of these rows, where no finding tells it."""
    earlier = (
        {(each.created.date(), each.verdict) for each in result.history.looks[-1].replaced} if result.history else set()
    )
    if (amendment := result.amendment) and amendment.created and amendment.verdict:
        earlier.add((amendment.created.date(), amendment.verdict))
        if amendment.changed != 0:
            earlier.remove((amendment.created.date(), amendment.verdict))
    told = sorted((day, verdict) for day, verdict in earlier if verdict != result.verdict)
    return [f"These rows were audited before, on {day}. The verdict was {verdict}." for day, verdict in told[:3]]


def audit_id(result: Result) -> str:
    """A short name for the inputs and how they were read. Running the same audit again keeps it."""
    record = result.record
    sources = (record.data, record.model, record.baseline, record.reference, record.calibration, *record.labels)
    labels = [each.label for each in result.classes]
    reading = (record.columns, record.settings.get("label_map"), labels, result.alpha)
    return sha256_of([source and source.sha256 for source in sources], reading)[:12]


def by_check(findings: list[Finding], most: int = 4) -> list[str]:
    """A line for each check, with what its findings are about."""
    subjects: dict[str, list[str]] = {}
    for finding in findings:
        about = finding.slice or (" and ".join(finding.classes) if len(finding.classes) == 2 else None)
        subjects.setdefault(finding.check, []).extend([about] if about else finding.classes or ["the whole file"])
    return [f"{check.replace('_', ' ').capitalize()}: {label_set(about, most)}" for check, about in subjects.items()]
