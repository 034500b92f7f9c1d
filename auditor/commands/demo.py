"""`demo`: the audit of a public sentiment model on the sample reviews."""

from importlib.resources import files

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def demo_options() -> tuple[str, dict[str, str]]:
    """The data file and the options of the `run` that the demo stands for."""
    samples = files("auditor.sample_data")
    trusted = {role: str(samples / f"{role}.parquet") for role in ("reference", "calibration")}
    return str(samples / "month.parquet"), {
        "model": MODEL,
        **trusted,
        "threshold": "0.8",
        "require": "precision[positive]>=65%",
        "max_error": "5%",
        "slice_column": "channel",
        "period": "Sample month",
    }
