"""A training set's stand-ins: chosen, made and checked once, for all the models that share that set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from vprobe.cache import Cache
from vprobe.data.examples import Examples
from vprobe.files import digest
from vprobe.inputs.base import OwnGenerator, Preparation
from vprobe.notes import Note
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.standins.checking import STAND_INS, SelfCheck
from vprobe.standins.likeness import Likeness
from vprobe.standins.making import SOURCE_LABEL_ODDS, StandIns, make, ready_made
from vprobe.standins.pool import NEAR_GENERATORS, Pool
from vprobe.standins.sampling import FEW_DUPLICATES, MOST_STAND_INS, pool_of, without_artificial_duplicates
from vprobe.standins.teacher import may_have_teacher

# Raise it when stand-ins or their check change. It is the version of the measures that use them.
VERSION = 2
HELD_OUT = "held-out"
EASILY_DISTINGUISHED = 0.9
# In choosing, a point of error in accuracy weighs as much as this much τ.
TAU_PER_POINT = 0.05
# A teacher cannot credit a model that is better than itself, and pilots rarely are. So it must lead by this much τ.
HANDICAPS = {"": 0.0, "hinted": 0.15, "teacher": 0.2}
RARE = 5
Checks = dict[str, Check]
_CHECKS = Cache("self-checks", Checks)


@dataclass(frozen=True)
class ReadyMade:
    """A user's labelled examples, to serve as stand-ins. Those that are `held_out` of training need no self-check."""

    examples: Examples
    held_out: bool = False
    notes: tuple[Note, ...] = ()


class StandInFitter:
    """Tries recipes on one training set. `checked` gains the self-check of each, which depends on no user's seed.

    The `preparation` says only what the inputs leave open, such as whether photographs are cropped or squashed.
    """

    def __init__(self, train: Examples, preparation: Preparation) -> None:
        self._train = train
        self._sample = train.sample(MOST_STAND_INS, "stand-ins")
        self._coding = self._sample.inputs.coding(preparation)
        self.checked: dict[str, Checks] = {}

    @cached_property
    def key(self) -> str:
        """A hash that is equal where two models get the same stand-ins."""
        return digest([self._train.fingerprint, self._sample.rows.tolist(), type(self._coding), self._coding.key], 32)

    @cached_property
    def pool(self) -> Pool:
        """The fixed sample of the training set that stand-ins are made from."""
        return without_artificial_duplicates(pool_of(self._sample, self._coding))

    @cached_property
    def likeness(self) -> Likeness:
        """How like the data each generator's stand-ins are."""
        return Likeness(self.pool)

    def fit(self, using: str | OwnGenerator | ReadyMade, most: int, seed: int) -> StandIns:
        """At most `most` stand-ins with their check: by "auto", a recipe, the user's function or a ready-made set."""
        if isinstance(using, ReadyMade):
            return self._of_ready_made(using, most, seed)
        if isinstance(using, str):
            return self._by_recipe(self._best_recipe() if using == "auto" else using, most, seed)
        made = make(self.pool, using, most, seed)
        return replace(made, checks=self._checks(made.name, lambda half: make(half, using, STAND_INS, 0)))

    def _by_recipe(self, recipe: str, most: int, seed: int) -> StandIns:
        made = make(self.pool, recipe, most, seed)
        told = self.likeness.distinguishability(recipe.partition("+")[0])
        is_unlike = told > EASILY_DISTINGUISHED and self.pool.looks_real
        unlike = f"unlike the data: a probe tells {told:.0%} of the stand-ins from real inputs" if is_unlike else None
        texts = filter(None, [unlike, self.pool.coding.caveat])
        notes = tuple(Note("doubtful_stand_ins", f"{text}. See `vprobe stand-ins`") for text in texts)
        return replace(made, checks=self._checks_of(recipe), distinguishability=told, notes=notes)

    def _of_ready_made(self, given: ReadyMade, most: int, seed: int) -> StandIns:
        """A user's set with its check. Held-out examples pass, but those that equal training examples flatter."""
        made = ready_made(self.pool, given.examples, most, seed, HELD_OUT if given.held_out else "own")
        if not given.held_out:
            checks = self._checks(made.name, lambda half: ready_made(half, given.examples, STAND_INS, 0))
            return replace(made, checks=checks, notes=given.notes)
        share = self.pool.share_of_duplicates(made.examples.inputs)
        text = f"{share:.0%} of the held-out examples equal training examples. Unless new data does too, they flatter"
        notes = (Note("held_out_copies", text),) if share > FEW_DUPLICATES else ()
        return replace(made, checks=dict.fromkeys(METRICS, Check(True, examples=len(made))), notes=notes)

    def _best_recipe(self) -> str:
        """The generator that is most like the data, with the labels that check best. Or another, if only that passes.

        Pilots are far weaker than good models of images or text, so a small lead among generators means little.
        """
        recipes = self._recipes_of(self.likeness.choice())
        best = max(recipes, key=lambda recipe: _merit(self._checks_of(recipe)) - HANDICAPS[recipe.partition("+")[2]])
        if self._checks_of(best)["accuracy"].passed:
            return best
        others = (*recipes, *self.likeness.usable_names())
        return next((recipe for recipe in others if self._checks_of(recipe)["accuracy"].passed), best)

    def _recipes_of(self, generator: str) -> list[str]:
        """The generator with its sources' own labels, and where that may help, with a teacher's."""
        if generator not in NEAR_GENERATORS or not may_have_teacher(self.pool.labels, self.pool.groups):
            return [generator]
        sizes = self.pool.labels.unique(return_counts=True)[1]
        # In a rare class, a source's own label would flatter a model that memorized it, even as a hint.
        labellings = SOURCE_LABEL_ODDS if sizes.max() < RARE * sizes.min() else ["teacher"]
        return [generator, *(f"{generator}+{labelling}" for labelling in labellings)]

    def _checks_of(self, recipe: str) -> Checks:
        return self._checks(recipe, lambda half: make(half, recipe, STAND_INS, 0))

    def _checks(self, name: str, make_for_half: Callable[[Pool], StandIns]) -> Checks:
        """The self-check of the stand-ins of this name. It is kept on disk."""
        if name not in self.checked:
            checks = _CHECKS.get([self.key, name])
            if checks is None:
                checks = self._self_check.of(make_for_half)
                _CHECKS.put([self.key, name], checks)
            self.checked[name] = checks
        return self.checked[name]

    @cached_property
    def _self_check(self) -> SelfCheck:
        return SelfCheck(self.pool)


def _merit(checks: Checks) -> float:
    """How good a recipe's self-check is. Rare classes count through balanced accuracy."""
    judged = checks["accuracy"], checks["balanced_accuracy"]
    return sum((check.tau or 0) - TAU_PER_POINT * 100 * (check.accuracy_error or 0) for check in judged) / 2
