"""A requirement as its owner writes it, such as `recall[fraud]>=70% by channel`."""

import difflib
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, get_args

from auditor.errors import InputError, listing

Metric = Literal["accuracy", "coverage", "precision", "recall", "automation_error", "automation_share"]
METRICS: tuple[Metric, ...] = get_args(Metric)
OF_AUTOMATION = ("automation_error", "automation_share")
EACH = "*"
_RULE = re.compile(
    r"(?P<metric>[^\W\d][\w ]*?)\s*(?:(?P<bracket>[\[(])(?P<label>.*)[\])])?\s*(?P<sign>[<>=≥≤]+)\s*"
    r"(?P<number>\d+(?:[.,]\d*)?|[.,]\d+)\s*(?P<percent>%?)(?:\s+by\s+(?P<by>.+))?",
    re.IGNORECASE | re.DOTALL,
)
_FORM = "Write it as accuracy>=90% or recall[CLASS]>=70%, in quotes, since a shell takes > for itself"


@dataclass(frozen=True)
class Rule:
    text: str
    metric: Metric
    label: str | None  # a class, EACH, or None for the whole file
    at_least: bool
    target: float
    by: str | None  # a column, for each of whose values the rule must hold

    def labels(self, classes: list[str]) -> list[int] | None:
        """The classes that it is about. A name may differ in case or stand in quotes, if only one class fits."""
        if self.label is None:
            return None
        if self.label == EACH:
            return list(range(len(classes)))
        if self.label in classes:
            return [classes.index(self.label)]
        typed = self.label.strip("\"' ").casefold()
        fitting = [place for place, name in enumerate(classes) if name.casefold() == typed]
        if len(fitting) == 1:
            return fitting
        by_fold = {name.casefold(): name for name in classes}
        if close := difflib.get_close_matches(typed, by_fold, n=1, cutoff=0.5):
            mended = self.text.replace(f"[{self.label}]", f"[{by_fold[close[0]]}]")
            advice = f'Did you mean "{mended}"?'
        else:
            advice = f"The classes are: {listing(classes, 12)}."
        raise InputError(f'The rule "{self.text}" names no class. {advice}')


def parse_rule(text: str) -> Rule:
    """Raises ValueError, with the nearest right rule.

    >>> rule = parse_rule("Recall[card lost] >= 70% by channel")
    >>> rule.metric, rule.label, rule.at_least, rule.target, rule.by
    ('recall', 'card lost', True, 0.7, 'channel')
    """
    text = text.strip()
    if not (found := _RULE.fullmatch(text)):
        raise ValueError(f'"{text}" is no rule. {_FORM}')
    close = difflib.get_close_matches(found["metric"].lower(), METRICS, n=1, cutoff=0.5)
    if not close:
        raise ValueError(f'"{found["metric"]}" is no metric. Choose from {", ".join(METRICS)}')
    metric, label, at_least = METRICS[METRICS.index(close[0])], found["label"], not {"<", "≤"} & set(found["sign"])
    if metric in ("precision", "recall") and not label:
        label = EACH
    elif metric == "accuracy" and label:
        metric = "recall"  # a class's accuracy
    elif metric in OF_AUTOMATION:
        label = None
    number = Decimal(found["number"].replace(",", "."))
    percent = "%" if found["percent"] or number > 1 else ""
    if (target := float(number / 100 if percent else number)) > 1:
        raise ValueError(f'"{text}" asks for more than 100%')
    meant = (metric, label or None, percent)
    well_formed = found["sign"] in (">=", "<=", "≥", "≤") and found["bracket"] != "("
    if meant != (found["metric"].lower(), found["label"], found["percent"]) or not well_formed:
        subject, by = f"{metric}[{label}]" if label else metric, f" by {found['by']}" if found["by"] else ""
        raise ValueError(
            f'"{text}" is no rule. Did you mean "{subject}{">=" if at_least else "<="}{number}{percent}{by}"?'
        )
    return Rule(text, metric, label, at_least, target, found["by"] and found["by"].strip("\"'"))
