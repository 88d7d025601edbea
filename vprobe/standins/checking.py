"""The self-check: how well stand-ins score pilot models whose accuracy on real examples is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from vprobe.data.examples import place_in_class
from vprobe.errors import NotApplicable
from vprobe.inputs.base import Inputs
from vprobe.records.check import Check, Pilots
from vprobe.records.estimate import METRICS
from vprobe.runtime.hardware import one_thread, side_by_side
from vprobe.runtime.heap import release_freed_memory
from vprobe.runtime.progress import stage, track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.calibration import confidence, matching_temperature
from vprobe.standins.judging import Truth, best_recipe, scores_of
from vprobe.standins.learners import Learner
from vprobe.standins.making import StandIns
from vprobe.standins.pool import Pool
from vprobe.standins.scoring import Tally

FEWEST_EXAMPLES, MOST_CLASSES = 150, 100
# The examples form so many folds. From so many examples on, the pool says how many folds hold out enough.
FOLDS, MANY = 5, 1500
# An interval cannot hold a larger loss on new groups than this, since each model loses another share of it.
MOST_GROUP_COST = 0.05


@dataclass(frozen=True)
class Verdict:
    """The chosen recipe, with its check in each metric and its pilots' accuracies. `tried` has each recipe's check."""

    recipe: str
    checks: dict[str, Check]
    pilots: Pilots | None = None
    tried: dict[str, Check] = field(default_factory=dict)


@dataclass(frozen=True)
class _Fold:
    """Pilots by family, with masks of the examples that they learned, that judge them, and that are of known groups."""

    pilots: list[list[Learner]]
    is_seen: Tensor
    is_held_out: Tensor
    is_relative: Tensor

    def logits(self, features: list[Tensor]) -> Tensor:
        """The logits as (pilots, inputs, classes), from the features that each family sees."""
        answers = [pilot(x) for family, x in zip(self.pilots, features, strict=True) for pilot in family]
        return torch.stack(answers).clamp_min(1e-15).log()

    def logits_of_unseen(self, features: list[Tensor]) -> Tensor:
        """The logits of all examples, with 0 for those that the pilots learned, which judge nothing."""
        unseen = self.logits([x[~self.is_seen] for x in features])
        logits = unseen.new_zeros(len(unseen), len(self.is_seen), unseen.shape[2])
        logits[:, ~self.is_seen] = unseen
        return logits


class SelfCheck:
    """Pilots that are cross-validated on `pool`, a sample of the largest classes. A group stays in one fold."""

    def __init__(self, whole: Pool, seed: int) -> None:
        largest = whole.labels.bincount().argsort(descending=True, stable=True)[:MOST_CLASSES]
        chosen = torch.isin(whole.labels, largest).nonzero()[: whole.most_checked, 0]
        self.pool = whole if len(chosen) == len(whole) else whole.part(chosen)
        self._classes = self.pool.labels.unique()
        self._examples = len(self.pool.groups.unique())
        self._kind, self._seed = whole.kind, seed

    def why_impossible(self) -> Check | None:
        """A failed check, where the distinct examples are too few for one, or the pilots cannot be had."""
        if self._examples < FEWEST_EXAMPLES:
            obstacle = (
                f"stand-ins cannot imitate a new group, and {self._examples} groups are too few to measure how much "
                "that matters"
            )
            return Check(False, examples=self._examples, obstacle=None if self.pool.sample.groups is None else obstacle)
        try:
            self._families = self.pool.pilot_families()
        except NotApplicable as reason:
            return Check(False, examples=self._examples, obstacle=str(reason))
        return None

    def verdict(self, make: Callable[[Pool, str], StandIns], recipes: Sequence[str]) -> Verdict:
        """Choose among recipes. The check judges each fold by what the others choose, so that luck cannot pass it."""
        self._train()
        parts = dict.fromkeys(part for recipe in recipes for part in recipe.split(","))
        scores = {part: self._scores(make(self.pool, part)) for part in track(parts, "trying stand-ins", len(parts))}
        folds = list(range(len(self._folds)))
        unflattered = []
        for fold in folds:
            others = [other for other in folds if other != fold]
            choice = best_recipe(recipes, {part: scores[part][others].mean(0) for part in scores}, self._truth(others))
            unflattered.append(scores_of(choice, scores)[fold])
        truth, means = self._truth(folds), {part: scores[part].mean(0) for part in scores}
        recipe = best_recipe(recipes, means, truth)
        checks = {metric: self._completed(truth.check(torch.stack(unflattered).mean(0), metric)) for metric in METRICS}
        tried = {each: truth.check(scores_of(each, means), "accuracy") for each in (*parts, recipe)}
        return Verdict(recipe, checks, truth.pilots(scores_of(recipe, means), self._examples), tried)

    def _train(self) -> None:
        groups = self.pool.groups.unique(return_inverse=True)[1]
        count, out_of = (FOLDS, FOLDS) if self._examples < MANY else self.pool.folds_of_many
        folds = torch.randperm(self._examples, generator=generator_for("folds", self._seed))[groups] % out_of
        features = self._features(self.pool.sample.inputs)
        with stage("self-check: training small models"):
            with seeded("pilots", self._seed), one_thread():
                self._folds = [self._fold(features, folds == fold) for fold in range(count)]
            # A pilot that is a network is trained as it first answers.
            self._real_logits = side_by_side(lambda fold: fold.logits_of_unseen(features), self._folds)

    def _fold(self, features: list[Tensor], is_held_out: Tensor) -> _Fold:
        is_relative = (place_in_class(self.pool.groups) % 4 == 1) & ~is_held_out & (self.pool.sample.groups is not None)
        is_seen = ~is_held_out & ~is_relative
        labels = torch.searchsorted(self._classes, self.pool.labels[is_seen])
        families = zip(self._families, features, strict=True)
        pilots = [list(family.train(x[is_seen], labels, len(self._classes))) for family, x in families]
        return _Fold(pilots, is_seen, is_held_out, is_relative)

    def _features(self, inputs: Inputs) -> list[Tensor]:
        features = [family.features(inputs) for family in self._families]
        release_freed_memory()
        return features

    def _truth(self, folds: list[int]) -> Truth:
        """How each pilot does on the examples that these folds hold out."""
        rows = torch.cat([self._folds[fold].is_held_out.nonzero()[:, 0] for fold in folds])
        logits = torch.cat([self._real_logits[fold][:, self._folds[fold].is_held_out] for fold in folds], 1)
        return Truth([self._tally(own, self.pool.labels[rows], self.pool.groups[rows]) for own in logits])

    def _tally(self, logits: Tensor, labels: Tensor, groups: Tensor | None = None) -> Tally:
        classes = max(int(self._classes.max()) + 1, labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1)
        return Tally.of(self._classes[logits.argmax(1)], labels, classes, groups)

    def _scores(self, made: StandIns) -> Tensor:
        """The pilots' scores on these stand-ins, as (folds, pilots, the columns that `Truth` judges)."""
        features, scores = self._features(made.examples.inputs), []
        answers = side_by_side(lambda fold: fold.logits(features), self._folds)
        for fold, made_logits, real_logits in zip(self._folds, answers, self._real_logits, strict=True):
            sources = made.places.repeat(made.copies)
            # A ready-made set has no sources among the examples.
            known, new = (fold.is_seen[sources], ~fold.is_seen[sources]) if made.generator else (slice(None),) * 2
            with one_thread():
                for logits, real in zip(made_logits, real_logits, strict=True):
                    tally = self._tally(logits[known], made.labels[known])
                    without_memory = float(self._tally(logits[new], made.labels[new]).hits.mean())
                    temperature = matching_temperature(logits[known], float(tally.hits.mean()), len(tally.hits))
                    sureness = confidence(real[fold.is_held_out], temperature)
                    scores.append([*(tally.metrics()[metric] for metric in METRICS), without_memory, sureness])
        return torch.tensor(scores).unflatten(0, (len(self._folds), -1))

    def _completed(self, check: Check) -> Check:
        """The check with its sizes, and with what new groups cost the pilots that lose most by them."""
        costs = [
            self._accuracies(logits, fold.is_relative) - self._accuracies(logits, fold.is_held_out)
            for fold, logits in zip(self._folds, self._real_logits, strict=True)
        ]
        cost = float(torch.stack(costs).nanmean(0).nan_to_num().quantile(0.9).clamp_min(0))
        check = replace(check, pilots=check.pilots * len(self._folds), examples=self._examples, group_cost=cost)
        if cost <= MOST_GROUP_COST:
            return replace(check, kind=self._kind)
        obstacle = (
            f"stand-ins cannot imitate a new group, and small models that vprobe trained lose {100 * cost:.0f} points "
            "on new groups"
        )
        return replace(check, passed=False, obstacle=obstacle)

    def _accuracies(self, logits: Tensor, rows: Tensor) -> Tensor:
        return (self._classes[logits[:, rows].argmax(2)] == self.pool.labels[rows]).double().mean(1)
