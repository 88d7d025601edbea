"""Evidence from fitting a model again on folds of its training set, within a limit of time."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vprobe.assessment.evidence import Evidence
from vprobe.errors import NotApplicable
from vprobe.groups.grouping import Grouping
from vprobe.models.model import Model
from vprobe.models.refitting import Refit
from vprobe.notes import Note
from vprobe.records.assessment import CROSS_VALIDATION
from vprobe.records.check import Check
from vprobe.runtime.progress import stage, track
from vprobe.runtime.randomness import derive_seed
from vprobe.standins.neighbours import firsts_of, numbered

FOLDS, FEWEST_FOLDS = 5, 2
# The first fit takes at most so many rows. Each next one takes GROWTH times as many, and about SLOWING times as long.
FIRST_ROWS, GROWTH, SLOWING = 5000, 4, 8
# Other processes take seconds to start, so only fits that take longer than this are sent to them.
SLOW_SECONDS = 3
ROWS_COMPARED = 120
# A refit is another model if its probabilities are this many times as far from the model's as from other refits'.
UNLIKE, LEAST_DISTANCE = 2, 0.02
MOST_UNTAUGHT = 0.1


class _Answers(NamedTuple):
    """One fold's model: its logits for its held-out examples, and its probabilities for the ones that are compared."""

    held_out: Tensor
    logits: Tensor
    compared: Tensor


class CrossValidation:
    """Folds that keep each group together, and have about the same shares of the classes."""

    def __init__(self, model: Model, refit: Refit, grouping: Grouping, seed: int) -> None:
        self._model, self._refit, self._train, self._seed = model, refit, grouping.train, seed
        self._is_judged = grouping.is_judged()
        labels, groups = self._train.labels, self._train.groups
        self._groups = torch.arange(len(labels)) if groups is None else numbered(groups)
        by_class = labels[firsts_of(self._groups)].argsort(stable=True)
        self._folds = (by_class.argsort() % FOLDS)[self._groups]
        self._compared = torch.arange(min(ROWS_COMPARED, len(labels)))
        self._rows = len(labels)

    def evidence(self, seconds: float, most_rows: int, train_size: int) -> Evidence:
        """Each example's answer by the model that did not see it. `train_size` is that of the user's own fit."""
        answers = self._within(seconds, min(most_rows, len(self._train)))
        share = sum(len(self._seen(fold)) for fold in range(len(answers))) / len(answers) / train_size
        self._refuse_another_model(answers, share)
        positions, order = torch.cat([each.held_out for each in answers]).sort()
        logits, judged = torch.cat([each.logits for each in answers])[order], self._train.take(positions)
        notes: tuple[Note, ...] = ()
        if self._rows < len(self._train) or len(answers) < len(self._folds.unique()):
            done = f"{len(answers)} of {FOLDS} folds, each fitted on {share:.0%} of the training set"
            notes = (Note("fewer_folds", f"to save time, cross-validation took {done}. See --time-limit and --quick"),)
        check, groups, candidates = Check(True, examples=len(judged)), self._groups[positions], self._refit.candidates
        return Evidence(CROSS_VALIDATION, logits, judged.labels, groups, check, judged.rows, share, candidates, notes)

    def _within(self, seconds: float, most_rows: int) -> list[_Answers]:
        """The answers of as many folds, on as many rows, as there is time for."""
        from joblib import cpu_count

        deadline = time.monotonic() + seconds
        steps = max(0, math.ceil(math.log(most_rows / FIRST_ROWS, GROWTH)))
        for step in reversed(range(steps + 1)):
            self._rows = math.ceil(most_rows / GROWTH**step)
            started, cpu_started = time.monotonic(), time.process_time()
            with stage(f"cross-validation: the first fold, on {self._rows:,} rows"):
                first = self._answers(0, self._job(0)())
            taken = max(1e-6, time.monotonic() - started)
            if FEWEST_FOLDS * SLOWING * taken > deadline - time.monotonic():
                break
        cores_used = max(1, round((time.process_time() - cpu_started) / taken))
        workers = max(1, cpu_count() // cores_used) if self._refit.may_be_sent and taken > SLOW_SECONDS else 1
        affordable = 1 + workers * ((deadline - time.monotonic()) // taken)
        others = range(1, int(min(len(self._folds.unique()), max(FEWEST_FOLDS, affordable))))
        fitted = _run([self._job(fold) for fold in others], min(workers, len(others)))
        return [first, *map(self._answers, others, fitted)]

    def _seen(self, fold: int) -> Tensor:
        """The examples that a fold's model is fitted on. It gets one of each class that they would lack."""
        labels = self._train.labels
        is_seen = (self._folds != fold) & (torch.arange(len(labels)) < self._rows)
        firsts = firsts_of(labels)
        is_seen[firsts[self._untaught(fold)[labels[firsts]]]] = True
        return is_seen.nonzero()[:, 0]

    def _untaught(self, fold: int) -> Tensor:
        """Whether the other folds lack each class."""
        return (
            self._train.labels[: self._rows][self._folds[: self._rows] != fold].bincount(minlength=self._model.classes)
            == 0
        )

    def _job(self, fold: int) -> Callable[[], Any]:
        labels = self._train.labels[self._folds == fold]
        if self._untaught(fold)[labels].sum() > MOST_UNTAUGHT * len(self._train) / FOLDS + 1:
            raise NotApplicable("too many classes have only one example, or one group, to be both learned and tested")
        return self._refit.job(self._train.take(self._seen(fold)), derive_seed("fold", fold, self._seed) // 2)

    def _answers(self, fold: int, fitted: Any) -> _Answers:
        """A fold's answers. A class that only its own examples have is ruled out, as it would be without them."""
        held_out = ((self._folds == fold) & self._is_judged).nonzero()[: self._rows, 0]
        logits = self._refit.model_of(fitted).logits(self._train.inputs.take(torch.cat([held_out, self._compared])))
        if logits.shape[1] != self._model.classes:
            raise NotApplicable(f"it has {self._model.classes} classes, and a refit on this data has {logits.shape[1]}")
        own, compared = logits.split([len(held_out), len(self._compared)])
        return _Answers(held_out, own.masked_fill(self._untaught(fold), float(logits.min()) - 1), compared.softmax(1))

    def _refuse_another_model(self, answers: list[_Answers], share: float) -> None:
        """Refuse refits that differ from the model far more than from each other, on examples that both have seen."""
        own = self._model.logits(self._train.inputs.take(self._compared)).softmax(1)
        seen = [self._folds[self._compared] != fold for fold in range(len(answers))]
        refits = [(each.compared, is_seen) for each, is_seen in zip(answers, seen, strict=True)]
        to_model = torch.cat([_distances(one, own)[is_seen] for one, is_seen in refits]).mean()
        pairs = combinations(refits, 2)
        among = torch.cat([_distances(one, other)[first & second] for (one, first), (other, second) in pairs]).mean()
        if to_model > UNLIKE * among + LEAST_DISTANCE / share:
            raise NotApplicable(
                "a refit is another model, so this one may have had sample weights, an evaluation set or other data"
            )


def _distances(one: Tensor, other: Tensor) -> Tensor:
    """The total variation between two models' probabilities, for each input."""
    return (one - other).abs().sum(1) / 2


def _run(jobs: list[Callable[[], Any]], workers: int) -> Iterable[Any]:
    """What each job returns. Jobs that cannot be sent to other processes, as with the user's own classes, run here."""
    from joblib import Parallel, delayed

    if workers > 1:
        with suppress(Exception):
            results = Parallel(workers, return_as="generator")(delayed(job)() for job in jobs)
            return list(track(results, "cross-validation: the other folds", len(jobs)))
    return (job() for job in track(jobs, "cross-validation: the other folds", len(jobs)))
