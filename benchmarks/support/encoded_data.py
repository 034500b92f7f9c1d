"""The benchmarks' data sets, each encoded once by the product's encoder and kept in a work folder."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from auditor.core.records.rows import Encoded, Rows
from auditor.core.settings import Method, RunPlan
from auditor.data.texts import text_starts
from auditor.runner.encoder.encoding import Encoding, probes
from auditor.runner.encoder.opening import model_classes, open_model

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TRAINING = {
    "banking77": ("reference", {}),
    "clinc150": ("reference", {}),
    "nber": ("reference", {}),
    "cola": ("train", {"epochs": 4, "learning_rate": 3e-4}),
}


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds banking77/, clinc150/, sst2/, nber/ and the rest")
    parser.add_argument("work", type=Path, help="keeps models and encodings between runs")
    parser.add_argument("--banking77-model", type=Path, help="default: BERT-tiny, fine-tuned here")
    return parser


def model_of(args, name):
    if name == "sst2":
        return DISTILBERT
    if name == "banking77" and args.banking77_model:
        return str(args.banking77_model)
    folder = args.work / f"{name}-tiny"
    if not folder.exists():
        from benchmarks.support.finetune import finetune

        file, options = TRAINING[name]
        finetune(pl.read_parquet(args.data / name / f"{file}.parquet"), folder, **options)
    return str(folder)


def encoded(args, name, file, *, model=True, folder=None):
    """Return the file with the columns embedding, class (an index, or -1) and any logits, and the class names.

    The model is that of the data set `name`. The file lies in that set's folder, or else in `folder`.
    """
    source = args.data / (folder or name) / f"{file}.parquet"
    frame = pl.read_parquet(source).with_columns(pl.col("label").cast(pl.String))
    encoder = "minilm" if not model else "distilbert" if name == "sst2" else "tiny"
    path = args.work / ".".join(filter(None, [encoder, name, folder, file, "npz"]))
    if not path.exists():
        args.work.mkdir(parents=True, exist_ok=True)
        plan = RunPlan(model=model_of(args, name) if model else None)
        graph = open_model(plan, list(probes(Method()).values()), sentence_encoder=not model)
        rows = Encoding(Method(), graph)(Rows(0, frame))
        classes = model_classes(plan) if model else sorted(set(frame["label"]))
        classes = [each.lower() for each in classes] if name == "sst2" else classes
        np.savez(path, vectors=rows.vectors, classes=classes, **({"logits": rows.logits} if model else {}))
    with np.load(path) as saved:
        classes = saved["classes"].tolist()
        index = pl.col("label").replace_strict(classes, range(len(classes)), default=-1).alias("class")
        logits = {"logits": saved["logits"]} if model else {}
        return frame.with_columns(index, embedding=saved["vectors"], **logits), classes


def ground_truth(args, name, file):
    return pl.read_parquet(args.data / name / f"{file}.answers.parquet")


def as_encoded(frame):
    return Encoded(frame["logits"].to_numpy(), frame["embedding"].to_numpy(), texts=text_starts(frame))
