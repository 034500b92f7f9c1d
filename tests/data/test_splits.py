"""Training rows are never audited with held-out rows, and never calibrate."""

import json
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import auditor
from support.worlds import CLASSES, LOGGED, clean, command, offered, swapped, tagged

OPTIONS = ["--logits-column", "logits", "--classes", ",".join(CLASSES)]
RUN = [*OPTIONS, "--no-pdf", "--out", "audit"]
SPLITS = {
    "train": clean(500, 1),
    "validation": swapped(240, 2).drop("planted"),
    "test": swapped(180, 3).drop("planted"),
}


def accuracy(rows):
    return (rows["logits"].arr.arg_max() == rows["label"].replace_strict(CLASSES, range(6))).mean()


def result(folder="audit"):
    return json.loads(Path(folder, "result.json").read_text())


def stacked(names=("train", "test"), column="split"):
    rows = pl.concat(SPLITS[name].with_columns(pl.lit(name).alias(column)) for name in names)
    return rows.sample(fraction=1, shuffle=True, seed=0)


def write_files(pattern):
    for name in ("train", "test"):
        (path := Path(pattern.format(name))).parent.mkdir(parents=True, exist_ok=True)
        SPLITS[name].write_parquet(path)


def write_dataset_dict():
    for name in ("train", "test"):
        (folder := Path("data", name)).mkdir(parents=True)
        with pa.ipc.new_stream(str(folder / "data-0.arrow"), SPLITS[name].to_arrow().schema) as writer:
            writer.write_table(SPLITS[name].to_arrow())
        (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
        (folder / "dataset_info.json").write_text("{}")
    Path("data/dataset_dict.json").write_text("{}")


LAYOUTS = {
    "column": (lambda: stacked().write_parquet("data"), "data"),
    "other name": (lambda: stacked(column="Usage").cast({"Usage": pl.Categorical}).write_parquet("data"), "data"),
    "field": (lambda: stacked().with_columns(meta=pl.struct("split")).drop("split").write_ndjson("d.jsonl"), "d.jsonl"),
    "truth values": (
        lambda: stacked().with_columns(is_train=pl.col("split") == "train").drop("split").write_parquet("data"),
        "data",
    ),
    "hub": (lambda: write_files("data/data/{}-00000-of-00001.parquet"), "data"),
    "hive": (lambda: write_files("data/split={}/part-0.parquet"), "data"),
    "subfolders": (lambda: write_files("data/train_test/{}/0.parquet"), "data"),
    "glob": (lambda: write_files("data/bank_{}.parquet"), "data/*.parquet"),
    "DatasetDict": (write_dataset_dict, "data"),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_is_offered_and_read_alone(here, layout):
    write, source = LAYOUTS[layout]
    write()
    readings = offered(command("run", source, *RUN))
    for arguments, rows in zip(readings, [SPLITS["test"], SPLITS["train"], stacked()], strict=True):
        assert command(*arguments).status in (0, 1)
        assert (result()["rows"], result()["accuracy"]) == (len(rows), pytest.approx(accuracy(rows)))
    assert command("verify", "audit").status == 0


@pytest.mark.slow
def test_rows_keep_their_numbers_in_the_file_and_other_splits_may_lack_scores(here):
    rows = stacked().drop("id").with_columns(logits=pl.when(split="test").then("logits"))
    rows.write_parquet("data.parquet")
    command("run", "data.parquet", *RUN, "--split", "TEST")
    numbers = (rows["split"] == "test").arg_true().cast(pl.String).to_list()
    assert pl.read_parquet("audit/rows.parquet")["id"].to_list() == numbers
    assert command("verify", "audit").status == command("explain", "audit", numbers[-1]).status == 0
    bad = int(numbers[7])
    rows.with_columns(logits=pl.when(pl.int_range(pl.len()) != bad).then("logits")).write_parquet("data.parquet")
    assert command("run", "data.parquet", *RUN, "--split", "test").error.values["row"] == bad


@pytest.mark.parametrize(
    "values", [["control", "test"], ["train", "bus", "car"], ["50/50", "70/30"], [0, 1], ["train"]]
)
def test_a_column_of_other_things_is_not_refused(here, values):
    rows = SPLITS["test"].with_columns(split=pl.Series(values * 180).head(180))
    rows.write_parquet("data.parquet")
    SPLITS["validation"].with_columns(split=pl.Series(values * 240).head(240)).write_parquet("held.parquet")
    command("run", "data.parquet", *RUN, "--calibration", "held.parquet")
    assert result()["rows"] == 180
    assert "split" not in result()["record"]["calibration"]["name"]


def test_files_named_for_a_topic_are_not_splits(here):
    Path("data").mkdir()
    SPLITS["train"].write_parquet("data/train_delays.parquet")
    SPLITS["test"].write_parquet("data/bus_delays.parquet")
    command("run", "data", *RUN)
    assert result()["rows"] == 680


def test_a_split_that_is_not_there_is_refused(here):
    stacked().write_parquet("data.parquet")
    assert offered(command("run", "data.parquet", *RUN, "--split", "dev"))[0][-2:] == ["--split", "test"]
    SPLITS["test"].write_parquet("march.parquet")
    (every,) = offered(command("run", "march.parquet", *RUN, "--split", "test"))
    assert command(*every).status in (0, 1)


@pytest.mark.parametrize("redact", [[], ["--redact"]])
@pytest.mark.parametrize("names", [("train", "validation", "test"), ("train", "test")])
def test_one_file_serves_as_all_three(here, names, redact):
    stacked(names).write_parquet("d.parquet")
    trusted = ["--calibration", "d.parquet", "--reference", "d.parquet"]
    readings = offered(command("run", "d.parquet", *RUN, *trusted, *redact))
    for arguments, name in zip(readings, names[:0:-1], strict=True):
        assert command(*arguments).status != 2
        assert result()["accuracy"] == pytest.approx(accuracy(SPLITS[name]))
        assert result()["record"]["reference"]["name"] == "d.parquet (split train)"
        assert command("verify", "audit").status == 0


def test_training_rows_do_not_calibrate(here):
    table = stacked(SPLITS)
    both = auditor.calibrate(table, reference=table, out="both", **LOGGED)
    apart = auditor.calibrate(SPLITS["validation"], reference=SPLITS["train"], out="apart", **LOGGED)
    sets = [auditor.load(each).predict(SPLITS["test"]) for each in (both, apart)]
    assert sets[0].equals(sets[1])


def test_predict_sample_and_review_take_one_split(here, baseline):
    import openpyxl

    rows = pl.concat(
        [
            clean(200, 8).with_columns(split=pl.lit("train")),
            swapped(300, 9).drop("planted").with_columns(split=pl.lit("test")),
        ]
    )
    rows.write_parquet("data.parquet")
    test_ids = rows.filter(split="test")["id"].to_list()
    assert command(*offered(command("predict", "data.parquet", "--baseline", baseline))[0]).status == 0
    assert pl.read_parquet("predictions.parquet")["id"].to_list() == test_ids

    rows.drop("label").write_parquet("bare.parquet")
    drawn = command(*offered(command("sample", "bare.parquet", "--baseline", baseline, "--out", "s.parquet"))[0])
    assert set(pl.read_parquet("s.parquet")["id"]) <= set(test_ids) and "--split test" in drawn.out

    command("run", "data.parquet", "--baseline", baseline, "--split", "test", "--no-pdf", "--out", "audit")
    book = openpyxl.load_workbook("audit/review.xlsx")
    first = dict(zip((cell.value for cell in book["Review"][1]), book["Review"][2], strict=True))
    first["Other label"].value = "other"
    book.save("filled.xlsx")
    assert command("review", "audit", "filled.xlsx", "--out", "fixed.parquet").status == 0
    fixed = pl.read_parquet("fixed.parquet")
    assert fixed["id"].to_list() == test_ids
    assert fixed.filter(id=first["ID"].value)["label"].item() == "other"


def test_multi_label_rows(here):
    rows = tagged(600, 1).with_columns(split=pl.Series(["train", "test", "test"] * 200))
    rows.write_parquet("data.parquet")
    command(*offered(command("run", "data.parquet", "--logits-column", "scores", "--no-pdf", "--out", "audit"))[0])
    assert (result()["rows"], result()["multi_label"]) == (400, True)
