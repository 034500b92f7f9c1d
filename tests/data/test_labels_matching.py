"""What a file's labels mean: each row of the table in docs/data.md."""

import shlex
from collections import Counter
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError
from auditor.core.records.rows import UNKNOWN, UNLABELLED
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.core.settings import Columns
from auditor.data.files.names import MAX_CLASSES, NameIndex
from auditor.data.labels.agreement import check_agreement
from auditor.data.labels.cells import is_unsure, read_records
from auditor.data.labels.matching import NameMatcher, classes_from_labels
from auditor.data.labels.records import SKIPPED, single_label
from auditor.data.labels.resolve import resolve_labels
from auditor.data.labels.schemes import SingleLabelScheme
from support.tool_exports import rejection
from support.worlds import refused

MOOD, NLI, STARS = ["negative", "positive"], ["contradiction", "entailment", "neutral"], list("12345")


def never():
    raise AssertionError("the model ran, though nothing was refused")


def resolve(labels, classes, label_map=None, label_names=None, predictions=never):
    counts = labels if isinstance(labels, dict) else dict.fromkeys(labels, 10)
    return NameMatcher(classes, label_map or {}, "f", label_names, predictions=predictions).match_labels(counts)


def match(counts, classes, label_map=None):
    matcher = NameMatcher(classes, label_map or {}, "f")
    return SingleLabelScheme().match_labels(Counter(counts), matcher, SimpleNamespace(name="f"), Disclosure())


def offered(refusal):
    """The mappings in a message, as the shell and the settings would take them."""
    lines = [shlex.split(line) for line in str(refusal.value).splitlines() if line.startswith("  --label-map")]
    assert all(set(words[::2]) == {"--label-map"} for words in lines)
    return [Columns(label_map=words[1::2]).label_map for words in lines]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (MOOD, {"negative": 0, " Positive ": 1, "NEGATIVE\u00a0": 0, "ｐｏｓｉｔｉｖｅ": 1}),
        (["caf\u00e9", "bar"], {"cafe\u0301": 0, "bar": 1}),
        (["US", "us"], {"us": 1, "US ": 0, "Us": UNKNOWN}),
        (MOOD, {"0": 0, "1.0": 1, " 1": 1, "0,0": 0}),
        (MOOD, {"false": 0, "TRUE": 1}),
        (["True", "False"], {"false": 1, "true": 0}),
        (["0", "1"], {"false": 0, "true": 1}),
        (NLI, {"0": 0, "1": 1, "2": 2, "-1": UNLABELLED, "-1.0": UNLABELLED, "9": UNKNOWN}),
        (NLI, {"neutral": 2, "entailment": 1, "0": UNKNOWN}),
        (STARS, {"1": 0, "3.0": 2, "5": 4}),
        (["0", "1", "2"], {"0": 0, "2": 2}),
        (["10", "20", "30"], {"0": 0, "2": 2}),
        (["-1", "0", "1"], {"-1": 0, "0": 1, "1": 2}),
        (["NA", "None", "01", "true", "1"], {"NA": 0, "None": 1, "01": 2, "true": 3, "1": 4}),
        (["01", "02", "03"], {"1": 0, "3": 2}),
        (["1.1", "1.10"], {"1.1": 0, "1.10": 1}),
    ],
)
def test_labels_find_their_class(classes, expected):
    assert resolve(list(expected), classes).labels == expected


def test_only_a_decision_is_noted():
    assert resolve(MOOD, MOOD).notes == []
    (respelt,), (numbers,) = resolve([" Positive", "negative"], MOOD).notes, resolve(["0", "1"], MOOD).notes
    assert (respelt.kind, respelt.values["labels"].values) == ("names_respelt", [" Positive"])
    assert (numbers.kind, numbers.values["labels"].values) == ("numbers_as_classes", ["0", "negative", "1"])
    assert respelt.values["name"].values == numbers.values["name"].values == ["positive"]


def test_each_row_gets_its_labels_class():
    records = read_records([pl.Series(["1", None, "-1", "7", "0"])])
    assert resolve_labels([records], lambda _, counts: match(counts, MOOD)).labels.tolist() == [
        1,
        UNLABELLED,
        UNLABELLED,
        UNKNOWN,
        0,
    ]


@pytest.mark.parametrize(
    ("labels", "classes", "readings"),
    [
        (["1", "2", "4"], STARS, [[0, 1, 3], [1, 2, 4]]),
        (["0", "1", "4"], STARS, [[UNLABELLED, 0, 3], [0, 1, 4]]),
        (["0", "1"], ["1", "0"], [[1, 0], [0, 1]]),
        (["1", "2", "3"], NLI, [[0, 1, 2]]),
        (["-1", "1"], MOOD, [[0, 1], [UNLABELLED, 1]]),
        (["-1", "0", "1"], NLI, [[0, 1, 2], [UNLABELLED, 0, 1]]),
    ],
)
def test_numbers_that_fit_two_ways_are_refused_with_options_that_work(labels, classes, readings):
    with pytest.raises(InputError) as refusal:
        resolve(labels, classes)
    for mapping, reading in zip(offered(refusal), readings, strict=True):
        assert [resolve(labels, classes, mapping).labels[label] for label in labels] == reading


def test_metadata_names_are_matched_by_name_not_position():
    names = ["entailment", "neutral", "contradiction"]
    assert resolve(["0", "1", "2", "-1"], NLI, label_names=names).labels == {"0": 1, "1": 2, "2": 0, "-1": UNLABELLED}
    assert resolve(["0", "1"], STARS, label_names=STARS).labels == {"0": 0, "1": 1}
    assert resolve(["0", "1"], MOOD, {"pos": "positive", "neg": "negative"}, ["pos", "neg"]).labels == {"0": 1, "1": 0}


@pytest.mark.parametrize("metadata", [False, True])
def test_a_model_without_names_gets_the_mapping_that_agrees_best(metadata):
    names = ["it's bad", "a=b", "good $HOME"]
    labels, classes = ["0", "1", "2"] if metadata else names, ["LABEL_0", "LABEL_1", "LABEL_2"]
    label_names = names if metadata else None

    def predictions():
        return [*labels * 3, None], np.array([2, 0, 1, 2, 0, 1, 2, 2, 1, 0])

    with refused("unknown_labels") as refusal:
        resolve(labels, classes, label_names=label_names, predictions=predictions)
    assert "89% of 9 rows" in str(refusal.value)
    (mapping,) = offered(refusal)
    assert [resolve(labels, classes, mapping, label_names).labels[label] for label in labels] == [2, 0, 1]


def test_unknown_labels_are_refused_only_when_they_are_most_labelled_rows():
    assert resolve({"negative": 5, "meh": 5}, MOOD).labels["meh"] == UNKNOWN
    with refused("unknown_labels") as refusal:
        resolve({"negative": 5, "meh": 6, "-1": 99}, MOOD, predictions=lambda: ([], np.array([], int)))
    values = refusal.value.values
    assert (values["rows"], values["labelled"]) == (6, 11)
    assert (values["labels"].values, values["classes"].values) == (["meh"], MOOD)


def test_label_map():
    mapping = {"good": "Positive", "2": "negative", "n/a": "", "absent": "no such class"}
    expected = {"GOOD ": 1, "2.0": 0, "n/a": UNLABELLED, "negative": 0}
    assert resolve(list(expected), MOOD, mapping).labels == expected
    with refused("bad_label_map") as refusal:
        resolve(["good"], MOOD, {"good": "postive"})
    assert refusal.value.values["target"].values == ["postive"]
    assert refusal.value.values["nearest"].render(None) == 'Did you mean "positive"?'


def test_predictions():
    def index(values, label_map):
        return NameMatcher(MOOD, label_map, "f").match_predictions(values).labels

    assert index(["1", "0"], {}) == {"0": 0, "1": 1}
    assert index(["POSITIVE", "other"], {}) == {"POSITIVE": 1, "other": UNKNOWN}
    assert index(MOOD, {"negative": "positive", "positive": "negative"}) == {"negative": 0, "positive": 1}
    with refused("unknown_predictions"):
        index(["0.93", "0.12"], {})


def simulate(rng, rows, shares, accuracy):
    truth = rng.choice(len(shares), rows, p=shares)
    wrong = (truth + rng.integers(1, len(shares), rows)) % len(shares)
    return truth, np.where(rng.random(rows) < accuracy, truth, wrong)


def agree(labels, predicted, size):
    check_agreement(pl.Series(labels).cast(pl.String), labels, predicted, [f"c{i}" for i in range(size)], file="f")


@pytest.mark.parametrize(
    ("rows", "shares", "accuracy", "order"),
    [
        (40, [0.5, 0.5], 0.9, [1, 0]),
        (500, [0.5, 0.5], 0.7, [1, 0]),
        (500, [0.95, 0.05], 0.97, [1, 0]),
        (200, [1 / 3] * 3, 0.85, [2, 1, 0]),
        (3000, [1 / 77] * 77, 0.8, np.roll(np.arange(77), 1)),
    ],
)
def test_a_wrong_mapping_is_refused_showing_both(rows, shares, accuracy, order):
    truth, predicted = simulate(np.random.default_rng(1), rows, shares, accuracy)
    agree(truth, predicted, len(shares))
    with refused("labels_mismatched") as refusal:
        agree(np.array(order)[truth], predicted, len(shares))
    now, better = offered(refusal)
    assert now == {str(i): f"c{i}" for i in range(len(shares))}
    assert better == {str(label): f"c{i}" for i, label in enumerate(order)}


@pytest.mark.parametrize(("rows", "size"), [(8, 2), (25, 2), (60, 3), (100, 77), (300, 20)])
def test_a_model_that_guesses_is_hardly_ever_refused(rows, size):
    rng, refusals = np.random.default_rng(2), 0
    for _ in range(200):
        try:
            agree(*simulate(rng, rows, [1 / size] * size, 1 / size), size)
        except InputError:
            refusals += 1
    assert refusals <= 1


def test_a_constant_model_and_a_handful_of_rows_say_nothing_of_the_mapping():
    assert agree(np.repeat([0, 1], [100, 900]), np.zeros(1000, int), 2) is None
    assert agree(np.array([0, 1] * 4 + [UNLABELLED] * 50), np.array([1, 0] * 29), 2) is None


@pytest.mark.parametrize(
    ("counts", "label_map", "label_names", "classes"),
    [
        ({"b": 3, "B ": 1, "a": 2, "-1": 9}, {}, None, ["a", "b"]),
        ({"10": 2, "2.0": 2, "1": 2, "2": 1}, {}, None, ["1", "2", "10"]),
        ({"1": 2, "2": 2, "other": 2}, {}, None, ["1", "2", "other"]),
        ({"NA": 2, "None": 2, "01": 2, "1": 2, "true": 2}, {}, None, ["01", "1", "NA", "None", "true"]),
        ({"0": 2, "1": 2, "2": 2}, {"0": "5"}, None, ["1", "2", "5"]),
        ({"-1": 20, "1": 20}, {"-1": "negative"}, None, ["1", "negative"]),
        ({"0": 2, "1": 2}, {}, ["z", "y", "unused"], ["y", "z"]),
        ({"0.5": 9, "1.0": 9, "1.5": 1}, {}, None, ["0.5", "1", "1.5"]),
        ({"true": 2, "false": 2}, {}, None, ["false", "true"]),
    ],
)
def test_classes_without_a_model(counts, label_map, label_names, classes):
    for ordered in (counts, dict(reversed(counts.items()))):
        assert classes_from_labels(ordered, label_map, file="f", label_names=label_names) == classes
    index = resolve(counts, classes, label_map, label_names).labels
    assert set(index.values()) - {UNLABELLED} == set(range(len(classes)))
    assert all(index[name] == classes.index(name) for name in counts.keys() & set(classes))


@pytest.mark.parametrize(
    ("counts", "kind"),
    [
        ({}, "too_few_classes"),
        ({"a": 5, "A": 5}, "too_few_classes"),
        ({f"T{i}": 1 for i in range(99)}, "labels_are_unique"),
        ({str(i / 7): 9 for i in range(50)}, "labels_are_measurements"),
        ({f"c{i}": 9 for i in range(MAX_CLASSES + 1)}, "too_many_classes"),
    ],
)
def test_what_cannot_be_classes(counts, kind):
    with refused(kind):
        classes_from_labels(counts, {}, file="f", label_names=None)


@pytest.mark.parametrize("blank", [*map(single_label, ["?", " ?? ", "？", "Unsure", "don't know"]), SKIPPED])
def test_a_row_that_was_seen_and_not_answered_is_a_blank_and_no_error(blank):
    meanings = match({single_label("positive"): 10, blank: 10}, MOOD).meanings
    assert (meanings[blank].label, meanings[blank].is_attempted) == (UNLABELLED, True)
    assert not any(map(is_unsure, ["", "NULL", "-1", "n/a", NO_CLASS_FITS]))


def test_unsure_may_be_a_class_and_is_an_unknown_prediction():
    assert resolve(["Unsure", "?"], ["yes", "unsure"]).labels == {"Unsure": 1, "?": UNLABELLED}
    values = [*map(single_label, ["yes", "unsure", "?", NO_CLASS_FITS]), rejection("no")]
    counts = SingleLabelScheme().name_counts(dict.fromkeys(values, 10))
    assert classes_from_labels(counts, {}, file="f", label_names=None) == ["unsure", "yes"]
    assert NameMatcher(MOOD, {}, "f").match_predictions(["positive", "unsure"]).labels["unsure"] == UNKNOWN


@pytest.mark.parametrize(("written", "label_map"), [("Positive", {}), ("1", {}), ("good", {"good": "positive"})])
def test_a_rejected_label_is_matched_as_an_accepted_one_is(written, label_map):
    def read(labels, classes):
        meanings = match(dict.fromkeys(map(rejection, labels), 10), classes, label_map).meanings
        return [(meaning.label, meaning.rejected) for meaning in meanings.values()]

    assert read([written, "other"], [*MOOD, "mixed"]) == [(UNLABELLED, 1), (UNLABELLED, UNLABELLED)]
    assert read([written], MOOD) == [(0, UNLABELLED)]


@pytest.mark.parametrize("written", [NO_CLASS_FITS, "No class fits"])
def test_no_class_fits_is_an_error_and_never_a_misspelling(written):
    assert resolve({written: 90, "1": 10}, MOOD).labels == {written: UNKNOWN, "1": 1}
    with refused("unknown_labels") as refusal:
        resolve({written: 90, "good": 10}, MOOD, predictions=lambda: (["good", written], np.array([1, 0])))
    assert refusal.value.values["rows"] == refusal.value.values["labelled"] == 10
    assert offered(refusal) == [{"good": "positive"}]


def test_a_full_stop_after_a_name_is_passed_over_unless_it_tells_two_classes_apart():
    index = NameIndex(["refund", "etc.", "misc", "misc."])
    assert [index.find(each) for each in ("Refund.", "etc", "misc", "misc.", "refund...")] == [0, 1, 2, 3, None]
