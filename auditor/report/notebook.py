"""Shows an audit as a compact table in a notebook."""

from pathlib import Path

from auditor.core.records.result import Result
from auditor.report.render import environment
from auditor.report.summary import summarise


def as_html(result: Result, folder: Path) -> str:
    """Return the verdict, the key figures, the worst requirements and the findings as one HTML table."""
    return environment().get_template("notebook.html").render(summary=summarise(result), folder=str(folder))
