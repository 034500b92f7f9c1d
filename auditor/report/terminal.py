"""Lays out what `run` and `explain` print."""

import io
import textwrap
from collections.abc import Sequence

import rich.console
import rich.table
import rich.text

from auditor.core.messages import Message
from auditor.core.records.evidence import Explanation, Neighbour, significant
from auditor.core.records.result import Result
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels
from auditor.report.findings import FindingSummary
from auditor.report.summary import Banner, Section, Summary, without_empty
from auditor.report.tables import Cell, Table
from auditor.report.tasks import task_wording
from auditor.report.words import label_set, one_line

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
        ("Trusted label", row.trusted_label),
        ("Prediction", row.predicted),
        ("Suggested label", row.suggested_label),
        ("Flags", ", ".join(row.flags) or "none"),
        ("Credibility", f"{row.credibility:.3f} ({task.credibility_scale})"),
        ("Confidence", f"{row.confidence:.3f} ({task.confidence_scale})"),
    ]
    lines = [*aligned([(name, value) for name, value in facts if value is not None]), "", wrapped(row.reason), ""]
    membership = f"above {explained.alpha:g} it is in the {explained.predictor} set"
    lines.append(f"How well each label fits (p-value; {membership})")
    known, texts = NameIndex(explained.p_values), {"given": row.label, "trusted": row.trusted_label}
    labels_by_role = {role: split_labels(text or "", known) for role, text in texts.items()}
    for rank, (label, p_value) in enumerate(explained.p_values.items()):
        roles = ", ".join(role for role, labels in labels_by_role.items() if label in labels)
        if rank < P_VALUES_SHOWN or roles:
            lines.append(f"  {p_value:.4f}  {one_line(label)}" + (f"  ({roles})" if roles else ""))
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
