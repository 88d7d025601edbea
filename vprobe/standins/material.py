"""The training set in a form that depends on no model, and the way from that form to one model's inputs."""

from dataclasses import replace
from itertools import chain, pairwise

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.fields import Fields
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import ArraySource, Source, Split
from vprobe.data.text import Texts

MOST_EXAMPLES = 15_000
LARGEST_SIDE = 256
END = 0
# A sequence is left out if it is longer than this, and than so many medians. All in its batch would be padded to it.
LONG, MOST_MEDIANS = 10_000, 100


def neutral_sample(train: Split) -> Split:
    """A fixed sample: sentences as they were written, and raw images near their stored size, not normalized."""
    sample = replace(train.sample(MOST_EXAMPLES, "stand-ins"), derived={})
    if sample.wording is not None:
        sample = replace(sample, source=sample.wording.texts, wording=None)
    lengths = _lengths(sample)
    if lengths is not None:
        sample = sample.subset((lengths <= max(LONG, MOST_MEDIANS * int(lengths.median()))).nonzero()[:, 0])
    return sample.prepared(_frame(sample)) if sample.source.raw_images else sample


def as_inputs(made: Split, train: Split) -> Split:
    """Stand-ins as the model of this training set takes them."""
    if isinstance(made.source, Texts) and train.wording is not None:
        made = replace(made, source=train.wording.encode(made.source))
    if isinstance(made.source, Fields) and isinstance(train.source, Fields):
        made = replace(made, source=made.source.formed_like(train.source))
    return made.prepared(train.preprocess)


def stored(batches: list[Batch], like: Source) -> Source:
    """A source that holds these batches."""
    if isinstance(like, Fields):
        return Fields.joined(batches, like.pad_id) if like.lengths is None else Fields.of_present(batches, like.pad_id)
    return ArraySource(torch.cat([batch.values for batch in batches]), like.raw_images)


def _lengths(split: Split) -> Tensor | None:
    """Of sequences in steps, and of texts in characters."""
    if isinstance(split.source, Texts):
        return torch.tensor([sum(map(len, row)) for row in split.source.of_rows(split.rows)])
    return None if split.source.lengths is None else split.source.lengths[split.rows]


def _frame(sample: Split) -> Preprocess:
    """A model's own resizing of the square at an image's centre gives what its resizing of the image does."""
    own = sample.preprocess
    frame = Preprocess(channels=sample.channels(), decoding=tuple(step for step in own.decoding if step != "bgr"))
    if own.shape is None:
        return frame
    sides = sorted(min(sample.prepared(frame).read(at).values.shape[2:]) for at in torch.arange(len(sample))[:9, None])
    size = min(sides[len(sides) // 2], max(LARGEST_SIDE, *own.shape))
    return replace(frame, size=size, crop=None if own.squashes else 1.0)


class Words:
    """Sentences as sequences of numbered words, with a mark after each sentence of a pair.

    A text without spaces is cut into its characters.
    """

    def __init__(self, split: Split) -> None:
        assert isinstance(split.source, Texts)
        rows = split.source.of_rows(split.rows)
        spaced = [" " in text.strip() or text.isascii() for text in chain.from_iterable(rows)]
        self.space = " " if 2 * sum(spaced) >= len(spaced) else ""
        self.where = split.source.where
        numbers = {"": END}
        sequences = [
            [numbers.setdefault(word, len(numbers)) for text in row for word in (*self._words_of(text), "")]
            for row in rows
        ]
        self.words = list(numbers)
        lengths = torch.tensor(list(map(len, sequences)))
        fields = {"words": torch.tensor(list(chain.from_iterable(sequences)))}
        self.split = Split.of(Fields(fields, lengths=lengths, sequences=frozenset(fields)), split.labels)

    def texts(self, batches: list[Batch]) -> Texts:
        """The sentences that these sequences spell."""
        rows = []
        for batch in batches:
            assert batch.present is not None
            rows += [self._sentences(row[kept].tolist()) for row, kept in zip(batch.values, batch.present, strict=True)]
        return Texts(list(map(list, zip(*rows, strict=True))), self.where)

    def _words_of(self, text: str) -> list[str]:
        return text.split() if self.space else list(text)

    def _sentences(self, numbers: list[int]) -> list[str]:
        ends = [-1, *(place for place, number in enumerate(numbers) if number == END)]
        return [self.space.join(self.words[n] for n in numbers[start + 1 : end]) for start, end in pairwise(ends)]
