"""Other stand-ins for text and for series, and each network's accuracy on them. None of these is in the product."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

import vprobe
from reports.standins import grids
from reports.standins.sets import Examples, tokens_of
from reports.standins.training import outputs_of
from reports.standins.zoos import Zoo

DROPPED, WARP = 0.25, 0.03


def scores_of_ideas(zoo: Zoo, work: Path) -> pd.DataFrame:
    """A row for each network, with a column for each idea that suits the zoo's data."""
    torch.manual_seed(0)
    random.seed(0)
    train = zoo.splits[0]
    made = {name: idea(train) for name, idea in IDEAS.get(zoo.grid, {}).items()}
    rows = [
        {"network": name, **{idea: _accuracy(network, examples) for idea, examples in made.items()}}
        for name, network in zoo.networks(work)
    ]
    return pd.DataFrame(rows)


def _accuracy(network: torch.nn.Module, examples: Examples) -> float:
    order = (examples.inputs != 0).sum(1).argsort()
    return float((outputs_of(network, examples.inputs[order]).argmax(1) == examples.labels[order]).double().mean())


def _classmates(labels: Tensor) -> Tensor:
    return torch.multinomial((labels[:, None] == labels).float(), 1)[:, 0]


def _by_generator(name: str, train: Examples) -> Examples:
    made = vprobe.stand_ins((train.sentences, train.labels), name).made.part(len(train)).examples
    return Examples(tokens_of(made.inputs.plain()), made.labels)


def _spliced(train: Examples) -> Examples:
    """The first half of a sentence, and the second half of another of its class."""
    words = [sentence.split() for sentence in train.sentences]
    pairs = zip(words, (words[row] for row in _classmates(train.labels)), strict=True)
    texts = [" ".join(own[: len(own) // 2] + other[len(other) // 2 :]) for own, other in pairs]
    return Examples(tokens_of(texts), train.labels)


def _without_rare_words(train: Examples) -> Examples:
    """A sentence without the words that no other has, which only memory could use."""
    words = [sentence.lower().split() for sentence in train.sentences]
    counts = pd.Series([word for sentence in words for word in set(sentence)]).value_counts().to_dict()
    texts = [" ".join(word for word in sentence if counts[word] > 1) for sentence in words]
    return Examples(tokens_of(texts), train.labels)


def _with_words_dropped(train: Examples) -> Examples:
    texts = [" ".join(word for word in text.split() if random.random() > DROPPED) for text in train.sentences]
    return Examples(tokens_of(texts), train.labels)


def _aligned_mean(train: Examples) -> Examples:
    """The mean of a series and another of its class, which is first rolled to where it matches best."""
    own, other = train.inputs, train.inputs[_classmates(train.labels)]
    steps = own.shape[1]
    lags = torch.fft.irfft(torch.fft.rfft(own) * torch.fft.rfft(other).conj(), steps).argmax(1, keepdim=True)
    return Examples((own + other.gather(1, (torch.arange(steps) - lags) % steps)) / 2, train.labels)


def _warped(train: Examples) -> Examples:
    """A series whose time runs a little faster and slower by turns."""
    count, steps = train.inputs.shape
    offsets = functional.interpolate(WARP * steps * torch.randn(count, 1, 5), steps, mode="linear")[:, 0]
    times = (torch.arange(steps) + offsets).round().long().clamp(0, steps - 1)
    return Examples(train.inputs.gather(1, times), train.labels)


def _with_other_spectrum(train: Examples) -> Examples:
    """The phases of a series, with the amplitudes of another of its class."""
    spectra = torch.fft.rfft(train.inputs)
    mixed = spectra.sgn() * spectra[_classmates(train.labels)].abs()
    return Examples(torch.fft.irfft(mixed, train.inputs.shape[1]), train.labels)


IDEAS: dict[tuple[grids.Recipe, ...], dict[str, Callable[[Examples], Examples]]] = {
    grids.TEXT: {
        "unfamiliar": partial(_by_generator, "unfamiliar"),
        "spliced halves": _spliced,
        "rare words removed": _without_rare_words,
        "words dropped": _with_words_dropped,
    },
    grids.SERIES: {"aligned mean": _aligned_mean, "warped time": _warped, "another's spectrum": _with_other_spectrum},
}
