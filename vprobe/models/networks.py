"""The paper's networks: an encoder, a representation that may be Gaussian, and an MLP head (Dubois et al. 2020, D)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

EVALUATION_SAMPLES = 12


class Dropout(nn.Dropout):
    """On a CPU, torch spends longer drawing a mask than convolving. This cuts each 64-bit draw into four."""

    def forward(self, x: Tensor) -> Tensor:
        """As nn.Dropout, with the rate rounded to 16 bits."""
        if not self.training or not 0 < self.p < 1 or x.device.type != "cpu":
            return super().forward(x)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        mask = bits.to(torch.float32).sub_(dropped - 2**15 - 1).clamp_(0, 1).mul_(2**16 / (2**16 - dropped))
        return x * mask.to(x.dtype).as_strided(x.shape, torch.empty_like(x).stride())


def mlp(sizes: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers of the given sizes, with LeakyReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.LeakyReLU(), Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(sizes[-2], sizes[-1]))


def mlp_encoder(shape: tuple[int, ...], width: int, depth: int, outputs: int, dropout: float) -> nn.Sequential:
    """`depth` hidden layers of `width` units, on the flattened input."""
    return nn.Sequential(nn.Flatten(), *mlp([math.prod(shape), *[width] * depth, outputs], dropout))


def nin_encoder(shape: tuple[int, ...], width: int, depth: int, outputs: int, dropout: float) -> nn.Sequential:
    """The network in network of appendix D.3: `depth` blocks of `width` channels, each halving the image."""
    layers: list[nn.Module] = [nn.Conv2d(shape[0], width, 1), nn.ReLU(inplace=True)]
    for _ in range(depth):
        layers += [nn.Conv2d(width, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(width, width, 1), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(width, width, 1), nn.ReLU(inplace=True), Dropout(dropout)]
    return nn.Sequential(*layers, nn.Conv2d(width, outputs, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Network(nn.Module):
    """head(norm(z)), where z is the encoder's output or a draw from the Gaussian that it describes.

    A Gaussian encoder gives a mean and σ, with deviation softplus(σ − 5). Training takes one draw. Evaluation averages
    the predicted probabilities over 12 draws whose noise is stored with the weights, so that it repeats exactly.
    """

    noise: Tensor

    def __init__(self, encoder: nn.Module, head: nn.Module, z_dim: int, stochastic: bool, z_norm: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.norm = nn.BatchNorm1d(z_dim, affine=False) if z_norm else nn.Identity()
        self.head = head
        self.z_dim = z_dim
        self.stochastic = stochastic
        if stochastic:
            self.register_buffer("noise", torch.randn(EVALUATION_SAMPLES, 1, z_dim))

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The representation's mean and deviation; the latter is None for a deterministic encoder."""
        code = self.encoder(x)
        if not self.stochastic:
            return code, None
        mean, sigma = code.to(self.noise.dtype).chunk(2, dim=1)
        return mean, functional.softplus(sigma - 5)

    def represent(self, mean: Tensor, deviation: Tensor | None) -> Tensor:
        """The head's input: one draw in training mode, and the mean in evaluation mode."""
        return self.norm(mean + deviation * torch.randn_like(mean) if self.training and deviation is not None else mean)

    def feature_deviations(self, x: Tensor) -> Tensor:
        """How far a Gaussian encoder's draws lie from their mean, in the units of the head's input."""
        mean, deviation = self.encode(x)
        assert deviation is not None
        return self.norm(mean + deviation) - self.norm(mean)

    def features_and_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The head's input, without any draw in evaluation mode; and the logits."""
        mean, deviation = self.encode(x)
        z = self.represent(mean, deviation)
        if deviation is None or self.training:
            return z, self.head(z)
        draws = self.head(self.norm((mean + deviation * self.noise).flatten(0, 1))).unflatten(0, (-1, len(x)))
        return z, draws.log_softmax(2).logsumexp(0) - math.log(EVALUATION_SAMPLES)

    def forward(self, x: Tensor) -> Tensor:
        """The logits."""
        return self.features_and_logits(x)[1]
