"""A classifier that logs only its answers gets the whole audit, and every figure of it is the answers' own."""

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.records.rows import UNKNOWN
from auditor.data.columns.answers import AnswerIndex, as_answers, as_confidences, confidence_scales
from support.tickets import REFUSAL, answered
from support.tiny_models import tiny_checkpoint
from support.worlds import checks, command, refused


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    encoder = tiny_checkpoint(tmp_path_factory.mktemp("encoder"), head=False)
    return {"encoder": encoder, "answer_column": "said", "confidence_column": "sure"}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, options):
    return auditor.calibrate(answered(1600, 1), out=tmp_path_factory.mktemp("answers") / "baseline", **options)


def test_the_figures_are_those_of_the_logged_answers(audit, here):
    (month := answered(800, 2)).write_parquet("month.parquet")
    result = audit("month.parquet", require="precision[money]>=50%")
    money, rows = month.filter(said="money"), pl.read_parquet(result.folder / "rows.parquet")
    assert result.verdict == "pass" and rows["predicted"].to_list() == month["said"].to_list()
    assert result.accuracy == pytest.approx((month["said"] == month["label"]).mean())
    assert result.requirements[0].estimate == pytest.approx((money["label"] == "money").mean())
    assert next(each for each in result.classes if each.label == "money").predicted_share == money.height / 800
    assert result.counts.unknown_answers == (month["said"] == REFUSAL).sum() > 0
    assert (
        sum(cell.rows for cell in result.confusion if cell.predicted == "(no class)") == result.counts.unknown_answers
    )
    assert (result.auc, result.calibration_error, result.reliability) == (None, None, None)
    assert result.predictors[0].coverage == pytest.approx(0.9, abs=0.04) and result.predictors[2].coverage > 0.86
    page = (result.folder / "report.html").read_text()
    assert REFUSAL in page and "computed by this audit" in page and "Answers that match no class" in page
    assert command("verify", result.folder).out.startswith("VERIFIED")
    assert REFUSAL in command("explain", result.folder, month["said"].index_of(REFUSAL), "--row").out


def test_more_wrong_answers_fail_and_refusals_are_blamed_on_the_classifier(audit):
    assert audit(answered(800, 3, wrong=0.35)).verdict == "fail"
    result = audit(answered(800, 3, refused=0.3))
    assert result.verdict == "fail" and ("unknown_answers",) in checks(result) and result.stories[0].cause == "model"
    assert not any("retrain" in story.action.lower() for story in result.stories if "match no class" in story.why)


def test_a_file_of_answers_can_be_audited_against_itself_and_redacted(here, options):
    month = answered(600, 4)
    result = auditor.audit(month, no_pdf=True, redact=True, **options)
    assert result.mode == "folds" and result.accuracy == pytest.approx((month["said"] == month["label"]).mean())
    tables = [pl.read_parquet(path).write_json() for path in result.folder.rglob("*.parquet")]
    texts = [path.read_text() for path in result.folder.iterdir() if path.suffix in (".json", ".html", ".md", ".xml")]
    assert not any("secret" in text for text in tables + texts)


def test_rows_are_chosen_for_labelling_by_the_answers(baseline, here):
    answered(2000, 5).drop("label").write_parquet("month.parquet")
    done = command(
        "sample", "month.parquet", "--baseline", baseline, "--require", "precision[film]>=70%", "--out", "s.csv"
    )
    drawn = pl.read_csv("s.csv").join(answered(2000, 5).with_row_index("id").cast({"id": pl.Int64}), on="id")
    assert done.status == 0 and (drawn["said"] == "film").mean() > 0.5


def test_what_does_not_fit_the_baseline_is_refused(audit, options, here):
    with refused("logged_form_differs") as caught:
        audit(answered(100, 2).with_columns(pl.col("sure") * 100))
    assert caught.value.values == {"form": "confidences over 1", "expected": "confidences from 0 to 1"}
    with refused("logged_form_differs") as caught:
        audit(answered(100, 2).with_columns(sure=pl.lit(None, pl.Float64)))
    assert caught.value.values["form"] == "no confidence in its first rows"
    with refused("source_differs_from_baseline"):
        audit(answered(100, 2), logits_column="sure")
    with refused("answers_match_no_class") as caught:
        auditor.calibrate(answered(200, 1).with_columns(said="Not " + pl.col("said")), **options)
    assert caught.value.values["answers"].values[0].startswith("Not ")


@pytest.mark.parametrize(("scale", "strays"), [(1, [90.0, 1.5, 2.0]), (100, [0.9, 1.0, 900.0])])
def test_no_row_is_automated_without_a_confidence_on_the_baselines_scale(options, here, scale, strays):
    def logged(rows, seed):
        return answered(rows, seed, wrong=0.03).with_columns(pl.col("sure") * scale)

    baseline = auditor.calibrate(logged(1200, 1), max_error=0.1, **options)
    month, unread = logged(400, 2), [*strays, None, np.nan, np.inf] * 10
    usual = auditor.load(baseline).predict(month)["automate"]
    month = month.with_columns(sure=month["sure"].scatter(range(340, 400), pl.Series(unread, dtype=pl.Float64)))
    automate = auditor.load(baseline).predict(month)["automate"]
    assert usual[340:].mean() > 0.8 and not automate[340:].any() and automate[:340].equals(usual[:340])
    assert not auditor.load(baseline).predict(month[343])["automate"].any()
    result = auditor.audit(month, baseline=baseline, no_pdf=True)
    assert pl.read_parquet(result.folder / "rows.parquet")["automate"].equals(automate)
    assert any('column "sure" is empty or leaves the scale' in note for note in result.notes)


def test_answers_and_confidences_as_they_are_written():
    written = ["Refund", ' "refund". ', "[{'label': 'a', 'score': 0.1}", "money back", "1", "It is a refund", None]
    index = AnswerIndex(["billing", "refund"], {"money back": "refund"}, numbered=["refund", "billing"])
    assert index(as_answers(pl.Series(written)))[0].tolist() == [1, 1, UNKNOWN, 1, 0, UNKNOWN, UNKNOWN]
    stated = as_confidences(pl.Series(["85%", "0,5", "High", None, "null"]))
    assert stated == pytest.approx([0.85, 0.5, 0.7, np.nan, np.nan], nan_ok=True)


def test_one_low_confidence_does_not_pass_for_another_scale():
    assert "confidences over 1" in confidence_scales(np.ones(1))
    assert confidence_scales(np.ones(50)) == ["confidences from 0 to 1"]


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("**refund**", "refund"),
        ('{"label": "refund", "confidence": 0.9}', "refund"),
        ('```json\n{"category": "Billing"}\n```', "billing"),
        ("<answer>refund</answer>", "refund"),
        ("<think>It may be billing.</think>\n\nrefund", "refund"),
        ("<think>It may be billing", None),
        ("billing or refund", None),
        ("not refund", None),
        ('{"a": "billing", "b": "refund"}', None),
    ],
)
def test_an_answer_that_names_exactly_one_class_is_that_class(answer, read):
    classes = ["billing", "refund"]
    found, unwrapped = AnswerIndex(classes, {}, classes)(as_answers(pl.Series([answer, "billing"]), as_written=True))
    assert (found[0], unwrapped.tolist()) == (classes.index(read) if read else UNKNOWN, [bool(read), False])


def test_wrapped_answers_are_counted_and_unread_ones_lead_the_verdict(audit):
    month = answered(800, 2, refused=0)
    plain, wrapped = audit(month), audit(month.with_columns(said="<b>" + pl.col("said") + "</b>"), out="wrapped")
    assert (wrapped.accuracy, wrapped.counts.unwrapped_answers) == (plain.accuracy, 800)
    assert "were read as the one class that they name" in (wrapped.folder / "report.html").read_text()
    unread = audit(answered(800, 2, refused=0.3), out="unread", require="accuracy>=80%")
    opening = (unread.folder / "summary.md").read_text().partition("###")[0]
    assert unread.verdict == "fail" and "no class" in opening and "train" not in opening


@pytest.mark.parametrize("redacted_first", [True, False])
def test_a_comparison_with_one_redacted_audit_withholds_the_others_answers_and_labels(baseline, here, redacted_first):
    rows, index = answered(300, 3), pl.int_range(pl.len())
    rows = rows.with_columns(label=pl.when(index == 7).then(pl.lit("a secret that was pasted in")).otherwise("label"))
    audits = [
        auditor.audit(rows, baseline=baseline, out=f"audit-{redact}", redact=redact, no_pdf=True)
        for redact in (redacted_first, not redacted_first)
    ]
    comparison = auditor.compare(*audits, out="comparison", no_pdf=True)
    assert (rows["said"] == REFUSAL).any() and pl.read_parquet("comparison/flipped.parquet").is_empty()
    assert "secret" not in (comparison.folder / "comparison.json").read_text()
