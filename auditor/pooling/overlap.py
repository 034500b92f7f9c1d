"""Do two audits share rows? Each keeps a small sample of its rows' hashes, so that the answer takes little memory.

Equal texts are no proof, since people write the same thing every month, and nor are equal ids, which may start again
with each file. A row is known by its content together with its id or, without ids, with the content of the next row.
What chance gives is measured in the same way, with each content set beside that of a distant row.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.data.keys import combined, shared_rows
from auditor.records.result import AuditRecord
from auditor.records.rows import Array
from auditor.stats.table import RowTable

SKETCH_SIZE = 8_192
LEAST_SHARED, TIMES_CHANCE = 3, 3
LEAST_SHARE_IN_ORDER = 0.05
"""Two sorted files have some neighbours in common by their order alone."""


@dataclass(frozen=True)
class RowSketch:
    whole: set[str]  # hashes of the whole file
    samples: dict[tuple[str, str], tuple[Array, Array]]  # by what tells the content and its partner; then by chance

    @staticmethod
    def of(table: RowTable, record: AuditRecord) -> "RowSketch":
        """A row's scores stand for its content where an older audit has no key."""
        rows, samples = table.scan(), {}
        contents = {"scores": pl.struct(pl.col("novelty_score", "confidence").round_sig_figs(4)).hash()}
        contents |= {"key": pl.col("key")} if "key" in rows.collect_schema() else {}
        for kind, content in contents.items():
            keys = rows.select(content).collect().to_series().to_numpy()
            single = keys[~shared_rows(keys)]
            pairs = {"order": (single, np.roll(single, -1))}
            if "id" in record.columns:
                pairs["id"] = keys, rows.select(pl.col("id").hash()).collect().to_series().to_numpy()
            for partner, (own, others) in pairs.items():
                far = np.roll(
                    others, np.random.default_rng(int(keys.sum())).integers(len(own) // 2 + 1) + len(own) // 4
                )
                samples[kind, partner] = _smallest(combined(own, others)), _smallest(combined(own, far))
        return RowSketch({record.data.sha256, *filter(None, [record.texts])}, samples)

    def shares_rows_with(self, other: "RowSketch") -> bool:
        if self.whole & other.whole:
            return True
        kinds = [(kind, partner) for kind in ("key", "scores") for partner in ("id", "order")]
        kind = next(each for each in kinds if each in self.samples and each in other.samples)
        (ours, _), (theirs, by_chance) = self.samples[kind], other.samples[kind]
        shared, chance = (len(np.intersect1d(ours, each, assume_unique=True)) for each in (theirs, by_chance))
        least = (
            LEAST_SHARED if kind[1] == "id" else max(LEAST_SHARED, LEAST_SHARE_IN_ORDER * min(len(ours), len(theirs)))
        )
        return bool(shared >= least and shared > TIMES_CHANCE * (chance + 2 * np.sqrt(chance)) + 5 * bool(chance))


def _smallest(hashes: Array) -> Array:
    return pl.Series(hashes).unique().sort().head(SKETCH_SIZE).to_numpy().copy()
