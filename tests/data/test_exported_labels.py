"""Labels as labelling tools and libraries export them, and the one message for columns that cannot be found."""

import json
import shlex

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest

from auditor.core.messages import InputError
from auditor.core.settings import Columns
from auditor.data.files import untyped_formats as json_rows
from auditor.data.files.dataset import open_dataset
from auditor.data.labels.records import DISPUTED, SKIPPED
from auditor.report.sheets import review_sheet as form
from support.tool_exports import labels_of, rejection
from support.worlds import clean, command, read_whole, refused

ROWS = [(f"text number {n}", ["refund", "billing", None][n % 3]) for n in range(12)]


def chosen(*labels, **more):
    return {"result": [{"from_name": "topic", "value": {"choices": list(labels)}}], "was_cancelled": False} | more


def studio(text, label):
    answers = [chosen(label), chosen(label), chosen("outage", was_cancelled=True)] if label else []
    return {"data": {"text": text}, "annotations": answers, "predictions": [chosen("outage")], "drafts": [chosen("x")]}


TOOLS = {
    "doccano": lambda text, label: {"text": text, "label": [label] if label else [], "Comments": []},
    "Prodigy": lambda text, label: {
        "text": text,
        "accept": [label] if label else [],
        "answer": "accept",
        "options": [{"id": "refund", "text": "Refund"}],
    },
    "Label Studio": studio,
    "Argilla": lambda text, label: {
        "fields": {"text": text},
        "responses": {"topic": [{"value": label, "user_id": "u"}] if label else []},
        "suggestions": {"topic": {"value": "outage", "score": 0.5}},
    },
    "Argilla, flat": lambda text, label: {
        "text": text,
        "label.responses": [label, label] if label else None,
        "label.responses.users": ["u", "v"],
        "label.suggestion": "outage",
    },
    "Argilla 1": lambda text, label: {
        "text": text,
        "label": [
            {"value": label, "status": "submitted"},
            {"value": "outage", "status": "discarded" if label else "draft"},
        ],
    },
    "Rasa": lambda text, label: {"text": text, "intent": label, "entities": [{"text": "x", "label": "y"}]},
}


def read(source, **options):
    return read_whole(open_dataset(source, Columns(**options))).frame


def texts_and_labels(frame):
    return list(zip(frame["text"], labels_of(frame), strict=True))


def written(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path)
    return path


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "feather"])
@pytest.mark.parametrize("tool", TOOLS)
def test_each_export_gives_the_plain_rows_without_an_option(tmp_path, tool, ending):
    path = written(tmp_path / f"export.{ending}", [TOOLS[tool](*row) for row in ROWS])
    assert texts_and_labels(read(path)) == ROWS


def test_the_one_array_of_rows_is_found_inside_a_document_and_columns_are_refused(tmp_path):
    rows = [TOOLS["Rasa"](*row) for row in ROWS]
    document = {"rasa_nlu_data": {"common_examples": rows, "entity_synonyms": [{"value": "a"}], "lookup_tables": []}}
    assert read(written(tmp_path / "a.json", document)).select("text", "label").rows() == ROWS
    pd.DataFrame(rows).to_json(tmp_path / "b.json")
    with refused("json_without_rows"):
        read(tmp_path / "b.json")


def test_a_field_is_named_with_dots_and_a_models_answer_is_never_taken_for_the_label():
    table = pa.Table.from_pylist(
        [{"text": "a", "intent": {"name": "x", "confidence": 0.9}, "meta": {"by": {"hand": "y"}}}]
    )
    assert labels_of(read(table, label_column="meta.by.hand")) == ["y"]
    assert labels_of(read(table)) == [None]


def test_rows_without_one_accepted_label_are_set_aside():
    tasks = [studio("a", "x"), studio("b", "x") | {"annotations": [chosen("x"), chosen("y")]}]
    assert labels_of(read(pa.Table.from_pylist(tasks))) == ["x", DISPUTED]
    verdicts = pl.DataFrame({"text": list("abc"), "label": list("xyx"), "answer": ["accept", "reject", "ignore"]})
    assert labels_of(read(verdicts)) == ["x", rejection("y"), SKIPPED]
    assert labels_of(read(verdicts.with_columns(answer=pl.lit("Paris")))) == list("xyx")


def test_an_audit_says_how_many_rows_annotators_dispute_and_refuses_multi_label_lists(audit, baseline, here):
    month = clean(300, 5)
    votes = [[label, "other" if row % 30 == 0 else label] for row, label in enumerate(month["label"])]
    disputed = sum(len(set(each)) > 1 for each in votes)
    month.with_columns(label=pl.Series(votes)).write_parquet("month.parquet")
    told = command("run", "month.parquet", "--baseline", baseline, "--no-pdf", "--out", "told")
    counts = json.loads((here / "told/result.json").read_text())["counts"]
    assert (counts["disputed"], counts["labelled"]) == (disputed, 300 - disputed)
    assert f"votes are tied on {disputed} rows" in " ".join(told.out.split())
    with refused("several_labels_at_once"):
        audit(month.with_columns(label=pl.Series([list({label, "other"}) for label in month["label"]])))


@pytest.mark.parametrize("mark", ["\\N", "NULL", "nan", "<NA>"])
def test_a_programs_null_is_no_label(audit, mark):
    month = clean(300, 5)
    result = audit(month.with_columns(label=month["label"].scatter(range(0, 300, 10), mark)))
    assert (result.counts.unlabelled, result.counts.unknown) == (30, 0) and any(mark in note for note in result.notes)


def test_a_review_of_nested_labels_is_read_back(audit, here):
    month = clean(200, 5)
    tasks = [row | studio(row.pop("text"), row.pop("label")) for row in month.to_dicts()]
    first = audit(
        written(here / "month.json", [{key: task[key] for key in task.keys() - {"text", "label"}} for task in tasks])
    )
    book = openpyxl.load_workbook(first.folder / "review.xlsx")
    page = next(each for each in book if any(cell.value == form.DECISION for row in each.rows for cell in row))
    head = next(cell for row in page.rows for cell in row if cell.value == form.DECISION)
    page.cell(head.row + 1, head.column).value = form.OUT_OF_SCOPE
    book.save("filled.xlsx")
    assert command("review", first.folder, "filled.xlsx", "--out", "mended.parquet").status == 0
    assert audit("mended.parquet", "again").counts.labelled == 199


def test_a_saved_dataset_is_its_listed_files_and_a_dictionary_names_its_splits(tmp_path):
    features = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    table = pa.table({"text": ["a", "b"], "label": [1, 0]}, metadata={"huggingface": json.dumps(features)})
    (split := tmp_path / "test").mkdir()
    for name in ("data-0.arrow", "cache-1.arrow"):
        with pa.ipc.new_stream(split / name, table.schema) as writer:
            writer.write_table(table)
    (split / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
    (split / "dataset_info.json").write_text("{}")
    dataset = open_dataset(split, Columns())
    assert (dataset.rows, dataset.label_names) == (2, ["no", "yes"])
    (tmp_path / "dataset_dict.json").write_text("{}")
    with refused("folder_of_splits"):
        open_dataset(tmp_path, Columns())


@pytest.mark.parametrize("ending", ["parquet", "feather"])
def test_a_range_index_gives_the_ids(tmp_path, ending):
    frame = pd.DataFrame({"text": list("abc"), "label": list("xyx")}, pd.RangeIndex(50, 44, -2, name="id"))
    getattr(frame, f"to_{ending}")(tmp_path / f"a.{ending}")
    assert read(tmp_path / f"a.{ending}")["id"].to_list() == ["50", "48", "46"]


@pytest.mark.parametrize("log", ["_delta_log", ".hoodie", "metadata"])
@pytest.mark.parametrize("named", ["lake", "lake/table/month=3", "lake/*/month=*", "lake/table/month=3/a.parquet"])
def test_any_part_of_a_table_with_a_log_is_refused(here, log, named):
    for folder in (log, "month=3"):
        (here / "lake/table" / folder).mkdir(parents=True)
    pl.DataFrame({"text": ["a"]}).write_parquet("lake/table/month=3/a.parquet")
    (here / "lake/table" / log / "00001-6d1f7c1e-2b0a-4c55-9d0e-3f8a1b2c4d5e.metadata.json").write_text("{}")
    with refused("table_with_log"):
        read(named)


def test_a_folder_of_other_metadata_is_no_log(here):
    (here / "metadata").mkdir()
    (here / "metadata/march.metadata.json").write_text("{}")
    pl.DataFrame({"text": ["a"]}).write_parquet("march.parquet")
    assert read("march.parquet").height == 1


@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "cp1252"), ("a.txt", "utf-16")])
def test_another_encoding_is_refused_with_the_option_that_reads_it(tmp_path, name, encoding):
    (tmp_path / name).write_text("text\tlabel\ncafé, 5 €\tx\n", encoding)
    with pytest.raises(InputError, match=f"--encoding.*{encoding}"):
        read(tmp_path / name)
    assert read(tmp_path / name, encoding=encoding)["text"].to_list() == ["café, 5 €"]


def test_quotes_escaped_with_a_backslash_are_named(tmp_path):
    (tmp_path / "a.csv").write_text('text,label\nplain,x\n"he said \\"no\\" twice",y\n')
    with refused("backslash_quotation"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "days", [["3/4/2026 9:00", "3/31/2026 9:00"], ["04.03.2026", "31.03.2026"], ["3/4/26", "3/31/26"]]
)
def test_a_late_row_settles_the_order_of_day_and_month(days):
    table = pl.DataFrame({"text": "a", "label": "x", "day": [days[0]] * 20_000 + [days[1]]})
    assert read(table, slice_column="day")["slice:day"].unique().sort().cast(str).to_list() == [
        "2026-03-04",
        "2026-03-31",
    ]


def test_limits_of_nesting_and_of_a_document(tmp_path, monkeypatch):
    for depth in (40, 5000):
        (tmp_path / "deep.jsonl").write_text('{"text": "a", "more": ' + "[" * depth + "]" * depth + "}\n")
        with refused("too_deep"):
            read(tmp_path / "deep.jsonl")
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT", 300)
    rows = [TOOLS["doccano"](*row) for row in ROWS]
    with refused("json_too_large"):
        read(written(tmp_path / "large.json", rows))
    assert read(written(tmp_path / "large.jsonl", rows)).height == len(ROWS)


def test_a_bad_value_among_many_small_files_is_found_in_its_own(tmp_path):
    for number in range(30):
        logits = [[1.0, 2.0], [1.0, 2.0] if number != 17 else [1.0]]
        pl.DataFrame({"label": ["a", "b"], "logits": logits}).write_parquet(tmp_path / f"{number:02}.parquet")
    with pytest.raises(InputError) as caught:
        read(tmp_path, logits_column="logits")
    assert caught.value.values["file"].endswith("17.parquet") and caught.value.values["row"] == 1


def test_one_command_mends_all_columns_of_a_raw_file(baseline, here):
    month = clean(200, 5).rename({"text": "Tweet Text", "label": "Information Type", "logits": "Model Scores"})
    month.rename({"id": "Tweet ID", "channel": "Information Source"}).write_parquet("raw.parquet")
    refusal = command("run", "raw.parquet", "--baseline", baseline, "--no-pdf")
    told = command(*shlex.split(refusal.err.splitlines()[-1])[1:])
    assert (refusal.status, told.status) == (2, 0)
    assert 'text "Tweet Text", label "Information Type", logits "Model Scores"' in " ".join(told.out.split())


@pytest.mark.parametrize(
    "more",
    [
        {"y_true": list("xxy")},
        {"final": list("xxy"), "score": [0.9] * 3},
        {"gold": [0, 0, 1]},
        {"accept": [["x"], ["x"], ["y"]]},
    ],
)
def test_a_label_beside_another_truth_is_asked_about(more):
    table = pl.DataFrame({"text": list("abc"), "label": list("xyy"), **more})
    with refused("rival_truth") as caught:
        read(table)
    assert {"--label-column": next(iter(more))} in caught.value.readings.values()


@pytest.mark.parametrize(
    "more", [{"y_true": list("xyy")}, {"annotator": list("pqq")}, {"predicted": list("xxy"), "score": [1] * 3}]
)
def test_a_label_beside_harmless_columns_is_taken(more):
    assert labels_of(read(pl.DataFrame({"text": list("abc"), "label": list("xyy"), **more}))) == list("xyy")


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"label": list("xy"), "Answer": ["Reject", "Accept"]}, [rejection("x"), "y"]),
        ({"accept": [["x"], []], "answer": ["reject", "ignore"]}, [SKIPPED, SKIPPED]),
        ({"label": list("xy"), "status": ["Edited", "Validated"]}, [None, "y"]),
        ({"annotations": [[chosen("x", was_cancelled=True)], []]}, [SKIPPED, None]),
        ({"label": [[{"value": "x", "status": status}] for status in ("discarded", "draft")]}, [SKIPPED, None]),
        ({"label": list("xy"), "status": ["Discarded", "Validated"]}, [SKIPPED, "y"]),
        ({"label": list("xy"), "status": ["draft", "submitted"]}, ["x", "y"]),
        (
            {"label.responses": [["x"], ["x", "y"]], "label.responses.status": [["discarded"], ["draft", "submitted"]]},
            [SKIPPED, "y"],
        ),
        ({"intent": [{"name": "x", "confidence": 0.9}] * 2}, [None, None]),
        ({"output": [{"label": "x", "score": 0.9}] * 2}, [None, None]),
    ],
)
def test_what_was_discarded_or_is_a_models_answer_is_no_label(columns, labels):
    assert labels_of(read(pl.DataFrame({"text": list("ab"), **columns}))) == labels


def test_one_mistyped_verdict_leaves_the_others_in_force():
    rows = pl.DataFrame({"text": "a", "label": "x", "answer": ["reject", "acept", "Accept.", "accept", "accept"]})
    assert labels_of(read(rows)) == [rejection("x"), SKIPPED, "x", "x", "x"]
