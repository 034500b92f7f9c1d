"""What `verify` is given beside the folder, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Verification:
    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what could not be checked, and why
    remarks: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return "NOT VERIFIED" if self.faults else "INCOMPLETE" if self.unchecked else "VERIFIED"


@dataclass(frozen=True)
class MovedInputs:
    data: str | None = None
    baseline: str | None = None
    history: str | None = None
    labels: Sequence[str] = ()
