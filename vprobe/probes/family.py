"""Predictive families: MLPs with given hidden layers."""

from dataclasses import dataclass

from torch import nn

from vprobe.errors import NotApplicable, UsageError


@dataclass(frozen=True)
class Family:
    """The shape of a probe: an MLP's hidden widths, and its LeakyReLU's `slope`. With no hidden layer it is linear.

    A pruned family has a random share of each layer's weights `kept`, with all that a smaller share has (appendix E.1).
    """

    hidden: tuple[int, ...] = (128, 128)
    slope: float = 0.01
    kept: float = 1.0

    @classmethod
    def of_size(cls, width: int, depth: int) -> "Family":
        """The family with `depth` hidden layers of `width` units."""
        if width < 1 or depth < 0:
            raise UsageError(
                f"probes cannot have width {width} and depth {depth}. Give a width from 1 and a depth from 0."
            )
        return cls((width,) * depth)

    @classmethod
    def like(cls, head: nn.Module | None) -> "Family":
        """The family of a model's own head."""
        layers = [] if head is None else [layer for layer in head.modules() if not list(layer.children())]
        layers = [layer for layer in layers if not isinstance(layer, nn.Dropout | nn.Flatten | nn.Identity)]
        linear = [layer for layer in layers[::2] if isinstance(layer, nn.Linear)]
        slopes = [getattr(f, "negative_slope", 0.0) for f in layers[1::2] if isinstance(f, nn.ReLU | nn.LeakyReLU)]
        if len(linear) + len(slopes) != len(layers) or len(linear) != len(slopes) + 1 or len(set(slopes)) > 1:
            raise NotApplicable(
                "the head is not linear layers with ReLU or LeakyReLU between, so own_head cannot copy it. Give "
                "--probe-width and --probe-depth instead"
            )
        return cls(tuple(layer.out_features for layer in linear[:-1]), *slopes[:1])
