"""`StatementSummary`, the content of a statement's pages. The report and the terminal both lay it out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from markupsafe import Markup

from auditor.core.phrases import class_name, class_names, count, exact_percent, names, percent
from auditor.core.records.figures import Requirement
from auditor.core.records.statement import STATEMENT_FILE, ClassFigures, Statement
from auditor.report import statement_tables as tables
from auditor.report import words
from auditor.report.capacity import ALL, SCREEN
from auditor.report.class_charts import ClassPoint, ranked_classes
from auditor.report.key_figures import FEWEST_ROWS
from auditor.report.render import write_pages
from auditor.report.requirement_table import RequirementTable
from auditor.report.summary import CONSEQUENCES, REDACTION_NOTICE, SHARED_MISTAKES, Section, audit_banner
from auditor.report.tables import Cell
from auditor.report.terminal import ROWS_SHOWN, aligned, reason_lines, section_lines
from auditor.report.verdict_lines import NAME_LENGTH, model_cell, verdict_lines

CLASSES_NAMED = 3
NO_ENDORSEMENT = "so this statement does not say that the model is good enough."


class StatementSummary:
    """Everything is worded. An output only lays it out, and says how much fits."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.banner = audit_banner(statement, _consequence(statement))._replace(lines=verdict_lines(statement.reasons))
        self.facts = _facts(statement)
        self.redaction_notice = REDACTION_NOTICE if statement.redacted else ""
        self.requirements = RequirementTable(statement.requirements, statement.periods[-1].period)

        self.key_figures = tables.key_figures(statement)
        self.bounds = (
            f"Each bound is one-sided, at {exact_percent(statement.confidence)} confidence. Shares are weighted by "
            "the rows that each label stands for."
        )
        self.decisions = _decision_rules(statement)
        self.predictors, targets = tables.predictor_names(statement), tables.coverage_targets(statement)
        self.coverage_chart = _class_chart(statement, "coverage", targets[0] if len(targets) == 1 else None)
        self.recall_chart = _class_chart(statement, "recall", None)
        self.lowest_coverage, self.lowest_recall = (_lowest_text(statement, name) for name in ("coverage", "recall"))
        self.never_predicted = _never_predicted_text(statement)
        self.blind_spots = " ".join(_blind_spots(statement))

        self.timeline = [name for each in statement.periods for name in (*each.missing_before[:1], each.period)]

    def charted(self, limit: int = SCREEN.charts) -> list[Requirement]:
        """Return the requirements to draw over time."""
        return self.requirements.with_trend(limit) if len(self.statement.periods) > 1 else []

    def on_timeline(self, requirements: list[Requirement]) -> list[Requirement]:
        """Return the requirements with trends that are blank where audits are missing, to draw along `timeline`."""

        def with_blanks(values: Sequence[object]) -> list[object]:
            pairs = zip(self.statement.periods, values, strict=True)
            return [slot for period, value in pairs for slot in ([None, value] if period.missing_before else [value])]

        return [
            each.model_copy(update={"trend": with_blanks(each.trend), "trend_ranges": with_blanks(each.trend_ranges)})
            for each in requirements
        ]

    def sections(self, rows: int) -> list[Section]:
        """Return what follows the verdict and the facts, with this many rows in a table. Empty parts are left out."""
        statement, requirements = self.statement, self.requirements
        sections = [
            Section("Key figures", [self.key_figures, self.bounds, *self.decisions] if self.key_figures else []),
            Section("Classes with the lowest coverage", [tables.classes(statement, rows // 2), self.never_predicted]),
            Section("Periods", [tables.periods(statement, rows)]),
            Section("Renewals", [tables.renewals(statement, rows, ALL)]),
            Section("What this statement could not detect", [*statement.gaps, self.blind_spots]),
            Section("Notes", [*statement.notes, self.redaction_notice]),
        ]
        if requirements:
            judged = Section(
                f"Requirements: {requirements.tally}", [requirements.leading(rows), requirements.explanation]
            )
            sections.insert(0, judged)
        return [Section(heading, kept) for heading, content in sections if (kept := list(filter(None, content)))]


def _consequence(statement: Statement) -> str:
    """Return what the verdict means for the model. The rule on automation, which every baseline adds, says little."""
    metrics, verdict = {requirement.metric for requirement in statement.requirements}, statement.verdict
    if not metrics:
        return f"No requirement was set, {NO_ENDORSEMENT}"
    if verdict not in ("pass", "warn"):
        return CONSEQUENCES[verdict]
    consequence = CONSEQUENCES[verdict]
    if metrics == {"automation_error"}:
        consequence = f"The only requirement is on the error rate of automated rows, {NO_ENDORSEMENT}"
    return f"Every requirement is met over the periods together. {consequence}" if statement.reasons else consequence


def _facts(statement: Statement) -> dict[str, Cell]:
    """Return what was audited, and how. The model is the latest one."""
    periods, counted = statement.periods, tables.counted_periods(statement)
    latest, *earlier = dict.fromkeys(model_cell(each.model, each.model_sha256, each.baseline) for each in periods[::-1])
    before = Cell(count(len(earlier), "other model or baseline", "other models or baselines"), "in the appendix")
    audits = (
        count(len(periods), "audit") if counted == periods else f"{len(counted):,} of {count(len(periods), 'audit')}"
    )
    facts = {
        "Model": latest,
        "Before that": before if earlier[1:] else next(iter(earlier), Cell()),
        "Period": Cell(
            " to ".join(dict.fromkeys(tables.period_name(statement, each, 28) for each in (periods[0], periods[-1])))
        ),
        "Data": Cell(audits, f"{count(statement.rows, 'row')}, {statement.labelled:,} labelled"),
        "Method": Cell(f"Pooled labels, with Clopper-Pearson bounds and Holm’s correction. {periods[-1].method}"),
    }
    return {title: cell for title, cell in facts.items() if cell.text}


def _decision_rules(statement: Statement) -> list[str]:
    """Return a sentence on how predictions were made, and one more for each change."""
    periods = statement.periods
    changes = [
        each for index, each in enumerate(periods) if not index or each.decisions != periods[index - 1].decisions
    ]
    if len(changes) == 1:
        return [changes[0].decisions]
    return [f"From {tables.period_name(statement, period)}: {period.decisions}" for period in changes]


def _class_chart(statement: Statement, metric: str, target: float | None) -> Markup:
    figures = {each.label: figure for each in statement.class_figures if (figure := getattr(each, metric))}
    points = [ClassPoint(label, figure.estimate, figure.low, figure.high) for label, figure in figures.items()]
    return ranked_classes(points, metric.capitalize(), exact_percent, target)


def _short_name(statement: Statement, figures: ClassFigures) -> str:
    return words.shortened_name(figures.label, statement.classes, NAME_LENGTH)


def _lowest_text(statement: Statement, metric: str) -> str:
    lowest = tables.by_rising(statement, metric)[: min(CLASSES_NAMED, len(statement.classes) // 2)]
    listed = [
        f"{class_name(_short_name(statement, each))} ({percent(figure.estimate)}, n = {figure.rows:,})"
        for each in lowest
        if (figure := getattr(each, metric)) and figure.rows >= FEWEST_ROWS
    ]
    has_rare = any(each.recall and each.recall.rows < FEWEST_ROWS for each in statement.class_figures)
    among = f" with at least {FEWEST_ROWS} labels" if has_rare else ""
    return f"Lowest{among}: {names(listed)}." if listed else ""


def _never_predicted_text(statement: Statement) -> str:
    never = [_short_name(statement, each) for each in statement.class_figures if each.never_predicted]
    if not never:
        return ""
    listed = class_names(never, CLASSES_NAMED)
    return f"The model never predicts {len(never):,} of the {len(statement.classes):,} classes: {listed}."


def _blind_spots(statement: Statement) -> Iterator[str]:
    yield "The figures combine all periods, each weighted by its number of rows, so a brief drop can go undetected."
    yield "A pooled figure, such as a class's coverage, is tested only if a requirement names it."
    if few := sum(not each.recall or each.recall.rows < FEWEST_ROWS for each in statement.class_figures):
        yield f"{count(few, 'class has', 'classes have')} fewer than {FEWEST_ROWS} labels."
    yield SHARED_MISTAKES


def summary(statement: Statement) -> str:
    """Return the content of the signed pages as plain text."""
    page = StatementSummary(statement)
    facts = aligned([(title, cell.in_full) for title, cell in page.facts.items()])
    return "\n".join([*reason_lines(page.banner), "", *facts, *section_lines(page.sections(ROWS_SHOWN))])


def write_statement(statement: Statement, folder: Path, *, pdf: bool) -> None:
    """Write the reports into `folder`, which already holds statement.json."""
    values = {"statement": statement, "summary": StatementSummary(statement), "tables": tables}
    write_pages("statement.html", values, folder / STATEMENT_FILE, statement.created, pdf=pdf)
