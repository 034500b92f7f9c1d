"""The sample files are what their README says."""

import re
from importlib.resources import files

import polars as pl

from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from auditor.data.labels.matching import classes_from_labels
from support.worlds import read_whole

FOLDER = files("auditor.sample_data")
README = (FOLDER / "README.md").read_text(encoding="utf-8")


def read(name, **options):
    return read_whole(open_dataset(str(FOLDER / name), Columns(**options))).frame


def test_the_files_have_the_stated_rows_and_share_none():
    stated = dict(re.findall(r"\| `(\w+\.parquet)` \| (\d+) \|", README))
    assert set(stated) == {file.name for file in FOLDER.iterdir() if file.name.endswith(".parquet")}
    frames = [read(name, slice_column="channel") for name in stated]
    assert [len(frame) for frame in frames] == [int(rows) for rows in stated.values()]
    together = pl.concat(frames)
    assert together["id"].n_unique() == together["text"].n_unique() == len(together.drop_nulls())


def test_tickets_have_a_long_tail_dates_and_the_listed_faults():
    tickets = read("tickets.parquet", slice_column="created")
    counts = dict(tickets["label"].value_counts().rows())
    classes = classes_from_labels(counts, {}, file="tickets", label_names=None)
    assert f"{len(classes)} classes of {min(counts.values())} to {max(counts.values())} rows" in README
    assert tickets["slice:created"].dtype == pl.Date
    assert tickets["id"].is_in(re.findall(r"T\d{4}", README)).sum() == 26
