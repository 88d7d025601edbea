"""Stand-ins for sequences of words or tokens. A tokenizer's start and end marks stay where they are."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vprobe.inputs.base import Inputs
from vprobe.inputs.batch import Batch
from vprobe.inputs.fields import Fields
from vprobe.inputs.texts import WordCoding
from vprobe.standins.pool import Pool

BORROWED = 0.3
# Fillers are among the tokens that make up this share of the text, and are this share of those.
COMMON, NEUTRAL = 0.55, 0.75
BINS = 1021
OF_TOKENS = "-tokens"


class TokenPool(Pool):
    """A pool of sentences. Its stand-ins are always easy to tell from real text, so that gives no warning."""

    generators = ("reframe", "mix", "unfamiliar")
    usual_generators = ("reframe",)
    kind = "text"
    looks_real = False
    has_sparse_features = True

    def reframe(self, sources: Tensor) -> Batch:
        """A sentence's informative words in a new frame: its fillers are drawn again, and more are added at one end."""
        own = self.mix(sources, BORROWED)
        own = _redrawn(own, _among(own, self._fillers), self._fillers)
        if not self._may_lengthen():
            return own
        lengths = self.numbers.lengths
        assert lengths is not None
        stranger = self.read(torch.randint(len(self), sources.shape))
        extra = _among(stranger, self._fillers).sum(1).minimum(lengths.max() - lengths[sources])
        return _redrawn(*_lengthened(own, extra), self._fillers)

    def unfamiliar(self, sources: Tensor) -> Batch:
        """The stand-ins of `reframe`, with a filler for each word that stands once in its class."""
        made = self.reframe(sources)
        is_familiar = torch.isin(_paired(made.values, self.labels[sources, None]), self._familiar)
        is_new = _movable(made) & ~is_familiar & ~_among(made, self._fillers)
        return _redrawn(made, is_new, self._fillers) if len(self._fillers) else made

    def mix(self, sources: Tensor, share: float = 0.5) -> Batch:
        """A random share of the tokens come from the same places in another example of the class."""
        own, other = self.read(sources), self.read(self.classmates(sources))
        [chances] = own.token_chances(torch.default_generator)
        return own.with_values(own.aligned(other).where(chances < share, own.values))

    def name_of(self, generator: str) -> str:
        """The generator's name, marked where stand-ins are made from a model's tokens and not from words."""
        return generator if isinstance(self.coding, WordCoding) else generator + OF_TOKENS

    def standardized(self, batch: Batch) -> Tensor:
        """How often each token, and each pair of adjacent ones, occurs. Several share a bin."""
        assert batch.present is not None
        tokens, present = batch.values.long(), batch.present.float()
        counts = torch.zeros(len(batch), BINS).scatter_add_(1, tokens % BINS, present)
        pairs = (tokens[:, :-1] * 31 + tokens[:, 1:] * 17 + 7) % BINS
        return counts.scatter_add_(1, pairs, present[:, :-1] * present[:, 1:])

    def views(self, inputs: Inputs, most: int) -> Tensor:
        """Each text's counts at a length of 1. Tokens count twice as much as pairs, so that order matters less."""
        counts = []
        for batch in self.batches(self.coding.encode(inputs)):
            assert batch.present is not None
            counts.append(self.standardized(batch).scatter_add_(1, batch.values.long() % BINS, batch.present.float()))
        return functional.normalize(torch.cat(counts))[:, None]

    def surfaces(self, inputs: Inputs) -> Tensor:
        """The share of each text's words that stand once among all these texts, and the logarithm of its length."""
        texts = [torch.tensor(tokens).long() for tokens in self._sequences(inputs)]
        is_single = torch.cat(texts).bincount() == 1
        lengths = torch.tensor(list(map(len, texts))).clamp_min(1)
        singles = torch.stack([is_single[tokens].sum() for tokens in texts])
        return torch.stack([10 * singles / lengths, lengths.log() - 2], 1)

    def _sequences(self, inputs: Inputs) -> list[list[Any]]:
        return [tokens for batch in self.batches(self.coding.encode(inputs)) for tokens in batch.sequences()]

    @cached_property
    def _occurrences(self) -> tuple[Tensor, Tensor]:
        """Every token that is no mark, and the class of its example."""
        batches = list(self.batches(self.numbers))
        counts = torch.cat([_movable(batch).sum(1) for batch in batches])
        return torch.cat([batch.values[_movable(batch)] for batch in batches]), self.labels.repeat_interleave(counts)

    @cached_property
    def _familiar(self) -> Tensor:
        """The pairs of a token and a class that occur more than once."""
        pairs, counts = _paired(*self._occurrences).unique(return_counts=True)
        return pairs[counts > 1]

    @cached_property
    def _fillers(self) -> Tensor:
        """Every occurrence of the tokens that are common and say least about the class."""
        tokens, labels = self._occurrences
        if not len(tokens):
            return tokens
        kinds, counts = tokens.unique(return_counts=True)
        counts, order = counts.sort(descending=True, stable=True)
        common = kinds[order[counts.cumsum(0) - counts < COMMON * len(tokens)]]
        information = torch.stack([_divergence(labels[tokens == token], labels) for token in common])
        return tokens[torch.isin(tokens, common[information <= information.quantile(NEUTRAL)])]

    def _may_lengthen(self) -> bool:
        """Whether the sequences are stored without padding, and every field has one number for each token."""
        numbers = self.numbers
        if not isinstance(numbers, Fields) or numbers.lengths is None:
            return False
        return all(name in numbers.sequences and field.ndim == 1 for name, field in numbers.fields.items())


def _paired(tokens: Tensor, labels: Tensor) -> Tensor:
    """One number for each pair of a token and a class."""
    return tokens.long() * 2**24 + labels


def _divergence(subset: Tensor, labels: Tensor) -> Tensor:
    """How far the classes' shares in a subset of the labels are from their shares among all, in nats."""
    prior = labels.bincount() / len(labels)
    shares = subset.bincount(minlength=len(prior)) / len(subset)
    return torch.xlogy(shares, shares / prior.clamp_min(1e-12)).sum()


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
