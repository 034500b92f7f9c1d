"""`sample AUDIT`: choose which of an audit's labelled rows to label again, blind."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from auditor.auditing import reopen
from auditor.auditing.audit_files import require_intact
from auditor.auditing.redaction import reading_again
from auditor.commands.sample import recheck_design as design
from auditor.commands.sample.next_command import repeated_command
from auditor.commands.sample.recheck_design import Stratum
from auditor.commands.sample.sheet import require_unique_ids, write_sample
from auditor.core.files import sha256_of
from auditor.core.messages import InputError
from auditor.core.phrases import count, names
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.settings import Settings
from auditor.data.keys import texts_hash, uniform_draws
from auditor.data.labels.recheck import first_label_checks, first_weights
from auditor.data.labels.resolve import weigh
from auditor.stats.table import ROWS_FILE

KINDS_OF_ROWS = {
    (Stratum.UNLABELLED,): "left blank or tied",
    (Stratum.NAMED, Stratum.FAILING): "of classes that a rule or a finding names",
    (Stratum.DISAGREEING,): "whose label and prediction differ",
    (Stratum.OTHER,): "of the rest",
}


def is_audit(source: object) -> bool:
    return isinstance(source, str | Path) and (Path(source) / RESULT_FILE).is_file()


def draw_recheck(folder: Path, given: Settings, rows: int, out: Path, moved: object) -> str:
    """Write the sheet, and return what to tell the user. `moved` is the audited data, if it is given."""
    result = reopen.load_result(folder)
    require_intact(folder, [RESULT_FILE, ROWS_FILE], "Restore it, or run the audit again.")
    _require_labels_to_recheck(result, folder)
    plan = reopen.recorded_plan(result, **({"redact": given.redact} if "redact" in given.given else {}))
    with reading_again(result):
        dataset, label_files = reopen.reopen_data(result, moved), reopen.reopen_labels(result, given.labels)
        data = reopen.match_again(result, plan, dataset, label_files)
        require_unique_ids(data)
        weights = first_weights(data, weigh(data.resolved, data.file))
        rechecked = data.trusted.labels != UNLABELLED if data.trusted else np.zeros(len(weights), bool)
        if not len(left := np.flatnonzero((weights > 0) & ~rechecked)):
            raise InputError("all_rechecked", "Every labelled row of $folder is rechecked already.", folder=folder)
        table = replace(reopen.stored_table(result, folder), trusted=False, uses_labels=True)
        strata, doubts = design.stratify(table, weights, *design.focus_classes(result, [*plan.rules, *given.rules]))
        probabilities = design.recheck_probabilities(strata[left], doubts[left], weights[left], rows)
        drawn = _draw(probabilities, strata[left], data.keys, left, int(rechecked.sum()))
        numbers = left[drawn]
        instructions = write_sample(
            data.file,
            numbers,
            weights[numbers] / probabilities[drawn],
            rechecked,
            table.scan().collect_schema()["label"],
            table.classes,
            out,
            first_label_checks(data, numbers, weights if rechecked.any() else None),
        )
    sizes = np.bincount(strata[numbers], minlength=len(Stratum))
    kinds = [f"{size:,} {kind}" for group, kind in KINDS_OF_ROWS.items() if (size := sizes[list(group)].sum())]
    which = "not rechecked yet" if rechecked.any() else "that were sent for labelling"
    lines = [
        f"Wrote {out}: a recheck of {len(numbers):,} of the {count(len(left), 'row')} {which}.",
        f"It has {names(kinds, most=len(kinds))}, in random order. Weights make up for that mix.",
        "Give it to your most reliable judge, who must see neither the first labels nor the predictions.",
        *instructions,
    ]
    return "\n".join([*lines, repeated_command(result, folder, data.file, out)])


def _draw(probabilities: Array, strata: Array, keys: Array, left: Array, rechecked: int) -> Array:
    """Return indices into the rows that are `left`. The same rows give the same draw, whatever their order."""
    start = int(sha256_of(texts_hash(keys), "recheck", rechecked)[:12], 16) / 16**12
    return design.systematic_sample(probabilities, strata, uniform_draws(keys, "recheck", rechecked)[left], start)


def _require_labels_to_recheck(result: Result, folder: Path) -> None:
    if not result.counts.labelled:
        remedy = "Choose rows to label with `confide-audit sample DATA --baseline BASELINE`."
        raise InputError("nothing_to_recheck", f"$folder has no labels to recheck. {remedy}", folder=folder)
    if any(finding.check == "labels_not_representative" and finding.counts for finding in result.findings):
        raise InputError(
            "labels_not_representative",
            "The labelled rows of $folder do not represent its file, and neither would a recheck of them. Have a "
            "random sample labelled first, as its report says.",
            folder=folder,
        )
