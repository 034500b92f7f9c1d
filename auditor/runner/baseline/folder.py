"""Writes and opens a baseline's folder, which is versioned, hashed and self-contained."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.core.files import file_sha256, folder_hashes
from auditor.core.messages import InputError, RowText, flag
from auditor.core.prediction_source import PredictionSource
from auditor.core.records.base import Source, Stored
from auditor.core.records.model import EXPORT_FILE, ModelInfo
from auditor.core.records.near_duplicates import ReferenceGap
from auditor.core.records.result import Predecessor
from auditor.core.records.rows import Array
from auditor.core.settings import Method, RunPlan
from auditor.core.store import read_record, recover, write_record
from auditor.core.thresholds import require_valid_thresholds
from auditor.data.columns.answers import AnswerIndex
from auditor.data.identity_terms import TERMS_FILE
from auditor.runner.baseline import upgrade
from auditor.runner.baseline.decisions import AutomationRule
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.encoder.encoding import Encoding, Shape
from auditor.runner.encoder.model import OnnxEncoder, device_for
from auditor.runner.encoder.opening import is_model
from auditor.runner.encoder.refinement import Decisions, RefinedEncoder
from auditor.runner.task import task_of
from auditor.stats.stability import PERTURBED_FILE

BASELINE_FILE, SEAL_FILE = "baseline.json", "baseline.sha256"
REFERENCE_TEXTS = "reference_texts.parquet"
"""The whole texts of the training rows, also of those that the k-NN does not use. A redacted baseline has none."""
ENTRIES = (
    *("arrays", "model", "calibration_logits.npy", "reference.parquet", "calibration.parquet"),
    *(REFERENCE_TEXTS, SEAL_FILE),
)
EXACT_MODEL = "model/fp32"
"""Where a baseline in int8 keeps the model that encodes the rows near a decision again."""
OF_PERTURBATION = (PERTURBED_FILE, TERMS_FILE)
"""The further entries of a baseline whose calibration rows were perturbed."""
REMEDY = "Restore the folder from a copy, or make it again with `confide-audit calibrate`."
OR_RECALIBRATE = "or make a new baseline with `confide-audit calibrate`."


class BaselineInfo(Stored):
    """The content of BASELINE_FILE. It holds no time and no absolute path: the same inputs give the same hash."""

    format_version: int = 6
    classes: list[str]
    method: dict[str, Any]
    gammas: list[float | None]
    model: Source | None
    reference: Source
    calibration: Source
    calibration_labels: list[Source] = []
    """The files of labels that were joined to the calibration rows."""
    logits_column: str | None
    embedding_column: str | None
    label_map: dict[str, str]
    pairs: bool
    width: int
    has_texts: bool
    notes: list[str]
    multi_label: bool = False
    require: list[str] = []
    """These rules hold for every run."""
    answer_column: str | None = None
    confidence_column: str | None = None
    single_score: str | None = None
    numbered_answers: list[str] = []
    """The names that whole numbers among the answers stand for."""
    form: str = ""
    """What audited files must have logged, if that is not a score for every class."""
    automation_threshold: float | None = None
    automation_guards: dict[str, float] = {}
    """A row that is predicted as another class is not automated if its probability for this one reaches the value."""
    prediction_column: str | None = None
    """The column of production's predictions, if they differed from the model's on some calibration row."""
    lineage: list[Predecessor] = []
    cautions: list[str] = []
    """What every audit against this baseline must say on page 1."""
    redacted: bool = False
    """It holds no row text, and whatever uses it is redacted too."""
    int8_band: float | None = None
    """Rows whose int8 logits are at most this far from a decision are encoded again in fp32."""
    files: dict[str, str]
    """The SHA-256 of every other file."""

    @property
    def guards(self) -> dict[int, float]:
        return {self.classes.index(name): value for name, value in self.automation_guards.items()}

    @property
    def source(self) -> PredictionSource:
        logged = {name: getattr(self, name) for name in PredictionSource().logged_columns}
        return PredictionSource(self.model.name if self.model else None, **logged)


@dataclass(frozen=True)
class BaselineFolder:
    """A baseline folder whose every file matches its hash."""

    folder: Path
    info: BaselineInfo
    sha256: str
    stamps: list[tuple[int, ...] | None]  # of its files, from before they were hashed

    def require_unchanged(self) -> None:
        if _file_stamps(self.folder, self.info) != self.stamps:
            template = f"The baseline {self.folder} changed while it was being read. Run the command again."
            raise InputError("baseline_changed", template)

    @property
    def method(self) -> Method:
        return Method(**self.info.method)

    @property
    def source(self) -> Source:
        return Source(name=str(self.folder), path=str(self.folder.resolve()), sha256=self.sha256)

    @property
    def model_info(self) -> ModelInfo | None:
        name = f"model/{EXPORT_FILE}"
        return read_record(self.folder / name, ModelInfo, REMEDY) if name in self.info.files else None

    @property
    def shape(self) -> Shape:
        info = self.info
        reads_texts = f"arrays/scorer/{task_of(info).wording_array}.npy" in info.files
        return Shape(len(info.classes), info.pairs, info.width, info.form, reads_texts)

    def adopt(self, plan: RunPlan) -> RunPlan:
        """Return the plan with what the baseline has frozen filled in. Asking for another value is an error."""
        self._refuse_other_values(plan)
        info = self.info
        # The baseline applies its own thresholds, so the plan keeps those that were typed.
        return plan.changed(
            **self.method.model_dump(exclude={"threshold"}),
            **{key: getattr(plan, key) or value for key, value in info.source.logged_columns.items()},
            prediction_column=info.prediction_column if plan.prediction_column is None else plan.prediction_column,
            label_map=info.label_map | plan.label_map,
            multi_label=info.multi_label,
            require=(*info.require, *plan.require),
        )

    def _refuse_other_values(self, plan: RunPlan) -> None:
        info, task = self.info, task_of(self.info)
        asked = dict(task.requested_method(plan)) | {"multi_label": plan.multi_label}
        frozen = dict(self.method) | {"multi_label": info.multi_label}
        pairs = {key: (asked[key], frozen[key]) for key in frozen if key in plan.given}
        if pairs.pop("threshold", None) and plan.threshold:
            require_valid_thresholds(plan.threshold, info.classes, info.source, multi_label=info.multi_label)
            if conflict := task.threshold_conflict(plan.threshold, self.method.threshold, info.classes):
                template = f"The baseline {self.folder} froze {conflict}. Leave out --threshold, {OR_RECALIBRATE}"
                raise InputError("frozen_threshold", template)
        if plan.classes:
            pairs["classes"] = list(plan.classes), info.classes
        if plan.model and not (info.model and is_model(plan, info.model)):
            pairs["model"] = f"another, {plan.model},", info.model.name if info.model else "logged logits"
        plan.source.require_kind_of(info.source, self.folder)
        for key, (wanted, kept) in pairs.items():
            if wanted != kept:
                raise InputError(
                    "frozen_setting",
                    f"The baseline {self.folder} froze $setting as $frozen, and {wanted} was asked for. "
                    f"Leave out {flag(key)}, {OR_RECALIBRATE}",
                    setting=key,
                    frozen=RowText(*info.classes, shown=str(kept)) if key == "classes" else kept,
                )

    def load(self, plan: RunPlan) -> tuple[Encoding, AnyBaseline]:
        """Return the encoding and the baseline. The files are checked last, so what was loaded is what was hashed."""
        try:
            baseline = task_of(self.info).load(self, plan.device)
            return self._open_encoding(plan), baseline
        finally:
            self.require_unchanged()

    def _open_encoding(self, plan: RunPlan) -> Encoding:
        if plan.source.kind == "logged_scores":
            return Encoding(self.method, None)
        info = self.info
        if info.int8_band is None:
            model = OnnxEncoder(self.folder / "model", plan.device, plan.batch_tokens)
        else:
            assert self.model_info is not None
            exact = OnnxEncoder(self.folder / EXACT_MODEL, device_for(self.model_info, plan.device), plan.batch_tokens)
            decisions = Decisions(info.multi_label, self.method.threshold, info.classes)
            model = RefinedEncoder(self.folder / "model", exact, info.int8_band, decisions, plan.batch_tokens)
        answers = AnswerIndex(info.classes, plan.label_map, info.numbered_answers) if info.answer_column else None
        return Encoding(self.method, model, answers=answers, head=self.arrays("answer_head"))

    def arrays(self, group: str) -> dict[str, Array]:
        names = [name for name in self.info.files if name.startswith(f"arrays/{group}/")]
        return {Path(name).stem: np.load(self.folder / name, allow_pickle=False) for name in names}

    def reference_texts(self, baseline: AnyBaseline) -> pl.DataFrame | ReferenceGap:
        """Return the training rows to search for near duplicates, or why there are none. `baseline` is this one."""
        if self.info.reference == self.info.calibration:
            return "no_reference"
        if self.info.redacted:
            return "redacted"
        if REFERENCE_TEXTS not in self.info.files:
            return upgrade.reference_texts(baseline, pairs=self.info.pairs)
        try:
            return pl.read_parquet(self.folder / REFERENCE_TEXTS, glob=False)
        finally:
            self.require_unchanged()

    def without_model(self) -> AnyBaseline:
        """Return the fitted baseline alone, on the CPU."""
        return task_of(self.info).load(self, "cpu")

    def shared_fields(self) -> dict[str, Any]:
        """Return the stored fields that both kinds of baseline have."""
        info, method, was_perturbed = self.info, self.method, PERTURBED_FILE in self.info.files
        return {
            "classes": info.classes,
            "method": method,
            "reference": pl.read_parquet(self.folder / "reference.parquet", glob=False),
            "reference_keys": self.arrays("rows")["reference_keys"],
            "calibration": pl.read_parquet(self.folder / "calibration.parquet", glob=False),
            "calibration_logits": np.load(self.folder / "calibration_logits.npy", allow_pickle=False),
            "has_texts": info.has_texts,
            "terms": self.arrays("terms"),
            "perturbed": pl.read_parquet(self.folder / PERTURBED_FILE, glob=False) if was_perturbed else None,
            "automation": AutomationRule(method.max_error, info.automation_threshold) if method.max_error else None,
        }


def freeze(baseline: AnyBaseline, info: BaselineInfo, model: OnnxEncoder | None, folder: Path) -> BaselineFolder:
    """Write the baseline, its model and its record into the folder, and seal them with their hashes."""
    shared = {
        "scorer": baseline.scorer.arrays,
        "terms": baseline.terms,
        "rows": {"reference_keys": baseline.reference_keys},
    }
    for group, arrays in (shared | baseline.array_groups()).items():
        for name, array in arrays.items():
            (folder / "arrays" / group).mkdir(parents=True, exist_ok=True)
            np.save(folder / "arrays" / group / f"{name}.npy", array, allow_pickle=False)
    np.save(folder / "calibration_logits.npy", baseline.calibration_logits, allow_pickle=False)
    baseline.reference.rechunk().write_parquet(folder / "reference.parquet")
    baseline.calibration.rechunk().write_parquet(folder / "calibration.parquet")
    if baseline.perturbed is not None:
        baseline.perturbed.rechunk().write_parquet(folder / PERTURBED_FILE)
    if model:
        shutil.copytree(model.folder, folder / "model")
    if isinstance(model, RefinedEncoder):
        shutil.copytree(model.exact.folder, folder / EXACT_MODEL)
        info = info.model_copy(update={"int8_band": model.band})
    info = info.model_copy(update={"files": folder_hashes(folder)})
    write_record(folder / BASELINE_FILE, info)
    sha256 = file_sha256(folder / BASELINE_FILE)
    (folder / SEAL_FILE).write_text(f"{sha256}  {BASELINE_FILE}\n")
    return BaselineFolder(folder, info, sha256, _file_stamps(folder, info))


def open_baseline(folder: Path, option: str = "--baseline") -> BaselineFolder:
    """Return the baseline in a folder, after checking every file against its hash. `option` named the folder."""
    recover(folder)
    if not (folder / BASELINE_FILE).exists() and not (folder / SEAL_FILE).exists():
        template = f"{folder} is not a baseline. Give {option} a folder that `confide-audit calibrate` wrote."
        raise InputError("not_a_baseline", template)
    info = read_record(folder / BASELINE_FILE, BaselineInfo, REMEDY)
    if not (folder / SEAL_FILE).is_file():
        raise InputError("damaged_baseline", f"The baseline {folder} is damaged: {SEAL_FILE} is missing. {REMEDY}")
    sha256 = (folder / SEAL_FILE).read_bytes()[:64].decode(errors="replace")
    stamps = _file_stamps(folder, info)
    for name, expected in {BASELINE_FILE: sha256, **info.files}.items():
        if not (folder / name).is_file() or file_sha256(folder / name) != expected:
            fault = "has changed" if (folder / name).exists() else "is missing"
            raise InputError("damaged_baseline", f"The baseline {folder} is damaged: {name} {fault}. {REMEDY}")
    withheld = info.redacted or (info.has_texts and upgrade.withholds_texts(folder, info.format_version))
    return BaselineFolder(folder, info.model_copy(update={"redacted": withheld}), sha256, stamps)


def _file_stamps(folder: Path, info: BaselineInfo) -> list[tuple[int, ...] | None]:
    """Return each file's inode, size and modification time, or None if it is missing."""
    stats = ((folder / name).stat() if (folder / name).exists() else None for name in (BASELINE_FILE, *info.files))
    return [stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]
