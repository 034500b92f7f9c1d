"""A requirement as its owner writes it, such as `recall[fraud]>=70% by channel`."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING

from auditor.core.errors import InputError
from auditor.core.messages import listing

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
    def subject(self) -> tuple[object, ...]:
        """All of it but its target."""
        return self.metric, self.label and self.label.strip("\"' ").casefold(), self.at_least, self.by

    def require_fit(self, classes: list[str], *, multi_label: bool) -> None:
        """Refuses a rule that names no class, or one over all labels where a row has only one."""
        if self.labels(classes) is None and self.definition.about == "class" and not multi_label:
            each = re.sub(r"\s*(?=[<>≥≤])", f"[{EACH}]", self.text, count=1)
            raise InputError(
                f'The rule "{self.text}" is an average over the labels of multi-label data, but this data is '
                f'single-label. Did you mean "{each}"?'
            )

    def class_names(self, classes: list[str]) -> Sequence[str | None]:
        """Returns those of its classes, or a single None if it is about the whole file."""
        return [classes[label] for label in labels] if (labels := self.labels(classes)) else [None]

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


def _metrics() -> dict[str, "Metric"]:
    """They are imported late, since they need polars and --help does not."""
    from auditor.core.metrics import METRICS

    return METRICS


def parse_rule(text: str) -> Rule:
    """Raises ValueError, with the nearest right rule.

    >>> rule = parse_rule("Recall[card lost] >= 70% by channel")
    >>> rule.metric, rule.label, rule.at_least, rule.target, rule.by
    ('recall', 'card lost', True, 0.7, 'channel')
    """
    text = text.strip()
    if not (found := _RULE.fullmatch(text)):
        raise ValueError(f'"{text}" is not a rule. {_FORM}')
    metrics = _metrics()
    close = difflib.get_close_matches(found["metric"].lower(), metrics, n=1, cutoff=0.5)
    if not close:
        raise ValueError(f'"{found["metric"]}" is not a metric. Choose from {", ".join(metrics)}')
    metric, label, at_least = close[0], found["label"], not {"<", "≤"} & set(found["sign"])
    if metrics[metric].about == "class" and not label and not metrics[metric].micro_sentence:
        label = EACH
    elif metric == "accuracy" and label:
        metric = "recall"  # a class's accuracy
    elif metrics[metric].about == "file":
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
            f'"{text}" is not a rule. Did you mean "{subject}{">=" if at_least else "<="}{number}{percent}{by}"?'
        )
    return Rule(text, metric, label, at_least, target, found["by"] and found["by"].strip("\"'"))
