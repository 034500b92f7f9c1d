"""A label file reaches the rows that it is about, or is refused with the cause."""

import numpy as np
import polars as pl
import pytest

from auditor.core.configuration import make_settings
from auditor.core.settings import AuditedColumns, Columns, RunPlan
from auditor.data.files.dataset import open_dataset
from auditor.data.labels.records import DISPUTED, SKIPPED
from auditor.data.opening import open_audited
from auditor.report.sheets.label_sheet import write_label_sheet
from support.tool_exports import argilla_record, labels_of, prodigy_row, rejection, saved, studio_row, studio_task
from support.worlds import clean, command, read_whole, refused

ROWS = pl.DataFrame(
    {
        "id": range(100),
        "text": [f"Question {n} about my {['invoice', 'line'][n % 2]}" for n in range(100)],
        "label": ["billing", "outage"] * 50,
    }
)
DATA = ROWS.drop("label")


def joined(labels, data=DATA, **options):
    """The row of the data that each label reaches, and by what."""
    audited = open_audited(data, RunPlan.of(make_settings({"labels": [labels], **options})))
    (file,), (rows,) = audited.label_files, audited.joined_rows
    ids_fit = "id" in file.table.columns and pl.concat(audited.dataset.ids()).gather(rows).equals(file.rows["id"])
    return dict(zip(rows.tolist(), labels_of(file.rows), strict=True)), "id" if ids_fit else "text"


def id_fault(labels):
    """Return why the ids would not do, and which, for labels that cannot be joined by their texts either."""
    with refused("labels_not_joinable") as refusal:
        joined(labels)
    cause = refusal.value.values["cause"]
    return cause.kind, cause.values["ids"].values


def truth(rows):
    return dict(rows.select("id", "label").rows())


def read(source, **options):
    return read_whole(open_dataset(source, Columns(**options))).frame


def test_another_months_file_with_the_same_ids_is_refused_however_alike_its_texts():
    other = ROWS.with_columns(pl.col("text").str.replace("Question ", "Question 10"))
    assert id_fault(other) == ("texts_differ", [str(n) for n in range(100)])
    assert id_fault(ROWS.with_columns(ROWS["text"].scatter(7, "Where is my parcel?"))) == ("texts_differ", ["7"])
    assert id_fault(pl.concat([ROWS, other.head(1)])) == ("id_with_different_texts", ["0"])
    assert joined(other.drop("text")) == (truth(ROWS), "id")


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.with_columns(pl.col("id") + 1),
        lambda rows: rows.with_columns(pl.col("id").reverse()),
        lambda rows: rows.with_columns(id=pl.lit("1.29403E+18")),
        lambda rows: rows.drop("id"),
    ],
)
def test_texts_stand_in_for_ids_that_are_wrong_or_missing(change):
    assert joined(change(ROWS.head(60))) == (truth(ROWS.head(60)), "text")


def test_equal_texts_each_get_a_row_of_their_own_and_first_one_without_a_label():
    data = pl.DataFrame({"text": ["thanks"] * 3, "label": ["x", None, None]})
    assert joined(pl.DataFrame({"text": "thanks", "label": ["y", "z"]}), data) == ({1: "y", 2: "z"}, "text")
    with refused("labels_not_joinable") as refusal:
        joined(pl.DataFrame({"text": "thanks", "label": ["y"] * 4}), data)
    assert refusal.value.values["missing"] == 1


def test_the_second_text_of_a_pair_tells_rows_apart():
    pairs = ROWS.rename({"text": "hypothesis"}).with_columns(premise=pl.lit("The same in every row."))
    assert joined(pairs.with_columns(pl.col("id").reverse()), pairs.drop("label")) == (truth(ROWS), "text")


AWKWARD = [
    "=1+1 is wrong",
    "-5 stars",
    "two\r\nlines\t",
    "bell \x07 \x1b[0m",
    "'quoted",
    "<r>x</r>",
    "long " * 9000,
    "",
]


@pytest.mark.parametrize("ending", ["xlsx", "csv", "parquet"])
def test_what_our_own_sheet_does_to_a_text_is_no_difference(tmp_path, ending):
    rows = ROWS.head(len(AWKWARD)).with_columns(text=pl.Series(AWKWARD))
    write_label_sheet(rows.cast(pl.String), ["billing", "outage"], path := tmp_path / f"sheet.{ending}")
    assert joined(str(path), rows.drop("label")) == (truth(rows), "id")


@pytest.mark.parametrize(
    ("original", "written"),
    [
        ("Café “crème” für 5 €", "Café “crème” für 5 €".encode().decode("cp1252", "ignore")),
        ("Great 👍 it’s Łukasz", "Great ? it’s ?ukasz"),
        ("=SUM is broken", "#NAME?"),
        ("1/2", "02-Jan"),
        ("a long complaint " * 30, ("a long complaint " * 30)[:255]),
        ("Please call me back about it", "Please call me…"),
        ("My invoice is wrnog, says Ann Lee", "My invoice is wrong, says Ann XXX"),
        ("withheld", None),
    ],
)
def test_what_a_spreadsheet_or_a_person_does_to_a_text_is_no_difference(original, written):
    data, labels = (
        rows.with_columns(rows["text"].scatter(3, text)) for rows, text in [(DATA, original), (ROWS, written)]
    )
    assert joined(labels, data) == (truth(ROWS), "id")


def test_an_annotators_comment_is_not_the_text():
    assert joined(ROWS.drop("text").with_columns(comment=pl.lit("hard one"))) == (truth(ROWS), "id")


@pytest.mark.parametrize(
    "rewrite", [lambda n: f"{n:.5E}", lambda n: f"{n:.5E}".replace(".", ","), lambda n: n // 10 * 10]
)
@pytest.mark.parametrize("step", [1, 21])
def test_ids_that_a_spreadsheet_rewrote_are_refused_though_they_find_rows(rewrite, step):
    data = DATA.with_columns(pl.col("id") + 10**15)
    labels = pl.DataFrame({"id": list(map(rewrite, data["id"])), "label": ROWS["label"]})
    with refused("ids_rewritten"):
        joined(labels.gather_every(step), data)


def test_long_ids_may_all_end_in_zeros():
    times = ROWS.with_columns(pl.col("id") * 10**6 + 10**18)
    assert joined(times.drop("text"), times.drop("label")) == (truth(ROWS), "id")


def test_label_studios_task_numbers_are_never_taken_for_ids(tmp_path):
    rows = [studio_row(n + 1, {"text": text}, label, question="topic") for n, text, label in ROWS.head(60).rows()]
    path = str(saved(tmp_path / "min.json", rows))
    assert joined(path, label_column="topic") == (truth(ROWS.head(60)), "text")
    with refused("ids_are_task_numbers"):
        joined(pl.DataFrame(rows).drop("text"), label_column="topic")
    with refused("empty_label_column"):
        joined(pl.DataFrame(rows).with_columns(label=None))


@pytest.mark.parametrize("export", ["JSON", "JSON-MIN", "JSON as data"])
def test_a_sample_keeps_its_weights_through_label_studio(audit, baseline, here, export):
    month = clean(1500, 7)
    month.drop("label").write_parquet("month.parquet")
    rule = ("--require", "precision[cards]>=80%")
    assert (
        command("sample", "month.parquet", "--baseline", baseline, *rule, "--rows", 200, "--out", "s.csv").status == 0
    )
    sheet = pl.read_csv("s.csv").join(month.select("id", "logits", "embedding", truth="label"), on="id")
    rows = list(enumerate(zip(sheet.drop("truth").to_dicts(), sheet["truth"], strict=True), 1))
    if export == "JSON-MIN":
        tasks = [studio_row(number, data, label, question="sentiment") for number, (data, label) in rows]
    else:
        tasks = [studio_task(number, data, label) for number, (data, label) in rows]
    path = saved(here / "export.json", tasks)
    result = audit(path) if export == "JSON as data" else audit("month.parquet", labels=path)
    names = np.array([each.label for each in result.classes])
    right = sheet["truth"].to_numpy() == names[sheet["logits"].to_numpy().argmax(axis=1)]
    weighted = np.average(right, weights=sheet["weight"])
    assert result.accuracy == pytest.approx(weighted) and abs(weighted - right.mean()) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["json", "parquet"])
def test_a_row_for_each_annotator_is_one_row(audit, here, ending):
    month = clean(300, 5)
    second = ["other" if n % 10 == 0 else label for n, label in enumerate(month["label"])]
    rows = [
        studio_row(n, row, label, person)
        for person, labels in enumerate([month["label"], second[:200]], 1)
        for n, (row, label) in enumerate(zip(month.to_dicts(), labels, strict=False))
    ]
    path = saved(here / "two.json", rows)
    if ending == "parquet":
        pl.DataFrame(rows).write_parquet(path := here / "two.parquet", row_group_size=70)
    disputed = [n for n in range(200) if second[n] != month["label"][n]]
    expected = audit(month.with_columns(month["label"].scatter(disputed, None)), "plain")
    labels = pl.DataFrame(rows).select("id", "text", "label", "annotator")
    for result in (audit(path), audit(month.drop("label"), "joined", labels=labels)):
        assert (result.counts.unlabelled, result.counts.labelled) == (len(disputed), 300 - len(disputed))
        assert result.accuracy == pytest.approx(expected.accuracy)
    assert command("verify", "audit").status == 0


def test_merged_rows_are_the_same_in_every_view_of_the_file():
    rows = pl.DataFrame({"text": np.arange(50_000) // 2, "rater": [1, 2] * 25_000, "label": ["x", None] * 25_000})
    dataset = open_dataset(rows.cast({"text": pl.String}), Columns())
    shards = list(dataset.shards(10_000))
    whole = pl.concat(each.frame for each in shards)
    assert [each.start for each in shards] == [0, 10_000, 20_000] and dataset.rows == labels_of(whole).count(
        "x"
    ) == 25_000
    assert whole["id"].to_list() == pl.concat(dataset.ids()).to_list() == [str(n) for n in range(0, 50_000, 2)]
    assert whole["text"].to_list() == [text for batch in dataset.batches() for text in batch["text"].to_pylist()]


@pytest.mark.parametrize(
    "more", [{"id": [1, 2, 3], "annotator": [1, 2, 3]}, {"annotator": [1, 2, 1]}, {"reviewer": [1, 2, 3]}]
)
def test_equal_texts_that_are_different_rows_stay_so(more):
    assert read(pl.DataFrame({"text": "thanks", "label": list("xxy"), **more})).height == 3


def test_prodigys_questions_about_one_text_give_one_label(tmp_path):
    answers = [
        [("billing", "reject"), ("refund", "accept")],
        [("billing", "reject"), ("refund", "ignore")],
        [("billing", "accept"), ("refund", "accept")],
        [("billing", "ignore")],
    ]
    rows = [prodigy_row(n, {"text": f"t{n}"}, *each) for n, asked in enumerate(answers) for each in asked]
    labels = labels_of(read(saved(tmp_path / "a.jsonl", rows)))
    assert labels == ["refund", rejection("billing"), DISPUTED, SKIPPED]


def test_a_pending_record_of_argilla_has_no_label_yet(tmp_path):
    records = [argilla_record(n, DATA["text"][n], "x", status) for n, status in enumerate(["completed", "pending"])]
    path = saved(tmp_path / "records.json", records)
    assert labels_of(read(path)) == ["x", None] and joined(str(path)) == ({0: "x", 1: None}, "id")
    tickets = pl.DataFrame({"text": ["a", "b"], "label": "x", "status": ["completed", "pending"]})
    assert labels_of(read(tickets)) == ["x", "x"]


def test_only_a_sample_has_its_weights_found():
    parcels = ROWS.with_columns(weight=2.5, sample=pl.lit("A"))
    assert "weight" not in open_dataset(parcels, AuditedColumns()).columns
