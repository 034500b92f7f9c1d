"""`StatementSummary`, the content of a statement's pages. The report and the terminal both lay it out."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from markupsafe import Markup

from auditor.core.phrases import class_name, class_names, count, exact_percent, names, percent
from auditor.core.records.figures import Requirement
from auditor.core.records.statement import STATEMENT_FILE, Statement
from auditor.report import statement_labels as labels
from auditor.report import statement_tables as tables
from auditor.report import words
from auditor.report.capacity import ALL, SCREEN
from auditor.report.figures import Interval, ranked_classes
from auditor.report.key_figures import FEWEST_ROWS
from auditor.report.naming import model_cell
from auditor.report.render import write_pages
from auditor.report.requirement_table import RequirementTable
from auditor.report.summary import CONSEQUENCES, REDACTION_NOTICE, SHARED_MISTAKES, Section, audit_banner
from auditor.report.tables import Cell, Table
from auditor.report.terminal import ROWS_SHOWN, with_reasons

CLASSES_NAMED = 3
NO_ENDORSEMENT = "so this statement does not say that the model is good enough."


class StatementSummary:
    """Everything is worded. An output only lays it out, and says how much fits."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.banner = audit_banner(statement, _consequence(statement))._replace(lines=statement.reasons)
        self.facts = _facts(statement)
        self.redaction_notice = REDACTION_NOTICE if statement.redacted else ""
        self.requirements = RequirementTable(
            statement.requirements, statement.periods[-1].period, remarks=labels.requirement_remarks(statement)
        )

        self.labels = labels.basis_text(statement)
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

        self.timeline = [name for period in statement.periods for name in (*period.missing_before[:1], period.period)]

    def charted(self, limit: int = SCREEN.charts) -> list[Requirement]:
        """Return the requirements to draw over time."""
        return self.requirements.with_trend(limit) if len(self.statement.periods) > 1 else []

    def on_timeline(self, requirements: list[Requirement]) -> list[Requirement]:
        """Return the requirements with trends that are blank where audits are missing, to draw along `timeline`."""

        def with_blanks(values: Sequence[object]) -> list[object]:
            pairs = zip(self.statement.periods, values, strict=True)
            return [slot for period, value in pairs for slot in ([None, value] if period.missing_before else [value])]

        return [
            rule.model_copy(update={"trend": with_blanks(rule.trend), "trend_ranges": with_blanks(rule.trend_ranges)})
            for rule in requirements
        ]

    def sections(self, rows: int) -> list[Section]:
        """Return what follows the verdict and the facts, with this many rows in a table."""
        statement, requirements = self.statement, self.requirements
        judged: list[Table | str] = [requirements.leading(rows), requirements.explanation] if requirements else []
        return [
            Section(f"Requirements: {requirements.tally}", judged),
            Section("Labels", [self.labels]),
            Section("Key figures", [self.key_figures, self.bounds, *self.decisions] if self.key_figures else []),
            Section("Classes with the lowest coverage", [tables.classes(statement, rows // 2), self.never_predicted]),
            Section("Periods", [tables.periods(statement, rows)]),
            Section("Renewals", [tables.renewals(statement, rows, ALL)]),
            Section("What this statement could not detect", [*statement.gaps, self.blind_spots]),
            Section("Notes", [*statement.notes, self.redaction_notice]),
        ]


def _consequence(statement: Statement) -> str:
    """Return what the verdict means for the model. The rule on automation, which every baseline adds, says little."""
    metrics, consequence = {rule.metric for rule in statement.requirements}, CONSEQUENCES[statement.verdict]
    if not metrics:
        return f"No requirement was set, {NO_ENDORSEMENT}"
    if metrics == {"label_error"}:
        return f"The only requirements are on the labels, {NO_ENDORSEMENT}"
    if {rule.metric for rule in statement.requirements if rule.status == "broken"} == {"label_error"}:
        return "The labels are at fault. Over all periods, no requirement on the model is shown to be broken."
    if statement.verdict not in ("pass", "warn"):
        return consequence
    if metrics - {"label_error"} == {"automation_error"}:
        consequence = f"The only requirement on the model is on the error rate of automated rows, {NO_ENDORSEMENT}"
    return f"Every requirement is met over the periods together. {consequence}" if statement.reasons else consequence


def _facts(statement: Statement) -> dict[str, Cell]:
    """Return what was audited, and how. The model is the latest one."""
    periods, counted = statement.periods, tables.counted_periods(statement)
    models = [model_cell(period.model, period.model_sha256, period.baseline) for period in reversed(periods)]
    latest, *earlier = dict.fromkeys(models)
    several = Cell(f"{len(earlier):,} other models or baselines", "in the appendix")
    ends = dict.fromkeys(tables.period_name(statement, period, 28) for period in (periods[0], periods[-1]))
    audits = ("" if counted == periods else f"{len(counted):,} of ") + count(len(periods), "audit")
    return {
        "Model": latest,
        "Before that": several if earlier[1:] else next(iter(earlier), Cell()),
        "Period": Cell(" to ".join(ends)),
        "Data": Cell(audits, f"{count(statement.rows, 'row')}, {statement.labelled:,} labelled"),
        "Labels": labels.status_cell(statement),
        "Method": Cell(f"Pooled labels, with Clopper-Pearson bounds and Holm’s correction. {periods[-1].method}"),
    }


def _decision_rules(statement: Statement) -> list[str]:
    """Return a sentence on how predictions were made, and one more for each change."""
    changes = [next(alike) for _, alike in groupby(statement.periods, lambda period: period.decisions)]
    if len(changes) == 1:
        return [changes[0].decisions]
    return [f"From {tables.period_name(statement, period)}: {period.decisions}" for period in changes]


def _class_chart(statement: Statement, metric: str, target: float | None) -> Markup:
    estimates = tables.lowest_first(statement, metric)
    intervals = {label: Interval(figure.estimate, figure.low, figure.high) for label, figure in estimates.items()}
    return ranked_classes(intervals, metric.capitalize(), exact_percent, target)


def _lowest_text(statement: Statement, metric: str) -> str:
    estimates = tables.lowest_first(statement, metric)
    listed = [
        f"{class_name(tables.class_label(statement, label))} ({percent(figure.estimate)}, n = {figure.rows:,})"
        for label, figure in list(estimates.items())[: min(CLASSES_NAMED, len(statement.classes) // 2)]
        if figure.rows >= FEWEST_ROWS
    ]
    has_rare = any(figure.rows < FEWEST_ROWS for figure in estimates.values())
    among = f" with at least {FEWEST_ROWS} labels" if has_rare else ""
    return words.unbroken(f"Lowest{among}: {names(listed)}.") if listed else ""


def _never_predicted_text(statement: Statement) -> str:
    if not (never := [figures.label for figures in statement.class_figures if figures.never_predicted]):
        return ""
    listed = class_names([tables.class_label(statement, label) for label in never], CLASSES_NAMED)
    return f"The model never predicts {len(never):,} of the {len(statement.classes):,} classes: {listed}."


def _blind_spots(statement: Statement) -> Iterator[str]:
    yield "The figures combine all periods, each weighted by its number of rows, so a brief drop can go undetected."
    yield "A pooled figure, such as a class's coverage, is tested only if a requirement names it."
    if few := sum(not figures.recall or figures.recall.rows < FEWEST_ROWS for figures in statement.class_figures):
        yield f"{count(few, 'class has', 'classes have')} fewer than {FEWEST_ROWS} labels."
    yield labels.assumption(statement)
    if not statement.label_quality.rechecked:
        yield SHARED_MISTAKES


def summary(statement: Statement) -> str:
    """Return the content of the signed pages as plain text."""
    page = StatementSummary(statement)
    return with_reasons(page.banner, page.facts, page.sections(ROWS_SHOWN))


def write_statement(statement: Statement, folder: Path, *, pdf: bool) -> None:
    """Write the reports into `folder`, which already holds statement.json."""
    values = {"statement": statement, "summary": StatementSummary(statement), "tables": tables}
    write_pages("statement.html", values, folder / STATEMENT_FILE, statement.created, pdf=pdf)
