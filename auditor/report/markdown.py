"""summary.md: the signed part of the report, for a CI job's page."""

import re
from pathlib import Path

from auditor.core.phrases import count, statuses
from auditor.core.records.result import Result
from auditor.report import signed, words
from auditor.report.direction import MARK, in_order
from auditor.report.label_table import as_cells
from auditor.report.rule_words import as_lines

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
    blocks = [f"## confide-audit: {words.VERDICTS[result.verdict]}", _text(f"{result.summary} {signed.use(result)}")]
    blocks.append(f"**What to do.** {_text(result.next_step)}")
    if result.multi_label and result.accuracy is not None:
        heads, *cells = ("| " + " | ".join(map(_text, row)) + " |" for row in as_cells(result, STORIES_SHOWN))
        blocks += ["### Labels, worst first", "\n".join([heads, "| --- " * (heads.count("|") - 1) + "|", *cells])]
    if result.requirements:
        lines = as_lines(result.requirements, STORIES_SHOWN, record.settings.get("period"), pooled=True)
        blocks += [f"### Requirements: {statuses(result.requirements)}"]
        blocks += ["\n".join(f"- **{status.capitalize()}.** {_text(line)}" for status, line in lines)]
    name, value, before = signed.accuracy(result)
    facts[name] = f"{value} ({before})" if before else value
    blocks += [
        "### Model performance",
        " · ".join(f"**{name}** {_text(value)}" for name, value in facts.items() if value),
    ]
    blocks += [_text(signed.how_it_decides(result)), _text(signed.coverage_line(result))]
    blocks += [_text(signed.automation_line(result.automation))] if result.automation else []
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
    closing = [*signed.unseen(result), *signed.caveats(result), *signed.amendments(result)]
    blocks += ["### What this audit could not detect", _items(closing)] if closing else []
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _text(text: str) -> str:
    start = MARK if words.right_to_left(text) else ""  # a viewer sets a paragraph in its first letter's direction
    escaped = _MARKUP.sub(r"\\\g<0>", start + in_order(words.line(text, 2_000)))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _items(texts: list[str]) -> str:
    return "\n".join(f"- {_text(text)}" for text in texts)
