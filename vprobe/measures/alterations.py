"""The inputs of release 0.1's `gap_score`: nine altered copies of each example, or six where it is no image.

Three kinds of alteration keep the class but not the example, so that no one kind of augmentation defeats the test:
shifts, parts taken from another example of the class, and noise drawn from the classes' own variation.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.measures.mixup import partners, sample_with_partners
from vprobe.measures.subject import Subject
from vprobe.runtime.randomness import generator_for

SHIFTS = (1 / 16, 1 / 8, 1 / 8)
PATCH_SIDE = 0.7
NOISE = 0.9
STRAY_TOKENS = 0.15
# Noise is passed between the examples of a batch, so the batch must not depend on the device.
BATCH = 64


def alterations(x: Tensor, others: list[Tensor], generator: torch.Generator) -> Iterator[Tensor]:
    """Each of `others` holds, for each row of x, another input of the same class."""
    if x.ndim == 4:
        yield from (shifted(x, share, generator) for share in SHIFTS)
    for step, other in enumerate(others, 1):
        yield torch.where(_patch(x, generator), other, x)
        yield x.lerp(other, 0.5)
        # The difference of two inputs of one class has twice the within-class covariance.
        yield x + NOISE / math.sqrt(2) * (x - other).roll(step, 0)


def token_alterations(x: Batch, others: list[Tensor], generator: torch.Generator) -> Iterator[Tensor]:
    """The first two of `others` hold tokens from examples of the same class, and the last from another class."""
    *alike, unlike = others
    first_half, chances = x.token_shares() < 0.5, iter(x.token_chances(generator, 4))
    for other, half in zip(alike, (first_half, ~first_half), strict=True):
        yield torch.where(half, other, x.values)
        yield torch.where(next(chances) < 0.5, other, x.values)
        yield torch.where(next(chances) < STRAY_TOKENS, unlike, x.values)


def shifted(x: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Move each image by `share` of its side, at least a pixel, in a random direction; edges are mirrored."""
    angle = torch.rand(len(x), generator=generator) * 2 * math.pi
    for axis, part in ((2, angle.sin()), (3, angle.cos())):
        side = x.shape[axis]
        places = (torch.arange(side) + (part * max(1, share * side)).round().long()[:, None]) % (2 * side)
        places = torch.minimum(places, 2 * side - 1 - places).to(x.device)
        x = x.gather(axis, (places[:, None, :, None] if axis == 2 else places[:, None, None, :]).expand_as(x))
    return x


def _patch(x: Tensor, generator: torch.Generator) -> Tensor:
    """Half of each input: a square of an image, or random entries of anything else."""
    if x.ndim != 4:
        return (torch.rand(x.shape, generator=generator) < 0.5).to(x.device)
    starts = torch.rand(2, len(x), 1, generator=generator) * (1 - PATCH_SIDE)
    offsets = [(torch.arange(side) + 0.5) / side - start for side, start in zip(x.shape[2:], starts, strict=True)]
    down, across = ((offset > 0) & (offset < PATCH_SIDE) for offset in offsets)
    return (down[:, None, :, None] & across[:, None, None, :]).to(x.device)


@torch.no_grad()
def altered_logits(subject: Subject, examples: int) -> tuple[Tensor, Tensor]:
    """A sample's positions, and its logits as (copies, examples, classes). One seed alters alike for every model."""
    classifier = subject.classifier
    if ("altered", examples) not in subject.shared:
        generator = generator_for("alterations", subject.seed)
        sample, labels = subject.by_length(sample_with_partners(subject, examples, generator)), subject.train.labels
        alike = [True, True, False] if classifier.example.is_tokens else [True, True]
        others, parts = [partners(labels, same_class, generator) for same_class in alike], []
        for _, x, values in subject.with_partners(sample, others, BATCH, "altering inputs"):
            altered = (
                token_alterations(x, values, generator)
                if x.is_tokens
                else alterations(x.real_values(), values, generator)
            )
            copies = torch.cat(list(altered))
            repeated = x.repeated(len(copies) // len(x)).holding(copies)
            step = len(x) if x.is_tokens else classifier.batch_size
            logits = torch.cat([classifier.logits(repeated[at : at + step]) for at in range(0, len(copies), step)])
            parts.append(logits.unflatten(0, (-1, len(x))))
        subject.shared["altered", examples] = sample.to(subject.device), torch.cat(parts, 1)
    return subject.shared["altered", examples]
