"""Writes summary.md: the content of the signed pages, for a CI job's page."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from auditor.core.records.result import Result
from auditor.report.summary import FindingGroup, Summary
from auditor.report.words import MARK, in_order, is_right_to_left, one_line

ITEMS_SHOWN = 20
# An underscore inside a word is not markup, and leaving it alone keeps class names searchable.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]", re.I)


def write_markdown(result: Result, path: Path) -> None:
    path.write_text("\n\n".join(filter(None, _page_blocks(Summary(result)))) + "\n", encoding="utf-8")


def _page_blocks(page: Summary) -> Iterator[str]:
    yield f"## confide-audit: {page.banner.name}"
    yield _escaped(f"{page.banner.reason} {page.banner.consequence}")
    yield f"**What to do.** {_escaped(page.banner.next_step)}"
    if page.labels:
        header, *rows = (list(map(_escaped, row)) for row in page.labels.as_text(ITEMS_SHOWN, name_length=40))
        yield "### The labels, worst first"
        yield "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    if page.requirements:
        yield f"### {page.requirements.heading}"
        shown = page.requirements.leading(ITEMS_SHOWN)
        yield "\n".join(f"- **{row.requirement.status.capitalize()}.** {_escaped(row.text)}" for row in shown)
    yield f"### {page.performance_heading}"
    yield " · ".join(f"**{name}** {_escaped(value)}" for name, value in (page.facts | page.key_figures).items())
    yield from map(_escaped, [page.decision_rule, page.automation, page.coverage, page.no_findings])
    for group in page.finding_groups[:ITEMS_SHOWN]:
        yield from _finding_blocks(group)
    if further := page.finding_groups[ITEMS_SHOWN:]:
        yield "### Also found, and described in the report"
        yield _bullets(f"{group.status}: {group.title}" for group in further)
    if page.resolved:
        yield "### Resolved since the run before"
        yield _bullets(page.resolved)
    yield "### What this audit could not detect"
    yield _bullets([*page.blind_spots, page.standing_caveat, *page.caveats, *page.amendments])
    yield page.redaction_notice


def _finding_blocks(group: FindingGroup) -> Iterator[str]:
    yield f"### {group.status}: {_escaped(group.title)}"
    yield _escaped(f"{group.observation} {group.significance}")
    if group.cause:
        yield f"**Cause.** {_escaped(group.cause)}"
    if group.action:
        yield f"**What to do.** {_escaped(group.action)}"
    yield from (f"> {_escaped(waiver)}" for waiver in group.waivers)


def _escaped(text: str) -> str:
    """Return the text on one line, with nothing that a viewer would read as markup."""
    start = MARK if is_right_to_left(text) else ""  # a viewer sets a paragraph in its first letter's direction
    escaped = _MARKUP.sub(r"\\\g<0>", start + in_order(one_line(text, 2_000)))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _bullets(texts: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(text)}" for text in texts)
