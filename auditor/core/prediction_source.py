"""Where an audit's predictions come from, and which options go with each source."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from auditor.core.errors import InputError, flag

SourceKind = Literal["model", "logged_scores", "logged_answers", "none"]


@dataclass(frozen=True)
class PredictionSource:
    """Each field is the setting of the same name."""

    model: str | None = None
    logits_column: str | None = None
    single_score: str | None = None
    embedding_column: str | None = None
    answer_column: str | None = None
    confidence_column: str | None = None
    prediction_column: str | None = None

    @staticmethod
    def of(settings: Any) -> "PredictionSource":
        return PredictionSource(*(getattr(settings, each.name) for each in fields(PredictionSource)))

    @property
    def kind(self) -> SourceKind:
        """Logged scores may stand in for a baseline's model, so they come first."""
        if self.logits_column:
            return "logged_scores"
        return "logged_answers" if self.answer_column else "model" if self.model else "none"

    @property
    def logged_columns(self) -> dict[str, Any]:
        """These are the settings that a baseline hands on to its audits."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "prediction_column")}

    def require_consistent(self, *, has_baseline: bool) -> None:
        for option, needed in (("embedding_column", "logits_column"), ("confidence_column", "answer_column")):
            if getattr(self, option) and not (getattr(self, needed) or has_baseline):
                raise InputError(f"{flag(option)} goes with {flag(needed)}. Give that too, or leave it out.")
        if self.answer_column and (other := self._first_given("model", "logits_column", "prediction_column")):
            raise InputError(f"--answer-column replaces a model and its predictions. Give either it or {flag(other)}.")
        if self.model and self.logits_column and not has_baseline:
            raise InputError("--logits-column replaces a model. Give either it or --model.")

    def require_kind_of(self, frozen: "PredictionSource", baseline: object) -> None:
        """Scores and answers cannot stand in for each other."""
        answers = frozen.kind == "logged_answers"
        unfit = ["model", "logits_column", "prediction_column"] if answers else ["answer_column"]
        if option := self._first_given(*unfit, *([] if frozen.confidence_column else ["confidence_column"])):
            raise InputError(
                f"The baseline {baseline} was made {'from logged answers, ' * answers}without {flag(option)}. "
                "Leave that out, or make a new baseline with it."
            )

    def _first_given(self, *options: str) -> str | None:
        return next((name for name in options if getattr(self, name)), None)
