"""The commands of the guide, taken from its pages and run in order."""

import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest

from support.tickets import tickets
from support.tiny_models import trained_checkpoint
from support.worlds import command

GUIDE = "".join(page.read_text(encoding="utf-8") for page in sorted(Path(__file__).parents[2].glob("docs/guide/*.md")))


def fill_in(path, labels):
    book = openpyxl.load_workbook(path)
    for row_id, _, label, *_ in book["Labels"].iter_rows(min_row=2):
        label.value = labels[int(row_id.value)]
    book.save(path)


@pytest.mark.slow
def test_a_models_whole_life(here):
    train, march = tickets(300, 1), tickets(2000, 3).with_row_index("id")
    for name, rows in {
        "train": train,
        "held_out": tickets(400, 2),
        "march": march.drop("label"),
        "april": tickets(150, 4),
        "may": tickets(150, 5),
    }.items():
        rows.write_parquet(f"{name}.parquet")
    for name, steps in {"model-1": 12, "model-2": 150}.items():
        trained_checkpoint(here / name, train["text"].to_list(), train["label"].to_list(), steps)
    for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).replace("\\\n", "").splitlines():
        words = shlex.split(line)[1:]
        done = command(*words, *["--no-pdf"] * (words[0] in ("run", "compare", "pool")))
        assert done.status == 0, done.err + done.out
        if words[0] == "sample":
            fill_in("to-label.xlsx", march["label"])
        if words[0] == "compare" and Path("comparison/to-label.xlsx").exists():
            fill_in("comparison/to-label.xlsx", march["label"])
    may = json.loads(Path("may/result.json").read_text())
    assert done.out.startswith("VERIFIED") and may["automation"]["share"] > 0.5
    assert [look["period"] for look in may["history"]["predecessors"].values()] == ["2026-04"]
    assert [each["rule"] for each in may["requirements"]] == ["accuracy>=70%", "automation_error<=10%"]
