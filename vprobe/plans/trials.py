"""Run a network on a sample of its training set, for its logits and for what its BatchNorms receive.

A BatchNorm stores the mean and variance of its inputs in training. Its *mismatch* is how far the sample's are from
those, in stored deviations. It is near 0 only if the network is run as it was trained.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.examples import Data
from vprobe.data.numbering import Order, outputs_of, usual_orders
from vprobe.errors import InputError
from vprobe.inputs.batch import Batch
from vprobe.inputs.image_stores import MixedSizes
from vprobe.inputs.preprocess import Preprocess
from vprobe.models.batching import BatchSize
from vprobe.models.folding import BATCH_NORMS
from vprobe.models.outputs import hooked
from vprobe.models.runner import Runner, WrongInput, blaming_input
from vprobe.plans.building import preparation_for
from vprobe.plans.fit import average_class_accuracy, choose_order, scaled_losses
from vprobe.plans.plan import Plan

# The number of examples in a trial, and in the shorter ones that compare whole passes through a network.
SAMPLE, SHORT_SAMPLE = 384, 128
BATCH, LARGE_IMAGES_IN_A_BATCH = 32, 8
# Images up to this side are often trained on with padded crops.
SMALL_SIDE = 64
# A model fits its training set from this accuracy on.
FITTING_ACCURACY = 0.9
# On 28 public CIFAR-10 networks the mean mismatch was at most 0.26, and 0.45 or more in each wrong architecture.
MOST_MISMATCH = 0.35


class _FirstBatchNormReached(Exception):
    """Ends a forward pass early."""


class Trial:
    """One network on a fixed sample of the training set. `stated` is the order of classes that it holds itself."""

    def __init__(
        self, network: Candidate, plan: Plan, data: Data, device: torch.device, stated: Sequence[str] = ()
    ) -> None:
        self.network = network
        self.data = data
        self.sample = data.train.sample(SAMPLE, "trials")
        self.outputs = 0
        self.orders: list[Order] = []
        self._norms: list[Any] = list(filter(_has_statistics, network.model.modules()))
        self._device = device
        self._stated = plan.classes or stated, plan.classes is not None
        self._preparation = preparation_for(network.model, plan, data)
        self._batch = BatchSize(BATCH)
        self._runner: Runner | None = None
        self._passes: dict[object, tuple[list[Tensor], float]] = {}

    def batches(self, preprocess: Preprocess, count: int, size: int) -> Iterator[Batch]:
        """The sample's first `count` inputs, as the network gets them."""
        first = self.sample.inputs.take(torch.arange(len(self.sample))[:count])
        return replace(self._preparation, preprocess=preprocess).applied_to(first).batches(size, self._device)

    def _targets(self, order: Order, count: int) -> Tensor:
        return outputs_of(self.data, order)[self.sample.labels[:count]]

    def error(self, preprocess: Preprocess) -> InputError | None:
        """Why the network cannot take such inputs, or None if it can. Ask this before anything else."""
        try:
            # A runner needs two examples, and long sequences come one at a time.
            x = next(self.batches(preprocess, 2, BATCH))[[0, -1]]
            if self._runner is None:
                self._runner = Runner(self.network.model, x, len(self.data.class_names), self.network.fixed_weights)
                self._runner.try_channels_last()
                self.outputs = self._runner.classes
                self.orders = usual_orders(self.data, self.outputs, *self._stated)
            with blaming_input(x), torch.no_grad():
                self._runner.logits(x)
        except (WrongInput, MixedSizes) as error:
            return error
        return None

    def logits(self, preprocess: Preprocess, count: int = SHORT_SAMPLE) -> Tensor:
        """The logits of the sample's first `count` examples."""
        return torch.cat(self._pass(preprocess, count)[0])

    def order(self, preprocess: Preprocess, count: int = SHORT_SAMPLE) -> Order:
        """The order of classes that suits the logits."""
        if len(self.orders) == 1:
            return self.orders[0]
        targets = {order: self._targets(order, count) for order in self.orders}
        return choose_order(self.logits(preprocess, count), targets)

    def losses(self, preprocess: Preprocess, count: int = SHORT_SAMPLE) -> Tensor:
        """Each example's scaled loss."""
        order = self.order(preprocess, count)
        return scaled_losses(self.logits(preprocess, count)[:, : len(order)], self._targets(order, count))

    def accuracy(self, preprocess: Preprocess, count: int = SHORT_SAMPLE) -> float:
        """The accuracy of an average class."""
        targets = self._targets(self.order(preprocess, count), count)
        return average_class_accuracy(self.logits(preprocess, count).argmax(1)[targets >= 0], targets[targets >= 0])

    def mismatch(self, preprocess: Preprocess, cropped: bool = False) -> float:
        """The mean mismatch of all BatchNorms, or infinity where there is none."""
        return self._pass(preprocess, SHORT_SAMPLE, cropped=cropped)[1] if self._norms else math.inf

    def first_mismatch(self, preprocess: Preprocess, count: int = SAMPLE) -> float:
        """The first BatchNorm's mismatch, which is cheap to find, with or without padded crops: whichever is less."""
        if not self._norms:
            return math.inf
        is_small = max(preprocess.shape or (0,)) <= SMALL_SIDE
        for examples in (BATCH, count):
            mismatch = min(self._pass(preprocess, examples, True, cropped)[1] for cropped in {False, is_small})
            # One batch is enough to show that a choice is far off.
            if mismatch > 2 * MOST_MISMATCH:
                break
        return mismatch

    def was_cropped(self, preprocess: Preprocess) -> bool:
        """Whether the first BatchNorm shows that training used padded crops."""
        return bool(self._norms) and self.first_mismatch(preprocess) < self._pass(preprocess, SAMPLE, True)[1]

    def settles_within(self, batches: int) -> bool:
        """Whether so many batches of training leave nothing of the BatchNorms' initial statistics."""
        return bool(self._norms) and all((1 - (norm.momentum or 0.1)) ** batches < 1e-6 for norm in self._norms)

    def _pass(
        self, preprocess: Preprocess, count: int, first_only: bool = False, cropped: bool = False
    ) -> tuple[list[Tensor], float]:
        key = preprocess, count, first_only, cropped
        if key not in self._passes:
            self._passes[key] = self._batch.halved_until_done(lambda: self._run(*key))
        return self._passes[key]

    @torch.no_grad()
    def _run(self, preprocess: Preprocess, count: int, first_only: bool, cropped: bool) -> tuple[list[Tensor], float]:
        """The logits of each batch, and the mean mismatch of the BatchNorms that were reached."""
        assert self._runner is not None
        logits: list[Tensor] = []
        sums: dict[nn.Module, Tensor] = {}

        def add_moments(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if _has_statistics(module):
                sums[module] = sums.get(module, 0) + _moments(inputs[0])
                if first_only:
                    raise _FirstBatchNormReached

        with hooked(self._runner.model, add_moments):
            size = LARGE_IMAGES_IN_A_BATCH if max(preprocess.shape or (0,)) > 2 * SMALL_SIDE else BATCH
            for x in self.batches(preprocess, count, min(size, self._batch.examples)):
                inputs = x.with_values(_padded_crops(x.values, preprocess)) if cropped else x
                with blaming_input(x), suppress(_FirstBatchNormReached):
                    logits.append(self._runner.logits(inputs).cpu())
        mismatches = [_mismatch(norm, summed) for norm, summed in sums.items()]
        return logits, sum(mismatches) / len(mismatches) if mismatches else math.inf


def _has_statistics(module: nn.Module) -> bool:
    return isinstance(module, BATCH_NORMS) and module.running_var is not None


def _moments(inputs: Tensor) -> Tensor:
    """Three rows that add up over batches: the number of examples times 1, each unit's mean, and its mean square."""
    mean, variance = torch.batch_norm_update_stats(inputs, None, None, 0)
    return len(inputs) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()]).double()


def _mismatch(norm: Any, sums: Tensor) -> float:
    _, mean, mean_square = sums / sums[0]
    trained_deviation = (norm.running_var + norm.eps).sqrt()
    deviation = ((mean_square - mean.square()).clamp_min(0) + norm.eps).sqrt()
    shift = (mean - norm.running_mean) / trained_deviation
    stretch = (deviation / trained_deviation).log()
    return float((shift.square() + stretch.square()).mean().sqrt().nan_to_num(1e9))


def _padded_crops(images: Tensor, preprocess: Preprocess) -> Tensor:
    """The usual augmentation of small images: a black margin of an eighth of the side, and a crop anywhere in it."""
    height, width = images.shape[2:]
    margin = min(height, width) // 8
    black = preprocess.normalize(torch.zeros_like(images[:1, :, :1, :1]))
    padded = functional.pad(images - black, (margin,) * 4) + black
    corners = torch.randint(2 * margin + 1, (len(images), 2), generator=torch.Generator().manual_seed(0)).tolist()
    crops = [
        image[:, top : top + height, left : left + width] for image, (top, left) in zip(padded, corners, strict=True)
    ]
    return torch.stack(crops)
