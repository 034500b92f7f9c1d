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

    @property
    def sentences(self) -> str:
        return f"{self.title}. {self.detail}".strip()
