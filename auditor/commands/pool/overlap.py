"""Do two audits share rows? Each keeps a small sample of its rows' hashes, so that the answer takes little memory.

Equal texts are no proof, since people write the same thing every month, and nor are equal ids, which may start again
with each file. A row is known by its content together with its id or, without ids, with the content of the next row.
What chance gives is measured in the same way, with each content set beside that of a distant row.

Rows that were reordered and lost their ids have only their content left. Then the files overlap if they share far more
of their once-only contents than each file's own repeats predict.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.result import AuditRecord
from auditor.core.records.rows import Array
from auditor.data.keys import combined, shared_rows, texts_hash
from auditor.stats.table import RowTable

SKETCH_SIZE = 8_192
LEAST_SHARED, TIMES_CHANCE = 3, 3
LEAST_SHARE_IN_ORDER = 0.05
"""Two sorted files have some neighbours in common by their order alone."""
LEAST_SHARED_CONTENTS = 10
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
        is_telling = 2 * once > len(keys)  # coarse scores leave too few rows that can be told apart
        return UniqueContents(_smallest(values[(counts == 1) & is_telling]), once, 2 * twice / max(once, 1))

    def overlaps(self, other: "UniqueContents", allowed_share: float) -> bool:
        """Return whether more of the smaller file's contents are in the larger than chance and the allowance give."""
        smaller, larger = sorted((self, other), key=lambda each: each.count)
        is_sampled = len(larger.sample) == SKETCH_SIZE
        comparable = smaller.sample[smaller.sample <= larger.sample[-1]] if is_sampled else smaller.sample
        shared = len(np.intersect1d(comparable, larger.sample, assume_unique=True))
        return shared >= max(LEAST_SHARED_CONTENTS, (larger.recurrence + allowed_share) * len(comparable))


@dataclass(frozen=True)
class RowSketch:
    whole: set[str]  # hashes of the whole file
    samples: dict[tuple[str, str], tuple[Array, Array]]  # by what tells the content and its partner; then by chance
    unique: dict[str, UniqueContents]  # by what tells the content

    @staticmethod
    def of(table: RowTable, record: AuditRecord) -> "RowSketch":
        """A row's scores stand for its content where an older audit has no key."""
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
            for partner, (own, others) in pairs.items():
                far = np.roll(
                    others, np.random.default_rng(int(keys.sum())).integers(len(own) // 2 + 1) + len(own) // 4
                )
                samples[kind, partner] = _smallest(combined(own, others)), _smallest(combined(own, far))
        whole = {record.data.sha256, texts_hash(keys), *filter(None, [record.texts])}
        return RowSketch(whole, samples, unique)

    def shares_rows_with(self, other: "RowSketch", *, same_period: bool) -> bool:
        if self.whole & other.whole:
            return True
        kinds = [(kind, partner) for kind in ("key", "scores") for partner in ("id", "order")]
        kind = next(each for each in kinds if each in self.samples and each in other.samples)
        allowed_share = CONTENT_SHARE_IN_ONE_PERIOD if same_period else CONTENT_SHARE
        if self.unique[kind[0]].overlaps(other.unique[kind[0]], allowed_share):
            return True
        (ours, _), (theirs, by_chance) = self.samples[kind], other.samples[kind]
        shared, chance = (len(np.intersect1d(ours, each, assume_unique=True)) for each in (theirs, by_chance))
        least = (
            LEAST_SHARED if kind[1] == "id" else max(LEAST_SHARED, LEAST_SHARE_IN_ORDER * min(len(ours), len(theirs)))
        )
        return bool(shared >= least and shared > TIMES_CHANCE * (chance + 2 * np.sqrt(chance)) + 5 * bool(chance))


def _smallest(hashes: Array) -> Array:
    return pl.Series(hashes).unique().sort().head(SKETCH_SIZE).to_numpy().copy()
