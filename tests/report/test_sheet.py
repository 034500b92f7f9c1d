"""review.xlsx, written here and then filled, rearranged and saved again by openpyxl."""

import re
from datetime import UTC, datetime

import openpyxl
import pytest

from auditor.auditing.evidence.rows import read_evidence
from auditor.report import words
from auditor.report.sheets.decisions import read_decisions
from auditor.report.sheets.review_sheet import write_sheet
from support.audits import HOSTILE, MULTILINGUAL, audited, class_names
from support.worlds import refused

CLASSES = ["billing", "Refund", "refund", "007", "Größe", "1"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("sheet"), CLASSES, swapped=4)


def queue_of(result):
    """Its first 30 rows, renumbered: row i has the i-th class in turn, and up to row 11 the next is suggested."""
    return [
        row.model_copy(
            update={"row": i, "label": CLASSES[i % 6], "suggested_label": CLASSES[(i + 1) % 6] if i < 12 else None}
        )
        for i, row in enumerate(read_evidence(result.folder)[:30])
    ]


def filled(tmp_path, result, answers, change=None):
    """`answers` has the cells to type, by the row's number in the data. A key may name the {audit}."""
    path = tmp_path / "review.xlsx"
    write_sheet(result, queue_of(result), path)
    book = openpyxl.load_workbook(path)
    tab = book["Review"]
    heads = [cell.value for cell in tab[1]]
    for row, cells in answers.items():
        for head, value in ({"Decision": cells} if isinstance(cells, str) else cells).items():
            tab.cell(row + 2, heads.index(head) + 1).value = (
                value.format(audit=words.audit_id(result)) if value and head == "Key" else value
            )
    if change:
        change(tab)
    book.save(path)
    return path


def read(path, result):
    return {each.row: (each.choice, each.label) for each in read_decisions(path, result)}


def test_the_sheet_holds_the_queue_with_drop_downs(tmp_path, result):
    book = openpyxl.load_workbook(filled(tmp_path, result, {}))
    heads, *rows = book["Review"].values
    first = dict(zip(heads, rows[0], strict=True))
    assert [row[0] for row in rows] == list(range(1, 31))
    assert [first[head] for head in ("Finding", "ID", "Given label", "Suggested label")] == [
        result.stories[0].title,
        queue_of(result)[0].id,
        "billing",
        "Refund",
    ]
    distance = re.search(r"distance (\S+)\)", first["Nearest neighbour against"])[1]
    assert float(distance) == pytest.approx(queue_of(result)[0].neighbours_against[0].distance, rel=0.005)
    lists = {str(each.sqref): each.formula1 for each in book["Review"].data_validations.dataValidation}
    assert (heads[6], heads[7]) == ("Decision", "Other label")
    assert lists["G2:G31"] == '"keep label,use suggested label,use other label,out of scope,ambiguous,new class"'
    assert lists["H2:H31"] == "Classes!$A$1:$A$6"
    assert [name for (name,) in book["Classes"].values] == [each.label for each in result.classes]


@pytest.mark.slow
def test_users_text_stays_text_and_the_bytes_repeat(tmp_path):
    texts = [*HOSTILE, *MULTILINGUAL, "{=A1}", "mailto:a@example.org", "+1", "<r>&</r>"]
    result = audited(tmp_path, class_names(20, texts), swapped=18, texts=texts)
    evidence = read_evidence(result.folder)
    for name in ("a.xlsx", "b.xlsx"):
        write_sheet(result, evidence, tmp_path / name)
    book = openpyxl.load_workbook(tmp_path / "a.xlsx")
    cells = [cell for tab in book for row in tab for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]
    assert [cell.value for cell in book["Review"]["D"][1:]] == [
        words.visible(row.text) for row in evidence if row.queue
    ]
    assert (tmp_path / "a.xlsx").read_bytes() == (tmp_path / "b.xlsx").read_bytes()


def test_an_empty_queue_gives_a_sheet_that_reads_back(tmp_path, result):
    write_sheet(result, [], tmp_path / "review.xlsx")
    assert read(tmp_path / "review.xlsx", result) == {}


ANSWERS = {
    0: "use suggested label",
    1: "  KEEP Label.",
    2: "Out-of-scope",
    3: {"Decision": "use other label", "Other label": "GRÖSSE\u00a0"},
    4: {"Other label": 1.0},
    5: "ambiguous",
    6: {"Decision": "suggested", "Suggested label": 7},
    7: {"Decision": "use suggested label", "Other label": "refund"},
    8: {"Comment": "ask Sam"},
}
DECIDED = {
    0: ("use suggested label", "Refund"),
    1: ("keep label", None),
    2: ("out of scope", None),
    3: ("use other label", "Größe"),
    4: ("use other label", "1"),
    5: ("ambiguous", None),
    6: ("use suggested label", "007"),
    7: ("use suggested label", "refund"),
}


def reverse(tab):
    rows = list(tab.values)[1:]
    tab.delete_rows(2, len(rows))
    for row in reversed(rows):
        tab.append(row)


def filter_out(tab):
    tab.row_dimensions[2].hidden = True
    tab.delete_rows(20, 5)


def decorate(tab):
    for cell in tab[1]:
        cell.value = f" {cell.value.upper()} "
    tab.insert_rows(4)
    tab.insert_rows(1, 2)
    tab.insert_cols(1)
    tab["A1"], tab["A40"], tab.title = "Checked in June", "Total: 8", "Juni"
    tab.parent.move_sheet(tab, 2)


def copy_tab(tab):
    tab.parent.copy_worksheet(tab)


@pytest.mark.parametrize("change", [None, reverse, filter_out, decorate, copy_tab])
def test_decisions_are_read_however_the_sheet_was_handled(tmp_path, result, change):
    assert read(filled(tmp_path, result, ANSWERS, change=change), result) == DECIDED


@pytest.mark.parametrize(
    ("answers", "kind", "values"),
    [
        ({3: "yes"}, "unknown_decision", {"typed": ["yes"]}),
        ({3: "?"}, "unknown_decision", {"typed": ["?"]}),
        ({3: "new class"}, "new_class_unnamed", {}),
        ({12: "use suggested label"}, "decision_without_label", {}),
        ({0: "use other label"}, "decision_without_label", {}),
        ({0: {"Other label": "biling"}}, "unknown_class", {"typed": ["biling"], "fitting": []}),
        ({0: {"Other label": "REFUND"}}, "unknown_class", {"fitting": ["Refund", "refund"]}),
        ({0: {"Decision": "keep label", "Other label": "007"}}, "decision_contradicted", {"typed": ["007"]}),
        (
            {0: {"Decision": "use suggested label", "Other label": "refund"}},
            "decision_contradicted",
            {"typed": ["refund"]},
        ),
        ({0: {"Decision": "keep label", "Key": None}}, "key_changed", {}),
        ({0: {"Decision": "keep label", "Key": "v1-{audit}-360"}}, "key_changed", {}),
        ({0: {"Key": "v9-{audit}-0"}}, "newer_format", {}),
        ({0: "keep", 1: {"Decision": "ambiguous", "Key": "v1-{audit}-0"}}, "decisions_conflict", {}),
        ({-1: {"Key": "Code"}}, "no_decision_column", {}),
        ({-1: {"Comment": "decision"}}, "repeated_heading", {}),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, result, answers, kind, values):
    with refused(kind) as refusal:
        read(filled(tmp_path, result, answers), result)
    assert {name: refusal.value.values[name].values for name in values} == values
    if where := refusal.value.values.get("where"):
        assert where.values["number"] == max(answers) + 2


def test_a_message_counts_rows_as_the_spreadsheet_does(tmp_path, result):
    with refused("unknown_decision") as refusal:
        read(filled(tmp_path, result, {3: "yes"}, change=lambda tab: tab.insert_rows(1, 3)), result)
    assert refusal.value.values["where"].values["number"] == 8


def test_a_sheet_fits_the_same_audit_run_again_and_no_other(tmp_path, result):
    def changed(**fields):
        return result.model_copy(update={"record": result.record.model_copy(update=fields)})

    path = filled(tmp_path, result, {0: "keep label"})
    assert read(path, changed(created=datetime(2027, 1, 1, tzinfo=UTC))) == {0: ("keep label", None)}
    for source in ("data", "baseline"):
        with refused("sheet_of_another_audit"):
            read(path, changed(**{source: result.record.reference}))


@pytest.mark.parametrize(
    ("content", "kind"), [(None, "no_such_file"), (b"", "not_a_workbook"), (b"a,b\n", "not_a_workbook")]
)
def test_a_file_that_is_no_workbook_is_refused(tmp_path, result, content, kind):
    if content is not None:
        (tmp_path / "review.xlsx").write_bytes(content)
    with refused(kind):
        read(tmp_path / "review.xlsx", result)
