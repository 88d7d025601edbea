"""Made-up reviews, and tiny transformers with a tokenizer of their own."""

import random
from functools import cache

import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

CLASSES = ["good", "bad", "mixed"]
CUES = {"good": ["fine", "great"], "bad": ["poor", "awful"], "mixed": ["so", "fair"]}
FILLERS = ["the", "film", "was", "plot", "a", "very", "and", "it", "cast", "end"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
SIZES["initializer_range"] = 0.2


def reviews(count=90, seed=0):
    chance, rows = random.Random(seed), []
    for label in (CLASSES[row % 3] for row in range(count)):
        words = chance.choices(FILLERS, k=chance.randint(1, 14)) + chance.choices(CUES[label], k=2)
        rows.append({"text": " ".join(chance.sample(words, len(words))), "label": label})
    return pd.DataFrame(rows)


def numbers(table):
    return torch.tensor([CLASSES.index(label) for label in table.label])


def tokenizer(side="right"):
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *FILLERS, *(cue for cues in CUES.values() for cue in cues)]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    marks = [("[CLS]", 2), ("[SEP]", 3)]
    core.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", marks)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", padding_side=side, model_input_names=names
    )


@cache
def trained(kind="bert"):
    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(CLASSES)), "label2id": {name: n for n, name in enumerate(CLASSES)}}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=20, pad_token_id=1, max_position_embeddings=66, type_vocab_size=2, **SIZES, **labels
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    inputs = tokenizer()(list(reviews().text), padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.004)
    for _ in range(150):
        optimizer.zero_grad()
        model(**inputs, labels=numbers(reviews())).loss.backward()
        optimizer.step()
    return model


@torch.no_grad()
def loss_one_at_a_time(model, encode, table, columns=("text",), labels=None):
    logits = [model(**encode(*row, return_tensors="pt")).logits for row in table[list(columns)].itertuples(index=False)]
    return torch.nn.functional.cross_entropy(torch.cat(logits), numbers(table) if labels is None else labels).item()
