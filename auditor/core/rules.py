"""A requirement as its owner writes it, such as `recall[fraud]>=70% by channel`."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING

from auditor.core.messages import InputError, Message, RowText, quoted
from auditor.core.perturbations import KINDS, STABILITY, stability_metric

if TYPE_CHECKING:
    from auditor.core.metrics import Metric

EACH = "*"
RESET = ""
"""In a list of rules, it sets aside those that come before it."""
_RULE = re.compile(
    r"(?P<metric>[^\W\d][\w ]*?)\s*(?:(?P<bracket>[\[(])(?P<label>.*)[\])])?\s*(?P<sign>[<>=≥≤]+)\s*"
    r"(?P<number>\d+(?:[.,]\d*)?|[.,]\d+)\s*(?P<percent>%?)(?:\s+by\s+(?P<by>.+))?",
    re.IGNORECASE | re.DOTALL,
)
_FORM = "Write it as accuracy>=90% or recall[CLASS]>=70%, in quotes, since a shell treats > as a redirection"


@dataclass(frozen=True)
class Rule:
    """A limit on a metric, for the whole file or for classes, and perhaps for each value of a column."""

    text: str = field(compare=False)
    metric: str
    label: str | None  # a class, EACH, or None for the whole file
    at_least: bool
    target: float
    by: str | None  # a column, for each of whose values the rule must hold

    @property
    def definition(self) -> "Metric":
        return _metrics()[self.metric]

    @property
    def identity(self) -> tuple[object, ...]:
        """Return all that identifies the rule apart from its target."""
        return self.metric, self.label and self.label.strip("\"' ").casefold(), self.at_least, self.by

    def require_applicable(self, classes: list[str], *, multi_label: bool) -> None:
        """Refuse a rule that names no class, or that averages over the labels of single-label data."""
        if self.class_indices(classes) is None and self.definition.scope == "class" and not multi_label:
            each = re.sub(r"\s*(?=[<>≥≤])", f"[{EACH}]", self.text, count=1)
            raise InputError(
                "micro_rule_on_single_label",
                f'The rule "{self.text}" is an average over the labels of multi-label data, but this data is '
                f'single-label. Did you mean "{each}"?',
                rule=self.text,
            )

    def class_names(self, classes: list[str]) -> Sequence[str | None]:
        """Return the names of the rule's classes, or a single None if it is about the whole file."""
        return [classes[label] for label in labels] if (labels := self.class_indices(classes)) else [None]

    def class_indices(self, classes: list[str]) -> list[int] | None:
        """Return the indices of the rule's classes. A name may differ in case or be quoted, if only one class fits."""
        if self.label is None:
            return None
        if self.label == EACH:
            return list(range(len(classes)))
        if self.label in classes:
            return [classes.index(self.label)]
        typed = self.label.strip("\"' ").casefold()
        matches = [index for index, name in enumerate(classes) if name.casefold() == typed]
        if len(matches) == 1:
            return matches
        by_fold = {name.casefold(): name for name in classes}
        if close := difflib.get_close_matches(typed, by_fold, n=1, cutoff=0.5):
            corrected = self.text.replace(f"[{self.label}]", f"[{by_fold[close[0]]}]")
            advice = Message("suggestion", "Did you mean $rule?", rule=quoted(corrected))
        else:
            advice = Message("choices", "The classes are: $classes.", classes=RowText(*classes, most=12))
        raise InputError(
            "rule_names_no_class", f'The rule "{self.text}" names no class. $advice', rule=self.text, advice=advice
        )


def _metrics() -> dict[str, "Metric"]:
    """Return the metrics, which are imported late since they need polars and --help does not."""
    from auditor.core.metrics import METRICS

    return METRICS


def _nearest_kind(typed: str) -> str:
    if close := difflib.get_close_matches(typed.lower(), KINDS, n=1):
        return close[0]
    raise ValueError(f'"{typed}" is not a kind of perturbation. Choose from {", ".join(KINDS)}, or {EACH} for each')


def single_rules(text: str) -> list[str]:
    """Return a valid rule's text, or for `stability[*]` that of a rule for each kind.

    >>> single_rules("stability[*] >= 90%")[:2]
    ['stability[typos] >= 90%', 'stability[case] >= 90%']
    """
    rule = parse_rule(text)
    if rule.metric != stability_metric(EACH):
        return [rule.text]
    return [rule.text.replace(EACH, kind, 1) for kind in KINDS]


def parse_rule(text: str) -> Rule:
    """Return the rule that a text states, or raise ValueError with the nearest valid rule.

    >>> rule = parse_rule("Recall[card lost] >= 70% by channel")
    >>> rule.metric, rule.label, rule.at_least, rule.target, rule.by
    ('recall', 'card lost', True, 0.7, 'channel')
    """
    text = text.strip()
    if not (parts := _RULE.fullmatch(text)):
        raise ValueError(f'"{text}" is not a rule. {_FORM}')
    metrics = _metrics()
    known = dict.fromkeys(name.partition("[")[0] for name in metrics)
    close = difflib.get_close_matches(parts["metric"].lower(), known, n=1, cutoff=0.5)
    if not close:
        raise ValueError(f'"{parts["metric"]}" is not a metric. Choose from {", ".join(known)}')
    metric, label, at_least = close[0], parts["label"], not {"<", "≤"} & set(parts["sign"])
    if metric == STABILITY:
        label = _nearest_kind(label) if label and label != EACH else EACH
    elif metrics[metric].scope == "class" and not label and not metrics[metric].overall_gloss:
        label = EACH
    elif metric == "accuracy" and label:
        metric = "recall"  # a class's accuracy
    elif metrics[metric].scope == "file":
        label = None
    number = Decimal(parts["number"].replace(",", "."))
    percent = "%" if parts["percent"] or number > 1 else ""
    if (target := float(number / 100 if percent else number)) > 1:
        raise ValueError(f'"{text}" asks for more than 100%')
    meant = (metric, label or None, percent)
    well_formed = parts["sign"] in (">=", "<=", "≥", "≤") and parts["bracket"] != "("
    if meant != (parts["metric"].lower(), parts["label"], parts["percent"]) or not well_formed:
        measure, by = f"{metric}[{label}]" if label else metric, f" by {parts['by']}" if parts["by"] else ""
        raise ValueError(
            f'"{text}" is not a rule. Did you mean "{measure}{">=" if at_least else "<="}{number}{percent}{by}"?'
        )
    if metric == STABILITY:
        metric, label = stability_metric(str(label)), None
    return Rule(text, metric, label, at_least, target, parts["by"] and parts["by"].strip("\"'"))
