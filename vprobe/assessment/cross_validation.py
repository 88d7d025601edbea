"""Evidence from fitting a model again on folds of its training set, within a limit of time."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import partial
from itertools import combinations
from pickle import PicklingError
from typing import Any, NamedTuple

import joblib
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
ROWS_COMPARED = 250
# A refit is another model if its probabilities are this many times as far from the model's as from other refits'.
UNLIKE, LEAST_DISTANCE = 2, 0.02
# So it is if it gives a class more probability than the model does, on average, by this much and more than chance.
LEAST_SHIFT, STANDARD_ERRORS = 0.01, 3
MOST_UNTAUGHT = 0.1


class _Answers(NamedTuple):
    """One fold's model: how many examples it saw, its logits for those held out, and its probabilities for a few."""

    seen: int
    held_out: Tensor
    logits: Tensor
    compared: Tensor


class CrossValidation:
    """Folds that keep each group together. The groups of each class are dealt out in turn."""

    def __init__(self, model: Model, refit: Refit, grouping: Grouping, seed: int) -> None:
        self._model, self._refit, self._grouping, self._seed = model, refit, grouping, seed
        self._train = train = grouping.train
        self._groups = torch.arange(len(train)) if train.groups is None else numbered(train.groups)
        by_class = train.labels[firsts_of(self._groups)].argsort(stable=True)
        self._folds = (by_class.argsort() % FOLDS)[self._groups]
        self._count = len(self._folds.unique())
        self._compared = torch.arange(min(ROWS_COMPARED, len(train)))

    def evidence(self, seconds: float, most_rows: int, train_size: int) -> Evidence:
        """Each example's answer by the model that did not see it. `train_size` is that of the user's own fit."""
        self._refuse_unfit_data()
        rows, answers = self._within(seconds, min(most_rows, len(self._train)))
        share = statistics.mean(each.seen for each in answers) / train_size
        self._refuse_another_model(answers, share)
        positions, order = torch.cat([each.held_out for each in answers]).sort()
        done = f"{len(answers)} of {FOLDS} folds, each fitted on {share:.0%} of the training set"
        shortened = Note(
            "fewer_folds",
            f"to save time, cross-validation took {done}. For all of it, raise --time-limit or leave out --quick",
        )
        return Evidence(
            CROSS_VALIDATION,
            torch.cat([each.logits for each in answers])[order],
            self._train.labels[positions],
            self._groups[positions],
            Check(True, examples=len(positions)),
            training_share=share,
            candidates=self._refit.candidates,
            notes=(shortened,) if rows < train_size or len(answers) < self._count else (),
        )

    def _within(self, seconds: float, most_rows: int) -> tuple[int, list[_Answers]]:
        """As many rows as there is time for, and the answers of as many folds."""
        deadline = time.monotonic() + seconds
        steps = max(0, math.ceil(math.log(most_rows / FIRST_ROWS, GROWTH)))
        for step in reversed(range(steps + 1)):
            rows = math.ceil(most_rows / GROWTH**step)
            first, taken, workers = self._first_fold(rows)
            if FEWEST_FOLDS * SLOWING * taken > deadline - time.monotonic():
                break
        affordable = 1 + workers * int(min(FOLDS, (deadline - time.monotonic()) / taken))
        others = range(1, min(self._count, max(FEWEST_FOLDS, affordable)))
        fitted = _run(partial(self._job, rows), others, workers)
        return rows, [first, *map(partial(self._answers, rows), others, fitted)]

    def _first_fold(self, rows: int) -> tuple[_Answers, float, int]:
        """The first fold's answers, its seconds, and how many processes are worth starting for the others."""
        started, cpu_started = time.perf_counter(), time.process_time()
        with stage(f"cross-validation: the first fold, on {rows:,} rows"):
            answers = self._answers(rows, 0, self._job(rows, 0)())
        seconds = time.perf_counter() - started
        cores_used = max(1, round((time.process_time() - cpu_started) / seconds))
        is_worth_it = self._refit.may_be_sent and seconds > SLOW_SECONDS
        return answers, seconds, max(1, joblib.cpu_count() // cores_used) if is_worth_it else 1

    def _job(self, rows: int, fold: int) -> Callable[[], Any]:
        seed = derive_seed("fold", fold, self._seed) // 2  # Some libraries take only 31 bits.
        return self._refit.job(self._train.take(self._seen(rows, fold)), seed)

    def _seen(self, rows: int, fold: int) -> Tensor:
        """The examples that a fold's model is fitted on. It gets one of each class that they would lack."""
        labels = self._train.labels
        is_seen = (self._folds != fold) & (torch.arange(len(labels)) < rows)
        firsts = firsts_of(labels)
        is_seen[firsts[self._untaught(rows, fold)[labels[firsts]]]] = True
        return is_seen.nonzero()[:, 0]

    def _untaught(self, rows: int, fold: int) -> Tensor:
        """Whether the other folds lack each class."""
        taught = self._train.labels[:rows][self._folds[:rows] != fold]
        return taught.bincount(minlength=self._model.classes) == 0

    def _answers(self, rows: int, fold: int, fitted: Any) -> _Answers:
        """A fold's answers. A class that only its own examples have is ruled out, as it would be without them."""
        held_out = ((self._folds == fold) & self._grouping.is_judged).nonzero()[:rows, 0]
        logits = self._refit.model_of(fitted).logits(self._train.inputs.take(torch.cat([held_out, self._compared])))
        if logits.shape[1] != self._model.classes:
            raise NotApplicable(
                f"it has {self._model.classes} classes, and a copy that is fitted on this data has {logits.shape[1]}"
            )
        own, compared = logits.split([len(held_out), len(self._compared)])
        own = own.masked_fill(self._untaught(rows, fold), float(logits.min()) - 1)
        return _Answers(len(self._seen(rows, fold)), held_out, own, compared.softmax(1))

    def _refuse_unfit_data(self) -> None:
        if self._grouping.has_blends:
            raise NotApplicable(
                "the data was oversampled with SMOTE, whose rows would leak between the folds unless SMOTE is a step "
                "of the pipeline"
            )
        labels, rows = self._train.labels, len(self._train)
        untaught = sum(self._untaught(rows, fold)[labels[self._folds == fold]].sum() for fold in range(self._count))
        if untaught > MOST_UNTAUGHT * rows:
            raise NotApplicable(
                "too many classes have only one example or one group, which cannot be both trained on and tested"
            )

    def _refuse_another_model(self, answers: list[_Answers], share: float) -> None:
        """Refuse refits that differ from the model far more than from each other, on examples that both have seen."""
        own = self._model.logits(self._train.inputs.take(self._compared)).softmax(1)
        refits = [(each.compared, self._folds[self._compared] != fold) for fold, each in enumerate(answers)]
        to_model = torch.cat([_distances(one, own)[is_seen] for one, is_seen in refits]).mean()
        pairs = combinations(refits, 2)
        among = torch.cat([_distances(one, other)[first & second] for (one, first), (other, second) in pairs]).mean()
        shifts = torch.stack([(one - own)[is_seen].mean(0) for one, is_seen in refits])
        by_rows = torch.cat([(one - own)[is_seen] for one, is_seen in refits]).var(0) / len(own)
        chance = STANDARD_ERRORS * (by_rows + shifts.var(0)).sqrt()
        is_shifted = (shifts.mean(0).abs() > LEAST_SHIFT / share + chance).any()
        if is_shifted or to_model > UNLIKE * among.nan_to_num() + LEAST_DISTANCE / share:
            raise NotApplicable(
                "fitting it again gives a different model, perhaps because it had sample weights, an evaluation set "
                "or other data"
            )


def _distances(one: Tensor, other: Tensor) -> Tensor:
    """The total variation between two models' probabilities, for each input."""
    return (one - other).abs().sum(1) / 2


def _run(job_of: Callable[[int], Callable[[], Any]], folds: range, workers: int) -> Iterable[Any]:
    """What each fold's job returns. Jobs that cannot be sent to other processes, as of the user's classes, run here."""
    tracked = partial(track, description="cross-validation: the other folds", total=len(folds))
    if min(workers, len(folds)) > 1:
        with suppress(PicklingError, BrokenExecutor):
            parallel = joblib.Parallel(min(workers, len(folds)), return_as="generator", pre_dispatch="n_jobs")
            return list(tracked(parallel(joblib.delayed(job_of(fold))() for fold in folds)))
    return (job_of(fold)() for fold in tracked(folds))
