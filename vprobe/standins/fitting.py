"""A training set's stand-ins: chosen, made and checked once, for all the models that share that set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mean

import torch

from vprobe.cache import Cache
from vprobe.data.examples import Examples
from vprobe.files import digest
from vprobe.inputs.base import OwnGenerator
from vprobe.notes import Note
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.records.fitted import fitted
from vprobe.standins.checking import SelfCheck, Verdict
from vprobe.standins.likeness import Likeness
from vprobe.standins.making import StandIns, generators_in, make, ready_made
from vprobe.standins.pool import FEW_DUPLICATES, Pool

# Raise it when stand-ins or their check change. It is the version of the measures that use them.
VERSION = 5
HELD_OUT = "held-out"
EASILY_DISTINGUISHED = 0.9
_VERDICTS = Cache("self-checks", Verdict)


@dataclass(frozen=True)
class ReadyMade:
    """A user's labelled examples, to serve as stand-ins. Those that are `held_out` of training need no self-check."""

    examples: Examples
    held_out: bool = False
    notes: tuple[Note, ...] = ()


class StandInFitter:
    """Makes and checks the stand-ins of one pool. `tried` gains the check of each recipe that the pilots try."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self._whole = pool
        self.pool = pool.part(torch.arange(pool.most_sources)) if pool.most_sources < len(pool) else pool
        self.tried: dict[str, Check] = {}
        self._seed = seed

    @cached_property
    def likeness(self) -> Likeness:
        """How like the data each generator's stand-ins are."""
        return Likeness(self.pool)

    def fit(self, using: str | OwnGenerator | ReadyMade, most: int) -> StandIns:
        """At most `most` stand-ins with their check: by "auto", a recipe, the user's function or a ready-made set."""
        if isinstance(using, ReadyMade):
            return self._of_ready_made(using, most)
        if isinstance(using, str):
            return self._by_recipe(using, most)
        made = make(self.pool, using, most, self._seed)
        return self._checked(made, lambda part, _: make(part, using, part.tried_stand_ins, self._seed))

    def verdict(self, recipes: list[str]) -> Verdict:
        """The pilots' choice among recipes, whatever the benchmark found for this kind of data."""
        return self._verdict(recipes, lambda part, recipe: make(part, recipe, part.tried_stand_ins, self._seed))

    def _by_recipe(self, given: str, most: int) -> StandIns:
        if withheld := self._withheld():
            verdict = Verdict("", dict.fromkeys(METRICS, withheld))
        else:
            verdict = self.verdict(self.pool.recipes() if given == "auto" else [given])
        recipe = verdict.recipe or (self.likeness.choice() if given == "auto" else given)
        made = make(self.pool, recipe, most, self._seed)

        def find_distinguishability() -> float:
            return mean(map(self.likeness.distinguishability, generators_in(recipe)))

        # For images it is no cause for a warning, and is found only for a record.
        told = find_distinguishability() if self.pool.looks_real else 0.0
        unlike = f"the stand-ins are unlike the data: a small classifier tells {told:.0%} of them from real inputs"
        texts = filter(None, [unlike if told > EASILY_DISTINGUISHED else None, self.pool.coding.caveat])
        notes = tuple(Note("doubtful_stand_ins", f"{text}. To look at them, run `vprobe stand-ins`") for text in texts)
        return replace(
            made,
            checks=verdict.checks,
            pilots=verdict.pilots,
            find_distinguishability=find_distinguishability,
            notes=notes,
        )

    def _withheld(self) -> Check | None:
        """A failed check, where vprobe's own stand-ins cannot choose among models of such data."""
        kind, obstacle = self.pool.kind, self.pool.coding.obstacle
        if not obstacle and fitted().on(kind).gives in ("estimate", "recommendation"):
            return None
        obstacle = obstacle or f"no stand-in is known to work for {kind}"
        return Check(False, examples=len(self.pool.groups.unique()), obstacle=obstacle, kind=kind)

    def _of_ready_made(self, given: ReadyMade, most: int) -> StandIns:
        """A user's set with its check. Held-out examples pass, but those that equal training examples flatter."""
        made = ready_made(self.pool, given.examples, most, self._seed, HELD_OUT if given.held_out else "own")
        if not given.held_out:
            noted = replace(made, notes=given.notes)
            return self._checked(noted, lambda part, _: noted.part(part.tried_stand_ins))
        share = self._whole.share_of_duplicates(made.examples.inputs)
        text = (
            f"{share:.0%} of the held-out examples equal training examples. `measure` keeps them, which makes the "
            "accuracy too high unless new data repeats training examples as often. Remove them from the data, or use "
            "`rank` or `assess`, which leave them out"
        )
        notes = (Note("held_out_copies", text),) if share > FEW_DUPLICATES else ()
        return replace(made, checks=dict.fromkeys(METRICS, Check(True, examples=len(made))), notes=notes)

    def _checked(self, own: StandIns, make_for_pilots: Callable[[Pool, str], StandIns]) -> StandIns:
        verdict = self._verdict([own.name], make_for_pilots)
        return replace(own, checks=verdict.checks, pilots=verdict.pilots)

    def _verdict(self, recipes: list[str], make_for_pilots: Callable[[Pool, str], StandIns]) -> Verdict:
        """The self-check's result, which is kept on disk. It names no recipe if no pilot could be trained."""
        sample, coding = self.pool.sample, self.pool.coding
        groups = self.pool.groups.tolist(), sample.groups is None
        key = digest([sample.fingerprint, groups, type(coding), coding.key, self._seed, recipes], 32)
        verdict = _VERDICTS.get(key)
        if verdict is None:
            checking = SelfCheck(self.pool, self._seed)
            if failed := checking.why_impossible():
                return Verdict("", dict.fromkeys(METRICS, failed))
            verdict = checking.verdict(make_for_pilots, recipes)
            _VERDICTS.put(key, verdict)
        self.tried |= verdict.tried
        return verdict
