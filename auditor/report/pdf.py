"""HTML in, PDF/A out. Nothing is fetched, and no character becomes an empty box."""

import base64
import io
import logging
import re
import warnings
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from auditor.errors import InputError

_SVG = re.compile(r"<svg .*?</svg>", re.DOTALL)


def require_pdf() -> None:
    """Refuse before the long work starts if no PDF could be made at its end."""
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            import weasyprint  # noqa: F401
    except (OSError, ImportError) as error:
        raise InputError(
            f"The PDF needs WeasyPrint and the Pango libraries, which did not load: {str(error).split(':')[0]}. "
            "Install them with `apt install libpango-1.0-0 libpangoft2-1.0-0 libharfbuzz-subset0 fonts-noto-core` "
            "(on a Mac, `brew install pango`), or give --no-pdf."
        ) from None


class Typesetter:
    """Lays out pages with one style sheet."""

    def __init__(self, css: str) -> None:
        require_pdf()
        from weasyprint import CSS, URLFetcher
        from weasyprint.text.fonts import FontConfiguration

        logging.getLogger("fontTools").addHandler(logging.NullHandler())
        self._fetcher = URLFetcher(allowed_protocols=["data"])
        self._fonts = FontConfiguration()
        self._css = CSS(string=css, url_fetcher=self._fetcher, font_config=self._fonts)

    def lay_out(self, html: str) -> Any:
        from weasyprint import HTML

        # WeasyPrint draws an SVG image much faster than the same SVG inline.
        source = HTML(string=_SVG.sub(_as_image, html), url_fetcher=self._fetcher)
        return source.render(stylesheets=[self._css], font_config=self._fonts)

    def pdf(self, html: str, attached: Path, created: datetime) -> tuple[bytes, set[str]]:
        """The file, and the characters for which no installed font has a glyph."""
        from weasyprint import Attachment

        created = created.astimezone(UTC)
        attachment = Attachment(
            file_obj=io.BytesIO(attached.read_bytes()),
            name=attached.name,
            description="All that this report states or draws",
            created=created,
            modified=created,
            relationship="Data",
        )
        document = self.lay_out(html)
        content = document.write_pdf(pdf_variant="pdf/a-3b", attachments=[attachment])
        return content, {chr(point) for font in document.fonts.values() for point in font.missing}


def _as_image(svg: re.Match[str]) -> str:
    source = svg[0].replace("<svg ", '<svg xmlns="http://www.w3.org/2000/svg" ', 1)
    return f'<img src="data:image/svg+xml;base64,{base64.b64encode(source.encode()).decode()}">'
