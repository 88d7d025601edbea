"""Ways in which new data differs from the training data. Each takes test examples, and keeps their labels."""

import io
import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageFilter

from vprobe.data.examples import Examples
from vprobe.inputs.image_stores import ImageArray
from vprobe.inputs.images import Images
from vprobe.inputs.texts import Texts

Shift = Callable[[Examples], Examples]


def of_images(change: Callable[[Image.Image], Image.Image], test: Examples) -> Examples:
    """Each image is changed at its stored size."""
    pixels = test.inputs.plain().transpose(0, 2, 3, 1)
    changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in pixels])
    return Examples(Images(ImageArray(torch.tensor(changed).permute(0, 3, 1, 2))), test.labels)


def jpeg(image: Image.Image) -> Image.Image:
    """At a quality of 50."""
    file = io.BytesIO()
    image.save(file, "jpeg", quality=50)
    return Image.open(file)


def noise(image: Image.Image, generator: np.random.Generator = np.random.default_rng(0)) -> Image.Image:  # noqa: B008
    """Of deviation 0.05."""
    pixels = np.asarray(image)
    return Image.fromarray((pixels + generator.normal(0, 0.05 * 255, pixels.shape)).clip(0, 255).astype(np.uint8))


def with_typing_errors(rate: float, test: Examples) -> Examples:
    """So many of the letters are dropped, doubled or replaced."""
    generator = random.Random(0)

    def typed(letter: str) -> str:
        is_hit = letter.isalpha() and generator.random() < rate
        return generator.choice(["", 2 * letter, chr(generator.randrange(97, 123))]) if is_hit else letter

    sentences = ["".join(map(typed, sentence)) for sentence in test.inputs.plain()]
    return Examples(Texts([sentences], "typing errors"), test.labels)


def with_other_shares(test: Examples) -> Examples:
    """Every second class keeps a quarter of its examples."""
    is_kept = (test.labels % 2 == 0) | (torch.rand(len(test), generator=torch.Generator().manual_seed(0)) < 0.25)
    return test.take(is_kept.nonzero()[:, 0])


OF_IMAGES: dict[str, Shift] = {
    "JPEG": partial(of_images, jpeg),
    "noise": partial(of_images, noise),
    "blur": partial(of_images, lambda image: image.filter(ImageFilter.GaussianBlur(0.8))),
    "dimmed": partial(of_images, lambda image: image.point(lambda value: value // 2)),
}
OF_TEXT: dict[str, Shift] = {f"{rate:.0%} typing errors": partial(with_typing_errors, rate) for rate in (0.03, 0.1)}
