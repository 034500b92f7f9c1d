"""Real checkpoints small enough to build in a test, with no network."""

import string
from pathlib import Path

FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "deberta-v2", "electra", "albert", "mpnet", "modernbert")
DECODERS = ("gpt2", "llama", "qwen2", "qwen3")
WORDS = (  # noqa: SIM905
    "the a an and but not no is was are were it this that my i you we to of in on for with very too card money refund "
    "order parcel late good great love fine bad awful hate broken film service price thanks please help"
).split()
TEXTS = [
    "The parcel was late, and the card is broken!",
    "",
    "good",
    "awful",
    "Zürich café: 12 € 🙂",
    "I love this film but the service was very bad. " * 80,
    "please help",
]
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_PARTICULAR = {
    "distilbert": {"hidden_dim": 64},
    "roberta": {"max_position_embeddings": 514, "type_vocab_size": 1},
    "xlm-roberta": {"max_position_embeddings": 514, "type_vocab_size": 1},
    "mpnet": {"max_position_embeddings": 514},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "deberta-v2": {  # as DeBERTa-v3 has them
        "pooler_hidden_size": 32,
        "relative_attention": True,
        "position_buckets": 16,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
        "position_biased_input": False,
    },
    "llama": {"num_key_value_heads": 1, "max_position_embeddings": 1024},
    "qwen2": {"num_key_value_heads": 1, "max_position_embeddings": 1024},
    "qwen3": {"num_key_value_heads": 1, "max_position_embeddings": 1024, "head_dim": 16},
    "modernbert": {"local_attention": 16, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"},
}


def tiny_tokenizer(family="bert", words=WORDS):
    """WordPiece over whole `words` and single letters; byte-level BPE or Unigram where the family has those."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    roberta_like = family in ("roberta", "xlm-roberta", "mpnet")
    specials = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"] if roberta_like else ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    letters = string.ascii_lowercase + string.digits

    def numbered(pieces):
        return {piece: index for index, piece in enumerate(dict.fromkeys([*specials, *pieces]))}

    if family in ("roberta", "modernbert", *DECODERS):
        merges = list(dict.fromkeys(("Ġ" + word[:end], word[end]) for word in words for end in range(len(word))))
        tokenizer = Tokenizer(
            models.BPE(numbered([*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]), merges)
        )
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif family in ("xlm-roberta", "deberta-v2", "albert"):
        pieces = numbered(["▁", *letters, *string.punctuation, *("▁" + word for word in words)])
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], pieces["[UNK]"]))
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        pieces = numbered([*letters, *string.punctuation, *("##" + letter for letter in letters), *words])
        tokenizer = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if family in DECODERS:
        return PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, model_input_names=["input_ids", "attention_mask"], eos_token="[SEP]"
        )
    first, last = (("[CLS]", specials.index("[CLS]")), ("[SEP]", specials.index("[SEP]")))
    processor = processors.RobertaProcessing if roberta_like else processors.BertProcessing
    tokenizer.post_processor = processor(last, first)
    typed = ["token_type_ids"] if family in ("bert", "electra", "albert", "deberta-v2") else []
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_input_names=["input_ids", *typed, "attention_mask"],
        **{f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")},
    )


def _build(tokenizer, family, classes, head, config):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    ends = {"bos": tokenizer.cls_token_id, "eos": tokenizer.sep_token_id, "pad": tokenizer.pad_token_id}
    if family in DECODERS:
        ends["eos"] = tokenizer.eos_token_id
    if family == "modernbert":
        ends |= {"cls": ends["bos"], "sep": ends["eos"]}
    values = {
        **_SIZES,
        **_PARTICULAR.get(family, {}),
        **{f"{name}_token_id": index for name, index in ends.items()},
        "vocab_size": len(tokenizer),
        "id2label": dict(enumerate(classes)),
        "label2id": {name: index for index, name in enumerate(classes)},
        **config,
    }
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    torch.manual_seed(0)
    return kind.from_config(transformers.AutoConfig.for_model(family, **values))


def tiny_checkpoint(folder: Path, family="bert", classes=("negative", "positive"), head=True, **config) -> Path:
    """A random model whose weights are large enough for every token and position to show in its outputs."""
    import torch

    tokenizer = tiny_tokenizer(family)
    model = _build(tokenizer, family, classes, head, {"initializer_range": 0.2, **config})
    with torch.no_grad():
        for weights in model.parameters():
            if weights.ndim == 1:  # as built, every bias is 0 and every scale 1, which would hide a mix-up of them
                weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def trained_checkpoint(folder: Path, texts, labels, steps=150) -> Path:
    """A tiny BERT that has learnt easy texts. Its classes are the sorted labels."""
    import torch
    from tokenizers.pre_tokenizers import BertPreTokenizer

    texts, labels = list(texts), [str(label) for label in labels]
    classes = sorted(set(labels))
    words = {word for text in texts for word, _ in BertPreTokenizer().pre_tokenize_str(text.lower())}
    tokenizer = tiny_tokenizer("bert", sorted(words))
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = _build(tokenizer, "bert", classes, True, {"initializer_range": 0.1, **no_dropout})
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
    targets = torch.tensor([classes.index(label) for label in labels])
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the same weights on every machine, and faster at this size
    for _ in range(steps):
        rows = torch.randint(len(texts), (32,))
        optimiser.zero_grad()
        model(**{name: values[rows] for name, values in inputs.items()}, labels=targets[rows]).loss.backward()
        optimiser.step()
    torch.set_num_threads(threads)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def in_torch(checkpoint, texts, pairs=None, max_length=512, head=True):
    """What transformers says of each text alone: all logits, and for each text its layers of tokens by width."""
    import numpy as np
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    kind = AutoModelForSequenceClassification if head else AutoModel
    model = kind.from_pretrained(checkpoint, dtype=torch.float32).eval()
    logits, states = [], []
    for row, text in enumerate(texts):
        inputs = tokenizer([text], pairs and [pairs[row]], truncation=True, max_length=max_length, return_tensors="pt")
        with torch.no_grad():
            result = model(**inputs, output_hidden_states=True)
            last = model.base_model(**inputs).last_hidden_state
        logits.append(result.logits[0].numpy() if head else [])
        states.append([layer[0].numpy() for layer in (*result.hidden_states[:-1], last)])
    return np.array(logits), states
