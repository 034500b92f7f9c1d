"""How every output spells numbers, names and users' text."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import PurePath

from auditor.phrases import NONE, percent
from auditor.progress import printable
from auditor.records.result import Coverage, Finding, PredictorResult, Result, Story, WaiverUse
from auditor.store import sha256_of

SEVERITIES = {"fail": "Fail", "warn": "Warning", "info": "Note"}
VERDICTS = {"fail": "Fail", "inconclusive": "Inconclusive", "warn": "Warning", "pass": "Pass"}
KINDS = {
    "suspect_label": "Suspect label",
    "unfamiliar": "Unfamiliar",
    "ambiguous": "Ambiguous",
    "missed": "Missed",
    "unknown_label": "Unknown label",
    "duplicate": "Duplicate",
    "seen_in_training": "Seen in training",
    "plain": "No flag",
}
FLAG_MEANINGS = {
    "suspect_label": "The text fits another class well, and its own label hardly at all.",
    "unfamiliar": "The text is unlike any reference row. It may be off topic.",
    "ambiguous": "The text lies between two classes.",
    "duplicate": "The same text stands in the file more than once.",
    "seen_in_training": "The same text is among the reference rows.",
}
STATUSES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No shortfall proven",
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


def data_name(result: Result) -> str:
    """The data without the folders that lead to it; the record has those."""
    parts = PurePath(result.record.data.name).parts
    pattern = next((place for place, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    return line("/".join(parts[max(pattern - 1, 0) :]) or result.record.data.name, 110)


def right_to_left(text: str) -> bool:
    """Whether the first letter with a direction is Arabic, Hebrew or the like."""
    return next((kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), "L") != "L"


def exact(share: float) -> str:
    """A share that the user set, with the digits that it needs.

    >>> exact(1 - 0.1), exact(0.975)
    ('90%', '97.5%')
    """
    return f"{share * 100:.8g}%"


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
    return ", ".join(line(label, 60) for label in labels[:most]) + more if labels else "empty"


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
    """A story goes on if any of its findings does."""
    trends = {result.findings[place].trend for place in story.findings}
    return next((trend for trend in ("continuing", "new") if trend in trends), None)


def accuracy_name(result: Result) -> str:
    return "Agreement with labels" if result.mode == "labels" else "Accuracy"


def key_figures(result: Result) -> list[tuple[str, str, str]]:
    """Each headline figure's name and value, and what to hold it against."""
    first = result.predictors[0]

    def before(value: float | None, spell: Callable[[float], str]) -> str:
        return f"baseline {spell(value)}" if result.change_tested and value is not None else ""

    promised = f"promised {exact(1 - result.alpha)}"
    figures = [("Coverage", "not measured", f"{promised}; no labels can stand for the file")]
    if first.coverage is not None:
        figures = [("Coverage", percent(first.coverage), f"{promised}; 95% interval {interval(first)}")]
    if result.accuracy is not None:
        figures.append((accuracy_name(result), percent(result.accuracy), before(result.baseline_accuracy, percent)))
    size = before(first.baseline_mean_set_size, "{:.2f}".format)
    return [*figures, ("Mean set size", number(first.mean_set_size, 2), size)]


def audit_id(result: Result) -> str:
    """A short name for the inputs and how they were read. Running the same audit again keeps it."""
    record = result.record
    sources = (record.data, record.model, record.baseline, record.reference, record.calibration)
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
