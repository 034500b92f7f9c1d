"""Writes summary.md: the content of the signed pages, for a CI job's page."""

import re
from collections.abc import Iterator
from pathlib import Path

from auditor.core.records.result import Result
from auditor.report.findings import FindingSummary
from auditor.report.summary import Summary
from auditor.report.tables import Table
from auditor.report.words import MARK, in_order, is_right_to_left, one_line

ITEMS_SHOWN = 20
# An underscore inside a word is not markup, and leaving it alone keeps class names searchable.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]", re.I)


def write_markdown(result: Result, path: Path) -> None:
    path.write_text("\n\n".join(filter(None, _page_blocks(Summary(result)))) + "\n", encoding="utf-8")


def _page_blocks(page: Summary) -> Iterator[str]:
    banner = page.banner
    yield f"## confide-audit: {banner.name}"
    yield _escaped(f"{banner.reason} {banner.consequence}")
    yield f"**What to do.** {_escaped(banner.next_step)}"
    yield " · ".join(f"**{title}** {_escaped(cell.in_full)}" for title, cell in page.facts.items())
    for heading, content in page.sections(ITEMS_SHOWN):
        yield f"### {_escaped(heading)}"
        for index, part in enumerate(content):
            if isinstance(part, FindingSummary):
                yield from _finding_blocks(part, in_full=index < ITEMS_SHOWN)
            else:
                yield from _table_blocks(part) if isinstance(part, Table) else [_escaped(part)]


def _table_blocks(table: Table) -> Iterator[str]:
    titles, rows = table.without_charts()
    alignments = ["---" if title in table.name_columns else "--:" for title in titles]
    lines = [map(_escaped, titles), alignments, *([_escaped(cell.in_full) for cell in row] for row in rows)]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines) if table else ""
    yield table.shortened


def _finding_blocks(finding: FindingSummary, *, in_full: bool) -> Iterator[str]:
    yield f"#### {finding.status}: {_escaped(finding.title)}"
    if in_full:
        yield from _table_blocks(finding.figures(ITEMS_SHOWN))
        yield _escaped(finding.observations(ITEMS_SHOWN))
        advice = {"Cause": finding.cause, "What to do": finding.action}
        yield from (f"**{name}.** {_escaped(text)}" for name, text in advice.items() if text)
        yield from (f"> {_escaped(waiver)}" for waiver in finding.waivers)


def _escaped(text: str) -> str:
    """Return the text on one line, with nothing that a viewer would read as markup."""
    start = MARK if is_right_to_left(text) else ""  # a viewer sets a paragraph in its first letter's direction
    escaped = _MARKUP.sub(r"\\\g<0>", start + in_order(one_line(text, 2_000)))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)
