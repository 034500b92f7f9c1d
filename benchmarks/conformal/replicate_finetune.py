"""Fine-tune BERT-tiny by the protocol of the CONFIDE paper (its section 3.3). replicate.py calls this."""

import copy
import sys

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
EPOCHS, PATIENCE = 10, 3


def split_train(train):
    """The rows to train on, and calibration rows that the model never sees."""
    held = min(len(train) // 5, 1_000)
    shuffled = train[np.random.default_rng(0).permutation(len(train))]
    return shuffled[held:], shuffled[:held]


def finetune(train, validation, out):
    """AdamW at 5e-5, 500 warm-up steps, weight decay 0.01; the epoch with the best validation accuracy is kept."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    batch_rows = 64 if len(train) > 20_000 else 8  # the paper gives none; 8 is the default of the trainer that it used
    values = np.unique(train["label"].to_numpy())
    names = {index: str(value) for index, value in enumerate(values)}
    tokenizer = AutoTokenizer.from_pretrained(BERT_TINY, model_max_length=512)
    model = AutoModelForSequenceClassification.from_pretrained(
        BERT_TINY, id2label=names, label2id={name: index for index, name in names.items()}
    )

    def batches(rows):
        """In random order, each of rows of about one length."""
        tokens = tokenizer(*(rows[name].to_list() for name in ("text", "text_pair") if name in rows), truncation=True)
        labels = torch.from_numpy(np.searchsorted(values, rows["label"].to_numpy()))
        order = np.argsort([len(ids) * rng.uniform(0.75, 1.25) for ids in tokens["input_ids"]])
        for start in rng.permutation(np.arange(0, len(order), batch_rows)):
            batch = order[start : start + batch_rows]
            columns = {name: [column[i] for i in batch] for name, column in tokens.items()}
            yield tokenizer.pad(columns, return_tensors="pt"), labels[batch]

    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, 500, EPOCHS * -(-len(train) // batch_rows))
    accuracies, best = [], None
    for epoch in range(EPOCHS):
        model.train()
        for inputs, labels in batches(train):
            model(**inputs, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            right = sum((model(**inputs).logits.argmax(1) == labels).sum() for inputs, labels in batches(validation))
        accuracies.append(int(right) / len(validation))
        print(f"{out.name}: epoch {epoch + 1}, validation accuracy {accuracies[-1]:.4f}", file=sys.stderr, flush=True)
        if np.argmax(accuracies) == epoch:
            best = copy.deepcopy(model.state_dict())
        elif epoch - np.argmax(accuracies) >= PATIENCE:
            break
    model.load_state_dict(best)
    draft = out.with_name(out.name + ".partial")
    model.save_pretrained(draft)
    tokenizer.save_pretrained(draft)
    draft.rename(out)
