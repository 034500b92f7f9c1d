"""A baseline as a folder: versioned, hashed, and whole without anything outside it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from auditor.conformal.conformal import Predictor
from auditor.conformal.multilabel.scorer import LabelScorer, LabelScores
from auditor.conformal.scorer import Scorer
from auditor.core.errors import InputError, flag
from auditor.core.phrases import class_name, names
from auditor.core.prediction_source import PredictionSource
from auditor.core.records.base import Source, Stored
from auditor.core.records.model import EXPORT_FILE, ModelInfo
from auditor.core.records.result import Predecessor
from auditor.core.records.rows import Array
from auditor.core.settings import Method, Settings
from auditor.core.store import file_sha256, folder_hashes, read_record, recover, write_record
from auditor.core.thresholds import AUTO, LIKELIER, given_cut, label_thresholds, require_cuttable
from auditor.data.columns.answers import AnswerIndex
from auditor.runner.baseline import upgrade
from auditor.runner.baseline.automation import AutomationRule
from auditor.runner.baseline.decision import DecisionRule
from auditor.runner.baseline.fit import Baseline, with_flag_predictor
from auditor.runner.baseline.measures import Measures
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline, for_several_labels
from auditor.runner.encoder.encoding import Encoding, Shape
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.opening import is_model

BASELINE_FILE, SEAL_FILE = "baseline.json", "baseline.sha256"
ENTRIES = ("arrays", "model", "calibration_logits.npy", "reference.parquet", "calibration.parquet", SEAL_FILE)
REMEDY = "Restore the folder from a copy, or make it again with `confide-audit calibrate`."


class BaselineInfo(Stored):
    """The content of BASELINE_FILE. It holds no time and no absolute path: the same inputs give the same hash."""

    format_version: int = 3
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
    """From this probability of a class, a row with another answer goes to a person."""
    prediction_column: str | None = None
    """Production's answers for the calibration rows stood here, and were not all the model's own."""
    lineage: list[Predecessor] = []
    cautions: list[str] = []
    """What every audit against this baseline must say on page 1."""
    redacted: bool = False
    """It holds no row text, and whatever uses it is redacted too."""
    files: dict[str, str]
    """This holds the SHA-256 of every other file."""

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
        if _stamps(self.folder, self.info) != self.stamps:
            raise InputError(f"The baseline {self.folder} changed while it was being read. Run the command again.")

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
        return Shape(
            len(self.info.classes),
            self.info.pairs,
            self.info.width,
            self.info.form,
            f"arrays/scorer/{'gram_totals' if self.info.multi_label else 'wording_weight'}.npy" in self.info.files,
        )

    def adopt(self, settings: Settings) -> Settings:
        """The settings with what the baseline freezes filled in. Asking for another value is an error."""
        info, method, given = self.info, self.method, settings.model_fields_set
        asked, own_column = with_flag_predictor(settings.part(Method)), settings.prediction_column
        if info.multi_label:
            asked = for_several_labels(settings.part(Method), chosen="predictors" in given)
        pairs = {key: (getattr(asked, key), getattr(method, key)) for key in Method.model_fields if key in given}
        if "multi_label" in given:
            pairs["multi_label"] = settings.multi_label, info.multi_label
        if pairs.pop("threshold", None) and settings.threshold:
            self._require_own_cut(settings.threshold)
        if settings.classes:
            pairs["classes"] = list(settings.classes), info.classes
        if settings.model and not (info.model and is_model(settings, info.model)):
            pairs["model"] = f"another, {settings.model},", info.model.name if info.model else "logged logits"
        settings.source.require_kind_of(info.source, self.folder)
        for key, (wanted, kept) in pairs.items():
            if wanted != kept:
                raise InputError(
                    f"The baseline {self.folder} froze {key} as {kept}, and {wanted} was asked for. "
                    f"Leave out {flag(key)}, or make a new baseline with `confide-audit calibrate`."
                )
        return settings.model_copy(
            update=dict(method)
            | {"threshold": settings.threshold}  # the baseline cuts by its own, so this says only what was typed
            | {"prediction_column": info.prediction_column if own_column is None else own_column}
            | {key: getattr(settings, key) or value for key, value in info.source.logged_columns.items()}
            | {"redact": settings.redact if "redact" in given else info.redacted}
            | {"label_map": info.label_map | settings.label_map, "multi_label": info.multi_label}
            | {"require": (*info.require, *settings.require)}
        )

    def _require_own_cut(self, asked: tuple[str, ...]) -> None:
        classes = self.info.classes
        require_cuttable(asked, classes, self.info.source, multi_label=self.info.multi_label)
        if self.info.multi_label:
            if AUTO in asked or label_thresholds(asked, classes) != label_thresholds(self.method.threshold, classes):
                raise InputError(
                    f"The baseline {self.folder} froze other thresholds: {names(self.method.threshold or ['0.5'])}. "
                    "Leave out --threshold, or make a new baseline with `confide-audit calibrate`."
                )
            return
        frozen = given_cut(self.method.threshold, classes) or LIKELIER
        if AUTO in asked or not frozen.same_as(given_cut(asked, classes) or LIKELIER):
            raise InputError(
                f"The baseline {self.folder} froze the threshold of {class_name(classes[frozen.label])} as "
                f"{frozen.value:g}, and {asked[0]} was asked for. Leave out --threshold, or make a new baseline with "
                "`confide-audit calibrate`."
            )

    def load(self, settings: Settings) -> tuple[Encoding, AnyBaseline]:
        """The check comes last, so that what was loaded is what was hashed."""
        try:
            baseline = self._baseline(settings.device)
            return self._encoding(settings), baseline
        finally:
            self.require_unchanged()

    def _encoding(self, settings: Settings) -> Encoding:
        if settings.source.kind == "logged_scores":
            return Encoding(self.method, None)
        model, info = OnnxEncoder(self.folder / "model", settings.device, settings.batch_tokens), self.info
        answers = AnswerIndex(info.classes, settings.label_map, info.numbered_answers) if info.answer_column else None
        return Encoding(self.method, model, answers=answers, head=self._arrays("answer_head"))

    def _arrays(self, group: str) -> dict[str, Array]:
        names = [name for name in self.info.files if name.startswith(f"arrays/{group}/")]
        return {Path(name).stem: np.load(self.folder / name, allow_pickle=False) for name in names}

    def without_model(self) -> AnyBaseline:
        """Return the fitted baseline alone, on the CPU."""
        return self._baseline("cpu")

    @property
    def right(self) -> Array:
        """Says which calibration rows the model got right."""
        return self.without_model().outcomes.right if self.info.multi_label else self._measures.right

    @property
    def _measures(self) -> Measures:
        return upgrade.measures(self._arrays("measures"))

    def _baseline(self, device: str) -> AnyBaseline:
        method, arrays = self.method, self._arrays
        guards = {self.info.classes.index(name): value for name, value in self.info.automation_guards.items()}
        trusted: dict[str, Any] = {
            "classes": self.info.classes,
            "method": method,
            "reference": pl.read_parquet(self.folder / "reference.parquet", glob=False),
            "reference_keys": arrays("rows")["reference_keys"],
            "calibration": pl.read_parquet(self.folder / "calibration.parquet", glob=False),
            "calibration_logits": np.load(self.folder / "calibration_logits.npy", allow_pickle=False),
            "has_texts": self.info.has_texts,
            "terms": arrays("terms"),
            "automation": AutomationRule(method.max_error, self.info.automation_threshold)
            if method.max_error
            else None,
        }
        if self.info.multi_label:
            scores = LabelScores(trusted["calibration_logits"], **arrays("label_scores"))
            scorer = LabelScorer(arrays("scorer"), method, device)
            trusted |= arrays("labels")
            return MultiLabelBaseline(**trusted, scorer=scorer, scores=scores, guards=guards)
        baseline = Baseline(
            **trusted,
            decision=DecisionRule(given_cut(method.threshold, self.info.classes), guards),
            ties_by_chance=upgrade.ties_by_chance(self.info.format_version)
            and len(self.info.classes) == 2
            and not self.info.has_texts,
            scorer=Scorer(arrays("scorer"), method, device),
            predictors=[
                Predictor(name, kind, method.alpha, gamma=gamma, **arrays(f"predictor-{place}"))
                for place, ((name, kind), gamma) in enumerate(zip(method.pairs, self.info.gammas, strict=True))
            ],
            label_error=arrays("label_error"),
            measures=self._measures,
            answer_head=arrays("answer_head"),
        )
        return upgrade.automation(baseline, self.info.format_version)


def _array_groups(baseline: AnyBaseline) -> dict[str, dict[str, Array]]:
    groups = {
        "scorer": baseline.scorer.arrays,
        "terms": baseline.terms,
        "rows": {"reference_keys": baseline.reference_keys},
    }
    if isinstance(baseline, MultiLabelBaseline):
        groups["label_scores"] = {"votes": baseline.scores.votes, "novelty": baseline.scores.novelty}
        return groups | {"labels": {"truth": baseline.truth, "odds_weights": baseline.odds_weights}}
    for place, predictor in enumerate(baseline.predictors):
        groups[f"predictor-{place}"] = {name: getattr(predictor, name) for name in ("groups", "scores", "members")}
    return groups | {
        "label_error": baseline.label_error,
        "answer_head": baseline.answer_head,
        "measures": vars(baseline.measures),
    }


def freeze(baseline: AnyBaseline, info: BaselineInfo, model: OnnxEncoder | None, folder: Path) -> BaselineFolder:
    for group, arrays in _array_groups(baseline).items():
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
    recover(folder)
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
    withheld = info.redacted or (info.has_texts and upgrade.withholds_texts(folder, info.format_version))
    return BaselineFolder(folder, info.model_copy(update={"redacted": withheld}), sha256, stamps)


def _stamps(folder: Path, info: BaselineInfo) -> list[tuple[int, ...] | None]:
    stats = ((folder / name).stat() if (folder / name).exists() else None for name in (BASELINE_FILE, *info.files))
    return [stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats]
