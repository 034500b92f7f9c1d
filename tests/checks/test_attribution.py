"""A drop is attributed to the model or to the labels only where something else shows which of them moved."""

import numpy as np
import polars as pl
import pytest

import auditor
from support.judgements import judged
from support.worlds import CENTRES, clean, draw, swapped, table


def two_classes(seed, collapse=0.0, relabelled=0.0, noise=0.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=1500)
    first, chance = labels == 0, rng.random(1500)
    lead = rng.normal(np.where(first & (chance >= collapse), -1.1, 1.1))
    labels = np.where((first & (chance < relabelled)) | (chance < noise), 1 - labels, labels)
    return pl.DataFrame({"label": labels, "logits": np.column_stack([-lead, lead]).astype(np.float32)})


def attributions(groups):
    return [(group.attribution.cause, group.attribution.kind) for group in groups]


@pytest.mark.parametrize(
    ("fault", "cause", "kind"),
    [
        ({"collapse": 0.85}, "model", "predictions_moved"),
        ({"relabelled": 0.5}, "labels", "labels_moved"),
        ({"noise": 0.25}, "unknown", "undetermined"),
    ],
)
def test_two_classes(here, fault, cause, kind):
    options = {"calibration": two_classes(2), "logits_column": "logits", "no_pdf": True}
    result, groups = judged(auditor.audit, two_classes(3, **fault), **options)
    assert (result.verdict, result.stories[0].cause, attributions(groups)) == ("fail", cause, [(cause, kind)])
    assert (groups[0].lead.check.name, groups[0].lead.raw.measurements[0].estimate) == (
        "accuracy_dropped",
        result.accuracy,
    )


def test_one_pair_of_many_points_to_the_labels(audit):
    assert attributions(judged(audit, swapped(900, 3))[1]) == [("labels", "labels_swapped")]


def test_one_class_that_the_model_takes_for_another_points_to_the_model(audit):
    labels, vectors = draw(900, 3)
    lost = (labels == 0) & (np.arange(900) % 4 > 0)
    vectors[lost] += CENTRES[1] - CENTRES[0]
    assert attributions(judged(audit, table(labels, vectors, "lost"))[1]) == [("model", "predictions_moved")]


def test_a_file_of_only_hard_rows_is_not_blamed_on_either(audit):
    rows = clean(4000, 3)
    top = np.sort(rows["logits"].to_numpy())
    _, groups = judged(audit, rows[np.argsort(top[:, -1] - top[:, -2])[:800]])
    assert attributions(groups[:1]) == [("unknown", "harder_rows")]


def test_unknown_labels_do_not_explain_a_known_classes_fall(audit):
    labels, vectors = draw(1500, 3)
    labels[:300] = np.random.default_rng(0).integers(6, size=300)
    rows = table(labels, vectors, "new").with_columns(
        label=pl.when(pl.int_range(pl.len()) >= 1200).then(pl.lit("fraud")).otherwise("label")
    )
    result, (drop, unknown) = judged(audit, rows)
    assert [member.check.name for member in unknown.members] == ["unknown_labels"]
    assert (drop.lead.check.name, drop.lead.raw.measurements[0].estimate) == ("accuracy_dropped", result.accuracy)
