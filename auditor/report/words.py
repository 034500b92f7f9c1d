"""Formats numbers, names and users' text in the same way for every output."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from os.path import commonprefix
from pathlib import PurePath

from auditor.core.files import sha256_of
from auditor.core.phrases import NONE, class_name
from auditor.core.policy import Policy
from auditor.core.progress import printable
from auditor.core.records.figures import PredictorResult
from auditor.core.records.result import Finding, Predecessor, Result, Story, WaiverUse

SEVERITIES = {"fail": "Fail", "warn": "Warning", "info": "Note"}
VERDICTS = {"fail": "Fail", "inconclusive": "Inconclusive", "warn": "Warning", "pass": "Pass"}
FLAG_NAMES = {
    "suspect_label": "Suspect label",
    "unfamiliar": "Out-of-distribution",
    "ambiguous": "Ambiguous",
    "duplicate": "Duplicate",
    "seen_in_training": "Seen in training",
    "near_duplicate": "Near duplicate",
    "conflicting_label": "Conflicting label",
    "near_training": "Near a training row",
    "plain": "No flag",
}
UNMEASURED = "not measured"
SMALLEST_P = 0.0001
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
MARK = "\u200e"
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_SEPARATOR = rf"""[,;:.](\s|$)|\s*([→↔·|=<>&"“”\]\n]|\((?!{_RIGHT_TO_LEFT})|[\d.,]+%)"""
_NAME = re.compile(rf"{_RIGHT_TO_LEFT}((?!{_SEPARATOR})[^A-Za-z])*+(?![\W_]*[A-Za-z](?<!&[a-z]))")
"""Matches a right-to-left name, unless an English word follows, which ends the run by itself."""
_HTML_TEXT = re.compile(r"<(q|script|style|option)\b.*?</\1>|<[^>]*>|(?P<text>[^<]+)", re.DOTALL)


def code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"


def visible(text: str) -> str:
    """Spell out the characters that a terminal would obey, and those that XML cannot hold."""
    if text.isprintable():
        return text
    return _NOT_XML.sub(lambda match: code_point(match[0]), printable(text.replace("\r\n", "\n")))


def one_line(text: str, max_length: int | None = None) -> str:
    r"""Return the text on one line, truncated to `max_length` characters.

    >>> one_line("two\nlines\x1b"), one_line("abcdefgh", 5)
    ('two lines[U+001B]', 'abcd…')
    >>> one_line("cut at a space where one is near the end", 36)
    'cut at a space where one is near…'
    """
    text = visible(" ".join(text.split()))
    if max_length is None or len(text) <= max_length:
        return text
    space = text.rfind(" ", max_length * 4 // 5, max_length)
    return text[: space if space > 0 else max_length - 1] + "…"


def shortened_name(name: str, others: Iterable[str], max_length: int) -> str:
    """Shorten a name to about `max_length` characters, keeping the part in which it differs from the others.

    >>> names = ["support/payments/cards/physical/lost", "support/payments/cards/physical/late"]
    >>> shortened_name(names[0], names, 24)
    'support/…physical/lost'
    """
    name = one_line(name)
    if len(name) <= max_length:
        return name
    ordered = _sorted_names(tuple(others))
    index = bisect_left(ordered, name)
    adjacent = [other for other in ordered[max(index - 1, 0) : index + 2] if other != name]
    shared = max((len(commonprefix([name, other])) for other in adjacent), default=0)  # noqa: RUF071
    if shared < max_length - 6:
        return name[: max_length - 1] + "…"
    start = max_length // 3
    return f"{name[:start]}…{one_line(name[max(shared - 10, start) :], max(max_length - start, 20))}"


@lru_cache(maxsize=8)
def _sorted_names(names: tuple[str, ...]) -> list[str]:
    """Return the distinct names in order, in which each shares its longest start with an adjacent one."""
    return sorted(set(map(one_line, names)))


def is_right_to_left(text: str) -> bool:
    """Return whether the first letter that has a direction is Arabic, Hebrew or the like."""
    directions = (kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL"))
    return next(directions, "L") != "L"


def in_order(sentence: str) -> str:
    r"""Return the sentence with a mark after each right-to-left name that would change places with what follows.

    Unicode's bidirectional algorithm joins neighbouring right-to-left words, and the numbers and punctuation between
    and after them, into one reversed run. A left-to-right mark after a name ends that run. Isolates would be neater,
    but WeasyPrint orders each line on its own, and ignores `unicode-bidi`.

    >>> in_order("of אב, גד (12) and הו too").replace(MARK, "^")
    'of אב^, גד^ (12) and הו too'
    """
    return _NAME.sub(rf"\g<0>{MARK}", sentence)


def html_in_order(html: str) -> str:
    """Return the page with its sentences `in_order`. Quoted rows are set in their own direction, and stay as is."""
    if not re.search(_RIGHT_TO_LEFT, html):
        return html
    return _HTML_TEXT.sub(lambda part: in_order(part[0]) if part["text"] else part[0], html)


def number(value: float | None, digits: int = 0) -> str:
    return NONE if value is None else f"{value:,.{digits}f}"


def p_value(value: float | None) -> str:
    """
    >>> p_value(0.01234), p_value(1e-30)
    ('0.0123', '<0.0001')
    """
    return f"<{SMALLEST_P}" if value is not None and value < SMALLEST_P else number(value, 4)


def p_equals(value: float) -> str:
    """
    >>> p_equals(0.3), p_equals(1e-30)
    ('p = 0.3000', 'p < 0.0001')
    """
    return f"p < {SMALLEST_P}" if value < SMALLEST_P else f"p = {p_value(value)}"


def unbroken(sentence: str) -> str:
    r"""Return the sentence with no-break spaces that keep n and p on one line with their values.

    >>> unbroken("n = 40, p < 0.01")
    'n\xa0=\xa040, p\xa0<\xa00.01'
    """
    return re.sub(r"\b([np]) ([=<]) (?=\d)", "\\1\xa0\\2\xa0", sentence)


def class_label(result: Result, label: str, max_length: int = 40) -> str:
    """Return a class's name, shortened so that it still differs from the others."""
    return shortened_name(label, (summary.label for summary in result.classes), max_length)


def class_in_text(result: Result, label: str, max_length: int = 40) -> str:
    """Return the same for a sentence, in which a number needs the word "class"."""
    return class_name(class_label(result, label, max_length))


def label_set(labels: list[str], limit: int = 5) -> str:
    """
    >>> label_set([]), label_set(["a", "b", "c"], 2)
    ('empty', 'a, b and 1 more')
    """
    if not labels:
        return "empty"
    listed = ", ".join(shortened_name(label, labels[:limit], 60) for label in labels[:limit])
    return f"{listed} and {len(labels) - limit:,} more" if len(labels) > limit else listed


def predictor_name(predictor: PredictorResult) -> str:
    return f"{predictor.name}/{predictor.calibration}"


def severity_name(finding: Finding | Story) -> str:
    return SEVERITIES[finding.severity] + (", waived" if finding.waived else "")


def waiver_text(waiver: WaiverUse) -> str:
    if waiver.expired:
        return f"The waiver by {waiver.owner} expired on {waiver.expires}, so this counts again: {waiver.reason}"
    return f"Waived by {waiver.owner} until {waiver.expires}: {waiver.reason}"


def findings_by_check(findings: list[Finding], limit: int = 4) -> list[str]:
    """Return a line for each check, which names up to `limit` slices or classes that its findings are about."""
    scopes: dict[str, list[str]] = {}
    for finding in findings:
        classes = [" and ".join(finding.classes)] if len(finding.classes) == 2 else finding.classes
        scope = [finding.slice] if finding.slice else classes or ["the whole file"]
        scopes.setdefault(finding.check, []).extend(scope)
    return [f"{check.replace('_', ' ').capitalize()}: {label_set(scope, limit)}" for check, scope in scopes.items()]


def replaced_baseline(predecessor: Predecessor) -> str:
    model = f", of the model {one_line(predecessor.model, 60)}" if predecessor.model else ""
    return f"{predecessor.sha256[:12]}{model}"


def file_name(path: str) -> str:
    """Return a file's name without the folders that lead to it. A glob keeps the last folder before its pattern.

    >>> file_name("/srv/logs/may.parquet"), file_name("/srv/logs/2026-*/part.parquet")
    ('may.parquet', 'logs/2026-*/part.parquet')
    """
    parts = PurePath(path).parts
    first_pattern = next((index for index, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    return one_line("/".join(parts[max(first_pattern - 1, 0) :]) or path, 110)


def data_name(result: Result) -> str:
    return file_name(result.record.data.name)


def model_name(result: Result) -> str | None:
    """Return the name of the audited model. There is none for logged scores, nor for a label audit's encoder."""
    record = result.record
    if "answer" in record.columns:
        return f'the answers logged in "{record.columns["answer"]}"'
    return record.model.name if record.model and result.mode != "labels" else None


def model_with_version(result: Result) -> str:
    name, version = model_name(result) or "logged scores", result.record.settings.get("model_version")
    return f"{name}, version {version}" if version else name


def columns_read(columns: dict[str, str]) -> str:
    """Return the column that was read for each role, starting with the texts and labels."""
    roles = sorted(columns, key=lambda role: role not in ("text", "text_pair", "label"))
    return ", ".join(f'{role.partition(":")[0].replace("_", " ")} "{one_line(columns[role], 60)}"' for role in roles)


def audit_id(result: Result) -> str:
    """Return a short hash of the inputs and how they were read.

    Running the same audit again gives the same id, with a recheck or without. So their review sheets fit each other.
    """
    record = result.record
    first_labels = [source for source in record.labels if source.sha256 not in record.rechecks]
    sources = (record.data, record.model, record.baseline, record.reference, record.calibration, *first_labels)
    labels = [summary.label for summary in result.classes]
    reading = (record.columns, record.settings.get("label_map"), labels, result.alpha)
    return sha256_of([source and source.sha256 for source in sources], reading)[:12]


def report_id(result: Result) -> str:
    """Return the audit's id with a hash of its policy and its rechecks, since others would make another report."""
    policy = {name: result.record.settings.get(name) for name in Policy.model_fields}
    return f"{audit_id(result)}-{sha256_of(policy, result.thresholds, *result.record.rechecks)[:4]}"
