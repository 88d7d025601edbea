"""Stand-ins from a sample of a training set, by a recipe or by a user's function. No model of the user's enters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.frames import Frame
from vprobe.data.split import Source, Split
from vprobe.data.text import Texts
from vprobe.errors import InputError, NotApplicable, UsageError, as_input_error
from vprobe.files import digest
from vprobe.notes import Note
from vprobe.runtime.hardware import one_thread
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.blends import blends_among
from vprobe.standins.generators import GENERATORS, SOURCE_LABEL_ODDS
from vprobe.standins.neighbours import copies_among, firsts_of
from vprobe.standins.pool import Pool, projected
from vprobe.standins.rows import RowPool, are_rows
from vprobe.standins.teacher import MOST_CLASSES, Teacher
from vprobe.standins.words import Words

MOST_COPIES = 4
MOST_BYTES = 2**31
MOST_FEATURES = 1024
FEW_COPIES = 0.05
# Where a row stands so often on average, new rows will be the same ones again, and copies are not kept apart.
EXHAUSTIVE = 10
BATCH = 64
HELD_OUT, OF_TOKENS = "held-out", "-tokens"
REAL_EXAMPLES = Note("real_stand_ins", "no stand-ins: they are the training or the test examples themselves")

OwnGenerator = Callable[[Any, Tensor], Any]


@dataclass(frozen=True)
class StandIns:
    """Labelled inputs: one for each of `source_rows`, and that `copies` times over.

    Attributes:
        source_rows: Rows of the training data, or for a ready-made set, its own.
        sources: The training example that each stand-in was made from.
        probabilities: A teacher's label for each. They then count, and not the labels of `split`.
    """

    name: str
    split: Split
    source_rows: Tensor
    copies: int = 1
    sources: Split | None = None
    probabilities: Tensor | None = None
    notes: tuple[Note, ...] = ()

    @property
    def labels(self) -> Tensor:
        """Class numbers, or probabilities."""
        return self.split.labels if self.probabilities is None else self.probabilities

    @property
    def generator(self) -> str:
        """Its name without the labelling."""
        return self.name.partition("+")[0].removesuffix(OF_TOKENS)

    def key(self, seed: int) -> str:
        """A hash that is equal where two models' answers can be compared one by one."""
        return digest([self.name, seed, self.split.labels.tolist()])

    def spread_order(self) -> Tensor:
        """Their positions, with one from each source in a fixed random order, and then the next copy of each."""
        sources = torch.randperm(len(self.source_rows), generator=generator_for("order of stand-ins"))
        return torch.arange(len(self.split)).view(self.copies, -1)[:, sources].flatten()

    def in_row_order(self) -> "StandIns":
        """The same, sorted by source. Answers then follow the user's own order, and their rows pack small."""
        return self._of_sources(self.source_rows.argsort(stable=True), self.copies)

    def part(self, count: int) -> "StandIns":
        """About so many, from as many sources as can be."""
        sources = self.spread_order()[: min(count, len(self.source_rows))].sort().values
        return self._of_sources(sources, min(self.copies, max(1, count // len(sources))))

    def _of_sources(self, sources: Tensor, copies: int) -> "StandIns":
        positions = torch.arange(len(self.split)).view(self.copies, -1)[:copies, sources].flatten()
        return replace(
            self,
            split=self.split.subset(positions),
            source_rows=self.source_rows[sources],
            copies=copies,
            sources=None if self.sources is None else self.sources.subset(positions),
            probabilities=None if self.probabilities is None else self.probabilities[positions],
        )


class Maker:
    """Copies of an example share their number in `groups`."""

    def __init__(self, sample: Split, groups: Tensor | None = None) -> None:
        self.sample = sample
        self._words = Words(sample) if isinstance(sample.source, Texts) else None
        if self._words is not None:
            self.pool = Pool(self._words.numbered(sample), groups)
        else:
            self.pool = RowPool(sample, groups) if are_rows(sample) else Pool(sample, groups)

    @classmethod
    def counting_copies_once(cls, sample: Split) -> "Maker":
        """Copies that arose by nature, or that are few, stay as a group. Of any others, one stays for each label."""
        maker = cls(sample)
        if isinstance(maker.pool, RowPool) and (is_blend := blends_among(maker.pool.sketches, sample.labels)).any():
            sample = sample.subset((~is_blend).nonzero()[:, 0])
            maker = cls(sample)
        groups, are_dense = copies_among(maker.pool.sketches, sample.labels, may_be_near=maker.pool.kind != "text")
        kept = firsts_of(groups + len(groups) * sample.labels)
        copies = len(sample) - len(kept)
        # A join or oversampling gives no copy another label, and makes more copies than chance would.
        disagreements = len(kept) - len(groups.unique())
        are_natural = are_dense or disagreements > FEW_COPIES * copies or maker.pool.copies_by_chance() > copies / 4
        if are_natural and len(sample) > EXHAUSTIVE * len(groups.unique()):
            return maker
        if are_natural or copies < FEW_COPIES * len(sample):
            maker.pool.groups = groups
            return maker
        return cls(sample.subset(kept), groups[kept])

    def part(self, positions: Tensor) -> "Maker":
        """One that knows only these examples."""
        return Maker(self.sample.subset(positions), self.pool.groups[positions])

    def batches(self, split: Split) -> Iterator[Batch]:
        """Any inputs in the sample's form, as the pool holds its own."""
        return self.pool.batches_of(self._words.numbered(split) if self._words else split)

    def features(self, split: Split) -> Tensor:
        """(examples, size): what the teacher and the pilots see of any inputs in the sample's form."""
        return torch.cat([projected(self.pool.standardized(x), MOST_FEATURES) for x in self.batches(split)])

    def share_of_copies(self, split: Split) -> float:
        """How many of these inputs equal an example."""
        known = {row.numpy().tobytes() for row in self.features(self.sample)}
        others = self.features(split.prepared(self.sample.preprocess))
        return sum(row.numpy().tobytes() in known for row in others) / len(others)

    @property
    def may_have_teacher(self) -> bool:
        """Each fold needs examples, and the teacher's probabilities must fit in memory."""
        return len(self.pool.groups.unique()) >= 20 and int(self.sample.labels.max()) < MOST_CLASSES

    def make(self, using: str | OwnGenerator, most: int, seed: int) -> StandIns:
        """At most `most` stand-ins, by a recipe's name or by the user's function."""
        with seeded("stand-ins", seed):
            made = self._by_recipe(using, most) if isinstance(using, str) else self._by_function(using, most)
        return made.in_row_order()

    def _by_recipe(self, name: str, most: int) -> StandIns:
        generator_name, _, labelling = name.partition("+")
        generator = GENERATORS[generator_name]
        if self.pool.kind not in generator.kinds:
            raise UsageError(f"{name} stand-ins need {' or '.join(generator.kinds)}. Leave the choice to vprobe.")
        if labelling and not self.may_have_teacher:
            raise UsageError(f"a teacher needs 20 examples, in {MOST_CLASSES} classes at most. Drop +{labelling}.")
        positions, copies = self._positions(most, 2)
        parts = positions.repeat(copies).split(BATCH)
        pool = self._pool_by_teacher if labelling else self.pool
        shown = track(parts, "making stand-ins", len(parts))
        batches = [self.pool.in_stored_type(generator.make(pool, part)) for part in shown]
        sources = self.sample.subset(positions.repeat(copies))
        split = Split.of(self._words.texts(batches) if self._words else self.pool.stored(batches), sources.labels)
        made = StandIns(name, split, self.sample.rows[positions], copies, sources)
        if labelling:
            with one_thread():
                labels = self._teacher.probabilities(self.features(split), positions.repeat(copies))
            labels[torch.arange(len(labels)), split.labels] *= SOURCE_LABEL_ODDS[labelling]
            return replace(made, probabilities=labels / labels.sum(1, keepdim=True))
        # Those made from a model's tokens are other stand-ins than those made from the words.
        return replace(made, name=name + OF_TOKENS) if self.pool.kind == "text" and not self._words else made

    @cached_property
    def _teacher(self) -> Teacher:
        with seeded("teacher"):
            return Teacher(self.features(self.sample), self.sample.labels, self.pool.groups)

    @cached_property
    def _pool_by_teacher(self) -> Pool:
        """Partners are sought in the class that the teacher sees. A mislabelled example's would be far from it."""
        with one_thread():
            labels = self._teacher.probabilities(self.features(self.sample), torch.arange(len(self.pool))).argmax(1)
        return type(self.pool)(replace(self.pool.split, labels=labels), self.pool.groups)

    def _by_function(self, function: OwnGenerator, most: int) -> StandIns:
        positions, copies = self._positions(most, 1)
        sources = self.sample.subset(positions.repeat(copies))
        with as_input_error("your generator of stand-ins failed", "Fix it.", Exception):
            made = Split.of(self._own_source(function, sources), sources.labels)
        notes = (REAL_EXAMPLES,) if made.fingerprint == sources.fingerprint else ()
        return StandIns(_own_name(made), made, self.sample.rows[positions], copies, sources, notes=notes)

    def _own_source(self, function: OwnGenerator, sources: Split) -> Source:
        like = sources.source
        if isinstance(like, Texts):
            return _own_texts(function, like, sources)
        if isinstance(like, Frame) and (like.flaw or any(column.is_category for column in like.columns)):
            return _own_frame(function, like, sources)
        plain = Pool(sources)
        parts = torch.arange(len(sources)).split(BATCH)
        batches = [plain.in_stored_type(_own_values(function, sources, part)) for part in parts]
        return self.pool.stored(batches) if isinstance(like, Frame) else plain.stored(batches)

    def _positions(self, most: int, fewest_in_class: int) -> tuple[Tensor, int]:
        """The examples to start from, and how often. Blended with itself, an example would lose nothing."""
        labels = self.pool.labels
        usable = (labels.bincount()[labels] >= fewest_in_class).nonzero()[:, 0]
        if not len(usable):
            raise NotApplicable("every class has one example, so there is nothing to blend it with")
        if self.pool.kind != "text":
            size = self.pool.in_stored_type(self.pool.read(usable[:1])).values.nbytes
            most = min(most, max(1, MOST_BYTES // size))
        return usable[:most], max(1, min(MOST_COPIES, most // len(usable)))


def ready_made(given: StandIns, most: int) -> StandIns:
    """A fixed sample of a user's set."""
    positions = torch.randperm(len(given.split), generator=generator_for("stand-ins"))[:most]
    sample = given.split.subset(positions)
    name = _own_name(sample, HELD_OUT) if given.name == HELD_OUT else _own_name(sample)
    return replace(given, name=name, split=sample, source_rows=given.source_rows[positions]).in_row_order()


def _own_name(split: Split, kind: str = "own") -> str:
    """A user's stand-ins are named by their content."""
    return f"{kind}-{split.fingerprint[:8]}"


def _own_frame(function: OwnGenerator, like: Frame, sources: Split) -> Source:
    from vprobe.data.table import frame_part

    made = function(like.frame(sources.rows), sources.labels)
    if not hasattr(made, "columns"):
        raise InputError("your generator of stand-ins gets a DataFrame, and must return one.")
    source, _ = frame_part(made, sources.labels, "your stand-ins", like.features)
    assert isinstance(source, Frame)
    return source.in_columns_of(like)


def _own_texts(function: OwnGenerator, texts: Texts, sources: Split) -> Texts:
    width = len(texts.columns)
    rows = []
    for part in torch.arange(len(sources)).split(BATCH):
        given = [row if width > 1 else row[0] for row in texts.of_rows(sources.rows[part])]
        made = [(row,) if isinstance(row, str) else tuple(row) for row in function(given, sources.labels[part])]
        if len(made) != len(given) or any(list(map(type, row)) != [str] * width for row in made):
            raise InputError("your generator of stand-ins must return a sentence, or a pair, for each that it gets.")
        rows += made
    return Texts(list(map(list, zip(*rows, strict=True))), texts.where)


def _own_values(function: OwnGenerator, sample: Split, part: Tensor) -> Batch:
    batch = sample.read(part)
    given = batch.values
    made = function(given, sample.labels[part])
    if getattr(made, "shape", None) != given.shape:
        got = getattr(made, "shape", f"a {type(made).__name__}")
        raise InputError(f"your generator of stand-ins gave {got} for {given.shape}. Return inputs of that shape.")
    made = torch.as_tensor(made).detach().to(given)
    is_off_range = sample.source.raw_images and (made - made.clamp(0, 1)).abs().mean() > 0.05
    if is_off_range or not made.isfinite().all():
        raise InputError("your generator of stand-ins gave NaN, or pixels far outside 0 to 1. Keep its inputs' range.")
    return batch.with_values(made)
