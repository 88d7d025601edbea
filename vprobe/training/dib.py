"""The Decodable Information Bottleneck as a loss term (Dubois et al. 2020, section 3.3 and appendices E.2 to E.6)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.errors import InputError, UsageError, unknown
from vprobe.probes.family import Family
from vprobe.probes.nuisances import base_expansion, class_numbers, surprise
from vprobe.probes.stack import Layers, Stack
from vprobe.runtime.randomness import generator_for

METHODS = ("unrolled", "reversal")
FULL_RATE_FEATURES = 24


class DIB(nn.Module):
    """β times the mean over digits of the information that adversarial heads find about the nuisances.

    Add `dib(features, labels, indices)` to the loss. `labels` here are those of the whole training set, and `indices`
    say which examples a batch holds. The heads train themselves, by SGD at rate `lr`, in each call in training mode.

    With `method="unrolled"` they first take `steps` steps on the batch, and the encoder's gradient flows through these.
    With "reversal", encoder and heads step at once along opposite gradients of one loss.

    `revision=1` is release 0.1's form, whose heads overshoot on many features and count examples alike, not classes.
    """

    heads: Tensor
    targets: Tensor
    baseline: Tensor
    weights: Tensor

    def __init__(
        self,
        z_dim: int,
        labels: Any,
        beta: float = 10.0,
        *,
        width: int = 128,
        depth: int = 1,
        method: str = "unrolled",
        steps: int = 5,
        lr: float = 0.5,
        seed: int = 0,
        revision: int = 2,
    ) -> None:
        super().__init__()
        if method not in METHODS:
            raise UsageError(unknown("method", method, METHODS))
        if steps < 1:
            raise UsageError(f"steps is {steps}. Give 1 or more.")
        if revision not in (1, 2):
            raise UsageError(f"revision is {revision!r}. Give 1 or 2.")
        self.beta, self.method, self.steps, self.lr, self.revision = beta, method, steps, lr, revision
        numbers = class_numbers(labels)
        targets = base_expansion(numbers, generator_for("bottleneck numbering", seed)).T
        family, generator = Family.of_size(width, depth), generator_for("bottleneck heads", seed)
        stack = Stack(family, z_dim, int(numbers.max()) + 1, 1, len(targets), generator, numbers.device, torch.float32)
        self.sizes, self.slope = stack.sizes, family.slope
        # Without this, the encoder could beat its heads by growing or shrinking the features (E.3).
        self.norm = nn.BatchNorm1d(z_dim, affine=False)
        self.register_buffer("heads", stack.values.flat)
        self.register_buffer("targets", targets.contiguous())
        self.register_buffer("baseline", surprise(targets, numbers).float())
        sizes = numbers.bincount()
        weights = (len(numbers) / len(sizes) / sizes)[numbers] if revision > 1 else torch.ones_like(numbers)
        self.register_buffer("weights", weights.float(), persistent=False)

    def forward(self, features: Tensor, labels: Tensor, indices: Tensor, redrawn: Tensor | None = None) -> Tensor:
        """`labels` is only checked for its length: an example's index already gives its class.

        A noisy encoder should give a second draw of the batch as `redrawn`, on which the heads are then judged.
        Judged on the draw that they were fitted to, they memorize its noise, and the encoder learns to add none.
        """
        if redrawn is not None and not (isinstance(redrawn, Tensor) and redrawn.shape == features.shape):
            raise InputError(f"redrawn must be a tensor of the features' shape, {tuple(features.shape)}.")
        features = features.flatten(1)
        if not len(features) == len(labels) == len(indices) or features.shape[1] != self.sizes[0]:
            raise InputError(
                f"DIB got features of shape {tuple(features.shape)}, {len(labels)} labels and {len(indices)} indices. "
                f"Give a row of {self.sizes[0]} features, a label and an index for each example."
            )
        if len(features) < 2 and self.training:
            return features.sum() * 0
        indices = indices.to(self.targets.device)
        with torch.autocast(features.device.type, enabled=False):
            z, targets = self.norm(features.to(self.heads.dtype)), self.targets[:, indices]
            weights = self.weights[indices]
            layers = Layers(self.heads.clone(), len(targets), self.sizes)
            parts = [*layers.weights, *layers.biases]
            if self.training and torch.is_grad_enabled():
                parts = self._train_heads(parts, z, targets, weights)
            z = z if redrawn is None else self.norm(redrawn.flatten(1).to(z.dtype))
            found = (self.baseline[:, indices] * weights).mean(1) - self._losses(parts, z, targets, weights)
        # V holds the constant predictors, so making a head worse than they are hides nothing.
        return self.beta * found.clamp_min(0).mean()

    def _train_heads(self, parts: list[Tensor], z: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
        """Store the heads after their steps, and return those that the encoder is to face."""
        unrolled = self.method == "unrolled"
        # A wide layer sums many inputs, so the same rate would make its steps overshoot.
        rates = [self.lr * min(1, 128 / size) for size in self.sizes[1:-1]]
        first = self.lr * (min(1, FULL_RATE_FEATURES / self.sizes[0]) if self.revision > 1 else 1)
        rates = [first, *rates] + [self.lr] * (len(self.sizes) - 1)
        moved = [part.detach().requires_grad_() for part in parts]
        for _ in range(self.steps if unrolled else 1):
            loss = self._losses(moved, z if unrolled else z.detach(), targets, weights).sum()
            gradients = torch.autograd.grad(loss, moved, create_graph=unrolled)
            moved = [
                torch.add(part, slope, alpha=-rate) for part, slope, rate in zip(moved, gradients, rates, strict=True)
            ]
        self.heads.copy_(torch.cat([part.detach().flatten() for part in moved]))
        return moved if unrolled else parts

    def _losses(self, parts: list[Tensor], z: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Each digit's mean cross-entropy."""
        depth = len(parts) // 2
        out = z.T.expand(len(targets), -1, -1)
        for layer in range(depth):
            out = torch.baddbmm(
                parts[depth + layer], parts[layer], functional.leaky_relu(out, self.slope) if layer else out
            )
        return (functional.cross_entropy(out, targets, reduction="none") * weights).mean(1)
