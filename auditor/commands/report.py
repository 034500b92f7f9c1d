"""`report`: render the HTML and the PDF again from what an audit folder holds."""

import shutil
from pathlib import Path

from auditor.auditing.audit_files import keep_edited, original_name, recorded_hashes, require_intact
from auditor.auditing.evidence.rows import EVIDENCE_FILE, read_evidence
from auditor.auditing.reopen import load_result
from auditor.core.files import file_sha256
from auditor.core.records.base import RENDERINGS_FILE, Renderings
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.store import staged_folder, write_record
from auditor.report.pdf import require_pdf
from auditor.report.render import HTML_FILE, PDF_FILE, write_reports


def report(folder: Path, *, pdf: bool) -> None:
    """Write the audit's reports again, keeping any that were edited or that the manifest lists."""
    load_result(folder)  # refuses a folder that holds no audit, before anything is staged in it
    if pdf:
        require_pdf()
    with staged_folder(folder, RESULT_FILE, Result, on_kept=None) as draft:
        require_intact(folder, [RESULT_FILE, EVIDENCE_FILE])
        shutil.copyfile(folder / RESULT_FILE, draft / RESULT_FILE)
        write_reports(load_result(draft), read_evidence(folder), draft, pdf=pdf)
        keep_edited(folder, draft, [HTML_FILE, PDF_FILE] if pdf else [HTML_FILE])
        _record_renderings(folder, draft)


def _record_renderings(folder: Path, draft: Path) -> None:
    """Record the draft's reports that differ from the manifest's, as after an upgrade, and keep the originals."""
    written, rendered = recorded_hashes(folder)
    for name in (HTML_FILE, PDF_FILE):
        if (draft / name).exists() and (sha256 := file_sha256(draft / name)) != written.get(name):
            rendered[name] = sha256
            if (folder / name).is_file() and file_sha256(folder / name) == written.get(name):
                shutil.copyfile(folder / name, draft / original_name(name))
    if rendered:
        write_record(draft / RENDERINGS_FILE, Renderings(files=rendered))
