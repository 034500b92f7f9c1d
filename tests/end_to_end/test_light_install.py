"""The light install is the full one without what exports a checkpoint."""

import tomllib
from pathlib import Path

import pytest

from auditor.core.messages import InputError
from auditor.core.settings import RunPlan
from auditor.exporter import exporter
from auditor.runner.encoder.opening import open_model
from support.tiny_models import tiny_checkpoint

ROOT = Path(__file__).parents[2]


def test_its_list_follows_the_projects_dependencies():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    light = {line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if not line.startswith("#")}
    heavy = {each.partition(">")[0] for each in needed if each.partition(";")[0] not in light}
    assert heavy == {"torch", "transformers", "onnxscript", "sentencepiece", "onnxruntime-gpu"}


def test_an_export_without_torch_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install torch transformers"):
        open_model(RunPlan(model=tiny_checkpoint(tmp_path, classes="lig")), [])
