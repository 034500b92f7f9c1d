"""Typesets HTML as PDF/A. Nothing is fetched, and no character becomes an empty box."""

import base64
import gc
import io
import logging
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from auditor.core.messages import InputError

_SVG = re.compile(r"<svg .*?</svg>", re.DOTALL)
_FINAL_SPACE = re.compile(r"(?<=[^\s>])[ \n]+(?=<)")
"""If only the final space of a text overflows its line, WeasyPrint leaves the first word alone on that line."""
_IN_EVERY_FONT = {*map(chr, range(0xA0, 0x100)), *"‘’“”–—…−€\u200b\u200e"}
_LOCK = threading.RLock()
"""WeasyPrint and Pango keep state for the whole process, so audits in threads take turns here."""
_INSTALL_PANGO = {
    "linux": "Install them with `apt install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0 fonts-noto-core`",
    "darwin": "Install them with `brew install pango`",
    "win32": r"Install MSYS2 in C:\msys64, and run `pacman -S mingw-w64-ucrt-x86_64-pango` in its shell",
}


def require_pdf() -> None:
    """Refuse before the long work starts if no PDF could be made at its end."""
    try:
        with _LOCK, redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            import weasyprint  # noqa: F401
    except (OSError, ImportError) as error:
        raise InputError(
            "pdf_libraries_missing",
            "The PDF needs WeasyPrint and the Pango libraries, which did not load: $reason. $remedy, or give --no-pdf.",
            reason=str(error).split(":")[0],
            remedy=_INSTALL_PANGO.get(sys.platform, _INSTALL_PANGO["linux"]),
        ) from None


@contextmanager
def typesetting(css: str, created: datetime) -> Iterator["Typesetter"]:
    with _LOCK:
        was_collecting = gc.isenabled()
        gc.disable()  # Layout makes many objects that stay in use. Searching them takes a quarter of its time.
        try:
            yield Typesetter(css, created.astimezone(UTC))
        finally:
            if was_collecting:
                gc.enable()


class Typesetter:
    """Lays out pages with one style sheet."""

    def __init__(self, css: str, created: datetime) -> None:
        require_pdf()
        from weasyprint import CSS, URLFetcher
        from weasyprint.text.fonts import FontConfiguration

        for library in ("weasyprint", "fontTools"):
            logging.getLogger(library).setLevel(logging.ERROR)
        self._created = created
        self._fetcher = URLFetcher(allowed_protocols=["data"])
        self._fonts = FontConfiguration()
        self._css = CSS(string=css, url_fetcher=self._fetcher, font_config=self._fonts)

    def lay_out(self, html: str) -> Any:
        from weasyprint import HTML

        # WeasyPrint draws an SVG image much faster than the same SVG inline.
        html = _FINAL_SPACE.sub("<final-space> </final-space>", _SVG.sub(_as_img_tag, html))
        source = HTML(string=html, url_fetcher=self._fetcher)
        return source.render(stylesheets=[self._css], font_config=self._fonts)

    def pdf(self, document: Any, attached: Path) -> tuple[bytes, set[str]]:
        """Return a laid-out document as a PDF, and the characters for which no installed font has a glyph."""
        from weasyprint import Attachment

        attachment = Attachment(
            file_obj=io.BytesIO(attached.read_bytes()),
            name=attached.name,
            description="The data behind this report",
            created=self._created,
            modified=self._created,
            relationship="Data",
        )
        content = document.write_pdf(pdf_variant="pdf/a-3b", attachments=[attachment], finisher=_reset_font_dates)
        return content, _missing_glyphs(document)

    def missing_characters(self, html: str) -> set[str]:
        """Return the characters that no font has. Trying them on their own is cheaper than typesetting twice."""
        rare = sorted(character for character in set(html) - _IN_EVERY_FONT if not character.isascii())
        if not rare:
            return set()
        document = self.lay_out(f"<p>{' '.join(rare)}")
        document.write_pdf()
        return _missing_glyphs(document)


def _reset_font_dates(document: Any, pdf: Any) -> None:
    """Remove the time that fontTools stamps on each font, so that the same result gives the same bytes."""
    from fontTools.ttLib import TTFont

    contents = {font.file_content for font in document.fonts.values()}
    for stream in pdf.objects:
        parts = getattr(stream, "stream", [])
        if len(parts) == 1 and isinstance(parts[0], bytes) and parts[0] in contents:
            font, undated = TTFont(io.BytesIO(parts[0]), recalcBBoxes=False, recalcTimestamp=False), io.BytesIO()
            font["head"].modified = font["head"].created
            font.save(undated)
            parts[0] = undated.getvalue()
            if "Length1" in stream.extra:
                stream.extra["Length1"] = len(parts[0])


def _missing_glyphs(document: Any) -> set[str]:
    return {chr(point) for font in document.fonts.values() for point in font.missing}


def _as_img_tag(svg: re.Match[str]) -> str:
    source = svg[0].replace("<svg ", '<svg xmlns="http://www.w3.org/2000/svg" ', 1)
    return f'<img src="data:image/svg+xml;base64,{base64.b64encode(source.encode()).decode()}">'
