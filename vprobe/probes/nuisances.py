"""Labels that tell the examples of one class apart (Dubois et al. 2020, Algorithm 1 and E.5)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.data.examples import place_in_class
from vprobe.data.labels import clean_labels
from vprobe.errors import InputError
from vprobe.runtime.hardware import plain_torch
from vprobe.runtime.randomness import generator_for


def class_numbers(labels: Any) -> Tensor:
    """Turn labels of any type into numbers from 0 with none skipped, on the CPU."""
    names, numbers = np.unique(clean_labels(labels, "labels"), return_inverse=True)
    if len(names) < 2:
        raise InputError(f"labels: every example has class {names[0]}. Give two classes or more.")
    return torch.from_numpy(numbers).long()


@plain_torch()
def nuisances(labels: Any, shuffle: bool = False, seed: int = 0) -> Tensor:
    """The labels that V-minimality's probes learn: each example's number within its class, in base |Y|.

    Args:
        labels: Each example's class, as a number or a name.
        shuffle: Whether the examples of each class are numbered in a random order, and not in their own.
        seed: The seed of that order.

    Returns:
        (examples, digits), with the most significant digit first.
    """
    return base_expansion(class_numbers(labels), generator_for("numbering", seed) if shuffle else None)


def base_expansion(labels: Tensor, generator: torch.Generator | None) -> Tensor:
    """The digits of each example's number within its class. Without a generator, examples keep their own order."""
    base = int(labels.max()) + 1
    order = torch.arange(len(labels)) if generator is None else torch.randperm(len(labels), generator=generator)
    places = torch.empty_like(labels)
    places[order] = place_in_class(labels[order])
    digits, largest = 1, int(places.max())
    while base**digits <= largest:
        digits += 1
    return places[:, None] // base ** torch.arange(digits - 1, -1, -1) % base


def random_nuisances(labels: Tensor, generator: torch.Generator) -> Tensor:
    """Uniformly random labels for each example, as many as its `base_expansion` has digits."""
    return torch.randint(int(labels.max()) + 1, base_expansion(labels, None).shape, generator=generator)


def surprise(targets: Tensor, labels: Tensor) -> Tensor:
    """−log of each target's frequency within its example's class, shaped like `targets`: (probes, examples).

    Its mean over a class is H[N|Y=y].
    """
    sizes = labels.bincount()[labels].double()
    rows = []
    for target in targets:
        _, cell, counts = (labels * (int(target.max()) + 1) + target).unique(return_inverse=True, return_counts=True)
        rows.append((sizes / counts[cell]).log())
    return torch.stack(rows)


def class_means(values: Tensor, labels: Tensor) -> Tensor:
    """Average the last axis, which runs over examples, within each class."""
    sizes = labels.bincount()
    return values.new_zeros(*values.shape[:-1], len(sizes)).index_add_(-1, labels, values) / sizes
