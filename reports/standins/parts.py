"""Rendered photographs of one kind of part, always in the same place, as a camera above a conveyor takes them.

No real set of this kind is among the eighteen. The class is which of the plate's holes lacks its screw, if any.
"""

import torch
from torch import Tensor

SIDE = 96
HOLES = (-0.5, -0.35), (0.5, -0.35), (-0.3, 0.4), (0.55, 0.3)


def rendered_parts(count: int) -> tuple[Tensor, Tensor]:
    """Images with pixels from 0 to 1, and their labels."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        labels = torch.randint(len(HOLES) + 1, (count,))
        return torch.stack([_part(int(label)) for label in labels]), labels


def _part(empty_hole: int) -> Tensor:
    steps = torch.linspace(-1, 1, SIDE)
    x, y = steps[None] + 0.015 * torch.randn(()), steps[:, None] + 0.015 * torch.randn(())
    is_plate = (x.abs() < 0.8) & (y.abs() < 0.65) & (x + y > -1.15)
    brightness = torch.where(is_plate, 0.55 + 0.05 * torch.randn(SIDE, 1), 0.2)
    for hole, (across, down) in enumerate(HOLES):
        distance = torch.hypot(x - across, y - down)
        shade = (0.3 if hole == empty_hole else 0.62) + 0.08 * torch.randn(())
        brightness = torch.where(distance < 0.14, 0.35, brightness).where(distance > 0.1, shade)
    for across, down in torch.rand(3, 2) * 1.6 - 0.8:
        brightness = brightness * (1 - 0.5 * torch.exp(-((x - across) ** 2 + (y - down) ** 2) / 0.01))
    light = 1 + 0.1 * torch.randn(3, 1, 1).mean() + 0.1 * torch.randn(()) * x + 0.02 * torch.randn(3, 1, 1)
    return (brightness * light + 0.02 * torch.randn(3, SIDE, SIDE)).clamp(0, 1)
