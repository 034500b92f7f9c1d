"""Scores as programs log them: every form gives the logits that a plain list gives."""

import json
import shlex

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, log_softmax, softmax

import auditor
from auditor.core.messages import InputError
from auditor.core.settings import Columns
from auditor.data.files.dataset import open_dataset
from support.worlds import CLASSES, clean, command, read_whole, refused

NAMES = ["refund", "billing", "outage"]
LOGITS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32) * 2
ROWS = softmax(LOGITS.astype(float), axis=1).tolist()


def ranked(row):
    return sorted(zip(NAMES, row, strict=True), key=lambda pair: -pair[1])


def results(row, name="label", score="score"):
    return [{name: label, score: p} for label, p in ranked(row)]


def read(source, **options):
    dataset = open_dataset(source, Columns(**{"logits_column": "p", "classes": NAMES, "label_column": "", **options}))
    return log_softmax(read_whole(dataset).logits, axis=1)


def saved(tmp_path, cells, ending):
    path = tmp_path / f"data.{ending}"
    if ending == "jsonl":
        path.write_text("".join(json.dumps({"p": cell}) + "\n" for cell in cells))
    elif ending == "csv":
        pl.DataFrame({"n": range(len(cells)), "p": map(str, cells)}).write_csv(path)
    else:
        pq.write_table(pa.table({"p": cells}), path)
    return path


STORED = {
    "a pipeline's list": results,
    "a batch of one": lambda row: [results(row)],
    "Rasa's ranking": lambda row: results(row, "name", "confidence"),
    "a map": lambda row: dict(ranked(row)),
    "a zero-shot result": lambda row: {
        "sequence": "text",
        "labels": [label for label, _ in ranked(row)],
        "scores": [p for _, p in ranked(row)],
    },
    "numbered names": lambda row: [{"label": f"LABEL_{at}", "score": row[at]} for at in (2, 0, 1)],
    "another case": lambda row: {label.upper(): p for label, p in ranked(row)},
    "all but the least": lambda row: results(row)[:2],
    "Spark's dense vector": lambda row: {"type": 1, "size": None, "indices": None, "values": row},
    "Spark's sparse vector": lambda row: {"type": 0, "size": 3, "indices": [2, 1, 0], "values": row[::-1]},
    "a nested vector": lambda row: [row],
}
PRINTED = {
    "numpy scalars": lambda row: list(np.float32(row)),
    "a numpy array": lambda row: repr(np.float32(row)),
    "a wrapped array": lambda row: np.array2string(np.array([row]), max_line_width=20, precision=12),
    "a tensor": lambda row: f"tensor({[row]}, device='cuda:0', grad_fn=<SoftmaxBackward0>)",
    "scalar tensors": lambda row: "[" + ", ".join(f"tensor({p}, dtype=torch.float64)" for p in row) + "]",
    "Postgres": lambda row: "{" + ",".join(map(str, row)) + "}",
    "DenseVector": lambda row: f"DenseVector({row})",
    "a sparse vector": lambda row: f"(3,[0,1,2],{row})",
    "pairs": ranked,
    "a map of numpy scalars": lambda row: {label: np.float64(p) for label, p in ranked(row)},
}


@pytest.mark.parametrize(
    ("form", "ending"),
    [
        *((form, ending) for form in STORED for ending in ("jsonl", "csv", "parquet")),
        *((form, "csv") for form in PRINTED),
    ],
)
def test_every_form_gives_the_same_logits(tmp_path, form, ending):
    cells = [(STORED | PRINTED)[form](row) for row in ROWS]
    assert read(saved(tmp_path, cells, ending)) == pytest.approx(log_softmax(LOGITS, axis=1), abs=2e-3)


def test_an_arrow_map_and_pairs_in_json_are_matched_by_name(tmp_path):
    cells = pa.array(map(ranked, ROWS), pa.map_(pa.string(), pa.float64()))
    for source in (pa.table({"p": cells}), saved(tmp_path, list(map(ranked, ROWS)), "jsonl")):
        assert read(source) == pytest.approx(log_softmax(LOGITS, axis=1), abs=1e-4)


@pytest.mark.parametrize("option", ["p_billing,p_outage,p_refund", "p_*", "P Outage, p_refund,p_billing"])
def test_a_column_for_each_class_is_matched_by_name_in_any_order(tmp_path, option):
    columns = {
        f"p_{name}": [f"{row[NAMES.index(name)]:.7f}".replace(".", ",") for row in ROWS] for name in sorted(NAMES)
    }
    pl.DataFrame(columns).write_csv(tmp_path / "data.csv", separator=";")
    assert read(tmp_path / "data.csv", logits_column=option) == pytest.approx(log_softmax(LOGITS, axis=1), abs=1e-2)


def test_numbered_columns_go_by_their_numbers_and_unnamed_ones_by_their_order():
    wide = np.random.default_rng(1).normal(size=(5, 12)).astype(np.float32)
    numbered = pl.DataFrame({f"z{at}": wide[:, at] for at in sorted(range(12), key=str)})
    assert read(numbered, logits_column="z*", classes=list("abcdefghijkl")) == pytest.approx(
        log_softmax(wide, axis=1), abs=1e-5
    )
    unnamed = pl.DataFrame(LOGITS, ["x", "y", "z"])
    assert read(unnamed, logits_column="z,y,x") == pytest.approx(log_softmax(LOGITS[:, ::-1], axis=1), abs=1e-5)
    with refused("score_columns_out_of_order"):
        read(pl.DataFrame(LOGITS, ["billing", "refund", "z"]), logits_column="billing,refund,z")
    with refused("score_columns_out_of_order"):
        read(pl.DataFrame(LOGITS, ["p_outages", "p_bill", "p_refunds"]), logits_column="p_*")


def test_a_baseline_freezes_what_its_single_score_is(here):
    draw = np.random.default_rng(0)
    logits = draw.normal(0, 3, 400)
    rows = pl.DataFrame({"z": logits, "label": (logits + draw.logistic(size=400) > 0).astype(int)})
    for name, scores, batch, answer in (("logit", logits, [0.2], "1"), ("p", expit(logits), [0.9] * 30, "1")):
        baseline = auditor.calibrate(rows.with_columns(z=scores), logits_column="z", classes="0,1", out=name)
        assert set(auditor.load(baseline).predict(pl.DataFrame({"z": batch}))["predicted"]) == {answer}
    for name, batch in (("logit", expit(logits)), ("p", [-2.0])):
        with refused("not_stated_scale"):
            auditor.load(name).predict(pl.DataFrame({"z": batch}))


def test_one_score_is_the_second_class_and_a_single_result_names_its_own():
    p = np.linspace(0.02, 0.98, 30)
    single = [{"label": "b" if each > 0.5 else "a", "score": max(each, 1 - each)} for each in p]
    for column in (p, np.log(p / (1 - p)), [f"{each:.4f}".replace(".", ",") for each in p], single):
        assert np.exp(read(pl.DataFrame({"p": column}), classes="a,b"))[:, 1] == pytest.approx(p, abs=1e-4)


@pytest.mark.parametrize(
    ("cells", "kind", "row_text"),
    [
        (np.linspace(0.5, 1, 30), "scores_are_confidences", {}),
        (np.arange(30) % 2, "scores_are_classes", {}),
        (np.linspace(3, 97, 30), "scores_are_percentages", {}),
        (["[0.1 0.2 ... 0.7]"], "shortened_vector", {}),
        (["[1, 2, 3]", "[1, two, 3]"], "not_a_number", {"cell": "'[1, two, 3]'", "word": "two"}),
        (["[[1, 2], [3, 4]]"], "not_a_number", {}),
        (["(900000000,[0],[1.0])"], "bad_sparse_vector", {}),
        ([{"refund": 0.5, "billing": 0.2, "other": 0.3}], "unknown_scored_class", {"name": "other"}),
        ([[{"label": "refund", "score": 4.2}]], "incomplete_logits", {}),
    ],
)
def test_what_is_no_set_of_scores_is_refused_for_its_true_cause(cells, kind, row_text):
    with refused(kind) as caught:
        read(pl.DataFrame({"p": cells}))
    assert {key: caught.value.values[key].values[0] for key in row_text} == row_text


def test_records_without_scores_have_their_fields_offered():
    with refused("not_vectors") as caught:
        read(pl.DataFrame({"p": [{"id": "a", "inner": [1.0]}]}))
    assert caught.value.values["remedy"].values["fields"].values == ["p.id", "p.inner"]


def named(frame, best=None):
    rows = softmax(frame["logits"].to_numpy().astype(float), axis=1)
    cells = [[{"label": CLASSES[at], "score": row[at]} for at in np.argsort(-row)[:best]] for row in rows]
    return frame.select("id", "text", "label", logits=pl.Series(cells))


@pytest.mark.slow
def test_named_scores_need_no_classes_and_fit_a_baseline_of_plain_lists(here):
    month = clean(300, 5)
    named(month).write_parquet("month.parquet")
    plain = auditor.calibrate(clean(600, 1), logits_column="logits", classes=CLASSES)
    audits = [
        auditor.audit("month.parquet", baseline=plain, no_pdf=True),
        auditor.audit("month.parquet", calibration=named(clean(600, 1)), logits_column="logits", no_pdf=True),
    ]
    expected = np.array(CLASSES)[month["logits"].to_numpy().argmax(axis=1)].tolist()
    for each in audits:
        assert pl.read_parquet(each.folder / "rows.parquet")["predicted"].to_list() == expected
        assert command("verify", each.folder).out.startswith("VERIFIED")
    with pytest.raises(InputError, match="only the best 2 of a row's scores, but the baseline has a score for every"):
        auditor.audit(named(month, 2), baseline=plain, no_pdf=True)


def test_sorted_scores_are_refused_and_a_model_that_collapsed_is_not(audit):
    month = clean(200, 5)
    with refused("sorted_scores") as caught:
        audit(month.with_columns(logits=-np.sort(-month["logits"].to_numpy())))
    assert caught.value.values["order"] == "fall"
    assert audit(month.with_columns(logits=month["logits"].to_numpy() + 99 * np.eye(6)[0])).verdict == "fail"


def pasted(refusal):
    return command(*shlex.split(refusal.err.splitlines()[-1])[1:])


@pytest.mark.parametrize("order", [[1, 0, 2, 3, 4, 5], [0, 1, 3, 4, 2, 5], [5, 0, 1, 2, 3, 4], None])
def test_a_wrong_or_missing_order_of_classes_gets_the_command_with_the_right_one(here, order):
    clean(600, 1).write_parquet("rows.parquet")
    classes = ["--classes", ",".join(CLASSES[at] for at in order)] if order else []
    refusal = command("calibrate", *classes, "--calibration", "rows.parquet", "--logits-column", "logits")
    assert refusal.status == 2 and refusal.err.endswith(f"--classes {','.join(CLASSES)}\n")
    assert pasted(refusal).status == 0


def test_an_owner_can_vouch_for_two_classes_that_the_model_exchanges(here):
    options = {"logits_column": "logits", "classes": [CLASSES[1], CLASSES[0], *CLASSES[2:]]}
    with pytest.raises(InputError, match="""cards", "billing" look exchanged.* label_map={'cards': 'cards', """):
        auditor.calibrate(clean(600, 1), **options)
    assert auditor.calibrate(clean(600, 1), label_map={"cards": "cards"}, **options).exists()
