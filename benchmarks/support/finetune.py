"""Fine-tune BERT-tiny on a parquet file, so that a benchmark has a model to audit.

python -m benchmarks.support.finetune DATA/clinc150/reference.parquet --out clinc150-tiny
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
BATCH_ROWS = 64
MAX_TOKENS = 128


def length_buckets(lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Batches of rows of about one length, in random order: little padding, yet other batches in every epoch."""
    order = np.argsort(lengths * rng.uniform(0.75, 1.25, len(lengths)))
    batches = np.split(order, range(BATCH_ROWS, len(order), BATCH_ROWS))
    return [batches[index] for index in rng.permutation(len(batches))]


def finetune(
    rows: pl.DataFrame,
    out: Path,
    *,
    base: str = BERT_TINY,
    epochs: int = 12,
    learning_rate: float = 1e-3,
    seed: int = 0,
) -> Path:
    """Train on the columns text, text_pair (if there) and label, and save a checkpoint that names its classes."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    values, labels = np.unique(rows["label"].to_numpy(), return_inverse=True)
    names = {index: str(value) for index, value in enumerate(values)}
    tokenizer = AutoTokenizer.from_pretrained(base, model_max_length=MAX_TOKENS)
    model = AutoModelForSequenceClassification.from_pretrained(
        base, id2label=names, label2id={name: index for index, name in names.items()}
    )
    if tokenizer.pad_token is None:  # as a decoder's is
        tokenizer.pad_token, model.config.pad_token_id = tokenizer.eos_token, tokenizer.eos_token_id
    tokens = tokenizer(*(rows[name].to_list() for name in ("text", "text_pair") if name in rows), truncation=True)
    lengths = np.array([len(ids) for ids in tokens["input_ids"]])
    batches = [batch for _ in range(epochs) for batch in length_buckets(lengths, rng)]

    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    model.train()
    for batch in batches:
        inputs = tokenizer.pad(
            {name: [column[i] for i in batch] for name, column in tokens.items()}, return_tensors="pt"
        )
        model(**inputs, labels=torch.from_numpy(labels[batch])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    finetune(pl.read_parquet(args.data), args.out, epochs=args.epochs, learning_rate=args.learning_rate, seed=args.seed)


if __name__ == "__main__":
    main()
