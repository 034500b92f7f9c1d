"""The report's line on near duplicates, and its table of rows beside their twins."""

from auditor.core.phrases import count, percent
from auditor.core.records.evidence import Evidence, Twin
from auditor.core.records.result import Result
from auditor.report import words
from auditor.report.tables import Cell, Row, Table
from auditor.report.tasks import FLAG_MEANINGS, task_wording

TEXT_LENGTH = 160


def summary_text(result: Result) -> str:
    """Return the counts and the accuracy without leakage, or "" if the search did not run or found nothing."""
    found = result.near_duplicates
    if not found or not (found.rows or found.in_reference):
        return ""
    places = {"elsewhere in the file": found.rows, "among the training rows": found.in_reference}
    counts = [f"{count(rows, 'has', 'have')} one {place}" for place, rows in places.items() if rows]
    rows = count(result.rows, "row") if found.searched == result.rows else f"{found.searched:,} sampled rows"
    text = f"Of the {rows}, {', and '.join(counts)}"
    text += f". For {found.conflicting:,} of them it has another label." if found.conflicting else "."
    if found.in_reference and (without := found.without):
        name = task_wording(result.multi_label).accuracy_name(result)
        interval = f"{percent(without.low)} to {percent(without.high)}"
        text += f" {name} without those that resemble training rows is {percent(without.estimate)} ({interval})."
    return text


def twin_table(result: Result, evidence: list[Evidence], limit: int) -> Table:
    """Return rows beside their twins, the conflicts first. A pair within the file is listed once."""
    pairs, seen = [], set[frozenset[str]]()
    for row in sorted(evidence, key=lambda row: (-(row.label_error_score or 0), row.row)):
        for twin in row.twins:
            if twin.in_reference or frozenset((row.id, twin.id)) not in seen:
                pairs.append((row, twin))
                seen.add(frozenset((row.id, twin.id)))
    pairs.sort(key=lambda pair: not pair[1].conflicts)

    def text_cell(text: str | None, place: str, name: str, label: str | None) -> Cell:
        note = f"{place} {words.one_line(name, 30)}, "
        note += "without a label" if label is None else f"labelled {words.class_label(result, label, 50)}"
        return Cell("(text withheld)" if text is None else words.one_line(text, TEXT_LENGTH), note, "quote")

    def cells(pair: tuple[Evidence, Twin]) -> Row:
        row, twin = pair
        own = row.text if row.text_pair is None else f"{row.text} | {row.text_pair}"
        return {
            "Row": text_cell(own, "ID", row.id, row.label),
            "Near duplicate": text_cell(twin.text, "Training row" if twin.in_reference else "ID", twin.id, twin.label),
            "Similarity": Cell(f"{twin.similarity:.2f}", "labels differ" if twin.conflicts else ""),
        }

    return Table(pairs[:limit], cells, "pair", names=2)


def count_table(result: Result) -> Table:
    """Return the number of rows with each of the three flags, each linked to its rows."""
    found = result.near_duplicates
    assert found is not None
    by_flag = {
        "near_duplicate": found.rows,
        "near_training": found.in_reference,
        "conflicting_label": found.conflicting,
    }
    lines = [
        *((FLAG_MEANINGS[flag], rows, f"flag:{flag}") for flag, rows in by_flag.items()),
        ("have one with another label among the training rows", found.conflicting_with_reference, ""),
    ]

    def cells(line: tuple[str, int, str]) -> Row:
        name, rows, selection = line
        return {
            "Rows that": Cell(name, selection=selection),
            "Rows": Cell(words.number(rows), style="strong"),
            "Share": percent(rows / found.searched),
        }

    return Table([line for line in lines if line[1] is not None], cells, "line")
