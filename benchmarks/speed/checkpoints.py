"""A fine-tuned decoder beside transformers' pipeline, and the memory that one long text takes.

python -m benchmarks.speed.checkpoints DATA/sst2 WORK [--cases decoder long_text]
"""

import argparse
import os
import sys
from pathlib import Path

import polars as pl
from transformers import AutoModelForSequenceClassification, AutoTokenizer, ModernBertConfig, pipeline

import auditor
from benchmarks.support.finetune import finetune
from benchmarks.support.timing import time_command

HEADS, USUAL = 12, 512


def decoder(data, work):
    model, reference = work / "distilgpt2-sst2", pl.read_parquet(data / "reference.parquet").sample(2_000, seed=0)
    if not model.exists():
        finetune(reference, model, base="distilbert/distilgpt2", epochs=1, learning_rate=2e-4)
    test = pl.read_parquet(data / "test.parquet")
    trusted = {"reference": reference, "calibration": data / "calibration.parquet"}
    result = auditor.audit(test, model=model, **trusted, out=work / "decoder", no_pdf=True)
    ours = pl.read_parquet(result.folder / "rows.parquet")["predicted"]
    theirs = [each["label"] for each in pipeline("text-classification", str(model))(test["text"].to_list())]
    same = (ours == pl.Series(theirs)).sum()
    print(f"{same:,} of {len(ours):,} answers are the pipeline's; {result.accuracy:.1%} right")
    for each in result.predictors:
        print(f"| {each.name}/{each.calibration} | {each.coverage:.1%} | {each.mean_set_size:.2f} |")


def long_text(data, work):
    """The model has ModernBERT's attention and 8,192 positions, with random weights in three narrow blocks."""
    model, tokenizer = work / "long-reader", AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
    tokenizer.model_max_length, tokenizer.model_input_names = sys.maxsize, ["input_ids", "attention_mask"]
    sizes = {"hidden_size": 192, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": HEADS}
    AutoModelForSequenceClassification.from_config(ModernBertConfig(**sizes, pad_token_id=0)).save_pretrained(model)
    tokenizer.save_pretrained(model)
    rows = pl.read_parquet(data / "calibration.parquet", columns=["text"]).head(300)
    labels = [each["label"] for each in pipeline("text-classification", str(model))(rows["text"].to_list())]
    baseline = auditor.calibrate(rows.with_columns(label=pl.Series(labels)), model=model, out=work / "long-baseline")
    for tokens in (USUAL, 10 * USUAL, 100 * USUAL):
        pl.DataFrame({"text": ["good " * (tokens - 2)]}).write_parquet(work / "long.parquet")
        attention = 4 * HEADS * min(tokens, 8_192) ** 2 / 2**20
        title = f"{tokens:,} tokens, whose attention needs {attention:,.0f} MB"
        time_command(
            title, "predict", work / "long.parquet", "--baseline", baseline, "--out", work / "long-answers.parquet"
        )


def main():
    cases = {each.__name__: each for each in (decoder, long_text)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    args = parser.parse_args()
    os.environ["CONFIDE_AUDIT_CACHE"] = str(args.work / "cache")
    for name in args.cases:
        cases[name](args.data, args.work)


if __name__ == "__main__":
    main()
