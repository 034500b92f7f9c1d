"""Counts the rows behind each link and filter of the report, and finds the ones that select each shown row.

A link's key is like `flag:ambiguous` or `wrongly_automated`, and a filter's like `label=3`. One expression gives both
a key's count over the whole table and the keys of each shown row, so the two agree.
"""

from collections import Counter
from typing import cast

import polars as pl

from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.estimates import SuspectCell
from auditor.core.records.evidence import REASONS
from auditor.stats.row_selector import RowKind, RowQueries, RowSelector
from auditor.stats.table import FLAGS, in_parts

REASON_KINDS = cast(tuple[RowKind, ...], tuple(REASONS))


def selection_key(kind: RowKind) -> str:
    return f"flag:{kind}" if kind in FLAGS else kind


def _link_masks(judgement: Judgement, queries: RowQueries) -> dict[str, pl.Expr]:
    links = {selection_key(kind): RowSelector(kind) for kind in (*cast(tuple[RowKind, ...], FLAGS), *REASON_KINDS)}
    links |= {f"story:{index}": group.rows for index, group in enumerate(judgement.groups) if group.rows.description}
    return {key: selector.counted(queries) for key, selector in links.items()}


def selecting_keys(judgement: Judgement, queries: RowQueries) -> pl.Expr:
    """Return the keys of the links and filters that select each row."""
    keys: list[pl.Expr] = [pl.when(mask).then(pl.lit(key)) for key, mask in _link_masks(judgement, queries).items()]
    for facet, values in (queries.facets() | {"pair": queries.confused_pair()}).items():
        key = pl.lit(f"{facet}=") + pl.element().cast(pl.String)
        keys.append(pl.concat_list(values).list.eval(key).fill_null([]))
    return pl.concat_list(keys).list.drop_nulls()


def row_counts(judgement: Judgement, queries: RowQueries, shown: pl.DataFrame) -> dict[str, int]:
    """Return the number of rows for each key. Of the many possible pairs, only those of `shown` rows are counted."""
    pair, links, counts = queries.confused_pair(), _link_masks(judgement, queries), Counter[str]()
    shown_pairs = shown.select(pair).to_series().drop_nulls().unique()
    facets = queries.facets() | {"pair": pl.when(pair.is_in(shown_pairs.implode())).then(pair)}
    for part in in_parts(queries.table.scan()):
        rows = part.select(**links, **facets).collect(engine="in-memory")
        counts.update({key: int(rows[key].sum()) for key in links})
        for facet in facets:
            sizes = rows[facet].explode().drop_nulls().alias("value").value_counts()
            counts.update({f"{facet}={value}": size for value, size in sizes.rows()})
    return dict(sorted(counts.items()))


def suspect_cells(queries: RowQueries) -> list[SuspectCell]:
    """Return the number of suspect rows for each given and suggested label, largest first."""
    cells = queries.suspect_changes().group_by("label", "suggested").len("rows")
    cells = cells.sort("rows", "label", "suggested", descending=[True, False, False])
    return [SuspectCell(**cell) for cell in cells.collect(engine="streaming").iter_rows(named=True)]
