"""Lays out what `run`, `explain` and `review` print."""

import textwrap
from collections.abc import Iterator, Sequence

from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message
from auditor.core.phrases import count, names, percent
from auditor.core.records.evidence import Explanation, Neighbour
from auditor.core.records.result import Result
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels
from auditor.report.requirement_table import RequirementTable
from auditor.report.summary import Banner, FindingGroup, Summary
from auditor.report.tasks import task_wording
from auditor.report.words import FLAG_NAMES, label_set, one_line

WIDTH = 100
GROUPS_DESCRIBED, REQUIREMENTS_SHOWN, LABELS_SHOWN, P_VALUES_SHOWN = 6, 8, 10, 8


def summary(result: Result, notes: Sequence[Message] = ()) -> str:
    """Return the content of the signed pages as plain text."""
    page = Summary(result, notes)
    lines = banner_lines(page.banner)
    if page.labels:
        cells = page.labels.as_text(LABELS_SHOWN, name_length=20)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines += ["", "The labels, worst first:", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)]
    lines += requirement_lines(page.requirements)
    decisions = {"Decisions": page.decision_rule, "Automation": page.automation, "Coverage": page.coverage}
    fields = page.facts | page.key_figures | decisions | page.details
    lines += ["", *aligned([(name, value) for name, value in fields.items() if value])]
    for index, group in enumerate(page.finding_groups):
        lines += ["", wrapped(f"[{group.status.lower()}] {group.title}")]
        if index < GROUPS_DESCRIBED:
            lines += [wrapped(text, "  ") for text in _finding_group_lines(group) if text]
    undetected = " ".join([*page.blind_spots, page.standing_caveat])
    closing = [page.no_findings, undetected, *page.reading_notes, *page.caveats, *page.amendments]
    return "\n".join(lines + paragraphs([*closing, page.redaction_notice]))


def banner_lines(banner: Banner) -> list[str]:
    return [wrapped(f"{banner.keyword}: {banner.reason} {banner.consequence}"), wrapped(f"Next: {banner.next_step}")]


def requirement_lines(table: RequirementTable) -> list[str]:
    rows = [(row.requirement.status, row.text) for row in table.leading(REQUIREMENTS_SHOWN)]
    return ["", wrapped(table.heading), *aligned(rows, "  ")] if rows else []


def _finding_group_lines(group: FindingGroup) -> Iterator[str]:
    yield from group.observation.splitlines()
    action = "" if group.repeats_next_step else group.action
    for name, text in {"Cause": group.cause, "What to do": action, "Option": group.hint}.items():
        if text:
            yield f"{name}: {text}"
    yield from group.waivers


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
    lines += _neighbour_lines("for", row.neighbours_for) + _neighbour_lines("against", row.neighbours_against)
    return "\n".join(lines)


def _neighbour_lines(side: str, neighbours: list[Neighbour]) -> list[str]:
    lines = ["", f"Nearest reference rows {side} (distance, label, id)"] if neighbours else []
    for neighbour in neighbours:
        lines.append(f"  {neighbour.distance:.3f}  {one_line(neighbour.label)}  {one_line(neighbour.id)}")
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
