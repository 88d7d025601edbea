"""A training set's stand-ins: chosen, made and checked once, for all the models that share that set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from vprobe.cache import Cache
from vprobe.data.examples import Examples
from vprobe.files import digest
from vprobe.inputs.base import OwnGenerator
from vprobe.notes import Note
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.standins.checking import STAND_INS, SelfCheck
from vprobe.standins.likeness import Likeness
from vprobe.standins.making import SOURCE_LABEL_ODDS, StandIns, make, ready_made
from vprobe.standins.pool import FEW_DUPLICATES, NEAR_GENERATORS, Pool
from vprobe.standins.teacher import may_have_teacher

# Raise it when stand-ins or their check change. It is the version of the measures that use them.
VERSION = 3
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
    """Tries recipes on one pool. `checked` gains the self-check of each."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self.pool = pool
        self.checked: dict[str, Checks] = {}
        self._seed = seed

    @cached_property
    def _key(self) -> str:
        """A hash of all that a self-check depends on."""
        sample, coding = self.pool.sample, self.pool.coding
        groups = self.pool.groups.tolist(), sample.groups is None
        return digest([sample.fingerprint, groups, type(coding), coding.key, self._seed], 32)

    @cached_property
    def likeness(self) -> Likeness:
        """How like the data each generator's stand-ins are."""
        return Likeness(self.pool)

    def fit(self, using: str | OwnGenerator | ReadyMade, most: int) -> StandIns:
        """At most `most` stand-ins with their check: by "auto", a recipe, the user's function or a ready-made set."""
        if isinstance(using, ReadyMade):
            return self._of_ready_made(using, most)
        if isinstance(using, str):
            return self._by_recipe(self._best_recipe() if using == "auto" else using, most)
        made = make(self.pool, using, most, self._seed)
        return replace(made, checks=self._checks(made.name, lambda half: make(half, using, STAND_INS, self._seed)))

    def _by_recipe(self, recipe: str, most: int) -> StandIns:
        made = make(self.pool, recipe, most, self._seed)
        told = self.likeness.distinguishability(recipe.partition("+")[0])
        is_unlike = told > EASILY_DISTINGUISHED and self.pool.looks_real
        unlike = f"unlike the data: a probe tells {told:.0%} of the stand-ins from real inputs" if is_unlike else None
        texts = filter(None, [unlike, self.pool.coding.caveat])
        notes = tuple(Note("doubtful_stand_ins", f"{text}. See `vprobe stand-ins`") for text in texts)
        checks = self._checks_of(recipe)
        if obstacle := self.pool.coding.obstacle:
            checks = {metric: replace(check, passed=False, obstacle=obstacle) for metric, check in checks.items()}
        return replace(made, checks=checks, distinguishability=told, notes=notes)

    def _of_ready_made(self, given: ReadyMade, most: int) -> StandIns:
        """A user's set with its check. Held-out examples pass, but those that equal training examples flatter."""
        made = ready_made(self.pool, given.examples, most, self._seed, HELD_OUT if given.held_out else "own")
        if not given.held_out:
            checks = self._checks(made.name, lambda half: ready_made(half, given.examples, STAND_INS, self._seed))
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
        check = self._checks_of(best)["accuracy"]
        if check.passed or check.obstacle:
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
        return self._checks(recipe, lambda half: make(half, recipe, STAND_INS, self._seed))

    def _checks(self, name: str, make_for_half: Callable[[Pool], StandIns]) -> Checks:
        """The self-check of the stand-ins of this name. It is kept on disk."""
        if name not in self.checked:
            checks = _CHECKS.get([self._key, name])
            if checks is None:
                checks = self._self_check.of(make_for_half)
                _CHECKS.put([self._key, name], checks)
            self.checked[name] = checks
        return self.checked[name]

    @cached_property
    def _self_check(self) -> SelfCheck:
        return SelfCheck(self.pool, self._seed)


def _merit(checks: Checks) -> float:
    """How good a recipe's self-check is. Rare classes count through balanced accuracy."""
    judged = checks["accuracy"], checks["balanced_accuracy"]
    return sum((check.tau or 0) - TAU_PER_POINT * 100 * (check.accuracy_error or 0) for check in judged) / 2
