"""What `verify` is given beside the folder, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Verification:
    """What `verify` found. It is true only if everything was checked and matches."""

    faults: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what could not be checked, and why
    remarks: list[str] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return "NOT VERIFIED" if self.faults else "INCOMPLETE" if self.unchecked else "VERIFIED"

    def __bool__(self) -> bool:
        return not self.faults and not self.unchecked


@dataclass(frozen=True)
class MovedInputs:
    """Where an audit's inputs are now. From Python, the data, labels and reference rows may be tables."""

    data: object = None
    baseline: str | None = None
    history: str | None = None
    labels: Sequence[object] = ()
    reference: object = None
