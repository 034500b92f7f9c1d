"""How every output spells numbers, names and users' text."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import PurePath

from auditor.core.phrases import (
    NONE,
    count,
    labelled_rows,
    names,
    percent,
)
from auditor.core.progress import printable
from auditor.core.records.coverage import Coverage, PredictorResult
from auditor.core.records.result import Finding, Predecessor, Result, Story, WaiverUse
from auditor.core.records.topics import Topic
from auditor.core.settings import Policy
from auditor.core.store import sha256_of

SEVERITIES = {"fail": "Fail", "warn": "Warning", "info": "Note"}
VERDICTS = {"fail": "Fail", "inconclusive": "Inconclusive", "warn": "Warning", "pass": "Pass"}
KINDS = {
    "suspect_label": "Suspect label",
    "unfamiliar": "Out-of-distribution",
    "ambiguous": "Ambiguous",
    "duplicate": "Duplicate",
    "seen_in_training": "Seen in training",
    "plain": "No flag",
}
FLAG_MEANINGS = {
    "suspect_label": "The row fits another class well, and its own label hardly at all.",
    "unfamiliar": "The row is unlike any reference row. It may be off topic.",
    "ambiguous": "The row lies between two classes.",
    "duplicate": "The same row appears in the file more than once.",
    "seen_in_training": "The same row is among the reference rows.",
}
LABEL_FLAG_MEANINGS = FLAG_MEANINGS | {
    "suspect_label": "The row seems to have a label that does not apply, or to lack one that does.",
    "ambiguous": "For at least one label, it is unclear whether it applies.",
}
STATUSES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No significant shortfall",
    "untestable": "Could not be tested",
}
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
    return f"{predictor.name}/{predictor.calibration}"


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
    if result.multi_label:
        return "Accuracy (exact match)"
    return "Agreement with labels" if result.mode == "labels" else "Accuracy"


def rows_line(result: Result) -> str:
    return f"{count(result.rows, 'row')}, {labelled_rows(result.counts.labelled, result.counts.fair_labels)}"


def topic_figures(result: Result, topic: Topic) -> str:
    answers = names([f"{line(label, 60)} ({rows:,})" for label, rows in topic.classes.items()])
    told = f"{count(topic.rows, 'row')} ({percent(topic.share)}), for which the most common predictions are {answers}."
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


def model_name(result: Result) -> str | None:
    """A sentence encoder is not the model under audit."""
    record = result.record
    if "answer" in record.columns:
        return f'the answers logged in "{record.columns["answer"]}"'
    return record.model.name if record.model and result.mode != "labels" else None


def model_with_version(result: Result) -> str:
    version = result.record.settings.get("model_version")
    return ", version ".join(filter(None, [model_name(result) or "logged scores", version]))


def columns_read(columns: dict[str, str]) -> str:
    """The texts and labels first."""
    roles = sorted(columns.items(), key=lambda each: each[0] not in ("text", "text_pair", "label"))
    return ", ".join(f'{role.partition(":")[0].replace("_", " ")} "{line(name, 60)}"' for role, name in roles)


def audit_id(result: Result) -> str:
    """A short name for the inputs and how they were read. Running the same audit again keeps it."""
    record = result.record
    sources = (record.data, record.model, record.baseline, record.reference, record.calibration, *record.labels)
    labels = [each.label for each in result.classes]
    reading = (record.columns, record.settings.get("label_map"), labels, result.alpha)
    return sha256_of([source and source.sha256 for source in sources], reading)[:12]


def report_id(result: Result) -> str:
    """The same rows under another policy are another report."""
    policy = {name: result.record.settings.get(name) for name in Policy.model_fields}
    return f"{audit_id(result)}-{sha256_of(policy, result.thresholds)[:4]}"


def by_check(findings: list[Finding], most: int = 4) -> list[str]:
    """A line for each check, with what its findings are about."""
    subjects: dict[str, list[str]] = {}
    for finding in findings:
        about = finding.slice or (" and ".join(finding.classes) if len(finding.classes) == 2 else None)
        subjects.setdefault(finding.check, []).extend([about] if about else finding.classes or ["the whole file"])
    return [f"{check.replace('_', ' ').capitalize()}: {label_set(about, most)}" for check, about in subjects.items()]
