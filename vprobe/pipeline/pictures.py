"""A sheet of pictures with their titles."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vprobe.report import plots


def save_images(images: Sequence[Any], titles: Sequence[str], path: Path, across: int = 8) -> None:
    """Draw what `Inputs.picture` gives for some inputs, to a .png or .pdf file."""
    figure, panels = plots.panels(len(images), 1.4, 1.7, across)
    for axes, image, title in zip(panels, images, titles, strict=True):
        axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy())
        axes.set_title("\n".join(plots.literal(line[:22]) for line in title.split("\n")), fontsize=8)
        axes.axis("off")
    plots.save(figure, path)
