"""Selectors pick the rows that they describe, and the same rows that the result counts."""

import polars as pl
import pytest

from auditor.stats.row_selector import MultiLabelQueries, RowQueries, RowSelector
from auditor.stats.table import RowTable
from support.judgements import judged
from support.worlds import swapped, tagged

ROWS = pl.DataFrame(
    [
        (0, "a", "a", ["a"], None, 0.1, 1.0),  # right
        (1, "a", "b", ["b"], "b", 0.9, 1.0),  # wrong and uncovered
        (2, "a", "a", ["a"], "b", 0.8, 1.0),  # right, but doubted
        (3, "c", "a", ["a", "c"], None, 0.4, 1.0),  # a false positive of a
        (4, "b", "a", ["a", "b"], None, 0.5, 0.0),  # wrong, with a label that has no weight
        (5, "z", "c", ["c"], None, None, 1.0),  # a label that is no class
        (6, None, "c", ["c"], None, None, None),
    ],
    ["row", "label", "predicted", "prediction_set", "suggested_label", "label_error_score", "design_weight"],
    orient="row",
).with_columns(flags=pl.lit([], pl.List(pl.String)))


@pytest.mark.parametrize(
    ("selector", "counted", "reviewed"),
    [
        (RowSelector("wrong"), [1, 3, 5], [1, 3, 4]),
        (RowSelector("wrong", ("a",)), [1, 3], [1, 3, 4]),
        (RowSelector("missed", ("a",)), [1], [1, 2]),
        (RowSelector("uncovered"), [1], [1, 2, 3, 4, 5]),
        (RowSelector("doubted"), [1, 3, 5], [1, 2]),
        (RowSelector("swapped", ("a", "b")), [1], [1, 2, 4]),
        (RowSelector("unknown_label"), [5], [5]),
        (RowSelector("all"), list(range(7)), list(range(7))),
    ],
)
def test_counted_and_reviewed_rows_worked_by_hand(selector, counted, reviewed):
    queries = RowQueries(RowTable(ROWS, ["a", "b", "c"], []))
    assert ROWS.filter(selector.counted(queries))["row"].to_list() == counted
    assert ROWS.filter(selector.reviewed(queries))["row"].to_list() == reviewed


@pytest.mark.parametrize(
    ("run", "data", "queries_of"),
    [
        ("audit", swapped(600, 3), RowQueries),
        ("audit_tags", tagged(900, 3, invisible=0.7), MultiLabelQueries),
    ],
    ids=["single-label", "multi-label"],
)
def test_each_count_in_the_result_is_that_of_its_selector(request, run, data, queries_of):
    result, groups = judged(request.getfixturevalue(run), data, slice_column="channel")
    classes = [summary.label for summary in result.classes]
    table = RowTable(result.folder / "rows.parquet", classes, [])
    queries = queries_of(table, {"channel": {value: value for value in data["channel"]}})
    selectors = {
        "story:0": groups[0].rows,
        "flag:ambiguous": RowSelector("ambiguous"),
        "label=1": RowSelector("class", (classes[1],)),
        "slice:channel=app": RowSelector("slice", slices=("channel=app",)),
    }
    for key, selector in selectors.items():
        assert table.scan().filter(selector.counted(queries)).collect().height == result.row_counts[key] > 0
