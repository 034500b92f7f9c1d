"""report.html and report.pdf, from one set of templates."""

import base64
import hashlib
from collections.abc import Callable, Set
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from auditor import phrases
from auditor.phrases import NONE, count, exact, percent
from auditor.records.evidence import Evidence
from auditor.records.result import RESULT_FILE, Result
from auditor.report import charts, figures, words
from auditor.report.pdf import Typesetter, typesetting
from auditor.report.view import PAPER, SCREEN, ReportView
from auditor.store import file_sha256

HTML_FILE, PDF_FILE = "report.html", "report.pdf"
MOST_STORIES_ON_PAGE_ONE, MOST_STORIES_WITH_EXAMPLES = 5, 3


def write_reports(result: Result, evidence: list[Evidence], folder: Path, *, pdf: bool) -> None:
    """Write into `folder`, which holds result.json already. The same inputs give the same bytes."""
    result_sha256 = file_sha256(folder / RESULT_FILE)
    (folder / HTML_FILE).write_bytes(_page(ReportView(result, evidence, result_sha256, SCREEN), Cover()).encode())
    if pdf:
        (folder / PDF_FILE).write_bytes(_pdf(ReportView(result, evidence, result_sha256, PAPER), folder / RESULT_FILE))


@cache
def environment() -> Environment:
    """The templates. Every value is escaped, and its control characters are spelled out."""
    templates = Environment(
        loader=PackageLoader("auditor.templates", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: words.visible(value) if type(value) is str else value,
    )
    filters: list[Callable[..., str]] = [percent, exact, words.number, words.line, words.label_set]
    templates.filters.update({each.__name__: each for each in filters})
    templates.globals.update(
        words=words, count=count, NONE=NONE, phrases=phrases, charts=charts, figures=figures, asset=asset, csp=_csp
    )
    return templates


class Cover(NamedTuple):
    """How much page 1 tells."""

    told: int | None = None
    """Stories in full. The next few are named, and follow on page 2."""
    examples: bool = True


def _page(view: ReportView, cover: Cover, missing: Set[str] = frozenset(), *, cover_only: bool = False) -> str:
    template = environment().get_template("report.html")
    html = template.render(view=view, result=view.result, cover_only=cover_only, missing=missing, **cover._asdict())
    return spelled_out(html, missing)


def spelled_out(html: str, missing: Set[str]) -> str:
    """Characters that no font has are written as their code points."""
    return html.translate({ord(each): words.code_point(each) for each in missing}) if missing else html


def _pdf(view: ReportView, attached: Path) -> bytes:
    most = min(len(view.stories), MOST_STORIES_ON_PAGE_ONE)
    covers = [Cover(most)] if most <= MOST_STORIES_WITH_EXAMPLES else []
    covers += [Cover(told, examples=False) for told in range(most, -1, -1)]
    with typesetting(asset("report.css") + asset("paper.css"), view.result.record.created) as typesetter:
        missing = typesetter.lacking(_page(view, Cover()))
        for cover in covers:
            if cover == covers[-1] or len(typesetter.lay_out(_page(view, cover, missing, cover_only=True)).pages) == 1:
                break
        return whole_pdf(typesetter, partial(_page, view, cover), missing, attached)


def whole_pdf(typesetter: Typesetter, page: Callable[[Set[str]], str], missing: set[str], attached: Path) -> bytes:
    while True:
        content, boxes = typesetter.pdf(page(missing), attached)
        if boxes <= missing:
            return content
        missing |= boxes  # in a cluster, a character can fall to a font that lacks it


@cache
def asset(name: str) -> Markup:
    return Markup((files("auditor.templates") / name).read_text(encoding="utf-8"))


def _csp(script: str) -> str:
    """A content security policy under which a browser fetches nothing, and runs this script alone."""
    digest = base64.b64encode(hashlib.sha256(asset(script).encode()).digest()).decode()
    return f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
