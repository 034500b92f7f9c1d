"""A statement as a page, a PDF and a summary in the terminal."""

from pathlib import Path

from auditor.core.phrases import count, with_range
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.report.render import write_pages
from auditor.report.rule_words import UNMEASURED
from auditor.report.signed import USE
from auditor.report.terminal import aligned, requirement_lines, verdict_lines, wrapped


def write_statement(statement: Statement, folder: Path, *, pdf: bool) -> None:
    values = {"statement": statement, "span": span(statement)}
    write_pages("statement.html", lambda paper: values, folder / STATEMENT_FILE, statement.created, pdf=pdf)


def span(statement: Statement) -> str:
    return " to ".join(dict.fromkeys(each.period for each in (statement.periods[0], statement.periods[-1])))


def summary(statement: Statement) -> str:
    lines = verdict_lines(statement.verdict, f"{statement.summary} {USE[statement.verdict]}", statement.next_step)
    lines += requirement_lines(statement.requirements, statement.periods[-1].period, pooled=False)
    figures = [
        ("Periods", f"{span(statement)}: {count(len(statement.periods), 'audit')}"),
        ("Rows", f"{statement.rows:,}, of which {statement.labelled:,} are labelled"),
        ("Accuracy", with_range(statement.accuracy) if statement.accuracy else UNMEASURED),
    ]
    closing = [text for each in (*statement.gaps, *statement.notes) for text in ("", wrapped(each))]
    return "\n".join([*lines, "", *aligned(figures), *closing])
