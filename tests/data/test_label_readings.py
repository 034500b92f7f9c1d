"""Each label cell is read rightly, or the command asks and each reading works. The texts are model-written."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import precision_score

import auditor
from support.tiny_models import TEXTS, tiny_checkpoint
from support.tool_exports import saved, studio_row
from support.worlds import CLASSES, as_table, clean, command, offered, payments, tagged

NAMES = ["hate", "spam", "threat"]
ROWS = tagged(240, 7, names=NAMES, shares=np.full(3, 0.3), apart=1.5)
TRUTH, BARE = as_table(ROWS["labels"], NAMES), ROWS.select("id", "text", "scores")
PREDICTED = ROWS["scores"].struct.unnest().to_numpy() >= 0.5
HAS_NONE = ~TRUTH.any(axis=1)
RUN = ["run", "rows.parquet", "--no-pdf", "--out", "audit"]
NUMBERS = ["--logits-column", "logits", "--classes", ",".join(CLASSES)]

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags") / "baseline"
    auditor.calibrate(
        tagged(600, 1, names=NAMES, shares=np.full(3, 0.3), apart=1.5), logits_column="scores", out=folder
    )
    return folder


@pytest.fixture(params=["own columns", "joined sheet"])
def run_with(request, tags):
    """Audit the rows with these label columns, and return what the command did."""

    def run(columns, *options):
        if request.param == "own columns":
            BARE.hstack(columns).write_parquet("rows.parquet")
            return command(*RUN, "--baseline", tags, *options)
        BARE.write_parquet("rows.parquet")
        BARE.select("id").hstack(columns).write_csv("sheet.csv")
        return command(*RUN, "--baseline", tags, "--labels", "sheet.csv", *options)

    return run


def audited(done):
    """Return the row table of an audit that must not have been refused."""
    assert done.status in (0, 1, 4), done.err
    return pl.read_parquet("audit/rows.parquet")


def result():
    with open("audit/result.json") as file:
        return json.load(file)


def marks(yes, no):
    return np.where(TRUTH, yes, no).astype(object)


def columns(cells, **more):
    table = pl.DataFrame(dict(zip(NAMES, cells.T.tolist(), strict=True)) | more, strict=False)
    return table.select(pl.all().cast(pl.String).replace("", None))


def assert_truth(done):
    rows = audited(done)
    assert (as_table(rows["label"], NAMES) == TRUTH).all() and not rows["label"].null_count()
    assert "open_labels" not in rows or not rows["open_labels"].list.len().any()
    assert result()["micro"]["precision"] == pytest.approx(precision_score(TRUTH, PREDICTED, average="micro"))


def with_rows_of_none(cells, mark):
    cells[HAS_NONE] = mark
    return cells


COMPLETE = {
    "1 or blank, and rows of 0": columns(with_rows_of_none(marks("1", ""), "0")),
    "ticks and crosses": columns(marks("✓", "✗")),
    "as numpy saves them": columns(marks("1.000e+00", "0.000e+00")),
    "emoji": columns(marks("✔️", "❌")),
    "1 and a multiplication sign": columns(marks("1", "×")),
    "check boxes": columns(marks("☒", "☐")),
    "0 and 1, or only none": columns(with_rows_of_none(marks("1", "0"), ""), none=np.where(HAS_NONE, "1", "")),
    "1 or blank, and none as 0 or 1": columns(marks("1", ""), none=np.where(HAS_NONE, "1", "0")),
}


@pytest.mark.parametrize("form", COMPLETE)
def test_complete_marks_give_the_true_labels(form, run_with):
    assert_truth(run_with(COMPLETE[form]))


@pytest.mark.parametrize(
    ("yes", "no", "unanswered"),
    [("1", "0", "?"), ("1", "0", ""), ("x", "0", ""), ("✓", "✗", ""), ("1", "0", "-1"), ("yes", "no", "Not sure")],
)
def test_an_unanswered_cell_is_open(yes, no, unanswered, run_with):
    cells, left_open = marks(yes, no), np.zeros_like(TRUTH)
    left_open[::5, 0] = True
    cells[left_open] = unanswered
    rows = audited(run_with(columns(cells)))
    assert (as_table(rows["open_labels"], NAMES) == left_open).all()
    assert (as_table(rows["label"], NAMES) == (TRUTH & ~left_open)).all()


@pytest.mark.parametrize("spell", [list, json.dumps, repr])
def test_a_null_in_a_list_of_zeros_and_ones_is_open(spell, tags):
    cells = [[None if index % 5 == 0 else row[0], *row[1:]] for index, row in enumerate(TRUTH.astype(int).tolist())]
    BARE.with_columns(labels=pl.Series(list(map(spell, cells)))).write_parquet("rows.parquet")
    rows = audited(command(*RUN, "--baseline", tags))
    assert rows["open_labels"].to_list() == [["hate"] if row[0] is None else [] for row in cells]
    assert (as_table(rows["label"], NAMES) == (np.array(cells) == 1)).all()


@pytest.mark.parametrize(("mark", "is_missing"), [("?", True), ("-1", False)])
def test_a_row_of_question_marks_is_missing_and_one_of_minus_ones_is_unlabelled(mark, is_missing, tags):
    cells = marks("1", "0")
    cells[:20] = mark
    BARE.hstack(columns(cells)).write_parquet("rows.parquet")
    rows = audited(command(*RUN, "--baseline", tags))
    assert rows["label"].is_null().arg_true().to_list() == list(range(20))
    assert rows["label_missing"].sum() == (20 if is_missing else 0)


def test_a_question_mark_beside_typed_names_makes_the_row_missing(run_with):
    typed = ["spam, ?"] * 20 + [", ".join(row) or "none" for row in ROWS["labels"][20:]]
    assert audited(run_with(pl.DataFrame({"label": typed})))["label_missing"].arg_true().to_list() == list(range(20))


@pytest.mark.parametrize(("yes", "no"), [("✗", ""), ("❌", "0"), ("✓", "x"), ("1", "-1")])
def test_marks_that_can_be_read_in_two_ways_are_refused(yes, no, run_with):
    refusal = run_with(columns(marks(yes, no), none=np.where(HAS_NONE, yes, no)))
    assert refusal.kind == "ambiguous_mark" and "in row" in refusal.err


def test_shares_of_votes_for_each_label_take_a_threshold(run_with):
    votes = np.where(TRUTH, *np.random.default_rng(0).choice([[0.5, 0.75, 1], [0, 0, 0.25]], TRUTH.shape, axis=1))
    at_least_half, over_half = offered(run_with(columns(votes)))
    assert_truth(command(*at_least_half))
    assert (as_table(audited(command(*over_half))["label"], NAMES) == (votes > 0.5)).all()


@pytest.mark.parametrize("share_of", ["fraud", "legit"])
def test_one_share_of_votes_takes_a_threshold_though_most_rows_are_unanimous(share_of):
    rows = payments(400, 1, 0.3)
    dissent = np.resize([0, 0, 0, 0.2, 1 / 3], 400)
    rows.with_columns(label=np.where(rows["label"] == share_of, 1 - dissent, dissent)).write_parquet("rows.parquet")
    (reading,) = offered(command(*RUN, "--logits-column", "score", "--classes", "legit,fraud"))
    assert audited(command(*reading))["label"].to_list() == rows["label"].to_list()


def test_one_stray_cell_neither_hides_shares_nor_makes_them(run_with):
    typed = ["0.5"] + [", ".join(row) or "none" for row in ROWS["labels"][1:]]
    assert audited(run_with(pl.DataFrame({"label": typed})))["label"][1:].to_list() == ROWS["labels"][1:].to_list()
    shares = pl.Series(["n/a", *np.resize(["0", "0", "0.2", "1"], 399)])
    payments(400, 1, 0.3).with_columns(label=shares).write_parquet("rows.parquet")
    assert offered(command(*RUN, "--logits-column", "score", "--classes", "legit,fraud"))


def test_doccanos_empty_lists_are_asked_about(tags):
    BARE.write_parquet("rows.parquet")
    examples = ROWS.select("id", "text", label="labels", Comments=[])
    saved(tags.parent / "all.jsonl", examples.to_dicts())
    no_label, untouched = offered(command(*RUN, "--baseline", tags, "--labels", tags.parent / "all.jsonl"))
    assert_truth(command(*no_label))
    assert (audited(command(*untouched))["label"].is_null().to_numpy() == HAS_NONE).all()


@pytest.mark.parametrize("name", ["studio.json", "studio.csv"])
def test_an_annotation_that_chooses_nothing_gives_no_label(name, tags, here):
    tasks = []
    for number, (text, labels) in enumerate(ROWS.select("text", "labels").rows()):
        answer = {"choices": labels} if labels[1:] else "".join(labels)
        task = studio_row(number, {"text": text}, json.dumps(answer) if labels[1:] and "csv" in name else answer)
        if number < 30:
            task |= dict.fromkeys(["label", "annotator", "annotation_id"])
        tasks.append({key: value for key, value in task.items() if key != "label" or value})
    if "csv" in name:
        pl.DataFrame(tasks, infer_schema_length=None).write_csv(name)
    else:
        saved(here / name, tasks)
    BARE.write_parquet("rows.parquet")
    rows = audited(command(*RUN, "--baseline", tags, "--labels", name))
    assert rows["label"].to_list() == [None] * 30 + ROWS["labels"][30:].to_list()


def numbered(shift):
    rows = clean(360, 1)
    numbers = rows["label"].replace_strict(CLASSES, range(len(CLASSES))).to_numpy()
    return rows.with_columns(label=numbers + shift), numbers


@pytest.mark.parametrize("shift", [-1, -2])
def test_minus_one_is_asked_about_where_it_completes_the_classes(shift):
    rows, numbers = numbered(shift)
    rows.write_parquet("rows.parquet")
    as_class, _ = offered(command(*RUN, *NUMBERS))
    assert audited(command(*as_class))["label"].to_list() == [CLASSES[number] for number in numbers]


@pytest.mark.parametrize("ignored", [-1, -100])
def test_a_negative_number_beside_all_classes_is_unlabelled(ignored):
    rows, numbers = numbered(0)
    rows.with_columns(label=np.where(np.arange(360) < 60, ignored, numbers)).write_parquet("rows.parquet")
    audited(command(*RUN, *NUMBERS))
    assert result()["accuracy"] == pytest.approx((rows["logits"].to_numpy().argmax(axis=1) == numbers)[60:].mean())


def texts(rows):
    return [f"{TEXTS[row % 4]} {TEXTS[row // 4 % 4]} {row}" for row in range(rows)]


@pytest.mark.slow
def test_minus_one_is_asked_about_where_the_labels_make_the_classes(here):
    pl.DataFrame({"text": texts(160), "label": np.resize([-1, 0, 1, 2], 160)}).write_parquet("rows.parquet")
    readings = offered(command(*RUN, "--encoder", tiny_checkpoint(here / "encoder", head=False)))
    for reading, classes in zip(readings, (["-1", "0", "1", "2"], ["0", "1", "2"]), strict=True):
        assert audited(command(*reading))["label"].count() == 40 * len(classes)
        assert [each["label"] for each in result()["classes"]] == classes


@pytest.mark.parametrize("labels", [["cards", "login", "refunds"], [0, 1, 2]])
def test_an_nli_model_on_single_texts_is_refused_without_a_mapping(labels, here):
    model = tiny_checkpoint(here / "nli", classes=("contradiction", "entailment", "neutral"))
    pl.DataFrame({"text": texts(90), "label": np.resize(labels, 90)}).write_parquet("rows.parquet")
    refusal = command(*RUN, "--model", model)
    assert offered(refusal) == [] and "--logits-column" in refusal.err


def test_a_mapping_is_offered_only_if_it_merges_nothing_and_beats_chance():
    rows = clean(360, 1).with_columns(label="my " + pl.col("label"))

    def mappings(labels):
        rows.with_columns(label=labels).write_parquet("rows.parquet")
        return offered(command(*RUN, *NUMBERS))

    assert mappings(rows["label"].shuffle(1)) == []
    assert mappings(rows["label"] + pl.Series(np.resize(["", " too"], 360))) == []
    (reading,) = mappings(rows["label"])
    assert audited(command(*reading))["label"].to_list() == clean(360, 1)["label"].to_list()


def test_rows_of_zeros_are_asked_about_if_the_scores_do_not_tell():
    kept = TRUTH.sum(axis=1) < 2
    logits = pl.Series(np.where(PREDICTED, 1.0, -1.0) * np.random.default_rng(0).uniform(0.1, 3, TRUTH.shape))
    rows = BARE.with_columns(scores=logits).hstack(columns(marks("1", "0")))
    rows.filter(kept).write_parquet("rows.parquet")
    several, best_class = offered(command(*RUN, "--logits-column", "scores", "--classes", ",".join(NAMES)))
    audited(command(*several))
    assert result()["accuracy"] == pytest.approx((PREDICTED == TRUTH).all(axis=1)[kept].mean())
    assert audited(command(*best_class))["label"].null_count() == HAS_NONE.sum()


@pytest.mark.slow
def test_independent_scores_with_one_label_in_every_row_are_asked_about():
    for seed, name in enumerate(["trusted.parquet", "rows.parquet"]):
        rows = clean(400, seed)
        probabilities = expit(rows["logits"].to_numpy() - 7)
        rows.select("text", "label", scores=pl.DataFrame(probabilities, CLASSES).to_struct()).write_parquet(name)
    readings = offered(command("calibrate", "--calibration", "trusted.parquet", "--logits-column", "scores"))
    for reading, folder in zip(readings, ("several", "one"), strict=True):
        assert command(*reading, "--out", folder).status == 0
    by_threshold = audited(command(*RUN, "--baseline", "several"))["predicted"]
    assert (as_table(by_threshold, CLASSES) == (probabilities >= 0.5)).all()
    best = audited(command(*RUN, "--baseline", "one"))["predicted"]
    assert best.to_list() == [CLASSES[index] for index in probabilities.argmax(axis=1)]
