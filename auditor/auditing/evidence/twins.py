"""Names the other rows of the file that have the same input as a shown duplicate."""

import numpy as np
import polars as pl

from auditor.core.phrases import class_names, count
from auditor.core.records.rows import Array
from auditor.stats.table import flagged

TWINS_NAMED = 2


def with_twins(shown: pl.DataFrame, table: pl.LazyFrame, keys: Array) -> pl.DataFrame:
    """Add the column `twins`: a sentence for each duplicate, which names its twins. `keys` are the whole file's."""
    duplicates = shown.filter(flagged("duplicate"))["row"].to_list()
    if not duplicates:
        return shown
    numbers = pl.Series("row", np.flatnonzero(np.isin(keys, keys[duplicates])))
    groups = pl.DataFrame({"row": numbers, "key": keys[numbers]}).group_by("key")
    firsts = groups.agg(pl.col("row").head(TWINS_NAMED + 1), size=pl.len())
    by_key = {key: (rows, size) for key, rows, size in firsts.iter_rows()}
    named = table.filter(pl.col("row").is_in(firsts["row"].explode().implode()))
    named = named.select("row", "id", labels=pl.concat_list("label").list.drop_nulls())
    names = {
        row: f"ID {name} (labelled {class_names(labels)})" if labels else f"ID {name}"
        for row, name, labels in named.collect(engine="streaming").iter_rows()
    }

    def sentence(row: int) -> str:
        rows, size = by_key[int(keys[row])]
        twins = [names[other] for other in rows if other != row][:TWINS_NAMED]
        lead_in = ", starting with" if size - 1 > len(twins) else ":"
        return f"The same input is on {count(size - 1, 'other row')}{lead_in} {' and '.join(twins)}."

    sentences = {row: sentence(row) for row in duplicates}
    return shown.with_columns(twins=pl.col("row").replace_strict(sentences, default=None))
