"""The training set in a form that depends on no model, and the way from that form to one model's inputs."""

from dataclasses import replace

import torch
from torch import Tensor

from vprobe.data.fields import Fields
from vprobe.data.preprocess import Preprocess
from vprobe.data.split import Split
from vprobe.data.text import Texts
from vprobe.data.transformed import Transformed

MOST_EXAMPLES = 15_000
LARGEST_SIDE = 256
# A sequence is left out if it is longer than this, and than so many medians. All in its batch would be padded to it.
LONG, MOST_MEDIANS = 10_000, 100


def neutral_form(split: Split) -> Split:
    """Sentences as they were written, and a table before any scaler."""
    if isinstance(split.source, Transformed):
        return replace(split, source=split.source.original)
    return split if split.wording is None else replace(split, source=split.wording.texts, wording=None)


def neutral_sample(train: Split) -> Split:
    """A fixed sample in that form, with raw images near their stored size."""
    sample = replace(neutral_form(train).sample(MOST_EXAMPLES, "stand-ins"), derived={})
    lengths = _lengths(sample)
    if lengths is not None:
        sample = sample.subset((lengths <= max(LONG, MOST_MEDIANS * int(lengths.median()))).nonzero()[:, 0])
    return sample.prepared(_frame(sample)) if sample.source.raw_images else sample


def as_inputs(made: Split, train: Split) -> Split:
    """Stand-ins as the model of this training set takes them."""
    if isinstance(train.source, Transformed):
        return replace(made, source=Transformed(made.source, train.source.function))
    if isinstance(made.source, Texts) and train.wording is not None:
        made = replace(made, source=train.wording.encode(made.source))
    if isinstance(made.source, Fields) and isinstance(train.source, Fields):
        made = replace(made, source=made.source.formed_like(train.source))
    return made.prepared(train.preprocess)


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
