"""The Decodable Information Bottleneck as a loss term (Dubois et al. 2020, section 3.3 and appendices E.2 to E.6)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vprobe.errors import InputError, UsageError, check_known
from vprobe.probes.family import Family
from vprobe.probes.nuisances import base_expansion, class_numbers, surprise
from vprobe.probes.stack import Layers, Stack
from vprobe.runtime.randomness import generator_for

METHODS = ("unrolled", "reversal")
SGD_RATE = 0.5
OPTIMIZERS = ("sgd", "adam")
ADAM_DECAYS, ADAM_EPSILON = (0.9, 0.999), 1e-8
FULL_RATE_FEATURES, FULL_RATE_WIDTH = 24, 128


class DIB(nn.Module):
    """The Decodable Information Bottleneck, a loss term that makes examples of one class hard to tell apart.

    It is β times the mean over digits of the information that adversarial heads find about the nuisances.

    Add `dib(features, labels, indices)` to the loss. The heads train themselves in each call in training mode.

    Args:
        z_dim: The number of features.
        labels: The labels of the whole training set.
        beta: The term's weight.
        width: Units in each hidden layer of a head.
        depth: Hidden layers of a head.
        method: With "unrolled", the heads first take `steps` steps on the batch, and the encoder's gradient flows
            through these. With "reversal", encoder and heads step at once along opposite gradients of one loss.
        steps: The number of unrolled steps.
        lr: The heads' learning rate, by default 0.5, which suits SGD. Under SGD it is scaled down for layers with many
            inputs.
        optimizer: The heads' optimizer: "sgd", or "adam" as in the paper. With "adam", set `lr` yourself to 50 times
            your encoder's learning rate.
        seed: Fixes the nuisances and the heads' initial weights.
    """

    heads: Tensor
    targets: Tensor
    baseline: Tensor
    weights: Tensor
    moments: Tensor
    steps_taken: Tensor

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
        lr: float = SGD_RATE,
        optimizer: str = "sgd",
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_known("method", method, among=METHODS)
        check_known("optimizer", optimizer, among=OPTIMIZERS)
        if optimizer == "adam" and lr >= SGD_RATE:
            raise UsageError(
                f"a rate of {lr} suits SGD, and is too high for heads that are trained by Adam. Give 50 times the "
                "encoder's learning rate."
            )
        if steps < 1:
            raise UsageError(f"steps is {steps}. Give 1 or more.")
        self.beta, self.method, self.steps, self.lr = beta, method, steps, lr
        self.optimizer = optimizer
        numbers = class_numbers(labels)
        targets = base_expansion(numbers, generator_for("bottleneck numbering", seed)).T
        family = Family.of_size(width, depth)
        generator = generator_for("bottleneck heads", seed)
        stack = Stack(family, z_dim, int(numbers.max()) + 1, 1, len(targets), generator, numbers.device, torch.float32)
        self.sizes, self.slope = stack.sizes, family.slope
        # Without this, the encoder could beat its heads by growing or shrinking the features (E.3).
        self.norm = nn.BatchNorm1d(z_dim, affine=False)
        self.register_buffer("heads", stack.values.flat)
        if optimizer == "adam":
            self.register_buffer("moments", torch.zeros(2, len(self.heads)))
            self.register_buffer("steps_taken", torch.zeros(()))
        self.register_buffer("targets", targets.contiguous())
        self.register_buffer("baseline", surprise(targets, numbers).float())
        # Each class counts alike, whatever its size.
        sizes = numbers.bincount()
        weights = (len(numbers) / len(sizes) / sizes)[numbers]
        self.register_buffer("weights", weights.float(), persistent=False)

    def forward(self, features: Tensor, labels: Tensor, indices: Tensor, redrawn: Tensor | None = None) -> Tensor:
        """The loss term for one batch.

        Args:
            features: The encoder's output, of shape (batch, z_dim).
            labels: The batch's labels. Only their number is checked, since an example's index gives its class.
            indices: The batch's positions in the training set.
            redrawn: A noisy encoder's second draw of the batch, on which the heads are then judged. Judged on the
                draw that they were fitted to, they memorize its noise, and the encoder learns to add none.

        Returns:
            A scalar, in nats times β.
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
            z = self.norm(features.to(self.heads.dtype))
            targets, weights = self.targets[:, indices], self.weights[indices]
            parts = self._parts_of(self.heads.clone())
            if self.training and torch.is_grad_enabled():
                parts = self._train_heads(parts, z, targets, weights)
            z = z if redrawn is None else self.norm(redrawn.flatten(1).to(z.dtype))
            found = (self.baseline[:, indices] * weights).mean(1) - self._losses(parts, z, targets, weights)
        # V holds the constant predictors, so making a head worse than they are hides nothing.
        return self.beta * found.clamp_min(0).mean()

    def _parts_of(self, flat: Tensor) -> list[Tensor]:
        """Views of each layer's weights, and then of each layer's biases."""
        layers = Layers(flat, len(self.targets), self.sizes)
        return [*layers.weights, *layers.biases]

    def _train_heads(self, parts: list[Tensor], z: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
        """Store the heads after their steps, and return those that the encoder is to face."""
        unrolled = self.method == "unrolled"
        step = self._sgd_step if self.optimizer == "sgd" else self._adam_steps()
        moved = [part.detach().requires_grad_() for part in parts]
        for _ in range(self.steps if unrolled else 1):
            loss = self._losses(moved, z if unrolled else z.detach(), targets, weights).sum()
            moved = step(moved, torch.autograd.grad(loss, moved, create_graph=unrolled))
        self.heads.copy_(torch.cat([part.detach().flatten() for part in moved]))
        return moved if unrolled else parts

    def _sgd_step(self, parts: list[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
        # A wide layer sums many inputs, so the same rate would make its steps overshoot.
        scales = [FULL_RATE_FEATURES / self.sizes[0], *(FULL_RATE_WIDTH / size for size in self.sizes[1:-1])]
        weight_rates = [self.lr * min(1, scale) for scale in scales]
        rates = weight_rates + [self.lr] * len(weight_rates)  # The biases follow the weights.
        return [torch.add(part, slope, alpha=-rate) for part, slope, rate in zip(parts, gradients, rates, strict=True)]

    def _adam_steps(self) -> Callable[[list[Tensor], Sequence[Tensor]], list[Tensor]]:
        """Adam's step for one batch. The encoder's gradient flows through the momentum, and not through the scale."""
        stored_means, squares = map(self._parts_of, self.moments)
        means = [mean.clone() for mean in stored_means]
        first, second = ADAM_DECAYS

        def step(parts: list[Tensor], gradients: Sequence[Tensor]) -> list[Tensor]:
            count = self.steps_taken.add_(1)
            moved = []
            for index, (part, slope) in enumerate(zip(parts, gradients, strict=True)):
                means[index] = means[index].lerp(slope, 1 - first)
                with torch.no_grad():
                    stored_means[index].copy_(means[index])
                    squares[index].lerp_(slope.square(), 1 - second)
                    scale = (squares[index] / (1 - second**count)).sqrt_().add_(ADAM_EPSILON)
                    rates = scale.reciprocal_().mul_(-self.lr / (1 - first**count))
                moved.append(part.addcmul(means[index], rates))
            return moved

        return step

    def _losses(self, parts: list[Tensor], z: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Each digit's mean cross-entropy."""
        depth = len(parts) // 2
        out = z.T.expand(len(targets), -1, -1)
        for layer in range(depth):
            inputs = functional.leaky_relu(out, self.slope) if layer else out
            out = torch.baddbmm(parts[depth + layer], parts[layer], inputs)
        return (functional.cross_entropy(out, targets, reduction="none") * weights).mean(1)
