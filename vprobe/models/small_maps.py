"""On a map that is smaller than its kernel, a convolution mostly multiplies padding. One matrix does the same faster.

That is how VGG ends on 32-pixel images, and how networks that were made for ImageNet end on small ones.
It saves a fifth of a pass of ResNet-18 at 32 pixels.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.models.plain import clone

# The matrix grows with the square of the number of pixels.
MOST_PIXELS = 4


def with_small_maps_as_matrices(model: nn.Module) -> nn.Module:
    """A copy for running only, since it reads those layers' weights just once. Its maps must be channels-last."""
    model = clone(model, share_weights=True)
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.groups == 1 and math.prod(layer.kernel_size) > MOST_PIXELS:
            layer.__class__ = _Convolution
            layer.matrices = {}  # type: ignore[assignment]
    return model


class _Convolution(nn.Conv2d):
    # By the size of the map: (output row, output column, output channel, input pixel and channel).
    matrices: dict[torch.Size, Tensor]

    def forward(self, input: Tensor) -> Tensor:
        size = input.shape[2:]
        if input.ndim != 4 or size.numel() > MOST_PIXELS:
            return super().forward(input)
        if size not in self.matrices:
            self.matrices[size] = self._matrix(size)
        matrix = self.matrices[size]
        maps = functional.linear(input.permute(0, 2, 3, 1).flatten(1), matrix.flatten(0, 2))
        maps = maps.unflatten(1, matrix.shape[:3])
        return (maps if self.bias is None else maps + self.bias).permute(0, 3, 1, 2)

    def _matrix(self, size: torch.Size) -> Tensor:
        """Convolving each single pixel with each single tap of the kernel shows which outputs that pair reaches."""
        pixels, taps = (
            torch.eye(math.prod(shape), device=self.weight.device).view(-1, 1, *shape)
            for shape in (size, self.kernel_size)
        )
        reached = self._conv_forward(pixels, taps, None)
        return torch.einsum("ptrc,oit->rcopi", reached, self.weight.flatten(2)).flatten(3).contiguous()
