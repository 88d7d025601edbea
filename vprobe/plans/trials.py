"""What a sample of the training set says of each way to run a checkpoint."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.batch import Batch
from vprobe.data.images import MixedSizes
from vprobe.data.numbering import Order, outputs_of, usual_orders
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.models.batching import BatchSize
from vprobe.models.folding import BATCH_NORMS
from vprobe.models.outputs import hooked
from vprobe.models.runner import Runner, WrongInput, blaming_input

# The sample grows through these sizes.
ROUNDS = (32, 128, 512, 2048)
BATCH = 32
LOGIT_SIZE = 4.0
# Images up to this side are usually trained on at their own size, and with padded crops.
SMALL_SIDE = 64


@dataclass(frozen=True)
class Option:
    """One way to run a checkpoint: a place in the list of candidate networks, and a preprocessing."""

    network: int
    preprocess: Preprocess


class _FirstBatchNormReached(Exception):
    """Ends a forward pass early."""


class Trials:
    """Each option runs on each example once. `stated` is an order of classes, which with `insist` must fit.

    A mismatch is how far a BatchNorm's inputs are from the statistics that training left in it, in their deviations.
    """

    def __init__(
        self, candidates: list[Candidate], data: Data, device: torch.device, stated: Sequence[str], insist: bool
    ) -> None:
        self.candidates = candidates
        self.data = data
        self.sample = data.train.sample(ROUNDS[-1], "trials")
        self.errors: dict[Option, InputError] = {}
        self.orders: list[Order] = []
        self._device = device
        self._batch = BatchSize(BATCH)
        self._stated = stated, insist
        self._error_by_form: dict[object, InputError | None] = {}
        self._runners: dict[int, Runner] = {}
        self._passes: dict[tuple[Option, int, str], tuple[list[Tensor], dict[nn.Module, Tensor]]] = {}

    @property
    def outputs(self) -> int:
        """The size of the head."""
        return next(iter(self._runners.values())).classes

    def can_run(self, option: Option) -> bool:
        """Whether the network takes such inputs. If not, `errors` says why."""
        form = option.network, option.preprocess.shape, option.preprocess.channels
        if form not in self._error_by_form:
            self._error_by_form[form] = self._error_of(option)
        error = self._error_by_form[form]
        if error is not None:
            self.errors[option] = error
        return error is None

    def logits(self, option: Option, count: int) -> Tensor:
        """Those of the sample's first `count` examples."""
        return torch.cat([part for logits, _ in self._rounds(option, count, "whole") for part in logits])

    def losses(self, option: Option, count: int, order: Order | None = None) -> Tensor:
        """Each example's loss, after the logits are brought to one size.

        The plain loss would reward larger inputs, which make a model surer of the examples that it already fits.
        """
        order = order or self.class_order(option, count)
        logits = self.logits(option, count)[:, : len(order)].double()
        logits = logits - logits.mean(1, keepdim=True)
        scaled = LOGIT_SIZE * logits / logits.square().mean().sqrt().clamp_min(1e-30)
        losses = functional.cross_entropy(scaled, self.labels(order, count), reduction="none", ignore_index=-1)
        return losses.nan_to_num(1e6, 1e6)

    def labels(self, order: Order, count: int) -> Tensor:
        """The outputs that the sample's first `count` examples should get; -1 for those that are left out."""
        return outputs_of(self.data, order)[self.sample.labels[:count]]

    def class_order(self, option: Option, count: int) -> Order:
        """The first of the usual orders, unless another is clearly better."""
        first, *others = self.orders
        if not others:
            return first
        losses = {order: self.losses(option, count, order) for order in self.orders}
        better = [order for order in others if lead(losses[order], losses[first]) > 2]
        return min(better, key=lambda order: float(losses[order].mean()), default=first)

    def predictions_and_labels(self, option: Option, count: int) -> tuple[Tensor, Tensor]:
        """For those of the sample's first `count` examples that are not left out."""
        labels = self.labels(self.class_order(option, count), count)
        return self.logits(option, count).argmax(1)[labels >= 0], labels[labels >= 0]

    def accuracy(self, option: Option, count: int) -> float:
        """On the sample's first `count` examples, with each class counted alike."""
        return average_class_accuracy(*self.predictions_and_labels(option, count))

    def first_mismatch(self, option: Option, count: int) -> float:
        """That of the first BatchNorm, which is cheap to find: with or without random crops, whichever is less."""
        is_small = max(option.preprocess.shape or (0,)) <= SMALL_SIDE
        extents = ("first", "first, cropped") if is_small else ("first",)
        return min(self._mismatch(option, count, extent) for extent in extents)

    def overall_mismatch(self, option: Option, count: int) -> float:
        """The mean over all BatchNorms, which also shows a wrong wiring."""
        return self._mismatch(option, count, "whole")

    def _error_of(self, option: Option) -> InputError | None:
        try:
            runner = self._runner(option)
            x = self._example(option)
            with blaming_input(x), torch.no_grad():
                runner.logits(x)
        except (WrongInput, MixedSizes) as error:
            return error
        return None

    def _mismatch(self, option: Option, count: int, extent: str) -> float:
        """Infinite where there is no BatchNorm."""
        if not any(map(_has_statistics, self._runner(option).model.modules())):
            return math.inf
        rounds = [sums for _, sums in self._rounds(option, count, extent)]
        distances = [_distance(norm, torch.stack([sums[norm] for sums in rounds]).sum(0)) for norm in rounds[0]]
        return sum(distances) / len(distances) if distances else math.inf

    def _rounds(self, option: Option, count: int, extent: str) -> list[tuple[list[Tensor], dict[nn.Module, Tensor]]]:
        found = []
        for start, end in pairwise((0, *ROUNDS)):
            if start < min(count, len(self.sample)):
                if (option, start, extent) not in self._passes:
                    self._passes[option, start, extent] = self._batch.halved_until_done(
                        partial(self._run, option, slice(start, end), extent)
                    )
                found.append(self._passes[option, start, extent])
        return found

    @torch.no_grad()
    def _run(self, option: Option, rows: slice, extent: str) -> tuple[list[Tensor], dict[nn.Module, Tensor]]:
        """The logits of each batch, and the summed moments of each BatchNorm's inputs."""
        runner = self._runner(option)
        logits: list[Tensor] = []
        sums: dict[nn.Module, Tensor] = {}

        def add_moments(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if _has_statistics(module):
                sums[module] = sums.get(module, 0) + _moments(inputs[0])
                if extent != "whole":
                    raise _FirstBatchNormReached

        examples = self.sample.subset(torch.arange(len(self.sample))[rows]).prepared(option.preprocess)
        with hooked(runner.model, add_moments):
            for x in examples.batches(self._batch.examples, self._device):
                inputs = _randomly_cropped(x, option.preprocess) if extent == "first, cropped" else x
                with blaming_input(x), suppress(_FirstBatchNormReached):
                    logits.append(runner.logits(inputs).cpu())
        return logits, sums

    def _runner(self, option: Option) -> Runner:
        if option.network not in self._runners:
            candidate = self.candidates[option.network]
            runner = Runner(candidate.model, self._example(option), len(self.data.class_names), candidate.fixed_weights)
            runner.try_channels_last()
            self.orders = usual_orders(self.data, runner.classes, *self._stated)
            self._runners[option.network] = runner
        return self._runners[option.network]

    def _example(self, option: Option) -> Batch:
        examples = self.sample.prepared(option.preprocess)
        return examples.read(examples.by_length(torch.arange(min(2, len(examples)))), self._device)


def average_class_accuracy(predicted: Tensor, labels: Tensor) -> float:
    """Each class counts alike, so that always naming the commonest one counts as chance."""
    return float((labels.bincount((predicted == labels).double()) / labels.bincount()).nanmean())


def lead(losses: Tensor, rival: Tensor) -> float:
    """By how many standard errors the first losses are below the rival's, example by example."""
    gaps = rival - losses
    return float(gaps.mean() / (gaps.std() / math.sqrt(len(gaps))).clamp_min(1e-12))


def _has_statistics(module: nn.Module) -> bool:
    return isinstance(module, BATCH_NORMS) and module.running_var is not None


def _moments(inputs: Tensor) -> Tensor:
    """(3, units): the number of examples, times 1, each unit's mean, and its mean square."""
    mean, variance = torch.batch_norm_update_stats(inputs, None, None, 0)
    return len(inputs) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()]).double()


def _distance(norm: Any, sums: Tensor) -> float:
    _, mean, mean_square = sums / sums[0]
    trained_deviation = (norm.running_var + norm.eps).sqrt()
    deviation = ((mean_square - mean.square()).clamp_min(0) + norm.eps).sqrt()
    shift = (mean - norm.running_mean) / trained_deviation
    stretch = (deviation / trained_deviation).log()
    return float((shift.square() + stretch.square()).mean().sqrt().nan_to_num(1e9))


def _randomly_cropped(x: Batch, preprocess: Preprocess) -> Batch:
    """The usual augmentation of small images: a black margin of an eighth of the side, and a crop anywhere in it."""
    if x.values.ndim != 4:
        return x
    height, width = x.values.shape[2:]
    margin = min(height, width) // 8
    black = preprocess.normalize(torch.zeros_like(x.values[:1, :, :1, :1]))
    padded = functional.pad(x.values - black, (margin,) * 4) + black
    corners = torch.randint(2 * margin + 1, (len(x), 2), generator=torch.Generator().manual_seed(0)).tolist()
    crops = [
        image[:, top : top + height, left : left + width] for image, (top, left) in zip(padded, corners, strict=True)
    ]
    return x.with_values(torch.stack(crops))
