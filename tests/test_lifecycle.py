"""The commands of docs/lifecycle.md, taken from the page and run in order."""

import json
import re
import shlex
from pathlib import Path

import openpyxl
from test_modes import tickets
from tiny_models import trained_checkpoint
from worlds import command

PAGE = (Path(__file__).parents[1] / "docs" / "lifecycle.md").read_text(encoding="utf-8")


def test_a_models_whole_life(here):
    train, march = tickets(300, 1), tickets(600, 3).with_row_index("id")
    for name, rows in {
        "train": train,
        "held_out": tickets(400, 2),
        "march": march.drop("label"),
        "april": tickets(300, 4),
    }.items():
        rows.write_parquet(f"{name}.parquet")
    for name, steps in {"model-1": 12, "model-2": 150}.items():
        trained_checkpoint(here / name, train["text"].to_list(), train["label"].to_list(), steps)
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "").splitlines():
        words = shlex.split(line)[1:]
        done = command(*words, *["--no-pdf"] * (words[0] in ("run", "compare")))
        assert done.status == 0 or words[-1] == "march-1" != words[1], done.err + done.out
        if words[0] == "sample":
            book = openpyxl.load_workbook("to-label.xlsx")
            for row_id, _, label, *_ in book["Labels"].iter_rows(min_row=2):
                label.value = march["label"][int(row_id.value)]
            book.save("to-label.xlsx")
    april = json.loads(Path("april/result.json").read_text())
    assert done.out.startswith("VERIFIED") and april["automation"]["share"] > 0.5
    assert [look["period"] for look in april["history"]["predecessors"].values()] == ["March"]
