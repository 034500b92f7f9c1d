"""summary.md: page 1 of the report, for a CI job's page."""

import re
from collections.abc import Sequence
from pathlib import Path

from auditor.phrases import count, statuses
from auditor.records.result import Result
from auditor.report import words

STORIES_SHOWN = 20
# An underscore inside a word is no markup, and left alone it keeps class names searchable.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]", re.I)


def write_markdown(result: Result, path: Path) -> None:
    record = result.record
    facts = {
        "Data": f"{words.data_name(result)}, {words.rows_line(result)}",
        "Model": words.model_name(result),
        "Version": record.settings.get("model_version"),
        "Period": record.settings.get("period"),
    }
    blocks = [f"## confide-audit: {words.VERDICTS[result.verdict]}", _text(result.summary)]
    blocks.append(f"**What to do.** {_text(result.next_step)}")
    blocks.append(" · ".join(f"**{name}** {_text(value)}" for name, value in facts.items() if value))
    blocks += [f"> {_text(caveat)}" for caveat in words.caveats(result) + words.lineage_line(result)]
    if not result.change_tested:
        blocks.append(f"> {words.NO_CHANGE_TEST}")
    if result.requirements:
        shown = words.worst_first(result.requirements)[:STORIES_SHOWN]
        lines = [(words.required(each), words.measured(each), each.status) for each in shown]
        blocks += [
            _table(("We required", "Measured", "Status"), lines),
            f"In all, {statuses(result.requirements)}.",
        ]
    blocks.append(_table(("Figure", "Measured", "Against"), words.key_figures(result)))
    blocks += [_text(words.automation_line(result.automation))] if result.automation else []
    for story in result.stories[:STORIES_SHOWN]:
        marks = ", ".join(filter(None, [words.standing(story), words.story_trend(result, story)]))
        blocks += [f"### {marks}: {_text(story.title)}", _text(f"{story.seen} {story.certainty}")]
        blocks += [f"**Cause.** {_text(story.why)}"] if story.why else []
        blocks += [f"**What to do.** {_text(story.action)}"] if story.action else []
        blocks += [f"> {_text(waiver)}" for waiver in words.story_waivers(result, story)]
    if (more := len(result.stories) - STORIES_SHOWN) > 0:
        blocks.append(f"The report has {count(more, 'more finding')}.")
    if result.history and result.history.resolved:
        blocks += ["### Resolved since the run before", _items(words.by_check(result.history.resolved))]
    if flags := [(words.KINDS.get(f.name, f.name), f"{f.rows:,}", words.number(f.expected)) for f in result.flags]:
        blocks += ["### Flagged rows", _table(("Flag", "Rows", "Expected by chance"), flags)]
    if result.limits:
        blocks += ["### What this audit cannot tell you", _items(result.limits)]
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _text(text: str) -> str:
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", _MARKUP.sub(r"\\\g<0>", words.line(text, 2_000)))


def _items(texts: list[str]) -> str:
    return "\n".join(f"- {_text(text)}" for text in texts)


def _table(head: tuple[str, str, str], rows: Sequence[tuple[str, str, str]]) -> str:
    cells = [head, ("---", "---:", "---"), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
