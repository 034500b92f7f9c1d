"""What the search for near duplicates found."""

from typing import Literal

from auditor.core.records.base import Record
from auditor.core.records.estimates import Estimate

ReferenceGap = Literal["no_reference", "no_texts", "redacted", "older"]


class NearDuplicates(Record):
    """Two texts are near duplicates if their 5-character shingles have a Jaccard similarity of at least 0.7."""

    rows: int
    """The rows with a near duplicate in the file. An exact copy counts too."""
    conflicting: int
    """The rows whose near duplicate, in the file or among the reference rows, has another label."""
    in_reference: int | None = None
    """The rows with a near duplicate among the reference rows. Null if those could not be searched."""
    conflicting_with_reference: int | None = None
    """Those of them whose label none of these reference rows has."""
    accuracy_without: float | None = None
    """The accuracy on the rows without a near duplicate among the reference rows."""
    without: Estimate | None = None
    """The same with its interval, and on the calibration rows."""
    searched: int
    """The number of rows that were searched. In a very large file they are a sample, and the counts are of it."""
    reference_gap: ReferenceGap | None = None
    """Why the reference rows were not searched. `redacted` and `older` describe the baseline."""
