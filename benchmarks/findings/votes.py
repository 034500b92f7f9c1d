"""The majority, the ties and Krippendorff's alpha on ConvAbuse, in each form that votes can come in.

python -m benchmarks.findings.votes DATA WORK
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import auditor
from benchmarks.support.tables import print_header, print_row

CLASSES = ["fine", "abusive"]


def counted(votes):
    """The figures from the votes alone. With two classes, alpha needs only the number of votes for each."""
    turns = votes.group_by("id").agg(yes=(pl.col("label") == "abusive").sum(), no=(pl.col("label") == "fine").sum())
    yes, no = (turns[name].to_numpy().astype(float) for name in ("yes", "no"))
    paired = yes + no > 1
    observed = (yes * no)[paired] @ (1 / (yes + no - 1)[paired])
    expected = yes[paired].sum() * no[paired].sum() / ((yes + no)[paired].sum() - 1)
    return len(turns), (yes * no > 0).sum(), (yes == no).sum(), (yes > no).sum(), f"{1 - observed / expected:.4f}"


def audited(data, labels, out):
    result = auditor.audit(data, labels=labels, logits_column="logits", classes=CLASSES, out=out, no_pdf=True)
    quality, abusive = result.label_quality, (result.to_frame()["label"] == "abusive").sum()
    return result.rows, quality.votes.split, quality.disputed, abusive, f"{quality.agreement:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    source, work = args.data / "convabuse" / "votes.parquet", args.work / "votes"
    work.mkdir(parents=True, exist_ok=True)

    votes = pl.read_parquet(source)
    turns = votes.select("id", "text").unique(maintain_order=True)
    turns = turns.with_columns(logits=np.random.default_rng(0).normal(size=(len(turns), 2)))  # no model is needed
    sheets = []
    for (annotator,), sheet in votes.group_by("annotator", maintain_order=True):
        sheets.append(work / f"{annotator}.csv")
        sheet.select("id", "label").write_csv(sheets[-1])
    forms = {
        "a column `annotator` in the data": (votes.join(turns.drop("text"), on="id", maintain_order="left"), []),
        "the same in a `--labels` file": (turns, [source]),
        "a `--labels` file for each annotator": (turns, sheets),
    }
    print_header("votes", "turns", "split", "tied", "abusive", "alpha")
    print_row("counted directly", *counted(votes))
    for number, (form, (data, labels)) in enumerate(forms.items()):
        print_row(form, *audited(data, labels, work / f"audit-{number}"))


if __name__ == "__main__":
    main()
