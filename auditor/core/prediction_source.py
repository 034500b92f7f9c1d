"""Where an audit's predictions come from, and which options go with each source."""

from dataclasses import dataclass
from typing import Any, Literal

from auditor.core.messages import InputError, flag

SourceKind = Literal["model", "logged_scores", "logged_answers", "none"]


@dataclass(frozen=True)
class PredictionSource:
    """The settings that say where predictions come from. Each field is the setting of the same name."""

    model: str | None = None
    logits_column: str | None = None
    single_score: str | None = None
    embedding_column: str | None = None
    answer_column: str | None = None
    confidence_column: str | None = None
    prediction_column: str | None = None

    @property
    def kind(self) -> SourceKind:
        """The kind of source. Logged scores may replace a baseline's model, so they take precedence."""
        if self.logits_column:
            return "logged_scores"
        return "logged_answers" if self.answer_column else "model" if self.model else "none"

    @property
    def logged_columns(self) -> dict[str, Any]:
        """The settings that a baseline passes on to its audits."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "prediction_column")}

    def require_consistent(self, *, has_baseline: bool) -> None:
        """Refuse options that lack their companion, or that name two sources."""
        for option, needed in (("embedding_column", "logits_column"), ("confidence_column", "answer_column")):
            if getattr(self, option) and not (getattr(self, needed) or has_baseline):
                raise InputError(
                    "option_needs_another", f"{flag(option)} goes with {flag(needed)}. Give that too, or leave it out."
                )
        if self.answer_column and (other := self._first_given("model", "logits_column", "prediction_column")):
            raise InputError(
                "conflicting_options",
                f"--answer-column replaces a model and its predictions. Give either it or {flag(other)}.",
            )
        if self.model and self.logits_column and not has_baseline:
            raise InputError("conflicting_options", "--logits-column replaces a model. Give either it or --model.")

    def require_kind_of(self, frozen: "PredictionSource", baseline: object) -> None:
        """Refuse scores where the baseline was made from logged predictions, and the reverse."""
        if frozen.kind == "logged_answers":
            made, unfit = "made from logged answers,", ["model", "logits_column", "prediction_column"]
        else:
            made, unfit = "made", ["answer_column"]
        if not frozen.confidence_column:
            unfit.append("confidence_column")
        if option := self._first_given(*unfit):
            raise InputError(
                "source_differs_from_baseline",
                f"The baseline {baseline} was {made} without {flag(option)}. "
                "Leave that out, or make a new baseline with it.",
            )

    def _first_given(self, *options: str) -> str | None:
        return next((name for name in options if getattr(self, name)), None)
