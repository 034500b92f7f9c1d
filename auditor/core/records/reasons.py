"""The reasons behind the verdict of a comparison or a statement."""

from typing import Literal

from auditor.core.records.base import Record


class Reason(Record):
    """One reason for a failure or for withholding approval, with the action that fits it."""

    severity: Literal["fail", "warn"]
    title: str
    detail: str
    """The evidence, in a sentence or two. It may be empty."""
    action: str

    @staticmethod
    def failure(title: str, detail: str, action: str) -> "Reason":
        return Reason(severity="fail", title=title, detail=detail, action=action)

    @staticmethod
    def warning(title: str, detail: str, action: str) -> "Reason":
        return Reason(severity="warn", title=title, detail=detail, action=action)

    @property
    def sentences(self) -> str:
        return f"{self.title}. {self.detail}".strip()
