"""Every shown row of an audit in each mode and task, against the row table and against its own neighbours."""

import re
from collections import Counter

import numpy as np
import openpyxl
import polars as pl
import pytest

import auditor
from auditor.auditing.evidence.rows import read_evidence
from auditor.commands.explain import explain
from auditor.core.records.evidence import significant
from auditor.report.capacity import PAPER_IF_PASSED, SCREEN
from auditor.report.listed_rows import ListedRows
from support.tickets import tickets
from support.tiny_models import tiny_checkpoint
from support.worlds import CLASSES, LOGGED, as_lists, as_table, clean, off_topic, swapped, tagged

SUSPECT = pl.col("flags").list.contains("suspect_label")
NO_MODEL = re.compile("the model|reference row|calibration row|trusted", re.IGNORECASE)


def faulty():
    """Swapped labels, off-topic rows, a copy of a reference row, and two twins of row 0, one under another label."""
    rows = pl.concat([swapped(400, 3), off_topic(100, 4, 0.2)]).drop("planted")
    twins = pl.concat([rows.head(1)] * 2).with_columns(id=pl.Series(["twin-1", "twin-2"]))
    twins = twins.with_columns(label=pl.Series([rows["label"][0], "other"]))
    return pl.concat([rows, twins, clean(900, 1).head(1).with_columns(id=pl.lit("copy"))])


def flipped():
    rows = tagged(700, 3)
    truth = as_table(rows["labels"])
    truth[:40, 0] ^= True
    return rows.with_columns(labels=as_lists(truth))


CASES = {
    "baseline": lambda b, _: (faulty(), {"baseline": b}),
    "unlabelled": lambda b, _: (faulty().drop("label"), {"baseline": b}),
    "redacted": lambda b, _: (faulty(), {"baseline": b, "redact": True}),
    "folds": lambda *_: (faulty(), LOGGED),
    "labels": lambda *_: (tickets(400, 3, 40).with_row_index("id"), {}),
    "multi-label": lambda _, b: (flipped(), {"baseline": b}),
    "multi-label folds": lambda *_: (flipped(), {"logits_column": "scores"}),
}
QUICK = ("baseline", "multi-label")


@pytest.fixture(scope="module")
def audits(baseline, tag_baseline, tmp_path_factory):
    """Returns a case's result, row table and evidence, and audits each case once."""
    done = {}

    def audited(case):
        if case not in done:
            data, options = CASES[case](baseline, tag_baseline)
            folder = tmp_path_factory.mktemp("evidence")
            if case == "labels":
                options = {"encoder": tiny_checkpoint(folder / "encoder", head=False)}
            data.write_parquet(folder / "data.parquet")
            result = auditor.audit(folder / "data.parquet", out=folder / "audit", no_pdf=True, **options)
            done[case] = result, pl.read_parquet(result.folder / "rows.parquet"), read_evidence(result.folder)
        return done[case]

    return audited


@pytest.fixture(params=[pytest.param(case, marks=[] if case in QUICK else [pytest.mark.slow]) for case in CASES])
def case(request, audits):
    return audits(request.param)


def test_the_suspect_rows_are_the_top_of_the_ranking_and_add_up(case):
    result, rows, _ = case
    suspect = rows.filter(SUSPECT)
    lowest = np.log(9) if result.change_tested else 0  # noisy labels lower the threshold in cross-validation
    surely, possibly = (set(rows.filter(pl.col("label_error_score") > score)["row"]) for score in (np.log(9), lowest))
    assert surely <= set(suspect["row"]) <= possibly
    assert suspect.height == result.flags[1].rows and (suspect.height > 5) == bool(result.counts.labelled)
    expected = Counter()
    for label, suggested in suspect.select("label", "suggested_label").rows():
        if result.multi_label:
            expected.update((name, None) for name in set(label) - set(suggested))
            expected.update((None, name) for name in set(suggested) - set(label))
        else:
            expected[label, suggested] += 1
    assert {(cell.label, cell.suggested): cell.rows for cell in result.suspects} == expected


def test_a_reason_doubts_a_label_only_with_the_flag_and_says_what_the_neighbours_show(case):
    for row in case[2]:
        is_suspect = "suspect_label" in row.flags
        assert bool(re.search("suspect|doubt|Looks (missing|extra)", row.reason)) == is_suspect
        assert "neighbour" not in row.reason
        if is_suspect:
            support, oppose = row.neighbours_against, row.neighbours_for
            if case[0].multi_label and re.search(r"with and without (.*?)\. ", row.neighbours_note)[1] not in row.label:
                support, oppose = oppose, support
            assert ("shown supports" in row.neighbours_note) == (support[0].distance < oppose[0].distance)


@pytest.mark.parametrize("name", ["baseline", pytest.param("labels", marks=pytest.mark.slow)])
def test_each_class_that_a_reason_likens_a_row_to_is_among_its_first_neighbours(audits, name):
    likened = r"between (\w+) \(.*?\) and (\w+)|(\w+) fits better|resembles (\w+)|but [\w -]+ predicts (\w+)"
    checked = 0
    for row in audits(name)[2]:
        named = {label for match in re.findall(likened, row.reason) for label in match if label}
        assert named <= {each.label for each in row.neighbours_for[:1] + row.nearest_against(1)}
        assert {each.label for each in row.neighbours_for} == {row.label}
        checked += len(named)
    assert checked > 40


def test_every_flag_is_explained_with_its_figures(case):
    result, rows, evidence = case
    for row in evidence:
        top = [each.p_value for each in row.p_values]
        assert len(top) >= 3 and top == sorted(top, reverse=True)
        if "ambiguous" in row.flags:
            assert "alpha = 0.1" in row.reason
        if "unfamiliar" in row.flags:
            distance, usual = map(
                float, re.search(r"distance is (\S+), and the median is (\S+)\.", row.reason).groups()
            )
            assert distance == pytest.approx(row.novelty_score, rel=0.005)
            assert usual == pytest.approx(rows["novelty_score"].median(), rel=0.25)
        if result.multi_label:
            continue
        assert top[:2] == pytest.approx([row.credibility, 1 - row.confidence], abs=0.005)
        if "ambiguous" in row.flags:
            assert all(f"{each.label} (p = {significant(each.p_value)})" in row.reason for each in row.p_values[:2])
            assert ("Both are above" in row.reason) == (top[1] > result.alpha)


def test_whatever_is_counted_has_a_listed_row_and_a_heading_holds_only_its_own(case):
    result, _, evidence = case
    listed = ListedRows(result, evidence, SCREEN)
    assert {key for key, rows in result.row_counts.items() if rows} <= {
        key for row in listed.rows for key in row.selections
    }
    assert all(row.group_selection in (None, *row.selections) for row in evidence)
    for key, rows in Counter(key for row in evidence for key in row.selections).items():
        assert rows <= result.row_counts[key]


def test_paper_has_the_five_most_ambiguous_rows_even_after_a_pass(case):
    result, rows, evidence = case
    ambiguous = rows.filter(pl.col("flags").list.contains("ambiguous"), "distinct")
    expected = ambiguous.sort("ambiguity_score", "row", descending=[True, False])["row"].head(5)
    assert [row.row for row in ListedRows(result, evidence, PAPER_IF_PASSED).ambiguous] == expected.to_list()
    assert len(expected) == 5


def test_the_keys_for_predictions_pairs_missing_labels_and_automation_count_their_rows(audits):
    result, rows, _ = audits("baseline")
    assert result.row_counts["predicted=2"] == rows.filter(predicted=CLASSES[2]).height
    assert result.row_counts["pair=0,1"] == rows.filter(label=CLASSES[0], predicted=CLASSES[1]).height > 0
    result, rows, evidence = audits("multi-label")
    wrong = [set(label) != set(predicted) for label, predicted in rows.select("label", "predicted").rows()]
    assert result.row_counts["wrongly_automated"] == rows.filter(wrong)["automate"].sum() > 0
    has_hate = [pl.col(name).list.contains("hate") for name in ("label", "suggested_label")]
    missing = rows.filter(SUSPECT, ~has_hate[0], has_hate[1])
    hate = [each.label for each in result.classes].index("hate")
    assert result.row_counts[f"missing={hate}"] == missing.height > 0
    listed = ListedRows(result, evidence, SCREEN)
    number = str(listed.numbers[f"label={hate}"])
    under_filter = {row.row for row in listed.rows if number in listed.numbers_of(row).split()}
    assert set(missing["row"]) <= under_filter


def test_a_duplicate_names_its_twins_and_a_copy_its_original(audits):
    by_id = {row.id: row for row in audits("baseline")[2]}
    first = by_id["s3-0"]
    assert f"2 other rows: ID twin-1 (labelled {first.label}) and ID twin-2 (labelled other)" in first.reason
    copies = {(row.id, each.id) for row in by_id.values() for each in row.neighbours_for if each.exact_copy}
    assert copies == {("copy", "s1-0")}


@pytest.mark.slow
def test_a_label_audit_starts_with_its_worst_labels_and_has_no_model(audits):
    result, rows, evidence = audits("labels")
    worst = rows.filter(SUSPECT, "distinct").sort("label_error_score", descending=True)
    assert [row.row for row in evidence[: worst.height]] == worst["row"].to_list()
    assert [row.row for row in ListedRows(result, evidence, SCREEN).worst("suspect_label", 5)] == [*worst["row"][:5]]
    sheet = openpyxl.load_workbook(result.folder / "review.xlsx")
    assert not NO_MODEL.search(str([list(tab.values) for tab in sheet]) + " ".join(row.reason for row in evidence))
    explained = explain(result.folder, str(evidence[0].row), by_row=True).evidence
    assert (explained.reason, explained.neighbours_for) == (evidence[0].reason, evidence[0].neighbours_for)


@pytest.mark.slow
def test_a_neighbour_from_the_audited_file_is_marked_if_it_is_suspect_itself(tmp_path):
    rows = clean(500, 3).with_columns(
        label=pl.when(pl.int_range(pl.len()) < 60).then(pl.lit("cards")).otherwise("label")
    )
    result = auditor.audit(rows, out=tmp_path / "audit", no_pdf=True, correct_only=False, **LOGGED)
    suspect_ids = set(pl.read_parquet(result.folder / "rows.parquet").filter(SUSPECT)["id"])
    neighbours = [each for row in read_evidence(result.folder) for each in row.neighbours_for + row.neighbours_against]
    assert all(each.suspect == (each.id in suspect_ids) for each in neighbours)
    assert any(each.suspect for each in neighbours)


@pytest.mark.slow
def test_unchanged_rows_have_as_many_suspect_labels_as_the_baseline_expects(tmp_path):
    """Each of two files calibrates an audit of the other, so that their own numbers of wrong labels cancel out."""
    wrong = pl.when(pl.int_range(pl.len()) % 10 == 0).then(pl.lit("cards")).otherwise("label")
    files = [clean(1500, seed).with_columns(label=wrong) for seed in (2, 3)]
    options = {"reference": clean(100, 1), "out": tmp_path, "no_pdf": True, **LOGGED}
    flags = [auditor.audit(rows, calibration=other, **options).flags[1] for rows, other in (files, files[::-1])]
    assert 150 < sum(flag.rows for flag in flags) == pytest.approx(sum(flag.expected for flag in flags), rel=0.07)
