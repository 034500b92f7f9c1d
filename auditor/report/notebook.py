"""An audit as a compact table, for a notebook."""

from pathlib import Path

from auditor.core.records.result import Result
from auditor.report.render import environment

MOST_LINES = 8


def as_html(result: Result, folder: Path) -> str:
    """Return the verdict, the key figures, the worst requirements and the findings as one HTML table."""
    return environment().get_template("notebook.html").render(result=result, folder=str(folder), most=MOST_LINES)
