"""Which column is which, and what its values become."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import softmax

from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from support.worlds import read_whole, refused

LOGITS = np.random.default_rng(0).normal(0, 3, (40, 3)).astype(np.float32)


def named(names, **options):
    return open_dataset(pl.DataFrame({name: ["a", "b"] for name in names.split(",")}), Columns(**options))


def column(values, role, **options):
    table = pa.table({"text": ["t"] * len(values), "x": values})
    return read_whole(open_dataset(table, Columns(**{"label_column": "", f"{role}_column": "x"}, **options)))


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ("ID,Sentence,Intent", {}, {"id": "ID", "text": "Sentence", "label": "Intent"}),
        ("Review Text,label,label_text", {}, {"text": "Review Text", "label": "label"}),
        ("hypothesis,premise,label", {}, {"text": "premise", "text_pair": "hypothesis", "label": "label"}),
        ("text,text_pair,label", {}, {"text": "text", "text_pair": "text_pair", "label": "label"}),
        ("text,text_pair,label", {"text_pair_column": ""}, {"text": "text", "label": "label"}),
        ("text,Label,category", {"label_column": "label"}, {"text": "text", "label": "Label"}),
        (
            "text,label,category",
            {"slice_column": "Category"},
            {"text": "text", "label": "label", "slice:Category": "category"},
        ),
        ("id,text,channel", {}, {"id": "id", "text": "text"}),
        ("text,queue", {"label_column": ""}, {"text": "text"}),
    ],
)
def test_columns_are_found(names, options, expected):
    assert named(names, **options).columns == expected


@pytest.mark.parametrize(
    ("names", "options", "kind", "columns", "offer"),
    [
        ("text,label,category", {}, "tied_columns", ["label", "category"], {"--label-column": "label"}),
        ("text,Text,label", {}, "tied_columns", ["text", "Text"], {"--text-column": "Text"}),
        (
            "question,sentence,label",
            {},
            "tied_columns",
            ["question", "sentence"],
            {"--text-column": "question", "--text-pair-column": "sentence"},
        ),
        ("blurb,label", {}, "text_column_not_found", ["blurb", "label"], {"--text-column": "blurb"}),
        ("text,label", {"label_column": "lable"}, "no_such_column", ["lable"], {"--label-column": "label"}),
        ("text,label", {"slice_column": "region"}, "no_such_column", ["region"], None),
        ("text,queue", {}, "label_column_not_found", ["queue"], {"--label-column": "queue"}),
        (
            "text,category",
            {"slice_column": "category"},
            "label_column_not_found",
            ["category"],
            {"--label-column": "category"},
        ),
        ("text,label", {"label_column": "label", "prediction_column": "label"}, "column_in_two_roles", ["label"], None),
    ],
)
def test_doubt_names_the_option_that_decides(names, options, kind, columns, offer):
    with refused(kind) as caught:
        named(names, **options)
    values = caught.value.values
    assert (values.get("columns") or values["column"]).values == columns
    assert offer is None or offer in caught.value.readings.values()


def test_a_file_without_labels():
    frame = pl.DataFrame({"text": ["t"] * 60, "ticket": range(60), "seen": ["2026-01-02"] * 60})
    data = open_dataset(frame, Columns())
    assert read_whole(data).frame["label"].null_count() == 60
    assert data.notes[0].kind == "no_label_column"
    with refused("label_column_not_found") as caught:
        open_dataset(frame.with_columns(y=pl.col("ticket") % 3), Columns())
    assert caught.value.values["columns"].values == ["y"]


def test_slices_and_predictions_may_be_missing_from_trusted_files():
    frame = pl.DataFrame({"text": ["a"], "label": ["x"], "region": [" north "]})
    options = Columns(slice_column=("region", "day"), prediction_column="logged")
    assert read_whole(open_dataset(frame, options, slices_optional=True)).frame.to_dicts() == [
        {"id": "0", "text": "a", "label": "x", "slice:region": "north"}
    ]


@pytest.mark.parametrize("role", ["label", "prediction"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, -1], ["1", None, "-1"]),
        ([10.0, float("nan"), 2.5], ["10", None, "2.5"]),
        (pa.array([1, 0], pa.float16()), ["1", "0"]),
        ([True, False, None], ["true", "false", None]),
        (["", " \t", " a"], [None, None, " a"]),
        ([None, None], [None, None]),
        ([Decimal(1), Decimal(2)], ["1", "2"]),
    ],
)
def test_labels_become_text(role, values, expected):
    assert column(values, role).frame[role].to_list() == expected


def test_ids_are_never_null():
    assert column([2.0, None, 2.0], "id").frame["id"].to_list() == ["2", "row-1", "2"]


@pytest.mark.parametrize(
    ("values", "role", "kind"),
    [
        ([{"a": 1}], "label", "no_label_in_cell"),
        ([[0, 1]], "id", "nested_values"),
        ([4, 5], "text", "not_text"),
    ],
)
def test_a_column_of_the_wrong_kind(values, role, kind):
    with refused(kind) as caught:
        column(values, role)
    if role == "label":
        assert caught.value.values["remedy"].values["fields"].values == ["x.a"]


@pytest.mark.parametrize(
    "value",
    [
        date(2026, 3, 4),
        datetime(2026, 3, 4, 23, 30, tzinfo=ZoneInfo("America/New_York")),
        datetime(2026, 3, 4, 0, 10, tzinfo=timezone(timedelta(hours=5.5))),
        *("2026-03-04", " 2026/3/4", "2026-03-04T23:30:00-05:00", "2026-03-04 00:00:00"),
        *("4 Mar 2026", "04-Mar-2026", "March 4, 2026"),
    ],
)
def test_dates(value):
    assert column([None, value], "slice").frame["slice:x"].to_list() == [None, date(2026, 3, 4)]


@pytest.mark.parametrize("values", [["03/04/2026"], ["4.3.2026"], ["2026-03-04", "2026-03-05", "2026-02-30"]])
def test_doubtful_dates_are_refused(values):
    with refused("not_a_date") as caught:
        column(values, "slice")
    assert (caught.value.values["row"], caught.value.values["cell"].values) == (len(values) - 1, [repr(values[-1])])


def test_numbers_are_dates_only_under_a_name_that_says_so():
    def read(name, value):
        return read_whole(open_dataset(pl.DataFrame({"text": ["a"], name: [value]}), Columns(slice_column=name))).frame[
            0, 3
        ]

    assert (read("zip", 46082), read("day", 4), read("date", 20260304)) == ("46082", "4", date(2026, 3, 4))
    with refused("not_a_date") as caught:
        read("created", 46082)
    assert caught.value.values["cell"].values == ["46082"]


def test_dates_that_begin_in_a_later_file(tmp_path):
    for name, day in (("a", ""), ("b", "2026-03-04")):
        (tmp_path / f"{name}.csv").write_text(f"text,label,day\nt,x,{day}\n")
    shards = open_dataset(tmp_path, Columns(slice_column="day")).shards(1)
    assert [(s.frame["slice:day"].dtype, s.frame[0, 3]) for s in shards] == [
        (pl.Date, None),
        (pl.Date, date(2026, 3, 4)),
    ]


@pytest.mark.parametrize(
    "values",
    [
        pa.array(LOGITS.tolist()),
        pa.array([[9.0] * 3, *LOGITS.tolist()], pa.list_(pa.float32(), 3))[1:],
        [str(row) for row in LOGITS.tolist()],
        [np.array2string(row, precision=9, max_line_width=20) for row in LOGITS],
    ],
)
def test_logits_in_any_form(values):
    logits = column(values, "logits").logits
    assert logits.dtype == np.float32
    np.testing.assert_allclose(logits, LOGITS, rtol=1e-6)


def test_logits_need_no_text():
    frame = read_whole(open_dataset(pl.DataFrame({"z": LOGITS, "label": [0] * 40}), Columns(logits_column="z"))).frame
    assert frame.schema == {"id": pl.String, "text": pl.String, "label": pl.String}
    assert frame["text"].null_count() == 40


@pytest.mark.parametrize("places", [2, 9])
def test_probabilities_become_finite_logits(places):
    probabilities = softmax(LOGITS.astype(float), axis=1).round(places)
    logits = column(probabilities.tolist(), "logits").logits
    assert np.isfinite(logits).all()
    np.testing.assert_allclose(softmax(logits, axis=1), probabilities / probabilities.sum(1, keepdims=True), atol=1e-6)


def test_no_shard_decides_for_itself_that_it_holds_probabilities(tmp_path):
    pl.DataFrame({"z": LOGITS}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"z": [[0.5, 0.25, 0.25]]}).write_parquet(tmp_path / "b.parquet")
    assert list(open_dataset(tmp_path, Columns(logits_column="z")).shards(1))[-1].logits.tolist() == [[0.5, 0.25, 0.25]]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_logs_that_change_between_logits_and_probabilities(tmp_path, order):
    for name, values in zip(order, (LOGITS, softmax(LOGITS, axis=1)), strict=True):
        pl.DataFrame({"z": values}).write_parquet(tmp_path / f"{name}.parquet")
    with refused("mixed_scales") as caught:
        read_whole(open_dataset(tmp_path, Columns(logits_column="z")))
    assert (caught.value.values["file"], caught.value.values["row"]) == (f"{tmp_path}/{order[1]}.parquet", 0)


@pytest.mark.parametrize("role", ["logits", "embedding"])
@pytest.mark.parametrize("bad", [None, [], [1.0], [1.0, 2.0, 3.0], [1.0, None], [np.nan, 1.0], [1e60, 1.0]])
def test_bad_numbers_name_file_and_row(tmp_path, role, bad):
    good = pl.DataFrame({"text": "t", "z": [[3.0, -1.0]] * 5})
    good.write_parquet(tmp_path / "a.parquet")
    pl.concat([good, pl.DataFrame([("t", bad)], good.schema, orient="row")]).write_parquet(
        tmp_path / "b.parquet", row_group_size=2
    )
    with refused("bad_vector") as caught:
        read_whole(open_dataset(tmp_path, Columns(**{f"{role}_column": "z"})))
    values = caught.value.values
    assert (values["file"], values["column"].values, values["row"]) == (f"{tmp_path}/b.parquet", ["z"], 5)


@pytest.mark.parametrize(
    ("values", "kind"),
    [([True, False], "not_vectors"), (["[1 nan]"], "bad_vector"), ([[90, 10]] * 30, "scores_are_percentages")],
)
def test_what_is_neither_logits_nor_probabilities(values, kind):
    with refused(kind):
        column(values, "logits")


def test_a_bad_value_in_a_later_csv_file_is_located_in_that_file(tmp_path):
    for name, rows in {"a": ["0.5"] * 2500, "b": ["0.5"] * 2100 + ["many"], "c": ["0.5"]}.items():
        pl.DataFrame({"text": "t", "p": rows}).write_csv(tmp_path / f"{name}.csv")
    with refused("not_a_number") as caught:
        list(open_dataset(tmp_path, Columns(confidence_column="p")).shards(999))
    assert (caught.value.values["file"], caught.value.values["row"]) == (f"{tmp_path}/b.csv", 2100)


def test_a_column_that_only_some_files_have_is_null_in_the_others(tmp_path):
    pl.DataFrame({"text": ["a", "b"], "label": "x", "weight": [1.0, 2.0]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"text": ["c"], "label": "y"}).write_parquet(tmp_path / "b.parquet")
    pieces = open_dataset(tmp_path, Columns()).column_pieces("weight")
    assert [value for piece in pieces for value in piece] == [1, 2, None]
