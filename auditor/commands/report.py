"""`report`: render the HTML and the PDF again from what an audit folder holds."""

import shutil
from pathlib import Path

from auditor.auditing.audit_files import keep_edited, record_renderings, require_intact
from auditor.auditing.evidence.rows import EVIDENCE_FILE, read_evidence
from auditor.auditing.reopen import load_result
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.store import staged
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports


def report(folder: Path, *, pdf: bool) -> None:
    load_result(folder)
    if pdf:
        require_pdf()
    with staged(folder, RESULT_FILE, Result, on_kept=None) as draft:
        require_intact(folder, [RESULT_FILE, EVIDENCE_FILE])
        shutil.copyfile(folder / RESULT_FILE, draft / RESULT_FILE)
        write_reports(load_result(draft), read_evidence(folder), draft, pdf=pdf)
        keep_edited(folder, draft, [HTML_FILE, PDF_FILE] if pdf else [HTML_FILE])
        record_renderings(folder, draft)
