"""Presents a finding group: its title, a table of its figures, its likely cause and its action."""

from auditor.core.phrases import exact_percent, names, percent
from auditor.core.records.estimates import Measurement
from auditor.core.records.figures import Requirement
from auditor.core.records.result import Finding, Result
from auditor.report import words
from auditor.report.requirement_table import rule_text
from auditor.report.tables import INTERVAL, Cell, Row, Table, estimate_row, first_of, interval

RULES_NAMED = 3


class FindingSummary:
    def __init__(self, result: Result, index: int) -> None:
        story = result.stories[index]
        findings = [result.findings[member] for member in story.findings]
        has_earlier_run = result.history is not None and len(result.history.looks) > 1
        trends = {finding.trend for finding in findings} if has_earlier_run else set()
        self.severity, self.waived = story.severity, story.waived
        self.counts = story.severity != "info" and not story.waived
        self.trend = next((trend for trend in ("continuing", "new") if trend in trends), None)
        self.status = ", ".join(filter(None, [words.severity_name(story), self.trend]))
        self.title, self.cause, self.action = story.title, story.why, story.action
        self.hint = story.hint  # the options that help with the action, which only the terminal shows
        self.waivers = _waiver_texts(findings, whole=story.waived)
        self.selection = f"story:{index}"  # the key of its rows in the result's `row_counts`
        self.rows_description = story.rows_are

        requirements = [result.requirements[found.requirement] for found in findings if found.requirement is not None]
        self._requirements = [requirement for requirement in requirements if requirement.fails]
        self._measurements = _without_repeats([figure for finding in findings for figure in finding.measurements])
        self._messages = [
            finding.message
            for finding in findings
            if not finding.measurements
            and (finding.requirement is None or result.requirements[finding.requirement].estimate is None)
        ]
        broken = [rule_text(requirement, requirements) for requirement in requirements if requirement.fails]
        title_names_rules = findings[0].requirement is not None
        self.detail = f"This breaks {names(broken, RULES_NAMED)}." if broken and not title_names_rules else ""

    def figures(self, limit: int) -> Table:
        """Return the figures. Those of broken requirements come first, since they decide the verdict."""
        return Table([*self._requirements, *self._measurements], self._row, "figure", limit)

    def observations(self, limit: int, max_length: int | None = None) -> str:
        """Return what the first findings say that have no figures for the table."""
        text = words.one_line(" ".join(self._messages[:limit]), max_length)
        return f"{text} {first_of(limit, len(self._messages), 'observation')}".strip()

    def _row(self, figure: Requirement | Measurement) -> Row:
        if isinstance(figure, Measurement):
            noun = "target" if figure.predictor else "limit"
            target = None if figure.target is None else f"{noun} {exact_percent(figure.target)}"
            name = Cell(words.one_line(figure.name, 120), "; ".join(filter(None, [figure.predictor, target])))
            return {**estimate_row(name, figure), "p-value": words.p_value(figure.p_value)}
        return {
            "Figure": Cell(rule_text(figure, self._requirements), "one-sided bounds"),
            "At approval": percent(figure.at_approval),
            "Now": Cell(percent(figure.estimate), style="strong"),
            INTERVAL: interval(figure.low, figure.high),
            "n": words.number(figure.rows),
            "p-value": words.p_value(figure.p_adjusted if figure.status == "broken" else None),
        }


def _waiver_texts(findings: list[Finding], *, whole: bool) -> list[str]:
    """Return each waiver once. Unless the `whole` group is waived, each names the checks that it is for."""
    checks: dict[str, list[str]] = {}
    for finding in findings:
        if finding.waiver:
            checks.setdefault(words.waiver_text(finding.waiver), []).append(finding.check)
    return [text if whole else f"Only for {names(sorted(set(waived)))}. {text}" for text, waived in checks.items()]


def _without_repeats(figures: list[Measurement]) -> list[Measurement]:
    """Return each figure once. One that only illustrates a finding makes way for the same figure with its test."""
    kept: dict[tuple[str, str | None], Measurement] = {}
    for figure in figures:
        key = figure.name, figure.predictor
        if key not in kept or kept[key].p_value is None:
            kept[key] = figure
    return list(kept.values())
