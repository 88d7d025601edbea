"""One set of stand-ins for a training set, made once for all its checkpoints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.split import Split
from vprobe.data.text import Texts
from vprobe.errors import InputError, NotApplicable, UsageError, as_input_error
from vprobe.files import digest
from vprobe.notes import Note
from vprobe.runtime.progress import track
from vprobe.runtime.randomness import generator_for, seeded
from vprobe.standins.choice import GENERATORS, Trials
from vprobe.standins.material import Words, neutral_sample, stored
from vprobe.standins.pool import Pool

MOST_COPIES = 4
MOST_BYTES = 2**31
BATCH = 64
EASILY_DISTINGUISHED = 0.9
REAL_EXAMPLES = Note("real_stand_ins", "no stand-ins: they are the training or the test examples themselves")

OwnGenerator = Callable[[Any, Tensor], Any]


@dataclass(frozen=True)
class StandIns:
    """Labelled inputs: one for each of `source_rows`, and that `copies` times over.

    Attributes:
        source_rows: Rows of the training data, or for a ready-made set, its own.
        sources: The training example that each stand-in was made from.
        distinguishability: How often a fresh probe tells them from real inputs.
    """

    name: str
    split: Split
    source_rows: Tensor
    copies: int = 1
    sources: Split | None = None
    distinguishability: float | None = None
    notes: tuple[Note, ...] = ()

    def in_row_order(self) -> "StandIns":
        """The same, sorted by source. Answers then follow the user's own order, and their rows pack small."""
        rows, order = self.source_rows.sort(stable=True)
        positions = torch.arange(len(self.split)).view(self.copies, -1)[:, order].flatten()
        sources = None if self.sources is None else self.sources.subset(positions)
        return replace(self, split=self.split.subset(positions), source_rows=rows, sources=sources)


class Maker:
    """It knows the training set and nothing of any model."""

    def __init__(self, sample: Split) -> None:
        self.sample = sample
        self.words = Words(sample) if isinstance(sample.source, Texts) else None
        self.pool = Pool(self.words.split if self.words else sample)
        self._dtype = self.pool.split.read(torch.arange(1)).values.dtype
        self._last: dict[object, StandIns] = {}

    @cached_property
    def trials(self) -> Trials:
        """How each generator does on this data."""
        return Trials(self.pool)

    def make(self, using: str | OwnGenerator, most: int, seed: int) -> StandIns:
        """At most `most` stand-ins, by a generator's name, by "auto", or by the user's function."""
        if not isinstance(using, str):
            return self._by_function(using, most, seed).in_row_order()
        if (using, most, seed) not in self._last:
            self._last = {(using, most, seed): self._by_name(using, most, seed).in_row_order()}
        return self._last[using, most, seed]

    def _by_name(self, name: str, most: int, seed: int) -> StandIns:
        positions, copies = self._positions(most, 2)
        name = self.trials.choice() if name == "auto" else name
        generator = GENERATORS[name]
        if self.pool.kind not in generator.kinds:
            raise UsageError(f"{name} stand-ins need {' or '.join(generator.kinds)}. Leave the choice to vprobe.")
        with seeded("stand-ins", seed):
            positions = self.pool.trusted(positions) if generator.near else positions
            batches = self._batches(positions.repeat(copies), lambda part: generator.make(self.pool, part))
        sources = self.sample.subset(positions.repeat(copies))
        made = Split.of(
            self.words.texts(batches) if self.words else stored(batches, self.sample.source), sources.labels
        )
        distinguishability = self.trials.distinguishability(name)
        if self.pool.kind == "text" and self.words is None:
            name += "-tokens"  # Those made from a model's tokens are other stand-ins than those made from the words.
        notes = tuple(
            Note("doubtful_stand_ins", f"{text}. See `vprobe stand-ins`") for text in self._doubts(distinguishability)
        )
        return StandIns(name, made, self.sample.rows[positions], copies, sources, distinguishability, notes)

    def _by_function(self, function: OwnGenerator, most: int, seed: int) -> StandIns:
        positions, copies = self._positions(most, 1)
        sources = self.sample.subset(positions.repeat(copies))
        with seeded("stand-ins", seed), as_input_error("your generator of stand-ins failed", "Fix it.", Exception):
            if isinstance(sources.source, Texts):
                source: Any = _own_texts(function, sources.source, sources)
            else:
                batches = self._batches(positions.repeat(copies), lambda part: _own_values(function, self.sample, part))
                source = stored(batches, self.sample.source)
        made = Split.of(source, sources.labels)
        notes = (REAL_EXAMPLES,) if made.fingerprint == sources.fingerprint else ()
        return StandIns(_own_name(made), made, self.sample.rows[positions], copies, sources, notes=notes)

    def _positions(self, most: int, fewest_in_class: int) -> tuple[Tensor, int]:
        """The examples to start from, and how often. Blended with itself, an example would lose nothing."""
        labels = self.pool.labels
        usable = (labels.bincount()[labels] >= fewest_in_class).nonzero()[:, 0]
        if not len(usable):
            raise NotApplicable("every class has one example, so there is nothing to blend it with")
        if self.pool.kind not in ("text", "codes"):
            most = min(most, max(1, MOST_BYTES // self._as_stored(self.pool.split.read(usable[:1])).values.nbytes))
        return usable[:most], max(1, min(MOST_COPIES, most // len(usable)))

    def _batches(self, positions: Tensor, make: Callable[[Tensor], Batch]) -> list[Batch]:
        parts = positions.split(BATCH)
        return [self._as_stored(make(part)) for part in track(parts, "making stand-ins", len(parts))]

    def _as_stored(self, x: Batch) -> Batch:
        """With the training set's type of number."""
        if self.sample.source.raw_images:
            return x.with_values((x.values * 255).round().clamp(0, 255).byte())
        if x.values.is_floating_point() and not self._dtype.is_floating_point:
            return x.with_values(x.values.round().to(self._dtype))
        return x

    def _doubts(self, distinguishability: float) -> Iterator[str]:
        if distinguishability > EASILY_DISTINGUISHED and self.pool.kind != "text":
            yield f"unlike the data: a probe tells {distinguishability:.0%} of the stand-ins from real inputs"
        if isinstance(self.sample.source, Texts) and len(self.sample.source.columns) > 1:
            yield "made from pairs: a changed pair of sentences may not keep its label"


def maker_for(train: Split) -> Maker:
    """The split keeps its last one, which serves again while the examples' content and form stay the same."""
    sample = neutral_sample(train)
    fields = None if isinstance(sample.source, Texts) else list(sample.read(torch.arange(1)).fields)
    padding = getattr(sample.source, "pad_id", None), sample.source.lengths is None
    form = sample.preprocess.to_dict(), sample.source.raw_images, fields, padding
    key = digest([sample.fingerprint, sample.rows.tolist(), form])
    if key not in train.derived.get("stand-ins", {}):
        train.derived["stand-ins"] = {key: Maker(sample)}
    return train.derived["stand-ins"][key]


def ready_made(given: StandIns, most: int) -> StandIns:
    """A fixed sample of a user's set."""
    positions = torch.randperm(len(given.split), generator=generator_for("stand-ins"))[:most]
    sample = given.split.subset(positions)
    return replace(given, name=_own_name(sample), split=sample, source_rows=given.source_rows[positions]).in_row_order()


def _own_name(split: Split) -> str:
    """A user's stand-ins are named by their content."""
    return f"own-{split.fingerprint[:8]}"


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
