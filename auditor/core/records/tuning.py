"""tune.json: every setting that `tune` tried, and what it chose."""

from auditor.core.records.base import Record, Stored

TUNING_FILE = "tune.json"


class Representation(Record):
    """All that the k-NN's distances depend on, named as in the settings. Null where a setting is not read."""

    layer: str
    pooling: str | None = None
    temperature: float | None = None
    metric: str
    pca: bool


class Candidate(Record):
    score: str
    representation: Representation | None = None
    """Set, like `k`, for the scores that read neighbours."""
    k: int | None = None
    gamma: float | None = None


class Trial(Record):
    """A candidate on the tuning rows, which also set its thresholds."""

    candidate: Candidate
    sizes: dict[str, float]
    """Mean set size under each calibration."""
    size: float
    """The mean of `sizes`."""
    accuracy: float
    efficiency: float
    """The top correct efficiency over alpha."""


class HeldOutTrial(Record):
    """A predictor on rows that took no part in the choice."""

    candidate: Candidate
    chosen: bool
    """If not, it is a default, which the tuning rows calibrate too."""
    calibration: str
    coverage: float
    size: float
    accuracy: float
    efficiency: float
    coverage_curve: list[float]
    efficiency_curve: list[float]
    class_curves: list[list[float]]
    """Coverage of the classes with the most rows."""


class Tuning(Stored):
    objective: str
    alpha: float
    reference_rows: int
    tuning_rows: int
    calibration_rows: int
    """The rows that are left to calibrate with."""
    checked_rows: int
    chosen: Candidate
    settings: dict[str, str | int | float | bool | list[str]]
    """What was chosen, as confide-audit.toml has it."""
    trials: list[Trial]
    """Best first."""
    curve_alphas: list[float]
    outcomes: list[HeldOutTrial]
    notes: list[str]
