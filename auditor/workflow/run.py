"""`run`: audit one file."""

import shutil
from contextlib import suppress
from pathlib import Path

from auditor.baseline.folder import open_baseline
from auditor.dataset.table import open_dataset
from auditor.errors import InputError
from auditor.findings.cases import check_cases
from auditor.history.folder import append
from auditor.inputs.survey import SurveyedDataset
from auditor.progress import say
from auditor.records.manifest import MANIFEST_FILE, Manifest
from auditor.records.result import RESULT_FILE, Result
from auditor.report.junit import write_junit
from auditor.report.markdown import write_markdown
from auditor.report.render import require_pdf, write_reports
from auditor.report.sheet import write_sheet
from auditor.review.evidence import write_evidence
from auditor.settings import Columns, Settings
from auditor.store import file_sha256, folder_hashes, read_record, sha256_of, staged, work_folder, write_record
from auditor.workflow.assess import assess, recorded

SHEET_FILE = "review.xlsx"


def run(data: object, settings: Settings) -> tuple[Result, Path]:
    """The result, and the audit folder."""
    frozen = open_baseline(Path(settings.baseline)) if settings.baseline else None
    settings = frozen.adopt(settings) if frozen else settings
    file = SurveyedDataset(open_dataset(data, settings.part(Columns)))
    if not settings.no_pdf:
        require_pdf()
    trusted = (
        frozen.sha256
        if frozen
        else [each for each in (settings.reference, settings.calibration) if isinstance(each, str)]
    )
    name = f"{file.dataset.stem}-{sha256_of(file.dataset.source.sha256, trusted, recorded(settings))[:8]}"
    out = Path(settings.out) if settings.out else Path("audits") / name

    with staged(out, RESULT_FILE, Result, stale=["report.pdf", "folds"]) as draft:
        assessment = assess(file, frozen, settings, draft, work_folder(out))
        result, evidence = assessment.result, assessment.evidence
        write_record(draft / RESULT_FILE, result)
        write_evidence(evidence, draft)
        write_sheet(result, evidence, draft / SHEET_FILE)
        write_junit(result, check_cases(result), draft / "junit.xml")
        write_markdown(result, draft / "summary.md")
        write_reports(result, evidence, draft, pdf=not settings.no_pdf)
        roles = ("data", "model", "baseline", "reference", "calibration")
        inputs = {role: source for role in roles if (source := getattr(result.record, role))}
        manifest = Manifest(inputs=inputs, settings=sha256_of(result.record.settings), outputs=folder_hashes(draft))
        write_record(draft / MANIFEST_FILE, manifest)
        keep_edited(out, draft, replace_all=True)
        if settings.history and assessment.entry:
            append(Path(settings.history), assessment.entry)
    return result, out


def keep_edited(out: Path, draft: Path, *, replace_all: bool = False) -> None:
    """A sheet that was filled in, or a PDF that was signed, where it lay must outlive the next run into that folder."""
    with suppress(InputError):
        written = read_record(out / MANIFEST_FILE, Manifest, "").outputs
        for path in (out / SHEET_FILE, out / "report.pdf"):
            sha256 = file_sha256(path) if path.is_file() and path.name in written else None
            if sha256 and sha256 != written[path.name] and (replace_all or (draft / path.name).exists()):
                kept = path.with_stem(f"{path.stem}-edited-{sha256[:8]}")
                shutil.copyfile(path, draft / kept.name)
                say(f"{path} had been edited, and is kept as {kept.name}")
