"""Fine-tune the first layers of MiniLM over a grid: python text_zoo.py GRID.toml DATA OUT.

Each run leaves a checkpoint for `vprobe measure --model text_zoo.py:Intents`. The token embeddings stay frozen.
"""

import itertools
import sys
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

BASE = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
# At the encoder's rate, the new head would not fit 77 classes in so few steps.
HEAD_LR = 0.02


class Intents(nn.Module):
    """A linear layer on the mean of the tokens' states."""

    def __init__(self, layers: int, dropout: float) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(BASE, num_hidden_layers=layers, hidden_dropout_prob=dropout)
        self.head = nn.Linear(self.encoder.config.hidden_size, 77)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """The logits."""
        states = self.encoder(input_ids, attention_mask).last_hidden_state
        return self.head((states * attention_mask[:, :, None]).sum(1) / attention_mask.sum(1, keepdim=True))


def batches_of_like_length(lengths: Tensor) -> list[list[int]]:
    """Random batches that need little padding."""
    batches = (lengths * (1 + torch.rand(len(lengths)) / 2)).argsort().split(BATCH)
    return [batches[place].tolist() for place in torch.randperm(len(batches))]


def fine_tune(table: pd.DataFrame, run: dict[str, Any], file: Path) -> None:
    """One run, with AdamW and a rate that rises for a tenth of the steps and then falls."""
    torch.manual_seed(0)
    labels, sentences = torch.tensor(pd.factorize(table["category"], sort=True)[0]), table["text"].tolist()
    tokenizer, arguments = AutoTokenizer.from_pretrained(BASE), {"layers": run["layers"], "dropout": run["dropout"]}
    model = Intents(**arguments).train()
    model.encoder.embeddings.requires_grad_(False)
    lengths = torch.tensor([len(tokens) for tokens in tokenizer(sentences)["input_ids"]])
    batches = [rows for _ in range(run["epochs"]) for rows in batches_of_like_length(lengths)]
    groups = [{"params": model.encoder.parameters()}, {"params": model.head.parameters(), "lr": HEAD_LR}]
    optimizer = torch.optim.AdamW(groups, run["lr"], fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for rows in batches:
        inputs = tokenizer([sentences[row] for row in rows], padding=True, return_tensors="pt")
        logits = model(inputs["input_ids"], inputs["attention_mask"])
        optimizer.zero_grad()
        functional.cross_entropy(logits, labels[rows], label_smoothing=run["label_smoothing"]).backward()
        optimizer.step()
        schedule.step()
    torch.save({"state_dict": model.state_dict(), "model_args": arguments, "hparams": run}, file)


def main(grid: Path, data: Path, out: Path) -> None:
    """Runs that are there already are left alone."""
    sweep, table = tomllib.loads(grid.read_text())["sweep"], pd.read_csv(data / "train.csv")
    out.mkdir(exist_ok=True)
    for values in itertools.product(*sweep.values()):
        if not (file := out / f"{'-'.join(map(str, values))}.pt").exists():
            fine_tune(table, dict(zip(sweep, values, strict=True)), file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
