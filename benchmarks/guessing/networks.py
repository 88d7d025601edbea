"""Small networks of the kinds that leave different evidence of their inputs."""

from collections.abc import Callable

from torch import nn

CLASSES = 10


def _stages(channels: int, norm: Callable[[int], nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 16), (16, 32), (32, 48)):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), norm(outputs), nn.ReLU()]
    return layers


def _pooled_head(cells: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(cells), nn.Flatten(), nn.Linear(48 * cells**2, CLASSES)]


def batch_norm(channels: int, height: int, width: int) -> nn.Module:
    return nn.Sequential(*_stages(channels, nn.BatchNorm2d), *_pooled_head(1))


def late_batch_norm(channels: int, height: int, width: int) -> nn.Module:
    stem = nn.Conv2d(channels, 8, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.BatchNorm2d(8)
    return nn.Sequential(*stem, *_stages(8, nn.BatchNorm2d), *_pooled_head(2))


def group_norm(channels: int, height: int, width: int) -> nn.Module:
    return nn.Sequential(*_stages(channels, lambda units: nn.GroupNorm(4, units)), *_pooled_head(2))


def pooled(channels: int, height: int, width: int) -> nn.Module:
    return nn.Sequential(*_stages(channels, nn.Identity), *_pooled_head(3))


def flattened(channels: int, height: int, width: int) -> nn.Module:
    cells = -(-height // 8) * -(-width // 8)
    return nn.Sequential(*_stages(channels, nn.Identity), nn.Flatten(), nn.Linear(48 * cells, CLASSES))


def perceptron(channels: int, height: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * height * width, 64), nn.ReLU(), nn.Linear(64, CLASSES))
