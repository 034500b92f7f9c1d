"""A column of the model's own decisions is never offered as the truth, nor taken for it unasked."""

import numpy as np
import polars as pl
import pytest

from auditor.core.messages import InputError
from auditor.core.settings import AuditedColumns, Columns
from auditor.data.files.dataset import open_dataset
from auditor.data.labels.label_file import read_label_file
from support.worlds import CLASSES, clean, refused

MONTH = clean(300, 5)
TRUTH, BEST = MONTH["label"], pl.Series(np.array(CLASSES)[MONTH["logits"].to_numpy().argmax(axis=1)])
TEXTS, SCORED = MONTH.select("id", "text"), MONTH.select("id", "text", "logits")


def label_column(table, **options):
    logged = {"logits_column": "logits"} if "logits" in table else {}
    return open_dataset(table, Columns(**logged, **options)).columns.get("label")


def refusal(table, **options):
    with pytest.raises(InputError) as caught:
        label_column(table, **options)
    return caught.value


@pytest.mark.parametrize(
    "name", ["prediction", "predicted_label", "predLabel", "y_hat", "answer", "model_output", "llm.label", "decision"]
)
def test_a_column_named_for_decisions_is_neither_taken_nor_offered(name):
    table = TEXTS.with_columns(BEST.alias(name))
    assert label_column(table) is None
    assert label_column(table, label_column=name) == name
    for error in (refusal(table.with_columns(topic=TRUTH)), refusal(table, label_column="label")):
        assert name not in str(error)
    with refused("label_file_lacks_column") as caught:
        read_label_file(table, AuditedColumns(label_column="label"))
    assert (caught.value.values["role"], caught.value.values["columns"].values) == ("label", ["id", "text"])


@pytest.mark.parametrize("written", [BEST, BEST.str.to_uppercase(), BEST.replace_strict(CLASSES, range(6))])
def test_a_column_that_follows_the_scores_is_not_offered(written):
    assert label_column(SCORED.with_columns(routed_to=written)) is None
    error = refusal(SCORED.with_columns(final_class=written, topic=TRUTH))
    assert list(error.readings.values()) == [{"--label-column": "topic"}] and "final_class" not in str(error)


def test_nor_is_one_that_follows_a_threshold_or_the_logged_answers():
    score = np.random.default_rng(0).random(300)
    assert label_column(TEXTS.with_columns(logits=score, flagged=score > 0.2)) is None
    assert label_column(TEXTS.with_columns(said=BEST, queue=BEST), answer_column="said") is None


@pytest.mark.parametrize("other", ["topic", "category"])
def test_a_label_that_follows_the_scores_gives_way_to_another_column_of_the_classes(other):
    error = refusal(SCORED.with_columns(TRUTH.alias(other), label=BEST))
    assert (error.kind, list(error.readings.values())) == ("labels_are_predictions", [{"--label-column": other}])


def test_the_truth_is_not_doubted_for_the_decisions_beside_it():
    assert label_column(SCORED.with_columns(label=TRUTH, routed_to=BEST, output=BEST, score=0.9)) == "label"


def test_a_label_file_that_has_another_truth_is_asked_about():
    labels = TEXTS.with_columns(label=BEST, y_true=TRUTH)
    with refused("rival_truth"):
        read_label_file(labels, AuditedColumns())
    assert read_label_file(labels, AuditedColumns(label_column="y_true")).rows["label"].to_list() == TRUTH.to_list()
