"""Files as people save them give the rows that went in, or a message that names the cause."""

import codecs
import gzip
import hashlib
import json
import os
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from auditor.data.files.locations import find_files
from support.worlds import read_whole, refused

ROWS = [
    ("007", 'She said "no", twice', "NA"),
    ("008", "two\nlines; café", "None"),
    ("009", "=1+1 is text", "01"),
    ("010", "null", "true"),
    ("011", None, None),
]
FRAME = pl.DataFrame(ROWS, schema=["id", "text", "label"], orient="row")
CSV = FRAME.write_csv()


def opened(source, **options):
    return open_dataset(source, Columns(**options))


def rows_of(source, **options):
    data = opened(source, **options)
    rows = read_whole(data).frame.rows()
    assert data.rows == len(rows) == sum(len(batch) for batch in data.batches())
    return rows


def saved(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
            for cell in sheet[sheet.max_row]:
                if cell.data_type == "f":
                    cell.data_type = "s"
    book.save(path)
    return path


SAVED = {
    "plain.csv": CSV,
    "brackets [1].CSV": CSV,
    "windows.csv": codecs.BOM_UTF8 + FRAME.write_csv(line_terminator="\r\n").encode(),
    "semicolons.csv": "sep=;\n" + FRAME.write_csv(separator=";"),
    "title.csv": "March export,,\n\n" + CSV + ",,\n\n",
    "groups.csv": "Export, March\nTicket,,Verdict\n" + CSV,
    "headings.csv": CSV.replace("id,text,label", "ID , Text,LABEL,"),
    "joined.csv": FRAME[:2].write_csv() + FRAME[2:].write_csv(),
    "tabs.tsv": FRAME.write_csv(separator="\t"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "plain.jsonl": FRAME.write_ndjson(),
    "windows.jsonl": codecs.BOM_UTF8 + FRAME.write_ndjson().replace("\n", "\r\n\r\n").encode(),
    "nan.jsonl": FRAME.write_ndjson().replace(":null", ":NaN"),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms(tmp_path, name):
    assert rows_of(saved(tmp_path, name, SAVED[name])) == ROWS


def test_a_space_after_each_comma(tmp_path):
    assert rows_of(saved(tmp_path, "a.csv", 'id, text, label\n1, "a, b", x\n')) == [("1", "a, b", "x")]


def test_one_column_whose_texts_have_separators(tmp_path):
    path = saved(tmp_path, "a.csv", 'blurb\nfine\n"a, b"\nc; d\n')
    assert [row[1] for row in rows_of(path, text_column="blurb")] == ["fine", "a, b", "c; d"]
    with refused("text_column_not_found") as caught:
        opened(path)
    assert list(caught.value.readings.values()) == [{"--text-column": "blurb"}]


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
@pytest.mark.parametrize("kind", [pa.string_view(), pa.large_string(), pa.binary(), pa.dictionary("int8", "string")])
def test_parquet_types_and_codecs(tmp_path, kind, codec):
    table = pa.table({column.name: pa.array(column.to_list()).cast(kind) for column in FRAME})
    pq.write_table(table, tmp_path / "a.parquet", compression=codec, row_group_size=2)
    assert rows_of(tmp_path / "a.parquet") == ROWS


def test_tables_in_memory():
    table = FRAME.to_arrow()
    forms = [FRAME, FRAME.lazy(), table, pa.concat_tables([table[:2], table[2:]]), FRAME.to_pandas().set_index("id")]
    assert [rows_of(form) for form in forms] == [ROWS] * 5
    assert len({opened(form).source.sha256 for form in forms}) == 1
    assert opened(FRAME.reverse()).source.sha256 != opened(FRAME).source.sha256
    mixed = pd.DataFrame({"text": list("abcd"), "label": [1.0, "x", pd.NA, True]})
    assert [row[2] for row in rows_of(mixed)] == ["1", "x", None, "true"]
    months = pd.DataFrame({"text": ["a"], "month": pd.period_range("2026-01", periods=1, freq="M")})
    assert rows_of(months, slice_column="month") == [("0", "a", None, "2026-01")]
    with refused("not_a_table"):
        opened(ROWS)


def test_workbooks(tmp_path):
    grid = [["Review"], [], [None, "id", "text", "label"], *([None, *row] for row in ROWS)]
    path = workbook(tmp_path / "a.xlsx", Cover=[["Ask Ana", "2026"]], Data=grid)
    assert rows_of(path) == ROWS
    assert [note.values["sheet"].values for note in opened(path).notes if note.kind == "sheet_read"] == [["Data"]]
    typed = [["text", "label", "day"], ["a", 1, date(2026, 3, 4)], [12, True, None]]
    path = workbook(tmp_path / "b.xlsx", March=grid, April=typed)
    with refused("sheet_not_chosen") as caught:
        opened(path)
    assert caught.value.values["sheets"].values == ["March", "April"]
    assert rows_of(path, sheet="April", slice_column="day") == [
        ("0", "a", "1", date(2026, 3, 4)),
        ("1", "12", "true", None),
    ]


def test_json_keys_and_types_may_change_late(tmp_path):
    early = [{"text": "a", "id": 2**62 + 1}] * 20_000
    late = [{"label": 1, "id": 0.5, "text": "b"}, {"label": "x", "id": "k", "text": "c", "extra": {"a": [1]}}]
    rows = rows_of(saved(tmp_path, "a.jsonl", "\n".join(map(json.dumps, early + late))))
    assert rows[-3:] == [("4611686018427387905", "a", None), ("0.5", "b", "1"), ("k", "c", "x")]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_text_of_ten_megabytes(tmp_path, name):
    frame = pl.DataFrame({"text": ["word " * 2_000_000, "b"], "label": ["x", "y"]})
    content = {"a.csv": frame.write_csv(), "a.jsonl": frame.write_ndjson(), "a.parquet": frame}[name]
    assert read_whole(opened(saved(tmp_path, name, content))).frame["text"].str.len_bytes().to_list() == [10_000_000, 1]


BROKEN = [
    ("a.csv", CSV.encode("cp1252"), "wrong_encoding", None),
    ("a.csv", CSV.encode("utf-16"), "wrong_encoding", None),
    ("a.csv", CSV.encode("utf-16-le"), "wrong_encoding", None),
    ("a.csv", "text,label\na,x\nb, c,y\n", "wrong_cell_count", 3),
    ("a.csv", "text,label\na,x\ncut sho", "wrong_cell_count", 3),
    ("a.csv", 'text,label\n"a,x\nb,y\n', "unclosed_quotation", 2),
    ("a.tsv", 'text\tlabel\n"a\tx\nb"\ty\n', "quotation_spans_rows", 2),
    ("a.csv", "text,label,label\na,x,y\n", "repeated_column", None),
    ("a.csv", "text,label\n", "no_rows", None),
    ("a.csv", "", "no_rows", None),
    ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "unreadable_file", None),
    ("a.jsonl", '{"text": "a"}\n{"text": "b', "invalid_json", 2),
    ("a.jsonl", '{"text": "a"}\n[1]', "invalid_json", 2),
    ("a.jsonl", "\n", "no_rows", None),
    ("a.jsonl", '{"text": "a", "meta": {"gold_tag": "x"}}', "label_column_not_found", None),
    ("a.csv", "text,\na,x\n", "wrong_cell_count", 2),
    ("a.xlsx", CSV, "unreadable_file", None),
    ("a.parquet", CSV, "unreadable_file", None),
    ("a.parquet", FRAME.clear(), "no_rows", None),
    ("a.docx", CSV, "unsupported_format", None),
]


@pytest.mark.parametrize(("name", "content", "kind", "line"), BROKEN, ids=[case[2] for case in BROKEN])
def test_broken_files_are_refused(tmp_path, name, content, kind, line):
    with refused(kind) as caught:
        rows_of(path := saved(tmp_path, name, content))
    assert (caught.value.values["file"], caught.value.values.get("line")) == (str(path), line)


@pytest.mark.parametrize(
    ("source", "kind"),
    [("none.csv", "no_such_file"), ("*.csv", "no_data_file"), ("", "empty_path"), ("ftp://a/b", "unsupported_url")],
)
def test_nothing_there(tmp_path, monkeypatch, source, kind):
    monkeypatch.chdir(tmp_path)
    with refused(kind):
        opened(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", ["_day=1/a.csv", "a.csv", "b [1]/a.csv", "b-2/a.csv", "b/a.csv", "b/c/d.csv", "link/d.csv"]),
        ("*.csv", ["a.csv"]),
        ("b*/a.csv", ["b [1]/a.csv", "b-2/a.csv", "b/a.csv"]),
        ("?", ["b/a.csv", "b/c/d.csv"]),
        ("**/d.*", ["b/c/d.csv", "link/d.csv"]),
        ("b/**", ["a.csv", "c/d.csv"]),
        ("b [1]/*", ["a.csv"]),
    ],
)
def test_the_files_of_a_folder_or_glob_and_their_order(tmp_path, source, expected):
    for name in ("a.csv", "b/a.csv", "b/c/d.csv", "b-2/a.csv", "b [1]/a.csv", "_day=1/a.csv"):
        saved(tmp_path, name, CSV)
    for name in (".git/a.csv", "b/_temporary/d.csv", "b/~$a.csv", "notes.md/a.csv", "README.md"):
        saved(tmp_path, name, CSV)
    (tmp_path / "link").symlink_to("b/c")
    assert [file.relative for file in find_files(f"{tmp_path}/{source}").files] == expected


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("source", ["", "*/day=*/*.parquet", "table/day=1", "table/day=1/a.parquet"])
def test_a_tables_log_is_found_above_or_below_the_source(tmp_path, source, log):
    saved(tmp_path, "table/day=1/a.parquet", FRAME)
    path = saved(tmp_path, f"table/{log}", "{}")
    with refused("table_with_log") as caught:
        opened(tmp_path / source)
    assert str(caught.value.values["log"]) == str(path.parent)


def test_spark_folder_with_the_label_in_folder_names(tmp_path):
    for value in ("01", "NA", "a%2Fb%20c", "__HIVE_DEFAULT_PARTITION__"):
        saved(tmp_path, f"day=2026-03-04/label={value}/part-0.snappy.parquet", pl.DataFrame({"text": ["t"]}))
    for other in ("_SUCCESS", "._SUCCESS.crc", "day=2026-03-04/.part-0.parquet.crc", "_temporary/0/x.parquet"):
        saved(tmp_path, other, "x")
    saved(tmp_path, "empty.parquet", FRAME.clear())
    expected = [(str(i), "t", label, date(2026, 3, 4)) for i, label in enumerate(["01", "NA", None, "a/b c"])]
    for source in (tmp_path, f"{tmp_path}/", tmp_path / "**/*.parquet", tmp_path / "day=*", tmp_path / "*/*/part-?.*"):
        assert rows_of(source, slice_column="day") == expected
    assert next(opened(tmp_path).batches()).to_pylist() == [{"text": "t", "day": "2026-03-04", "label": "01"}]


@pytest.mark.parametrize(
    ("name", "content", "kind", "culprit"),
    [
        ("b.parquet", FRAME.drop("label"), "file_lacks_column", "b.parquet"),
        ("b.parquet", b"", "unreadable_file", "b.parquet"),
        ("b.csv", CSV, "mixed_formats", ""),
        ("b.orc", "x", "unsupported_format", "b.orc"),
        ("_delta_log/0.json", "{}", "table_with_log", ""),
    ],
)
def test_a_folder_is_never_read_in_part(tmp_path, name, content, kind, culprit):
    saved(tmp_path, "a.parquet", FRAME)
    saved(tmp_path, name, content)
    with refused(kind) as caught:
        opened(tmp_path)
    assert caught.value.values["file"] == str(tmp_path / culprit)


def test_a_link_to_a_file_that_is_gone(tmp_path):
    saved(tmp_path, "a.parquet", FRAME)
    (tmp_path / "b.parquet").symlink_to("gone")
    with refused("unreadable_file") as caught:
        opened(tmp_path)
    assert caught.value.values["file"] == f"{tmp_path}/b.parquet"


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:4] + b"\xff" * 60 + b[64:]])
def test_a_damaged_file_in_a_folder_is_named(tmp_path, damage):
    saved(tmp_path, "b.parquet", damage(saved(tmp_path, "a.parquet", FRAME).read_bytes()))
    with refused("unreadable_file") as caught:
        list(opened(tmp_path).shards(3))
    assert caught.value.values["file"] == f"{tmp_path}/b.parquet"


@pytest.mark.parametrize("size", [1, 4, 7, 23, 50])
def test_shards_are_exact_ranges_whatever_the_files(tmp_path, size):
    frame = pl.DataFrame(
        {"text": [f"t{i}" for i in range(23)], "label": range(23), "z": [[i, -2.0] for i in map(float, range(23))]}
    )
    for name, part in (("a", frame[:5]), ("b", frame[5:6].cast({"label": pl.String})), ("c", frame[6:])):
        part.write_parquet(tmp_path / f"{name}.parquet", row_group_size=3)
    data = opened(tmp_path, logits_column="z", embedding_column="z")
    for embeddings in (True, False):
        shards = list(data.shards(size, embeddings=embeddings))
        assert [shard.start for shard in shards] == list(range(0, 23, size))
        for shard in shards:
            numbers = range(shard.start, min(shard.start + size, 23))
            assert shard.frame.rows() == [(str(i), f"t{i}", str(i)) for i in numbers]
            assert shard.logits[:, 0].tolist() == list(numbers)
            assert shard.embeddings[:, 0].tolist() == list(numbers) if embeddings else shard.embeddings is None
    assert pa.Table.from_batches(data.batches())["label"].to_pylist() == [str(i) for i in range(23)]


def test_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, "in/May: 1.csv.gz", gzip.compress(CSV.encode()))
    data = opened("in/May: 1.csv.gz")
    assert (data.source.name, data.source.path, data.stem) == ("in/May: 1.csv.gz", str(path), "May-1")
    assert data.source.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    before = opened("in").source.sha256
    os.rename("in", "moved")
    assert opened("moved").source.sha256 == before
    saved(tmp_path, "moved/more.csv", CSV)
    assert opened("moved").source.sha256 != before


def test_a_file_that_changes_under_the_reader(tmp_path):
    path = saved(tmp_path, "a.csv", "text,label\n" + "a,x\n" * 5000)
    data = opened(path)
    shards = data.shards(10)
    next(shards)
    with path.open("a") as file:
        file.write("b,y\n")
    for step in (lambda: list(shards), lambda: data.source, lambda: data.rows):
        with refused("file_changed") as caught:
            step()
        assert caught.value.values["file"] == str(path)


def test_class_label_metadata(tmp_path):
    def write(name, names):
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = pa.table({"text": ["a"], "label": [1]}, metadata={"huggingface": json.dumps(features)})
        pq.write_table(table, tmp_path / name)

    write("a.parquet", ["pos", "neg"])
    assert opened(tmp_path).label_names == ["pos", "neg"]
    write("b.parquet", ["neg", "pos"])
    with refused("class_names_differ"):
        opened(tmp_path)
