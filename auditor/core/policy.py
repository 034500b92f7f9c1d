"""The options that decide what counts as a finding: rules, tolerances, severities and waivers."""

from datetime import date
from typing import Annotated, Literal

from pydantic import Field, field_validator

from auditor.core.rules import RESET, Rule, parse_rule, single_rules
from auditor.core.setting_types import Listed, Lower, Names, Options, Pairs, option

CheckName = Literal[
    "accuracy_dropped",
    "broken_on_first_labels",
    "calibration_overlap",
    "class_mix_changed",
    "class_shifted",
    "class_underserved",
    "class_vanished",
    "coverage_dropped",
    "credibility_shift",
    "label_noise",
    "label_swap",
    "labels_amended",
    "labels_missing",
    "labels_not_representative",
    "labels_suspect",
    "labels_wrong",
    "new_topic",
    "predictions_differ",
    "predictions_shifted",
    "recall_dropped",
    "repeated_rows",
    "requirement_broken",
    "requirement_undecided",
    "rules_set_aside",
    "slice_underserved",
    "sustained_drop",
    "too_good",
    "trusted_accuracy_dropped",
    "unfamiliar_inputs",
    "uninformative",
    "unknown_answers",
    "unknown_labels",
]


class Waiver(Options):
    """A known finding that is accepted until a date."""

    check: CheckName
    label: str | None = Field(None, alias="class")
    reason: str = Field(min_length=1)
    owner: str = Field(min_length=1)
    expires: date


class Policy(Options):
    """What counts as a finding, and how much."""

    title = "Policy"
    require: Annotated[tuple[str, ...], Listed] = option(
        (),
        "RULE",
        "A requirement such as 'accuracy>=90%' or 'recall[fraud]>=70% by channel'. It adds to the baseline's rules; "
        "'' sets those aside.",
    )
    tolerance: float = option(
        0.02, "SHARE", "How far coverage may drop below its target without a finding.", ge=0, lt=0.5
    )
    false_alarm_rate: float = option(
        0.05, "SHARE", "The share of unchanged files that may fail. As many again may warn.", gt=0, le=0.5
    )
    severity: Annotated[dict[CheckName, Annotated[Literal["fail", "warn", "info"], Lower]], Pairs] = option(
        {}, "CHECK=LEVEL", "Set a check's severity to fail, warn or info."
    )
    critical_classes: Names = option(
        (), "NAMES", "Classes that must have enough rows to be tested, or the verdict is inconclusive."
    )
    min_rows: int = option(0, "ROWS", "With fewer labelled rows than this, the verdict is inconclusive.", ge=0)
    labels_optional: bool = option(
        False, None, "For a file without labels, let the exit status follow the checks that could run."
    )
    waivers: tuple[Waiver, ...] = ()

    @field_validator("require")
    @classmethod
    def _validate_rules(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(rule for text in texts for rule in (single_rules(text) if text.strip() else [RESET]))

    @property
    def rules(self) -> list[Rule]:
        """Those in force, each once."""
        start = max((index + 1 for index, text in enumerate(self.require) if text == RESET), default=0)
        return list(dict.fromkeys(map(parse_rule, self.require[start:])))

    @property
    def rules_set_aside(self) -> list[Rule]:
        every, in_force = dict.fromkeys(parse_rule(text) for text in self.require if text != RESET), self.rules
        return [rule for rule in every if rule not in in_force]
