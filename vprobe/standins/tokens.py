"""Stand-ins for sequences of words or tokens. A tokenizer's start and end marks stay where they are."""

import torch
from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.data.fields import Fields
from vprobe.standins.neighbours import BLOCK
from vprobe.standins.pool import Pool

BORROWED = 0.3
# Fillers are among the tokens that make up this share of the text, and are this share of those.
COMMON, NEUTRAL = 0.55, 0.75


def reframe(pool: Pool, sources: Tensor) -> Batch:
    """A sentence's informative words in a new frame: its fillers are drawn again, and more are added at one end."""
    fillers = _fillers_of(pool)
    own = mix(pool, sources, BORROWED)
    own = _redrawn(own, _among(own, fillers), fillers)
    if not _may_lengthen(pool):
        return own
    stranger = pool.read(torch.randint(len(pool), sources.shape))
    extra = _among(stranger, fillers).sum(1).minimum(pool.longest - pool.lengths[sources])
    return _redrawn(*_lengthened(own, extra), fillers)


def unfamiliar(pool: Pool, sources: Tensor) -> Batch:
    """As `reframe`, with a filler for each word that stands once in its class. A new sentence would not have it."""
    if "familiar" not in pool.derived:
        parts = ((pool.read(part), pool.labels[part]) for part in pool.split.parts(torch.arange(len(pool)), BLOCK))
        pairs, counts = torch.cat([_paired(x, labels)[_movable(x)] for x, labels in parts]).unique(return_counts=True)
        pool.derived["familiar"] = pairs[counts > 1]
    made, fillers = reframe(pool, sources), _fillers_of(pool)
    is_familiar = torch.isin(_paired(made, pool.labels[sources]), pool.derived["familiar"])
    is_new = _movable(made) & ~is_familiar & ~_among(made, fillers)
    return _redrawn(made, is_new, fillers) if len(fillers) else made


def mix(pool: Pool, sources: Tensor, share: float = 0.5) -> Batch:
    """A random share of the tokens come from the same places in another example of the class."""
    own, other = pool.read(sources), pool.read(pool.classmates(sources))
    [chances] = own.token_chances(torch.default_generator)
    return own.with_values(own.aligned(other).where(chances < share, own.values))


def _paired(x: Batch, labels: Tensor) -> Tensor:
    """One number for each pair of a token and its sequence's class."""
    return x.values.long() * 2**24 + labels[:, None]


def _fillers_of(pool: Pool) -> Tensor:
    if "fillers" not in pool.derived:
        pool.derived["fillers"] = _fillers(pool)
    return pool.derived["fillers"]


def _fillers(pool: Pool) -> Tensor:
    """Every occurrence of the tokens that are common and say least about the class."""
    sentences = [row[kept] for x in pool.split.batches(BLOCK) for row, kept in zip(x.values, _movable(x), strict=True)]
    tokens, labels = torch.cat(sentences), pool.labels.repeat_interleave(torch.tensor(list(map(len, sentences))))
    if not len(tokens):
        return tokens
    kinds, counts = tokens.unique(return_counts=True)
    counts, order = counts.sort(descending=True, stable=True)
    common = kinds[order[counts.cumsum(0) - counts < COMMON * len(tokens)]]
    information = torch.stack([_divergence(labels[tokens == token], labels) for token in common])
    return tokens[torch.isin(tokens, common[information <= information.quantile(NEUTRAL)])]


def _divergence(subset: Tensor, labels: Tensor) -> Tensor:
    """How far the classes' shares in a subset of the labels are from their shares among all, in nats."""
    prior = labels.bincount() / len(labels)
    shares = subset.bincount(minlength=len(prior)) / len(subset)
    return torch.xlogy(shares, shares / prior.clamp_min(1e-12)).sum()


def _may_lengthen(pool: Pool) -> bool:
    """Whether the sequences are stored without padding, and every field has one number for each token."""
    source = pool.split.source
    if not isinstance(source, Fields) or source.lengths is None:
        return False
    return all(name in source.sequences and field.ndim == 1 for name, field in source.fields.items())


def _movable(x: Batch) -> Tensor:
    assert x.movable is not None
    return x.movable


def _among(x: Batch, tokens: Tensor) -> Tensor:
    return torch.isin(x.values, tokens) & _movable(x)


def _redrawn(x: Batch, places: Tensor, tokens: Tensor) -> Batch:
    if not places.any():
        return x
    return x.with_values(x.values.masked_scatter(places, tokens[torch.randint(len(tokens), (int(places.sum()),))]))


def _lengthened(x: Batch, extra: Tensor) -> tuple[Batch, Tensor]:
    """Each sequence with its first or its last word repeated `extra` times in every field, and where that is."""
    assert x.present is not None and x.movable is not None
    first, last = x.movable.int().argmax(1, keepdim=True), x.movable.cumsum(1).argmax(1, keepdim=True)
    is_after = torch.rand(len(x), 1) < 0.5
    repeated, extra = last.where(is_after, first), extra[:, None] * x.movable.any(1, keepdim=True)
    lengths = x.present.sum(1, keepdim=True) + extra
    places = torch.arange(int(lengths.max()))
    origins = (places - (places - repeated).clamp_min(0).minimum(extra)).clamp_max(x.values.shape[1] - 1)
    longer = x.mapped(lambda tensor: tensor.gather(1, origins))
    start = repeated + is_after
    is_new = (places >= start) & (places < start + extra)
    return Batch(longer.fields, x.positional, places < lengths, longer.movable), is_new
