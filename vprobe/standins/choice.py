"""A training set's stand-ins, chosen and checked once for all its checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from vprobe.cache import Cache
from vprobe.data.split import Split
from vprobe.data.text import Texts
from vprobe.files import digest
from vprobe.notes import Note
from vprobe.records.check import Check
from vprobe.records.estimate import METRICS
from vprobe.standins.checking import STAND_INS, SelfCheck
from vprobe.standins.distinguishing import Trials
from vprobe.standins.generators import recipes_of
from vprobe.standins.making import FEW_COPIES, HELD_OUT, Maker, OwnGenerator, StandIns, ready_made
from vprobe.standins.neutral import neutral_sample

# Raise it when stand-ins or their check change. It is the version of the measures that use them.
VERSION = 2
EASILY_DISTINGUISHED = 0.9
# In choosing, a point of error in accuracy weighs as much as this much τ.
TAU_PER_POINT = 0.05
# A teacher cannot credit a model that is better than itself, and pilots rarely are. So it must lead by this much τ.
HANDICAPS = {"": 0.0, "hinted": 0.15, "teacher": 0.2}
RARE = 5
Checks = dict[str, Check]
MOST_CHOOSERS = 3
_CHECKS = Cache("self-checks", Checks)


@dataclass(frozen=True)
class Chosen:
    """Stand-ins with their check in each metric, and how often a fresh probe tells them from real inputs."""

    made: StandIns
    checks: Checks
    distinguishability: float | None = None


class Chooser:
    """It knows the training set and nothing of any model. `key` is a hash of the sample."""

    def __init__(self, sample: Split, key: str) -> None:
        self.maker = Maker.counting_copies_once(sample)
        self.checked: dict[str, Checks] = {}
        self._key = key
        self._last: dict[object, Chosen] = {}

    @cached_property
    def trials(self) -> Trials:
        """How like the data each generator's stand-ins are."""
        return Trials(self.maker.pool)

    def chosen(self, using: str | OwnGenerator | StandIns, most: int, seed: int) -> Chosen:
        """At most `most` stand-ins: by "auto", by a recipe's name, by the user's function, or of a ready-made set."""
        if isinstance(using, StandIns) and using.name == HELD_OUT:
            return self._held_out(using, most)
        if isinstance(using, StandIns):
            small = ready_made(replace(using, split=using.split.prepared(self.maker.sample.preprocess)), STAND_INS)
            return self._checked(ready_made(using, most), lambda _: small)
        if not isinstance(using, str):
            return self._checked(self.maker.make(using, most, seed), lambda half: half.make(using, STAND_INS, 0))
        if (using, most, seed) not in self._last:
            self._last = {(using, most, seed): self._by_recipe(using, most, seed)}
        return self._last[using, most, seed]

    def checks(self, recipe: str) -> Checks:
        """They depend on no seed of the user's, and are kept on disk."""
        if recipe not in self.checked:
            self.checked[recipe] = self._cached_checks(recipe, lambda half: half.make(recipe, STAND_INS, 0))
        return self.checked[recipe]

    def _cached_checks(self, name: str, make: Callable[[Maker], StandIns]) -> Checks:
        key = self._key, name
        checks = _CHECKS.get(key)
        if checks is None:
            checks = self._self_check.of(make)
            _CHECKS.put(key, checks)
        return checks

    def best_recipe(self) -> str:
        """The generator that is most like the data, with the labels that check best. Or another, if only that passes.

        Pilots are far weaker than good models of images or text, so a small lead among generators means little.
        """
        usual = self.trials.choice()
        recipes = self.recipes_of(usual)
        best = max(recipes, key=lambda recipe: _merit(self.checks(recipe)) - HANDICAPS[recipe.partition("+")[2]])
        if self.checks(best)["accuracy"].passed:
            return best
        others = (*recipes, *self.trials.usable_names())
        return next((recipe for recipe in others if self.checks(recipe)["accuracy"].passed), best)

    def recipes_of(self, generator: str) -> list[str]:
        """With the sources' own labels, and where it may help, with a teacher's."""
        recipes = recipes_of(generator) if self.maker.may_have_teacher else [generator]
        sizes = self.maker.sample.labels.unique(return_counts=True)[1]
        # In a rare class, a source's own label would flatter a model that memorized it, even as a hint.
        return [recipe for recipe in recipes if not recipe.endswith("+hinted") or sizes.max() < RARE * sizes.min()]

    @cached_property
    def _self_check(self) -> SelfCheck:
        return SelfCheck(self.maker)

    def _checked(self, made: StandIns, make: Callable[[Maker], StandIns]) -> Chosen:
        """A user's stand-ins are named by their content, so that their check is made once too."""
        return Chosen(made, self._cached_checks(made.name, make))

    def _held_out(self, examples: StandIns, most: int) -> Chosen:
        """Real examples need no check, but copies of training examples among them flatter a model."""
        made = ready_made(examples, most)
        share = self.maker.share_of_copies(made.split)
        text = f"{share:.0%} of the held-out examples equal training examples. Unless new data does too, they flatter"
        notes = (Note("held_out_copies", text),) if share > FEW_COPIES else ()
        return Chosen(replace(made, notes=notes), dict.fromkeys(METRICS, Check(True, examples=len(made.split))))

    def _by_recipe(self, recipe: str, most: int, seed: int) -> Chosen:
        recipe = self.best_recipe() if recipe == "auto" else recipe
        made = self.maker.make(recipe, most, seed)
        distinguishability = self.trials.distinguishability(made.generator)
        doubts = self._doubts(distinguishability)
        notes = tuple(Note("doubtful_stand_ins", f"{text}. See `vprobe stand-ins`") for text in doubts)
        return Chosen(replace(made, notes=notes), self.checks(recipe), distinguishability)

    def _doubts(self, distinguishability: float) -> Iterator[str]:
        source = self.maker.sample.source
        if distinguishability > EASILY_DISTINGUISHED and self.maker.pool.kind != "text":
            yield f"unlike the data: a probe tells {distinguishability:.0%} of the stand-ins from real inputs"
        if isinstance(source, Texts) and len(source.columns) > 1:
            yield "made from pairs: a changed pair of sentences may not keep its label"


def _merit(checks: Checks) -> float:
    """Rare classes count through balanced accuracy."""
    judged = checks["accuracy"], checks["balanced_accuracy"]
    return sum((check.tau or 0) - TAU_PER_POINT * 100 * (check.accuracy_error or 0) for check in judged) / 2


def chooser_for(train: Split) -> Chooser:
    """The split keeps its last few, which serve again for examples of the same content and form."""
    sample = neutral_sample(train)
    fields = None if isinstance(sample.source, Texts) else list(sample.read(torch.arange(1)).fields)
    padding = getattr(sample.source, "pad_id", None), sample.source.lengths is None
    categories = [getattr(column, "is_category", None) for column in getattr(sample.source, "columns", ())]
    form = sample.preprocess.to_dict(), sample.source.raw_images, fields, padding, categories
    key = digest([_fingerprint(sample, train.derived), sample.rows.tolist(), form], 32)
    kept: dict[str, Chooser] = train.derived.setdefault("choosers", {})
    kept[key] = kept.pop(key) if key in kept else Chooser(sample, key)
    if len(kept) > MOST_CHOOSERS:
        del kept[next(iter(kept))]
    return kept[key]


def _fingerprint(sample: Split, derived: dict[object, Any]) -> str:
    """The same examples are hashed once for all checkpoints, since that may mean reading their files."""
    last = derived.setdefault("sample", sample)
    has_same_rows = last.source is sample.source and torch.equal(last.rows, sample.rows)
    if not has_same_rows or not torch.equal(last.labels, sample.labels):
        derived["sample"] = sample
    return derived["sample"].fingerprint
