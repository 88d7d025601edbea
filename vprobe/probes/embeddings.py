"""The public calls that take stored embeddings, as tensors or arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vprobe.errors import InputError, as_input_error
from vprobe.probes.family import Family
from vprobe.probes.information import Features, Nuisance, Precision, Probing, Protocol, minimality, sufficiency
from vprobe.probes.nuisances import class_numbers
from vprobe.records.estimate import Estimate
from vprobe.runtime.devices import choose_device
from vprobe.runtime.hardware import plain_torch

GROUP_BYTES = {"cpu": 2**26, "cuda": 2**31}


@plain_torch()
def v_minimality(
    features: Any,
    labels: Any,
    repeats: int = 3,
    seed: int = 0,
    *,
    width: int = 128,
    depth: int = 2,
    protocol: Protocol = "fast",
    epochs: int | None = None,
    nuisance: Nuisance = "base",
    per_class: bool = False,
    precision: Precision = "auto",
    device: str | torch.device | None = None,
) -> Estimate:
    """V-minimality: how well probes tell the examples of one class apart, in nats (Dubois et al. 2020).

    It is the mean over classes y and digits N of max(0, H[N|Y=y] − H_V[N|Z_y]).

    Args:
        features: A tensor or an array with a row for each example.
        labels: Each example's class, as a number or a name.
        repeats: Independent fits, over which the standard error is taken.
        seed: The seed of the numbering and of the probes.
        width: The units in each hidden layer of a probe.
        depth: The number of hidden layers.
        protocol: How the probes are trained: "fast", or "paper" to follow the paper.
        epochs: How long to train the probes. By default, the protocol decides.
        nuisance: "base" has the probes learn the digits of each example's number, and "random" gives them random
            labels.
        per_class: Whether each class gets probes of its own.
        precision: The precision of the probes' matrix products. "auto" is bfloat16 where the hardware has it.
        device: The default is a GPU, where there is one.

    Returns:
        An estimate, whose `scores` hold each example's share.
    """
    probing = Probing(Family.of_size(width, depth), protocol, epochs, repeats, nuisance, per_class, precision, seed)
    return _minimality_of_each([features], class_numbers(labels), probing, choose_device(device))[0]


@plain_torch()
def v_minimality_many(
    representations: Sequence[Any],
    labels: Any,
    repeats: int = 3,
    seed: int = 0,
    *,
    width: int = 128,
    depth: int = 2,
    protocol: Protocol = "fast",
    epochs: int | None = None,
    nuisance: Nuisance = "base",
    per_class: bool = False,
    precision: Precision = "auto",
    device: str | torch.device | None = None,
) -> list[Estimate]:
    """V-minimality of several representations at once. The other arguments are those of `v_minimality`.

    Args:
        representations: Features of the same examples. Consecutive ones of one size are fitted together.
        labels: Each example's class.

    Returns:
        An estimate for each representation.
    """
    probing = Probing(Family.of_size(width, depth), protocol, epochs, repeats, nuisance, per_class, precision, seed)
    return _minimality_of_each(representations, class_numbers(labels), probing, choose_device(device))


@plain_torch()
def v_sufficiency(
    features: Any,
    labels: Any,
    repeats: int = 3,
    seed: int = 0,
    *,
    width: int = 128,
    depth: int = 2,
    protocol: Protocol = "fast",
    epochs: int | None = None,
    nuisance: Nuisance = "base",
    per_class: bool = False,
    precision: Precision = "auto",
    device: str | torch.device | None = None,
) -> Estimate:
    """V-sufficiency: how much probes find about the class, H[Y] − H_V[Y|Z], in nats.

    The other arguments are those of `v_minimality`, of which `nuisance` and `per_class` do nothing.

    Args:
        features: A tensor or an array with a row for each example.
        labels: Each example's class.

    Returns:
        An estimate, of which larger is better.
    """
    probing = Probing(Family.of_size(width, depth), protocol, epochs, repeats, nuisance, per_class, precision, seed)
    numbers = class_numbers(labels)
    matrix = as_matrix(features, len(numbers), choose_device(device))
    return replace(sufficiency(Features(matrix[None]), numbers, probing), larger_is_better=True)


def _minimality_of_each(
    representations: Sequence[Any], labels: Tensor, probing: Probing, device: torch.device
) -> list[Estimate]:
    estimates: list[Estimate] = []
    group: list[Tensor] = []
    for given in representations:
        matrix = as_matrix(given, len(labels), device)
        # A representation costs its own bytes and those of its probes' activations.
        units = sum(probing.family.hidden) + int(labels.max()) // 4
        cost = matrix.nbytes + 64 * probing.repeats * min(len(matrix), 2048) * units
        if group and (matrix.shape != group[0].shape or (len(group) + 1) * cost > GROUP_BYTES[device.type]):
            estimates += minimality(Features(torch.stack(group)), labels, probing)
            group.clear()
        group.append(matrix)
    return estimates + (minimality(Features(torch.stack(group)), labels, probing) if group else [])


def as_matrix(features: Any, examples: int, device: torch.device) -> Tensor:
    """A tensor or an array as finite float32 rows."""
    with as_input_error(
        "the features are not an array of numbers", "Give one row for each example.", TypeError, ValueError
    ):
        matrix = (
            features.detach() if isinstance(features, Tensor) else torch.tensor(np.ascontiguousarray(features, "f4"))
        )
    if matrix.ndim == 0 or len(matrix) != examples or not matrix.numel():
        raise InputError(
            f"features have shape {tuple(matrix.shape)} and there are {examples} labels. Give one row for each label."
        )
    matrix = matrix.to(device, torch.float32).reshape(examples, -1)
    if not torch.stack(matrix.aminmax()).isfinite().all():
        raise InputError("the features hold NaN or infinity. Check the model and its inputs.")
    return matrix
