"""Fine-tune the first layers of MiniLM over a grid: python text_zoo.py GRID.toml DATA OUT.

Each run leaves a Hugging Face folder for `vprobe measure`. The token embeddings stay frozen.
"""

import itertools
import sys
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

BASE = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32


def batches_of_like_length(lengths: torch.Tensor) -> list[list[int]]:
    """Random batches that need little padding."""
    batches = (lengths * (1 + torch.rand(len(lengths)) / 2)).argsort().split(BATCH)
    return [batches[place].tolist() for place in torch.randperm(len(batches))]


def fine_tune(table: pd.DataFrame, run: dict[str, Any], folder: Path) -> None:
    """One run, with AdamW and a rate that rises for a tenth of the steps and then falls."""
    torch.manual_seed(0)
    numbers, names = pd.factorize(table["category"], sort=True)
    labels, sentences = torch.tensor(numbers), table["text"].tolist()
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(names)), num_hidden_layers=run["layers"], hidden_dropout_prob=run["dropout"]
    ).train()
    model.base_model.embeddings.requires_grad_(False)
    lengths = torch.tensor([len(tokens) for tokens in tokenizer(sentences)["input_ids"]])
    batches = [rows for _ in range(run["epochs"]) for rows in batches_of_like_length(lengths)]
    optimizer = torch.optim.AdamW(model.parameters(), run["lr"], fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for rows in batches:
        inputs = tokenizer([sentences[row] for row in rows], padding=True, return_tensors="pt")
        loss = functional.cross_entropy(model(**inputs).logits, labels[rows], label_smoothing=run["label_smoothing"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "hparams.yaml").write_text(yaml.safe_dump(run))


def main(grid: Path, data: Path, out: Path) -> None:
    """Runs that are there already are left alone."""
    sweep, table = tomllib.loads(grid.read_text())["sweep"], pd.read_csv(data / "train.csv")
    for values in itertools.product(*sweep.values()):
        folder = out / "-".join(map(str, values))
        if not (folder / "hparams.yaml").exists():
            fine_tune(table, dict(zip(sweep, values, strict=True)), folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
