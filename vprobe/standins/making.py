"""Stand-ins from a pool, by a recipe or by a user's function. No model of the user's enters.

A recipe is a generator's name. NAME+LABELLING has labels by a teacher, and NAME,NAME mixes two generators of images.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import permutations

import torch
from torch import Tensor

from vprobe.data.examples import Examples
from vprobe.errors import NotApplicable, UsageError, as_input_error, listed
from vprobe.files import digest
from vprobe.inputs.base import OwnGenerator
from vprobe.notes import Note
from vprobe.records.check import Check, Pilots
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.randomness import seeded
from vprobe.standins.images import ImagePool
from vprobe.standins.pool import NEAR_GENERATORS, Pool
from vprobe.standins.sampling import GENERATORS
from vprobe.standins.teacher import MOST_CLASSES, may_have_teacher

MOST_COPIES = 4
MOST_OF_READY_MADE = 3000
# Labellings by a teacher. Each multiplies the teacher's odds of the source's own label by so much.
SOURCE_LABEL_ODDS = {"hinted": 3.0, "teacher": 1.0}
LABELLED = tuple(f"{name}+{labelling}" for name in NEAR_GENERATORS for labelling in SOURCE_LABEL_ODDS)
RECIPES = (*GENERATORS, *LABELLED, *map(",".join, permutations(ImagePool.generators, 2)))
REAL_EXAMPLES = Note(
    "real_stand_ins", "your stand-ins are the training or the test examples themselves. Give new examples"
)


@dataclass(frozen=True, eq=False)
class StandIns:
    """Labelled inputs in the form of the training data: one for each of `source_rows`, and that `copies` times over.

    Attributes:
        name: The recipe, or for a user's own stand-ins, a hash of them.
        pool: The training examples that they stand in for.
        source_rows: Rows of the training data, or for a ready-made set, its own.
        places: Each source's place in the pool's random order, or in that of a ready-made set.
        generator: The name or the function that made them. A ready-made set has none.
        sources: The training example that each stand-in was made from.
        probabilities: A teacher's label for each. These then count, and not the labels of `examples`.
        checks: Their self-check in each metric, and `pilots` has the accuracies behind it.
        find_distinguishability: Gives how often a fresh probe tells them from real inputs.
    """

    name: str
    examples: Examples
    pool: Pool = field(repr=False)
    source_rows: Tensor
    places: Tensor
    seed: int
    copies: int = 1
    generator: str | OwnGenerator | None = None
    sources: Examples | None = None
    probabilities: Tensor | None = None
    checks: dict[str, Check] = field(default_factory=dict)
    pilots: Pilots | None = None
    find_distinguishability: Callable[[], float] | None = None
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def labels(self) -> Tensor:
        """The class number of each stand-in, or a teacher's probabilities."""
        return self.examples.labels if self.probabilities is None else self.probabilities

    @property
    def key(self) -> str:
        """A hash that is equal where two models' answers can be compared one by one."""
        columns = self.examples.inputs.columns
        return digest([self.name, self.seed, self.examples.labels.tolist(), self.groups.tolist(), columns])

    @property
    def groups(self) -> Tensor:
        """A number for each stand-in, which those from one source, or from one group of sources, share."""
        return self.places if self.generator is None else self.pool.groups[self.places].repeat(self.copies)

    @property
    def enough(self) -> int:
        """How many of them an estimate takes. A ready-made set's interval narrows with more, whatever its kind."""
        return self.pool.enough_stand_ins if self.generator else MOST_OF_READY_MADE

    def spread_order(self) -> Tensor:
        """The positions of one stand-in from each source, in their random order, and then of each one's next copy."""
        return torch.arange(len(self)).view(self.copies, -1)[:, self.places.argsort()].flatten()

    def in_row_order(self) -> "StandIns":
        """The same stand-ins, sorted by source. Answers then follow the user's own order, and their rows pack small."""
        return self._of_sources(self.source_rows.argsort(stable=True), self.copies)

    def part(self, count: int) -> "StandIns":
        """About `count` of the stand-ins, from as many sources as can be."""
        sources = self.spread_order()[: min(count, len(self.source_rows))].sort().values
        return self._of_sources(sources, min(self.copies, max(1, count // len(sources))))

    def _of_sources(self, sources: Tensor, copies: int) -> "StandIns":
        positions = torch.arange(len(self)).view(self.copies, -1)[:copies, sources].flatten()
        return replace(
            self,
            examples=self.examples.take(positions),
            source_rows=self.source_rows[sources],
            places=self.places[sources],
            copies=copies,
            sources=None if self.sources is None else self.sources.take(positions),
            probabilities=None if self.probabilities is None else self.probabilities[positions],
        )


def make(pool: Pool, using: str | OwnGenerator, most: int, seed: int) -> StandIns:
    """At most `most` stand-ins, by a recipe or by the user's function. They are not checked yet."""
    with seeded("stand-ins", seed):
        made = _by_recipe(pool, using, most, seed) if isinstance(using, str) else _by_function(pool, using, most, seed)
    return made.in_row_order()


def ready_made(pool: Pool, examples: Examples, most: int, seed: int, kind: str = "own") -> StandIns:
    """A random sample of a user's set. It is named by its `kind` and its content."""
    sample = examples.take(examples.random_order(seed)[:most])
    name = f"{kind}-{sample.fingerprint[:8]}"
    return StandIns(name, sample, pool, sample.rows, torch.arange(len(sample)), seed).in_row_order()


def generators_in(recipe: str) -> list[str]:
    """The names of the generators that a recipe takes in turn."""
    return recipe.partition("+")[0].split(",")


def _by_recipe(pool: Pool, recipe: str, most: int, seed: int) -> StandIns:
    generator, _, labelling = recipe.partition("+")
    if not set(generators_in(recipe)) <= set(pool.generators):
        raise UsageError(
            f"{recipe} stand-ins do not suit these inputs. Choose from {listed(pool.generators)}, or leave out "
            "--stand-ins."
        )
    if labelling and not may_have_teacher(pool.labels, pool.groups):
        raise UsageError(
            f"relabelling stand-ins needs at least 20 examples, and at most {MOST_CLASSES} classes. Drop +{labelling} "
            "from --stand-ins."
        )
    # Blended with itself, the one example of a class would lose nothing.
    positions, copies = _positions(pool, min(most, pool.most_made(generators_in(recipe))), fewest_in_class=2)
    partners = pool.as_teacher_sees if labelling else pool
    inputs = partners.stand_ins(generators_in(recipe), positions.repeat(copies))
    sources = pool.sample.take(positions.repeat(copies))
    examples = Examples(inputs.indexed_like(sources.inputs), sources.labels)
    name, rows = pool.name_of(recipe), pool.sample.rows[positions]
    made = StandIns(name, examples, pool, rows, positions, seed, copies, generator, sources)
    if not labelling:
        return made
    with one_thread():
        odds = pool.teacher.probabilities(pool.features(examples.inputs), positions.repeat(copies))
    odds[torch.arange(len(odds)), examples.labels] *= SOURCE_LABEL_ODDS[labelling]
    return replace(made, probabilities=odds / odds.sum(1, keepdim=True))


def _by_function(pool: Pool, function: OwnGenerator, most: int, seed: int) -> StandIns:
    positions, copies = _positions(pool, min(most, pool.most_made([])), fewest_in_class=1)
    sources = pool.sample.take(positions.repeat(copies))
    with as_input_error("your generator of stand-ins failed", "Fix it.", Exception):
        inputs = pool.coding.generated_by(function, sources.inputs, sources.labels)
    examples = Examples(inputs.indexed_like(sources.inputs), sources.labels)
    notes = (REAL_EXAMPLES,) if examples.fingerprint == sources.fingerprint else ()
    name, rows = f"own-{examples.fingerprint[:8]}", pool.sample.rows[positions]
    return StandIns(name, examples, pool, rows, positions, seed, copies, function, sources, notes=notes)


def _positions(pool: Pool, most: int, fewest_in_class: int) -> tuple[Tensor, int]:
    """The examples to start from, and how many stand-ins each gets."""
    usable = (pool.labels.bincount()[pool.labels] >= fewest_in_class).nonzero()[:, 0]
    if not len(usable):
        raise NotApplicable("every class has one example, so there is nothing to blend it with")
    return usable[:most], max(1, min(MOST_COPIES, most // len(usable)))
