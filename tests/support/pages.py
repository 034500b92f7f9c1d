"""Reads a report as its reader sees it: tables in a browser, and how full the PDF's pages are."""

import re

from pypdf import PdfReader

PHONE = {"width": 390, "height": 800}
CUT_OFF = """() => [...document.querySelectorAll("main *")].filter(element => {
    const overflows = element.matches("td, th") && element.scrollWidth > element.clientWidth + 1;
    return overflows || element.getBoundingClientRect().right > innerWidth + 1;
}).map(element => element.textContent.slice(0, 60))"""
TABLE = r"""table => [...table.tBodies[0].rows].map(row => Object.fromEntries([...row.cells].map((cell, index) => [
    table.tHead.rows[0].cells[index].textContent,
    cell.textContent.replace(/\s+/g, " ").replace(/\u200b/g, "").trim(),
])))"""


def opened(browser, written, **options):
    page = browser.new_page(**options)
    page.goto((written.folder / "report.html").resolve().as_uri())
    return page


def table_rows(page, selector):
    """The rows of the first table that matches, each by the titles of its columns."""
    return page.locator(selector).first.evaluate(TABLE)


def leading_number(text):
    return float(re.search(r"[-+]?[\d,]*\.?\d+", text)[0].replace(",", ""))


def layout_faults(page):
    """Whatever lies off the screen or outside its cell, and the links that lead nowhere."""
    anchors = {link.get_attribute("href") for link in page.locator("a[href^='#']").all()}
    return page.evaluate(CUT_OFF) + [anchor for anchor in anchors if not page.locator(anchor).count()]


def filled_shares(written):
    """How far down its page the text of each of the PDF's pages reaches, without the footer."""
    shares = []
    for page in PdfReader(written.folder / "report.pdf").pages:
        heights = []

        def visit(text, cm, tm, *_, heights=heights):
            if text.strip():
                heights.append(tm[5] * cm[3] + cm[5])

        page.extract_text(visitor_text=visit)
        shares.append(1 - min(height for height in heights if height > 45) / float(page.mediabox.height))
    return shares


def as_shown(action, result):
    """Return an action as a page shows it: with its command as code, and the audit's folder by its name alone."""
    return action.replace(str(result.folder), result.folder.name).replace("`", "")
