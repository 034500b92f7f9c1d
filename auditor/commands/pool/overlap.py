"""Tells whether two audits share rows, from a small sample of each one's row hashes.

Equal texts do not show that, since people write the same thing every month, and nor do equal ids, which may start again
with each file. So a row is identified by its content together with its id or, without ids, with the next row's content.
The matches to expect by chance are counted in the same way, with each content paired with a distant row's.

Rows that were reordered and lost their ids have only their content left. Then the files overlap if they share far more
of their once-only contents than each file's own repeats predict.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from auditor.core.records.result import AuditRecord
from auditor.core.records.rows import Array
from auditor.data.keys import combined_keys, shared_rows, texts_hash
from auditor.stats.table import RowTable

SKETCH_SIZE = 8_192
MIN_SHARED, MIN_TIMES_EXPECTED = 3, 3
MIN_SHARE_IN_ORDER = 0.05
"""Two sorted files have some neighbours in common by their order alone."""
MIN_SHARED_CONTENTS = 10
CONTENT_SHARE, CONTENT_SHARE_IN_ONE_PERIOD = 0.25, 0.05
"""The share of once-only contents, beyond chance, that two files may have in common. Templates recur every period."""


@dataclass(frozen=True)
class UniqueContents:
    """The contents that occur just once in a file."""

    sample: Array  # the smallest of their hashes
    count: int
    recurrence: float  # the Good-Turing estimate of how often one of them occurs in another file of this size

    @staticmethod
    def of(keys: Array) -> "UniqueContents":
        values, counts = np.unique(keys, return_counts=True)
        once, twice = int((counts == 1).sum()), int((counts == 2).sum())
        is_distinctive = 2 * once > len(keys)  # coarse scores leave too few rows that can be told apart
        return UniqueContents(_sketch_of(values[(counts == 1) & is_distinctive]), once, 2 * twice / max(once, 1))

    def overlaps(self, other: "UniqueContents", allowed_share: float) -> bool:
        """Return whether more of the smaller file's contents are in the larger than chance and the allowance give."""
        smaller, larger = sorted((self, other), key=lambda contents: contents.count)
        is_sampled = len(larger.sample) == SKETCH_SIZE
        comparable = smaller.sample[smaller.sample <= larger.sample[-1]] if is_sampled else smaller.sample
        shared = len(np.intersect1d(comparable, larger.sample, assume_unique=True))
        return shared >= max(MIN_SHARED_CONTENTS, (larger.recurrence + allowed_share) * len(comparable))


@dataclass(frozen=True)
class RowSketch:
    file_hashes: set[str]
    samples: dict[tuple[str, str], tuple[Array, Array]]  # by kind of content and partner: true and distant pairs
    unique: dict[str, UniqueContents]  # by kind of content

    @staticmethod
    def of(table: RowTable, record: AuditRecord) -> "RowSketch":
        """Return an audit's sketch. A row's scores also stand for its content, since an older audit has no key."""
        rows, samples, unique = table.scan(), {}, {}
        contents = {"scores": pl.struct(pl.col("novelty_score", "confidence").round_sig_figs(4)).hash()}
        contents |= {"key": pl.col("key")} if "key" in rows.collect_schema() else {}
        for kind, content in contents.items():
            keys = rows.select(content).collect().to_series().to_numpy()
            unique[kind] = UniqueContents.of(keys)
            single = keys[~shared_rows(keys)]
            pairs = {"order": (single, np.roll(single, -1))}
            if "id" in record.columns:
                pairs["id"] = keys, rows.select(pl.col("id").hash()).collect().to_series().to_numpy()
            for partner, (hashes, partners) in pairs.items():
                shift = len(hashes) // 4 + np.random.default_rng(int(keys.sum())).integers(len(hashes) // 2 + 1)
                distant = np.roll(partners, shift)
                samples[kind, partner] = (
                    _sketch_of(combined_keys(hashes, partners)),
                    _sketch_of(combined_keys(hashes, distant)),
                )
        file_hashes = {record.data.sha256, texts_hash(keys), *filter(None, [record.texts])}
        return RowSketch(file_hashes, samples, unique)

    def shares_rows_with(self, other: "RowSketch", *, same_period: bool) -> bool:
        if self.file_hashes & other.file_hashes:
            return True
        best_first = product(("key", "scores"), ("id", "order"))
        kind, partner = next(pair for pair in best_first if pair in self.samples and pair in other.samples)
        allowed_share = CONTENT_SHARE_IN_ONE_PERIOD if same_period else CONTENT_SHARE
        if self.unique[kind].overlaps(other.unique[kind], allowed_share):
            return True
        (sample, _), (other_sample, distant) = self.samples[kind, partner], other.samples[kind, partner]
        shared, expected = (len(np.intersect1d(sample, pairs, assume_unique=True)) for pairs in (other_sample, distant))
        by_order_alone = 0 if partner == "id" else MIN_SHARE_IN_ORDER * min(len(sample), len(other_sample))
        by_chance = MIN_TIMES_EXPECTED * (expected + 2 * np.sqrt(expected)) + 5 if expected else 0
        return bool(shared >= max(MIN_SHARED, by_order_alone) and shared > by_chance)


def _sketch_of(hashes: Array) -> Array:
    return pl.Series(hashes).unique().sort().head(SKETCH_SIZE).to_numpy().copy()
