"""The self-check: how well stand-ins order pilot models whose accuracy on real examples is known."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vprobe.data.examples import Examples, place_in_class
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.learners import Learner, pilots
from vprobe.standins.making import StandIns
from vprobe.standins.pool import Pool
from vprobe.standins.scoring import Tally

FEWEST_EXAMPLES, MOST_CHECKED, MOST_CLASSES, STAND_INS = 150, 4000, 100, 2000
# Pilots whose real difference is under this many standard errors have no known order.
CLEAR_DIFFERENCE = 1.5
FEWEST_PAIRS = 10
LEAST_TAU, MOST_ERROR, MOST_ERROR_AMONG_EQUALS = 0.6, 0.2, 0.03
# The advice on holding out examples is to tell apart models that differ by this much.
RESOLUTION = 0.02
# An interval cannot hold a larger loss on new groups than this, since each model loses another share of it.
MOST_GROUP_COST = 0.05


@dataclass
class _Half:
    """Pilots that were trained on a pool's examples, and how they do on the other half.

    `group_costs` is how much better each does on unseen examples of the groups that it knows.
    """

    pool: Pool
    pilots: list[Learner]
    truth: list[Tally]
    real_logits: list[Tensor]
    group_costs: Tensor


class SelfCheck:
    """Pilots are trained on each half of a sample. The other half is their truth. A group stays in one half."""

    def __init__(self, pool: Pool, seed: int) -> None:
        labels, groups = pool.labels, pool.groups
        largest = labels.bincount().argsort(descending=True, stable=True)[:MOST_CLASSES]
        chosen = torch.isin(labels, largest).nonzero()[:MOST_CHECKED, 0]
        sides = torch.randperm(int(groups.max()) + 1, generator=generator_for("halves", seed))[groups[chosen]] % 2
        self.examples = len(groups[chosen].unique())
        self._has_groups = pool.sample.groups is not None
        self._classes = labels[chosen].unique()
        first, second = chosen[sides == 0], chosen[sides == 1]
        pairs = [(first, second), (second, first)] if self.examples >= FEWEST_EXAMPLES else []
        with seeded("pilots", seed), one_thread():
            self._halves = [self._half(pool, *pair) for pair in track(pairs, "training pilots", len(pairs))]

    def of(self, make: Callable[[Pool], StandIns]) -> dict[str, Check]:
        """For each metric, the check of the stand-ins that `make` gives for a half."""
        if not self._halves:
            obstacle = f"stand-ins cannot imitate a new group, and {self.examples} groups are too few to tell the cost"
            check = Check(False, examples=self.examples, obstacle=obstacle if self._has_groups else None)
            return dict.fromkeys(METRICS, check)
        estimated = []
        confidence_errors: list[float] = []
        for half in self._halves:
            made = make(half.pool)
            with one_thread():
                logits = _logits(half.pilots, half.pool, made.examples)
                estimated.append(self._tallies(logits, made.examples, made.labels))
                confidence_errors += _confidence_errors(half, logits, estimated[-1])
        confidence_error = statistics.median(confidence_errors)
        checks = {metric: self._with_group_cost(self._judged(metric, estimated)) for metric in METRICS}
        return {metric: replace(check, confidence_error=confidence_error) for metric, check in checks.items()}

    def _with_group_cost(self, check: Check) -> Check:
        """The check with what new groups cost the pilots that lose most by them."""
        cost = float(torch.stack([half.group_costs for half in self._halves]).mean(0).quantile(0.9).clamp_min(0))
        if cost <= MOST_GROUP_COST:
            return replace(check, group_cost=cost)
        obstacle = f"stand-ins cannot imitate a new group, and small pilot models lose {100 * cost:.0f} points on those"
        return replace(check, passed=False, group_cost=cost, obstacle=obstacle)

    def _half(self, whole: Pool, seen: Tensor, held_out: Tensor) -> _Half:
        is_relative = (place_in_class(whole.groups[seen]) % 4 == 1) & self._has_groups
        pool = whole.part(seen[~is_relative])
        labels = torch.searchsorted(self._classes, pool.labels)
        trained = list(pilots(pool.features(pool.sample.inputs), labels, len(self._classes), pool.image_shape))
        real = whole.sample.take(held_out)
        logits = _logits(trained, pool, real)
        truth = self._tallies(logits, real, real.labels)
        relatives = whole.sample.take(seen[is_relative])
        known = self._tallies(_logits(trained, pool, relatives), relatives, relatives.labels) if relatives else truth
        costs = [one.hits.mean() - other.hits.mean() for one, other in zip(known, truth, strict=True)]
        return _Half(pool, trained, truth, logits, torch.stack(costs))

    def _tallies(self, logits: list[Tensor], examples: Examples, labels: Tensor) -> list[Tally]:
        classes = int(max(self._classes.max(), examples.labels.max())) + 1
        return [Tally.of(self._classes[own.argmax(1)], labels, classes, examples.groups) for own in logits]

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
        """How many examples would tell models apart, by how often the best pilots differ."""
        hits = torch.stack([tally.hits for tally in self._halves[0].truth])
        best = hits[hits.mean(1).topk(4).indices]
        disagreement = max(RESOLUTION, float((best[0] != best[1:]).double().mean()))
        return 100 * math.ceil(disagreement * (1.96 / RESOLUTION) ** 2 / 100)


def _logits(trained: list[Learner], pool: Pool, examples: Examples) -> list[Tensor]:
    x = pool.features(examples.inputs)
    return [pilot(x).clamp_min(1e-15).log() for pilot in trained]


def _confidence_errors(half: _Half, logits: list[Tensor], tallies: list[Tally]) -> Iterator[float]:
    """How far each pilot's confidence on real examples is from its accuracy, at a temperature from stand-ins."""
    for own, tally, real, truth in zip(logits, tallies, half.real_logits, half.truth, strict=True):
        yield abs(confidence(real, matching_temperature(own, tally.hits)) - truth.metrics()["accuracy"])


def _clearly_ahead(values: Tensor, pseudo_values: Tensor) -> Tensor:
    """For each pair of pilots, whether the row's pilot is ahead of the column's by more than chance."""
    errors = (pseudo_values[:, None] - pseudo_values).std(2) / math.sqrt(pseudo_values.shape[1])
    return values[:, None] - values > CLEAR_DIFFERENCE * errors
