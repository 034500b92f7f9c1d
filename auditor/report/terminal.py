"""Lays out what `run`, `explain` and `review` print."""

import io
import textwrap
from collections.abc import Sequence

import rich.console
import rich.table
import rich.text

from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message
from auditor.core.phrases import count, names, percent
from auditor.core.records.evidence import Explanation, Neighbour, significant
from auditor.core.records.result import Result
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels
from auditor.report.findings import FindingSummary
from auditor.report.summary import Banner, Section, Summary, without_empty
from auditor.report.tables import Cell, Table
from auditor.report.tasks import task_wording
from auditor.report.words import FLAG_NAMES, label_set, one_line

WIDTH = 100
ASCII = str.maketrans({"≥": ">=", "≤": "<="})
"""A rule is printed as it is typed."""
FINDINGS_DESCRIBED, ROWS_SHOWN, FIGURES_SHOWN, P_VALUES_SHOWN = 4, 10, 5, 8


def summary(result: Result, notes: Sequence[Message] = ()) -> str:
    """Return the content of the signed pages as plain text."""
    page = Summary(result, notes)
    fields = {title: cell.in_full for title, cell in page.facts.items()} | page.details
    lines = [*banner_lines(page.banner), "", *aligned([(name, value) for name, value in fields.items() if value])]
    return "\n".join(lines + section_lines(page.sections(ROWS_SHOWN)))


def banner_lines(banner: Banner) -> list[str]:
    return [wrapped(f"{banner.keyword}: {banner.reason} {banner.consequence}"), wrapped(f"Next: {banner.next_step}")]


def with_reasons(banner: Banner, facts: dict[str, Cell], sections: Sequence[Section]) -> str:
    """Return a comparison or a statement. They have no findings, so the verdict gives each reason with its action."""
    lines = [wrapped(f"{banner.keyword}: {banner.consequence}")] if banner.lines else banner_lines(banner)
    for line in banner.lines:
        lines += [wrapped(f"{line.title}. {line.detail}", "    ", "  - "), wrapped(f"Next: {line.action}", "    ")]
    lines += ["", *aligned([(title, cell.in_full) for title, cell in facts.items() if cell.text])]
    return "\n".join(lines + section_lines(without_empty(sections)))


def section_lines(sections: Sequence[Section]) -> list[str]:
    lines = []
    for heading, content in sections:
        lines += ["", wrapped(heading)]
        for index, part in enumerate(content):
            if isinstance(part, FindingSummary):
                lines += _finding_lines(part, in_full=index < FINDINGS_DESCRIBED)
            else:
                lines += table_lines(part, "  ") if isinstance(part, Table) else [wrapped(part, "  ")]
    return lines


def table_lines(table: Table, indent: str) -> list[str]:
    """Return a table in aligned columns."""
    if not table:
        return []
    titles, rows = table.without_charts()
    grid = rich.table.Table(box=None, pad_edge=False, padding=(0, 1))
    for title in titles:
        is_name = title in table.name_columns
        grid.add_column(rich.text.Text(one_line(title)), justify="left" if is_name else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(rich.text.Text(one_line(cell.in_brief).translate(ASCII)) for cell in row))
    console = rich.console.Console(file=io.StringIO(), width=WIDTH - len(indent), force_jupyter=False)
    lines = ["".join(part.text for part in line) for line in console.render_lines(grid, pad=False)]
    return [(indent + line).rstrip() for line in [*lines, table.shortened] if line]


def _finding_lines(finding: FindingSummary, *, in_full: bool) -> list[str]:
    lines, indent = [wrapped(f"[{finding.status.lower()}] {finding.title}", "    ", "  ")], "    "
    if not in_full:
        return lines
    advice = {"Cause": finding.cause, "What to do": finding.action, "Option": finding.hint}
    texts = [finding.observations(FIGURES_SHOWN), *(f"{name}: {text}" for name, text in advice.items() if text)]
    lines += table_lines(finding.figures(FIGURES_SHOWN), indent)
    return lines + [wrapped(text, indent) for text in [*texts, *finding.waivers] if text]


def explanation_text(explained: Explanation) -> str:
    """Return one row's p-values, its prediction sets, and its neighbours for and against."""
    row, task = explained.evidence, task_wording(explained.multi_label)
    facts = [
        ("Row", f"{row.id} (number {row.row} in the file, counting from 0)"),
        ("Text", row.text),
        ("Second text", row.text_pair),
        ("Given label", row.label or "(not labelled)"),
        ("Prediction", row.predicted),
        ("Suggested label", row.suggested_label),
        ("Flags", ", ".join(row.flags) or "none"),
        ("Credibility", f"{row.credibility:.3f} ({task.credibility_scale})"),
        ("Confidence", f"{row.confidence:.3f} ({task.confidence_scale})"),
    ]
    lines = [*aligned([(name, value) for name, value in facts if value is not None]), "", wrapped(row.reason), ""]
    membership = f"above {explained.alpha:g} it is in the {explained.predictor} set"
    lines.append(f"How well each label fits (p-value; {membership})")
    given = split_labels(row.label or "", NameIndex(explained.p_values))
    for rank, (label, p_value) in enumerate(explained.p_values.items()):
        if rank < P_VALUES_SHOWN or label in given:
            lines.append(f"  {p_value:.4f}  {one_line(label)}" + ("  (given)" if label in given else ""))
    lines += ["", "Prediction sets"]
    lines += aligned([(name, label_set(labels, 12)) for name, labels in explained.sets.items()], "  ")
    if row.neighbours_note:
        lines += ["", wrapped(row.neighbours_note)]
    lines += _neighbour_lines("for", row.neighbours_for) + _neighbour_lines("against", row.neighbours_against)
    return "\n".join(lines)


def _neighbour_lines(side: str, neighbours: list[Neighbour]) -> list[str]:
    lines = ["", f"Nearest neighbours {side} (distance, label, id)"] if neighbours else []
    for neighbour in neighbours:
        facts = [significant(neighbour.distance), one_line(neighbour.label), one_line(neighbour.id)]
        lines.append("  " + "  ".join([*facts, *(f"({remark})" for remark in neighbour.remarks)]))
        if neighbour.text:
            lines.append(wrapped(one_line(neighbour.text, 300), " " * 9))
    return lines


def review_text(
    outcomes: list[tuple[list[str], bool]], labels: list[str | None], conclusion: str, out: str, result: Result
) -> str:
    """Return what a review confirmed and changed.

    `outcomes` has each decided row's flags and whether the reviewer confirmed them. `labels` has each changed label.
    """
    by_flag: dict[str, list[bool]] = {name: [] for name in ("suspect_label", "unfamiliar", "ambiguous", "plain")}
    for flags, is_confirmed in outcomes:
        by_flag[next((name for name in by_flag if name in flags), "plain")].append(is_confirmed)
    flagged = by_flag["suspect_label"] + by_flag["unfamiliar"] + by_flag["ambiguous"]
    shares = [
        (FLAG_NAMES[name], f"{sum(confirmed):,} of {len(confirmed):,} ({percent(sum(confirmed) / len(confirmed), 0)})")
        for name, confirmed in by_flag.items()
        if confirmed
    ]
    removed = labels.count(None)
    lines = [
        f"{count(len(outcomes), 'row')} reviewed. Flags confirmed: {sum(flagged):,} of {len(flagged):,}.",
        *aligned(shares, "  "),
        f"Labels corrected: {len(labels) - removed:,}. Removed as out of scope: {removed:,}.",
    ]
    classes = [known.label for known in result.classes]
    given = task_wording(result.multi_label).names_in({label for label in labels if label}, classes)
    if new_classes := sorted(given - set(classes)):
        lines.append(wrapped(f"Classes that the model lacks: {names(new_classes, most=8)}."))
    if conclusion:
        lines.append(wrapped(conclusion))
    shows_text = Disclosure.of(result.record.settings).shows_text
    remark = "" if shows_text else " (ids and labels only, as the audit withholds row text)"
    return "\n".join([*lines, f"Wrote {one_line(out)}{remark}"])


def paragraphs(texts: list[str]) -> list[str]:
    """Return each text that is not empty, wrapped and after a blank line."""
    return [f"\n{wrapped(text)}" for text in texts if text]


def aligned(fields: Sequence[tuple[str, str]], indent: str = "") -> list[str]:
    """Return names and values as two columns."""
    width = max((len(name) for name, _ in fields), default=0) + 2
    return [wrapped(value, indent + " " * width, indent + name.ljust(width)) for name, value in fields]


def wrapped(text: str, indent: str = "", first_indent: str = "") -> str:
    start = first_indent or indent
    wrapper = textwrap.TextWrapper(WIDTH, start, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(one_line(text)) or start.rstrip()
