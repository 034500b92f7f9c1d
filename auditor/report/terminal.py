"""What `run` and `explain` print."""

import textwrap
from collections.abc import Sequence

from auditor.core.disclosure import Disclosure
from auditor.core.messages import Note, texts_of
from auditor.core.phrases import count, names, percent, statuses, topic_name
from auditor.core.records.decisions import Requirement
from auditor.core.records.evidence import Explanation, Neighbour
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL
from auditor.data.files.names import NameIndex
from auditor.data.labels.list_cells import split_labels
from auditor.report import signed, words
from auditor.report.label_table import TERMINAL_LINES, as_cells
from auditor.report.rule_words import as_lines
from auditor.report.words import line

WIDTH = 100
STORIES_SHOWN, REQUIREMENTS_SHOWN = 6, 8
P_VALUES_SHOWN = 8


def summary(result: Result, notes: Sequence[Note] = ()) -> str:
    """Tells what the signed part of the report does, in its order."""
    lines = verdict_lines(result.verdict, f"{result.summary} {signed.use(result)}", result.next_step)
    if result.multi_label and result.accuracy is not None:
        cells = as_cells(result, TERMINAL_LINES)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines += ["", "Labels, worst first:", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)]
    lines += requirement_lines(result.requirements, result.record.settings.get("period"), pooled=True)
    name, value, before = signed.accuracy(result)
    figures = [
        ("Data", f"{words.data_name(result)}: {words.rows_line(result)}"),
        ("Columns", words.columns_read(result.record.columns)),
        (name, f"{value} ({before})" if before else value),
        ("Decisions", signed.how_it_decides(result)),
        ("Coverage", signed.coverage_line(result)),
    ]
    figures += [("Automation", signed.automation_line(result.automation))] if result.automation else []
    weak = [
        f"{topic_name(each, place)} ({percent(each.accuracy, 0)} right)"
        for place, each in enumerate(result.topics)
        if each.kind == "weak"
    ]
    figures += [("Weak topics", "; ".join(weak))] * bool(weak)
    if flagged := [f"{flag.rows:,} {words.KINDS[flag.name].lower()}" for flag in result.flags if flag.rows]:
        figures.append(("Flagged rows", ", ".join(flagged)))
    lines += ["", *aligned(figures)]
    for place, story in enumerate(result.stories):
        marks = ", ".join(filter(None, [words.standing(story).lower(), words.story_trend(result, story)]))
        lines += ["", wrapped(f"[{marks}] {story.title}")]
        told = [
            *story.seen.splitlines(),
            story.why and f"Cause: {story.why}",
            f"What to do: {story.action}" if story.action != result.next_step else "",
            story.hint and f"Option: {story.hint}",
            *words.story_waivers(result, story),
        ]
        lines += [wrapped(text, "  ") for text in told if text and place < STORIES_SHOWN]
    unread = texts_of(note for note in notes if not isinstance(note, str) and note.kind == "read_as_unlabelled")
    for caveat in [*signed.unseen(result), *unread, *signed.caveats(result), *signed.lineage_line(result)]:
        lines += ["", wrapped(caveat)]
    return "\n".join(lines)


def verdict_lines(verdict: str, reason: str, next_step: str) -> list[str]:
    return [wrapped(f"{verdict.upper()}: {reason}"), wrapped(f"Next: {next_step}")]


def requirement_lines(requirements: list[Requirement], period: str | None, *, pooled: bool) -> list[str]:
    shown = as_lines(requirements, REQUIREMENTS_SHOWN, period, pooled=pooled)
    return ["", f"Requirements: {statuses(requirements)}", *aligned(shown, "  ")] if requirements else []


def explanation(explanation: Explanation) -> str:
    """One row: its p-values, its sets, and its neighbours for and against."""
    row = explanation.evidence
    credibility = "from knn/pooled; near 0: unlike every class"
    confidence = "from knn/pooled; near 1: no second label fits"
    if explanation.multi_label:
        credibility = "p-value of the k-NN distance; near 0: unlike the reference rows"
        confidence = "from the odds of the least certain label; near 1: every label is clear"
    facts = [
        ("Row", f"{row.id} (number {row.row} in the file, counting from 0)"),
        ("Text", row.text),
        ("Second text", row.text_pair),
        ("Given label", row.label or "(not labelled)"),
        ("Prediction", row.predicted),
        ("Suggested label", row.suggested_label),
        ("Flags", ", ".join(row.flags) or "none"),
        ("Credibility", f"{row.credibility:.3f} ({credibility})"),
        ("Confidence", f"{row.confidence:.3f} ({confidence})"),
    ]
    lines = [*aligned([(name, value) for name, value in facts if value is not None]), "", wrapped(row.reason)]
    lines += [
        "",
        f"How well each label fits (p-value; above {explanation.alpha:g} it is in the {explanation.predictor} set)",
    ]
    given = split_labels(row.label or "", NameIndex(explanation.p_values))
    for place, (label, p_value) in enumerate(explanation.p_values.items()):
        if place < P_VALUES_SHOWN or label in given:
            lines.append(f"  {p_value:.4f}  {line(label)}" + ("  (given)" if label in given else ""))
    lines += ["", "Prediction sets"]
    lines += aligned([(name, words.label_set(labels, 12)) for name, labels in explanation.sets.items()], "  ")
    lines += _neighbours("for", row.neighbours_for) + _neighbours("against", row.neighbours_against)
    return "\n".join(lines)


def reviewed(
    outcomes: list[tuple[list[str], bool]], labels: list[str | None], conclusion: str, out: str, result: Result
) -> str:
    """`outcomes` has each decided row's flags, and whether it was found at fault; `labels` each changed label."""
    by_flag: dict[str, list[bool]] = {name: [] for name in ("suspect_label", "unfamiliar", "ambiguous", "plain")}
    for flags, confirmed in outcomes:
        by_flag[next((name for name in by_flag if name in flags), "plain")].append(confirmed)
    flagged = [confirmed for name, own in by_flag.items() if name != "plain" for confirmed in own]
    shares = [
        (words.KINDS[name], f"{sum(own):,} of {len(own):,} ({percent(sum(own) / len(own), 0)})")
        for name, own in by_flag.items()
        if own
    ]
    removed = labels.count(None)
    lines = [f"{count(len(outcomes), 'row')} reviewed. Flags confirmed: {sum(flagged):,} of {len(flagged):,}."]
    lines += [
        *aligned(shares, "  "),
        f"Labels corrected: {len(labels) - removed:,}. Removed as out of scope: {removed:,}.",
    ]
    classes, given = [each.label for each in result.classes], {label for label in labels if label}
    if result.multi_label:
        given = {name for label in given for name in split_labels(label, NameIndex(classes))} - {NO_LABEL}
    if new := sorted(given - set(classes)):
        lines.append(wrapped(f"Classes that the model lacks: {names(new, most=8)}."))
    lines += [wrapped(conclusion)] if conclusion else []
    whole = Disclosure.of(result.record.settings).shows_text
    lines.append(f"Wrote {line(out)}" + ("" if whole else " (ids and labels only, as the audit withholds row text)"))
    return "\n".join(lines)


def _neighbours(side: str, neighbours: list[Neighbour]) -> list[str]:
    lines = ["", f"Nearest reference rows {side} (distance, label, id)"] if neighbours else []
    for neighbour in neighbours:
        lines.append(f"  {neighbour.distance:.3f}  {line(neighbour.label)}  {line(neighbour.id)}")
        if neighbour.text:
            lines.append(wrapped(line(neighbour.text, 300), " " * 9))
    return lines


def aligned(fields: list[tuple[str, str]], indent: str = "") -> list[str]:
    width = max((len(name) for name, _ in fields), default=0) + 2
    return [wrapped(value, indent + " " * width, indent + name.ljust(width)) for name, value in fields]


def wrapped(text: str, indent: str = "", first: str | None = None) -> str:
    start = indent if first is None else first
    filled = textwrap.fill(
        line(text),
        WIDTH,
        initial_indent=start,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return filled or start.rstrip()
