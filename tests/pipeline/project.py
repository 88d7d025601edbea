"""A small project as a user keeps one: a model in two files, checkpoints and data, in the working folder."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from tests.made import blobs, fitted

NETS = """from torch import nn
from blocks import Act
def Net(): return nn.Sequential(nn.Linear(6, 8), Act(), nn.Linear(8, 3))
"""
MODEL = "--model", "nets.py:Net"


def write_code(activation="ReLU"):
    Path("nets.py").write_text(NETS)
    Path("blocks.py").write_text(f"from torch import nn\nAct = nn.{activation}\n")


def write_data(seed=0, path="d.npz"):
    (x, y), (x_test, y_test) = blobs(45, spread=3, seed=seed), blobs(90, spread=3, seed=50)
    np.savez(path, x_train=x, y_train=y, x_test=x_test, y_test=y_test)


def train(name, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
    Path("ck").mkdir(exist_ok=True)
    torch.save(fitted(model, *blobs(45, spread=3), steps=5 + 3 * seed).state_dict(), f"ck/{name}.pt")


def create():
    write_code()
    write_data()
    for seed, name in enumerate("abc"):
        train(name, seed)
