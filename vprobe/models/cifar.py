"""Networks for 32-pixel images: the ResNets of He et al. 2016, section 4.2, and the usual ResNet and VGG variants."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from vprobe.models.networks import Dropout

WIDE_RESNETS = {"cifar_resnet18": (2, 2, 2, 2), "cifar_resnet34": (3, 4, 6, 3), "cifar_resnet50": (3, 4, 6, 3)}
VGG_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class PaddedShortcut(nn.Module):
    """Half the size, with zero channels added.

    "strided" takes every second pixel and "pooled" averages; both add half the channels before and half after.
    "appended" takes every second pixel and adds them all after.
    """

    def __init__(self, extra: int, kind: str) -> None:
        super().__init__()
        before = 0 if kind == "appended" else extra // 2
        self.padding, self.pools = (0, 0, 0, 0, before, extra - before), kind == "pooled"

    def forward(self, x: Tensor) -> Tensor:
        """Half the size, with more channels."""
        return functional.pad(functional.avg_pool2d(x, 2) if self.pools else x[:, :, ::2, ::2], self.padding)


class Block(nn.Module):
    """A residual block of two 3×3 convolutions, or a bottleneck of three that widens fourfold."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, shortcut: str, bias: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.length = len(plan)
        for number, (before, after, kernel, step) in enumerate(plan, 1):
            self.add_module(f"conv{number}", nn.Conv2d(before, after, kernel, step, kernel // 2, bias=bias))
            self.add_module(f"bn{number}", nn.BatchNorm2d(after))
        self.shortcut: nn.Module | None = nn.Identity()
        if shortcut == "none":
            self.shortcut = None
        elif shortcut == "projection" and (stride > 1 or inputs != self.outputs):
            project = nn.Conv2d(inputs, self.outputs, 1, stride, bias=False)
            self.shortcut = nn.Sequential(project, nn.BatchNorm2d(self.outputs))
        elif stride > 1:
            self.shortcut = PaddedShortcut(self.outputs - inputs, shortcut)

    def forward(self, x: Tensor) -> Tensor:
        """The residual branch plus the shortcut."""
        out = x
        for number in range(1, self.length + 1):
            out = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(out))
            if number < self.length:
                out = out.relu_()
        return (out if self.shortcut is None else out.add_(self.shortcut(x))).relu_()


class ResNet(nn.Module):
    """A 3×3 stem, stages that double the width and halve the image, average pooling and one linear layer.

    `shortcut` is a kind of `PaddedShortcut`, or "none" for a plain network. `projection` replaces it.
    """

    def __init__(
        self,
        blocks: tuple[int, ...],
        classes: int,
        channels: int = 3,
        width: int = 16,
        dropout: float = 0.0,
        bottleneck: bool = False,
        projection: bool = False,
        stem_stride: int = 1,
        stem_pool: bool = False,
        shortcut: Literal["strided", "pooled", "appended", "none"] = "strided",
        conv_bias: bool = False,
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, width, 3, stem_stride, 1, bias=conv_bias)
        self.bn1 = nn.BatchNorm2d(width)
        self.pool = nn.MaxPool2d(3, 2, 1) if stem_pool else nn.Identity()
        self.stages = len(blocks)
        inputs, kind = width, "projection" if projection else shortcut
        for stage, count in enumerate(blocks):
            layers = nn.Sequential()
            for place in range(count):
                block = Block(inputs, width << stage, 2 if stage and not place else 1, bottleneck, kind, conv_bias)
                layers.append(block)
                inputs = block.outputs
            self.add_module(f"layer{stage + 1}", layers)
        self.dropout = Dropout(dropout)
        self.linear = nn.Linear(inputs, classes)

    def forward(self, x: Tensor) -> Tensor:
        """The logits."""
        x = self.pool(self.bn1(self.conv1(x)).relu_())
        for stage in range(1, self.stages + 1):
            x = self.dropout(getattr(self, f"layer{stage}")(x))
        return self.linear(x.mean((2, 3)))


class Vgg(nn.Module):
    """Five pooled stages, then linear layers with `hidden` units between them."""

    def __init__(
        self,
        stages: tuple[int, ...],
        classes: int,
        channels: int = 3,
        width: int = 64,
        dropout: float = 0.0,
        batch_norm: bool = True,
        conv_bias: bool = True,
        hidden: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for stage, count in enumerate(stages):
            outputs = width << min(stage, 3)
            for _ in range(count):
                self.features.append(nn.Conv2d(channels, outputs, 3, padding=1, bias=conv_bias))
                self.features.extend([nn.BatchNorm2d(outputs), nn.ReLU()] if batch_norm else [nn.ReLU()])
                channels = outputs
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        self.dropout = Dropout(dropout)
        self.classifier = nn.Sequential()
        for units in hidden:
            self.classifier.extend([nn.Linear(channels, units), nn.ReLU()])
            channels = units
        self.classifier.append(nn.Linear(channels, classes))

    def forward(self, x: Tensor) -> Tensor:
        """The logits."""
        return self.classifier(self.dropout(self.features(x).mean((2, 3))))


def pooled_cnn(classes: int, shape: tuple[int, ...], width: int = 32, dropout: float = 0.0) -> nn.Module:
    """Four convolutions, each followed by pooling, ReLU and then BatchNorm; and two linear layers."""
    channels, height, side = shape
    layers = nn.Sequential()
    for stage, kernel in enumerate((5, 3, 3, 3)):
        convolution = nn.Conv2d(channels, width << stage, kernel, padding=kernel // 2)
        channels = convolution.out_channels
        layers.extend([convolution, nn.MaxPool2d(2), nn.ReLU(), nn.BatchNorm2d(channels)])
    hidden = nn.Linear(channels * (height // 16) * (side // 16), channels)
    return layers.extend([nn.Flatten(), Dropout(dropout), hidden, nn.ReLU(), nn.Linear(channels, classes)])
