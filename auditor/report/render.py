"""report.html and report.pdf, from one set of templates."""

import base64
import hashlib
from collections.abc import Callable, Set
from datetime import UTC, datetime
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from auditor.core import phrases
from auditor.core.phrases import NONE, count, exact, percent
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.store import file_sha256
from auditor.report import charts, figures, rule_words, signed, words
from auditor.report.capacity import ALL, PAPER, PAPER_IF_PASSED, SCREEN, SIGNED_PAGES, SIGNED_ROOMS, SignedRoom
from auditor.report.direction import html_in_order
from auditor.report.label_table import FIGURES
from auditor.report.pdf import Typesetter, typesetting
from auditor.report.view import ReportView

HTML_FILE, PDF_FILE = "report.html", "report.pdf"


def write_reports(result: Result, evidence: list[Evidence], folder: Path, *, pdf: bool) -> None:
    """Write into `folder`, which holds result.json already. The same inputs give the same bytes."""
    on_paper = PAPER_IF_PASSED if result.verdict == "pass" else PAPER
    views = {room.paper: ReportView(result, evidence, room) for room in (SCREEN, on_paper)}

    def values(paper: bool) -> dict[str, Any]:
        return {"view": views[paper], "result": result}

    write_pages("report.html", values, folder / RESULT_FILE, result.record.created, pdf=pdf)


def write_pages(
    template: str, values: Callable[[bool], dict[str, Any]], record: Path, created: datetime, *, pdf: bool
) -> None:
    """Writes a page and its PDF beside the record that they show. `values` is told whether it is for paper."""
    stamp = {"created": created.astimezone(UTC), "sha256": file_sha256(record)}

    def page(room: SignedRoom, missing: Set[str] = frozenset(), *, paper: bool = True, appendix: bool = True) -> str:
        shared = {"room": room, "missing": missing, "paper": paper, "appendix": appendix}
        html = environment().get_template(template).render(**values(paper), **shared, **stamp)
        return spelled_out(html_in_order(html), missing)

    (record.parent / HTML_FILE).write_bytes(page(SignedRoom(characters=ALL), paper=False).encode())
    if pdf:
        with typesetting(asset("report.css") + asset("paper.css"), created) as typesetter:
            missing = typesetter.lacking(page(SIGNED_ROOMS[0]))
            sizes = (
                (room, len(typesetter.lay_out(page(room, missing, appendix=False)).pages)) for room in SIGNED_ROOMS
            )
            fitting = next((room for room, pages in sizes if pages <= SIGNED_PAGES), SIGNED_ROOMS[-1])
            (record.parent / PDF_FILE).write_bytes(whole_pdf(typesetter, partial(page, fitting), missing, record))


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
        words=words, signed=signed, rule_words=rule_words, phrases=phrases, charts=charts, figures=figures
    )
    templates.globals.update(count=count, NONE=NONE, asset=asset, csp=_csp, label_figures=FIGURES)
    return templates


def spelled_out(html: str, missing: Set[str]) -> str:
    """Characters that no font has are written as their code points."""
    return html.translate({ord(each): words.code_point(each) for each in missing}) if missing else html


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
