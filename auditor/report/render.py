"""Writes report.html and report.pdf from one set of templates."""

import base64
import hashlib
import re
from collections.abc import Set
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from auditor.core import phrases
from auditor.core.files import file_sha256
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import RESULT_FILE, Result
from auditor.report import (
    appendix_tables,
    capacity,
    charts,
    class_tables,
    figures,
    key_figures,
    label_audit,
    label_quality,
    method,
    near_duplicates,
    requirement_table,
    robustness,
    tables,
    words,
)
from auditor.report.pdf import typesetting
from auditor.report.summary import Summary
from auditor.report.view import ReportView

HTML_FILE, PDF_FILE = "report.html", "report.pdf"
_FOLDERS = re.compile(r"(?<= )/\S*/|(?<= ')(?:/|[A-Za-z]:\\)[^']*[/\\]")
"""The folders of an absolute path in a command, with or without quotes."""


def write_reports(result: Result, evidence: list[Evidence], folder: Path, *, pdf: bool) -> None:
    """Write an audit's reports into `folder`, which already holds result.json. The same inputs give the same bytes."""
    summary = Summary(result)
    values = {"result": result, "summary": summary, "view": ReportView(result, summary, evidence, capacity.SCREEN)}
    limits = capacity.PAPER_IF_PASSED if result.verdict == "pass" else capacity.PAPER
    paper_view = ReportView(result, summary, evidence, limits)
    write_pages("report.html", values, folder / RESULT_FILE, result.record.created, pdf=pdf, view=paper_view)


def write_pages(
    template: str, values: dict[str, Any], record: Path, created: datetime, *, pdf: bool, **on_paper: Any
) -> None:
    """Write a page and its PDF beside the record that they show. For the PDF, `on_paper` overrides `values`."""
    values = values | {"created": created.astimezone(UTC), "sha256": file_sha256(record), "appendix": True}

    def page(limits: capacity.SignedLimits, missing: Set[str] = frozenset(), **overrides: Any) -> str:
        """Render the template. The `missing` characters, which no font has, are written as their code points."""
        source = environment().get_template(template)
        html = words.html_in_order(source.render(values, signed_limits=limits, missing=missing, **overrides))
        return html.translate({ord(char): words.code_point(char) for char in missing}) if missing else html

    (record.parent / HTML_FILE).write_bytes(page(capacity.SIGNED_ON_SCREEN, paper=False).encode())
    if not pdf:
        return
    values |= on_paper | {"paper": True}
    with typesetting(asset("report.css") + asset("rows.css") + asset("paper.css"), created) as typesetter:
        missing = typesetter.missing_characters(page(capacity.SIGNED_ON_PAPER[0]))
        limits, *tighter = capacity.SIGNED_ON_PAPER
        document = typesetter.lay_out(page(limits, missing))
        if not _signed_part_fits(document):  # only the signed part is tried again, which is quicker
            for limits in tighter:
                if _signed_part_fits(typesetter.lay_out(page(limits, missing, appendix=False))):
                    break
            document = typesetter.lay_out(page(limits, missing))
        content, undrawn = typesetter.pdf(document, record)
        while undrawn - missing:  # within a cluster, a character can be given to a font that lacks it
            missing |= undrawn
            content, undrawn = typesetter.pdf(typesetter.lay_out(page(limits, missing)), record)
    (record.parent / PDF_FILE).write_bytes(content)


def _signed_part_fits(document: Any) -> bool:
    return any("sign-off" in page.anchors for page in document.pages[: capacity.SIGNED_PAGES])


@cache
def environment() -> Environment:
    """Return the Jinja environment. Every value is escaped, and its control characters are spelled out."""
    templates = Environment(
        loader=PackageLoader("auditor.templates", ""),
        autoescape=True,
        undefined=StrictUndefined,
        optimized=False,  # folding constants costs more than it saves in a single rendering
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: words.visible(value) if type(value) is str else value,
    )
    templates.filters.update(
        percent=phrases.percent,
        exact_percent=phrases.exact_percent,
        name_list=phrases.names,
        number=words.number,
        one_line=words.one_line,
        with_code=_with_code,
        label_set=words.label_set,
        predictor_name=words.predictor_name,
        requirement_title=requirement_table.requirement_title,
        rule_text=requirement_table.rule_text,
        status_colour=requirement_table.status_colour,
    )
    templates.tests.update(right_to_left=words.is_right_to_left)
    templates.globals.update(words=words, phrases=phrases, charts=charts, figures=figures, method=method)
    templates.globals.update(key_figures=key_figures, label_audit=label_audit, first_of=tables.first_of)
    templates.globals.update(class_tables=class_tables, appendix_tables=appendix_tables, Cell=tables.Cell)
    templates.globals.update(label_quality=label_quality, near_duplicates=near_duplicates, share_cell=tables.share_cell)
    templates.globals.update(robustness=robustness)
    templates.globals.update(count=phrases.count, NONE=phrases.NONE, asset=asset, security_policy=_security_policy)
    return templates


@cache
def asset(name: str) -> Markup:
    return Markup((files("auditor.templates") / name).read_text(encoding="utf-8"))


def _security_policy() -> str:
    """Return a content security policy under which a browser fetches nothing, and runs only the report's script."""
    digest = base64.b64encode(hashlib.sha256(asset("report.js").encode()).digest()).decode()
    return f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"


def as_html(result: Result, folder: Path) -> str:
    """Return the verdict, the key figures, the worst requirements and the findings as one HTML table."""
    return environment().get_template("notebook.html").render(summary=Summary(result), folder=str(folder))


def _with_code(text: str) -> Markup:
    """Return the text as HTML, with what stands between backticks set as code.

    A page names an absolute path by its last part, since the machine's folders mean nothing to a reviewer.

    >>> _with_code("Run `a /srv/audits/may --to '/my files/b c' <d>` now")
    Markup('Run <code>a may --to &#39;b c&#39; &lt;d&gt;</code> now')
    """
    pieces = enumerate(re.split("`([^`]+)`", words.visible(text)))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(_FOLDERS.sub("", piece)) if index % 2 else piece for index, piece in pieces)
