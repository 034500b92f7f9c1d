"""Under --redact, no piece of a text that was pasted into a label cell gets out. The texts are model-written."""

import zipfile
from pathlib import Path

import polars as pl
import pytest

from support.worlds import clean, command, tagged

SECRETS = ["quokka", "wombat", "numbat", "not sure"]
PASTED = {
    "one text in many rows": ["Quokka, my wombat is ill; numbat"] * 8,
    "texts that share a greeting": [f"Dear quokka, wombat number {row} is ill, numbat!" for row in range(8)],
    "a piece that reads as a mark": ["Not sure, quokka"] * 8,
}


def written(folder):
    """Return all that the files of a folder hold, in lower case."""
    contents = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        if path.suffix == ".parquet":
            contents.append(repr(pl.read_parquet(path).rows()))
        elif path.suffix == ".xlsx":
            with zipfile.ZipFile(path) as book:
                contents += [book.read(name).decode() for name in book.namelist()]
        else:
            contents.append(path.read_bytes().decode(errors="ignore"))
    return " ".join(contents).lower()


def leaks(*commands):
    said = ""
    for words in commands:
        done = command(*words)
        assert done.status in (0, 1, 4), done.err
        said += done.out + done.err
    return [secret for secret in SECRETS if secret in said.lower() + written("out")]


def with_pasted(rows, pasted, cells, *, in_texts=True):
    typed = rows["labels"].list.join("; ").replace("", "none")
    rows = rows.with_columns(labels=typed.scatter(range(len(cells)), cells))
    return rows.with_columns(rows["text"].scatter(range(len(pasted)), pasted)) if in_texts else rows


@pytest.mark.slow
@pytest.mark.parametrize("case", PASTED)
def test_no_command_shows_a_piece_of_a_pasted_text(case, here):
    pasted = PASTED[case]
    with_pasted(tagged(500, 1), pasted, pasted).write_parquet("trusted.parquet")
    with_pasted(tagged(300, 9), pasted, [f"spam, {text}" for text in pasted]).write_parquet("rows.parquet")
    assert not leaks(
        ["calibrate", "--calibration", "trusted.parquet", "--logits-column", "scores", "--redact", "--out", "out/b"],
        ["run", "rows.parquet", "--baseline", "out/b", "--no-pdf", "--history", "out/h", "--out", "out/a"],
        ["run", "rows.parquet", "--logits-column", "scores", "--redact", "--no-pdf", "--out", "out/folds"],
        ["explain", "out/a", "m9-0"],
        ["verify", "out/a"],
        ["predict", "rows.parquet", "--baseline", "out/b", "--out", "out/predictions.parquet"],
        ["pool", "out/a", "--no-pdf", "--out", "out/statement"],
    )


def test_a_joined_text_that_the_data_lacks_is_withheld_by_its_cell(tag_baseline, here):
    pasted = PASTED["texts that share a greeting"]
    rows = with_pasted(tagged(300, 9), pasted, pasted, in_texts=False)
    rows.select("id", "labels").write_csv("labels.csv")
    rows.drop("labels").write_parquet("rows.parquet")
    words = ["run", "rows.parquet", "--baseline", tag_baseline, "--labels", "labels.csv", "--no-pdf", "--out", "out"]
    assert not leaks([*words, "--redact"])


@pytest.mark.parametrize("cell", [["Quokka", "my wombat"], ["my wombat"]])
def test_with_one_label_a_row_no_piece_is_shown_either(cell, baseline, here):
    rows = clean(300, 9)
    rows = rows.with_columns(
        label=pl.Series([cell] * 8 + [[label] for label in rows["label"][8:]]),
        text=rows["text"].scatter(range(8), "Quokka, my wombat is ill"),
    )
    rows.write_parquet("rows.parquet")
    words = ["run", "rows.parquet", "--baseline", baseline, "--redact", "--no-pdf", "--out", "out"]
    assert not leaks(words, ["explain", "out", "s9-0"])


def test_a_text_above_the_header_is_withheld(baseline, here):
    rows = clean(300, 9).with_columns(
        pl.col("logits", "embedding").map_elements(lambda cell: str(cell.to_list()), pl.String)
    )
    Path("rows.csv").write_text("My wombat is ill\n" + rows.write_csv())
    assert not leaks(["run", "rows.csv", "--baseline", baseline, "--redact", "--no-pdf", "--out", "out"])
    assert "above the header" in written("out")
