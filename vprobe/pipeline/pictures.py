"""A sheet of a model's input images."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from vprobe.report import plots


def save_images(images: Tensor, titles: Sequence[str], path: Path, across: int = 8) -> None:
    """Each channel is stretched to its range, which undoes a normalization."""
    low, high = images.amin((0, 2, 3), keepdim=True), images.amax((0, 2, 3), keepdim=True)
    images = ((images - low) / (high - low).clamp_min(1e-9)).expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
    figure, panels = plots.panels(len(images), 1.4, 1.7, across)
    for axes, image, title in zip(panels, images, titles, strict=True):
        axes.imshow(image.numpy())
        axes.set_title("\n".join(plots.literal(line[:22]) for line in title.split("\n")), fontsize=8)
        axes.axis("off")
    plots.save(figure, path)
