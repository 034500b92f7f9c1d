"""A statement's report, in Chromium and as a PDF."""

import polars as pl
import pytest
from sklearn.metrics import f1_score

import auditor
from auditor.report.statement import summary, write_statement
from support.audits import HOSTILE, MULTILINGUAL, audited, class_names, pdf_pages
from support.pages import PHONE, filled_shares, layout_faults, leading_number, opened, table_rows
from support.rechecks import mislabelled, recheck
from support.worlds import CLASSES, LOGGED, TAGS, as_table, clean, swapped, tagged

pytestmark = pytest.mark.tools
REASON = "New <b>products came in"


@pytest.fixture(scope="module")
def audits(baseline, tmp_path_factory):
    """February is bad, March is missing, April has a new baseline, and May has no labels."""
    folder = tmp_path_factory.mktemp("months")
    renewed = auditor.calibrate(clean(900, 7), supersedes=baseline, reason=REASON, out=folder / "renewed", **LOGGED)
    months = {
        "2026-01": (clean(500, 11), baseline),
        "2026-02": (swapped(600, 12), baseline),
        "2026-04": (clean(700, 14), renewed),
        "2026-05": (clean(300, 15).drop("label"), renewed),
    }
    return [
        auditor.audit(rows, baseline=approved, period=period, out=folder / period, no_pdf=True)
        for period, (rows, approved) in months.items()
    ]


@pytest.fixture(scope="module")
def with_gap(audits, tmp_path_factory):
    rules = ["recall[cards]>=90%", "accuracy>=85%"]
    return auditor.pool(audits, require=rules, out=tmp_path_factory.mktemp("gap") / "statement")


@pytest.fixture(scope="module")
def rows(audits):
    months = [pl.read_parquet(audit.folder / "rows.parquet") for audit in audits[:3]]
    return [month.select("label", "prediction_set", right=pl.col("label") == pl.col("predicted")) for month in months]


@pytest.fixture
def page(browser, with_gap):
    return opened(browser, with_gap)


def test_each_reason_has_its_own_line_and_action_on_the_page_and_in_the_terminal(page, with_gap):
    lines = page.locator(".verdict .line")
    actions, texts = lines.locator(".action").all_inner_texts(), lines.all_inner_texts()
    assert with_gap.verdict == "fail" and len(set(actions)) == len(actions) == 3
    assert "recall of cards" in texts[0] and "2026-02" in texts[1] and "2026-03" in texts[2] and "2026-05" in texts[2]
    printed = " ".join(summary(with_gap).replace("`", "").split())
    assert printed.startswith("FAIL") and all(action in printed for action in actions) and REASON in printed


def test_a_requirement_has_its_labels_and_its_chart_has_its_values(page, rows):
    cards = [month.filter(label="cards")["right"] for month in rows]
    pooled, by_period = table_rows(page, "table.rules")[0], table_rows(page, "table.by-period")[0]
    assert leading_number(pooled["n"]) == sum(map(len, cards)) and page.locator("#over-time svg").count() == 2
    for period, right in zip(("2026-01", "2026-02", "2026-04"), cards, strict=True):
        assert leading_number(by_period[period]) == pytest.approx(100 * right.mean(), abs=0.051)
        assert by_period[period].endswith(f"n = {len(right)}")
    assert by_period["2026-05"] == "left out"


def test_the_gaps_and_the_reason_for_the_renewal_are_on_the_signed_pages(page, with_gap):
    periods = {row["Period"][:7]: row for row in table_rows(page, "#timeline + table")}
    assert list(periods) == [f"2026-0{month}" for month in range(1, 6)]
    assert periods["2026-03"]["Its own audit"] == "No audit" and "no labels" in periods["2026-05"]["Period"]
    (renewal,) = table_rows(page, "#renewed table")
    assert renewal["Why the baseline was renewed"] == f"Renewed from 2026-04: {REASON}."
    assert REASON in " ".join(pdf_pages(with_gap)[:2])


def test_coverage_is_shown_for_every_class_with_its_predictor_and_its_labels(page, rows):
    together, listed = pl.concat(rows), {row["Class"]: row for row in table_rows(page, "#weakest table")}
    for name in CLASSES:
        covered = together.filter(label=name)["prediction_set"].list.contains(name)
        assert leading_number(listed[name]["Coverage"]) == pytest.approx(100 * covered.mean(), abs=0.051)
        assert leading_number(listed[name]["Labels"]) == len(covered)
    assert "knn/pooled" in page.locator("#coverage-panel h3").inner_text()


def test_one_name_has_one_number(page, rows):
    accuracy, rule = table_rows(page, "#key-figures table")[0], table_rows(page, "table.rules")[1]
    assert [accuracy[title] for title in ("Estimate", "Bounds", "n")] == [rule["Estimate"], rule["Bounds"], "1,800"]
    assert leading_number(rule["Estimate"]) == pytest.approx(100 * pl.concat(rows)["right"].mean(), abs=0.051)


def test_there_are_no_tiles_and_no_absolute_paths(page, audits):
    assert not page.locator(".headline").count()
    assert str(audits[0].folder.parent) not in page.locator("main").inner_text()


@pytest.mark.parametrize("months", [slice(0, 1), slice(3, 4)], ids=["labels", "no labels"])
def test_a_statement_without_requirements_does_not_endorse_the_model(browser, audits, tmp_path, months):
    page = opened(browser, auditor.pool(audits[months], out=tmp_path / "statement", no_pdf=True))
    verdict = page.locator(".verdict").inner_text()
    assert "does not say that the model is good enough" in verdict and "stay in use" not in verdict
    assert not layout_faults(page)


@pytest.fixture(scope="module")
def multi_label(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    options = {"logits_column": "scores", "threshold": [0.4, "threat=0.999999"], "require": "f1>=95%"}
    approved = auditor.calibrate(tagged(900, 2), out=folder / "baseline", **options)
    options = {"baseline": approved, "no_pdf": True}
    audits = [auditor.audit(tagged(400, n), period=f"2026-Q{n - 2}", out=folder / str(n), **options) for n in (3, 4)]
    return auditor.pool(audits, out=folder / "statement")


def test_a_multi_label_statement_names_the_exact_match_and_what_is_never_predicted(browser, multi_label):
    page = opened(browser, multi_label)
    rows = pl.concat(pl.read_parquet(f"{period.audit.path}/rows.parquet") for period in multi_label.periods)
    labels, predictions = as_table(rows["label"]), as_table(rows["predicted"])
    figures = {row["Figure"]: leading_number(row["Estimate"]) for row in table_rows(page, "#key-figures table")}
    exact = 100 * (labels == predictions).all(axis=1).mean()
    assert figures["Accuracy (exact match)"] == pytest.approx(exact, abs=0.051)
    assert f"never predicts 1 of the {len(TAGS)} classes: threat" in page.locator(".cover").inner_text()
    micro = pl.read_csv(multi_label.folder / "figures.csv").filter(
        pl.col("class").is_null(), period="(all)", metric="f1"
    )
    assert micro["estimate"].item() == pytest.approx(f1_score(labels, predictions, average="micro"), abs=1e-6)


@pytest.fixture(scope="module")
def mixed(baseline, tmp_path_factory):
    """Two months with wrong labels. The first was audited before its recheck and after it."""
    folder, options = tmp_path_factory.mktemp("mixed"), {"baseline": baseline, "no_pdf": True}
    months = {f"2026-0{month}": mislabelled(clean(600, 30 + month), 0.2, month) for month in (1, 2)}
    audits = [auditor.audit(rows, period=name, out=folder / name, **options) for name, rows in months.items()]
    options |= {"labels": [recheck(audits[0], clean(600, 31), 200)], "period": "2026-01", "out": folder / "rechecked"}
    audits.append(auditor.audit(months["2026-01"], **options))
    return auditor.pool(audits, require=["recall[*]>=85%", "label_error<=5%"], out=folder / "statement")


def test_the_signed_pages_say_which_periods_were_rechecked_and_what_those_give(browser, mixed):
    signed, page = " ".join(pdf_pages(mixed)[:2]), opened(browser, mixed)
    assert "trusted labels: 2026-01" in signed and "first labels: 2026-02" in signed and "earlier failure" in signed
    alone = table_rows(page, "#key-figures table")[0]["Rechecked periods alone"]
    assert leading_number(alone) == pytest.approx(100 * mixed.periods[0].accuracy.estimate, abs=0.051)


@pytest.fixture(scope="module")
def crowded(with_gap, tmp_path_factory):
    """A real statement of 300 classes and 50 rules, with the periods of the small one repeated to make 36."""
    folder = tmp_path_factory.mktemp("crowded")
    long_names = [f"{'support/payments/cards/' * 5}{end}" for end in ("lost", "late")]
    classes = class_names(300, [*long_names, *MULTILINGUAL, *HOSTILE[:2]])
    rules = [f"{metric}[{name}]>=80%" for name in classes[:25] for metric in ("recall", "f1")]
    audit = audited(folder, classes, swapped=8, sizes=16, require=rules)
    one = auditor.pool(audit, out=folder / "statement", no_pdf=True)
    periods = [
        period.model_copy(update={"period": f"{MULTILINGUAL[1]} tickets {at}", "decisions": f"{period.decisions} {at}"})
        for at, period in enumerate(with_gap.periods * 9)
    ]
    longer = {
        "periods": periods,
        "requirements": [
            each.model_copy(update={"trend": each.trend * 36, "trend_ranges": each.trend_ranges * 36})
            for each in one.requirements
        ],
        "trend_rows": {name: rows * 36 for name, rows in one.trend_rows.items()},
        **{field: getattr(one, field) + getattr(with_gap, field) for field in ("reasons", "gaps")},
        "notes": with_gap.notes * 9,
    }
    write_statement(statement := one.model_copy(update=longer), one.folder, pdf=True)
    return statement


def test_all_that_the_signed_pages_leave_out_can_be_reached(browser, crowded):
    page = opened(browser, crowded)
    signed = page.locator(".cover").inner_text()
    totals = {"classes": (300, "classes"), "requirements": (50, "requirements"), "periods": (45, "periods")}
    for anchor, (total, noun) in totals.items():
        assert len(table_rows(page, f"#{anchor} table")) == total and f"of {total} {noun}" in signed
    assert page.locator("#by-period thead th.number").count() == 36


@pytest.mark.parametrize("name", ["with_gap", "crowded", "multi_label", "mixed"])
def test_two_pages_say_it_all_and_nothing_is_cut_off(browser, request, name):
    statement = request.getfixturevalue(name)
    signed = " ".join(pdf_pages(statement)[:2])
    assert all(part in signed for part in ("Conformal", "Key figures", "Coverage by class", "not detect", "Signature"))
    assert min(filled_shares(statement)[:-1]) > 0.5
    for options in ({}, {"viewport": PHONE}):
        page = opened(browser, statement, **options)
        assert not layout_faults(page) and page.title() != "owned"
        assert page.locator(".verdict .line").count() == len(statement.reasons)
