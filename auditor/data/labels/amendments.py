"""What a corrected file says of the review that made it, so that its audit cannot pass for a first one."""

from contextlib import suppress
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from auditor.core.records.base import Stored
from auditor.core.records.result import Amendment
from auditor.core.records.rows import Array

MARK = b"confide-audit-review"
"""The key, in a corrected file's metadata, of the audit that it came from."""
AMENDMENT = b"confide-audit-amendment"


class StatedAmendment(Stored):
    amendment: Amendment


def stated_amendment(files: list[dict[bytes, bytes]]) -> Amendment | None:
    """Return the amendment that the files' metadata state. The first release stated only the audit's id."""
    for metadata in files:
        with suppress(KeyError, ValidationError):
            return StatedAmendment.model_validate_json(metadata[AMENDMENT]).amendment
        if MARK in metadata:
            return Amendment(audit=metadata[MARK].decode(errors="replace")[:12])
    return None


def amendment_metadata(review: Amendment, earlier: Amendment | None) -> dict[bytes, bytes]:
    """Return a corrected file's metadata. A review of amended labels adds to the earlier one, whose verdict stays."""
    mark = {MARK: str(review.audit).encode()}
    if earlier and earlier.changed != 0:
        counts = review.model_dump(include={"disputed", "upheld", "reviewed"})
        counts["by_recheck"] = earlier.by_recheck + review.by_recheck
        for name in ("changed", "to_suggestion"):
            counts[name] = None if earlier.changed is None else getattr(earlier, name) + getattr(review, name)
        review = earlier.model_copy(update=counts)
    return mark | {AMENDMENT: StatedAmendment(amendment=review).model_dump_json().encode()}


def replacement(replaced: Array, rows_file: Path) -> Amendment | None:
    """Return the amendment in which joined labels replaced the data's own in these rows."""
    if not len(replaced):
        return None
    rows = pl.scan_parquet(rows_file, glob=False).filter(pl.col("row").is_in(pl.Series(replaced).implode()))
    predicted = rows.select((pl.col("label") == pl.col("predicted")).sum()).collect().item()
    return Amendment(changed=len(replaced), to_suggestion=predicted)
