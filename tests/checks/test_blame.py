"""A fall is put down to the model or to the labels only where something else shows which of them moved."""

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.phrases import percent
from support.worlds import CENTRES, clean, draw, swapped, table


def two_classes(seed, collapse=0.0, relabelled=0.0, noise=0.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=1500)
    first, chance = labels == 0, rng.random(1500)
    lead = rng.normal(np.where(first & (chance >= collapse), -1.1, 1.1))
    labels = np.where((first & (chance < relabelled)) | (chance < noise), 1 - labels, labels)
    return pl.DataFrame({"label": labels, "logits": np.column_stack([-lead, lead]).astype(np.float32)})


def weighty(result):
    return [story for story in result.stories if story.severity != "info"]


@pytest.mark.parametrize(
    ("fault", "cause", "advice"),
    [
        ({"collapse": 0.85}, "model", "Retrain"),
        ({"relabelled": 0.5}, "labels", "Check how these rows were labelled"),
        ({"noise": 0.25}, "unknown", "Have up to 50 of the disputed rows labelled again"),
    ],
)
def test_two_classes(here, fault, cause, advice):
    result = auditor.audit(two_classes(3, **fault), calibration=two_classes(2), logits_column="logits", no_pdf=True)
    (story,) = weighty(result)
    assert (result.verdict, story.cause, story.action[: len(advice)]) == ("fail", cause, advice)
    assert story.seen.startswith(f"Accuracy is {percent(result.accuracy)}")


def test_one_pair_of_many_points_to_the_labels(audit):
    assert [story.cause for story in weighty(audit(swapped(900, 3)))] == ["labels"]


def test_one_class_that_the_model_takes_for_another_points_to_the_model(audit):
    labels, vectors = draw(900, 3)
    lost = (labels == 0) & (np.arange(900) % 4 > 0)
    vectors[lost] += CENTRES[1] - CENTRES[0]
    assert [story.cause for story in weighty(audit(table(labels, vectors, "lost")))] == ["model"]


def test_a_file_of_only_hard_rows_is_not_blamed_on_either(audit):
    rows = clean(4000, 3)
    top = np.sort(rows["logits"].to_numpy())
    story = weighty(audit(rows[np.argsort(top[:, -1] - top[:, -2])[:800]]))[0]
    assert (story.cause, "hard rows were chosen for labelling" in story.why) == ("unknown", True)


def test_unknown_labels_do_not_explain_a_known_classes_fall(audit):
    labels, vectors = draw(1500, 3)
    labels[:300] = np.random.default_rng(0).integers(6, size=300)
    rows = table(labels, vectors, "new").with_columns(
        label=pl.when(pl.int_range(pl.len()) >= 1200).then(pl.lit("fraud")).otherwise("label")
    )
    result = audit(rows)
    fall, unknown = weighty(result)
    assert [result.findings[place].check for place in unknown.findings] == ["unknown_labels"]
    assert fall.seen.startswith(f"Accuracy is {percent(result.accuracy)}")
