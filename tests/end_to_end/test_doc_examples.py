"""The README's example and the Python page, taken from their files and run."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

from support.tickets import tickets
from support.tiny_models import trained_checkpoint
from support.worlds import command

ROOT = Path(__file__).parents[2]
HUB_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_readmes_example_works_on_a_model_with_more_than_two_classes(here):
    for seed, name in enumerate(("train", "held_out", "march")):
        tickets(300, seed, wrong=20).write_parquet(f"{name}.parquet")
    trained_checkpoint(here / "my-model", *tickets(300, 0))
    lines = [shlex.split(line)[1:] for line in blocks("README.md", "sh")[1].splitlines()]
    assert [(words[0], command(*words).status) for words in lines] == [
        (each, 0) for each in ("export", "calibrate", "run", "predict")
    ]
    assert pl.read_parquet("sets.parquet")["p_values:knn/classwise"].list.len().unique().to_list() == [3]
    assert Path("march/report.pdf").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tiny", pytest.param(HUB_MODEL, marks=pytest.mark.hub)])
def test_the_python_page(here, model):
    shutil.copytree(ROOT / "sample_data", "sample_data")
    if model == "tiny":
        reference = pl.read_parquet("sample_data/reference.parquet")
        trained_checkpoint(here / model, reference["text"], reference["label"])
    names = {}
    exec("".join(blocks("docs/python.md", "python")).replace(HUB_MODEL, model), names)
    assert names["predictions"]["p_values:entmax/pooled"].list.len().to_list() == [2] * 300
    assert (names["audit"].rows, names["sampled"].counts.labelled) == (300, 200)
