"""`tune`: choose the predictor and its settings on some calibration rows, which from then on do not calibrate."""

import shlex
from pathlib import Path

from auditor.auditing.opening import reading_inputs, reading_rows
from auditor.commands.tune.config import config_text, with_earlier_settings
from auditor.commands.tune.search import search
from auditor.core.errors import InputError
from auditor.core.records.tuning import TUNING_FILE, Tuning
from auditor.core.settings import CONFIG_FILE, Settings
from auditor.core.store import staged, write_record
from auditor.data.tuning_rows import write_tuning_rows
from auditor.report.tune_page import PAGE_FILE, summary, write_page
from auditor.runner.encoder.recognition import with_label_kind

TUNING_ROWS_FILE = "tuning-rows.json"


def tune(settings: Settings, out: Path) -> str:
    """Write the settings file and the page, and return what to tell the user."""
    settings, names = with_earlier_settings(settings, out), (CONFIG_FILE, TUNING_ROWS_FILE, PAGE_FILE)
    with reading_rows(settings):
        if with_label_kind(settings, settings.calibration).multi_label:
            raise InputError(
                "`tune` supports only single-label data. For multi-label data, `calibrate` picks the smallest sets "
                "itself."
            )
    with reading_inputs(settings) as safe, staged(out, TUNING_FILE, Tuning, names=names) as draft:
        tuning, keys = search(safe)
        write_tuning_rows(draft / TUNING_ROWS_FILE, keys)
        (draft / CONFIG_FILE).write_bytes(config_text(settings, tuning, out.resolve() / TUNING_ROWS_FILE).encode())
        write_record(draft / TUNING_FILE, tuning)
        write_page(tuning, draft)
    then = f"confide-audit calibrate --config {shlex.quote(str(out / CONFIG_FILE))}"
    then += "" if settings.baseline else " --out baseline"
    return "\n".join([*summary(tuning), f"Page: {out / PAGE_FILE}", f"Next: {then}"])
