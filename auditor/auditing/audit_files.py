"""The files of an audit folder that a later command may replace, and what must outlive that."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from auditor.core.errors import InputError
from auditor.core.progress import say
from auditor.core.records.manifest import MANIFEST_FILE, RENDERINGS_FILE, Manifest, Renderings
from auditor.core.records.result import RESULT_FILE
from auditor.core.store import file_sha256, matches, read_record, write_record, written_names
from auditor.report.render import HTML_FILE, PDF_FILE


def original_name(name: str) -> str:
    """What a report is called once another rendering has taken its name."""
    return name.replace("report", "report-original")


RENDERED = (RENDERINGS_FILE, original_name(HTML_FILE), original_name(PDF_FILE))


def require_intact(folder: Path, names: Collection[str]) -> None:
    """Refuse an audit folder unless these files, and the files in these subfolders, are as its manifest has them."""
    remedy = "Restore it, or run the audit again: a filled review sheet will still fit."
    outputs = read_record(folder / MANIFEST_FILE, Manifest, remedy).outputs
    for name in names:
        for file in [each for each in outputs if each.startswith(f"{name}/")] or [name]:
            if not matches(folder / file, outputs.get(file)):
                raise InputError(f"{folder / file} is missing, or has changed since the audit. {remedy}")


def _hashes(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Of the files that the run wrote, and of those that `report` wrote later. A missing record lists none."""
    written, rendered = {}, {}
    with suppress(InputError):
        written = read_record(folder / MANIFEST_FILE, Manifest, "").outputs
    with suppress(InputError):
        rendered = read_record(folder / RENDERINGS_FILE, Renderings, "").files
    return written, rendered


def keep_edited(out: Path, draft: Path, names: list[str]) -> None:
    """A report that was signed or annotated where it lay must outlive the rendering that replaces it.

    So must any such file that no record shows to be untouched.
    """
    written, rendered = _hashes(out)
    ours = written_names(out, RESULT_FILE, names)
    for path in (out / name for name in names if name in ours and (out / name).is_file()):
        sha256 = file_sha256(path)
        if sha256 not in (written.get(path.name), rendered.get(path.name)):
            kept = path.with_stem(f"{path.stem}-edited-{sha256[:8]}")
            shutil.copyfile(path, draft / kept.name)
            say(f"{path} may have been edited, and is kept as {kept.name}")


def record_renderings(folder: Path, draft: Path) -> None:
    """Another release or font gives other bytes. The manifest's own report is then kept, and the new one recorded."""
    written, rendered = _hashes(folder)
    for name in (HTML_FILE, PDF_FILE):
        if (draft / name).exists() and (sha256 := file_sha256(draft / name)) != written.get(name):
            rendered[name] = sha256
            if (folder / name).is_file() and file_sha256(folder / name) == written.get(name):
                shutil.copyfile(folder / name, draft / original_name(name))
    if rendered:
        write_record(draft / RENDERINGS_FILE, Renderings(files=rendered))


def is_rendering(folder: Path, name: str) -> bool:
    """Whether `report` recorded this file as its own."""
    _, rendered = _hashes(folder)
    return matches(folder / name, rendered.get(name))
