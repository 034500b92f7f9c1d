"""Presents a statement on several audits as a page, a PDF and a summary in the terminal."""

from pathlib import Path

from auditor.core.phrases import count, with_bounds
from auditor.core.records.statement import STATEMENT_FILE, Period, Statement
from auditor.report.capacity import SCREEN
from auditor.report.render import write_pages
from auditor.report.requirement_table import RequirementTable
from auditor.report.summary import REDACTION_NOTICE, Section, audit_banner
from auditor.report.terminal import ROWS_SHOWN, aligned, banner_lines, paragraphs, section_lines
from auditor.report.words import UNMEASURED


def write_statement(statement: Statement, folder: Path, *, pdf: bool) -> None:
    requirements = RequirementTable(statement.requirements, statement.periods[-1].period)
    first_periods: dict[str, Period] = {}
    for period in statement.periods:
        first_periods.setdefault(period.decisions, period)
    values = {
        "statement": statement,
        "span": _period_range(statement),
        "banner": audit_banner(statement),
        "redaction_notice": REDACTION_NOTICE if statement.redacted else "",
        "requirements": requirements,
        "charted": requirements.with_trend(SCREEN.charts) if len(statement.periods) > 1 else [],
        "rule_changes": list(first_periods.values()),
    }
    write_pages("statement.html", values, folder / STATEMENT_FILE, statement.created, pdf=pdf)


def summary(statement: Statement) -> str:
    """Return the statement as text for the terminal."""
    figures = [
        ("Periods", f"{_period_range(statement)}: {count(len(statement.periods), 'audit')}"),
        ("Rows", f"{statement.rows:,}, of which {statement.labelled:,} are labelled"),
        ("Accuracy", with_bounds(statement.accuracy) if statement.accuracy else UNMEASURED),
    ]
    requirements = RequirementTable(statement.requirements, statement.periods[-1].period)
    lines = banner_lines(audit_banner(statement))
    if requirements:
        lines += section_lines([Section(f"Requirements: {requirements.tally}", [requirements.leading(ROWS_SHOWN)])])
    return "\n".join([*lines, "", *aligned(figures), *paragraphs(statement.gaps + statement.notes)])


def _period_range(statement: Statement) -> str:
    first, last = statement.periods[0].period, statement.periods[-1].period
    return first if first == last else f"{first} to {last}"
