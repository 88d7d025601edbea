"""Pilots' scores on stand-ins, judged against their real ones. No pilot or input enters here."""

import math
from collections.abc import Mapping, Sequence
from statistics import mean

import torch
from torch import Tensor

from vprobe.records.check import Check, Pilots
from vprobe.records.estimate import METRICS
from vprobe.standins.scoring import Tally

# Pilots whose real difference is under this many standard errors have no known order.
CLEAR_DIFFERENCE = 1.5
FEWEST_PAIRS = 10
LEAST_TAU, MOST_ERROR, MOST_ERROR_AMONG_EQUALS = 0.6, 0.15, 0.03
# The advice on holding out examples is to tell apart models that differ by this much.
RESOLUTION = 0.02
# A teacher resembles the pilots, and cannot credit a better model. So the pilots' errors under it count so many times.
TEACHER_HANDICAP = 2
WITHOUT_MEMORY, CONFIDENCE = -2, -1


class Truth:
    """The pilots' real scores, from a tally for each.

    The `scores` that it judges have a row for each pilot. Their columns are the metrics on stand-ins of examples that
    the pilot learned; its accuracy on those of other examples; and its confidence on real examples, at the temperature
    that the stand-ins give it.
    """

    def __init__(self, tallies: list[Tally]) -> None:
        self._hits = torch.stack([tally.hits for tally in tallies])
        metrics, jackknives = [tally.metrics() for tally in tallies], [tally.pseudo_values() for tally in tallies]
        self._real = {name: torch.tensor([each[name] for each in metrics]) for name in METRICS}
        self._is_ahead = {
            name: _clearly_ahead(self._real[name], torch.stack([each[name] for each in jackknives])) for name in METRICS
        }

    def check(self, scores: Tensor, metric: str) -> Check:
        """How well the scores give the pilots' order and their real scores."""
        found, real = scores[:, METRICS.index(metric)], self._real[metric]
        agreements = (found[:, None] - found)[self._is_ahead[metric]].sign()
        tau = float(agreements.mean()) if len(agreements) >= FEWEST_PAIRS else None
        size = float((found - real).abs().mean())
        return Check(
            passed=size <= MOST_ERROR_AMONG_EQUALS if tau is None else tau >= LEAST_TAU and size <= MOST_ERROR,
            tau=tau,
            accuracy_error=size,
            bias=float((found - real).mean()),
            pilots=len(real),
            hold_out=self._examples_to_hold_out(),
            spread=float((found - real).std()),
            best_pilot=float(real.max()),
            confidence_error=float(self._overconfidences(scores).abs().median()),
        )

    def distortion(self, scores: Tensor) -> float:
        """How much harder or easier the stand-ins are than real examples, for pilots that never saw their sources."""
        return float((scores[:, WITHOUT_MEMORY] - self._real["accuracy"]).abs().mean())

    def pilots(self, scores: Tensor, examples: int) -> Pilots:
        """Each pilot's real accuracy, and that on the stand-ins."""
        found = scores[:, METRICS.index("accuracy")]
        overconfidence = float(self._overconfidences(scores).median())
        return Pilots(self._real["accuracy"].tolist(), found.tolist(), examples, overconfidence)

    def _overconfidences(self, scores: Tensor) -> Tensor:
        return scores[:, CONFIDENCE] - self._real["accuracy"]

    def _examples_to_hold_out(self) -> int:
        """How many examples would tell models apart, by how often the best pilots differ."""
        best = self._hits[self._real["accuracy"].topk(4).indices]
        disagreement = max(RESOLUTION, float((best[0] != best[1:]).double().mean()))
        return 100 * math.ceil(disagreement * (1.96 / RESOLUTION) ** 2 / 100)


def scores_of(recipe: str, scores: Mapping[str, Tensor]) -> Tensor:
    """A recipe's scores, from those of the parts that it mixes."""
    return torch.stack([scores[part] for part in recipe.split(",")]).mean(0)


def best_recipe(recipes: Sequence[str], scores: Mapping[str, Tensor], truth: Truth) -> str:
    """The recipe that passes, with the least error plus distortion. Rare classes count through balanced accuracy.

    On the pilots, distortion may cancel against memory. A far better model has less to gain by memory, and would lose.
    """

    def cost(recipe: str) -> tuple[int, float]:
        checks = [truth.check(scores_of(recipe, scores), metric) for metric in ("accuracy", "balanced_accuracy")]
        error = mean(check.accuracy_error or 0 for check in checks)
        distortion = mean(truth.distortion(scores[part]) for part in recipe.split(","))
        failures = sum(not check.passed for check in checks)
        return failures, (error + distortion) * (TEACHER_HANDICAP if "+" in recipe else 1)

    return min(recipes, key=cost)


def _clearly_ahead(values: Tensor, pseudo_values: Tensor) -> Tensor:
    """For each pair of pilots, whether the row's pilot is ahead of the column's by more than chance."""
    errors = (pseudo_values[:, None] - pseudo_values).std(2) / math.sqrt(pseudo_values.shape[1])
    return values[:, None] - values > CLEAR_DIFFERENCE * errors
