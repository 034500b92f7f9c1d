"""Pairs the perturbed rows of two audits, so that a `stability` requirement is tested row by row like any other."""

import polars as pl
from polars import selectors

from auditor.commands.compare.pairing import OpenedAudit
from auditor.core.records.rows import SLICE
from auditor.stats.stability import PERTURBED_FILE


def pair_perturbed(old: OpenedAudit, new: OpenedAudit) -> dict[str, pl.DataFrame]:
    """Return, for each kind that both audits applied alike, whether each model's prediction changed on each row.

    The same texts give the same trials, in any order. Copies of a text with the same outcome are summed.
    """
    before, after = old.result.record, new.result.record
    if not (before.identity_terms and after.identity_terms and before.texts == after.texts):
        return {}
    first, second = (pl.scan_parquet(audit.folder / PERTURBED_FILE, glob=False) for audit in (old, new))
    lines = second.select("kind", "trial", "row", "repeat_of", "weight", new="changed").join(
        first.select("kind", "trial", old="changed"), on=["kind", "trial"], maintain_order="left"
    )
    if before.identity_terms.sha256 != after.identity_terms.sha256:
        lines = lines.filter(pl.col("kind") != "identity")
    slices = selectors.starts_with(SLICE)
    lines = lines.join(new.rows.lazy().select("row", slices), on="row", maintain_order="left")
    texts = lines.group_by("kind", "repeat_of", "old", "new", slices, maintain_order=True)
    summed = texts.agg(pl.sum("weight"), rows=pl.len()).collect()
    return {str(kind): part for (kind,), part in summed.partition_by("kind", as_dict=True).items()}
