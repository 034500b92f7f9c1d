"""Every way to write a row's several labels, or their scores, reads alike. The texts are model-written."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import auditor
from auditor.core.configuration import make_settings
from auditor.core.settings import RunPlan
from auditor.data.labelled import match_labels
from auditor.data.opening import open_audited
from auditor.runner.encoder.encoding import Encoding
from support.tool_exports import argilla_record, prodigy_row, saved, studio_task
from support.worlds import TAGS, as_table, refused, tagged

ROWS = tagged(120, 3)
TRUTH, LISTS = as_table(ROWS["labels"]), ROWS["labels"].to_list()
BARE = ROWS.select("id", "text")
HEADS = [*TAGS[:4], "C#"]


def opened(source, classes=TAGS, **options):
    settings = RunPlan.of(make_settings({"multi_label": True, "classes": classes, **options}))
    return open_audited(source, settings), settings


def read(source, classes=TAGS, **options):
    file, settings = opened(source, classes, **options)
    data = match_labels(file, list(classes), settings, Encoding(settings, None))
    return data.label_columns(np.arange(file.dataset.rows))


def marks(yes, no, prefix=""):
    return {
        prefix + name: [yes if each else no for each in column] for name, column in zip(HEADS, TRUTH.T, strict=True)
    }


def with_marks(yes, no, prefix=""):
    return BARE.hstack(pl.DataFrame(marks(yes, no, prefix)))


def joined(separator):
    return BARE.with_columns(label=pl.Series([separator.join(row[::-1]) or "None" for row in LISTS]))


def printed(spell):
    return BARE.with_columns(label=pl.Series([spell(row) for row in LISTS]))


def maps(values):
    return [dict(zip(TAGS, row, strict=True)) for row in values.tolist()]


FORMS = {
    "list": ROWS.select("text", "labels"),
    "numbers": BARE.with_columns(labels=pl.Series([np.flatnonzero(row).tolist() for row in TRUTH])),
    "multi-hot": BARE.with_columns(labels=pl.Series(TRUTH.astype(np.float32))),
    "multi-hot text": BARE.with_columns(labels=pl.Series([str(row) for row in TRUTH.astype(int)])),
    "json": printed(json.dumps),
    "python": printed(repr),
    "record": BARE.with_columns(labels=pl.Series(maps(TRUTH))),
    "record text": BARE.with_columns(labels=pl.Series([json.dumps(each) for each in maps(TRUTH.astype(int))])),
    "only true keys": printed(lambda row: json.dumps(dict.fromkeys(row, True))),
    "map": pa.table({"text": BARE["text"], "labels": pa.array(maps(TRUTH), pa.map_(pa.string(), pa.bool_()))}),
    **{f"joined by {each!r}": joined(each) for each in (",", "; ", "|", "#")},
}
COLUMNS = {
    "0 and 1": with_marks(1, 0),
    "floats": with_marks(1.0, 0.0, "label_"),
    "booleans": with_marks(True, False, "is_"),
    "words": with_marks("Yes", "no"),
    "x": with_marks("X", None).with_columns(none=pl.Series([None if row else "x" for row in LISTS])),
    "1 and blank": with_marks(1, None).with_columns(none=pl.Series([None if row else 1 for row in LISTS])),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_labels(form):
    assert read(FORMS[form]).to_dict(as_series=False) == {"label": LISTS}


@pytest.mark.parametrize("form", COLUMNS)
@pytest.mark.parametrize("as_file", [False, True])
def test_a_column_for_each_label_gives_the_same_labels(form, as_file, tmp_path):
    COLUMNS[form].write_csv(tmp_path / "labels.csv")
    table = read(BARE, HEADS, labels=tmp_path / "labels.csv") if as_file else read(COLUMNS[form], HEADS)
    assert table.columns == ["label"] and (as_table(table["label"], HEADS) == TRUTH).all()
    assert not table["label"].null_count()


def studio(number, labels):
    task = studio_task(number, {"text": f"post {number}"}, "")
    annotation = task["annotations"][0]
    annotation["result"][0]["value"]["choices"] = labels
    annotation["result"] = annotation["result"] if labels else []
    return task


def prodigy(number, labels):
    row = prodigy_row(number, {"text": f"post {number}"}, "", "accept")
    options = [{"id": name, "text": name} for name in TAGS]
    return {key: row[key] for key in row if key != "label"} | {
        "options": options,
        "accept": labels,
        "_view_id": "choice",
    }


EXPORTS = {
    "studio.json": studio,
    "prodigy.jsonl": prodigy,
    "argilla.json": lambda number, labels: argilla_record(number, f"post {number}", labels, "completed"),
    "doccano.jsonl": lambda number, labels: {"id": number, "text": f"post {number}", "label": labels, "Comments": []},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_labelling_tools_export_gives_the_same_labels(name, tmp_path):
    path = saved(tmp_path / name, [EXPORTS[name](number, labels) for number, labels in enumerate(LISTS)])
    assert read(path, label_map="[]=none")["label"].to_list() == LISTS


def test_no_label_and_not_labelled_stay_apart():
    cells = ["none", None, "", "[]", "?", "ok", "spam, ok", "(no class fits)", "spam"]
    table = read(pl.DataFrame({"text": list("abcdefghi"), "labels": cells}), label_map="ok=none")
    assert table["label"].to_list() == [[], None, None, [], None, [], ["spam"], [], ["spam"]]


def test_a_null_is_open_for_that_label_alone():
    table = read(
        pl.DataFrame({"text": list("abc"), "hate": [1, None, None], "spam": [0, 1, None]}), ["hate", "spam", "threat"]
    )
    assert table.rows() == [(["hate"], ["threat"]), (["spam"], ["hate", "threat"]), (None, [])]


def test_a_label_on_which_annotators_are_tied_is_left_open():
    answers = [[["spam", "hate"], ["hate", "spam"]], [["spam"], ["spam", "hate"]], [[], []], []]
    table = read(pl.DataFrame({"text": list("abcd"), "annotations": answers}), label_column="annotations")
    assert table.rows() == [(["hate", "spam"], []), (["spam"], ["hate"]), ([], []), (None, [])]


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (with_marks("x", None), "blank_ticks_unclear"),
        (with_marks(0.7, 0.1), "vote_shares"),
        (BARE.with_columns(labels=pl.Series(TRUTH[:, :4].astype(int))), "bad_multi_hot"),
        (joined(" + "), "several_labels_at_once"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(table, kind):
    with refused(kind):
        read(table, [*TAGS[:4], "C#"] if "C#" in table else TAGS)


CHANCES = ROWS["scores"].struct.unnest()
RECORDS = [
    [{"label": name, "score": score} for name, score in sorted(row.items(), key=lambda each: -each[1])]
    for row in ROWS["scores"]
]
SCORES = {
    "record": ROWS["scores"],
    "json": ROWS["scores"].struct.json_encode(),
    "list": pl.Series(CHANCES.to_numpy()),
    "pipeline": pl.Series(RECORDS),
    "pipeline text": pl.Series([repr(each) for each in RECORDS]),
    "zero-shot": pl.Series([{"labels": TAGS, "scores": list(row)} for row in CHANCES.rows()]),
    "only those over 0.05": pl.Series([[each for each in row if each["score"] > 0.05] for row in RECORDS]),
    "logits": pl.Series(np.log((CHANCES.to_numpy() + 1e-9) / (1 + 1e-9 - CHANCES.to_numpy()))),
}


@pytest.mark.parametrize("form", SCORES)
def test_each_form_of_scores_gives_the_same_answers(form):
    file, _ = opened(BARE.with_columns(scores=SCORES[form]), logits_column="scores")
    assert ((next(file.shards()).logits > 0) == (CHANCES.to_numpy() > 0.5)).all()


def test_columns_of_scores_and_of_labels_are_recognised_together(tmp_path):
    names = ["toxic", "threat", "trash"]
    rows = tagged(400, 4, names=names, shares=np.full(3, 0.3))
    scores = rows["scores"].struct.unnest().rename(lambda name: f"p_{name}")
    table = scores.hstack(pl.DataFrame(as_table(rows["labels"], names).astype(int), names))
    result = auditor.audit(table, logits_column="p_*", out=tmp_path, no_pdf=True)
    assert result.multi_label and [each.label for each in result.classes] == names
    assert result.accuracy == ((scores.to_numpy() >= 0.5) == as_table(rows["labels"], names)).all(axis=1).mean()


def test_one_name_a_row_needs_the_option_or_a_row_without_a_label(tmp_path):
    rows = tagged(300, 5).with_columns(pl.col("labels").list.first().fill_null("ok"))
    options = {"logits_column": "scores", "out": tmp_path, "no_pdf": True}
    assert auditor.audit(rows, label_map="ok=none", **options).multi_label
    assert auditor.audit(rows.filter(pl.col("labels") != "ok"), multi_label=True, **options).multi_label


def test_too_many_labels_are_refused_before_any_row_is_scored(tmp_path):
    rows = pl.DataFrame({"labels": [[0, 1], [2]] * 20, "scores": np.random.default_rng(0).random((40, 2001))})
    with refused("too_many_labels"):
        auditor.calibrate(rows, logits_column="scores", out=tmp_path / "b")
