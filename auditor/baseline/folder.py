"""A baseline as a folder: versioned, hashed, and whole without anything outside it."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.baseline.automation import AutomationRule
from auditor.baseline.fit import Baseline, with_flag_predictor
from auditor.baseline.measures import Measures
from auditor.configuration import NOT_WITH_ANSWERS
from auditor.conformal import Predictor
from auditor.dataset.answers import AnswerIndex
from auditor.encoder.model import OnnxEncoder
from auditor.errors import InputError
from auditor.inputs.encoding import Encoding, Shape
from auditor.inputs.model import is_model
from auditor.records.base import Source, Stored
from auditor.records.model import EXPORT_FILE, ModelInfo
from auditor.records.result import Predecessor
from auditor.records.rows import Array
from auditor.rules import parse_rule
from auditor.scores.scorer import Scorer
from auditor.settings import Method, Settings, flag
from auditor.store import file_sha256, folder_hashes, read_record, write_record

BASELINE_FILE, SEAL_FILE = "baseline.json", "baseline.sha256"
ENTRIES = ("arrays", "model", "calibration_logits.npy", "reference.parquet", "calibration.parquet", SEAL_FILE)
LOGGED_COLUMNS = ("logits_column", "embedding_column", "answer_column", "confidence_column", "single_score")
REMEDY = "Restore the folder from a copy, or make it again with `confide-audit calibrate`."


class BaselineInfo(Stored):
    """The content of BASELINE_FILE. It holds no time and no absolute path: the same inputs give the same hash."""

    format_version: int = 2
    classes: list[str]
    method: dict[str, Any]
    gammas: list[float | None]
    model: Source | None
    reference: Source
    calibration: Source
    logits_column: str | None
    embedding_column: str | None
    label_map: dict[str, str]
    pairs: bool
    width: int
    has_texts: bool
    notes: list[str]
    require: list[str] = []
    """The rules for every run that gives none. This and all fields with a default are new in format 2."""
    answer_column: str | None = None
    confidence_column: str | None = None
    single_score: str | None = None
    numbered_answers: list[str] = []
    """The names that whole numbers among the answers stand for."""
    form: str = ""
    """What audited files must have logged, if that is not a score for every class."""
    automation_threshold: float | None = None
    lineage: list[Predecessor] = []
    cautions: list[str] = []
    """What every audit against this baseline must say on page 1."""
    files: dict[str, str]
    """The SHA-256 of every other file."""


@dataclass(frozen=True)
class BaselineFolder:
    """A baseline folder whose every file matches its hash."""

    folder: Path
    info: BaselineInfo
    sha256: str
    stamps: list[tuple[int, ...] | None]  # of its files, from before they were hashed

    def require_unchanged(self) -> None:
        if _stamps(self.folder, self.info) != self.stamps:
            raise InputError(f"The baseline {self.folder} changed while it was being read. Run the command again.")

    @property
    def method(self) -> Method:
        return Method(**self.info.method)

    @property
    def source(self) -> Source:
        return Source(name=str(self.folder), path=str(self.folder.resolve()), sha256=self.sha256)

    def dropped_rules(self, settings: Settings) -> list[str]:
        """Those of the baseline that the settings' own take the place of."""
        kept = {replace(rule, text="") for rule in settings.rules}
        return [text for text in self.info.require if replace(parse_rule(text), text="") not in kept]

    @property
    def model_info(self) -> ModelInfo | None:
        name = f"model/{EXPORT_FILE}"
        return read_record(self.folder / name, ModelInfo, REMEDY) if name in self.info.files else None

    @property
    def shape(self) -> Shape:
        return Shape(
            len(self.info.classes),
            self.info.pairs,
            self.info.width,
            self.info.form,
            "arrays/scorer/wording_weight.npy" in self.info.files,
        )

    def adopt(self, settings: Settings) -> Settings:
        """The settings with what the baseline freezes filled in. Asking for another value is an error."""
        info, method, given = self.info, self.method, settings.model_fields_set
        asked = with_flag_predictor(settings.part(Method))
        pairs = {key: (getattr(asked, key), getattr(method, key)) for key in Method.model_fields if key in given}
        if settings.classes:
            pairs["classes"] = list(settings.classes), info.classes
        if settings.model and not (info.model and is_model(settings, info.model)):
            pairs["model"] = f"another, {settings.model},", info.model.name if info.model else "logged logits"
        self._require_same_kind(settings)
        for key, (wanted, kept) in pairs.items():
            if wanted != kept:
                raise InputError(
                    f"The baseline {self.folder} froze {key} as {kept}, and {wanted} was asked for. "
                    f"Leave out {flag(key)}, or make a new baseline with `confide-audit calibrate`."
                )
        return settings.model_copy(
            update=dict(method)
            | {key: getattr(settings, key) or getattr(info, key) for key in LOGGED_COLUMNS}
            | {"label_map": info.label_map | settings.label_map}
            | {"require": settings.require if "require" in given else tuple(info.require)}
        )

    def _require_same_kind(self, settings: Settings) -> None:
        """Scores and answers cannot stand in for each other."""
        fitting = {"answer_column": self.info.answer_column, "confidence_column": self.info.confidence_column}
        fitting |= dict.fromkeys(NOT_WITH_ANSWERS, None if self.info.answer_column else "fits")
        if unfit := next((key for key, fits in fitting.items() if getattr(settings, key) and not fits), None):
            raise InputError(
                f"The baseline {self.folder} was made "
                f"{'from logged answers, ' if self.info.answer_column else ''}without {flag(unfit)}. "
                "Leave that out, or make a new baseline with it."
            )

    def load(self, settings: Settings) -> tuple[Encoding, Baseline]:
        """The check comes last, so that what was loaded is what was hashed."""
        try:
            baseline = self._baseline(settings.device)
            return self._encoding(settings, baseline), baseline
        finally:
            self.require_unchanged()

    def _encoding(self, settings: Settings, baseline: Baseline) -> Encoding:
        if settings.logits_column:
            return Encoding(self.method, None)
        model, info = OnnxEncoder(self.folder / "model", settings.device, settings.batch_tokens), self.info
        answers = AnswerIndex(info.classes, settings.label_map, info.numbered_answers) if info.answer_column else None
        return Encoding(self.method, model, answers=answers, head=baseline.answer_head)

    def _arrays(self, group: str) -> dict[str, Array]:
        names = [name for name in self.info.files if name.startswith(f"arrays/{group}/")]
        return {Path(name).stem: np.load(self.folder / name, allow_pickle=False) for name in names}

    @property
    def measures(self) -> Measures:
        """Of the calibration rows. Format 1 knows neither logged answers nor automation."""
        stored = self._arrays("measures")
        rows = len(stored["labels"])
        return Measures(**{"unanswered": np.zeros(rows, bool), "doubt": np.full(rows, np.inf)} | stored)

    def _baseline(self, device: str) -> Baseline:
        method, arrays = self.method, self._arrays
        return Baseline(
            classes=self.info.classes,
            method=method,
            scorer=Scorer(arrays("scorer"), method, device),
            predictors=[
                Predictor(name, kind, method.alpha, gamma=gamma, **arrays(f"predictor-{place}"))
                for place, ((name, kind), gamma) in enumerate(zip(method.pairs, self.info.gammas, strict=True))
            ],
            label_error=arrays("label_error"),
            reference=pl.read_parquet(self.folder / "reference.parquet", glob=False),
            reference_keys=arrays("rows")["reference_keys"],
            calibration=pl.read_parquet(self.folder / "calibration.parquet", glob=False),
            calibration_logits=np.load(self.folder / "calibration_logits.npy", allow_pickle=False),
            measures=self.measures,
            has_texts=self.info.has_texts,
            terms=arrays("terms"),
            answer_head=arrays("answer_head"),
            automation=AutomationRule(method.max_error, self.info.automation_threshold) if method.max_error else None,
        )


def freeze(baseline: Baseline, info: BaselineInfo, model: OnnxEncoder | None, folder: Path) -> BaselineFolder:
    groups = {
        "scorer": baseline.scorer.arrays,
        "label_error": baseline.label_error,
        "terms": baseline.terms,
        "answer_head": baseline.answer_head,
        "measures": vars(baseline.measures),
        "rows": {"reference_keys": baseline.reference_keys},
    }
    for place, predictor in enumerate(baseline.predictors):
        groups[f"predictor-{place}"] = {name: getattr(predictor, name) for name in ("groups", "scores", "members")}
    for group, arrays in groups.items():
        for name, array in arrays.items():
            (folder / "arrays" / group).mkdir(parents=True, exist_ok=True)
            np.save(folder / "arrays" / group / f"{name}.npy", array, allow_pickle=False)
    np.save(folder / "calibration_logits.npy", baseline.calibration_logits, allow_pickle=False)
    baseline.reference.rechunk().write_parquet(folder / "reference.parquet")
    baseline.calibration.rechunk().write_parquet(folder / "calibration.parquet")
    if model:
        shutil.copytree(model.folder, folder / "model")
    info = info.model_copy(update={"files": folder_hashes(folder)})
    write_record(folder / BASELINE_FILE, info)
    sha256 = file_sha256(folder / BASELINE_FILE)
    (folder / SEAL_FILE).write_text(f"{sha256}  {BASELINE_FILE}\n")
    return BaselineFolder(folder, info, sha256, _stamps(folder, info))


def open_baseline(folder: Path, option: str = "--baseline") -> BaselineFolder:
    if not (folder / BASELINE_FILE).exists() and not (folder / SEAL_FILE).exists():
        raise InputError(f"{folder} is not a baseline. Give {option} a folder that `confide-audit calibrate` wrote.")
    info = read_record(folder / BASELINE_FILE, BaselineInfo, REMEDY)
    if not (folder / SEAL_FILE).is_file():
        raise InputError(f"The baseline {folder} is damaged: {SEAL_FILE} is missing. {REMEDY}")
    sha256 = (folder / SEAL_FILE).read_bytes()[:64].decode(errors="replace")
    stamps = _stamps(folder, info)
    for name, expected in {BASELINE_FILE: sha256, **info.files}.items():
        if not (folder / name).is_file() or file_sha256(folder / name) != expected:
            fault = "has changed" if (folder / name).exists() else "is missing"
            raise InputError(f"The baseline {folder} is damaged: {name} {fault}. {REMEDY}")
    return BaselineFolder(folder, info, sha256, stamps)


def _stamps(folder: Path, info: BaselineInfo) -> list[tuple[int, ...] | None]:
    stats = ((folder / name).stat() if (folder / name).exists() else None for name in (BASELINE_FILE, *info.files))
    return [stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]


def earlier_folder(folder: Path, sha256: str) -> Path:
    """Where a baseline is kept once another has been written in its place."""
    return folder / "earlier" / sha256[:16]


def keep_earlier(folder: Path, successor: str) -> Path | None:
    """Audits that someone signed rest on the baseline in this folder, so a copy stays. Returns it, if one is made."""
    try:
        old = open_baseline(folder)
    except InputError:  # there is none, or it is damaged and no audit verifies against it
        return None
    if old.sha256 == successor:
        return None
    kept = earlier_folder(folder, old.sha256)
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent, prefix=".writing-") as work:
            copy = Path(work) / kept.name
            for name in (BASELINE_FILE, SEAL_FILE, *old.info.files):
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, copy / name)
            copy.rename(kept)
    return kept
