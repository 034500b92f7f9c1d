"""What `run` and `explain` print."""

import textwrap

from auditor.phrases import count, names, percent, statuses, topic_name
from auditor.records.evidence import Explanation, Neighbour
from auditor.records.result import Result
from auditor.report import words
from auditor.report.words import line

WIDTH = 100
STORIES_SHOWN = 6
P_VALUES_SHOWN = 8


def summary(result: Result) -> str:
    """The verdict, the key numbers and the stories."""
    lines = [wrapped(f"{result.verdict.upper()}: {result.summary}"), wrapped(f"Next: {result.next_step}"), ""]
    figures = [(name, f"{value} ({beside})" if beside else value) for name, value, beside in words.key_figures(result)]
    figures += [("Automation", words.automation_line(result.automation))] if result.automation else []
    weak = [
        f"{topic_name(each, place)} ({percent(each.accuracy, 0)} right)"
        for place, each in enumerate(result.topics)
        if each.kind == "weak"
    ]
    figures += [("Weak subjects", "; ".join(weak))] * bool(weak)
    if flagged := [f"{flag.rows:,} {words.KINDS[flag.name].lower()}" for flag in result.flags if flag.rows]:
        figures.append(("Flagged rows", ", ".join(flagged)))
    lines += aligned(
        [
            ("Data", f"{words.data_name(result)}: {words.rows_line(result)}"),
            ("Columns", words.columns_read(result.record.columns)),
            *figures,
        ]
    )
    if result.requirements:
        lines += ["", f"Requirements: {statuses(result.requirements)}"]
        shown = words.worst_first(result.requirements)[:STORIES_SHOWN]
        lines += aligned([(each.status, f"{words.required(each)}: {words.measured(each)}") for each in shown], "  ")
    for caveat in [
        *(note for note in result.notes if "count as unlabelled" in note and "disagree" not in note),
        *words.caveats(result),
        *words.lineage_line(result),
    ]:
        lines += ["", wrapped(caveat)]
    if not result.change_tested:
        lines += ["", wrapped(words.NO_CHANGE_TEST)]
    for story in result.stories[:STORIES_SHOWN]:
        marks = ", ".join(filter(None, [words.standing(story).lower(), words.story_trend(result, story)]))
        lines += ["", wrapped(f"[{marks}] {story.title}")]
        told = [
            *story.seen.splitlines(),
            story.why and f"Cause: {story.why}",
            f"What to do: {story.action}" if story.action != result.next_step else "",
            story.hint and f"Option: {story.hint}",
            *words.story_waivers(result, story),
        ]
        lines += [wrapped(text, "  ") for text in told if text]
    if (more := len(result.stories) - STORIES_SHOWN) > 0:
        lines += ["", f"The report has {count(more, 'more finding')}."]
    return "\n".join(lines)


def explanation(explanation: Explanation) -> str:
    """One row: its p-values, its sets, and its neighbours for and against."""
    row = explanation.evidence
    facts = [
        ("Row", f"{row.id} (number {row.row} in the file, counting from 0)"),
        ("Text", row.text),
        ("Second text", row.text_pair),
        ("Given label", row.label or "none"),
        ("Model's label", row.predicted),
        ("Suggested label", row.suggested_label),
        ("Flags", ", ".join(row.flags) or "none"),
        ("Credibility", f"{row.credibility:.3f} (near 0: unlike every class)"),
        ("Confidence", f"{row.confidence:.3f} (near 1: no second label fits)"),
    ]
    lines = [*aligned([(name, value) for name, value in facts if value is not None]), "", wrapped(row.reason)]
    lines += ["", f"How well each label fits (p-value; above {explanation.alpha:g} it is in the knn set)"]
    for place, (label, p_value) in enumerate(explanation.p_values.items()):
        if place < P_VALUES_SHOWN or label == row.label:
            lines.append(f"  {p_value:.4f}  {line(label)}" + ("  (given)" if label == row.label else ""))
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
    if new := sorted({label for label in labels if label} - {each.label for each in result.classes}):
        lines.append(wrapped(f"Classes that the model lacks: {names(new, most=8)}."))
    lines += [wrapped(conclusion)] if conclusion else []
    redacted = result.record.settings.get("redact")
    lines.append(f"Wrote {line(out)}" + (" (ids and labels only, as the audit is redacted)" if redacted else ""))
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
