"""Formats the numbers, names and short sentences that both the findings and the reports use."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from auditor.core.perturbations import KIND_OF_METRIC, KINDS
from auditor.core.records.figures import AnswerFigures, MissedClass, Ranged, Requirement, Topic
from auditor.core.records.model import TextLimit

NONE = "–"
PERIOD_SPELLINGS = {
    "week": r"(\b|\d)w(eek)?[ -]?\d",
    "quarter": r"(\b|\d)q[1-4]\b",
    "month": r"^\d{4}[-/.]\d\d?$|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|month|m\d)",
}


def percent(share: float | None, digits: int = 1) -> str:
    """Return a share as a percentage, which is never rounded to 0% or 100%.

    >>> percent(0.9), percent(0.8612), percent(0.99999), percent(0.001, 0), percent(1.0)
    ('90%', '86.1%', '>99.9%', '<1%', '100%')
    """
    if share is None:
        return NONE
    step = 10.0 ** -(digits + 2)
    if 0 < share < step / 2:
        return f"<{step:.{digits}%}"
    if 1 - step / 2 <= share < 1:
        return f">{1 - step:.{digits}%}"
    return f"{share * 100:.{digits}f}".removesuffix(".0") + "%"


def exact_percent(share: float) -> str:
    """Return a share that the user set as a percentage, with all the digits that it needs.

    >>> exact_percent(1 - 0.1), exact_percent(0.975)
    ('90%', '97.5%')
    """
    return f"{share * 100:.8g}%"


def share_of(part: float, whole: float) -> str:
    """Return a percentage, followed by its two counts.

    >>> share_of(19, 40)
    '47.5% (19 of 40)'
    """
    return f"{percent(part / whole)} ({part:,.0f} of {whole:,.0f})"


def part_of(part: float, whole: float, noun: str = "rows") -> str:
    """
    >>> part_of(136, 3172)
    '136 of 3,172 rows (4.3%)'
    """
    return f"{part:,.0f} of {whole:,.0f} {noun} ({percent(part / whole)})"


def count(number: float, noun: str, plural: str = "") -> str:
    """Return a number with its noun, in the singular or the plural.

    >>> count(1, "row"), count(1200, "class")
    ('1 row', '1,200 classes')
    """
    plural = plural or noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,.0f} {noun if round(number) == 1 else plural}"


def names(values: Sequence[str], most: int = 4) -> str:
    """Return the values as a list in English, cut short after `most`.

    >>> names(["a", "b"]), names(list("abcdef"), most=2)
    ('a and b', 'a, b and 4 more')
    """
    shown = [value if len(value) <= 120 else f"{value[:60]}…{value[-59:]}" for value in values[:most]]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def uncapitalised(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def class_name(name: str) -> str:
    """Return the name, after the word "class" if a reader might not recognise it as a name.

    >>> class_name("3"), class_name("billing")
    ('class 3', 'billing')
    """
    return f"class {name}" if len(name) < 2 or not any(map(str.isalpha, name)) else name


def class_names(values: Sequence[str], most: int = 4) -> str:
    return names([class_name(value) for value in values], most)


def measure_name(requirement: Requirement) -> str:
    """Return what a requirement measures, such as "recall of fraud where channel is web"."""
    name = requirement.metric.replace("_", " ")
    if kind := KIND_OF_METRIC.get(requirement.metric):
        name = f"stability under {KINDS[kind].noun}"
    elif requirement.label is not None:
        name += f" of {class_names([requirement.label])}"
    elif requirement.metric in AnswerFigures.model_fields:
        name += " over all labels"
    column, _, value = (requirement.slice or "").partition("=")
    return f"{name} where {column} is {names([value])}" if column else name


def pooled_runs(rechecks: Sequence[object]) -> str:
    """Return what to call the runs that the last one is pooled with, given each run's recheck if it had one.

    >>> pooled_runs([None, None]), pooled_runs([None, 100]), pooled_runs([100, None])
    ('runs', 'rechecked runs', 'runs without a recheck')
    """
    if all(rechecks) or not any(rechecks):
        return "runs"
    return "rechecked runs" if rechecks[-1] else "runs without a recheck"


def limit_text(requirement: Requirement) -> str:
    return f"at {'least' if requirement.at_least else 'most'} {exact_percent(requirement.target)}"


def with_bounds(requirement: Requirement | Ranged) -> str:
    return f"{percent(requirement.estimate)} ({percent(requirement.low)} to {percent(requirement.high)})"


def status_counts(requirements: Sequence[Requirement]) -> str:
    """Return how many have each status, such as "1 broken and 76 met"."""
    counted = Counter[str](requirement.status for requirement in requirements)
    return names([f"{counted[status]:,} {status}" for status in ("broken", "undecided", "met") if counted[status]])


def labelled_rows(labelled: int, effective_size: float | None) -> str:
    """
    >>> labelled_rows(400, None), labelled_rows(400, 231.6)
    ('400 labelled', '400 labelled, with an effective sample size of 232')
    """
    if effective_size is None:
        return f"{labelled:,} labelled"
    return f"{labelled:,} labelled, with an effective sample size of {effective_size:,.0f}"


def expected_count_text(rows: float) -> str:
    """
    >>> expected_count_text(62.6), expected_count_text(0.2)
    ('About 63 would be normal.', 'Hardly any would be normal.')
    """
    return f"About {rows:,.0f} would be normal." if rows >= 1 else "Hardly any would be normal."


def significance_text(p_value: float | None) -> str:
    """
    >>> significance_text(0.0031)
    'Chance alone would do this in under 1 in 300 audits.'
    """
    if p_value is None:
        return ""
    odds = min(1 / max(p_value, 1e-300), 1e6)
    step = 10 ** math.floor(math.log10(odds))
    return f"Chance alone would do this in under 1 in {odds // step * step:,.0f} audits."


def points(change: float | None, *, signed: bool = False) -> str:
    """Return a change in a share as percentage points.

    >>> points(0.01), points(-0.1234, signed=True)
    ('1 point', '-12.3 points')
    """
    if change is None:
        return NONE
    number = format(100 * change, "+z.1f" if signed else "z.1f").removesuffix(".0")
    return f"{number} point" if number.lstrip("+-") == "1" else f"{number} points"


def points_between(low: float | None, high: float | None) -> str:
    return NONE if low is None or high is None else f"{100 * low:+z.1f} to {100 * high:+z.1f}"


def topic_words(words: Sequence[str], most: int = 3) -> str:
    return ", ".join(word[:40] for word in words[:most])


def topic_name(topic: Topic, index: int) -> str:
    return topic_words(topic.words) or f"topic {index + 1}"


def missed_by_automation(missed: MissedClass | None) -> str:
    if missed is None:
        return "No labelled row was automated with a wrong prediction."
    is_unweighted = math.isclose(missed.share, missed.missed / missed.rows)
    share = share_of(missed.missed, missed.rows) if is_unweighted else percent(missed.share)
    return (
        f"Automation misses {class_name(missed.label)} most often: {share} of those rows are automated without being "
        "predicted as such."
    )


def more_periods(number: int, period: str | None) -> str:
    """Return a number of further periods, in the unit that the period's name suggests.

    >>> more_periods(2, "2026-03"), more_periods(1, "2026-W14"), more_periods(3, None)
    ('2 more months', '1 more week', '3 more months, or other periods like this one,')
    """
    for unit, spelling in PERIOD_SPELLINGS.items():
        if re.search(spelling, period or "", re.IGNORECASE):
            return count(number, f"more {unit}")
    return f"{count(number, 'more month')}, or other {'periods' if number > 1 else 'period'} like this one,"


def threshold_rule_text(thresholds: dict[str, float]) -> str:
    """
    >>> threshold_rule_text({"spam": 0.4, "abuse": 0.4, "threat": 0.15})
    'predicts each label at a threshold of 0.4, but threat at 0.15'
    """
    ((usual, _),) = Counter(thresholds.values()).most_common(1)
    others = [f"{class_name(label)} at {value:.10g}" for label, value in thresholds.items() if value != usual]
    if len(others) > 3:
        low, *_, high = sorted(thresholds.values())
        return f"predicts each label at its own threshold, between {low:g} and {high:g}"
    rule = f"predicts each label at a threshold of {usual:.10g}"
    return f"{rule}, but {names(others)}" if others else rule


def truncation_text(truncated: int, rows: int, limit: TextLimit | None, noun: str = "texts") -> str:
    """Return a note on how many texts were truncated, at which end, and by which limit."""
    if limit is None:
        return f"{part_of(truncated, rows, noun)} are too long, so only a part of each was read."
    origins = {
        "model": "the encoder's own limit",
        "tokenizer": "the limit that its tokenizer states",
        "option": "the maximum length that was set for this audit",
        "memory": "the most that confide-audit reads by default, to bound its memory",
        None: "the limit that the baseline was made with",
    }
    kept = f"Only their {limit.kept} was read: {limit.tokens:,} tokens, which is {origins[limit.set_by]}."
    return f"{part_of(truncated, rows, noun)} were truncated. {kept}"
