"""The test cases of a result, as a CI job lists them."""

from typing import NamedTuple

from auditor.core.records.result import Finding


class CheckCase(NamedTuple):
    check: str
    subject: str  # a class, a slice, or the whole file
    findings: list[Finding]
    untested: str | None  # why it was not tested, if it was not
