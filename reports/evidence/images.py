"""Images as arrays, and as folders with a subfolder for each class."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from reports.evidence.examples import Examples

# Models see images of SIDE pixels. Copies are cropped from larger ones.
SIDE, SOURCE_SIDE = 32, 64


def squashed(images: Iterable[Image.Image], side: int) -> np.ndarray:
    """Images as one array of bytes, each resized to a square."""
    return np.stack([image.convert("RGB").resize((side, side), Image.BILINEAR) for image in images])


def shrunk(examples: Examples) -> Examples:
    """The examples at the size that models see."""
    return Examples(squashed(map(Image.fromarray, examples.inputs), SIDE), examples.labels)


def read_folder(folder: Path, side: int) -> Examples:
    """A folder's images, sorted by class and then by name."""
    files = sorted(folder.glob("*/*"))
    _, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    return Examples(squashed(map(Image.open, files), side), labels)


def write_folder(folder: Path, examples: Examples, names: list[str]) -> Path:
    """Save the images as JPEG files of these names."""
    for pixels, label, name in zip(examples.inputs, examples.labels, names, strict=True):
        file = folder / str(label) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file, quality=95)
    return folder


def plain_names(examples: Examples) -> list[str]:
    """Running numbers, which do not show the groups."""
    return [f"img_{row:05}.jpg" for row in range(len(examples))]


def telling_names(examples: Examples) -> list[str]:
    """Names such as 123_aug0.jpg, which show the groups. The examples must be sorted by group."""
    firsts = np.searchsorted(examples.groups, examples.groups)
    copies = np.arange(len(examples)) - firsts
    return [f"{group:03}_aug{copy}.jpg" for group, copy in zip(examples.groups, copies, strict=True)]
