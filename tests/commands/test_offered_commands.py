"""A refusal that offers a command offers one that works, and no message advises taking rows out."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import auditor
from auditor.core.messages import MissingOptions
from support.worlds import CLASSES, clean, command, payments

SOURCE = Path(auditor.__file__).parent
SCORES = "--logits-column logits --classes " + ",".join(CLASSES)
CUT = "--logits-column score --classes legit,fraud"


def decided(seed):
    return payments(900, seed, 0.2).with_columns(
        prediction=pl.when(pl.col("score") > 0.2).then(pl.lit("fraud")).otherwise(pl.lit("legit"))
    )


def another_cut():
    decided(1).write_parquet("rows.parquet")
    return f"calibrate --calibration rows.parquet {CUT}"


def another_cut_than_the_baselines():
    auditor.calibrate(payments(900, 1, 0.2), logits_column="score", classes="legit,fraud", out="b")
    decided(2).write_parquet("rows.parquet")
    return "run rows.parquet --baseline b --no-pdf"


def no_classes():
    clean(400, 1).write_parquet("rows.parquet")
    return "run rows.parquet --logits-column logits --no-pdf"


def classes_in_another_order():
    clean(400, 1).write_parquet("rows.parquet")
    return f"run rows.parquet --logits-column logits --no-pdf --classes {','.join(np.roll(CLASSES, 1))}"


def unknown_columns():
    clean(400, 1).drop("label", "text").with_columns(rubrik=clean(400, 1)["label"]).write_parquet("rows.parquet")
    return f"run rows.parquet {SCORES} --no-pdf"


def mistyped_column():
    clean(400, 1).write_parquet("rows.parquet")
    return f"run rows.parquet {SCORES.replace('logits ', 'logit ')} --no-pdf"


CASES = [
    another_cut,
    another_cut_than_the_baselines,
    no_classes,
    classes_in_another_order,
    unknown_columns,
    mistyped_column,
]


def offering_places():
    """Where the source makes an offer."""
    return {
        (path, node.lineno)
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "MissingOptions"
    }


@pytest.mark.slow
def test_every_offered_command_runs(tmp_path, monkeypatch):
    reached, make = set(), MissingOptions.__init__

    def noting(self, *arguments, **values):
        caller = inspect.currentframe().f_back
        reached.add((Path(caller.f_code.co_filename), caller.f_lineno))
        make(self, *arguments, **values)

    monkeypatch.setattr(MissingOptions, "__init__", noting)
    for case in CASES:
        (tmp_path / case.__name__).mkdir()
        monkeypatch.chdir(tmp_path / case.__name__)
        refusal = command(*shlex.split(case()))
        program, *offered = shlex.split(refusal.err.splitlines()[-1])
        assert (refusal.status, program) == (2, "confide-audit"), refusal.err
        assert (again := command(*offered)).status in (0, 1), again.err
    assert reached >= offering_places()


def test_both_label_maps_that_a_refusal_offers_run(here):
    rows = clean(600, 1)
    named = {f"p_{name}": rows["logits"].to_numpy()[:, at] for at, name in enumerate(CLASSES)}
    rows = rows.drop("logits").with_columns(pl.col("label").replace({"billing": "cards", "cards": "billing"}), **named)
    rows.write_parquet("rows.parquet")
    words = ["calibrate", "--calibration", "rows.parquet", "--logits-column", "p_*"]
    offers = re.findall(r"^  (--label-map .*)", command(*words).err, re.MULTILINE)
    assert len(offers) == 2
    for number, offer in enumerate(offers):
        assert command(*words, *shlex.split(offer), "--out", f"b{number}").status == 0


def test_no_message_advises_taking_rows_out():
    advice = re.compile(
        r"(?:^|[.:,] (?:or )?)(?:remove|drop|delete|exclude|(?:take|leave|filter)\b[^.]{0,30}\bout)\b[^.]{0,25}",
        re.IGNORECASE,
    )
    texts = (
        node.value
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert [found for text in texts for found in advice.findall(text) if re.search(r"\brows?\b", found)] == []
    assert advice.findall("It has no score. Take the row out.")
