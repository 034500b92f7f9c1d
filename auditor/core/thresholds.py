"""The setting `threshold`: the cut between two classes, or one for each of several labels."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from auditor.core.errors import InputError, nearest
from auditor.core.prediction_source import PredictionSource
from auditor.core.records.rows import Array

AUTO = "auto"
CURVE_CUTS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_FORM = "write a number between 0 and 1, such as 0.2, or CLASS=0.2, or auto"


@dataclass(frozen=True)
class Cut:
    """One of two classes is answered when its probability reaches the value."""

    label: int
    value: float

    def probabilities(self, logits: Array) -> Array:
        from scipy.special import expit

        probabilities: Array = expit(logits[:, self.label].astype(float) - logits[:, 1 - self.label])
        return probabilities

    def answers(self, logits: Array) -> Array:
        answers: Array = (self.probabilities(logits) >= reach(self.value)) == self.label
        return answers.astype(int)

    def as_setting(self, classes: Sequence[str]) -> tuple[str]:
        return (f"{classes[self.label]}={self.value!r}",)

    def same_as(self, other: "Cut") -> bool:
        return math.isclose(self.value, other.value if self.label == other.label else 1 - other.value)

    @property
    def curve_cuts(self) -> list[float]:
        """The report draws precision and recall at these."""
        near = (self.value / 4, self.value / 2, self.value, min(2 * self.value, (1 + self.value) / 2))
        return sorted({*CURVE_CUTS, *near})


LIKELIER = Cut(1, 0.5)
"""Without a threshold, a model of two classes cuts here."""


def reach(value: float) -> float:
    """Returns the least probability that reaches this value. Logits in 32 bits give a logged 0.2 back a hair lower."""
    return value * (1 - 1e-7 + 1e-6 * math.log(value))


def threshold_texts(given: Any) -> tuple[str, ...]:
    """Returns each threshold in one spelling, and raises ValueError for any that is none.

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


def require_cuttable(
    texts: Sequence[str], classes: Sequence[str], source: PredictionSource, *, multi_label: bool = False
) -> None:
    """Refuses thresholds that this model cannot have."""
    if not texts:
        return
    if source.kind == "none":
        raise InputError("--threshold needs a model's probabilities. Give --model or --logits-column, or leave it out.")
    if source.kind == "logged_answers":
        raise InputError("--answer-column holds decisions that are made already. Leave out --threshold.")
    if multi_label:
        label_thresholds(texts, classes)
        return
    if len(classes) != 2:
        raise InputError(
            f"--threshold separates two classes, but this model chooses one of {len(classes):,}. To audit what "
            "production decided, log its predictions, and name their column with --prediction-column."
        )
    if tuple(texts) != (AUTO,):
        given_cut(texts, classes)


def given_cut(texts: Sequence[str], classes: Sequence[str]) -> Cut | None:
    """A number without a name is the second class's."""
    if not texts:
        return None
    if texts[1:]:
        raise InputError(f"Two classes have one threshold between them, and --threshold gives {len(texts)}. Give one.")
    name, _, number = texts[0].rpartition("=")
    return Cut(_place_of(name, classes) if name else 1, float(number))


def _place_of(name: str, classes: Sequence[str]) -> int:
    fitting = [place for place, each in enumerate(classes) if each == name] or [
        place for place, each in enumerate(classes) if each.casefold() == name.casefold()
    ]
    if len(fitting) != 1:
        raise InputError(f'--threshold names "{name}", which is not a class. {nearest(name, classes)}')
    return fitting[0]


def given_thresholds(texts: Sequence[str], classes: Sequence[str]) -> dict[int | None, float]:
    """Returns the thresholds by label, with that of all other labels under None."""
    given: dict[int | None, float] = {}
    for name, _, number in (text.rpartition("=") for text in texts if text != AUTO):
        if given.setdefault(_place_of(name, classes) if name else None, float(number)) != float(number):
            which = f'"{name}"' if name else "all labels"
            raise InputError(f"--threshold gives {which} two values. Give one for all, and others as NAME=0.2.")
    return given


def label_thresholds(texts: Sequence[str], classes: Sequence[str]) -> list[float]:
    """Returns each label's threshold, where a row may have several.

    >>> label_thresholds(["0.4", "threat=0.15"], ["spam", "threat"]), label_thresholds([], ["spam"])
    ([0.4, 0.15], [0.5])
    """
    given = given_thresholds(texts, classes)
    return [given.get(label, given.get(None, LIKELIER.value)) for label in range(len(classes))]


def label_margins(logits: Array, thresholds: Sequence[float]) -> Array:
    """Returns rows x labels: how far each logit is over its threshold. A label is answered from 0 up."""
    margins: Array = logits.astype(float) - [math.log(each / (1 - each)) for each in map(reach, thresholds)]
    return margins


def threshold_value(cut: Cut, classes: Sequence[str]) -> str:
    """Returns the cut as one would type it."""
    return f"{cut.value:.10g}" if cut.label else f"{classes[0]}={cut.value:.10g}"


def threshold_option(cut: Cut, classes: Sequence[str]) -> str:
    return shlex.join(["--threshold", threshold_value(cut, classes)])
