"""Ways to run a checkpoint compete on a growing sample of the training data.

The judge is the loss after the logits are brought to one size. The plain loss would reward larger inputs, since they
make a model surer of the examples that it already fits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.checkpoints.recognition import Candidate
from vprobe.data.images import MixedSizes
from vprobe.data.numbering import Numbering, numberings
from vprobe.data.preprocess import NORMALIZATIONS, Preprocess
from vprobe.data.split import Data
from vprobe.errors import InputError
from vprobe.models.runner import Runner, WrongInput, blaming_input

ROUNDS = (32, 96, 384)
LOGIT_SIZE = 4.0
# A lead is clear at this many standard errors, and matters from this share of the loss.
CLEAR, MATTERS, MATTERS_IF_UNUSUAL = 3.0, 0.02, 0.2


@dataclass(frozen=True)
class Option:
    """A place in the list of candidates, and a preprocessing. An `unusual` one must win clearly, or not at all."""

    candidate: int
    preprocess: Preprocess
    unusual: bool = False

    @property
    def is_handicapped(self) -> bool:
        """Raw bytes are always unusual."""
        return self.unusual or (self.preprocess.mean, self.preprocess.std) == NORMALIZATIONS["bytes"]


class Race:
    """`classes` is the stated order of the classes; with `insist`, it must fit. `close` are the last runners-up."""

    def __init__(
        self, candidates: list[Candidate], data: Data, device: torch.device, classes: Sequence[str], insist: bool
    ) -> None:
        self.candidates, self.data, self.device, self._stated = candidates, data, device, (classes, insist)
        self.order = torch.randperm(len(data.train), generator=torch.Generator().manual_seed(0))
        self.runners: dict[int, Runner] = {}
        self.numberings: list[Numbering] = []
        self.close: list[Option] = []
        self.first_mismatches: dict[tuple[int, Preprocess, int], float] = {}
        self._logits: dict[tuple[int, Preprocess], Tensor] = {}

    def best(self, options: Sequence[Option], rounds: Sequence[int] = ROUNDS) -> Option:
        """Options drop out when they are clearly behind. Of equals, the earliest wins."""
        distinct: dict[tuple[int, Preprocess], Option] = {}
        for option in options:
            distinct.setdefault((option.candidate, option.preprocess), option)
        alive = list(distinct.values())
        for count in rounds:
            losses = self._losses_of_those_that_run(alive, count if len(alive) > 1 else 2)
            leader, *others = sorted(losses, key=lambda option: float(f"{losses[option].mean():.4g}"))
            margin = MATTERS_IF_UNUSUAL if leader.is_handicapped else MATTERS
            close = [option for option in others if not _is_behind(losses[option], losses[leader], margin)]
            leader = next((option for option in (leader, *close) if not option.is_handicapped), leader)
            rivals = (option for option in sorted(losses, key=lambda o: float(losses[o].mean())) if option != leader)
            self.close = [
                o for o in rivals if not _is_behind(losses[o], losses[leader], MATTERS) and self._differ(o, leader)
            ]
            alive = [leader, *self.close[: 5 if count < ROUNDS[-1] else 2]]
            if len(alive) == 1 or count >= len(self.order):
                break
        return alive[0]

    def defended(self, options: Sequence[Option], first_round: int = ROUNDS[1]) -> Option:
        """The first option wins unless another stays ahead of it, round after round.

        This costs little, and where there is a likeliest option it does not follow the noise of a weak model.
        """
        favourite, *rivals = dict.fromkeys(options)
        self.logits(favourite, min(first_round, ROUNDS[0]))
        ahead = self._close_to(favourite, rivals, min(first_round, ROUNDS[0]))
        for count in sorted({first_round, max(first_round, ROUNDS[1]), ROUNDS[-1]}):
            ahead = [rival for rival in ahead if self._leads(rival, favourite, count)]
        if ahead:
            return self.best([favourite, *ahead], ROUNDS[-1:])
        self.close = self._close_to(favourite, [rival for rival in rivals if self.has_run(rival)], None)
        return favourite

    def _close_to(self, option: Option, rivals: list[Option], count: int | None) -> list[Option]:
        """The rivals that are not clearly behind on `count` examples, or on as many as they have run on."""
        close = []
        for rival in rivals:
            losses = self._losses_of_those_that_run([option, rival], count or self.examples_seen(rival))
            is_level = len(losses) == 2 and not _is_behind(losses[rival], losses[option], MATTERS)
            close += [rival] if is_level and self._differ(rival, option) else []
        return close

    def _leads(self, rival: Option, favourite: Option, count: int) -> bool:
        """On a few examples any lead counts. Then it takes one standard error, and in the last round two."""
        losses = self._losses_of_those_that_run([favourite, rival], count)
        if len(losses) < 2:
            return rival in losses
        margin = MATTERS_IF_UNUSUAL if rival.is_handicapped else MATTERS
        return _is_behind(losses[favourite], losses[rival], margin, clear=sum(count >= size for size in ROUNDS[1:]))

    def without_twins(self, options: list[Option]) -> list[Option]:
        """Leave out an option where an earlier network, which has so far given the same logits, has it too."""
        twins = {
            (first, second)
            for (first, shape), (second, other) in permutations(self._logits, 2)
            if first < second and shape == other and not self._differ(Option(first, shape), Option(second, shape))
        }
        return [
            option
            for option in options
            if not any(
                second == option.candidate and Option(first, option.preprocess) in options for first, second in twins
            )
        ]

    def runner(self, option: Option) -> Runner:
        """The option's network, which is set up once."""
        if option.candidate not in self.runners:
            split, candidate = self.data.train.prepared(option.preprocess), self.candidates[option.candidate]
            example = split.read(split.by_length(self.order[:2]), self.device)
            runner = Runner(candidate.model, example, len(self.data.class_names), candidate.fixed_weights)
            self.runners[option.candidate] = runner
            if option.candidate == 0:  # The less likely networks seldom run on enough examples to repay it.
                runner.try_channels_last()
            self.numberings = numberings(self.data, runner.classes, *self._stated)
        return self.runners[option.candidate]

    @torch.no_grad()
    def logits(self, option: Option, count: int) -> Tensor:
        """Those of the sample's first `count` examples, centred."""
        key, split = (option.candidate, option.preprocess), self.data.train.prepared(option.preprocess)
        runner = self.runner(option)
        known = self._logits.get(key, torch.empty(0, runner.classes))
        wanted, parts = self.order[len(known) : count], []
        if len(wanted):
            order = split.length_order(wanted)
            for x in split.subset(wanted[order]).batches(32, self.device):
                with blaming_input(x):
                    parts.append(runner.logits(x).cpu())
            found = torch.cat(parts)[order.argsort()]
            self._logits[key] = known = torch.cat([known, found - found.mean(1, keepdim=True)])
        return known[:count]

    def labels(self, numbering: Numbering, count: int) -> Tensor:
        """The outputs that the sample's first `count` examples should get; -1 for those that are left out."""
        return torch.tensor(numbering.outputs)[self.data.train.labels[self.order[:count]]]

    def numbering(self, option: Option, count: int) -> Numbering:
        """The first of the usual orders, unless another is clearly better."""
        first, *others = self.numberings
        losses = {numbering: self._losses(option, count, numbering) for numbering in self.numberings if others}
        better = [other for other in others if _is_behind(losses[first], losses[other], MATTERS, clear=2)]
        return min(better, key=lambda other: float(losses[other].mean()), default=first)

    def predictions_and_labels(self, option: Option, count: int) -> tuple[Tensor, Tensor]:
        """For those of the sample's first `count` examples that are not left out."""
        predicted, labels = self.logits(option, count).argmax(1), self.labels(self.numbering(option, count), count)
        return predicted[labels >= 0], labels[labels >= 0]

    def accuracy(self, option: Option, count: int) -> float:
        """On the sample's first `count` examples."""
        predicted, labels = self.predictions_and_labels(option, count)
        return float((predicted == labels).double().mean())

    def has_run(self, option: Option) -> bool:
        """False too where the network does not take its inputs."""
        return (option.candidate, option.preprocess) in self._logits

    def examples_seen(self, option: Option) -> int:
        """How many examples it has run on."""
        return len(self._logits[option.candidate, option.preprocess])

    def _losses_of_those_that_run(self, options: list[Option], count: int) -> dict[Option, Tensor]:
        losses: dict[Option, Tensor] = {}
        errors: list[InputError] = []
        for option in options:
            try:
                self.logits(option, count)
                losses[option] = self._losses(option, count, self.numbering(option, count))
            except (WrongInput, MixedSizes) as error:
                errors.append(error)
        if not losses:
            raise errors[0]
        return losses

    def _losses(self, option: Option, count: int, numbering: Numbering) -> Tensor:
        logits = self.logits(option, count).double()
        scaled = logits * (LOGIT_SIZE / logits.square().mean().sqrt().clamp_min(1e-30))
        losses = functional.cross_entropy(scaled, self.labels(numbering, count), reduction="none", ignore_index=-1)
        return losses.nan_to_num(1e6, 1e6)

    def _differ(self, first: Option, second: Option) -> bool:
        count = min(map(self.examples_seen, (first, second)))
        return not torch.allclose(self.logits(first, count), self.logits(second, count), rtol=1e-4, atol=1e-4)


def _is_behind(losses: Tensor, leading: Tensor, margin: float, clear: float = CLEAR) -> bool:
    gaps = losses - leading
    return bool(gaps.mean() > max(clear * gaps.std() / math.sqrt(len(gaps)), margin * leading.mean()))
