"""Decision thresholds: one between two classes, or one for each label of a multi-label model."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from auditor.core.messages import InputError, suggest_nearest_in_file
from auditor.core.prediction_source import PredictionSource
from auditor.core.records.rows import Array

AUTO = "auto"
CURVE_THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_FORM = "write a number between 0 and 1, such as 0.2, or CLASS=0.2, or auto"


@dataclass(frozen=True)
class Threshold:
    """A binary model's threshold: the class `label` is predicted when its probability reaches `value`."""

    label: int
    value: float

    def probabilities(self, logits: Array) -> Array:
        """Return each row's probability of the thresholded class."""
        from scipy.special import expit

        probabilities: Array = expit(logits[:, self.label].astype(float) - logits[:, 1 - self.label])
        return probabilities

    def predictions(self, logits: Array) -> Array:
        """Return each row's predicted class."""
        predicted: Array = (self.probabilities(logits) >= with_rounding_allowance(self.value)) == self.label
        return predicted.astype(int)

    def as_setting(self, classes: Sequence[str]) -> tuple[str]:
        return (f"{classes[self.label]}={self.value!r}",)

    def same_as(self, other: "Threshold") -> bool:
        return math.isclose(self.value, other.value if self.label == other.label else 1 - other.value)

    @property
    def curve_thresholds(self) -> list[float]:
        """Return the thresholds at which the report draws precision and recall."""
        near = (self.value / 4, self.value / 2, self.value, min(2 * self.value, (1 + self.value) / 2))
        return sorted({*CURVE_THRESHOLDS, *near})


DEFAULT_THRESHOLD = Threshold(1, 0.5)
"""Without a threshold, a binary model predicts its more probable class."""


def with_rounding_allowance(value: float) -> float:
    """Return the least probability that counts as reaching the value. float32 logits give 0.2 back a bit lower."""
    return value * (1 - 1e-7 + 1e-6 * math.log(value))


def threshold_texts(given: Any) -> tuple[str, ...]:
    """Return each threshold in one spelling, or raise ValueError for one that is invalid.

    >>> threshold_texts(["20%", "Auto", "fraud = 0,15"]), threshold_texts({"a": 0.5})
    (('0.2', 'auto', 'fraud=0.15'), ('a=0.5',))
    """
    if isinstance(given, dict):
        given = [f"{name}={value}" for name, value in given.items()]
    texts = []
    for each in given if isinstance(given, list | tuple) else [given]:
        name, equals, number = (part.strip() for part in str(each).rpartition("="))
        if number.lower() == AUTO and not equals:
            texts.append(AUTO)
            continue
        try:
            value = float(number.replace(",", ".").replace("%", "e-2").replace(" ", ""))
        except ValueError:
            raise ValueError(_FORM) from None
        if not 0 < value < 1 or (equals and not name):
            raise ValueError(_FORM)
        texts.append(f"{name}{equals}{value!r}")
    return tuple(dict.fromkeys(texts))


def require_valid_thresholds(
    texts: Sequence[str], classes: Sequence[str], source: PredictionSource, *, multi_label: bool = False
) -> None:
    """Refuse thresholds that this model cannot have."""
    if not texts:
        return
    if source.kind == "none":
        raise InputError(
            "threshold_without_scores",
            "--threshold needs a model's probabilities. Give --model or --logits-column, or leave it out.",
        )
    if source.kind == "logged_answers":
        raise InputError(
            "threshold_without_scores", "--answer-column holds decisions that are made already. Leave out --threshold."
        )
    if multi_label:
        label_thresholds(texts, classes)
        return
    if len(classes) != 2:
        raise InputError(
            "threshold_not_binary",
            f"--threshold separates two classes, but this model chooses one of {len(classes):,}. To audit what "
            "production decided, log its predictions, and name their column with --prediction-column.",
        )
    if tuple(texts) != (AUTO,):
        binary_threshold(texts, classes)


def binary_threshold(texts: Sequence[str], classes: Sequence[str]) -> Threshold | None:
    """Return a binary model's threshold, if one is given. A number without a name is the second class's."""
    if not texts:
        return None
    if texts[1:]:
        raise InputError(
            "too_many_thresholds",
            f"Two classes have one threshold between them, and --threshold gives {len(texts)}. Give one.",
        )
    name, _, number = texts[0].rpartition("=")
    return Threshold(_class_index(name, classes) if name else 1, float(number))


def _class_index(name: str, classes: Sequence[str]) -> int:
    """Return the index of the class with this name. Its case may differ, if only one class fits."""
    if name in classes:
        return classes.index(name)
    matches = [index for index, each in enumerate(classes) if each.strip().casefold() == name.casefold()]
    if len(matches) != 1:
        fault = f'--threshold names "{name}", which is not a class.'
        raise InputError("threshold_names_no_class", f"{fault} $advice", advice=suggest_nearest_in_file(name, classes))
    return matches[0]


def given_thresholds(texts: Sequence[str], classes: Sequence[str]) -> dict[int | None, float]:
    """Return the thresholds by label index, with the default for all other labels under None."""
    given: dict[int | None, float] = {}
    for name, _, number in (text.rpartition("=") for text in texts if text != AUTO):
        if given.setdefault(_class_index(name, classes) if name else None, float(number)) != float(number):
            which = f'"{name}"' if name else "all labels"
            raise InputError(
                "too_many_thresholds",
                f"--threshold gives {which} two values. Give one for all, and others as NAME=0.2.",
            )
    return given


def label_thresholds(texts: Sequence[str], classes: Sequence[str]) -> list[float]:
    """Return each label's threshold, for a multi-label model.

    >>> label_thresholds(["0.4", "threat=0.15"], ["spam", "threat"]), label_thresholds([], ["spam"])
    ([0.4, 0.15], [0.5])
    """
    given = given_thresholds(texts, classes)
    return [given.get(label, given.get(None, DEFAULT_THRESHOLD.value)) for label in range(len(classes))]


def label_margins(logits: Array, thresholds: Sequence[float]) -> Array:
    """Return rows x labels: how far each logit is over its threshold. A label is predicted from 0 up."""
    threshold_logits = [math.log(each / (1 - each)) for each in map(with_rounding_allowance, thresholds)]
    margins: Array = logits.astype(float) - threshold_logits
    return margins


def threshold_value(threshold: Threshold, classes: Sequence[str]) -> str:
    """Return the threshold as a user would type it."""
    return f"{threshold.value:.10g}" if threshold.label else f"{classes[0]}={threshold.value:.10g}"


def threshold_option(threshold: Threshold, classes: Sequence[str]) -> str:
    return shlex.join(["--threshold", threshold_value(threshold, classes)])
