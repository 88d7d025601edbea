"""The generators of stand-ins by name. A recipe is such a name, or for labels by a teacher, NAME+LABELLING."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vprobe.data.batch import Batch
from vprobe.standins import images, tokens, vectors
from vprobe.standins.pool import Pool

# Labellings by a teacher. Each multiplies the teacher's odds of the source's own label by so much.
SOURCE_LABEL_ODDS = {"hinted": 3.0, "teacher": 1.0}


@dataclass(frozen=True)
class Generator:
    """`make` gives a stand-in for each of a pool's positions. One that stays `near` them may need a teacher."""

    make: Callable[[Pool, Tensor], Batch]
    kinds: tuple[str, ...]
    near: bool = False


# For each kind of input, those whose stand-ins are harder to trace to their sources come first.
GENERATORS = {
    "mirrored-band": Generator(images.mirrored_band, ("images",)),
    "band": Generator(images.band, ("images",)),
    "swap": Generator(vectors.swap, ("rows", "images", "vectors", "sequences"), near=True),
    "near": Generator(vectors.near, ("rows", "images", "vectors", "sequences"), near=True),
    "reframe": Generator(tokens.reframe, ("text",)),
    "mix": Generator(tokens.mix, ("text",)),
    "unfamiliar": Generator(tokens.unfamiliar, ("text",)),
}


def recipes_of(generator: str) -> list[str]:
    """With each labelling that suits it."""
    return [generator, *(f"{generator}+{labelling}" for labelling in SOURCE_LABEL_ODDS if GENERATORS[generator].near)]


RECIPES = [recipe for generator in GENERATORS for recipe in recipes_of(generator)]
