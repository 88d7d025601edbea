"""The self-check: how well stand-ins order pilot models whose accuracy on real examples is known."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vprobe.data.split import Split
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.learners import Learner
from vprobe.standins.making import MOST_FEATURES, Maker, StandIns
from vprobe.standins.pilots import pilots
from vprobe.standins.pool import shrunk
from vprobe.standins.scoring import Tally

FEWEST_EXAMPLES, MOST_EXAMPLES, MOST_CLASSES, STAND_INS = 150, 4000, 100, 2000
# Pilots whose real difference is under this many standard errors have no known order.
CLEAR_DIFFERENCE = 1.5
FEWEST_PAIRS = 10
LEAST_TAU, MOST_ERROR, MOST_ERROR_AMONG_EQUALS = 0.6, 0.2, 0.03
# The advice on holding out examples is to tell apart models that differ by this much.
RESOLUTION = 0.02


@dataclass
class _Half:
    """Pilots that were trained on the maker's examples, and how they do on the other half."""

    maker: Maker
    pilots: list[Learner]
    truth: list[Tally]
    real_logits: list[Tensor]


class SelfCheck:
    """Pilots are trained on each half of a bounded sample. The other half, with all copies of it, is their truth."""

    def __init__(self, maker: Maker) -> None:
        labels, groups = maker.sample.labels, maker.pool.groups
        largest = labels.bincount().argsort(descending=True, stable=True)[:MOST_CLASSES]
        chosen = torch.isin(labels, largest).nonzero()[:MOST_EXAMPLES, 0]
        sides = torch.randperm(int(groups.max()) + 1, generator=generator_for("halves"))[groups[chosen]] % 2
        self.examples = len(groups[chosen].unique())
        self._classes = labels[chosen].unique()
        first, second = chosen[sides == 0], chosen[sides == 1]
        pairs = [(first, second), (second, first)] if self.examples >= FEWEST_EXAMPLES else []
        with seeded("pilots"), one_thread():
            self._halves = [self._half(maker, *pair) for pair in track(pairs, "training pilots", len(pairs))]

    def of(self, make: Callable[[Maker], StandIns]) -> dict[str, Check]:
        """For each metric, the check of the stand-ins that `make` gives for a half."""
        if not self._halves:
            return dict.fromkeys(METRICS, Check(False, examples=self.examples))
        estimated = []
        confidence_errors: list[float] = []
        for half in self._halves:
            made = make(half.maker)
            with one_thread():
                logits = _logits(half.pilots, half.maker, made.split)
                estimated.append(self._tallies(logits, made.split, made.labels))
                confidence_errors += _confidence_errors(half, logits, estimated[-1])
        confidence_error = statistics.median(confidence_errors)
        return {
            metric: replace(self._judged(metric, estimated), confidence_error=confidence_error) for metric in METRICS
        }

    def _half(self, whole: Maker, seen: Tensor, held_out: Tensor) -> _Half:
        maker = whole.part(seen)
        shape = shrunk(maker.pool.read(torch.arange(1)).values).shape[1:]
        image_shape = shape if maker.pool.kind == "images" and shape.numel() <= MOST_FEATURES else None
        labels = torch.searchsorted(self._classes, maker.sample.labels)
        trained = list(pilots(maker.features(maker.sample), labels, len(self._classes), image_shape))
        real = whole.sample.subset(held_out)
        logits = _logits(trained, maker, real)
        return _Half(maker, trained, self._tallies(logits, real, real.labels), logits)

    def _tallies(self, logits: list[Tensor], split: Split, labels: Tensor) -> list[Tally]:
        classes = int(max(self._classes.max(), split.labels.max())) + 1
        return [Tally.of(self._classes[own.argmax(1)], labels, classes) for own in logits]

    def _judged(self, metric: str, estimated: list[list[Tally]]) -> Check:
        agreements, errors = [], []
        for half, tallies in zip(self._halves, estimated, strict=True):
            found, real = (torch.tensor([tally.metrics()[metric] for tally in each]) for each in (tallies, half.truth))
            is_ahead = _clearly_ahead(real, torch.stack([tally.pseudo_values()[metric] for tally in half.truth]))
            agreements += (found[:, None] - found)[is_ahead].sign().tolist()
            errors.append(found - real)
        error = torch.cat(errors)
        size = float(error.abs().mean())
        tau = sum(agreements) / len(agreements) if len(agreements) >= FEWEST_PAIRS else None
        passed = size <= MOST_ERROR_AMONG_EQUALS if tau is None else tau >= LEAST_TAU and size <= MOST_ERROR
        return Check(
            passed,
            tau,
            accuracy_error=size,
            bias=float(error.mean()),
            pilots=len(error),
            examples=self.examples,
            hold_out=self._examples_to_hold_out(),
            spread=float(error.std()),
            best_pilot=max(tally.metrics()[metric] for half in self._halves for tally in half.truth),
        )

    def _examples_to_hold_out(self) -> int:
        """From how often the best pilots differ, since two models are compared on the same examples."""
        hits = torch.stack([tally.hits for tally in self._halves[0].truth])
        best = hits[hits.mean(1).topk(4).indices]
        disagreement = max(RESOLUTION, float((best[0] != best[1:]).double().mean()))
        return 100 * math.ceil(disagreement * (1.96 / RESOLUTION) ** 2 / 100)


def _logits(trained: list[Learner], maker: Maker, split: Split) -> list[Tensor]:
    x = maker.features(split)
    return [pilot(x).clamp_min(1e-15).log() for pilot in trained]


def _confidence_errors(half: _Half, logits: list[Tensor], tallies: list[Tally]) -> Iterator[float]:
    """How far each pilot's confidence on real examples is from its accuracy, at a temperature from stand-ins."""
    for own, tally, real, truth in zip(logits, tallies, half.real_logits, half.truth, strict=True):
        yield abs(confidence(real, matching_temperature(own, tally.hits)) - truth.metrics()["accuracy"])


def _clearly_ahead(values: Tensor, pseudo_values: Tensor) -> Tensor:
    """(pilots, pilots): whether the row's pilot is ahead of the column's by more than chance."""
    errors = (pseudo_values[:, None] - pseudo_values).std(2) / math.sqrt(pseudo_values.shape[1])
    return values[:, None] - values > CLEAR_DIFFERENCE * errors
