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
        (2, "a", "a", ["a"], "b", 0.8, 1.0),  # right, though another label is suggested
        (3, "c", "a", ["a", "c"], None, 0.4, 1.0),  # a false positive of a
        (4, "b", "a", ["a", "b"], None, 0.5, 0.0),  # wrong, with a label that has no weight
        (5, "z", "c", ["c"], None, None, 1.0),  # a label that is no class
        (6, None, "c", ["c"], None, None, 1.0),  # a person rejected the prediction, and gave no label
    ],
    ["row", "label", "predicted", "prediction_set", "suggested_label", "label_error_score", "design_weight"],
    orient="row",
).with_columns(
    flags=pl.lit([], pl.List(pl.String)),
    automate=pl.col("row") > 1,
    rejected_label=pl.when(pl.col("row") == 6).then("predicted"),
)


@pytest.mark.parametrize(
    ("selector", "counted"),
    [
        (RowSelector("wrong"), [1, 3, 5]),
        (RowSelector("wrong", ("a",)), [1, 3]),
        (RowSelector("missed", ("a",)), [1]),
        (RowSelector("uncovered"), [1]),
        (RowSelector("doubted"), [1, 3, 5]),
        (RowSelector("swapped", ("a", "b")), [1]),
        (RowSelector("unknown_label"), [5]),
        (RowSelector("wrongly_automated"), [3, 5, 6]),
        (RowSelector("looks_missing"), []),
        (RowSelector("all"), list(range(7))),
    ],
)
def test_counted_rows_worked_by_hand(selector, counted):
    queries = RowQueries(RowTable(ROWS, ["a", "b", "c"], []))
    assert ROWS.filter(selector.counted(queries))["row"].to_list() == counted


@pytest.mark.parametrize(
    ("selector", "reviewed"),
    [
        (RowSelector("missed", ("a",)), [1, 2]),
        (RowSelector("uncovered"), [1, 2, 3, 4, 5]),
        (RowSelector("doubted"), [1, 2]),
        (RowSelector("swapped", ("a", "b")), [1, 2, 4]),
    ],
)
def test_outvoted_labels_compete_for_a_findings_places_in_the_sheet(selector, reviewed):
    assert ROWS.filter(selector.reviewed(RowQueries(RowTable(ROWS, ["a", "b", "c"], []))))["row"].to_list() == reviewed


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
