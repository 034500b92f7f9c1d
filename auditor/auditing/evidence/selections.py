"""Counts the rows behind each link and filter of the report, and says which links select a row that is shown.

A link has a key, such as `flag:ambiguous` or `label=3`. One expression gives both the key's count over the whole table
and the keys of each shown row, so the two agree.
"""

from collections import Counter
from collections.abc import Sequence
from typing import cast

import polars as pl

from auditor.stats.row_selector import RowKind, RowQueries, RowSelector
from auditor.stats.table import FLAGS, in_parts


class Selections:
    def __init__(self, queries: RowQueries, finding_groups: Sequence[RowSelector]) -> None:
        links = {f"flag:{flag}": RowSelector(cast(RowKind, flag)) for flag in FLAGS}
        links |= {f"story:{index}": rows for index, rows in enumerate(finding_groups) if rows.description}
        self._masks = {key: selector.counted(queries) for key, selector in links.items()}
        self._table, self._facets = queries.table, queries.facets()

    def counts(self) -> dict[str, int]:
        """Return the number of rows for each key."""
        counts = Counter[str]()
        for part in in_parts(self._table.scan()):
            rows = part.select(**self._masks, **self._facets).collect(engine="in-memory")
            counts.update({key: int(rows[key].sum()) for key in self._masks})
            for facet in self._facets:
                sizes = rows[facet].explode().drop_nulls().alias("value").value_counts()
                counts.update({f"{facet}={value}": size for value, size in sizes.rows()})
        return dict(sorted(counts.items()))

    def keys_of(self, rows: pl.DataFrame) -> pl.Series:
        """Return the keys that select each of these rows of the table."""
        keys: list[pl.Expr] = [pl.when(mask).then(pl.lit(key)) for key, mask in self._masks.items()]
        for facet, values in self._facets.items():
            key = pl.lit(f"{facet}=") + pl.element().cast(pl.String)
            keys.append(pl.concat_list(values).list.eval(key).fill_null([]))
        return rows.select(pl.concat_list(keys).list.drop_nulls()).to_series()
